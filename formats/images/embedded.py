"""Files that hold their images, one on each line, in Base64."""

from __future__ import annotations

import binascii
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error
from brainc.formats.files import counted, reading
from brainc.formats.images.maps import ImageMap, KeyReader, class_of, unquoted
from brainc.formats.images.pixels import decoded, require_pillow
from brainc.formats.text import as_utf8, is_utf16, read_blocks, rest_of_line

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n)|([^\r\n]+)")
_LINE_FORM = "a line is a class from 0, a tab and an image in Base64; a sequence id and a tab may come first"
_SHOWN = 60  # characters of a line, in a message
_WARNINGS = 10


class EmbeddedImages:
    """Keeps only where each image lies, and may be read from several threads. A file in UTF-16 is held in memory."""

    def __init__(self, path: str, classes: int | None, id_of: KeyReader, *, gray: bool) -> None:
        require_pillow()
        self._path, self._gray = path, gray
        with reading(path) as file:
            is_wide = is_utf16(file.read(2))
        self._held = b"".join(block.data for block in read_blocks(path)) if is_wide else None
        rows: list[tuple[int, ...]] = []
        for number, start, line in self._lines():
            head, _, image = line.rstrip().rpartition(b"\t")
            fields = [unquoted(field.strip()) for field in as_utf8(head).decode().strip().split("\t")]
            text = as_utf8(line[:_SHOWN]).decode().rstrip("\n")
            span = Span(path, number, 1, max(len(text), 1), text)
            if len(fields) > 2 or not all(fields):
                found = counted(sum(map(bool, fields)) + 1, "column")
                raise error(f"this line has {found}; 2 or 3 are needed, with one tab between", span, help=_LINE_FORM)
            label, id = class_of(fields[-1], classes, span, _LINE_FORM), id_of(fields[:-1], len(rows), span)
            rows.append((label, id, number, start + len(head) + 1, len(image)))
        if not rows:
            raise error(f"{path} holds no images", Span(path), help=_LINE_FORM)
        self._rows = np.array(rows, np.int64)

    @property
    def listed(self) -> ImageMap:
        return ImageMap(self._path, [], *self._rows.T[:3])

    def _opened(self) -> AbstractContextManager[BinaryIO]:
        return reading(self._path) if self._held is None else nullcontext(io.BytesIO(self._held))

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        """Those that are not blank, each with its number and its place in bytes."""
        number = start = 0
        with self._opened() as file:
            while data := rest_of_line(file, self._path):
                if b"\0" in data:
                    raise error(f"{self._path} is not text: it holds a zero byte", Span(self._path, number + 1))
                for found in _LINE.finditer(data):
                    number += 1
                    if as_utf8(line := found[1] or found[2] or b"").strip():
                        yield number, start + found.start(), line
                start += len(data)

    def read(self, row: int) -> np.ndarray:
        *_, line, start, size = self._rows[row].tolist()
        span = Span(self._path, line)
        with self._opened() as file:
            file.seek(start)
            text = file.read(size).strip().strip(b'"')
        try:
            data = binascii.a2b_base64(text, strict_mode=True)
        except binascii.Error as cause:
            raise error(f"this line's image is not in Base64: {str(cause).lower()}", span, help=_LINE_FORM) from None
        return decoded(lambda: data, "what this line holds", span, gray=self._gray)

    def leave_out_faulty(self, most: int, warn: Callable[[Diagnostic], None]) -> None:
        """Reads every image once, to find them."""
        faulty: list[int] = []
        for row in range(len(self._rows)):
            try:
                self.read(row)
            except Error as fault:
                first = fault.diagnostics[0]
                if len(faulty) == most:
                    note = f"`maxErrors` is {most}, and that many images have been left out already"
                    raise Error(replace(first, notes=(note,))) from None
                faulty.append(row)
                if len(faulty) <= _WARNINGS:
                    warn(replace(first, severity="warning", notes=("the image is left out, as `maxErrors` allows",)))
        self._rows = np.delete(self._rows, faulty, axis=0)
