"""Pairs of steps in ONNX: a row for each sequence, query and key, with both sides padded to their longest sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from brainc.formats.onnx.graph import OnnxGraph
from brainc.formats.onnx.layouts import LayoutTensors
from brainc.formats.onnx.ops import NOWHERE, aligned, reduce_with
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, DType, Shape, Value
from brainc.lowering.sequences import axis_of

_LETTERS = {"query": "sq", "key": "sk", None: "sqk"}  # of the leading dimensions, for `Einsum`


def _side_of(value: Value) -> p.Side | None:
    return value.op.side if isinstance(value.op, p.Paired) else None


def _factors(value: Value) -> Sequence[Value]:
    is_product = value.op == p.Map("mul") and value.dtype is DType.FLOAT and len(value.shape) <= len(ascii_uppercase)
    return value.inputs if is_product and all(x.axis for x in value.inputs) else ()


class PairGrid:
    """One pair axis. Rows that are no pairs are computed like the others, and left out of each reduction."""

    def __init__(self, pairs: Value, tensors: Mapping[Value, str], layouts: LayoutTensors) -> None:
        g, pairing = layouts.graph, p.pairing_of(pairs)
        self._g, self._tensors, self._layouts, self._queries = g, tensors, layouts, pairing.queries
        whole = layouts.outer or layouts  # a loop pads the keys once, before its steps
        self._graphs: dict[p.Side, OnnxGraph] = {"query": g, "key": whole.graph}
        self._rows: dict[p.Side, str] = {
            "query": layouts.padded_rows(pairing.queries),
            "key": whole.padded_rows(pairing.keys),
        }
        self._longest = g("Concat", *(g("Shape", rows, start=1) for rows in self._rows.values()), axis=0)
        low, high = (g("Unsqueeze", self._padded(x, "query"), g.constant([2])) for x in pairs.inputs)
        key = g("Unsqueeze", self._rows["key"], g.constant([1]))
        self._is_pair = g("And", g("LessOrEqual", low, key), g("Less", key, high))
        layouts.samples[axis_of(pairs)] = g.reshape(self._is_pair, (-1,))

    def translate(self, value: Value) -> str | None:
        """None for a value that is computed as on any other axis."""
        x = value.inputs[0]
        sides = [_side_of(factor) for factor in _factors(x)]
        match value.op:
            case p.Paired(side):
                g, sizes = self._g, self._sizes(self._g.length(self._is_pair), value.shape)
                one_sided = g("Unsqueeze", self._padded(x, side), g.constant([2 if side == "query" else 1]))
                return g.reshape(g("Expand", one_sided, sizes), (-1, *value.shape))
            case p.Reduce("sum", dims) if set(sides) == {"query", "key"}:
                return self._g.reshape(self._summed_product(x, "sqk", dims), (-1, *value.shape))
            case p.ReducePairs("sum") if sides.count("key") == 1:
                return self._packed(self._summed_product(x, "sq", ()), value.shape)
            case p.ReducePairs(reduction):
                operands = value.inputs[:-1]
                tensors = aligned(self._g, x, [self._tensors[y] for y in operands], operands)
                inputs = [self._on_grid(y, of.shape, len(x.shape)) for y, of in zip(tensors, operands, strict=True)]
                reduce = lambda how, y, dtype: self._over_keys(how, y, dtype, len(x.shape))  # noqa: E731
                result = reduce_with(self._g, reduction, inputs, x.dtype, reduce, lambda y: y)
                return self._packed(result, value.shape)
        return None

    def _sizes(self, sequences: str, shape: Shape) -> str:
        return self._g.sizes(self._g("Concat", sequences, self._longest, axis=0), shape)

    def _padded(self, x: Value, side: p.Side) -> str:
        g = self._graphs[side]
        return g("Gather", g.with_spare_row(self._tensors[x], x.dtype, x.shape), self._rows[side])

    def _on_grid(self, rows: str, shape: Shape, rank: int = 0) -> str:
        return self._g("Reshape", rows, self._sizes(self._g.constant([-1]), (*(1,) * (rank - len(shape)), *shape)))

    def _masked(self, x: str, rank: int, neutral: float, dtype: DType) -> str:
        g = self._g
        is_pair = g("Unsqueeze", self._is_pair, g.constant(range(3, 3 + rank))) if rank else self._is_pair
        return g("Where", is_pair, x, g.constant(neutral, dtype))

    def _over_keys(self, how: str, x: str, dtype: DType, rank: int) -> str:
        neutral = p.NEUTRAL[how] if dtype.is_real or how == "sum" else NOWHERE
        return self._g(f"Reduce{how.title()}", self._masked(x, rank, neutral, dtype), self._g.constant([2]))

    def _summed_product(self, product: Value, result: str, summed: Sequence[int]) -> str:
        """A matrix product, in which no query and no key is repeated for its pairs."""
        dims = {d: ascii_uppercase[d] for d, size in enumerate(product.shape) if size > 1}
        terms, operands = [], []
        for x in product.inputs:
            side, first = _side_of(x), len(product.shape) - len(x.shape)
            sizes = {dims[first + d]: size for d, size in enumerate(x.shape) if size > 1}
            if side == "key" or (side and result == "sqk"):
                g, padded = self._graphs[side], self._padded(x.inputs[0], side)
                lead = g("Concat", g.constant([-1]), g("Shape", padded, start=1, end=2), axis=0)
                operands.append(g("Reshape", padded, g.sizes(lead, tuple(sizes.values()))))
            else:
                side, weights = None, self._on_grid(self._tensors[x], tuple(sizes.values()))
                operands.append(self._masked(weights, len(sizes), 0, x.dtype))
            terms.append(_LETTERS[side] + "".join(sizes))
        kept = "".join(letter for d, letter in dims.items() if d not in summed)
        return self._g("Einsum", *operands, equation=f"{','.join(terms)}->{result}{kept}")

    def _packed(self, x: str, shape: Shape) -> str:
        """From a sample for each sequence and padded query."""
        g, layouts, axis = self._g, self._layouts, self._queries
        rows = g.reshape(x, (-1, *shape))
        if axis in (RUNNING, PER_SEQUENCE):
            return rows
        sequence = layouts.sequence(axis)
        step = g("Sub", g.arange(layouts.count(axis)), g("Gather", layouts.starts(axis), sequence))
        return g("Gather", rows, g("Add", g("Mul", sequence, g.narrow(self._longest, 0, 0, 1)), step))
