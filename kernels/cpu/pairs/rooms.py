"""What both frames of a pass over pairs have: a thread's own memory, and the way from there to the results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sympy import Expr

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.prefetching import LINE_BYTES
from brainc.kernels.cpu.runs import Run, Work, divide, walk
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, in_order
from brainc.lowering.ir.indices import ZERO, variable
from brainc.lowering.pairs.softmax import LOWEST
from brainc.lowering.pairs.walk import PairWalk, is_reduction_of_pairs, side_of

SPARE_ROWS = 16  # past the end of a room, which a tile may read


@dataclass(frozen=True)
class Room:
    """A matrix in the running thread's scratch."""

    code: Code
    pointer: Pointer
    start: Expression
    stride: int

    def from_row(self, row: Operand, column: Operand = 0) -> Room:
        return replace(self, start=self.code.define("corner", self._offset(row, column)))

    def _offset(self, row: Operand, column: Operand) -> Expression:
        return self.start + e.as_expression(row) * self.stride + column

    def load(self, row: Operand, column: Operand = 0) -> Expression:
        return self.code.define(self.pointer.name, e.load(self.pointer, self._offset(row, column)))

    def store(self, row: Operand, column: Operand, value: Operand, mask: Expression | None = None) -> None:
        self.code.store(self.pointer, self._offset(row, column), value, mask)

    def fill(self, rows: Operand, value: float, lanes: int) -> None:
        """In whole vectors, so it may go on to the end of a cache line."""
        lanes = min(lanes, LINE_BYTES // self.pointer.dtype.bytes)
        with self.code.loop("first", 0, e.as_expression(rows) * self.stride, lanes) as first:
            self.store(0, first + e.lane_numbers("lane", lanes), value)


class Frame:
    """One thread's part of a pass."""

    def __init__(self, builder: Builder, walk: PairWalk, body: Body, loaded: Collection[Value]) -> None:
        """The body takes the `loaded` values from memory, or is given them."""
        self.builder, self.code, self.walk, self.body, self.loaded = builder, builder.code, walk, body, list(loaded)
        self.lanes = lanes_for(builder, walk)

    def room(self, name: str, dtype: DType, rows: int | None, stride: int) -> Room:
        """Without a number of `rows`, it has one for each key of the longest sequence, and some to spare."""
        if rows is None:
            slots_per = ((self.walk.pairing.keys, SPARE_ROWS),)
            pointer = self.builder.scratch(name, dtype, SPARE_ROWS * stride, slots_per=slots_per, of_longest=True)
        else:
            pointer = self.builder.scratch(name, dtype, rows * stride)
        return Room(self.code, pointer, self.code.define(f"own_{name}", self.builder.slot(pointer)), stride)

    def cleared(self, name: str, dtype: DType, rows: int, stride: int) -> Room:
        """Tiles compute with what lies past the last row. If that were subnormal, they would be very slow."""
        room = self.room(name, dtype, rows, stride)
        room.fill(rows, 0, self.lanes)
        return room

    @contextmanager
    def each_number(self, name: str, extent: int) -> Iterator[Expr]:
        """A loop that takes one element at a time."""
        if extent == 1:
            yield ZERO
            return
        with self.code.loop(name, 0, extent) as number, self.body.scope():
            yield self.builder.addresses.bind(variable(name, extent), Coordinate(number))

    def runs(self, extent: int, work: Work) -> list[Run]:
        return divide(extent, work, self.loaded, self.lanes)

    def each_element(self, extent: int, work: Work) -> Iterator[Expr]:
        """Opens the loops over so many elements, in the vectors that suit `work`."""
        return walk(self.builder, self.body, self.runs(extent, work)) if extent > 1 else iter([ZERO])

    def at(self, element: Expr) -> Expression:
        return self.builder.addresses.expression(element)

    def results(self, side: p.Side) -> dict[Value, Value]:
        """Without those by sequence."""
        results = {y: x for y, x in self.walk.results.items() if x not in self.walk.by_sequence}
        return {y: x for y, x in results.items() if side_of(sources_of([x])[0]) == side}

    def finish(
        self,
        results: Mapping[Value, Value],
        row: Coordinate,
        head: Expr,
        known: Collection[Value],
        read: Callable[[Value, Expr], Expression],
    ) -> None:
        """Stores one head of a row of each result. `read` gives an element of those `known` values that they need."""
        walk = self.walk
        for width in sorted({walk.width(x) for x in results.values()}):
            alike = {y: x for y, x in results.items() if walk.width(x) == width}
            below = in_order(alike.values(), lambda x: () if x in known else x.inputs)

            def store(body: Body, element: Expr, alike: dict[Value, Value] = alike) -> None:
                for y, x in alike.items():
                    position = Position(row, walk.index(x, head, element))
                    body.store(y, position, body.value(x, position))

            with self.body.scope():
                for element in self.each_element(width, store):
                    for x in filter(known.__contains__, below):
                        self.body.provide(x, read(x, element if walk.width(x) > 1 else ZERO))
                    store(self.body, element)


def lanes_for(builder: Builder, walk: PairWalk) -> int:
    return builder.target.vector_bytes // (8 if any(x.dtype is DType.DOUBLE for x in walk.values) else 4)


def sources_of(values: Collection[Value]) -> list[Value]:
    """The reductions that they are maps of. A pass's operands come after none of its own, but may be other passes'."""
    below = in_order(values, lambda x: () if is_reduction_of_pairs(x) or isinstance(x.op, p.Result) else x.inputs)
    return list(filter(is_reduction_of_pairs, below))


def rescaling(code: Code, old: Expression, new: Expression) -> Expression:
    """The factor for a sum of exponentials whose peak has risen."""
    before, now = (e.larger(peak, LOWEST[peak.dtype]) for peak in (old, new))
    return code.define("rescale", e.call("exp_of_negative", before - now))
