"""Cuts a file of CNTK Text Format into chunks of whole sequences, each of which can be read alone."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.files import reading
from brainc.formats.team import Team
from brainc.formats.text import BLOCK_BYTES, TextBlock, as_utf8, is_utf16, read_blocks, rest_of_line, split_lines

_FIELDS = re.compile(rb"\|(?!#)[^\n]*")  # matches once in each line that has more than comments
_ID = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*([0-9]{1,40})[ \t]*\|")
_NAME = re.compile(rb"^(?:\xef\xbb\xbf)?[\1-\t\v- ]*([^\0- |]+)[\1-\t\v- ]*\|", re.MULTILINE)


@dataclass(frozen=True)
class Part:
    """A run of whole sequences in the file, which may be none. A chunk has one for each process that reads it."""

    start: int  # in bytes
    stop: int
    line: int  # the number of the first
    filled_before: int  # lines with samples in earlier parts
    filled: int


class CtfIndex:
    """Its size depends only on the number of parts. A file in UTF-16 is one chunk, and all in its first part."""

    filled = _FIELDS  # matches once in each line that has a sample

    def __init__(
        self,
        path: str,
        chunk_bytes: int,
        team: Team,
        *,
        skip_ids: bool = False,
        strict: bool = False,
        names: SequenceNames | None = None,
    ) -> None:
        """If `strict`, chunks end where CNTK's do: only one with a single sequence has more than `chunk_bytes`.

        With `names` the ids are names, which are added to those.
        """
        self.path, self._strict, self.names = path, strict, names
        self._id = _NAME if names else _ID
        self._key: Callable[[bytes], object] = bytes if names else int
        self.has_ids = self.starts_with_id() and not skip_ids
        if names and self.has_ids:
            for block in read_blocks(path):
                for name in dict.fromkeys(_NAME.findall(block.data)):
                    names.add(name.decode())
        with reading(path) as file:
            self._stamp = _stamp(file)
            self._wide = is_utf16(file.read(2))
            cuts = list(self._cuts(file, chunk_bytes, team.count))
            if any(other != cuts for other in team.each_does(lambda: cuts)):
                raise error(f"the workers see different files as {path}", Span(path), help="give them all the same")
            counts = team.each_does(lambda: [self._count(file, *each[team.rank : team.rank + 2]) for each in cuts])
        self.chunks: list[list[Part]] = [[] for _ in cuts]
        line, before = 1, 0
        for number, parts in enumerate(self.chunks):
            for (start, stop), own in zip(pairwise(cuts[number]), counts, strict=True):
                lines, filled = own[number]
                parts.append(Part(start, stop, line, before, filled))
                line, before = line + lines, before + filled

    def starts_with_id(self) -> bool:
        for block in read_blocks(self.path):
            if field := _FIELDS.search(block.data):
                return self._id.match(block.data, block.data.rfind(b"\n", 0, field.start()) + 1) is not None
        help = "each line of CNTK Text Format needs a field such as `|x 0.5 1`"
        raise error(f"{self.path} holds no samples", Span(self.path), help=help)

    def _cuts(self, file: BinaryIO, chunk_bytes: int, parts: int) -> Iterator[list[int]]:
        """For each chunk, where its parts begin and where it ends. The chunks do not depend on `parts`."""
        start, size = 0, self._stamp[0]
        while start < size:
            stop = size if self._wide or start + chunk_bytes >= size else self._end(file, start, start + chunk_bytes)
            cuts = [start]
            for part in range(1, parts):
                even = start + (stop - start) * part // parts
                if even > cuts[-1]:
                    cuts.append(stop if self._wide else min(self._boundary(file, even), stop))
                else:
                    cuts.append(cuts[-1])
            yield [*cuts, stop]
            start = stop

    def _count(self, file: BinaryIO, start: int, stop: int) -> tuple[int, int]:
        """The lines, and those with samples."""
        lines = filled = 0
        for data in self._texts(file, start, stop):
            lines += data.count(b"\n")
            filled += self.filled.subn(b"", data)[1]
        return lines, filled

    def blocks(self, part: Part, max_lines: int) -> Iterator[TextBlock]:
        with reading(self.path) as file:
            if _stamp(file) != self._stamp:
                message = f"{self.path} was changed while it was being read"
                raise error(message, Span(self.path), help="run the command again")
            line = part.line
            for data in self._texts(file, part.start, part.stop):
                if b"\0" in data:
                    place = Span(self.path, line + data.count(b"\n", 0, data.index(b"\0")))
                    raise error(f"{self.path} is not text: it holds a zero byte", place, help="it may be damaged")
                for lines, count in split_lines(data, max_lines):
                    yield TextBlock(self.path, lines, line, 0.0)
                    line += count

    def _texts(self, file: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
        """Whole lines that each end in a line feed."""
        if self._wide and start < stop:
            yield from (block.data for block in read_blocks(self.path))
            return
        file.seek(start)
        while data := file.read(min(BLOCK_BYTES, stop - file.tell())):
            if not data.endswith(b"\n"):
                data += rest_of_line(file, self.path)  # a part ends with a line
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield as_utf8(data)

    def _end(self, file: BinaryIO, start: int, full: int) -> int:
        """Of the chunk that begins at `start`. `full` is within the file."""
        if not self._strict:
            return self._boundary(file, full)
        back = 1 << 10
        while (end := self._boundary(file, full - back) if full - back > start else start) > full:
            back *= 2
        while (following := self._boundary(file, end + (not self.has_ids))) <= full:
            end = following
        return end if end > start else following

    def _boundary(self, file: BinaryIO, least: int) -> int:
        """Where a sequence surely begins, at `least` or later; else the file's end."""
        file.seek(max(least - 1, 0))
        if least:
            rest_of_line(file, self.path)
        known = None
        while self.has_ids and (line := rest_of_line(file, self.path)):
            if (found := self._id.match(line)) and _FIELDS.search(line):
                if known is not None and self._key(found[1]) != known:
                    return file.tell() - len(line)
                known = self._key(found[1])
        return file.tell()


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns
