"""Puts the reductions over pairs into as few passes as their order allows. Each computes the pairs' values afresh."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, DType, Graph, Type, Value, in_order, storage, substitute, with_inputs
from brainc.lowering.pairs.factors import factors, leads
from brainc.lowering.pairs.heads import count_heads, is_computed_on_pairs, reads_in_place
from brainc.lowering.pairs.products import find_products, round_operands, sum_by_sequence
from brainc.lowering.pairs.softmax import peak_of
from brainc.lowering.pairs.walk import PairPass, is_reduction_of_pairs, side_of
from brainc.lowering.passes.simplify import simplify


@dataclass(eq=False)
class _Group:
    """The reductions of one pass, and the maps of them that it computes afterwards."""

    level: int  # the passes that must have run, one after another, when it ends
    reductions: list[Value] = field(default_factory=list)
    computed: dict[Value, None] = field(default_factory=dict)  # on the pairs
    finished: list[Value] = field(default_factory=list)

    @cached_property
    def heads(self) -> int:
        return count_heads(self.reductions, list(self.computed))


def pass_over_pairs(graph: Graph, for_cpu: bool) -> Graph:
    """On a CPU one pass may reduce by query and by key, and it gains nothing from half types."""
    if not any(map(is_reduction_of_pairs, in_order(graph.values()))):
        return graph
    for rewrite in (sum_by_sequence, find_products) if for_cpu else (find_products, round_operands):
        graph = rewrite(simplify(graph))
    graph = simplify(graph)
    values = in_order(graph.values())
    levels, peaks = _levels(values)
    owners = _grouped(values, levels, peaks, both_sides=for_cpu)
    _add_maps(graph, values, levels, owners)
    return _with_passes(graph, {x: group for x, group in owners.items() if _can_be_stored(x)}, peaks)


def _levels(values: Sequence[Value]) -> tuple[dict[Value, int], dict[Value, Value]]:
    """How many passes each value needs, one after another; and the sums that are found beside their peaks."""
    levels: dict[Value, int] = {}
    peaks = {}

    def level_of(value: Value) -> int:
        return levels[value] if value in levels else max(map(level_of, value.inputs), default=0)

    for value in values:
        levels[value] = level_of(value)
        if not is_reduction_of_pairs(value):
            continue
        terms = value.inputs[0]
        is_sum = side_of(value) == "query" and getattr(value.op, "reduction", "sum") == "sum"
        late = [x for x in (*factors(terms), *value.inputs[1:]) if level_of(x) == levels[value]] if is_sum else []
        if len(late) == 1 and leads(late[0], terms) and (peak := peak_of(storage(late[0]))):
            peaks[value] = peak
        else:
            levels[value] += 1
    return levels, peaks


def _grouped(
    values: Sequence[Value], levels: Mapping[Value, int], peaks: Mapping[Value, Value], both_sides: bool
) -> dict[Value, _Group]:
    """Reductions of one level share a pass if they share any work."""
    owners: dict[Value, _Group] = {}
    open_: dict[tuple[object, ...], list[_Group]] = {}
    for value in filter(is_reduction_of_pairs, values):
        below = in_order(value.inputs, lambda x: x.inputs if p.is_on_pairs(x) else ())
        group = _Group(levels[value], [], dict.fromkeys(filter(is_computed_on_pairs, below)))
        alike = open_.setdefault((group.level, value.inputs[0].axis, both_sides or side_of(value)), [])
        for other in list(alike):
            if peaks.get(value) in other.reductions or not group.computed.keys().isdisjoint(other.computed):
                alike.remove(other)
                group.reductions += other.reductions
                group.computed |= other.computed
        group.reductions.append(value)
        alike.append(group)
        owners |= dict.fromkeys(group.reductions, group)
    return owners


def _add_maps(graph: Graph, values: Sequence[Value], levels: Mapping[Value, int], owners: dict[Value, _Group]) -> None:
    """A pass also normalises its sums and rounds them, unless it would then have more of them to store."""
    users = Counter([*(x for value in values for x in set(value.inputs)), *graph.values()])
    for value in values:
        latest = [x for x in value.inputs if levels[x] == levels[value]]
        group = owners.get(latest[0]) if latest and isinstance(value.op, p.Map | p.Reshape) else None
        if group is None or any(owners.get(x) is not group for x in latest):
            continue
        is_no_larger = value.type.size == max(x.type.size for x in latest)
        replaces = all(users[x] == 1 for x in latest if x.type.size > group.heads)
        has_one_side = len({_side_in(x, owners) for x in latest}) == 1
        if is_no_larger and replaces and has_one_side and all(reads_in_place(value, x, group.heads) for x in latest):
            owners[value] = group
            group.finished.append(value)


def _side_in(value: Value, owners: Mapping[Value, _Group]) -> p.Side:
    group = owners[value]
    while not is_reduction_of_pairs(value):
        value = next(x for x in value.inputs if owners.get(x) is group)
    return side_of(value)


def _can_be_stored(value: Value) -> bool:
    return value.dtype is not DType.BOOL and not value.op.same_memory


def _is_read_in_place(value: Value, in_a_step: bool) -> bool:
    """Whether a pass computes it from other buffers, in place of reading it from one of its own."""
    op = value.op
    if p.is_cast(value) and value.dtype is not value.dtype.computed_in and not in_a_step:
        return False
    if isinstance(op, p.StaticView | p.Keys | p.Spread | p.Constant | p.Iota | p.Rows | p.Table) or p.is_cast(value):
        return True
    if in_a_step and value.axis and isinstance(op, p.Gather if value.axis == RUNNING else p.Map | p.Concat):
        return True
    scales = op == p.Map("mul") and value.axis and any(x.type.size < value.type.size for x in value.inputs)
    return bool(scales) or (isinstance(op, p.Map) and not value.dtype.is_real)


def _body(group: _Group, owners: Mapping[Value, _Group]) -> tuple[list[Value], list[Value]]:
    """The values that the pass computes, and its operands."""
    own = {*group.reductions, *group.finished}
    peaks = [y for y in group.reductions if isinstance(y.op, p.ReducePairs) and y.op.is_peak]
    in_a_step = group.reductions[0].axis == RUNNING

    def is_inside(x: Value) -> bool:
        is_shift = x.op == p.Map("maximum") and x.inputs[0] in peaks  # exponentials read it while it rises
        return x in own or is_shift or p.is_on_pairs(x) or (x not in owners and _is_read_in_place(x, in_a_step))

    values = in_order([*group.reductions, *group.finished], lambda x: x.inputs if is_inside(x) else ())
    return [x for x in values if is_inside(x)], [x for x in values if not is_inside(x)]


def _with_passes(graph: Graph, owners: Mapping[Value, _Group], peaks: Mapping[Value, Value]) -> Graph:
    bodies = {group: _body(group, owners) for group in set(owners.values())}
    values = in_order(graph.values(), lambda x: bodies[owners[x]][1] if x in owners else x.inputs)
    stored: dict[_Group, list[Value]] = {group: [] for group in bodies}
    for value in filter(owners.__contains__, values):
        stored[owners[value]].append(value)
    new: dict[Value, Value] = {}
    for value in values:
        if value not in owners:
            new[value] = with_inputs(value, (new[x] for x in value.inputs))
        elif value not in new:
            group = owners[value]
            (inside, operands), results = bodies[group], stored[group]
            op = _pass(group, inside, operands, results, peaks)
            pairing = p.pairing_of(group.reductions[0].inputs[0])
            axes = dict.fromkeys([pairing.queries, pairing.keys, *(x.axis for x in inside if isinstance(x.op, p.Rows))])
            rows = [Value(p.Rows(), (), Type((), DType.INDEX, axis)) for axis in axes]
            whole = Value(op, (*(new[x] for x in operands), *rows), value.type, results[-1].origin)
            new |= {y: Value(p.Result(i), (whole,), y.type, y.origin) for i, y in enumerate(results)}
    return {name: new[value] for name, value in graph.items()}


def _pass(
    group: _Group, inside: list[Value], operands: list[Value], results: list[Value], peaks: Mapping[Value, Value]
) -> PairPass:
    stand_ins = {x: Value(p.Input(f"operand {i}"), (), x.type, x.origin) for i, x in enumerate(operands)}
    new = dict(zip(inside, substitute({str(i): x for i, x in enumerate(inside)}, stand_ins).values(), strict=True))
    online = {new[total]: new[peaks[total]] for total in group.reductions if total in peaks}
    return PairPass(group.heads, tuple(new[y] for y in results), tuple(stand_ins.values()), online)
