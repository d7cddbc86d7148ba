"""What is joined to an utterance: features, labels, or the sequences of another deserializer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span
from brainc.formats import memory
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.data import Csr, Samples, StreamSpec
from brainc.formats.files import counted
from brainc.formats.packing import Rows, counting, offsets
from brainc.formats.sequences import runs
from brainc.formats.speech.alignments import Alignments
from brainc.formats.speech.context import Context, Frames
from brainc.formats.speech.scripts import Entry, Script, shown
from brainc.training.readers.joining import Lookup
from brainc.training.readers.order import Chunks
from brainc.training.workers import Workers

T = TypeVar("T")
U = TypeVar("U")
_UTTERANCES_AN_EXCHANGE = 256


class Utterance(NamedTuple):
    """A line of the first script, which decides what is read and in which order."""

    number: int  # from 0
    key: str
    frames: int


class Held(NamedTuple):
    """An input's sequence for each of some utterances. `finish` makes samples of any of the rows, if they are none."""

    samples: Samples
    finish: Callable[[Rows], Rows] | None = None
    sample_bytes: int = 0  # once it is finished


class WrongLength(Error):
    """A stream has another number of frames than the utterance. The old readers leave such an utterance out."""


def wrong_length(what: str, frames: int, utterance: Utterance, span: Span) -> WrongLength:
    found = f"{counted(utterance.frames, 'frame')}, but its {what} in {span.file} cover {frames}"
    help = "they may belong to other features, or to another rate of frames"
    return WrongLength(Diagnostic(f"the utterance {shown(utterance.key)} has {found}", span, help=help))


class Stream(ABC):
    """Gives one input or more for each utterance that it `has`."""

    path: str
    frame_bytes = 0  # of memory, about
    other_key = ""  # one that it has, to show beside one that it lacks

    def files(self) -> Iterable[str]:
        return [self.path]

    @abstractmethod
    def has(self, utterance: Utterance) -> bool:
        """Asked once for each utterance, before any is read. It raises `Error` if what it has is faulty."""

    @abstractmethod
    def hold(self, utterances: Sequence[Utterance], workers: Workers) -> dict[str, Held]:
        """By the inputs' names. All workers ask for the same, and get the same."""


def read_together(read: Callable[[Sequence[T]], Iterator[U]], items: Sequence[T], workers: Workers) -> Iterator[U]:
    """What `read` gives for each item. Each worker reads only its share, and they send each other the results."""
    if workers.count == 1:
        yield from read(items)
        return
    for begin in range(0, len(items), _UTTERANCES_AN_EXCHANGE):
        some = items[begin : begin + _UTTERANCES_AN_EXCHANGE]
        own = read(some[slice(*workers.share(len(some)))])
        for share in workers.each_does(partial(list[U], own)):
            yield from share


class Features(Stream):
    """Frames with their context, from the line that `find` gives. If `expanded`, one frame serves an utterance."""

    def __init__(
        self,
        spec: StreamSpec,
        script: Script,
        find: Callable[[Utterance], Entry | None],
        context: Context,
        dtype: np.dtype,
        warn: Callable[[Diagnostic], None],
        *,
        expanded: bool,
        aligned: bool,
    ) -> None:
        """Unless `aligned`, it may have other lengths than the utterances."""
        self.path, self.frame_bytes, self.other_key = script.path, script.dim * dtype.itemsize, script.entries[0].key
        self._spec, self._script, self._find, self._context = spec, script, find, context
        self._dtype, self._warn, self._expanded, self._aligned = dtype, warn, expanded, aligned
        self._has_warned = False

    def files(self) -> Iterable[str]:
        return {self.path, *(entry.file for entry in self._script.entries)}

    def has(self, utterance: Utterance) -> bool:
        if (entry := self._find(utterance)) is None:
            return False
        if self._expanded and entry.frames != 1:
            raise self._script.fault(entry, f"`expandToUtterance` needs one frame, and it has {entry.frames}")
        if not self._expanded and (entry.frames != utterance.frames if self._aligned else not entry.frames):
            raise wrong_length("features", entry.frames, utterance, Span(self.path, entry.line))
        return True

    def hold(self, utterances: Sequence[Utterance], workers: Workers) -> dict[str, Held]:
        entries = list(filter(None, map(self._find, utterances)))
        lengths = np.array([entry.frames for entry in entries], np.int64)
        read = map(self._checked, entries, read_together(self._script.read, entries, workers))
        frames = Frames(read, lengths, self._script.dim, self._context, self._dtype)
        if self._expanded:
            lengths = np.array([utterance.frames for utterance in utterances], np.int64)
        places = frames.starts.repeat(lengths) if self._expanded else runs(frames.starts, lengths)

        def finish(rows: Rows) -> Rows:
            assert isinstance(rows, np.ndarray)
            return frames.samples(rows).reshape(len(rows), *self._spec.shape or (-1,))

        return {self._spec.name: Held(Samples(places, lengths), finish, self.frame_bytes * self._context.width)}

    def _checked(self, entry: Entry, frames: np.ndarray) -> np.ndarray:
        if not self._has_warned and not (finite := np.isfinite(frames)).all():
            self._has_warned = True
            frame, column = np.argwhere(~finite)[0]
            message = f"frame {frame} of the utterance {shown(entry.key)} in {entry.file} holds {frames[frame, column]}"
            help = "the file may be damaged; later values of this kind are not reported"
            self._warn(Diagnostic(message, Span(self.path, entry.line), help=help, severity="warning"))
        return frames


