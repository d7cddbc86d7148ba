"""Keeps the rows of a `Where`'s axis waiting for that `Where`, while passes rewrite the graph.

An axis remembers its `Compact` as it was first built, so `Rows` that a pass makes would bring that back into the graph,
with all that it was computed from. Hence `simplify` gives `Rows` no input, and they are linked again here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Primitive, Value, in_order, with_inputs
from brainc.lowering.ir.verify import verify_if_asked

Pass = Callable[[Graph], Graph]


class Rewriting:
    """A graph between passes: its outputs, and beside them its `Compact`s, which no output may lead to just now."""

    def __init__(self, graph: Graph) -> None:
        self._outputs = dict(graph)
        self._compacts = [value for value in in_order(graph.values()) if isinstance(value.op, p.Compact)]

    def apply(self, name: str, one_pass: Pass) -> None:
        roots = [*self._outputs.values(), *self._compacts]
        new = one_pass({str(number): root for number, root in enumerate(roots)})
        verify_if_asked(new, name)
        roots = [new[str(number)] for number in range(len(roots))]
        self._outputs = dict(zip(self._outputs, roots, strict=False))
        self._compacts = roots[len(self._outputs) :]

    def linked(self) -> dict[str, Value]:
        """The outputs. After `simplify`, rows whose `Compact` is elsewhere, as in a backward pass, wait for nothing."""
        if not self._compacts:
            return self._outputs
        compacts: dict[Primitive, Value] = {compact.op: compact for compact in self._compacts}

        def inputs_of(value: Value) -> Sequence[Value]:
            first_built = value.axis.made_by if isinstance(value.op, p.Rows) and value.axis else None
            return [compacts[first_built.op]] if first_built and first_built.op in compacts else value.inputs

        linked: dict[Value, Value] = {}
        for value in in_order(self._outputs.values(), inputs_of):
            linked[value] = with_inputs(value, (linked[x] for x in inputs_of(value)))
        return {name: linked[value] for name, value in self._outputs.items()}
