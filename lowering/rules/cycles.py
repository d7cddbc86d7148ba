"""Lowers a strongly connected component of the node graph to one loop."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.axes import is_pairs
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Origin, Type, Value, label
from brainc.lowering.loops.building import State, recur
from brainc.lowering.rules.context import Context, shape_of
from brainc.lowering.rules.delays import DELAYS, carry_over, delay_of, initial_state


def lower_cycle(
    context: Context, cycle: Sequence[Node], used: Collection[Node], lower_node: Callable[[Node], None]
) -> None:
    """`used` holds the nodes whose values are wanted outside their own cycle."""
    delays = [node for node in cycle if node.op.name in DELAYS]
    axis = next(filter(None, map(context.axis, [*delays, *cycle])), None)
    if axis is None:
        raise error(f"the recurrence through `{delays[0].name}` has no input to take its steps from", delays[0].span)
    # Where a cycle's nodes lie on several axes, those must have equal lengths. That is checked on the way out.
    context.loop_axes = {node: axis for node in cycle if not is_pairs(node.type.axis)}
    states = [State(Type(shape_of(d), context.real, axis), delay_of(d), initial_state(context, d)) for d in delays]
    wanted = [node for node in cycle if node in used]

    def step(previous: list[Value]) -> list[Value]:
        for delay, value in zip(delays, previous, strict=True):
            context.values[delay] = label(value, Origin(delay.name, delay.span))
        for node in cycle:
            if node.op.name not in DELAYS:
                lower_node(node)
        news = [b.reshape(context.dense(delay.inputs[0]), shape_of(delay)) for delay in delays]
        return [*news, *map(context.dense, wanted)]

    results = recur(states, step)
    for delay, sequence in zip(delays, results, strict=False):
        carry_over(context, delay, sequence)
    context.loop_axes = {}
    for node in cycle:
        del context.values[node]
    for node, value in zip(wanted, results[len(delays) :], strict=True):
        value = sequences.onto(value, context.axis(node), context.mismatch(node, delays[0], node))
        context.values[node] = label(value, Origin(node.name, node.span))
