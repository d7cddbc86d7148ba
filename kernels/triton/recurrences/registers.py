"""The persistent kernel of a small cell, whose weights and states stay in registers for all time steps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Position, lanes_at, mask_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.kernels.ir.statements import Statement
from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.kernels.triton.recurrences.loops import Sequences
from brainc.kernels.triton.reductions import Accumulator
from brainc.kernels.triton.tile import Tile, lanes_along, mask_limit
from brainc.kernels.triton.vectors import WARP, Vectors
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Value
from brainc.lowering.ir.indices import flatten, unflatten, variable
from brainc.lowering.loops.gates import CellProduct, terms_of
from brainc.lowering.loops.stepping import row_indices
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.tasks import Task
from brainc.lowering.schedule.tiles import column, local, power_of_two

MOST_WARPS = 8
TERMS_PER_THREAD = 32  # a cell with few gets few warps, which meet sooner


class _Cell(Body):
    """The values of one time step. Each state and each anchor is held as a vector, and moved to where it is read.

    What is the same at every step is loaded before the first, and a step's inputs during the step before.
    """

    def __init__(self, vectors: Vectors, sequences: Sequences, loaded: Sequence[Value], time: Expression) -> None:
        super().__init__(sequences.addresses, loaded)
        self._vectors, self._sequences, self._indices = vectors, sequences, set(row_indices(sequences.values))
        self._held: dict[Value, Expression] = {}
        self.loads_ahead: list[Statement] = []
        self._first, self._next = Body(self.addresses, loaded), Body(self.addresses, loaded)
        with self.code.inside(vectors.preamble):
            self._first_row = sequences.at(self._first, e.number(0), "first_running")
        with self.code.inside(self.loads_ahead):
            self._next_row = sequences.at(self._next, self.code.define("next_time", time + 1), "next_running")
        self._row = sequences.at(self, time)

    def own_position(self, value: Value) -> Position:
        return Position(self._row, unflatten(self._vectors.unit(value.type.size), value.shape))

    def hold(self, value: Value, expression: Expression) -> None:
        self._held[value] = e.broadcast(expression, self._vectors.lanes(value.type.size))

    def _is_fixed(self, position: Position) -> bool:
        return self._vectors.fixed.issuperset(self.addresses.coordinates(None, *position.index))

    def is_only_loaded(self, value: Value) -> bool:
        return value not in self._held and super().is_only_loaded(value)

    def load(self, value: Value, position: Position) -> Expression:
        if value in self._held:
            return self._moved(value, position)
        if value.axis or not self._is_fixed(position):
            return super().load(value, position)
        with self.code.inside(self._vectors.preamble):
            return self._first.value(value, position)

    def _moved(self, value: Value, position: Position) -> Expression:
        size, offset = value.type.size, flatten(position.index, value.shape)
        if offset == variable("unit", size):
            return self._held[value]
        mask, index = mask_at(self.addresses.coordinates(None, offset)), self.addresses.expression(offset)
        lane = (index if mask is None else e.where(mask, index, 0)) * self._vectors.repeats(size)
        return self.code.define(name_of(value), self._vectors.picked(self._held[value], lane))

    def compute(self, value: Value, position: Position) -> Expression:
        is_input = isinstance(value.op, p.Gather) and value.op.by_row and self._indices.issuperset(value.inputs[1:])
        if not (is_input and value.dtype.is_real and self._is_fixed(position)):
            return super().compute(value, position)
        with self.code.inside(self._vectors.preamble):
            first = self._first.value(value, Position(self._first_row, position.index))
            if value.inputs[0].axis != self._sequences.axis:  # a sequence has one for all its steps
                return first
            name = first.name if isinstance(first, Variable) else name_of(value)
            coming = self.code.mutable(f"next_{name}", first)
        with self.code.inside(self.loads_ahead):
            now = self.code.define(name, coming)
            self.code.assign(coming, self._next.value(value, Position(self._next_row, position.index)))
        return now

    def emit(self, task: Task) -> None:
        value = task.value
        if isinstance(value.op, p.Scatter):
            self.scatter(value, self.own_position(value.inputs[1]))
        elif isinstance(value.op, CellProduct):
            operands = [e.cast(self.value(x, self.own_position(x)), value.dtype) for x, _ in terms_of(value)]
            weights = [matrix for _, matrix in terms_of(value)]
            self.hold(value, self.define(value, self._vectors.product(operands, weights, self._first)))
        elif isinstance(value.op, p.Reduce):
            self.hold(value, self._reduction(task))
        else:
            self.hold(value, self.compute(value, self.own_position(value)))
            if isinstance(value.op, p.Checked):
                self.check(value, self.own_position(value))

    def _reduction(self, task: Task) -> Expression:
        vectors, domain, split = self._vectors, task.domain, task.split
        if split.columns == 1:  # a whole vector is reduced where it lies
            position = self.own_position(task.value.inputs[0])
            accumulator = Accumulator(self, task.value, vectors.lanes(domain.size), local="col")
            return accumulator.reduce_tile(position, vectors.is_first(domain.size))
        for axis, index, extent in (("col", column, split.columns), ("k", local, split.local)):
            vectors.fix(axis, index(extent), lanes_along(axis, power_of_two(extent)), mask_limit(extent))
        position = Position(self._row, unflatten(split.offset(domain.size), domain.shape))
        result = Accumulator(self, task.value, lanes_at(self.addresses.at(position))).reduce_tile(position)
        if vectors.repeats(split.columns) == 1:
            return result
        unit = self.addresses.expression(vectors.unit(split.columns))
        return self.code.define(name_of(task.value), vectors.picked(result, unit))


def _warps(tasks: Sequence[Task]) -> int:
    """Enough for the widest vector, and for the terms of all sums."""
    terms = sum(t.domain.size * max(len(t.value.inputs) // 2, 1) for t in tasks if isinstance(t.value.op, p.Reduce))
    threads = max(terms // TERMS_PER_THREAD, *(task.split.columns for task in tasks))
    return min(power_of_two(-(-threads // WARP)), MOST_WARPS)


def register_kernel(step: Step, name: str) -> Kernel:
    """Each program runs every step of its own sequences. It stores only results, and never loads them."""
    assert step.recurrence is not None and step.recurrence.carried is not None
    plan, tile = step.recurrence.plan, Tile(["row", "k", "col"])
    tasks = [task for phase in plan.steps for task in phase.group.tasks]
    code, sequences, warps = tile.code, Sequences(tile, step), _warps(tasks)
    vectors = Vectors(tile, warps * WARP, has_products=any(isinstance(task.value.op, CellProduct) for task in tasks))
    queues: dict[str, list[Variable]] = {}  # a state as this step reads it, as the next will, and so on
    work: list[Statement] = []
    with sequences.time_steps() as time:
        with code.inside(work):
            cell = _Cell(vectors, sequences, [*plan.inputs.values(), *(task.value for task in tasks)], time)
            for state, delay in step.recurrence.carried.items():
                value = plan.inputs[state]
                zeros = e.broadcast(e.number(0, value.dtype), vectors.lanes(value.type.size))
                with code.inside(vectors.preamble):
                    queues[state] = [code.mutable(f"past_{name_of(value)}", zeros) for _ in range(delay)]
                cell.hold(value, code.define(name_of(value), queues[state][0]))
            for task in tasks:
                cell.emit(task)
            for state, queue in queues.items():
                for earlier, later in pairwise(queue):
                    code.assign(earlier, later)
                code.assign(queue[-1], cell.value(plan.outputs[state], cell.own_position(plan.outputs[state])))
        code.extend([*cell.loads_ahead, *work])
    code.statements[-1:-1] = vectors.preamble
    largest = max(warps * WARP, *(task.domain.size for task in tasks))
    geometry = Geometry(Form.LOOP, RUNNING, 1, 1, 16 * power_of_two(largest), 0, 4, warps=warps)
    stores = [task.value for task in tasks if isinstance(task.value.op, p.Scatter)]
    return tile.kernel(name, stores, ("ROWS",), geometry)
