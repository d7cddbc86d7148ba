"""The kernel of a loop over a matrix state. A program holds one block of one sequence in registers, step after step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from brainc.kernels.body.blocks import Block, Place, Source, define, mapped, operands_of, side_by_side, viewed
from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import mask_at
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.kernels.ir.statements import Barrier
from brainc.kernels.kernel import Partials
from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.kernels.triton.tile import Tile, lanes_along, mask_limit
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Shape, Value, in_order
from brainc.lowering.ir.primitives.blocks import INTERVAL, BlockLoop, BlockStep, MatrixGradient
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step
from brainc.lowering.schedule.tiles import power_of_two

AXES = ("k", "col")  # of the tile: a block's depth and its lanes
BYTES_PER_THREAD = 64  # of one matrix. A backward step keeps about six.
MOST_WARPS = 8
Known = dict[Value, Expression]


class _Matrices:
    """Loads, computes and stores the values of a block's step. Lanes past the block's edge are left out of sums."""

    def __init__(self, tile: Tile, block: Shape) -> None:
        self._code = tile.code
        self._coordinates = [
            tile.coordinate(axis, lanes_along(axis, power_of_two(size)), mask_limit(size))
            for axis, size in zip(AXES, block, strict=True)
        ]

    def _mask(self, shape: Shape) -> Expression | None:
        return mask_at(at for at, size in zip(self._coordinates, shape, strict=True) if size > 1)

    def _offset(self, place: Place) -> Expression:
        return place.offset(*(at.index for at in self._coordinates))

    def stretched(self, x: Expression, like: Value) -> Expression:
        pairs = zip(self._coordinates, like.shape, strict=True)
        return e.broadcast(x, e.lanes_of(at.index for at, size in pairs if size > 1))

    def load(self, sources: Mapping[Value, Source]) -> Known:
        return {
            x: self._code.define(name_of(x), e.load(at.pointer, self._offset(at), self._mask(at.shape)))
            if isinstance(at, Place)
            else at
            for x, at in sources.items()
        }

    def store(self, place: Place, value: Value, x: Expression) -> None:
        self._code.store(place.pointer, self._offset(place), x, self._mask(place.shape), origin=value.origin)

    def store_all(self, places: Mapping[Value, Place], known: Mapping[Value, Expression]) -> None:
        for value, place in places.items():
            self.store(place, value, known[value])

    def compute(self, values: Sequence[Value], known: Known) -> list[Expression]:
        for value in in_order(map(viewed, values), lambda v: () if v in known else operands_of(v)):
            if value not in known:
                result = self._sum(value, known) if isinstance(value.op, p.Reduce) else mapped(value, known)
                known[value] = define(self._code, value, result)
        return [known[viewed(value)] for value in values]

    def _sum(self, value: Value, known: Known) -> Expression:
        assert isinstance(value.op, p.Reduce)
        (x,) = value.inputs
        total = self.stretched(known[viewed(x)], x)
        if (mask := self._mask(x.shape)) is not None:
            total = e.where(mask, total, 0)
        for dim in value.op.dims:
            total = gpu.reduction("add", AXES[dim], total) if x.shape[dim] > 1 else total
        return total


class _Program:
    """All steps of one block of one sequence."""

    def __init__(self, tile: Tile, matrices: _Matrices, op: BlockLoop, block: Block) -> None:
        self._code, self._matrices, self._op, self._block = tile.code, matrices, op, block
        self._states = self._carried(block.sources(op.step.previous))
        operands = dict.fromkeys((*op.step.operands, *block.forward.operands))
        self._fixed = matrices.load(block.sources(x for x in operands if not block.changes(x)))

    def emit(self) -> None:
        if isinstance(self._op, MatrixGradient):
            self._backward(self._op.forward)
        else:
            self._forward()
        self._matrices.store_all(self._block.lasts(), self._states)

    def _carried(self, sources: Mapping[Value, Source]) -> dict[Value, Variable]:
        loaded = self._matrices.load(sources).items()
        return {x: self._code.mutable(f"carried_{name_of(x)}", self._matrices.stretched(y, x)) for x, y in loaded}

    def _operands(self, steps: Sequence[BlockStep], time: Expression) -> dict[Value, Source]:
        changing = (x for step in steps for x in step.operands if self._block.changes(x))
        return self._block.sources(changing, self._block.row(time))

    @contextmanager
    def _steps(
        self, name: str, count: Expression, sources: Callable[[Expression], Mapping[Value, Source]]
    ) -> Iterator[tuple[Expression, Known]]:
        """A loop of at least one turn. What `sources` gives for a turn is loaded during the turn before."""
        code, coming = self._code, self._carried(sources(e.number(0)))
        with self._counting(name, count) as number:
            known = self._fixed | {x: code.define(name_of(x), y) for x, y in coming.items()}
            for x, y in self._matrices.load(sources(code.define("next", e.smaller(number + 1, count - 1)))).items():
                code.assign(coming[x], y)
            yield number, known

    @contextmanager
    def _counting(self, name: str, count: Expression) -> Iterator[Expression]:
        with self._code.loop(f"{name}_counter", 0, count) as counter:
            yield self._code.define(name, _as_index(counter))

    def _advance(self, step: BlockStep, states: Mapping[Value, Variable], known: Known) -> None:
        for state, new in zip(states.values(), self._matrices.compute(step.news, known), strict=True):
            self._code.assign(state, new)

    def _now(self, states: Mapping[Value, Variable]) -> Known:
        return {x: self._code.define(name_of(x), state, x.origin) for x, state in states.items()}

    def _step(self, time: Expression, known: Known) -> None:
        known |= self._now(self._states)
        for y, place in self._block.outputs(self._block.row(time)):
            self._matrices.store(place, y, *self._matrices.compute([y], known))
        self._advance(self._op.step, self._states, known)

    def _forward(self) -> None:
        code, block, steps = self._code, self._block, [self._op.step]
        with (
            code.when(block.length > 0),
            self._steps("time", block.length, lambda time: self._operands(steps, time)) as (time, known),
        ):
            if block.has_checkpoints:
                with code.when((time > 0) & e.equal(time % INTERVAL, 0)):
                    self._matrices.store_all(block.checkpoint(time), self._states)
            self._step(time, known)

    def _backward(self, forward: BlockStep) -> None:
        intervals = self._code.define("intervals", (self._block.length + (INTERVAL - 1)) // INTERVAL)
        with self._counting("interval", intervals) as interval:
            self._interval(forward, self._code.define("begin", (intervals - 1 - interval) * INTERVAL))

    def _interval(self, forward: BlockStep, begin: Expression) -> None:
        """The program's own tape holds the states before each of the interval's steps."""
        code, block, size = self._code, self._block, INTERVAL * forward.state_size
        tape = code.pointer(Partials("tape", forward.previous[0].dtype, (str(size),)), "tape")
        own = code.define("own_tape", _as_index(gpu.program_number(0)) * size)

        def slot(number: Expression) -> dict[Value, Place]:
            return side_by_side(forward.previous, tape, own + number * forward.state_size)

        def going_back(turn: Expression) -> dict[Value, Source]:
            return self._operands([forward, self._op.step], begin + steps - 1 - turn)

        steps = code.define("steps", e.smaller(block.length - begin, INTERVAL))
        states = self._carried(block.sources(forward.previous))
        with code.when(begin > 0):
            for x, y in self._matrices.load(block.checkpoint(begin)).items():
                code.assign(states[x], y)
        with self._steps("again", steps, lambda turn: self._operands([forward], begin + turn)) as (turn, known):
            self._matrices.store_all(slot(turn), states)
            self._advance(forward, states, known | self._now(states))
        code.add(Barrier())
        with self._steps("back", steps, going_back) as (turn, known):
            self._step(begin + steps - 1 - turn, known | self._matrices.load(slot(steps - 1 - turn)))
        code.add(Barrier())


def _as_index(counter: Expression) -> Expression:
    """An interpreted counter is Python's integer, whose arithmetic is not Triton's."""
    return e.Call(DType.INDEX, e.SCALAR, "cast", (counter,))


def matrix_kernel(step: Step, name: str) -> Kernel:
    """Programs take the blocks in turn, those of the longest sequence first, and never meet."""
    op, tile = step.block_loop, Tile(AXES)
    assert op is not None
    code, matrices = tile.code, _Matrices(tile, op.block)
    units = tile.count(PER_SEQUENCE) * op.blocks
    with code.loop("turn", _as_index(gpu.program_number(0)), units, _as_index(gpu.program_count(0))) as turn:
        unit = code.define("unit", _as_index(turn))
        sequence = code.define("sequence", e.load(tile.addresses.table(op.axis, "order"), unit // op.blocks))
        block = Block(tile.addresses, step, sequence, code.define("block", unit % op.blocks))
        _Program(tile, matrices, op, block).emit()
    element_bytes, elements = op.step.previous[0].dtype.bytes, power_of_two(op.block[0]) * power_of_two(op.block[1])
    warps = min(max(elements * element_bytes // (32 * BYTES_PER_THREAD), 1), MOST_WARPS)
    geometry = Geometry(Form.LOOP, PER_SEQUENCE, op.blocks, 1, elements, 0, element_bytes, warps=warps)
    return tile.kernel(name, step.writes, (), geometry)
