"""`PastValue` and `FutureValue`, and the state that a `PastValue` carries from one piece of a stream to the next."""

from __future__ import annotations

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Value
from brainc.lowering.rules.carried import carried, carry
from brainc.lowering.rules.context import Context, Lowered, lowers, shape_of
from brainc.lowering.sparse import Sparse

DELAYS = ("PastValue", "FutureValue")


def delay_of(node: Node) -> int:
    return node.attrs["timeStep"] * (1 if node.op.name == "PastValue" else -1)


def _declared_initial(context: Context, node: Node) -> Value:
    if len(node.inputs) == 1:
        return b.constant(node.attrs["defaultHiddenActivation"], context.real)
    initial = context.dense(node.inputs[1])
    initial = b.reshape(initial, initial.shape[-len(node.type.shape) :])  # it may have further axes of size 1
    if initial.axis is None:
        return initial
    complaint = Diagnostic(
        f"the initial state of `{node.name}`, `{node.inputs[1].name}`, must have one sample in each sequence",
        node.span,
        help="take one with `BS.Sequences.Last`",
    )
    return sequences.onto(initial, PER_SEQUENCE, complaint)


def initial_state(context: Context, node: Node) -> Value:
    """What a delay gives where the minibatch has no step to read."""
    initial, axis, delay = _declared_initial(context, node), context.axis(node), delay_of(node)
    if not context.mode.streaming or axis is None:
        return initial
    history, steps = carried(context, node)
    if delay == 1:
        return b.where(b.gt(steps, 0), b.reshape(history, shape_of(node)), initial)
    time = b.time(axis)
    earlier = b.gather(history, b.table("sequence", axis), b.where(b.lt(time, delay), time, -1), holes=True)
    return b.where(b.ge(b.add(steps, time), delay), earlier, initial)


def carry_over(context: Context, node: Node, x: Value) -> None:
    """Notes what the next piece of a stream needs of the delay's input."""
    if not context.mode.streaming:
        return
    axis, delay = sequences.axis_of(x), delay_of(node)
    history, steps = carried(context, node)
    lengths, latest = b.lengths(axis), []
    for slot in range(delay):
        new = b.ge(lengths, delay - slot)
        row = b.where(new, b.sub(b.table("end", axis), delay - slot), -1)
        old = b.gather(history, b.rows(PER_SEQUENCE), b.where(new, -1, b.add(lengths, slot)), holes=True)
        latest.append(b.reshape(b.where(new, b.gather(x, row, holes=True), old), (1, *x.shape)))
    carry(context, node, b.concat(latest, 0), b.add(steps, lengths))


@lowers(*DELAYS)
def _delay(context: Context, node: Node) -> Lowered:
    source, initial, axis = context.values[node.inputs[0]], initial_state(context, node), context.axis(node)
    zero = isinstance(initial.op, p.Constant) and initial.op.value == 0

    def delay(x: Value, start: Value | None) -> Value:
        return sequences.shift(b.spread(x, axis), delay_of(node), start)

    if isinstance(source, Sparse) and not context.mode.streaming:
        sample = b.broadcast(initial, shape_of(node))
        return source.moved(lambda x, linear: delay(x, None if zero else linear(sample)), axis)
    x = b.spread(context.dense(node.inputs[0]), axis)
    carry_over(context, node, x)
    return delay(x, None if zero else initial)
