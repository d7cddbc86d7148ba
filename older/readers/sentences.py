"""What the two language readers share. Every epoch starts at the top of the file, which is read a block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.data import Minibatch, Samples, StreamSpec
from brainc.formats.files import listing
from brainc.formats.packing import Rows
from brainc.formats.sequences import Indexed, sizes
from brainc.formats.text import quote
from brainc.older.readers.streams import Line, roles
from brainc.training.readers.packing import START, Batch, ReaderPosition
from brainc.training.readers.reader import Reader
from brainc.training.readers.sources import Request, Source


class Vocabulary(NamedTuple):
    """The indices of the words that a file lists."""

    path: str
    indices: Mapping[str, int]
    size: int  # of a one-hot word; several words may have one index
    unknown: str  # the word that stands for all others

    def look_up(self, line: Line, place: int) -> int:
        word = line.words[place]
        if (found := self.indices.get(word, self.indices.get(self.unknown))) is None:
            help = f"add it there, or add {quote(self.unknown)}, the reader's `unk`, to stand for all unknown words"
            raise error(f"{quote(word)} is not in {self.path}", line.span(place), help=help)
        return found


@dataclass
class _Unchunked:
    """A file that can be read only from its top."""

    path: str
    chunk_samples: list[int] = field(default_factory=list)

    def load(self, number: int) -> Minibatch:
        raise IndexError(number)


class Sentences(Reader, ABC):
    """A reader with one feature and two blocks of labels, of which the first gives the feature's words."""

    def __init__(self, request: Request) -> None:
        block = self.block = request.block
        super().__init__(request, Source(_Unchunked(block.require("file")), None, restarts=True))
        self.dtype, self.warn, self.in_order = request.dtype, request.warn, request.in_order
        self.together: int = block.get("nbruttsineachrecurrentiter", (1,))[0]
        self.features, self.labels = roles(block)
        if len(self.labels) != 2:
            message = f"{block.title} needs two blocks of labels, for input and output, but has {listing(self.labels)}"
            help = "a block of labels has `labelType`; they go by the order of their names"
            raise error(message, block.span, help=help)

    @abstractmethod
    def blocks(self, random: np.random.RandomState) -> Iterator[Minibatch]:
        """The file's sequences, as many at a time as are shuffled together."""

    @abstractmethod
    def groups(self, lengths: list[int], size: int) -> Iterator[list[int]]:
        """Which of a block's sequences, in the order that they have there, make each minibatch."""

    @property
    @abstractmethod
    def shuffles(self) -> bool: ...

    @abstractmethod
    def limited(self, batches: Callable[[], Iterator[Batch]], epoch_size: int) -> Iterator[Batch]:
        """An epoch's minibatches. Each call of `batches` gives one pass."""

    def minibatches(
        self, size: int, position: ReaderPosition = START, *, samples: int | None = None, epoch: int = 0
    ) -> Generator[Batch, None, None]:
        return self.cut_epoch(iter, size, samples, epoch)

    def cut_epoch(
        self, cut: Callable[[Iterator[Batch]], Iterator[Batch]], size: int, limit: int | None, epoch: int
    ) -> Generator[Batch, None, None]:
        random = np.random.RandomState([self.block.get("randomizationSeed", 0) % 2**32, epoch])

        def one_pass() -> Iterator[Batch]:
            return cut(self._pass(size, random))

        batches = one_pass() if limit is None else self.limited(one_pass, limit)
        return self._delivered((batch, epoch) for batch in batches)

    def _pass(self, size: int, random: np.random.RandomState) -> Iterator[Batch]:
        progress = None
        for block in self.blocks(random):
            count, before, progress = len(block.ids), progress or 0.0, block.progress
            order = random.permutation(count) if self.shuffles and not self.in_order else np.arange(count)
            sequences, lengths, given = Indexed(block), sizes(block), 0
            for group in self.groups(lengths[order].tolist(), size):
                chosen, given = order[group], given + len(group)
                minibatch = replace(sequences.gather(chosen), progress=before + (progress - before) * given / count)
                columns = len(chosen) * int(lengths[chosen].max())
                yield Batch(minibatch, int(lengths[chosen].sum()), START, columns=columns)
        if progress is None:
            raise error(f"{self.path} holds no sentences", Span(self.path))


def packed(stream: StreamSpec, rows: Rows, lengths: np.ndarray) -> Samples:
    return Samples(rows.reshape(-1, *stream.shape) if isinstance(rows, np.ndarray) else rows, lengths)


def until_beyond(batches: Iterator[Batch], limit: int, count: Callable[[Batch], int]) -> Iterator[Batch]:
    """The last is the one that takes the count past the limit."""
    for batch in batches:
        yield batch
        if (limit := limit - count(batch)) < 0:
            return
