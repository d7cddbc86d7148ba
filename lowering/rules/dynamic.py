"""Operations along dynamic axes: selecting, gathering and scattering samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.axes import is_pairs
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Axis, Value
from brainc.lowering.rules.carried import numbers_steps, steps_so_far
from brainc.lowering.rules.context import Context, Lowered, lowers
from brainc.lowering.sequences import axis_of
from brainc.lowering.sparse import Sparse


def _axis(context: Context, node: Node) -> Axis:
    axis = context.axis(node)
    assert axis is not None, f"{node.name} has no dynamic axis"
    return axis


def _moved(context: Context, node: Node, source: Node, move: Callable[[Value], Value]) -> Lowered:
    value = context.values[source]
    return value.moved(lambda x, _: move(x), context.axis(node)) if isinstance(value, Sparse) else move(value)


def _bad_index(node: Node, index: Node, allowed: str) -> Diagnostic:
    return Diagnostic(
        f"`{node.name}` was given an index that is out of range",
        node.span,
        help=f"every value of `{index.name}` must be at least 0 and less than {allowed}",
    )


@lowers("Where")
def _where(context: Context, node: Node) -> Value:
    assert node.type.axis is not None
    name = node.type.axis.name
    if name not in context.selections:
        complaint = Diagnostic(
            f"`{node.name}` would make too many samples",
            node.span,
            help="a weight says how often to repeat a sample; to select samples, compare first, as in `w > 0`",
        )
        context.selections[name] = sequences.where(context.dense(node.inputs[0]), name, complaint)
        context.axes[name] = axis_of(context.selections[name].index)
    runs = context.selections[name]
    return b.cast(b.sub(runs.index, b.table("start", axis_of(runs.low))), context.real)


@lowers("PackedIndex")
def _packed_index(context: Context, node: Node) -> Value:
    layout, steps = node.inputs
    axis = _axis(context, layout)
    if steps.op.name == "Where" and context.axis(steps.inputs[0]) == axis:
        context.runs[node] = context.selections[_axis(context, steps).name]
        return b.cast(context.runs[node].index, context.real)
    complaint = _bad_index(node, steps, f"the length of the same sequence of `{layout.name}`")
    step = sequences.checked_index(b.reshape(context.index(steps), ()), b.lengths(axis), complaint)
    return b.cast(b.where(b.ge(step, 0), b.add(step, b.table("start", axis)), -1), context.real)


def _positions(context: Context, node: Node, index: Node, target: Node) -> Value:
    """The rows of `target` that `index` names."""
    complaint = _bad_index(node, index, f"the number of samples of `{target.name}` in the minibatch")
    count = b.table("count", _axis(context, target))
    return sequences.checked_index(b.reshape(context.index(index), ()), count, complaint)


def _packed_for(index: Node, otherwise: Node) -> Node:
    """The node whose layout an index refers to."""
    return index.inputs[0] if index.op.name == "PackedIndex" else otherwise


@lowers("GatherPacked")
def _gather(context: Context, node: Node) -> Lowered:
    index, source = node.inputs
    if source.type.axis is None:
        table = context.dense(source)
        complaint = _bad_index(node, index, f"{table.shape[0]}, the size of the last axis of `{source.name}`")
        slot = sequences.checked_index(context.index(index), table.shape[0], complaint)
        return b.gather(table, slot=slot, holes=True)
    layout = _packed_for(index, source)
    axis, mismatch = context.axis(layout), context.mismatch(node, source, layout)
    if runs := context.runs.get(index):
        return _moved(context, node, source, lambda x: runs.repeat(sequences.onto(x, axis, mismatch)))
    rows = _positions(context, node, index, layout)
    return _moved(context, node, source, lambda x: b.gather(sequences.onto(x, axis, mismatch), rows, holes=True))


@lowers("ScatterPacked")
def _scatter(context: Context, node: Node) -> Lowered:
    like, index, source = node.inputs
    layout = _packed_for(index, like)
    runs = context.runs.get(index)
    rows = runs.index if runs else _positions(context, node, index, layout)
    to_index, to_result = context.mismatch(node, source, index), context.mismatch(node, layout, like)

    def scatter(x: Value) -> Value:
        x = sequences.onto(x, rows.axis, to_index)
        result = runs.sum(x) if runs else b.scatter(x, replace(x.type, axis=context.axis(layout)), rows, holes=True)
        return sequences.onto(result, context.axis(node), to_result)

    return _moved(context, node, source, scatter)


@lowers("TimeSlice")
def _time_slice(context: Context, node: Node) -> Lowered:
    assert node.type.axis is not None
    parent, window = _axis(context, node.inputs[0]), (node.attrs["begin"], node.attrs["end"])
    if node.type.axis.name == parent.name:
        return context.values[node.inputs[0]]
    axis = context.axes.setdefault(
        node.type.axis.name, Axis(node.type.axis.name, parent, window, made_by=parent.made_by)
    )
    return _moved(context, node, node.inputs[0], lambda x: sequences.time_slice(x, axis))


@lowers("SequenceFirst", "SequenceLast")
def _end(context: Context, node: Node) -> Lowered:
    last = node.op.name == "SequenceLast"
    return _moved(context, node, node.inputs[0], lambda x: sequences.end_of_sequence(x, last=last))


@lowers("ReconcileDynamicAxis")
def _reconcile(context: Context, node: Node) -> Lowered:
    data, layout = node.inputs
    if numbers_steps(node):  # the layout says it all, so its `Where` need not run
        axis = _axis(context, node)
        time = b.time(axis)
        if context.mode.streaming:
            time = b.add(b.sub(steps_so_far(context, node, axis), b.lengths(axis)), time)
        return b.cast(time, context.real)
    mismatch = context.mismatch(node, data, layout)
    if is_pairs(node.type.axis):
        return context.operand(node, 0)
    return _moved(context, node, data, lambda x: sequences.reconcile(x, context.axis(node), mismatch))
