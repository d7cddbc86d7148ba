"""Checks each value of a graph against the type rule of its primitive."""

from __future__ import annotations

import os
from functools import lru_cache

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Graph, Shape, Type, Value, in_order
from brainc.lowering.ir.indices import stays_below, variable
from brainc.lowering.ir.text import equation, names_of


def verify(graph: Graph, stage: str = "") -> None:
    """Raises `IllTyped` with the first equation that is wrong. `stage` says what made the graph."""
    values = in_order(graph.values())
    for value in values:
        try:
            _check(value)
        except (p.IllTyped, ValueError, IndexError) as fault:  # the last two: too few operands, or dimensions
            names = names_of(values)
            operands = [f"  {names[x]}: {x.type}" for x in value.inputs]
            headline = f"ill-typed graph{f' after {stage}' if stage else ''}: {fault}"
            raise p.IllTyped("\n".join([headline, *operands, f"  {equation(value, names)}"])) from fault
        if body := value.op.body():
            verify(body, stage)


def verify_if_asked(graph: Graph, stage: str) -> None:
    """The tests ask for it everywhere."""
    if os.environ.get("BRAINC_VERIFY") == "1":
        verify(graph, stage)


def _check(value: Value) -> None:
    if not isinstance(value.op, p.Result):
        p.require(not any(isinstance(x.op, p.SeveralResults) for x in value.inputs), "only `Result` may read a loop")
    expected = value.op.expected_type(value)
    if value.type != expected:
        raise p.IllTyped(f"the result must be {expected}")
    if isinstance(value.op, p.StaticView) and value.type.size:
        in_bounds = _reads_in_bounds(value.op, value.inputs[0].shape, value.shape)
        p.require(in_bounds, "a view's index must be a sum of non-negative terms, and stay within its source")


@lru_cache(maxsize=4096)
def _reads_in_bounds(op: p.StaticView, source: Shape, shape: Shape) -> bool:
    x = Value(p.Input("source"), (), Type(source, DType.FLOAT))
    index = tuple(variable(f"dimension {d}", size) for d, size in enumerate(shape))
    read = op.source_index(Value(op, (x,), Type(shape, DType.FLOAT)), index)
    return len(read) == len(source) and all(map(stays_below, read, source))