class Labels(Stream):
    """A class for each frame, as a sparse sample with a 1, or as its row of `targets`."""

    def __init__(
        self,
        spec: StreamSpec,
        path: str,
        alignments: Alignments,
        dtype: np.dtype,
        *,
        aligned: bool,
        boundaries: bool = False,
        delay: int = 0,
        targets: np.ndarray | None = None,
    ) -> None:
        """With `boundaries`, a segment's first frame has a 2. A frame gets the class of that `delay` frames before."""
        self.path, self.frame_bytes, self.other_key = path, 8, alignments.unused
        self._spec, self._alignments, self._dtype = spec, alignments, dtype
        self._aligned, self._boundaries, self._delay, self._targets = aligned, boundaries, delay, targets

    def has(self, utterance: Utterance) -> bool:
        if utterance.key not in self._alignments:
            return False
        frames = self._alignments.frames(utterance.key)
        if frames != utterance.frames if self._aligned else not frames:
            raise wrong_length("labels", frames, utterance, self._alignments.span(utterance.key))
        return True

    def hold(self, utterances: Sequence[Utterance], workers: Workers) -> dict[str, Held]:
        lengths = np.array([self._alignments.frames(utterance.key) for utterance in utterances], np.int64)
        memory.require(int(lengths.sum()) * 8, f"the labels of {int(lengths.sum()):,} frames", Span(self.path))
        classes, counts = np.concatenate([self._alignments.runs(utterance.key) for utterance in utterances], axis=1)
        codes = classes.repeat(counts)  # a boundary has its class's bits inverted
        if self._delay:
            firsts = offsets(lengths)[:-1].repeat(lengths)
            codes = codes[np.maximum(np.arange(len(codes)) - self._delay, firsts)]
        if self._boundaries:
            codes[offsets(counts)[:-1][counts > 0]] ^= -1
        sample_bytes = 24 if self._targets is None else self._targets[0].nbytes
        return {self._spec.name: Held(Samples(codes, lengths), self._finish, sample_bytes)}

    def _finish(self, codes: Rows) -> Rows:
        assert isinstance(codes, np.ndarray)
        classes = np.maximum(codes, ~codes).astype(np.int64)
        if self._targets is not None:
            return self._targets[classes].reshape(len(codes), *self._spec.shape or (-1,))
        return Csr(counting(len(codes)), classes, (codes < 0).astype(self._dtype) + 1)


class Numbered(Stream):
    """The sequences of another deserializer, whose ids are the utterances' keys."""

    def __init__(self, chunks: Chunks, aligned: Sequence[str], names: SequenceNames | None) -> None:
        """The inputs in `aligned` need a sample for each frame."""
        self.path, self._lookup, self._aligned = chunks.path, Lookup(chunks, names.name if names else str), aligned
        self._id_of = names.find if names else lambda key: int(key) if key.isdecimal() and len(key) < 19 else -1

    def _places(self, utterances: Sequence[Utterance]) -> np.ndarray:
        return self._lookup.find(np.array([self._id_of(utterance.key) for utterance in utterances]))

    def has(self, utterance: Utterance) -> bool:
        return bool(self._places([utterance])[0] >= 0)

    def hold(self, utterances: Sequence[Utterance], workers: Workers) -> dict[str, Held]:
        held = {}
        for name, x in self._lookup.gather(self._places(utterances)).streams.items():
            lengths = np.ones(len(utterances), np.int64) if x.lengths is None else x.lengths
            for utterance, length in zip(utterances, lengths.tolist(), strict=True):
                if name in self._aligned and length != utterance.frames:
                    raise wrong_length(f"samples of `{name}`", length, utterance, Span(self.path))
            held[name] = Held(Samples(x.data, lengths))
        return held
