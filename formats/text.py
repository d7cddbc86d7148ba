"""Text files as blocks of whole lines, the same whichever editor saved them."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, AnyStr

from brainc.dsl import limits
from brainc.dsl.diagnostics.decoding import decode, encoding_of
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.files import reading

BLOCK_BYTES = 1 << 18  # a parser's arrays for one block stay in the processor's cache
_QUOTED_CHARACTERS = 40
_GZIP = b"\x1f\x8b"
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive (an .npz or a spreadsheet)",
    b"\x93NUMPY": "an .npy file",
    _GZIP: "compressed with gzip",
}


@dataclass(frozen=True)
class TextBlock:
    """Whole lines in UTF-8, each ending in a line feed."""

    path: str
    data: bytes
    line: int  # the number of the first
    progress: float  # the share of the file up to the end of this block

    def span(self, start: int, end: int) -> Span:
        """The place of `data[start:end]`, which lies within one line."""
        line_start = self.data.rfind(b"\n", 0, start) + 1
        return Span(
            self.path,
            self.line + self.data.count(b"\n", 0, start),
            len(self.data[line_start:start].decode()) + 1,
            max(len(self.data[start:end].decode()), 1),
            self.data[line_start : self.data.index(b"\n", start)].decode(),
        )

    def above(self, line: int) -> TextBlock:
        """The lines before the one with that number."""
        kept = self.data.split(b"\n")[: line - self.line]
        return TextBlock(self.path, b"\n".join([*kept, b""]), self.line, self.progress)


def quote(text: str) -> str:
    """A word of a file for a message: short, and with invisible characters spelt out."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_QUOTED_CHARACTERS])
    return f"`{shown}{'...' if len(text) > _QUOTED_CHARACTERS else ''}`"


def rest_of_line(file: IO[AnyStr], path: str) -> AnyStr:
    rest = file.readline(limits.LINE_BYTES + 1)
    if len(rest) > limits.LINE_BYTES:
        message = f"{path} has a line that is longer than the limit of {limits.LINE_BYTES:,} bytes"
        raise error(message, Span(path), help="it may not be text; samples as large as that belong in an .npz file")
    return rest


def is_utf16(head: bytes) -> bool:
    """Then the file can be read only from its start. In other encodings a line feed's byte is always a line feed."""
    return encoding_of(head[:2]) == "utf_16"


def as_utf8(data: bytes) -> bytes:
    """Whole lines without byte order marks, of which joined files have one at the start of each part."""
    if not data.isascii():
        data = decode(data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")).encode()
    return data if data.endswith(b"\n") else data + b"\n"


def read_blocks(path: str, max_lines: int | None = None) -> Iterator[TextBlock]:
    """The file in UTF-8, without byte order marks, and with any line end as a line feed."""
    with reading(path) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(8)
        file.seek(0)
        # Latin-1 maps bytes to characters one to one, so only the line ends change.
        source, target = ("utf-16", "utf-8") if is_utf16(head) else ("latin-1", "latin-1")
        with io.TextIOWrapper(file, source, errors="replace") as reader:
            line, done = 1, 0.0
            while text := reader.read(BLOCK_BYTES):
                if "\0" not in text:  # a binary file may have no line end to stop at
                    text += rest_of_line(reader, path)
                if "\0" in text or head.startswith(tuple(_BINARY_FORMATS)):
                    raise _not_text(path, head, line + text.count("\n", 0, max(text.find("\0"), 0)))
                parts = split_lines(as_utf8(text.encode(target)), max_lines)
                step = (min(file.tell() / max(size, 1), 1.0) - done) / len(parts)
                for part, count in parts:
                    done += step
                    yield TextBlock(path, part, line, done)
                    line += count


def filled_lines(path: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, each with its number and without the blanks around it."""
    for block in read_blocks(path):
        for number, line in enumerate(block.data.decode().split("\n"), block.line):
            if text := line.strip():
                yield number, text


def split_lines(data: bytes, max_lines: int | None) -> list[tuple[bytes, int]]:
    """Parts of at most `max_lines` lines, each with its number of lines."""
    count = data.count(b"\n")
    if max_lines is None or count <= max_lines:
        return [(data, count)]
    lines = data.splitlines(keepends=True)
    groups = [lines[start : start + max_lines] for start in range(0, count, max_lines)]
    return [(b"".join(group), len(group)) for group in groups]


def _not_text(path: str, head: bytes, line: int) -> Error:
    for magic, kind in _BINARY_FORMATS.items():
        if head.startswith(magic):
            help = "unpack or convert it; `--input` goes by the extension (.npz, .npy, .csv or another)"
            help = "unpack it with `gunzip`, and name the result" if magic == _GZIP else help
            return error(f"{path} is not text: it is {kind}", Span(path), help=help)
    return error(
        f"{path} is not text: it holds a zero byte",
        Span(path, line),
        help="it may be binary, damaged, or UTF-16 without a byte order mark; save it as UTF-8",
    )
