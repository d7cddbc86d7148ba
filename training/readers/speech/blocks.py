"""The keys of one block of a speech reader, as a stream."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error
from brainc.formats.data import StreamSpec
from brainc.formats.decimals import is_number
from brainc.formats.files import counted, locate
from brainc.formats.speech.alignments import States, read_states
from brainc.formats.speech.context import Context
from brainc.formats.speech.kaldi.specifiers import is_kaldi_script
from brainc.formats.speech.mlf import read_mlf
from brainc.formats.speech.scripts import Entry, HtkScript, Script, shown
from brainc.formats.text import filled_lines
from brainc.training.readers.sources import Request
from brainc.training.readers.speech.streams import Features, Labels, Stream, Utterance
from brainc.training.readers.text import require_size


@dataclass(frozen=True)
class Leader:
    """The first block of features, to whose utterances every stream is joined."""

    request: Request
    block: Block
    script: Script
    axis: str | None  # of its input, if the network has that
    by_frame: bool
    is_old: bool  # then every stream needs a sample for each frame

    @cached_property
    def keys(self) -> dict[str, int]:
        """Each with its number of frames."""
        return {entry.key: entry.frames for entry in self.script.entries}

    def is_aligned(self, spec: StreamSpec) -> bool:
        """Whether an input needs a sample for each frame. One on an axis of its own does not."""
        return self.by_frame or self.is_old or spec.axis == self.axis


def open_script(block: Block) -> Script:
    if is_kaldi_script(path := block.require("scpFile")):
        help = "read it with `readerType = Kaldi2Reader`"
        raise error(f"{path} is a script of Kaldi's, not of HTK's", block.span_of("scpFile"), help=help)
    return HtkScript(path, block.get("prefixPathInSCP", "").replace("\\", "/"))


def open_features(leader: Leader, block: Block, spec: StreamSpec) -> Stream:
    return features_of(leader, block, spec, leader.script if block is leader.block else open_script(block))


def features_of(leader: Leader, block: Block, spec: StreamSpec, script: Script) -> Stream:
    _require_word(block, "type", "real")
    by_line = script is leader.script or leader.request.block.section is reader_keys.HTK_READER
    return Features(
        spec,
        script,
        _by_line(leader.script, script) if by_line else _by_key(script),
        _context(block, script, spec),
        leader.request.dtype,
        leader.request.warn,
        expanded=block.get("expandToUtterance", False),
        aligned=leader.is_aligned(spec),
    )


def _require_word(block: Block, key: str, word: str) -> None:
    if (found := block.get(key, word)).lower() != word:
        raise error(f"`{key}` must be `{word}` in {block.section.title}, not `{found[:100]}`", block.span_of(key))


def _by_line(first: Script, script: Script) -> Callable[[Utterance], Entry | None]:
    if len(script.entries) != len(first.entries):
        message = (
            f"{script.path} has {counted(len(script.entries), 'utterance')}, and {first.path} {len(first.entries)}"
        )
        raise error(message, Span(script.path), help="this reader pairs scripts by line; `deserializers` join by key")
    return lambda utterance: script.entries[utterance.number]


def _by_key(script: Script) -> Callable[[Utterance], Entry | None]:
    entries = {entry.key: entry for entry in reversed(script.entries)}
    repeated = {entry.key: entry for entry in script.entries if entries[entry.key] is not entry}

    def find(utterance: Utterance) -> Entry | None:
        if again := repeated.get(utterance.key):
            message = f"the utterance {shown(again.key)} is listed again, after line {entries[again.key].line}"
            raise error(message, Span(script.path, again.line), help="keep one of the lines")
        return entries.get(utterance.key)

    return find


def _context(block: Block, script: Script, spec: StreamSpec) -> Context:
    dim, window = block.require("dim"), block.get("contextWindow", (1,))
    if len(window) > 2 or (len(window) == 1 and window[0] % 2 == 0):
        help = "write `left:right`, or the total with the frame itself, as in `11` for `5:5`"
        raise error(
            "`contextWindow` must be two numbers, or one that is odd", block.span_of("contextWindow"), help=help
        )
    context = Context(*window) if window[1:] else Context(window[0] // 2, window[0] // 2)
    found = f"`dim` is {dim}, but a frame of {script.entries[0].file} has {script.dim} values"
    if context.width > 1 and dim != script.dim:
        raise error(found, block.span_of("dim"), help="beside a `contextWindow`, `dim` is the size of one frame")
    if context.width == 1:
        if not (implied := Context.around(dim, script.dim)):
            help = "`dim` must be an odd multiple of that: a frame, and equally many on each side of it"
            raise error(found, block.span_of("dim"), help=help)
        if spec.shape:
            require_size(spec, dim, block, "dim")
        return implied if spec.shape else context
    if spec.shape and (size := math.prod(spec.shape)) != dim * context.width:
        message = f"{context.width} frames of {dim} values make {dim * context.width}, but `{spec.name}` takes {size}"
        raise error(message, block.span_of("contextWindow"), help="make the reader and the network agree")
    return context if spec.shape else Context()


def open_labels(leader: Leader, block: Block, spec: StreamSpec) -> Stream:
    boundaries = block.get("phoneBoundaries", False)
    if boundaries and leader.by_frame:
        raise error(
            "`phoneBoundaries` needs whole utterances", block.span_of("phoneBoundaries"), help="set `frameMode = false`"
        )
    if not boundaries:
        warn_of_no_marks(leader, block, spec)
    states, targets = states_and_targets(block, spec, leader.request.dtype)
    paths = _label_files(block)
    return Labels(
        spec,
        paths[0] if len(paths) == 1 else f"{paths[0]} and the other label files",
        read_mlf(paths, states, leader.keys),
        leader.request.dtype,
        aligned=leader.is_aligned(spec),
        boundaries=boundaries,
        targets=targets,
    )


def warn_of_no_marks(leader: Leader, block: Block, spec: StreamSpec) -> None:
    """For labels without boundaries."""
    if spec.needs_marks:
        message = f"`{spec.name}` marks the start of no label, so `ForwardBackward` takes every transcript for empty"
        help = "read an MLF with `phoneBoundaries = true`, or use `CTC` with transcripts on an axis of their own"
        leader.request.warn(Diagnostic(message, block.span, help=help, severity="warning"))


def states_and_targets(block: Block, spec: StreamSpec, dtype: np.dtype) -> tuple[States, np.ndarray | None]:
    """The classes of a block of labels, and the row that stands for each if they are not one-hot."""
    _require_word(block, "labelType" if block.find("labelType") else "type", "category")
    key = "dim" if block.own("dim") and not block.own("labelDim") else "labelDim" if block.find("labelDim") else "dim"
    count, listed = block.require(key), block.get("labelMappingFile")
    if count >= 2**31:
        raise error(f"`{key}` is {count}, and labels may have fewer than {2**31} classes", block.span_of(key))
    states = read_states(listed, count) if listed else States(count)
    mapping = block.get("labelToTargetMappingFile")
    if spec.shape:
        size_key = "targetDim" if mapping else key
        require_size(spec, block.require(size_key), block, size_key)
    return states, _targets(mapping, states, block.require("targetDim"), dtype) if mapping else None


def _targets(path: str, states: States, dim: int, dtype: np.dtype) -> np.ndarray:
    """A line for each state: its name, and then its vector."""
    rows: dict[int, list[str]] = {}
    for line, text in filled_lines(path):
        name, *values = text.split()
        span = Span(path, line, 1, len(text), text)
        if (state := int(states.classes([name])[0])) < 0:
            raise error(states.unknown(name), span)
        if len(values) != dim or not all(map(is_number, values)):
            raise error(f"this line needs a state and then {counted(dim, 'number')}, as `targetDim` says", span)
        rows[state] = values
    if len(rows) < (count := len(states.numbers) or states.count):
        raise error(f"{path} has targets for only {len(rows)} of the {count} states", Span(path))
    return np.array([list(map(float, rows[state])) for state in range(count)], dtype)


def _label_files(block: Block) -> list[str]:
    if not block.own("mlfFileList") and (block.find("mlfFile") or not block.find("mlfFileList")):
        return [block.require("mlfFile")]
    listed = block.files.existing(block.require("mlfFileList"))
    if ":" in listed and not os.path.exists(listed):
        return [block.files.existing(item.text) for item in block.find("mlfFileList").items()]  # type: ignore[union-attr]
    if not (paths := [locate(text, listed) for _, text in filled_lines(listed)]):
        raise error(f"{listed} lists no label files", Span(listed), help="write the path of each on a line")
    return paths
