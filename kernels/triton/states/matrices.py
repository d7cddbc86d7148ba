"""The values of a block's step, or of a chunk of steps. Each is a matrix, which is padded to powers of two."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from brainc.kernels.body.blocks import Place, Source, define, mapped
from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Coordinate, lanes_at, mask_at
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.triton.tile import Tile, lanes_along, mask_limit
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Shape, Value, in_order
from brainc.lowering.ir.primitives.blocks import DEPTH, INTERVAL, RunningProduct
from brainc.lowering.schedule.tiles import power_of_two

AXES = ("row", "col")
Known = dict[Value, Expression]


class Matrices:
    """Loads, computes and stores them. The padding may hold anything, and is left out of sums and products.

    In a chunk, a vector of each step is one row of a matrix, and `live` says which steps there are.
    """

    def __init__(self, block: Shape, parts: int) -> None:
        """With several `parts`, each warp takes one of the depth, which must then be the longest side."""
        self.tile = Tile(AXES if parts == 1 else ("part", *AXES))
        self._code = self.tile.code

        def index(axis: str, size: int) -> Expression:
            if size != block[DEPTH] or parts == 1:
                return lanes_along(axis, power_of_two(size))
            each = power_of_two(size) // parts
            return lanes_along("part", parts) * each + lanes_along(axis, each)

        self._coordinates = {
            (axis, size): self.tile.coordinate(axis, index(axis, size), mask_limit(size))
            for axis in AXES
            for size in dict.fromkeys((*block, INTERVAL))
        }
        self.step_numbers = self._coordinates[AXES[0], INTERVAL].index

    def _at(self, shape: Shape, dims: Iterable[int] = (0, 1)) -> list[Coordinate]:
        return [self._coordinates[AXES[d], shape[d]] for d in dims if shape[d] > 1]

    def _access(self, place: Place, live: Expression | None) -> tuple[Expression, Expression | None]:
        if live is None:
            at = self._at(place.shape)
            strides = (place.shape[1], 1) if len(at) > 1 else (1,)
            within = sum((x.index * n for x, n in zip(at, strides, strict=False)), gpu.small(0))
            return place.start + self._code.define("within", within), mask_at(at)
        along = self._at((1, math.prod(place.shape)))
        fits = abs(place.stride) * INTERVAL < 2**31
        steps = self.step_numbers if fits else e.cast(self.step_numbers, DType.INDEX)
        within = self._code.define("within", sum((at.index for at in along), steps * place.stride))
        return place.start + within, mask_at([Coordinate(steps, (live,)), *along])

    def mask(self, value: Value) -> Expression | None:
        return mask_at(self._at(value.shape))

    def stretched(self, x: Expression, like: Value) -> Expression:
        return e.broadcast(x, lanes_at(self._at(like.shape)))

    def loaded(self, x: Value, source: Source, live: Expression | None = None) -> Expression:
        if not isinstance(source, Place):
            return source
        return self._code.define(name_of(x), e.load(source.pointer, *self._access(source, live)))

    def load(self, sources: Mapping[Value, Source]) -> Known:
        return {x: self.loaded(x, source) for x, source in sources.items()}

    def store(self, place: Place, value: Value, x: Expression, live: Expression | None = None) -> None:
        offset, mask = self._access(place, live)
        self._code.store(place.pointer, offset, x, mask, origin=value.origin)

    def store_all(self, places: Mapping[Value, Place], known: Mapping[Value, Expression]) -> None:
        for value, place in places.items():
            self.store(place, value, known[value])

    def compute(self, values: Sequence[Value], known: Known) -> list[Expression]:
        for value in in_order(values, lambda v: () if v in known else v.op.data_inputs(v)):
            if value not in known:
                known[value] = self.defined(value, [known[x] for x in value.op.data_inputs(value)])
        return [known[value] for value in values]

    def defined(self, value: Value, operands: Sequence[Expression]) -> Expression:
        result = self._computed(value, operands)
        return result if isinstance(result, e.Variable) else define(self._code, value, result)

    def _computed(self, value: Value, operands: Sequence[Expression]) -> Expression:
        match value.op:
            case p.Iota():
                return self._at(value.shape)[0].index
            case p.Transpose():
                return gpu.transposed(operands[0], self.tile.axes)
            case p.Reshape() if _lies_across(operands[0], value.shape):
                return gpu.transposed(operands[0], self.tile.axes)
            case p.StaticView() | p.Stated():
                return operands[0]
            case p.Reduce(reduction="prod", dims=(dim,)):
                return gpu.reduction("mul", AXES[dim], self.stretched(operands[0], value.inputs[0]))
            case p.Reduce(dims=dims):
                x = value.inputs[0]
                return self.summed(self._without_padding(operands[0], x, dims), lanes_at(self._at(x.shape, dims)))
            case RunningProduct():
                return gpu.scan("mul", AXES[0], self.stretched(operands[0], value))
            case p.MatMul():
                return self._product(value, value.op, *operands)
        return mapped(value, operands)

    def _product(self, value: Value, op: p.MatMul, left: Expression, right: Expression) -> Expression:
        left = self._without_padding(left, value.inputs[0], [0 if op.transpose_a else 1])
        right = self._without_padding(right, value.inputs[1], [1 if op.transpose_b else 0])
        parts = gpu.without(left.lanes | right.lanes, *AXES)
        pairs = (left, op.transpose_a), (right, op.transpose_b)
        left, right = (gpu.transposed(x, self.tile.axes) if turned else x for x, turned in pairs)
        zeros = self.stretched(e.number(0, value.dtype), value)
        return self.summed(gpu.dot(left, right, e.broadcast(zeros, parts), apart=True), parts - zeros.lanes)

    def summed(self, x: Expression, lanes: e.Lanes) -> Expression:
        """Warps meet last."""
        for axis in sorted(dict(lanes), key=self.tile.axes.index, reverse=True):
            x = gpu.reduction("add", axis, self._code.define("terms", x, temporary=True))
        return x

    def _without_padding(self, x: Expression, value: Value, dims: Iterable[int]) -> Expression:
        x, mask = self.stretched(x, value), mask_at(self._at(value.shape, dims))
        return x if mask is None else e.where(mask, x, 0)


def _lies_across(vector: Expression, shape: Shape) -> bool:
    """Whether a column is to become a row, or a row a column."""
    return len(shape) == 2 and any(shape[d] == 1 and axis in dict(vector.lanes) for d, axis in enumerate(AXES))
