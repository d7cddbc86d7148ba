"""Operands and instructions in LLVM's text form."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from brainc.lowering.ir.build import as_float32
from brainc.lowering.ir.graph import DType

# Half types are stored in 16 bits, but held in registers as the float that they stand for.
_TYPES = {DType.DOUBLE: "double", DType.INDEX: "i64", DType.SMALL_INDEX: "i32", DType.BOOL: "i1"}
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
_LARGEST_FLOAT = 3.4028235677973362e38  # that does not round to infinity


@dataclass(frozen=True, slots=True)
class Register:
    """A value in LLVM. What is the same in all lanes stays a scalar, and so does the start of a regular index."""

    text: str
    element: str
    width: int = 0  # 0 for a scalar
    steps: tuple[int, ...] = ()  # if there are any, this is an index whose lanes are the scalar plus these
    multiple: int = 1  # a known factor of a scalar index; 0 if that is zero

    @property
    def type(self) -> str:
        return type_of(self.element, self.width)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_uniform(self) -> bool:
        return not self.width and not self.steps


def element_of(dtype: DType) -> str:
    return _TYPES.get(dtype, "float")


def type_of(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def suffix_of(element: str, width: int) -> str:
    """A type as the names of intrinsics spell it."""
    return (f"v{width}" if width else "") + _SUFFIXES.get(element, element)


def constant(value: float, element: str) -> Register:
    if element == "i1":
        return Register("true" if value else "false", element)
    if element[0] == "i":
        return Register(str(int(value)), element, multiple=abs(int(value)))
    if element == "float":
        value = math.copysign(math.inf, value) if abs(value) > _LARGEST_FLOAT else as_float32(value)
    return Register("0x" + struct.pack(">d", value).hex().upper(), element)


def constant_vector(values: Iterable[int], element: str) -> Register:
    items = [f"{element} {value}" for value in values]
    return Register(f"<{', '.join(items)}>", element, len(items))


class Instructions:
    """The lines of one function. `declarations` is shared with the module's other functions."""

    def __init__(self, declarations: dict[str, None]) -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.declarations = declarations
        self.hint = "v"  # what the next registers are named after
        self._count = 0

    def name(self, wish: str) -> str:
        self._count += 1
        return f"{wish}.{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def make(self, instruction: str, element: str, width: int = 0) -> Register:
        name = "%" + self.name(self.hint)
        self.lines.append(f"  {name} = {instruction}")
        return Register(name, element, width)

    def allocate(self, type: str) -> str:
        name = "%" + self.name(self.hint)
        self.allocations.append(f"  {name} = alloca {type}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def branch(self, condition: Register, then: str, otherwise: str) -> None:
        self.do(f"br i1 {condition.text}, label %{then}, label %{otherwise}")

    def call(self, function: str, element: str, width: int, *operands: Register) -> Register:
        """With the element "void" there is no result."""
        result = type_of(element, width)
        self.declarations[f"declare {result} @{function}({', '.join(x.type for x in operands)})"] = None
        instruction = f"call {result} @{function}({', '.join(x.typed for x in operands)})"
        if element != "void":
            return self.make(instruction, element, width)
        self.do(instruction)
        return Register("", element)

    def convert(self, opcode: str, x: Register, element: str) -> Register:
        return self.make(f"{opcode} {x.typed} to {type_of(element, x.width)}", element, x.width)

    def binary(self, opcode: str, a: Register, b: Register, element: str = "") -> Register:
        return self.make(f"{opcode} {a.typed}, {b.text}", element or a.element, a.width)

    def select(self, condition: Register, then: Register, otherwise: Register) -> Register:
        return self.make(
            f"select {condition.typed}, {then.typed}, {otherwise.typed}, !unpredictable !{{}}", then.element, then.width
        )

    def lane(self, x: Register, number: object) -> Register:
        return self.make(f"extractelement {x.typed}, i64 {number}", x.element) if x.width else x

    def shuffle(self, x: Register, lanes: Iterable[int], other: Register | None = None) -> Register:
        order, second = constant_vector(lanes, "i32"), other.text if other else "poison"
        return self.make(f"shufflevector {x.typed}, {x.type} {second}, {order.typed}", x.element, order.width)

    def vector(self, x: Register, width: int) -> Register:
        """x with every lane spelt out."""
        if x.width or not width:
            return x
        if x.text[0] == "%":
            type = type_of(x.element, width)
            first = self.make(f"insertelement {type} poison, {x.typed}, i64 0", x.element, width)
            copies = self.make(
                f"shufflevector {first.typed}, {type} poison, <{width} x i32> zeroinitializer", x.element, width
            )
        else:
            copies = Register(f"splat ({x.typed})", x.element, width)
        return self.binary("add", copies, constant_vector(x.steps, x.element)) if x.steps else copies

    def alike(self, *operands: Register) -> list[Register]:
        """All as vectors, unless all are the same in every lane."""
        width = max(x.width or len(x.steps) for x in operands)
        return [self.vector(x, width) for x in operands]
