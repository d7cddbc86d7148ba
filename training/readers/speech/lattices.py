"""The lattices of utterances. Unpacked they are many times their files, so each is read when its minibatch comes."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import BinaryIO

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block, Section
from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.data import LatticeUse, Minibatch, Samples, StreamSpec
from brainc.formats.files import Damaged, reading
from brainc.formats.lattices.archive import read_frames, read_lattice
from brainc.formats.lattices.contents import Entry, read_contents, read_index
from brainc.formats.lattices.hmms import Hmms, read_hmms, read_symbols
from brainc.formats.lattices.words import checked_units, unpack
from brainc.formats.speech.scripts import shown
from brainc.training.readers.speech.blocks import Leader
from brainc.training.readers.speech.streams import Held, Stream, Utterance, wrong_length
from brainc.training.workers import Workers

_SAMPLE_BYTES = 4  # CNTK passes a lattice's bytes off as floats, and counts those towards a minibatch's size


class Lattices(Stream):
    """`symbols` gives the units of an archive's numbers."""

    def __init__(
        self,
        leader: Leader,
        name: str,
        path: str,
        entries: dict[str, Entry],
        hmms: Hmms,
        symbols: Callable[[str], np.ndarray],
    ) -> None:
        self.path, self.other_key = path, next((key for key in entries if key not in leader.keys), "")
        self._leader, self._name, self._entries, self._hmms, self._symbols = leader, name, entries, hmms, symbols
        self._may_drop = leader.request.block.get("maxErrors", 0) > 0

    @contextmanager
    def _opened(self, key: str) -> Iterator[tuple[BinaryIO, Entry]]:
        entry = self._entries[key]
        try:
            with reading(entry.archive) as file:
                yield file, entry
        except Damaged as cause:
            message = f"cannot read the lattice of {shown(key)} at byte {entry.offset} of {entry.archive}: {cause}"
            help = "make or copy the archive again; the reader's `maxErrors` lets it leave such utterances out"
            raise error(message, Span(entry.archive), help=help) from None

    def has(self, utterance: Utterance) -> bool:
        """Only the header is read, unless faulty utterances are to be left out: all must then be known beforehand."""
        if utterance.key not in self._entries:
            return False
        with self._opened(utterance.key) as (file, entry):
            if (frames := read_frames(file, entry.offset)) != utterance.frames:
                raise wrong_length("lattice's paths", frames, utterance, Span(entry.archive))
            if self._may_drop:
                checked_units(read_lattice(file, entry.offset), self._hmms, self._symbols(entry.archive))
        return True

    def hold(self, utterances: Sequence[Utterance], workers: Workers) -> dict[str, Held]:
        """Empty rows stand in for the samples, which `decode` brings."""
        sizes = [self._entries[utterance.key].size for utterance in utterances]
        lengths = -(-np.array(sizes, np.int64) // _SAMPLE_BYTES)
        return {self._name: Held(Samples(np.empty((lengths.sum(), 0), np.uint8), lengths))}

    def decode(self, minibatch: Minibatch, sweep: int) -> Minibatch:
        """The lattices of other workers' shares are left empty."""
        request, script = self._leader.request, self._leader.script
        own = slice(*request.splitting.share(len(minibatch.ids)))
        parts = [self._words(script.entries[number].key) for number in minibatch.ids[own].tolist()]
        lengths = np.zeros(len(minibatch.ids), np.int64)
        lengths[own] = list(map(len, parts))
        words = np.concatenate([np.empty(0, request.dtype), *parts])[:, None]
        return replace(minibatch, streams=minibatch.streams | {self._name: Samples(words, lengths)})

    def _words(self, key: str) -> np.ndarray:
        with self._opened(key) as (file, entry):
            lattice = read_lattice(file, entry.offset)
            units = checked_units(lattice, self._hmms, self._symbols(entry.archive))
            return unpack(lattice, units, self._hmms, self._leader.request.dtype)


def open_lattices(leader: Leader, block: Block, spec: StreamSpec) -> Stream:
    """Of a deserializer's stream, or of the older reader's block."""
    if (use := spec.lattices) is None:
        message = f"`{spec.name}` holds lattices, but is not the fourth input of a `LatticeSequenceWithSoftmax`"
        raise error(message, block.span, help="no other node can read them")
    if leader.by_frame:
        message = f"`{use.criterion}` needs whole utterances for its lattices, but the reader is in frame mode"
        raise error(message, leader.request.block.span_of("frameMode"), help="set `frameMode = false`")
    if block.section is reader_keys.LATTICES:
        path = block.require("latticeIndexFile")
        entries = read_contents(read_index(path))
    else:
        path = block.require("denLatTocFile")
        entries = read_contents(_matching(block, path), block.get("prefixPathInToc", "").replace("\\", "/"))
    if use.files:
        symbol_list, tying, state_list, transitions = map(block.files.existing, use.files)
        hmms = read_hmms(tying, transitions, state_list, use.states)
        units = read_symbols(symbol_list, hmms)
        return Lattices(leader, spec.name, path, entries, hmms, lambda archive: units)
    hmms = _hmms_of_blocks(leader.request.block, use)
    symbols = cache(lambda archive: read_symbols(f"{archive}.symlist", hmms))
    for entry in entries.values():  # a fault in these is no fault of one utterance
        symbols(entry.archive)
    return Lattices(leader, spec.name, path, entries, hmms, symbols)


def _matching(block: Block, pattern: str) -> list[str]:
    """`*` and `?` are wildcards. As other paths may, it may also start beside a config."""
    for folder in ("", *map(os.path.dirname, block.files.configs)):
        if found := glob.glob(os.path.join(glob.escape(folder), pattern.replace("[", "[[]"))):
            return sorted(found)
    raise error(f"no file matches {pattern}", block.span_of("denLatTocFile"), help="name the archives' `.toc` files")


def _hmms_of_blocks(reader: Block, use: LatticeUse) -> Hmms:
    def first(section: Section, keys: str) -> Block:
        for block in reader.named_blocks().values():
            if block.section is section:
                return block
        raise error(f"`{use.criterion}` needs a block with {keys} in {reader.title}", reader.span)

    files = first(reader_keys.HMM_BLOCK, "`phoneFile` and `transPFile`")
    state_list = first(reader_keys.LABELS, "`mlfFile` and `labelMappingFile`").require("labelMappingFile")
    return read_hmms(files.require("phoneFile"), files.require("transPFile"), state_list, use.states)
