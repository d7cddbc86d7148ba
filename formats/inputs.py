"""From the values of `--input` to a source of minibatches."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error, suggest
from brainc.formats.batching import FileReader, JoinedInputs
from brainc.formats.ctf.reader import CtfFile
from brainc.formats.data import StreamSpec
from brainc.formats.files import extension, listing
from brainc.formats.packing import flatten
from brainc.formats.speech.inputs import utterance_reader
from brainc.formats.tables.delimited import csv_table
from brainc.formats.tables.npy import open_npy
from brainc.formats.tables.readers import LengthsArray, NpzFile, dense_table, table_reader

__all__ = ["JoinedInputs", "open_inputs"]

_UTTERANCES = (".scp", ".ark")
_ONE_VALUE = (".npy", ".csv", *_UTTERANCES)
_LENGTHS = ".lengths"


def open_inputs(
    specs: Sequence[str],
    streams: Sequence[StreamSpec],
    *,
    aliases: Mapping[str, str],
    dtype: np.dtype,
    warn: Callable[[Diagnostic], None],
) -> JoinedInputs:
    """Finds each stream in exactly one of the files. `aliases` maps an input's name to its name in a file."""
    dtype = np.dtype(dtype)
    parsed = [_parse_spec(spec, streams) for spec in specs]
    lengths = _lengths_files(parsed, streams)
    files: list[CtfFile | NpzFile | _OneValueFile] = []
    for name, path in parsed:
        if name is None:
            files.append((NpzFile if extension(path) == ".npz" else CtfFile)(path, dtype, warn))
        elif name not in lengths:
            files.append(_OneValueFile(path, name, lengths.get(name + _LENGTHS), dtype, warn))

    chosen: list[dict[StreamSpec, str]] = [{} for _ in files]
    faults = []
    for stream in streams:
        present = (name for name in (stream.name, *stream.other_names) if any(name in file.names for file in files))
        alias = aliases.get(stream.name) or next(present, stream.name)
        holders = [
            (index, alias)
            for index, file in enumerate(files)
            if alias in file.names or (isinstance(file, _OneValueFile) and file.name == stream.name)
        ]
        if len(holders) == 1:
            chosen[holders[0][0]][stream] = alias
        elif holders:
            faults.append(_given_twice(stream, [files[index].path for index, _ in holders]))
        else:
            faults.append(_missing(stream, alias, [(file.path, file.names) for file in files]))
    if faults:
        raise Error(*faults)

    readers: list[FileReader] = []
    for file, wanted in zip(files, chosen, strict=True):
        if wanted:
            readers += file.readers(wanted)
        else:
            message = f"{file.path} is not used: no input is read from {listing(file.names)}"
            warn(Diagnostic(message, Span(file.path), severity="warning"))
    return JoinedInputs(readers)


@dataclass(frozen=True)
class _OneValueFile:
    """An `.npy`, a `.csv` or a file of utterances, which gets its name from the command line."""

    path: str
    name: str
    lengths_path: str | None
    dtype: np.dtype
    warn: Callable[[Diagnostic], None]

    @property
    def names(self) -> list[str]:
        return [self.name]

    def readers(self, streams: Mapping[StreamSpec, str]) -> list[FileReader]:
        if extension(self.path) in _UTTERANCES:
            return [utterance_reader(self.path, stream, self.dtype) for stream in streams]
        lengths = self._lengths(self.lengths_path) if self.lengths_path else None
        readers = []
        for stream in streams:
            if extension(self.path) == ".csv":
                table = csv_table(self.path, stream, self.dtype, self.warn)
            else:
                table = dense_table(open_npy(self.path, self.name), stream, self.dtype)
            readers.append(table_reader(stream, table, lengths, f"add `--input {self.name}{_LENGTHS}=FILE`"))
        return readers

    def _lengths(self, path: str) -> LengthsArray:
        name = self.name + _LENGTHS
        if extension(path) == ".npy":
            return LengthsArray.of(open_npy(path, name).read(), name, path)
        table = csv_table(path, StreamSpec(name, (1,)), np.dtype(np.float64), self.warn)
        parts = [flatten(rows) for rows, _ in table.stretches() if isinstance(rows, np.ndarray)]
        return LengthsArray.of(np.concatenate(parts), name, path)


def _parse_spec(spec: str, streams: Sequence[StreamSpec]) -> tuple[str | None, str]:
    """The name that the file's one value gets, or None if the file has names of its own; and the path."""
    name, equals, path = spec.partition("=")
    if not equals or os.path.exists(spec) or "/" in name or os.sep in name:
        if not spec:
            raise error("`--input` has an empty value", help="give a file, or NAME=FILE")
        if extension(spec) not in _ONE_VALUE:
            return None, spec
        if len(streams) != 1:
            raise error(
                f"{spec} holds one value with no name, and the network has {len(streams)} inputs",
                Span(spec),
                help=f"write `--input NAME={spec}`; the inputs are {listing(stream.name for stream in streams)}",
            )
        return streams[0].name, spec
    if not name or not path:
        raise error(f"`--input {spec}` lacks a {'file' if name else 'name'}", help="write NAME=FILE, with no blanks")
    if extension(path) not in _ONE_VALUE:
        raise error(
            f"there is no file {spec}, and `{name}=` goes only with an .npy, .csv, .scp or .ark file",
            Span(path),
            help=f"other files name their own streams: write `--input {path}`, and `--alias {name}=STREAM` if needed",
        )
    return name, os.path.expanduser(path)  # not every shell expands ~ after an equals sign


def _lengths_files(parsed: Sequence[tuple[str | None, str]], streams: Sequence[StreamSpec]) -> dict[str, str]:
    """The paths that were given as `NAME.lengths=`, by that whole name."""
    names = [name for name, path in parsed if extension(path) not in _UTTERANCES]
    inputs = {stream.name for stream in streams}
    found: dict[str, str] = {}
    for name, path in parsed:
        if name and name.endswith(_LENGTHS) and name not in inputs:
            if name in found:
                raise error(f"`{name}` is given twice: {found[name]} and {path}", Span(path), help="remove one")
            if (owner := name.removesuffix(_LENGTHS)) not in names:
                raise error(
                    f"`{name}` is given, but `{owner}` does not come from an .npy or a .csv file",
                    Span(path),
                    help=f"add `--input {owner}=FILE`; other kinds of file hold their own lengths",
                )
            found[name] = path
    return found


def _given_twice(stream: StreamSpec, paths: Sequence[str]) -> Diagnostic:
    return Diagnostic(
        f"the input `{stream.name}` is given twice: in {paths[0]} and in {paths[1]}",
        Span(paths[1]),
        help="several files give different inputs of the same sequences; to read one after another, join them first",
    )


def _missing(stream: StreamSpec, alias: str, files: Sequence[tuple[str, Sequence[str]]]) -> Diagnostic:
    name = stream.name
    if not files:
        return Diagnostic(f"the input `{name}` has no data", help=f"give `--input FILE` or `--input {name}=FILE.npy`")
    contents = "; ".join(f"{path} has {listing(names)}" for path, names in files)
    wanted = f"the input `{name}`" + (f" (as `{alias}`)" if alias != name else "")
    hint = suggest(alias, [each for _, names in files for each in names])
    advice = f"name its stream with `--alias {name}=STREAM`, or give it a file with `--input {name}=FILE.npy`"
    return Diagnostic(f"no data for {wanted}: {contents}", Span(files[0][0]), help=f"{hint} {advice}".strip())
