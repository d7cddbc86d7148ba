"""The keys of a text reader or deserializer, as chunks of CNTK Text Format."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.seeding import wants_cntk_numbers
from brainc.dsl.diagnostics.errors import Diagnostic, error
from brainc.formats.ctf.chunks import CtfChunks
from brainc.formats.ctf.index import CtfIndex
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.ctf.values import StreamParser
from brainc.formats.data import StreamSpec
from brainc.formats.team import Team

CHUNK_BYTES = 32 << 20


def open_text(
    block: Block,
    declared: Mapping[str, Block],
    wanted: Mapping[str, StreamSpec],
    dtype: np.dtype,
    warn: Callable[[Diagnostic], None],
    team: Team,
    names: SequenceNames | None,
) -> CtfChunks:
    """`wanted` has the streams to read, by their names in `declared`."""
    parsers = []
    owners: dict[str, str] = {}
    for name, keys in declared.items():
        alias, dim, sparse = keys.get("alias", name), keys.require("dim"), keys.require("format") == "sparse"
        if owners.setdefault(alias, name) != name:
            help = "to feed one stream to two nodes, use one input in the network"
            raise error(f"`{owners[alias]}` and `{name}` both read the stream `{alias}`", keys.span, help=help)
        if name in wanted:
            stream = wanted[name] if wanted[name].shape else replace(wanted[name], shape=(dim,))
            require_size(stream, dim, keys, "dim")
            parsers.append(StreamParser(stream, alias, sparse, dtype, warn))
    chunk_bytes, skip_ids = block.get("chunkSizeInBytes", CHUNK_BYTES), block.get("skipSequenceIds", False)
    index = CtfIndex(
        block.require("file"), chunk_bytes, team, skip_ids=skip_ids, strict=wants_cntk_numbers(block), names=names
    )
    return CtfChunks(index, parsers, block.get("maxErrors", 0), warn, team)


def require_size(stream: StreamSpec, size: int, keys: Block, key: str) -> None:
    if size != math.prod(stream.shape):
        message = f"`{key}` is {size}, but a sample of the input `{stream.name}` has {math.prod(stream.shape)} values"
        raise error(message, keys.span_of(key), help="make the reader and the network agree")
