"""A plan: the launches that compute a graph, in order, and when each buffer is made and released."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Graph, Origin, Value, depending_on, in_order, rewrite, storage
from brainc.lowering.passes.attention import pool_in_one_pass
from brainc.lowering.passes.deterministic import without_atomics
from brainc.lowering.passes.exponentials import sum_after_maximum, sum_beside_maximum
from brainc.lowering.passes.products import tile_small_products
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.passes.where_order import rewritten
from brainc.lowering.schedule.anchors import choose_anchors, data_inputs
from brainc.lowering.schedule.fusion import fuse
from brainc.lowering.schedule.groups import Form, Group
from brainc.lowering.schedule.strategies import SCAN_REASON, Recurrence, Strategy, choose_strategies
from brainc.lowering.schedule.target import GPU, Target
from brainc.lowering.schedule.tasks import Task


@dataclass(eq=False)
class Step:
    group: Group
    reads: list[Value]
    writes: list[Value]
    values: list[Value]  # all that it evaluates
    cached: bool  # depends only on parameters, so its results outlive the run
    frees: list[Value] = field(default_factory=list)
    loop: Step | None = None  # if it is launched once for each time step: the stage that it is part of

    @property
    def recurrence(self) -> Recurrence | None:
        op = self.group.tasks[0].value.op
        return op if isinstance(op, Recurrence) else None

    @property
    def strategy(self) -> tuple[Strategy, str] | None:
        """How the loop that it belongs to is run, and why."""
        if recurrence := (self.loop or self).recurrence:
            return recurrence.strategy, recurrence.reason
        return ("scan", SCAN_REASON) if self.group.form is Form.SCAN else None

    @property
    def is_library(self) -> bool:
        return self.group.form is Form.LIBRARY

    @property
    def origins(self) -> list[Origin]:
        """Of what it computes, and not of what it only loads."""
        if self.recurrence:
            return [origin for step in self.recurrence.plan.steps for origin in step.origins]
        loaded = set(self.reads)
        for value in self.values:
            addresses = value.dtype is DType.INDEX
            if value not in self.group.members and (addresses or (_passes_on(value) and value.inputs[0] in loaded)):
                loaded.add(value)
        return [v.origin for v in self.values if v.origin and v not in loaded and not isinstance(v.op, p.Constant)]

    @property
    def is_wide(self) -> bool:
        """Whether offsets within a sample, with a block added, may not fit 32 bits."""
        return any(value.type.size >= 2**30 for value in (*self.values, *self.reads))

    @property
    def nodes(self) -> list[str]:
        """The user's nodes that it computes, in whole or in part."""
        return list(dict.fromkeys(f"grad.{o.node}" if o.gradient else o.node for o in self.origins))


@dataclass(frozen=True)
class Plan:
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]  # each is held by the buffer of its `storage`
    stages: list[Step]  # a whole loop is one of these

    @cached_property
    def steps(self) -> list[Step]:
        """One for each launch, or for each launch that a loop repeats."""
        repeated = {
            s: s.recurrence.plan.steps for s in self.stages if s.recurrence and s.recurrence.strategy == "steps"
        }
        return [replace(step, loop=s) if s in repeated else s for s in self.stages for step in repeated.get(s, [s])]


