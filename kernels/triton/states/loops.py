"""The kernel of a loop over a matrix state. A program holds one block of one sequence in registers, step after step.

If the step has a chunked form, the program tries that on each interval, and takes single steps only if it fails.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from brainc.kernels.body.blocks import Block, Place, Source, side_by_side
from brainc.kernels.body.names import name_of
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.kernels.ir.statements import Barrier
from brainc.kernels.kernel import Partials
from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.kernels.triton.states.chunks import ChunkValues
from brainc.kernels.triton.states.matrices import Known, Matrices
from brainc.kernels.triton.tile import Tile
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Value
from brainc.lowering.ir.primitives.blocks import INTERVAL, LIVE, BlockLoop, BlockStep, Chunk, MatrixGradient
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step
from brainc.lowering.schedule.tiles import power_of_two

BYTES_PER_THREAD = 32  # of one matrix. A backward step keeps about six.
MOST_WARPS = 8


class _Program:
    """All steps of one block of one sequence."""

    def __init__(self, tile: Tile, matrices: Matrices, op: BlockLoop, block: Block) -> None:
        self._code, self._matrices, self._op, self._block = tile.code, matrices, op, block
        # A chunk needs every register, and no GPU holds 2^31 steps of its operands and results.
        self._length = tile.code.define("n_steps", e.cast(block.length, DType.SMALL_INDEX if op.chunk else DType.INDEX))
        self._states = self._carried(block.sources(op.step.previous))
        self._all_operands = (*op.step.operands, *(op.forward.operands if isinstance(op, MatrixGradient) else ()))
        self._fixed = matrices.load(block.sources(x for x in self._all_operands if not block.changes(x)))

    def emit(self) -> None:
        code, op, length = self._code, self._op, self._length
        intervals = code.define("intervals", (length + (INTERVAL - 1)) // INTERVAL)
        with self._counting("interval", intervals) as number:
            interval = intervals - 1 - number if isinstance(op, MatrixGradient) else number
            begin = code.define("begin", interval * INTERVAL)
            steps = code.define("steps", e.smaller(length - begin, INTERVAL))
            if isinstance(op, MatrixGradient):
                with self._unless_chunked(begin, steps):
                    self._backward(op.forward, begin, steps)
            else:
                if self._block.has_checkpoints:
                    with code.when(begin > 0):
                        self._matrices.store_all(self._block.checkpoint(begin), self._states)
                with self._unless_chunked(begin, steps):
                    self._forward(begin, steps)
        self._matrices.store_all(self._block.lasts(), self._states)

    @contextmanager
    def _unless_chunked(self, begin: Expression, steps: Expression) -> Iterator[None]:
        if not self._op.chunk:
            yield
            return
        succeeded, news = self._try_chunk(self._op.chunk, begin, steps)
        with self._code.when(succeeded) as branch:
            for state, new in zip(self._states.values(), news, strict=True):
                self._code.assign(state, new)
        with self._code.inside(branch.otherwise):
            self._code.add(Barrier())  # other threads store over what the chunk has stored
            yield

    def _try_chunk(self, chunk: Chunk, begin: Expression, steps: Expression) -> tuple[Expression, list[Expression]]:
        """Stores its outputs. Gives whether it has succeeded, and the new states."""
        block, matrices, row = self._block, self._matrices, self._block.row(begin)
        live = self._code.define("live", matrices.step_numbers < steps)
        pairs = zip(self._all_operands, (*chunk.step.operands, *chunk.forward_operands), strict=True)
        changing = {x: in_chunk for x, in_chunk in pairs if block.changes(x)}
        loads: dict[Value, Callable[[], Expression]] = {
            changing[x]: partial(matrices.loaded, x, source, live) for x, source in block.sources(changing, row).items()
        }
        if isinstance(self._op, MatrixGradient):
            loads |= {x: partial(self._checkpoint, x, begin) for x in block.forward.previous}
        values = ChunkValues(matrices, self._fixed | self._now(self._states) | {LIVE: live}, loads)
        for condition in chunk.conditions:
            values.require(condition)
        for y, place in reversed(block.outputs(chunk.step, row)):  # a decay comes first, and its gradient needs most
            values.result(y, place)
        news = [values.result(y) for y in chunk.step.news]
        return values.all_is_well(), news

    def _checkpoint(self, state: Value, begin: Expression) -> Variable:
        (variable,) = self._carried(self._block.sources([state])).values()
        with self._code.when(begin > 0):
            self._code.assign(variable, self._matrices.loaded(state, self._block.checkpoint(begin)[state]))
        return variable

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
        """A loop of at least one turn. What `sources` gives for a turn is loaded during the turn before.

        Beside a chunk there are no registers for that.
        """
        if self._op.chunk:
            with self._counting(name, count) as number:
                yield number, self._fixed | self._matrices.load(sources(number))
            return
        code, coming = self._code, self._carried(sources(e.number(0)))
        with self._counting(name, count) as number:
            known = self._fixed | {x: code.define(name_of(x), y) for x, y in coming.items()}
            for x, y in self._matrices.load(sources(code.define("next", e.smaller(number + 1, count - 1)))).items():
                code.assign(coming[x], y)
            yield number, known

    @contextmanager
    def _counting(self, name: str, count: Expression) -> Iterator[Expression]:
        zero, one = e.number(0, count.dtype), e.number(1, count.dtype)
        with self._code.loop(f"{name}_counter", zero, count, one, crowded=bool(self._op.chunk)) as counter:
            # The bound changes nothing, but without it LLVM would keep an address in registers for each access.
            yield self._code.define(name, e.smaller(gpu.typed(counter, count.dtype), self._length))

    def _advance(self, step: BlockStep, states: Mapping[Value, Variable], known: Known) -> None:
        for state, new in zip(states.values(), self._matrices.compute(step.news, known), strict=True):
            self._code.assign(state, new)

    def _now(self, states: Mapping[Value, Variable]) -> Known:
        return {x: self._code.define(name_of(x), state, x.origin) for x, state in states.items()}

    def _step(self, time: Expression, known: Known) -> None:
        known |= self._now(self._states)
        for y, place in self._block.outputs(self._op.step, self._block.row(time)):
            self._matrices.store(place, y, *self._matrices.compute([y], known))
        self._advance(self._op.step, self._states, known)

    def _forward(self, begin: Expression, steps: Expression) -> None:
        with self._steps("turn", steps, lambda turn: self._operands([self._op.step], begin + turn)) as (turn, known):
            self._step(begin + turn, known)

    def _backward(self, forward: BlockStep, begin: Expression, steps: Expression) -> None:
        """The program's own tape holds the states before each of the interval's steps."""
        code, size = self._code, INTERVAL * forward.state_size
        tape = code.pointer(Partials("tape", forward.previous[0].dtype, (str(size),)), "tape")
        own = code.define("own_tape", gpu.typed(gpu.program_number(0)) * size)

        def slot(number: Expression) -> dict[Value, Place]:
            return side_by_side(forward.previous, tape, own + number * forward.state_size)

        def going_back(turn: Expression) -> dict[Value, Source]:
            return self._operands([forward, self._op.step], begin + steps - 1 - turn)

        states = {x: self._checkpoint(x, begin) for x in forward.previous}
        with self._steps("again", steps, lambda turn: self._operands([forward], begin + turn)) as (turn, known):
            self._matrices.store_all(slot(turn), states)
            self._advance(forward, states, known | self._now(states))
        code.add(Barrier())
        with self._steps("back", steps, going_back) as (turn, known):
            self._step(begin + steps - 1 - turn, known | self._matrices.load(slot(steps - 1 - turn)))
        code.add(Barrier())


def matrix_kernel(step: Step, name: str) -> Kernel:
    """Programs take the blocks in turn, those of the longest sequence first, and never meet."""
    op = step.block_loop
    assert op is not None
    depth, lanes = map(power_of_two, op.block)
    element_bytes = op.step.previous[0].dtype.bytes
    parts = min(depth // INTERVAL, MOST_WARPS) if op.chunk and depth > lanes else 1
    warps = parts if parts > 1 else min(max(depth * lanes * element_bytes // (32 * BYTES_PER_THREAD), 1), MOST_WARPS)
    matrices = Matrices(op.block, parts)
    tile, code = matrices.tile, matrices.tile.code
    units = tile.count(PER_SEQUENCE) * op.blocks
    first, stride = gpu.typed(gpu.program_number(0)), gpu.typed(gpu.program_count(0))
    with code.loop("turn", first, units, stride, crowded=bool(op.chunk)) as turn:
        unit = code.define("unit", gpu.typed(turn))
        sequence = code.define("sequence", e.load(tile.addresses.table(op.axis, "order"), unit // op.blocks))
        block = Block(tile.addresses, step, sequence, code.define("block", unit % op.blocks))
        _Program(tile, matrices, op, block).emit()
    geometry = Geometry(Form.LOOP, PER_SEQUENCE, op.blocks, 1, depth * lanes, 0, element_bytes, warps=warps)
    return tile.kernel(name, step.writes, ("PRECISION",) if op.chunk else (), geometry)
