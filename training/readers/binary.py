"""The keys of a binary reader or deserializer, as chunks of CNTK's binary format."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import error, suggest
from brainc.formats.cbf import CbfChunks, CbfFile
from brainc.formats.data import StreamSpec
from brainc.formats.files import listing

WINDOW_CHUNKS = 128


def binary_streams(block: Block) -> dict[str, Block]:
    """Those that `input` renames, and the file's others under their own names, with `block` for their keys."""
    file, renamed = CbfFile(block.require("file")), block.get("input")
    declared: dict[str, Block] = renamed.named_blocks() if renamed else {}
    owners: dict[str, str] = {}
    for name, keys in declared.items():
        if (alias := keys.get("alias", name)) not in file.streams:
            help = suggest(alias, file.streams) or f"it has {listing(file.streams)}"
            raise error(f"{file.path} has no stream `{alias}`", keys.span_of("alias"), help=help)
        if owners.setdefault(alias, name) != name:
            help = "to feed one stream to two nodes, use one input in the network"
            raise error(f"`{owners[alias]}` and `{name}` both read the stream `{alias}`", keys.span, help=help)
    return {name: block for name in file.streams if name not in owners} | declared


def open_binary(
    block: Block, declared: Mapping[str, Block], wanted: Mapping[str, StreamSpec], dtype: np.dtype
) -> CbfChunks:
    """`wanted` has the streams to read, by their names in `declared`."""
    stored = {name if declared[name] is block else declared[name].get("alias", name): x for name, x in wanted.items()}
    return CbfChunks(CbfFile(block.require("file")), stored, dtype)
