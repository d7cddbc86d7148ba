"""Chooses how each loop runs, from its graph alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from brainc.dsl.diagnostics.errors import error
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Graph, Value, in_order, label, substitute, with_inputs
from brainc.lowering.loops.building import replace_all, used_results
from brainc.lowering.loops.cells import carried_step, tiled_step
from brainc.lowering.loops.gates import CellProduct, is_cell_product, terms_of
from brainc.lowering.loops.linear import as_scan
from brainc.lowering.loops.rotation import rotation_of
from brainc.lowering.loops.stepping import input_name, step_graph
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.heads import heads_of
from brainc.lowering.schedule.steps import Heads, Plan, Recurrence, Strategy
from brainc.lowering.schedule.target import Target
from brainc.lowering.schedule.tiles import power_of_two
from brainc.lowering.states.keeping import keep_states_inside

STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
LONGEST_CARRY = 8  # time steps for which a state may wait in registers
_ASKED_FOR = "it was asked for"
_FITS = "the step has only maps, static reductions and products that fit one program"


def choose_strategies(
    graph: Graph, schedule: Callable[[Graph], Plan], forced: Strategy | None, target: Target
) -> dict[str, Value]:
    graph = graph if forced else keep_states_inside(graph, target.vector_bytes)
    values = in_order(graph.values())
    used = used_results(values)
    new: dict[Value, Value] = {}
    elsewhere: dict[Value, dict[int, Value]] = {}  # for each loop, the results that no `Recurrence` stores
    for value in values:
        if isinstance(value.op, p.Result) and value.op.number in elsewhere.get(value.inputs[0], ()):
            new[value] = label(elsewhere[value.inputs[0]][value.op.number], value.origin)
            continue
        new[value] = loop = with_inputs(value, (new[x] for x in value.inputs))
        if isinstance(value.op, p.Loop):
            if forced in (None, "scan") and (results := as_scan(loop)):
                elsewhere[value] = dict(enumerate(results))
            elif forced == "scan":
                raise _refusal(value, forced, "its step is not elementwise and linear in one state")
            else:
                new[value], elsewhere[value] = _Choice(loop, value.op, used[value], schedule, forced, target).make()
    return {name: new[value] for name, value in graph.items()}


def _refusal(loop: Value, strategy: Strategy, why: str) -> Exception:
    name, span = (loop.origin.node, loop.origin.span) if loop.origin else ("?", None)
    return error(f"the recurrence through `{name}` cannot use the strategy `{strategy}`: {why}", span)


@dataclass(frozen=True)
class _Choice:
    """Tries the ways to step through one loop, the fastest first."""

    loop: Value
    op: p.Loop
    used: set[int]  # the results that are read outside it
    schedule: Callable[[Graph], Plan]
    forced: Strategy | None
    target: Target

    def make(self) -> tuple[Value, dict[int, Value]]:
        """The `Recurrence`, and those of the loop's results that are computed after it."""
        on_gpu, reason = not self.target.has_vectors, _ASKED_FOR
        if on_gpu and any(map(p.is_on_pairs, in_order(self.op.results))):
            reason = "the step reduces over pairs"
            if self.forced not in (None, "steps"):
                raise _refusal(self.loop, self.forced, reason)
            return self._recurrence("steps", reason, *self._plain_step(inline_products=False), self._kept), {}
        if self.forced in (None, "persistent"):
            found = (self._in_registers() if on_gpu else None) or self._persistent()
            if isinstance(found, Value):
                return found, {}
            reason = found
        has_products = any(map(is_cell_product, in_order(self.op.results)))
        if on_gpu and (self.forced == "tiled" or (has_products and not self.forced)):
            return self._tiled(reason)
        plan, inputs = self._plain_step(inline_products=False)
        return self._recurrence("steps", reason, plan, inputs, self._kept), {}

    @property
    def _kept(self) -> set[int]:
        """The results that need a buffer, if states go through memory."""
        return self.used | {tap.result for tap in self.op.taps}

    def _plain_step(self, *, inline_products: bool) -> tuple[Plan, list[Value]]:
        tiles = self.target.panel_columns if self.target.has_vectors else None
        return self._scheduled(*step_graph(self.loop, self._kept, tiles, inline_products=inline_products))

    def _in_registers(self) -> Value | None:
        room = self.target.loop_weight_bytes
        weights = sum(x.inputs[1].type.row_bytes for x in in_order(self.op.results) if is_cell_product(x))
        if weights > room or any(abs(tap.delay) > LONGEST_CARRY for tap in self.op.taps):
            return None
        graph, inputs, delays = carried_step(self.loop, self.used)
        plan, inputs = self._scheduled(graph, inputs)
        delays = {name: delay for name, delay in delays.items() if name in plan.inputs}
        if _obstacle(plan) or max(_register_bytes(plan, delays)) > room:
            return None
        reason = _ASKED_FOR if self.forced else f"{_FITS}, and its states stay in registers"
        return self._recurrence("persistent", reason, plan, inputs, self.used, carried=delays)

    def _persistent(self) -> Value | str:
        """Or the reason against it."""
        plan, inputs = self._plain_step(inline_products=True)
        obstacle = _obstacle(plan)
        if obstacle and self.forced:
            raise _refusal(self.loop, self.forced, obstacle)
        tasks = [task for step in plan.steps for task in step.group.tasks]
        work, phases = sum(t.domain.row_bytes for t in tasks if isinstance(t.value.op, p.Reduce)), len(plan.steps)
        heads = None if obstacle or self.target.has_vectors else heads_of(plan)
        work //= heads.count if heads else 1
        if not (self.forced or obstacle) and (work > self.target.most_step_bytes or phases > self.target.most_phases):
            obstacle = f"a step, with {work:,} bytes of products in {phases} phases, is too much for one program"
        reason = _ASKED_FOR if self.forced else _FITS + (f" for each of its {heads.count} heads" if heads else "")
        return obstacle or self._recurrence("persistent", reason, plan, inputs, self._kept, heads=heads)

    def _tiled(self, reason: str) -> tuple[Value, dict[int, Value]]:
        rotation = rotation_of(self.loop, self.used)
        kept = (self._kept - rotation.late) | rotation.handed_on
        plan, inputs = self._scheduled(*tiled_step(self.loop, kept, rotation))
        recurrence = self._recurrence("tiled", reason, plan, inputs, kept, rotation.results)
        return recurrence, rotation.afterwards(self.loop, recurrence)

    def _recurrence(
        self,
        strategy: Strategy,
        reason: str,
        plan: Plan,
        inputs: Sequence[Value],
        kept: Collection[int],
        results: Sequence[Value] = (),
        carried: Mapping[str, int] | None = None,
        heads: Heads | None = None,
    ) -> Value:
        stored = {i: (results or self.op.results)[i] for i in sorted(kept)}
        op = Recurrence(strategy, reason, plan, stored, carried, heads)
        return Value(op, tuple(inputs), self.loop.type, self.loop.origin)

    def _scheduled(self, graph: Graph, inputs: list[Value]) -> tuple[Plan, list[Value]]:
        """A plan for the step. Whatever it would compute from weights alone becomes a further input of the loop."""
        while True:
            plan = self.schedule(graph)
            fixed = [value for step in plan.steps for value in step.writes if value.axis is None]
            if not fixed:
                return plan, inputs
            outer = {plan.inputs[name]: x for i, x in enumerate(inputs) if (name := input_name(i)) in plan.inputs}
            stand_ins = {
                x: Value(p.Input(input_name(i), True), (), x.type, x.origin) for i, x in enumerate(fixed, len(inputs))
            }
            inputs += replace_all(fixed, outer)
            graph = substitute(plan.outputs, stand_ins)


