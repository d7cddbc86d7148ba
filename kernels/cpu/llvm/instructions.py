"""Operands and instructions in LLVM's text form.

Every vector is held with a power of two of lanes, since LLVM passes any other from block to block lane by lane. The
*spare* lanes hold zeros or copies at first, and never reach memory.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace

from brainc.lowering.ir.build import as_float32
from brainc.lowering.ir.graph import DType
from brainc.lowering.schedule.tiles import power_of_two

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


def held(width: int) -> int:
    """With the spare lanes."""
    return power_of_two(width) if width else 0


def type_of(element: str, width: int) -> str:
    return f"<{held(width)} x {element}>" if width else element


def suffix_of(element: str, width: int) -> str:
    """A type as the names of intrinsics spell it."""
    return (f"v{held(width)}" if width else "") + _SUFFIXES.get(element, element)


def constant(value: float, element: str) -> Register:
    if element == "i1":
        return Register("true" if value else "false", element)
    if element[0] == "i":
        return Register(str(int(value)), element, multiple=abs(int(value)))
    if element == "float":
        value = math.copysign(math.inf, value) if abs(value) > _LARGEST_FLOAT else as_float32(value)
    return Register("0x" + struct.pack(">d", value).hex().upper(), element)


def constant_vector(values: Iterable[int], element: str) -> Register:
    """Its spare lanes are zeros."""
    items = [f"{element} {value}" for value in values]
    spare = [f"{element} 0"] * (held(len(items)) - len(items))
    return Register(f"<{', '.join(items + spare)}>", element, len(items))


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
        """The lanes of `other` are numbered after those of x."""
        spare, second = held(x.width) - x.width, other.text if other else "poison"
        order = [lane if lane < x.width else lane + spare for lane in lanes]
        whole = constant_vector(order + order[-1:] * (held(len(order)) - len(order)), "i32")
        return self.make(f"shufflevector {x.typed}, {x.type} {second}, {whole.typed}", x.element, len(order))

    def with_spare(self, x: Register, fill: Register) -> Register:
        """x with that number in its spare lanes."""
        if held(x.width) == x.width:
            return x
        return self.select(constant_vector([1] * x.width, "i1"), x, self.vector(fill, x.width))

    def any_lane(self, mask: Register) -> Register:
        if not mask.width:
            return mask
        function = f"llvm.vector.reduce.or.{suffix_of('i1', mask.width)}"
        return self.call(function, "i1", 0, self.with_spare(mask, constant(0, "i1")))

    def load(self, address: Register, element: str, width: int, alignment: int) -> Register:
        """Of neighbours: the first half of the held lanes, and then what there is of the second."""
        if held(width) == width:
            return self.make(f"load {type_of(element, width)}, {address.typed}, align {alignment}", element, width)
        half = held(width) // 2
        first = self.load(address, element, half, alignment)
        rest = self.load(self._beyond(address, element, half), element, width - half, alignment)
        zeros, lanes = Register("zeroinitializer", element, rest.width), range(half)
        rest = self.shuffle(rest, [min(lane, rest.width) for lane in lanes], zeros) if half > 1 else rest
        return replace(self.shuffle(first, range(2 * half), rest), width=width)

    def store(self, x: Register, address: Register, alignment: int, manner: str = "") -> None:
        if held(x.width) == x.width:
            self.do(f"store {x.typed}, {address.typed}, align {alignment}{manner}")
            return
        half = held(x.width) // 2
        self.store(self.shuffle(x, range(half)), address, alignment, manner)
        self.store(self.shuffle(x, range(half, x.width)), self._beyond(address, x.element, half), alignment, manner)

    def _beyond(self, address: Register, element: str, count: int) -> Register:
        return self.make(f"getelementptr {element}, {address.typed}, i64 {count}", "ptr")

    def vector(self, x: Register, width: int) -> Register:
        """x with every lane spelt out."""
        if x.width or not width:
            return x
        if x.text[0] == "%":
            type = type_of(x.element, width)
            first = self.make(f"insertelement {type} poison, {x.typed}, i64 0", x.element, width)
            copies = self.make(
                f"shufflevector {first.typed}, {type} poison, {type_of('i32', width)} zeroinitializer", x.element, width
            )
        else:
            copies = Register(f"splat ({x.typed})", x.element, width)
        return self.binary("add", copies, constant_vector(x.steps, x.element)) if x.steps else copies

    def alike(self, *operands: Register) -> list[Register]:
        """All as vectors, unless all are the same in every lane."""
        width = max(x.width or len(x.steps) for x in operands)
        return [self.vector(x, width) for x in operands]
