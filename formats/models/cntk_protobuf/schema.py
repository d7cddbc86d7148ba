"""The messages in which CNTK's Python API stores a dictionary, declared for the protobuf library."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_DEEPEST, _MOST_FIELDS = 100, 2_000_000  # how far a fault is looked for

# Each field's number and type; `*` repeats it. Packed numbers are declared as the bytes that they are on the wire,
# for NumPy to take whole, and a map as its list of entries, which keeps the order of the file.
_MESSAGES = {
    "Dictionary": {"entries": (2, "*Entry")},
    "Entry": {"key": (1, "bytes"), "value": (2, "Value")},
    "List": {"items": (1, "*Value")},
    "Shape": {"sizes": (1, "*int64")},
    "Axis": {"index": (1, "int32"), "name": (2, "bytes"), "ordered": (3, "bool")},
    "Numbers": {"data": (1, "bytes")},
    "Array": {
        "element": (1, "int32"),
        "storage": (2, "int32"),
        "shape": (3, "Shape"),
        "floats": (4, "Numbers"),
        "doubles": (5, "Numbers"),
    },
    "Value": {
        "kind": (2, "int32"),
        "flag": (3, "bool"),
        "integer": (4, "int32"),
        "size": (5, "int64"),
        "single": (6, "float"),
        "double": (7, "double"),
        "text": (8, "bytes"),
        "shape": (9, "Shape"),
        "axis": (10, "Axis"),
        "list": (11, "List"),
        "dictionary": (12, "Dictionary"),
        "array": (13, "Array"),
    },
}


@cache
def dictionary_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="cntk.proto", package="cntk", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, written) in fields.items():
            label, type = _Field.LABEL_REPEATED if written[0] == "*" else _Field.LABEL_OPTIONAL, written.lstrip("*")
            field = message.field.add(name=field_name, number=number, label=label)
            if type in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".cntk.{type}"
            else:
                field.type = getattr(_Field, f"TYPE_{type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("cntk.Dictionary"))


def first_fault(data: bytes) -> int:
    """The offset of the first field that is malformed or runs past its message, which the library does not tell."""
    open_messages, at = [("Dictionary", len(data))], 0
    for _ in range(_MOST_FIELDS):
        while open_messages and at == open_messages[-1][1]:
            open_messages.pop()
        if not 0 < len(open_messages) <= _DEEPEST:
            break
        (message, end), start = open_messages[-1], at
        tag, at = _varint(data, at)
        number, wire = divmod(tag, 8)
        length, at = _varint(data, at) if wire in (0, 2) else (0, at)
        stop = at + {1: 8, 2: length, 5: 4}.get(wire, 0)
        if not number or wire not in (0, 1, 2, 5) or stop > end:
            return start
        inner = dict(_MESSAGES[message].values()).get(number, "").lstrip("*")
        if wire == 2 and inner in _MESSAGES:
            open_messages.append((inner, stop))
        else:
            at = stop
    return at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number and where it ends, which is beyond the data if it has no end."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    return 0, len(data) + 1
