"""Readers and deserializers of numbered sequences, in text, in binary or as images, which are joined by their ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.config.seeding import wants_cntk_numbers
from brainc.formats.data import StreamSpec
from brainc.training.readers.binary import WINDOW_CHUNKS, binary_streams, open_binary
from brainc.training.readers.images import Images
from brainc.training.readers.joining import Joined
from brainc.training.readers.order import Chunks, Shuffling
from brainc.training.readers.sources import WINDOW_BYTES, Decoder, Request, Source, optional, wanted_streams
from brainc.training.readers.text import CHUNK_BYTES, open_text
from brainc.training.workers import ALONE


def open_files(request: Request, parts: Sequence[Block]) -> Source:
    declared = [declared_streams(part) for part in parts]
    wanted, counted = wanted_streams(request, declared)
    sources: list[Chunks] = []
    decoders: list[Decoder] = []
    for part, keys in zip(parts, declared, strict=True):
        own = {name: stream for name, stream in wanted.items() if name in keys}
        if own or not sources:
            chunks, own_decoders = open_part(request, part, keys, own, joined=len(parts) > 1)
            sources.append(chunks)
            decoders += own_decoders
    key_of = request.names.name if request.names else str
    return Source(
        Joined(sources[0], sources[1:], request.warn, key_of) if sources[1:] else sources[0],
        _shuffling(request.block, parts[0]) if request.shuffles else None,
        counted,
        decoders,
        keep=bool(optional(parts[0], "keepDataInMemory")),
        single_samples=request.block.get("frameMode", False),
        keys=key_of if request.names else None,
        cntk_order=wants_cntk_numbers(request.block),
    )


def declared_streams(part: Block) -> dict[str, Block]:
    if part.section in reader_keys.BINARY:
        return binary_streams(part)
    return (part.require("input") if "input" in part.section.kinds else part).named_blocks()


def open_part(
    request: Request, part: Block, declared: Mapping[str, Block], own: Mapping[str, StreamSpec], *, joined: bool
) -> tuple[Chunks, list[Decoder]]:
    """One deserializer, of which the streams in `own` are read."""
    if part.section in reader_keys.IMAGES:
        images = Images(part, declared, own, request, joined=joined)
        sparse = any(stream.sparse for name, stream in own.items() if not declared[name].own("labelDim"))
        splitting = ALONE if sparse else request.splitting  # all need every entry of a sparse input
        return images, [partial(images.decode, splitting=splitting)]
    if part.section in reader_keys.BINARY:
        return open_binary(part, declared, own, request.dtype), []
    return open_text(part, declared, own, request.dtype, request.warn, request.workers, request.names), []


def _shuffling(block: Block, leader: Block) -> Shuffling:
    seed, window = block.get("randomizationSeed", 0), block.get("randomizationWindow", 0)
    if not window and leader.section in reader_keys.BINARY:
        return Shuffling(seed, WINDOW_CHUNKS, False)
    if not window:
        return Shuffling(seed, max(WINDOW_BYTES // (optional(leader, "chunkSizeInBytes") or CHUNK_BYTES), 1), False)
    return Shuffling(seed, window, block.get("sampleBasedRandomizationWindow", leader is not block))
