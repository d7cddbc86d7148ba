"""The dictionary in a file of CNTK's Python API, as Python values."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.files import reading
from brainc.formats.models.cntk_protobuf.schema import dictionary_class, first_fault

T = TypeVar("T")
_LONG_FORM, _LONG_HEADER = b"ktnc", 8
_STORED_AS = {1: "<f4", 2: "<f8", 4: "<f4"}  # by element type; halves are widened
_DAMAGED = "the file is damaged or cut off; copy it again"


class ModelFault(Exception):
    """What is wrong with a part of the model. The message follows that part's name."""

    def __init__(self, message: str, help: str = "") -> None:
        super().__init__(message)
        self.message, self.help = message, help


@dataclass(frozen=True)
class StoredAxis:
    number: int  # from 0, in BrainScript's order; a negative one counts from the end, and the largest are symbols
    name: str
    ordered: bool


class StoredValues(NamedTuple):
    shape: tuple[int, ...]
    values: np.ndarray  # flat


class StoredRecord(dict[str, Any]):
    """Gives out a value only if it is of the expected type. A shape is a tuple."""

    def one(self, key: str, kind: type[T], default: T | None = None) -> T:
        value = self.get(key, default)
        if type(value) is not kind:
            raise ModelFault(f"has no proper `{key}`", _DAMAGED)
        return value

    def many(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        values = self.one(key, list, default)
        if any(type(value) is not kind for value in values):
            raise ModelFault(f"has no proper `{key}`", _DAMAGED)
        return values


def read_dictionary(path: str) -> StoredRecord:
    with reading(path) as file:
        size, header = os.fstat(file.fileno()).st_size, file.read(_LONG_HEADER)
        start, length = 0, size
        if header.startswith(_LONG_FORM):
            start, length = _LONG_HEADER, int.from_bytes(header[len(_LONG_FORM) :], "little")
        if start + length > size or length >= limits.PROTOBUF_BYTES:
            message = f"{path} has {size:,} bytes, and cannot hold a message of {length:,} at offset {start}"
            raise error(message, Span(path), help=_DAMAGED)
        file.seek(start)
        data = file.read(length)
        try:
            dictionary = dictionary_class().FromString(data)
        except DecodeError:
            message = f"{path} breaks the rules of protobuf at offset {start + first_fault(data)}"
            raise error(message, Span(path), help=_DAMAGED) from None
        del data
        return _Converter(file, size).record(dictionary)


class _Converter:
    def __init__(self, file: Any, size: int) -> None:
        """In the long form, the arrays' numbers follow the message in `file`."""
        self._file, self._size, self._values = file, size, 0

    def record(self, dictionary: Any) -> StoredRecord:
        return StoredRecord((_text(entry.key), self._value(entry.value)) for entry in dictionary.entries)

    def _value(self, value: Any) -> Any:
        self._values += 1
        if self._values > limits.PROTOBUF_ENTRIES:
            raise ModelFault(f"has more entries than the limit of {limits.PROTOBUF_ENTRIES:,}")
        match value.kind:
            case 1 | 2 | 3 | 4 | 5:
                return getattr(value, ("flag", "integer", "size", "single", "double")[value.kind - 1])
            case 6:
                return _text(value.text)
            case 7:
                return _shape(value.shape)
            case 8:
                return StoredAxis(value.axis.index, _text(value.axis.name), value.axis.ordered)
            case 9:
                return [self._value(item) for item in value.list.items]
            case 10:
                return self.record(value.dictionary)
            case 11:
                try:
                    return self._array(value.array)
                except ModelFault as refusal:  # raised again by whoever knows the array's name
                    return refusal.with_traceback(None)
        return None

    def _array(self, array: Any) -> StoredValues:
        if array.storage or array.element not in _STORED_AS:
            raise ModelFault("is stored as sparse or as integers, which is not supported")
        shape, dtype = _shape(array.shape), np.dtype(_STORED_AS[array.element])
        data, wanted = (array.doubles if array.element == 2 else array.floats).data, math.prod(shape) * dtype.itemsize
        if min(shape, default=1) < 1:
            raise ModelFault(f"has values of the shape {list(shape)}", _DAMAGED)
        if not data and wanted <= self._size - self._file.tell():
            data = self._file.read(wanted)
        if len(data) != wanted:
            where = f"has {len(data):,}" if data else f"has too few after offset {self._file.tell()}"
            raise ModelFault(f"needs {wanted:,} bytes for its values, and the file {where}", _DAMAGED)
        return StoredValues(shape, np.frombuffer(data, dtype))


def _shape(shape: Any) -> tuple[int, ...]:
    if len(shape.sizes) > limits.RANK:
        raise ModelFault(f"has a shape with {len(shape.sizes):,} axes", _DAMAGED)
    return tuple(shape.sizes)


def _text(data: bytes) -> str:
    text = data.decode(errors="replace")
    return text if text.isprintable() else "".join(c if c.isprintable() else "_" for c in text)
