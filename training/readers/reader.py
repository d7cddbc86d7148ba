"""A config's `reader` block, as an endless stream of minibatches that can be entered at any position."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.config.kinds import of_epoch
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error, suggest
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.packing import to_csr
from brainc.training.readers.cntk_order import CntkOrder
from brainc.training.readers.files import open_files
from brainc.training.readers.order import Bookmark, Order
from brainc.training.readers.packing import START, Batch, ReaderPosition, RestOfPass, only_full, whole
from brainc.training.readers.prefetch import finished_ahead, prefetched
from brainc.training.readers.side_by_side import SideBySide
from brainc.training.readers.sources import Request, Source
from brainc.training.readers.speech.opening import open_speech
from brainc.training.readers.truncation import Truncation
from brainc.training.workers import ALONE, Workers

__all__ = ["START", "Batch", "Reader", "ReaderPosition", "open_reader"]


class Reader:
    """Made by `open_reader`."""

    def __init__(self, request: Request, source: Source) -> None:
        block = self._block = request.block
        self.path, self.source = source.chunks.path, source
        self._order = (
            CntkOrder(source.chunks, source.shuffling, request.dtype, keep=source.keep)
            if source.shuffling and source.cntk_order
            else Order(source.chunks, source.shuffling, request.dtype, keep=source.keep)
        )
        self.last_step: Callable[[Batch], Batch] | None = None  # runs in the consumer's thread, so it may compute
        self._streams, self._dtype, self._workers = request.streams, request.dtype, request.workers
        self._counted, self._decoders, self._frames = source.counted, source.decoders, source.single_samples
        self._prefetch: bool | None = block.get("prefetch")
        self.has_spare_core = True  # without one, a thread would keep stalling those that wait for each other
        self._is_plain = not (self._decoders or self._counted or self._frames)  # then sparse samples need no finishing
        self._turn = threading.Lock()  # the thread of an abandoned iterator may still be reading

    @property
    def decodes(self) -> bool:
        return bool(self._decoders)

    def minibatches(
        self, size: int, position: ReaderPosition = START, *, samples: int | None = None, epoch: int = 0
    ) -> Generator[Batch, None, None]:
        """Whole sequences, until `samples` have been given, or else to the end of the pass."""
        if self.source.side_by_side:
            count = of_epoch(self.source.side_by_side, epoch)
            return self._delivered(
                self._in_slots(lambda at: SideBySide(self._order, at, count, self._counted), position, samples)
            )
        packed = self._passes(lambda cursor, wanted: whole(cursor, size, wanted), position, samples)
        return self._delivered(only_full(packed, size) if self.source.only_full else packed)

    def truncated(
        self, size: int, position: ReaderPosition = START, *, samples: int | None = None, epoch: int = 0
    ) -> Generator[Batch, None, None]:
        """Minibatches of at most `size` samples, in the source's `slots` or else in slots of `truncationLength`."""
        if self.source.slots:
            slots = of_epoch(self.source.slots, epoch)
            steps = max(size // slots, 1)
        else:
            steps = self._block.get("truncationLength") or size
            slots = max(size // steps, 1)
        return self._delivered(
            self._in_slots(lambda at: Truncation(self._order, at, slots, steps, self.path), position, samples)
        )

    def _in_slots(
        self, packer: Callable[[ReaderPosition], Truncation | SideBySide], position: ReaderPosition, samples: int | None
    ) -> Iterator[tuple[Batch, int]]:
        """For a packer that first takes up the sequences which `position` says that it held."""

        def pack(cursor: RestOfPass, wanted: int | None) -> Iterator[Batch]:
            nonlocal position
            begun, position = packer(position), START
            yield from begun.batches(cursor, wanted)

        return self._passes(pack, position, samples)

    def _delivered(self, packed: Iterator[tuple[Batch, int]]) -> Generator[Batch, None, None]:
        with closing(self._read_ahead(packed)) as batches:
            yield from map(self.last_step, batches) if self.last_step else batches

    def _read_ahead(self, packed: Iterator[tuple[Batch, int]]) -> Generator[Batch, None, None]:
        prefetch = (self.has_spare_core or self.decodes) if self._prefetch is None else self._prefetch
        if prefetch and self._workers.count == 1:
            return prefetched(self._in_turn(map(self._finished, packed)))
        # Workers exchange what they parse, so all must read equally far, and in step with their other exchanges.
        if prefetch and self._decoders:
            return finished_ahead(packed, self._finished)
        return (self._finished(each) for each in packed)

    def _in_turn(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        while True:
            with self._turn:
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _passes(
        self, pack: Callable[[RestOfPass, int | None], Iterator[Batch]], start: ReaderPosition, wanted: int | None
    ) -> Iterator[tuple[Batch, int]]:
        """Each with the number of its pass."""
        place = Bookmark(*start[: len(START)])
        while True:
            given = 0
            for batch in pack(RestOfPass(self._order, place, self._counted), wanted):
                given += batch.samples
                yield batch, place.sweep
            if not given and not place.window and not place.offset and (wanted is None or wanted > 0):
                raise error(f"no sequence of {self.path} is left to read", Span(self.path), help="see the warnings")
            if wanted is None or given >= wanted:
                return
            wanted, place = wanted - given, Bookmark(place.sweep + 1, 0, 0)

    def _finished(self, packed: tuple[Batch, int]) -> Batch:
        batch, sweep = packed
        minibatch = batch.minibatch
        if self._is_plain and all(isinstance(x.data, Csr) for x in minibatch.streams.values()):
            return batch
        for decode in self._decoders:
            minibatch = decode(minibatch, sweep)
        streams = {stream.name: self._samples(stream, minibatch) for stream in self._streams}
        return batch._replace(minibatch=Minibatch(streams, minibatch.ids, minibatch.progress))

    def _samples(self, stream: StreamSpec, minibatch: Minibatch) -> Samples:
        x = minibatch.streams[stream.name]
        if self._frames and x.lengths is not None:
            self._require_frames(stream.name, x.lengths, minibatch.ids)
            x = Samples(x.data)
        if isinstance(x.data, Csr):
            return x
        data = x.data.astype(self._dtype, copy=False)  # workers hold small whole numbers as bytes
        return Samples(to_csr(data) if stream.sparse else data, x.lengths)

    def _require_frames(self, name: str, lengths: np.ndarray, ids: np.ndarray) -> None:
        if len(long := np.flatnonzero(lengths > 1)):
            found = f"the sequence with id {ids[long[0]]} of {self.path} has {lengths[long[0]]} samples of `{name}`"
            help = "remove `frameMode`, or set `skipSequenceIds = true` to make each line a sequence"
            raise error(f"`frameMode` is for single samples, but {found}", self._block.span_of("frameMode"), help=help)


def open_reader(
    block: Block,
    streams: Sequence[StreamSpec],
    dtype: np.dtype,
    *,
    randomize_by_default: bool,
    warn: Callable[[Diagnostic], None],
    in_order: bool = False,
    workers: Workers = ALONE,
    splitting: Workers = ALONE,
) -> Reader:
    """Only `streams` are read. `in_order` overrules `randomize`. `warn` may be called from another thread.

    All `workers` read together, and get the same minibatches. If the caller uses only its share of each among
    `splitting`, the other shares' images are left black.
    """
    request = Request(block, streams, np.dtype(dtype), warn, randomize_by_default, in_order, workers, splitting)
    parts = _deserializers(block)
    open_source = open_speech if any(part.section in reader_keys.SPEECH for part in parts) else open_files
    return Reader(request, open_source(request, parts))


def _deserializers(block: Block) -> list[Block]:
    parts = list(block.require("deserializers")) if block.section is reader_keys.COMPOSITE_READER else [block]
    for part in parts:
        require_built(part)
    return parts


def require_built(block: Block) -> None:
    """For a reader, a deserializer or a writer."""
    if not block.section.built:
        key, (built, advice) = next(iter(block.section.kinds)), reader_keys.instead_of(block.section)
        name = block.require(key)[:100]
        message = f"the {block.section.title} `{name}` is not supported"
        raise error(message, block.span_of(key), help=suggest(name, built) or advice)