def schedule(
    graph: Graph,
    *,
    target: Target = GPU,
    deterministic: bool = False,
    fused: bool = True,
    private: Collection[str] = (),
    loop_strategy: Strategy | None = None,
) -> Plan:
    """`private` names outputs that nobody will change, which may therefore share a buffer with others."""

    def passes(graph: Graph) -> Graph:
        graph = choose_strategies(graph, partial(schedule, target=target, fused=fused), loop_strategy, target)
        if target.has_vectors:  # its scatters add in a fixed order as they are
            graph = pool_in_one_pass(simplify(tile_small_products(graph, target.panel_columns)))
            return simplify(sum_after_maximum(graph))
        graph = simplify(without_atomics(graph) if deterministic else graph)
        return sum_beside_maximum(pool_in_one_pass(graph), target.on_chip_bytes)

    outputs = _with_own_buffers(rewritten(graph, passes), private)
    values = in_order(outputs.values())
    anchors = choose_anchors(outputs.values(), target)
    tasks = [Task(value, anchors, target) for value in values if value in anchors and not isinstance(value.op, p.Input)]
    kept = {storage(value) for value in outputs.values()}
    varying = depending_on(values, lambda v: v in kept or _varies(v))
    cached = set(values) - varying if target.caches_parameters else set()
    groups = fuse(tasks, cached, enabled=fused)

    needed = set(kept)
    for group in groups:
        needed.update(_sources(group))
    rank = {value: number for number, value in enumerate(values)}
    results = {(v.inputs[0], v.op.number): v for v in values if isinstance(v.op, p.Result)}
    steps = [
        Step(
            group,
            reads=sorted(_sources(group), key=rank.__getitem__),
            writes=_results(group, results) or [value for value in group.members if value in needed],
            values=sorted(
                set(group.members).union(*(m.reads.inlined for m in group.members.values())), key=rank.__getitem__
            ),
            cached=group.tasks[0].value in cached,
        )
        for group in groups
    ]
    last_use = {value: step for step in steps for value in (*step.writes, *step.reads)}
    kept.update(value for step in steps if not step.cached for value in step.reads if value in cached)
    for value, step in last_use.items():
        if value not in kept and not isinstance(value.op, p.Input):
            step.frees.append(value)
    inputs = {value.op.name: value for value in values if isinstance(value.op, p.Input)}
    return Plan(inputs, outputs, steps)


def _passes_on(value: Value) -> bool:
    """Whether it is its first input in another form, which belongs to the same node."""
    moves = isinstance(value.op, (*p.STATIC_VIEWS, p.Gather, p.Spread)) or value.op == p.Map("cast")
    ours, theirs = value.origin, value.inputs[0].origin if moves else None
    return bool(ours and theirs and (ours.node, ours.gradient) == (theirs.node, theirs.gradient))


def _varies(value: Value) -> bool:
    if isinstance(value.op, p.Input):
        return not value.op.parameter
    return value.axis is not None or isinstance(value.op, p.Copy | p.Checked)


def _results(group: Group, used: Mapping[tuple[Value, int], Value]) -> list[Value]:
    """A loop's buffers. It needs one for a state even if nothing else reads that."""
    loop = group.tasks[0].value
    if not isinstance(loop.op, Recurrence):
        return []
    return [used.get((loop, i)) or Value(p.Result(i), (loop,), y.type, y.origin) for i, y in loop.op.results.items()]


def _sources(group: Group) -> set[Value]:
    if group.form in (Form.LIBRARY, Form.PRODUCT, Form.LOOP):
        return {storage(x) for x in data_inputs(group.tasks[0].value)}
    reads = [member.reads for member in group.members.values()]
    return {x for r in reads for x in (*r.offsets, *r.after)} - group.members.keys()


def _with_own_buffers(graph: Graph, private: Collection[str]) -> dict[str, Value]:
    """A scatter adds in place, and callers may change results in place, so neither may share its buffer."""
    users = Counter([*(x for value in in_order(graph.values()) for x in value.inputs), *graph.values()])
    # Every scatter is rebuilt below but keeps its op object, which therefore identifies it.
    shared_scatters = {id(x.op) for x, count in users.items() if count > 1 and isinstance(x.op, p.Scatter)}

    def own_base(value: Value) -> Value:
        if not isinstance(value.op, p.Scatter) or value.op.overwrites:
            return value
        if isinstance(value.inputs[0].op, p.Scatter) and id(value.inputs[0].op) not in shared_scatters:
            return value
        base = Value(p.Copy(), value.inputs[:1], value.type, value.origin)
        return Value(value.op, (base, *value.inputs[1:]), value.type, value.origin)

    outputs, taken = {}, set()
    for name, value in rewrite(graph, own_base).items():
        shared = isinstance(storage(value).op, p.Input) or storage(value) in taken
        outputs[name] = b.copy(value) if shared and name not in private else value
        taken.add(storage(value))
    return outputs
