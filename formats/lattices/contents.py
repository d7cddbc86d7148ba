"""Tables of contents, which say where in which archive each utterance's lattice starts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.files import locate, reading
from brainc.formats.lattices.lines import read_lines
from brainc.formats.speech.scripts import shown

_ENTRY = re.compile(r"([^=]+)=([^\[]*)\[\s*([0-9]{1,18})\s*\]")
_FORM = "write `key=archive[offset]`; after the first line the archive may be left out"


class Entry(NamedTuple):
    """Where a lattice lies."""

    archive: str
    offset: int
    size: int  # the bytes up to the next lattice that any table lists, or to the end of the file


def read_index(path: str) -> list[str]:
    """The tables of contents that a file lists."""
    tables = [line.existing(locate(line.text, path), "a table of contents") for line in read_lines(path)]
    if not tables:
        raise error(f"{path} lists no tables of contents", Span(path), help="write the path of each `.toc` on a line")
    return tables


def read_contents(paths: Iterable[str], prefix: str = "") -> dict[str, Entry]:
    """The entries of all tables, by key. A `prefix` is a folder for the archives."""
    places: dict[str, tuple[str, int]] = {}
    for path in paths:
        archive = ""
        for line in read_lines(path):
            if not (match := _ENTRY.fullmatch(line.text.strip())):
                raise line.error("this is no entry of a table of contents", help=_FORM)
            key, named = match[1].strip(), match[2].strip().replace("\\", "/")
            if named:
                archive = line.existing(f"{prefix}/{named}" if prefix else locate(named, path), "an archive")
            if not archive:
                raise line.error("the first entry names no archive", help=_FORM)
            if key in places:
                raise line.error(f"the utterance {shown(key)} has a lattice already", help="remove one of the entries")
            places[key] = archive, int(match[3])
    starts: dict[str, set[int]] = {}
    for archive, offset in places.values():
        starts.setdefault(archive, set()).add(offset)
    sizes = {archive: _sizes(archive, sorted(offsets)) for archive, offsets in starts.items()}
    return {key: Entry(archive, offset, sizes[archive][offset]) for key, (archive, offset) in places.items()}


def _sizes(archive: str, offsets: list[int]) -> dict[int, int]:
    with reading(archive) as file:
        size = os.fstat(file.fileno()).st_size
    return {start: max(min(end, size) - start, 0) for start, end in zip(offsets, [*offsets[1:], size], strict=True)}
