"""Keeps the rows of a `Where`'s axis waiting for that `Where`, while passes rewrite the graph.

An axis remembers its `Compact` as it was first built, so `Rows` that a pass makes would bring that back into the graph,
with all that it was computed from. Hence `simplify` gives `Rows` no input, and they are linked again here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Op, Value, in_order, with_inputs


def rewritten(graph: Graph, passes: Callable[[Graph], Graph]) -> dict[str, Value]:
    """`passes` must simplify. Rows whose `Compact` is not in the graph, as in a backward pass, wait for nothing."""
    compacts = {f"\0{v.op.axis.name}": v for v in in_order(graph.values()) if isinstance(v.op, p.Compact)}
    new = passes({**graph, **compacts})
    makers: dict[Op, Value] = {new[name].op: new[name] for name in compacts}

    def inputs_of(value: Value) -> Sequence[Value]:
        first_built = value.axis.made_by if isinstance(value.op, p.Rows) and value.axis else None
        return [makers[first_built.op]] if first_built and first_built.op in makers else value.inputs

    linked: dict[Value, Value] = {}
    for value in in_order((new[name] for name in graph), inputs_of):
        linked[value] = with_inputs(value, (linked[x] for x in inputs_of(value)))
    return {name: linked[new[name]] for name in graph}
