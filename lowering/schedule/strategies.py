"""Chooses how each loop runs, from its graph alone."""

from __future__ import annotations

from collections.abc import Callable, Collection

from brainc.dsl.diagnostics.errors import error
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Graph, Value, in_order, label, substitute, with_inputs
from brainc.lowering.loops.building import replace_all, used_results
from brainc.lowering.loops.linear import as_scan
from brainc.lowering.loops.stepping import input_name, step_graph
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Plan, Recurrence, Strategy
from brainc.lowering.schedule.target import Target

STRATEGIES: tuple[Strategy, ...] = ("scan", "persistent", "steps")


def choose_strategies(
    graph: Graph, schedule: Callable[[Graph], Plan], forced: Strategy | None, target: Target
) -> dict[str, Value]:
    values = in_order(graph.values())
    used = used_results(values)
    new: dict[Value, Value] = {}
    scans: dict[Value, list[Value]] = {}
    for value in values:
        if isinstance(value.op, p.Result) and value.inputs[0] in scans:
            new[value] = label(scans[value.inputs[0]][value.op.number], value.origin)
            continue
        new[value] = with_inputs(value, (new[x] for x in value.inputs))
        if isinstance(value.op, p.Loop):
            if forced in (None, "scan") and (results := as_scan(new[value])):
                scans[value] = results
            elif forced == "scan":
                raise _refusal(value, forced, "its step is not elementwise and linear in one state")
            else:
                new[value] = _stepped(
                    new[value], used[value] | {tap.result for tap in value.op.taps}, schedule, forced, target
                )
    return {name: new[value] for name, value in graph.items()}


def _refusal(loop: Value, strategy: Strategy, why: str) -> Exception:
    name, span = (loop.origin.node, loop.origin.span) if loop.origin else ("?", None)
    return error(f"the recurrence through `{name}` cannot use the strategy `{strategy}`: {why}", span)


def _stepped(
    loop: Value, kept: Collection[int], schedule: Callable[[Graph], Plan], forced: Strategy | None, target: Target
) -> Value:
    assert isinstance(loop.op, p.Loop)
    strategy: Strategy = "steps"
    reason = "it was asked for"
    tiles = target.panel_columns if target.has_vectors else None
    if forced != "steps":
        plan, inputs = _scheduled(*step_graph(loop, kept, tiles, inline_products=True), schedule)
        obstacle = _obstacle(plan)
        if obstacle and forced:
            raise _refusal(loop, forced, obstacle)
        work = sum(
            t.domain.row_bytes for step in plan.steps for t in step.group.tasks if isinstance(t.value.op, p.Reduce)
        )
        if not forced and not obstacle and (work > target.most_step_bytes or len(plan.steps) > target.most_phases):
            obstacle = (
                f"a step, with {work:,} bytes of products in {len(plan.steps)} phases, is too much for one program"
            )
        if obstacle:
            reason = obstacle
        else:
            strategy = "persistent"
            reason = reason if forced else "the step has only maps, static reductions and products that fit one program"
    if strategy == "steps":
        plan, inputs = _scheduled(*step_graph(loop, kept, tiles, inline_products=False), schedule)
    op = Recurrence(strategy, reason, plan, {i: loop.op.results[i] for i in sorted(kept)})
    return Value(op, tuple(inputs), loop.type, loop.origin)


def _scheduled(graph: Graph, inputs: list[Value], schedule: Callable[[Graph], Plan]) -> tuple[Plan, list[Value]]:
    """A plan for the step. Whatever it would compute from weights alone becomes a further input of the loop."""
    while True:
        plan = schedule(graph)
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
        if step.group.form not in (Form.TILES, Form.PRODUCT) or step.group.axis != RUNNING:
            return "the step reduces rows that are too long for one program"
        if step.is_wide:
            return "the step has samples that are too large for one program"
        if any(isinstance(value.op, p.Scatter) and not value.op.overwrites for value in step.writes):
            return "the step scatters"
    return None
