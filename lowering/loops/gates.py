"""Cuts the long vectors of a GPU's step into gates: pieces with one element for each of the cell's units.

A cell that slices one product into gates reads it in several places. With a product for each gate, all that a unit
needs is in its own lane, so the whole cell fuses with its products.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Graph, Type, Value, between, in_order, label, storage, with_inputs
from brainc.lowering.ir.primitives.base import never_differentiated
from brainc.lowering.loops.stepping import as_reduction
from brainc.lowering.passes.products import is_by_weights

MOST_GATES = 8
_COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class CellProduct(p.Reduce):
    """(x, weights, x, weights, ...) -> the sum of the products. Each x is a column (k, 1), and all weights are (k, n).

    Operands of a half type stay so, and the result has the type that they are computed in.
    """

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        first = y.inputs[1].type
        column = Type((first.shape[0], 1), first.dtype, RUNNING)
        p.require(all((x.type, w.type) == (column, first) for x, w in terms_of(y)), "its terms must be alike")
        p.require(first.axis is None, "all rows must share the weights")
        return Type(first.shape[1:], first.dtype.computed_in, RUNNING)

    def domain(self, y: Value) -> Type:
        return replace(y.type, shape=y.inputs[1].shape)

    def options(self) -> list[str]:
        return []


def terms_of(product: Value) -> list[tuple[Value, Value]]:
    return list(zip(product.inputs[::2], product.inputs[1::2], strict=True))


def is_cell_product(value: Value) -> bool:
    """Whether it is a `MatMul` of one vector a row with a matrix of weights."""
    return is_by_weights(value) and value.shape[0] == 1 and min(value.inputs[1].shape) > 1


def _runs_of(value: Value) -> list[tuple[int, int]]:
    """Where a slice, or each piece of a concatenation, begins in the whole, and its size; if each is one run."""
    if not isinstance(value.op, p.Slice | p.Concat):
        return []
    whole = value.inputs[0] if isinstance(value.op, p.Slice) else value
    if math.prod(whole.shape[: value.op.dim]) > 1:
        return []
    if isinstance(value.op, p.Slice):
        return [(value.op.begin * math.prod(whole.shape[value.op.dim + 1 :]), value.type.size)]
    sizes = [piece.type.size for piece in value.inputs]
    return [(sum(sizes[:number]), size) for number, size in enumerate(sizes)]


class Gates:
    """The size of a loop's gates: the one that most of its slices and concatenations fit, or 0."""

    def __init__(self, op: p.Loop) -> None:
        runs = [
            (begin, size, max(value.type.size, value.inputs[0].type.size))
            for value in between([tap.previous for tap in op.taps], op.results)
            for begin, size in _runs_of(value)
        ]

        def fitting(units: int) -> int:
            aligned = (run for run in runs if not any(n % units for n in run))
            return sum(size for _, size, whole in aligned if whole <= MOST_GATES * units)

        sizes = sorted({math.gcd(*run) for run in runs} - {1}, reverse=True)
        self.units = max(filter(fitting, sizes), key=fitting, default=0)

    def count(self, value: Value) -> int:
        """How many gates a value is cut into."""
        size = value.type.size
        return size // self.units if self.units and not size % self.units and size <= MOST_GATES * self.units else 1

    def of(self, value: Value) -> list[Value]:
        """Views of its gates."""
        flat, size = b.reshape(value, (value.type.size,)), value.type.size // self.count(value)
        return [b.narrow(flat, 0, begin, begin + size) for begin in range(0, value.type.size, size)]


def by_gates(graph: Graph, gates: Gates, *, in_one_program: bool) -> dict[str, Value]:
    """The step, computed gate by gate, and with `CellProduct`s. If `in_one_program`, other products are reductions."""
    cutter = _Cutter(gates, in_one_program)
    for value in in_order(graph.values()):
        cutter.rewrite(value)
    return {name: cutter.whole[value] for name, value in graph.items()}


