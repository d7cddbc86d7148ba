"""Gradients are ordinary primitives, so they can be differentiated again, unless a stated one hides what it reads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from brainc.lowering.gradients import differentiate
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Origin, Value, in_order


class GradientGraph(NamedTuple):
    """The gradients of a graph, computed from its inputs and from a seed for each of its outputs."""

    gradients: dict[str, Value]
    seeds: dict[str, Value]  # the further inputs
    names: dict[str, str]  # for each source that a gradient reaches, its key in `gradients`


def gradient_graph(
    outputs: Graph, wanted: Graph, seed_name: Callable[[str], str], taken: Collection[str]
) -> GradientGraph:
    """`taken` holds the names of the graph's inputs. There are more for each further derivative."""
    seeds = {
        seed_name(name): Value(p.Input(seed_name(name)), (), y.type, Origin(name, gradient=True))
        for name, y in outputs.items()
    }
    found = differentiate(zip(outputs.values(), seeds.values(), strict=True), wanted)
    gradients, names = {}, {}
    for source, gradient in found.items():
        if gradient is not None:
            names[source] = f"derivative {len(taken)} for {source}"
            gradients[names[source]] = gradient
    return GradientGraph(gradients, seeds, names)


def without_second_derivative(outputs: Graph, wanted: Graph) -> Value | None:
    """A value between `wanted` and the outputs whose gradient, if differentiated again, would give wrong numbers."""
    active = set(wanted.values())
    for value in in_order(outputs.values(), _gradient_inputs):
        if not active.isdisjoint(_gradient_inputs(value)):
            active.add(value)
            if found := part_without_second_derivative(value):
                return found
    return None


def part_without_second_derivative(value: Value) -> Value | None:
    """The value itself, or for a loop one in its body."""
    parts = in_order(value.op.results) if isinstance(value.op, p.Loop) else [value]
    return next(filter(_hides_a_dependence, parts), None)


def _gradient_inputs(value: Value) -> Sequence[Value]:
    if not value.dtype.is_real:
        return ()
    return value.inputs[1:] if isinstance(value.op, p.Stated) else value.inputs


def _hides_a_dependence(value: Value) -> bool:
    """A binding rule with several operands reads some that were computed with the gradient stopped, as cross-entropy
    does its softmax. A product's rule leaves out the zeros, on which its gradient depends all the same.
    """
    if isinstance(value.op, p.Stated):
        operands = value.inputs[1:]
        return value.op.binding and len(operands) > 1
    return isinstance(value.op, p.Reduce | p.ReduceRows | p.ReducePairs) and value.op.reduction == "prod"
