"""What every kind of reader is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, error, suggest
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.data import Minibatch, StreamSpec
from brainc.formats.files import listing
from brainc.training.readers.order import Chunks, Shuffling
from brainc.training.workers import Workers

WINDOW_BYTES = 4 << 30  # that are shuffled together, unless a config says otherwise
Decoder = Callable[[Minibatch, int], Minibatch]  # completes a minibatch of the pass with that number


@dataclass(frozen=True)
class Request:
    """The arguments of `open_reader`."""

    block: Block
    streams: Sequence[StreamSpec]
    dtype: np.dtype
    warn: Callable[[Diagnostic], None]
    randomize_by_default: bool
    in_order: bool
    workers: Workers
    splitting: Workers

    @cached_property
    def names(self) -> SequenceNames | None:
        """Of the sequences in all the reader's text and image files, if those have names for ids."""
        return SequenceNames() if optional(self.block, "useNumericSequenceKeys") is False else None

    @property
    def shuffles(self) -> bool:
        return bool(self.block.get("randomize", self.randomize_by_default)) and not self.in_order


@dataclass(frozen=True)
class Source:
    """A reader's data, and how it is made into minibatches. The tuples have a number for each epoch."""

    chunks: Chunks
    shuffling: Shuffling | None
    counted: str | None = None  # the stream whose samples count towards a minibatch's size; else the longest
    decoders: Sequence[Decoder] = ()
    keep: bool = False  # every chunk, once it is read
    single_samples: bool = False  # a longer sequence is an error
    only_full: bool = False  # a minibatch with fewer samples than its size is left out
    side_by_side: tuple[int, ...] = ()  # whole sequences in a minibatch, whatever its size
    slots: tuple[int, ...] = ()  # of a truncated minibatch; `minibatchSize` is then the length of each
    cntk_order: bool = False  # if it shuffles
    restarts: bool = False  # every epoch begins at the top of the data, and `epochSize` is the reader's to interpret
    overshoot: int = 0  # if a sequence that runs on through a whole epoch leaves that empty: the longest's samples
    keys: Callable[[int], str] | None = None  # the name of the sequence with an id, if they have names
    listed: int = 0  # if they do: the ids are the places of so many in a list, of which some may be left out
    files: Sequence[str] = ()  # that are read, beside that of the chunks


def wanted_streams(
    request: Request, declared: Iterable[Mapping[str, Block]]
) -> tuple[dict[str, StreamSpec], str | None]:
    """The streams to read by their declared names, and the one whose length is a sequence's."""
    known: dict[str, Block] = {}
    for name, keys in (item for each in declared for item in each.items()):
        if known.setdefault(name, keys) is not keys:
            raise error(f"two deserializers have a stream `{name}`", keys.span, help="rename one; `alias` may repeat")
    wanted, block = {}, request.block
    for stream in request.streams:
        found = next((name for name in (stream.name, *stream.other_names) if name in known), None)
        if stream.lattices and not stream.lattices.files:
            found = _block_of_lattices(block, known, stream.lattices.criterion)
        if found is None:
            help = suggest(stream.name, known) or f"it has {listing(known)}; a stream needs the name of its input"
            raise error(f"{block.title} has no stream for the input `{stream.name}`", block.span, help=help)
        wanted[found] = stream
    defining = [name for name, keys in known.items() if optional(keys, "definesMBSize")]
    if defining[1:]:
        message = f"only one stream may have `definesMBSize`, but {listing(defining)} do"
        raise error(message, known[defining[1]].span_of("definesMBSize"))
    return wanted, wanted.setdefault(defining[0], StreamSpec(defining[0], ())).name if defining else None


def _block_of_lattices(reader: Block, known: Mapping[str, Block], criterion: str) -> str:
    """No input of the user's is named like it."""
    for name, keys in known.items():
        if keys.section is reader_keys.LATTICE_BLOCK:
            return name
    help = (
        "give an `HTKMLFReader` blocks with `denLatTocFile` and `phoneFile`; a `test` can choose other `evalNodeNames`"
    )
    raise error(f"{reader.title} has no lattices for `{criterion}`", reader.span, help=help)


def optional(block: Block, key: str) -> Any:
    """A key that only some sorts of block have."""
    return block.get(key) if key in block.section.kinds else None
