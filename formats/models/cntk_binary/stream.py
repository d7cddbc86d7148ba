"""The plain values of which CNTK's binary format is made. No size field is believed before it is checked."""

from __future__ import annotations

import mmap
import struct
from typing import Any

import numpy as np

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.dsl.network.types import Shape

_ELEMENTS = {2: "<f2", 4: "<f4", 8: "<f8"}


def wide(text: str) -> bytes:
    return (text + "\0").encode("utf-16-le")


def shortest(number: float, element_size: int) -> float:
    """A float32 as the number that was written for it: 0.1, and not 0.10000000149."""
    return number if element_size == 8 else float(str(np.float32(number)))


class Unsupported(Error):
    """A node is sound, but brainc cannot make anything of it."""


class ByteReader:
    """Reads a model file's values in order, and knows enough of where it is to say so in an error."""

    def __init__(self, path: str, data: mmap.mmap) -> None:
        self.path = path
        self.data = data
        self.offset = 0
        self.version = 1
        self.element_size = 4  # of the node being read
        self.node = ""  # its name
        self._start = 0  # of the last value

    def fault(self, reason: str, help: str = "") -> Error:
        place = f"at offset {self._start}" + (f", in the node `{self.node[:100]}`" if self.node else "")
        return error(f"cannot read the model {self.path} {place}: {reason}", Span(self.path), help=help)

    def unsupported(self, reason: str) -> Unsupported:
        return Unsupported(*self.fault(reason).diagnostics)

    def damaged(self, reason: str) -> Error:
        return self.fault(reason, "the file is cut off or damaged: copy it again")

    def take(self, count: int) -> bytes:
        self._start = self.offset
        if count > len(self.data) - self.offset:
            raise self.damaged(f"{count:,} bytes are needed, and only {len(self.data) - self.offset:,} are left")
        self.offset += count
        return self.data[self._start : self.offset]

    def numbers(self, layout: str) -> tuple[Any, ...]:
        """`layout` is in the letters of `struct`."""
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def number(self, letter: str) -> Any:
        return self.numbers(letter)[0]

    def since(self, version: int, letter: str, otherwise: Any) -> Any:
        """A field that came with a version."""
        return self.number(letter) if self.version >= version else otherwise

    def real(self) -> float:
        return shortest(self.number({2: "e", 4: "f", 8: "d"}[self.element_size]), self.element_size)

    def count(self, what: str, most: int, letter: str = "Q") -> int:
        count: int = self.number(letter)
        if not 0 <= count <= most:
            raise self.damaged(f"the number of {what} is {count:,}, and can be at most {most:,}")
        return count

    def choice(self, what: str, *words: str) -> str:
        index: int = self.number("i")
        if not 0 <= index < len(words):
            raise self.damaged(f"{index} stands for no {what}")
        return words[index]

    def text(self, width: int = 2) -> str:
        """Up to a zero character, in UTF-16 or in single bytes."""
        start = self._start = self.offset
        end = start - 1
        while end < start or (end - start) % width:
            if (end := self.data.find(bytes(width), end + 1, start + limits.MODEL_NAME_BYTES)) < 0:
                raise self.damaged("a name has no end")
        return self.take(end - start + width)[:-width].decode("utf-16-le" if width == 2 else "latin-1", "replace")

    def has(self, marker: str, ahead: int = 0) -> bool:
        start, expected = self.offset + ahead, wide(marker)
        return self.data[start : start + len(expected)] == expected

    def skip(self, marker: str) -> bool:
        if found := self.has(marker):
            self.take(len(wide(marker)))
        return found

    def skip_to(self, *markers: str) -> bool:
        """To just before the nearest of them, if any is left."""
        found = [at for marker in markers if (at := self.data.find(wide(marker), self.offset)) >= 0]
        self.offset = min(found, default=self.offset)
        return bool(found)

    def expect(self, marker: str) -> None:
        if self.take(len(wide(marker))) != wide(marker):
            raise self.damaged(f"the marker `{marker}` is missing")

    def shape(self, *, maybe_image: bool = False) -> Shape:
        """The earliest files have an image's width, height and channels in its place, in 64 bits each."""
        if maybe_image and self.version < 3 and not any(self.data[self.offset + 4 : self.offset + 8]):
            width, height, channels = self.numbers("3Q")
            return channels, width, height
        return self.numbers(f"{self.count('axes', limits.RANK, 'I')}I")

    def flags(self) -> tuple[bool, ...]:
        return self.numbers(f"{self.count('flags', limits.RANK)}?")

    def matrix(self) -> np.ndarray:
        """Its values, column after column."""
        if (storage := self.take(1)) != b"d":
            raise (
                self.unsupported("sparse parameters are not supported")
                if storage == b"s"
                else self.damaged("no matrix")
            )
        self.expect("BMAT")
        if (size := self.number("Q")) != self.element_size:
            raise self.damaged(f"its values have {size:,} bytes each, and should have {self.element_size}")
        self.text()
        _, rows, columns = self.numbers("iQQ")
        values = np.frombuffer(self.take(rows * columns * size), _ELEMENTS[size])
        self.expect("EMAT")
        return values.astype(np.float32) if size == 2 else values