def _obstacle(plan: Plan) -> str | None:
    for step in plan.steps:
        if step.is_library:
            return "the step calls a library"
        if step.group.form not in (Form.TILES, Form.PRODUCT, Form.CELL, Form.PAIRS) or step.group.axis != RUNNING:
            return "the step reduces rows that are too long for one program"
        if step.is_wide:
            return "the step has samples that are too large for one program"
        if any(isinstance(value.op, p.Scatter) and not value.op.overwrites for value in step.writes):
            return "the step scatters"
    return None


def _register_bytes(plan: Plan, delays: Mapping[str, int]) -> tuple[int, int]:
    """Of a step's matrices, and of its vectors: states, inputs that are loaded ahead, and what it computes."""

    def padded(value: Value, *extents: int) -> int:
        return math.prod(map(power_of_two, extents)) * value.dtype.computed_in.bytes

    matrices = 0
    vectors = sum(padded(x, x.type.size) * delays.get(name, 2) for name, x in plan.inputs.items() if x.axis)
    for task in (task for step in plan.steps for task in step.group.tasks):
        terms = len(terms_of(task.value)) if isinstance(task.value.op, CellProduct) else 1
        size = padded(task.value, task.split.columns, task.split.local, terms)
        if task.split.columns > 1 and task.split.local > 1:
            matrices += size
        else:
            vectors += size
    return matrices, vectors