class _Cutter:
    """Keeps each value whole, and also as gates where it can be computed so. What nothing reads is then dropped."""

    def __init__(self, gates: Gates, in_one_program: bool) -> None:
        self._gates, self._in_one_program = gates, in_one_program
        self.whole: dict[Value, Value] = {}
        self._cut: dict[Value, list[Value]] = {}
        self._after_reduction: set[Value] = set()
        self._columns: dict[Value, list[Value]] = {}

    def rewrite(self, value: Value) -> None:
        reduces = isinstance(value.op, p.Reduce | p.LibraryCall)
        if reduces or not self._after_reduction.isdisjoint(value.inputs):
            self._after_reduction.add(value)
        if pieces := self._cut_up(value):
            self._cut[value] = pieces = [label(piece, value.origin) for piece in pieces]
            whole = b.spread(b.reshape(b.concat(pieces, 0), value.shape), value.axis)
        else:
            whole = self._uncut(value)
        self.whole[value] = label(whole, value.origin)

    def _pieces(self, value: Value) -> list[Value]:
        return self._cut.get(value) or self._gates.of(self.whole[value])

    def _cut_up(self, value: Value) -> list[Value] | None:
        op, units, size = value.op, self._gates.units, value.type.size
        if is_cell_product(value):
            return self._products(value)
        if op.same_memory:
            return self._cut.get(value.inputs[0])
        count = self._gates.count(value)
        if value.axis != RUNNING or size != count * units:
            return None
        if isinstance(op, p.Map) and count > 1 and all(x.type.size in (1, size) for x in value.inputs):
            operands = [
                self._pieces(x) if x.type.size > 1 else [b.reshape(self.whole[x], ())] * count for x in value.inputs
            ]
            return [_mapped(value, inputs) for inputs in zip(*operands, strict=True)]
        runs = _runs_of(value)
        if not runs or any(n % units for run in runs for n in run):
            return None
        if isinstance(op, p.Concat):
            return [piece for x in value.inputs for piece in self._pieces(x)]
        source = self._cut.get(value.inputs[0], [])
        return source[runs[0][0] // units :][:count] if len(source) > 1 else None

    def _uncut(self, value: Value) -> Value:
        op = value.op
        pieces = self._cut.get(value.inputs[0], []) if isinstance(op, p.Reduce) and value.type.size == 1 else []
        if isinstance(op, p.Reduce) and op.reduction in _COMBINERS and len(pieces) > 1:
            combined = b.spread(reduce(partial(b.apply, _COMBINERS[op.reduction]), pieces), RUNNING)
            return b.reshape(b.reduce(op.reduction, combined, [0]), value.shape)
        value = with_inputs(value, (self.whole[x] for x in value.inputs))
        if isinstance(op, p.MatMul) and (self._in_one_program or value.type.size == 1):
            return as_reduction(value)
        return value

    def _operand(self, x: Value) -> list[Value]:
        """As columns. Many programs read each, so what an earlier launch can finish is finished there."""
        if x not in self._columns:
            pieces = [b.spread(piece, RUNNING) for piece in self._cut.get(x, [self.whole[x]])]
            if x in self._after_reduction and not self._in_one_program:
                pieces = [b.copy(piece) for piece in pieces]
            self._columns[x] = [b.reshape(piece, (piece.type.size, 1)) for piece in pieces]
        return self._columns[x]

    def _products(self, value: Value) -> list[Value]:
        """One for each gate of the result, with a term for each gate of the operand."""
        assert isinstance(value.op, p.MatMul)
        x = storage(value.inputs[0])
        columns, weights = self._operand(x), self.whole[value.inputs[1]]
        weights = b.transpose(weights, (1, 0)) if value.op.transpose_b else weights
        depth, width = columns[0].shape[0], value.type.size // self._gates.count(value)
        products = []
        for begin in range(0, value.type.size, width):
            of_gate, inputs = b.narrow(weights, 1, begin, begin + width), list[Value]()
            for number, column in enumerate(columns):
                inputs += [column, b.narrow(of_gate, 0, number * depth, (number + 1) * depth)]
            product = Value(CellProduct("sum", (0,)), tuple(inputs), Type((width,), x.dtype.computed_in, RUNNING))
            products.append(b.cast(product, value.dtype))
        return products


def _mapped(like: Value, inputs: Sequence[Value]) -> Value:
    shape, axis = b.common_shape(*(x.shape for x in inputs)), next((x.axis for x in inputs if x.axis), None)
    return Value(like.op, tuple(inputs), Type(shape, like.dtype, axis))
