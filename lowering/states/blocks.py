"""Cuts a state into blocks, and rewrites its step for one of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Shape, Type, Value, in_order, label
from brainc.lowering.ir.primitives.blocks import DEPTH, LANES
from brainc.lowering.states.dimensions import Names, Unsuited, is_followed, names_of_input

USUAL_BLOCK, LARGEST_BLOCK = 8192, 16384  # elements, which stay in a GPU's registers or in a CPU's first cache
LEAST_LANES = 8
_WITHIN = -1  # names the lanes of one block, and the state's own dimension then counts blocks


def lanes_for(size: int, depth: int, vector_lanes: int) -> int:
    """How much a block takes of a dimension that may be cut. Whole vectors are best, and then many lanes.

    On a CPU a row fills up to four vectors. A GPU has none, and each of its warps takes about 16 x 16 elements.
    """
    most = 4 * vector_lanes or (16 if depth > 16 else 32)
    divisors = [n for n in range(min(LEAST_LANES, size), size + 1) if not size % n]
    fitting = [n for n in divisors if n <= most and n * depth <= USUAL_BLOCK]
    return max(fitting, key=lambda n: (not n % (vector_lanes or LEAST_LANES), n), default=divisors[0])


@dataclass(frozen=True)
class Cut:
    """Two of a state's dimensions make its blocks. Each takes all of the `deep` one, and some `lanes` of the `wide`."""

    state: Shape
    deep: int
    wide: int
    lanes: int

    @property
    def block(self) -> Shape:
        return self.state[self.deep], self.lanes

    @property
    def _part_names(self) -> list[int]:
        return [*(d for d, size in enumerate(self.state) if size > 1 and d not in (self.deep, self.wide)), self.wide]

    @property
    def parts(self) -> Shape:
        return tuple(map(self._size, self._part_names))

    def _size(self, name: int) -> int:
        return self.lanes if name == _WITHIN else self.state[name] // (self.lanes if name == self.wide else 1)

    def _split(self, names: Names) -> list[int]:
        return [n for name in names if name is not None for n in ((name, _WITHIN) if name == self.wide else (name,))]

    def in_block(self, names: Names) -> Shape:
        return self.state[self.deep] if self.deep in names else 1, self.lanes if self.wide in names else 1

    def to_blocks(self, x: Value, names: Names) -> Value:
        has, order = self._split(names), [*self._part_names, self.deep, _WITHIN]
        x = b.transpose(b.reshape(x, tuple(map(self._size, has))), [has.index(name) for name in order if name in has])
        return b.reshape(x, tuple(self._size(name) if name in has else 1 for name in order))

    def from_blocks(self, y: Value, names: Names, summed: Names, shape: Shape) -> Value:
        """Adds up the blocks along `summed` dimensions. Along others that the value lacks, all blocks hold the same."""
        has, order = self._split(names), [*self._part_names, self.deep, _WITHIN]
        for d, name in enumerate(self._part_names):
            y = y if name in names or name in summed else b.narrow(y, d, 0, 1)
        y = b.reduce("sum", y, [d for d, name in enumerate(self._part_names) if name in summed])
        order = [name for name in order if name in has]
        y = b.transpose(b.reshape(y, tuple(map(self._size, order))), [order.index(name) for name in has])
        return b.reshape(y, shape)


class BlockWriter:
    """Gives each value of a step as one block sees it, and collects the operands that this takes.

    What would fill a block at every row, such as an outer product, is computed in the step from its smaller operands.
    If it `scales`, so is a number times a vector, which would otherwise take a pass over memory.
    """

    def __init__(
        self, cut: Cut, axis: Axis, names: Mapping[Value, Names], states: Sequence[Value], scales: bool
    ) -> None:
        self._scales = scales
        self._cut, self._axis, self._names = cut, axis, names
        self.operands: dict[Value, Value] = {}  # the loop's, by the inputs of the step that stand for them
        self._known = {(x, names[x]): self._input(f"previous {i}", x, names[x]) for i, x in enumerate(states)}

    def value(self, root: Value, names: Names) -> Value:
        def inputs_of(use: tuple[Value, Names]) -> list[tuple[Value, Names]]:
            return [] if use in self._known else self._inputs(*use)

        for use in in_order([(root, names)], inputs_of):
            if use not in self._known:
                inputs = [self._known[x] for x in self._inputs(*use)]
                self._known[use] = label(self._rewritten(*use, inputs), use[0].origin)
        return self._known[root, names]

    def _fills_block(self, value: Value, names: Names) -> bool:
        return value.axis == self._axis and self._cut.in_block(names) == self._cut.block

    def _is_scaled(self, value: Value, names: Names) -> bool:
        while isinstance(value.op, p.Reshape) and is_followed(value):
            value, names = value.inputs[0], names_of_input(value, names, value.inputs[0])
        if not self._scales or value.op != p.Map("mul") or value.axis != self._axis:
            return False
        return sum(self._cut.in_block(names_of_input(value, names, x)) == (1, 1) for x in value.inputs) == 1

    def _inputs(self, value: Value, names: Names) -> list[tuple[Value, Names]]:
        """Those that the step computes it from; none if it is an operand."""
        if isinstance(value.op, p.Spread):
            return [(value.inputs[0], names)]
        is_cheap = (self._fills_block(value, names) and is_followed(value)) or self._is_scaled(value, names)
        if value not in self._names and not is_cheap:
            return []
        return [(x, self._names[x] if x in self._names else names_of_input(value, names, x)) for x in value.inputs]

    def _rewritten(self, value: Value, names: Names, inputs: Sequence[Value]) -> Value:
        op, shape = value.op, self._cut.in_block(names)
        if isinstance(op, p.Constant):
            return Value(op, (), Type(shape, value.dtype))
        if not inputs:
            return self._operand(value, names)
        if isinstance(op, p.Reduce):
            dims = [d for d in (DEPTH, LANES) if inputs[0].shape[d] > shape[d]]
            return b.reduce("sum", inputs[0], dims, keep=True)
        if isinstance(op, p.Map | p.Stated):
            return Value(op, tuple(inputs), Type(shape, value.dtype))
        return b.broadcast(inputs[0], shape)

    def _operand(self, x: Value, names: Names) -> Value:
        if self._fills_block(x, names) or x.dtype is DType.INDEX:
            raise Unsuited
        stored = b.cast(x, DType.FLOAT) if x.dtype is DType.BOOL else x
        stand_in = self._input(f"operand {len(self.operands)}", stored, names)
        self.operands[stand_in] = label(self._cut.to_blocks(stored, names), x.origin)
        return b.ne(stand_in, 0) if x.dtype is DType.BOOL else stand_in

    def _input(self, name: str, like: Value, names: Names) -> Value:
        return Value(p.Input(name), (), Type(self._cut.in_block(names), like.dtype), like.origin)
