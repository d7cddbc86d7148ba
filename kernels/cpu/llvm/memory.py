"""Loads and stores as LLVM instructions: of whole vectors where the lanes are neighbours, and else lane by lane."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from brainc.kernels.cpu.llvm.arithmetic import apply
from brainc.kernels.cpu.llvm.instructions import Instructions, Register, constant, suffix_of

ZEROS = "@zeros = private constant [4096 x i8] zeroinitializer, align 64"  # what a masked lane reads
OUTSIDE = "outside"  # the label that a checked access goes to if it would leave its buffer
_BYTES = {"i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}
_MOST_SPREAD = 4  # lanes that are up to this far apart are loaded as one longer vector, and picked out of it


@dataclass(frozen=True)
class Memory:
    """A buffer, as one function sees it."""

    out: Instructions
    base: str
    element: str
    size: Register | None  # in bytes, if accesses are checked
    past_cache: bool = False  # it starts a cache line, and whole vectors go straight to memory

    def load(self, offset: Register, mask: Register | None) -> Register:
        out, steps = self.out, offset.steps
        self._check(offset, mask)
        if mask is None or mask.is_uniform:
            if offset.is_uniform or are_neighbours(steps):
                return self._read(self._address(offset, mask), len(steps))
            if steps and min(steps) == 0 and max(steps) < _MOST_SPREAD * len(steps):
                return out.shuffle(self._read(self._address(offset, mask), max(steps) + 1), steps)
        elif are_neighbours(steps):
            name, zeros = f"llvm.masked.load.{self._suffix(len(steps))}.p0", self._zeros(len(steps))
            return out.call(
                name, self.element, len(steps), self._address(offset), self._alignment, self._real(mask), zeros
            )
        width = max(offset.width, len(steps), mask.width if mask else 0)
        addresses, every = self._address(out.vector(offset, width), mask), out.vector(constant(1, "i1"), width)
        name = f"llvm.masked.gather.{self._suffix(width)}.{suffix_of('ptr', width)}"
        return out.call(name, self.element, width, addresses, self._alignment, self._real(every), self._zeros(width))

    def store(self, offset: Register, value: Register, mask: Register | None) -> None:
        """The lanes must name different elements, or hold equal values."""
        out, width = self.out, offset.width or len(offset.steps)
        self._check(offset, mask)
        if mask is not None and not mask.is_uniform:
            offset, value = (out.vector(x, mask.width) for x in (offset, value))
            self._scatter(offset, value, mask)
            return
        with when(out, mask):
            if offset.is_uniform or are_neighbours(offset.steps):
                value = out.vector(value, width) if width else out.lane(out.alike(value)[0], 0)
                out.store(value, self._address(offset), *self._manner(offset))
            else:
                self._scatter(out.vector(offset, width), out.vector(value, width), out.vector(constant(1, "i1"), width))

    def _manner(self, offset: Register) -> tuple[int, str]:
        """Of a store to neighbours: its alignment, and its metadata."""
        size = _BYTES[self.element]
        alignment = math.gcd(offset.multiple * size, len(offset.steps) * size, 64)
        if self.past_cache and offset.steps and alignment >= 32:
            return alignment, ", !nontemporal !{i32 1}"
        return size, ""

    def prefetch(self, offset: Register, near: bool) -> None:
        """Of each cache line that a run of neighbours lies in, into the second level or, if `near`, the first."""
        hints = [constant(n, "i32") for n in (0, 3 if near else 2, 1)]  # to read; how near to keep it; data
        if are_neighbours(offset.steps) and not self.past_cache:
            for step in offset.steps[:: 64 // _BYTES[self.element]]:
                address = self._address(self.out.binary("add", Register(offset.text, "i64"), constant(step, "i64")))
                self.out.call("llvm.prefetch.p0", "void", 0, address, *hints)

    def _scatter(self, offset: Register, value: Register, mask: Register) -> None:
        name = f"llvm.masked.scatter.{self._suffix(mask.width)}.{suffix_of('ptr', mask.width)}"
        self.out.call(name, "void", 0, value, self._address(offset), self._alignment, self._real(mask))

    def _real(self, mask: Register) -> Register:
        return self.out.with_spare(mask, constant(0, "i1"))

    def _address(self, offset: Register, mask: Register | None = None) -> Register:
        out = self.out
        address = out.make(f"getelementptr {self.element}, ptr {self.base}, {offset.typed}", "ptr", offset.width)
        return (
            address if mask is None else out.select(mask, address, out.vector(Register("@zeros", "ptr"), offset.width))
        )

    def _read(self, address: Register, width: int) -> Register:
        return self.out.load(address, self.element, width, _BYTES[self.element])

    def _suffix(self, width: int) -> str:
        return suffix_of(self.element, width)

    def _zeros(self, width: int) -> Register:
        return Register("zeroinitializer", self.element, width)

    @property
    def _alignment(self) -> Register:
        return constant(_BYTES[self.element], "i32")

    def _check(self, offset: Register, mask: Register | None) -> None:
        if self.size is None:
            return
        out = self.out
        count = out.binary("udiv", self.size, constant(_BYTES[self.element], "i64"))
        if offset.steps and (mask is None or mask.is_uniform):
            start = Register(offset.text, offset.element)
            first, last = (out.binary("add", start, constant(end(offset.steps), "i64")) for end in (min, max))
            outside = out.binary(
                "or", out.binary("icmp uge", first, count, "i1"), out.binary("icmp uge", last, count, "i1")
            )
        else:
            offset, count = out.alike(offset, count)
            outside = out.binary("icmp uge", offset, count, "i1")
        outside = outside if mask is None else apply(out, "where", [mask, outside, constant(0, "i1")])
        inside = out.name("inside")
        out.branch(out.any_lane(outside), OUTSIDE, inside)
        out.start(inside)


def are_neighbours(steps: tuple[int, ...]) -> bool:
    return bool(steps) and steps == tuple(range(len(steps)))


@contextmanager
def when(out: Instructions, condition: Register | None) -> Iterator[None]:
    if condition is None:
        yield
        return
    then, after = out.name("then"), out.name("after")
    out.branch(condition, then, after)
    out.start(then)
    yield
    out.do(f"br label %{after}")
    out.start(after)
