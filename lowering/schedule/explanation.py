"""For `compile --explain`: the graph after each pass, and why the plan has the launches that it has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, in_order, storage
from brainc.lowering.ir.text import names_of, show
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Plan


class Explanation:
    """Give `observe` to `schedule`, and the plan to `text`."""

    def __init__(self, graph: Graph) -> None:
        self._last = show(graph)
        self._sections = [_section("as lowered", self._last)]

    def observe(self, name: str, graph: Graph) -> None:
        before, self._last = self._last, show(graph)
        self._sections.append(_section(f"after {name}", "no change" if self._last == before else self._last))

    def text(self, plan: Plan, launch_names: Sequence[str]) -> str:
        titles = {id(step.group): name for step, name in zip(plan.steps, launch_names, strict=True)}
        return "\n".join([*self._sections, _section("launches", "\n".join(_launches(plan, titles)))])


def _section(title: str, text: str) -> str:
    return f"== {title}\n{indent(text, '  ')}\n"


def _launches(plan: Plan, titles: Mapping[int, str]) -> Iterator[str]:
    """Values have the names that they have in the last graph. A loop's are those of its body."""
    names = names_of(in_order(plan.outputs.values()))
    for number, step in enumerate(plan.stages, 1):
        group = step.group
        unnamed = "loop" if step.recurrence else f"phase {number}"
        yield f"{titles.get(id(group), unnamed)} ({group.form})"
        if group.refusal:
            yield f"  not fused with {names[group.refusal.beside]}: {group.refusal.reason}"
        for value in () if group.form is Form.CHUNKS else group.members:
            where = "written" if value in step.writes or isinstance(value.op, p.SeveralResults) else "kept on chip"
            yield f"  {names[value]} is {where}: {plan.anchors[value]}"
        if step.strategy:
            yield "  strategy {}: {}".format(*step.strategy)
        if step.recurrence:
            inner, carried = step.recurrence.plan, step.recurrence.carried
            yield from (f"    {line}" for line in (_launches(inner, titles) if carried is None else _held(inner)))


def _held(plan: Plan) -> Iterator[str]:
    """A loop whose states stay in registers has no phases, and writes only its results."""
    names, states = names_of(in_order(plan.outputs.values())), set(map(storage, plan.outputs.values()))
    for value in (value for step in plan.steps for value in step.group.members):
        if isinstance(value.op, p.Scatter):
            yield f"{names[value]} is written: it is read after the loop"
        else:
            yield f"{names[value]} is kept on chip: {'it is a state' if value in states else plan.anchors[value]}"
