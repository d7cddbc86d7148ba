"""From a graph to its plan: the passes, then fusion, then when each buffer is made and released."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Placement, Value, depending_on, in_order, rewrite, storage
from brainc.lowering.ir.primitives.blocks import BlockLoop
from brainc.lowering.ir.verify import verify_if_asked
from brainc.lowering.pairs.passes import pass_over_pairs
from brainc.lowering.pairs.walk import PairPass
from brainc.lowering.passes.attention import pool_in_one_pass
from brainc.lowering.passes.deterministic import without_atomics
from brainc.lowering.passes.exponentials import sum_after_maximum, sum_beside_maximum
from brainc.lowering.passes.products import tile_products
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.passes.where_order import Pass, Rewriting
from brainc.lowering.schedule.anchors import choose_anchors
from brainc.lowering.schedule.chunks import with_summaries
from brainc.lowering.schedule.fusion import fuse
from brainc.lowering.schedule.groups import Group
from brainc.lowering.schedule.in_place import overwrite_inputs
from brainc.lowering.schedule.steps import Plan, Recurrence, Step, Strategy
from brainc.lowering.schedule.strategies import choose_strategies
from brainc.lowering.schedule.sweeps import sweeps
from brainc.lowering.schedule.target import GPU, Target
from brainc.lowering.schedule.tasks import Task


def schedule(
    graph: Graph,
    *,
    target: Target = GPU,
    deterministic: bool = False,
    fused: bool = True,
    private: Collection[str] = (),
    updates: bool = False,
    loop_strategy: Strategy | None = None,
    observer: Callable[[str, Graph], None] | None = None,
) -> Plan:
    """`private` names outputs that nobody will change, which may therefore share a buffer with others.

    With `updates`, an output may overwrite the input of its name. `observer` is given the name of each pass, and the
    graph after it.
    """
    verify_if_asked(graph, "lowering and differentiation")
    rewriting = Rewriting(graph)
    for name, one_pass in _passes(target, deterministic, fused, loop_strategy):
        rewriting.apply(name, one_pass)
        if observer:
            observer(name, rewriting.linked())
    outputs = _with_own_buffers(rewriting.linked(), private)
    verify_if_asked(outputs, "own buffers")
    if observer:
        observer("own buffers", outputs)

    values = in_order(outputs.values())
    anchors = choose_anchors(outputs.values(), target)
    tasks = [Task(value, anchors, target) for value in values if value in anchors and not isinstance(value.op, p.Input)]
    results = {storage(value) for value in outputs.values()}
    varying = depending_on(values, lambda v: v in results or _varies(v))
    cached = set(values) - varying if target.caches_parameters else set()
    steps = _steps(fuse(tasks, cached, enabled=fused), values, results, cached)
    if not target.has_vectors:
        steps = list(with_summaries(steps))
    elif fused:
        steps = sweeps(steps, results)
    _free_after_last_use(steps, results, cached)
    inputs = {value.op.name: value for value in values if isinstance(value.op, p.Input)}
    if updates:
        overwrite_inputs(steps, inputs, outputs)
    return Plan(inputs, outputs, steps, anchors)


def _passes(target: Target, deterministic: bool, fused: bool, loop_strategy: Strategy | None) -> list[tuple[str, Pass]]:
    schedule_step = partial(schedule, target=target, fused=fused)
    loops = partial(choose_strategies, schedule=schedule_step, forced=loop_strategy, target=target)
    if target.has_vectors:  # its scatters add in a fixed order as they are
        return [
            ("choose loop strategies", loops),
            (
                "tile products",
                partial(tile_products, panel_columns=target.panel_columns, slow_library=target.slow_library),
            ),
            ("simplify", simplify),
            ("pool in one pass", pool_in_one_pass),
            ("sum after maximum", sum_after_maximum),
            ("simplify", simplify),
            ("pass over pairs", partial(pass_over_pairs, for_cpu=True)),
        ]
    return [
        ("choose loop strategies", loops),
        *([("without atomics", without_atomics)] if deterministic else []),
        ("simplify", simplify),
        ("pool in one pass", pool_in_one_pass),
        ("sum beside maximum", partial(sum_beside_maximum, on_chip_bytes=target.on_chip_bytes)),
        ("pass over pairs", partial(pass_over_pairs, for_cpu=False)),
    ]


def _steps(groups: Sequence[Group], values: Sequence[Value], results: set[Value], cached: set[Value]) -> list[Step]:
    """A group writes those of its values that are results, or that another group reads."""
    sources = [_sources(group) for group in groups]
    needed = results.union(
        *sources, (x for x in values if isinstance(x.op, p.Compact))
    )  # even if only its axis is used
    rank = {value: number for number, value in enumerate(values)}
    of_loops = {(v.inputs[0], v.op.number): v for v in values if isinstance(v.op, p.Result)}
    steps = []
    for group, reads in zip(groups, sources, strict=True):
        evaluated = set(group.members).union(*(member.reads.inlined for member in group.members.values()))
        step = Step(
            group,
            reads=sorted(reads, key=rank.__getitem__),
            writes=_loop_buffers(group, of_loops) or [value for value in group.members if value in needed],
            values=sorted(evaluated, key=rank.__getitem__),
            cached=group.tasks[0].value in cached,
        )
        steps.append(step)
    return steps


def _free_after_last_use(steps: Sequence[Step], results: set[Value], cached: set[Value]) -> None:
    last_use = {value: step for step in steps for value in (*step.writes, *step.reads)}
    kept = results | {value for step in steps if not step.cached for value in step.reads if value in cached}
    for value, step in last_use.items():
        if value not in kept and not isinstance(value.op, p.Input):
            step.frees.append(value)


def _varies(value: Value) -> bool:
    if isinstance(value.op, p.Input):
        return not value.op.parameter
    return value.axis is not None or not value.op.cacheable


def _loop_buffers(group: Group, used: Mapping[tuple[Value, int], Value]) -> list[Value]:
    """A loop needs one for a state even if nothing else reads that."""
    loop = group.tasks[0].value
    if isinstance(loop.op, PairPass):
        return [used[loop, i] for i in range(len(loop.op.results))]
    if isinstance(loop.op, BlockLoop):
        return [used[loop, i] for i in range(len(loop.op.result_types)) if (loop, i) in used]
    if isinstance(loop.op, p.Algorithm):
        return [used[loop, i] for i in range(len(loop.op.results_of(loop))) if (loop, i) in used]
    if not isinstance(loop.op, Recurrence):
        return []
    return [used.get((loop, i)) or Value(p.Result(i), (loop,), y.type, y.origin) for i, y in loop.op.results.items()]


def _sources(group: Group) -> set[Value]:
    """The buffers that it reads."""
    first = group.tasks[0].value
    if first.op.placement is Placement.ALONE:
        return {storage(x) for x in first.op.data_inputs(first)}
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
