"""Writing results, a minibatch at a time, to a file that appears only when all went well."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from types import TracebackType

import numpy as np

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.atomic import destination, replacing, writing
from brainc.formats.data import Csr, Samples
from brainc.formats.files import extension, listing
from brainc.formats.outputs import encoders
from brainc.formats.outputs.encoders import SpooledNode
from brainc.formats.outputs.spool import Spool
from brainc.formats.packing import count_rows

_ENCODERS = {
    ".npz": encoders.write_npz,
    ".safetensors": encoders.write_safetensors,
    ".npy": encoders.write_npy,
    ".csv": encoders.write_csv,
    ".ctf": encoders.write_ctf,
    ".txt": encoders.write_ctf,
}
_ONE_VALUE = (".npy", ".csv")
_CTF = (".ctf", ".txt")


def open_output(path: str | os.PathLike[str]) -> Writer:
    """Fails at once if the format is unknown or the place cannot be written."""
    return Writer(os.fspath(path))


class Writer:
    """A context manager. The file is written when the block ends, and only if it ends normally."""

    def __init__(self, path: str) -> None:
        self._path, self._extension = path, extension(path)
        if self._extension not in _ENCODERS:
            advice = f"end its name with one of {listing(_ENCODERS)}"
            raise error(f"cannot tell the format of {path} from its extension", Span(path), help=advice)
        with writing(path):
            self._spool = Spool(os.path.dirname(destination(path)))
        self._values: dict[str, SpooledNode] = {}

    def __enter__(self) -> Writer:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self._check_complete()
                with replacing(self._path) as file:
                    _ENCODERS[self._extension](file, self._spool, self._values)
        finally:
            self._spool.close()

    def expect(self, values: Mapping[str, SpooledNode]) -> None:
        """Refuses, before anything is computed, values that this kind of file cannot hold."""
        if self._extension in _ONE_VALUE and len(values) > 1:
            message = f"{self._path} can hold one value, but there are more: {listing(values)}"
            raise error(message, Span(self._path), help="choose one with `--node`, or write an .npz file")
        for name, value in values.items():
            if self._extension in _ONE_VALUE and value.sparse:
                raise self._cannot_hold(f"`{name}`, which is sparse")
            if self._extension in _CTF and not value.dynamic:
                raise self._cannot_hold(f"`{name}`, which has no dynamic axis")
            if self._extension in _CTF and not re.fullmatch(r"(?!#)[^\x00- |]+", name):
                raise self._cannot_hold(f"the name `{name}`: it has a blank or a bar, or starts with `#`")
            if self._extension == ".safetensors" and name == "__metadata__":
                raise self._cannot_hold(f"the name `{name}`, which the format reserves")

    def append(self, name: str, samples: Samples, ids: np.ndarray | None = None) -> None:
        """Adds one minibatch of a value on a dynamic axis. Text files number its sequences by `ids`, or from 0."""
        data, lengths = samples.data, samples.lengths
        layout = SpooledNode(dynamic=True, sparse=isinstance(data, Csr), has_lengths=lengths is not None)
        first = name not in self._values
        if first:
            self._declare(name, layout)
        value = self._values[name]
        if not value.dynamic or value.arrays(name) != layout.arrays(name):
            raise ValueError(f"{name} must have the same layout in every minibatch")
        sequences = count_rows(data) if lengths is None else len(lengths)
        if self._extension in _CTF:
            ids = np.arange(value.sequences, value.sequences + sequences) if ids is None else ids
            if lengths is not None and not lengths.all():
                raise self._cannot_hold(f"sequence {ids[np.argmin(lengths)]} of `{name}`, which is empty")
            if name == next(iter(self._values)):
                with writing(self._path):
                    self._spool.add(encoders.IDS, ids.astype(np.int64))

        if isinstance(data, Csr):
            indptr = data.indptr.astype(np.int64) + value.entries
            arrays = [indptr if first else indptr[1:], data.indices.astype(np.int64), data.values]
            value.entries += len(data.indices)
        else:
            arrays = [data]
        if lengths is not None:
            arrays.append(lengths.astype(np.int64))
        value.sequences += sequences
        with writing(self._path):
            for key, array in zip(value.arrays(name), arrays, strict=True):
                self._spool.add(key, array)

    def put(self, name: str, array: np.ndarray) -> None:
        """Adds a value with no dynamic axis."""
        self._declare(name, SpooledNode(dynamic=False))
        with writing(self._path):
            self._spool.add(name, np.asarray(array))

    def _declare(self, name: str, value: SpooledNode) -> None:
        for key in [name, *value.arrays(name)]:
            if key in self._values or key in self._spool.arrays:
                message = f"two results would be stored as `{key}` in {self._path}"
                raise error(message, Span(self._path), help="rename one of the nodes")
        self.expect({**self._values, name: value} if self._extension in _ONE_VALUE else {name: value})
        self._values[name] = value

    def _check_complete(self) -> None:
        if self._extension in _ONE_VALUE and not self._values:
            raise error(
                f"there is no value to write to {self._path}", Span(self._path), help="choose one with `--node`"
            )
        if self._extension in _CTF and len({value.sequences for value in self._values.values()}) > 1:
            counts = ", ".join(f"`{name}` has {value.sequences}" for name, value in self._values.items())
            raise self._cannot_hold(f"values with different numbers of sequences: {counts}")

    def _cannot_hold(self, what: str) -> Error:
        return error(f"{self._path} cannot hold {what}", Span(self._path), help="write an .npz file instead")
