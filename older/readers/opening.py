"""Opens the older readers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from brainc.dsl.config import older_keys
from brainc.dsl.config.blocks import Block, Section
from brainc.formats.data import StreamSpec
from brainc.older.readers import uci
from brainc.older.readers.libsvm import LibsvmChunks
from brainc.older.readers.lm import LmReader
from brainc.older.readers.lu import LuReader
from brainc.older.readers.streams import matched
from brainc.training.readers.order import Chunks, Shuffling
from brainc.training.readers.reader import Reader
from brainc.training.readers.sources import WINDOW_BYTES, Request, Source
from brainc.training.readers.text import CHUNK_BYTES


def _uci(request: Request) -> Reader:
    block = request.block
    wanted, randomize = matched(block, request.streams, uci.offered(block)), block.get("randomize", True)
    chunks = uci.UciChunks(block, wanted, request.dtype, request.workers)
    return _of_samples(request, chunks, bool(randomize), 0 if randomize is True else randomize)


def _libsvm(request: Request) -> Reader:
    chunks = LibsvmChunks(request.block, request.streams, request.dtype)
    return _of_samples(request, chunks, bool(request.block.get("randomize")), 0)


def _of_samples(request: Request, chunks: Chunks, shuffles: bool, window: int) -> Reader:
    """`window` is in samples, or 0 for the usual one."""
    block, shuffling = request.block, None
    if shuffles and not request.in_order:
        shuffling = Shuffling(block.get("randomizationSeed", 0), window or WINDOW_BYTES // CHUNK_BYTES, bool(window))
    only_full = block.get("minibatchMode") == "full" and not request.in_order
    return Reader(request, Source(chunks, shuffling, only_full=only_full))


READERS: dict[Section, Callable[[Request], Reader]] = {
    older_keys.UCI_READER: _uci,
    older_keys.LIBSVM_READER: _libsvm,
    older_keys.LM_READER: LmReader,
    older_keys.LU_READER: LuReader,
}


def open_older(block: Block, streams: Sequence[StreamSpec], dtype: np.dtype, **options: Any) -> Reader:
    """Takes the arguments of `open_reader`."""
    return READERS[block.section](Request(block, streams, dtype, **options))
