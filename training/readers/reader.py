"""A config's `reader` block, as an endless stream of minibatches that can be entered at any position."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error, suggest
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.files import listing
from brainc.formats.packing import to_csr
from brainc.training.readers.images import Images
from brainc.training.readers.joining import Joined
from brainc.training.readers.order import Bookmark, Chunks, Order, Shuffling
from brainc.training.readers.packing import START, Batch, ReaderPosition, RestOfPass, whole
from brainc.training.readers.prefetch import finished_ahead, prefetched
from brainc.training.readers.text import CHUNK_BYTES, open_text
from brainc.training.readers.truncation import Truncation
from brainc.training.workers import ALONE, Workers

__all__ = ["START", "Batch", "Reader", "ReaderPosition", "open_reader"]

_WINDOW_BYTES = 4 << 30
Decoder = Callable[[Minibatch, int], Minibatch]  # completes a minibatch of the pass with that number


class Reader:
    """Made by `open_reader`. `counted` names the stream whose samples count towards a minibatch's size."""

    def __init__(
        self,
        block: Block,
        path: str,
        order: Order,
        streams: Sequence[StreamSpec],
        counted: str | None,
        decoders: Sequence[Decoder],
        workers: Workers,
        dtype: np.dtype,
    ) -> None:
        self.path = path
        self._block, self._order, self._streams, self._dtype = block, order, streams, dtype
        self._counted, self._decoders, self._workers = counted, decoders, workers
        self._frames, self._prefetch = block.get("frameMode", False), block.get("prefetch", True)
        self._is_plain = not (decoders or counted or self._frames)  # then sparse samples need no finishing
        self._turn = threading.Lock()  # the thread of an abandoned iterator may still be reading

    @property
    def decodes(self) -> bool:
        return bool(self._decoders)

    def minibatches(
        self, size: int, position: ReaderPosition = START, *, samples: int | None = None
    ) -> Generator[Batch, None, None]:
        """Whole sequences, until `samples` have been given, or else to the end of the pass."""
        return self._delivered(lambda cursor, wanted: whole(cursor, size, wanted), position, samples)

    def truncated(
        self, size: int, position: ReaderPosition = START, *, samples: int | None = None
    ) -> Generator[Batch, None, None]:
        """Minibatches of `size // truncationLength` slots, each with at most `truncationLength` samples."""
        steps = self._block.get("truncationLength") or size

        def pack(cursor: RestOfPass, wanted: int | None) -> Iterator[Batch]:
            nonlocal position
            truncation, position = Truncation(self._order, position, max(size // steps, 1), steps, self.path), START
            yield from truncation.batches(cursor, wanted)

        return self._delivered(pack, position, samples)

    def _delivered(
        self, pack: Callable[[RestOfPass, int | None], Iterator[Batch]], position: ReaderPosition, samples: int | None
    ) -> Generator[Batch, None, None]:
        packed = self._passes(pack, Bookmark(*position[: len(START)]), samples)
        if self._prefetch and self._workers.count == 1:
            return prefetched(self._in_turn(map(self._finished, packed)))
        # Workers exchange what they parse, so all must read equally far, and in step with their other exchanges.
        if self._prefetch and self._decoders:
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
        self, pack: Callable[[RestOfPass, int | None], Iterator[Batch]], place: Bookmark, wanted: int | None
    ) -> Iterator[tuple[Batch, int]]:
        """Each with the number of its pass."""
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
        return Batch(Minibatch(streams, minibatch.ids, minibatch.progress), batch.samples, batch.position, batch.slots)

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
    parts = _deserializers(block)
    declared = [_declared(part) for part in parts]
    wanted, counted = _wanted(block, declared, streams)
    sources: list[Chunks] = []
    decoders: list[Decoder] = []
    for part, keys in zip(parts, declared, strict=True):
        own = {name: stream for name, stream in wanted.items() if name in keys}
        if sources and not own:
            continue
        if part.section in (reader_keys.IMAGE_READER, reader_keys.IMAGE_DESERIALIZER):
            seed = block.get("randomizationSeed", 0)
            images = Images(part, keys, own, np.dtype(dtype), seed=seed, joined=len(parts) > 1)
            sources.append(images)
            sparse = any(stream.sparse for name, stream in own.items() if not keys[name].own("labelDim"))
            decoders.append(partial(images.decode, splitting=ALONE if sparse else splitting))  # all need every entry
        else:
            sources.append(open_text(part, keys, own, np.dtype(dtype), warn, workers))
    chunks = Joined(sources[0], sources[1:], warn) if sources[1:] else sources[0]
    shuffling = _shuffling(block, parts[0]) if block.get("randomize", randomize_by_default) and not in_order else None
    order = Order(chunks, shuffling, np.dtype(dtype), keep=bool(_optional(parts[0], "keepDataInMemory")))
    return Reader(block, chunks.path, order, streams, counted, decoders, workers, np.dtype(dtype))


def _deserializers(block: Block) -> list[Block]:
    parts = list(block.require("deserializers")) if block.section is reader_keys.COMPOSITE_READER else [block]
    for part in parts:
        if not part.section.built:
            key = "readerType" if part is block else "type"
            built = reader_keys.READERS if part is block else reader_keys.DESERIALIZERS
            name = part.require(key)[:100]
            help = suggest(name, built) or f"convert the data to CNTK Text Format, for `{next(iter(built))}`"
            raise error(f"the {part.section.title} `{name}` is not supported", part.span_of(key), help=help)
    return parts


def _declared(part: Block) -> dict[str, Block]:
    return (part if part.section is reader_keys.IMAGE_READER else part.require("input")).named_blocks()


def _wanted(
    block: Block, declared: Sequence[dict[str, Block]], streams: Sequence[StreamSpec]
) -> tuple[dict[str, StreamSpec], str | None]:
    """The streams to read by their declared names, and the one whose length is a sequence's."""
    known: dict[str, Block] = {}
    for name, keys in (item for each in declared for item in each.items()):
        if known.setdefault(name, keys) is not keys:
            raise error(f"two deserializers have a stream `{name}`", keys.span, help="rename one; `alias` may repeat")
    wanted = {}
    for stream in streams:
        found = next((name for name in (stream.name, *stream.other_names) if name in known), None)
        if found is None:
            help = suggest(stream.name, known) or f"it has {listing(known)}; a stream needs the name of its input"
            raise error(f"{block.title} has no stream for the input `{stream.name}`", block.span, help=help)
        wanted[found] = stream
    defining = [name for name, keys in known.items() if _optional(keys, "definesMBSize")]
    if defining[1:]:
        message = f"only one stream may have `definesMBSize`, but {listing(defining)} do"
        raise error(message, known[defining[1]].span_of("definesMBSize"))
    return wanted, wanted.setdefault(defining[0], StreamSpec(defining[0], ())).name if defining else None


def _shuffling(block: Block, leader: Block) -> Shuffling:
    seed, window = block.get("randomizationSeed", 0), block.get("randomizationWindow", 0)
    if not window:
        return Shuffling(seed, max(_WINDOW_BYTES // (_optional(leader, "chunkSizeInBytes") or CHUNK_BYTES), 1), False)
    return Shuffling(seed, window, block.get("sampleBasedRandomizationWindow", leader is not block))


def _optional(block: Block, key: str) -> int | None:
    """A key that only text readers have."""
    value: int | None = block.get(key) if key in block.section.kinds else None
    return value
