"""Finds out, for each dimension of each value of a step, which of the state's dimensions it is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Type, Value, between

Names = tuple[int | None, ...]  # for each dimension of a value, the state's; None where its size is 1


class Unsuited(Exception):
    """The loop cannot keep its state to itself, and so gets one of the strategies that store it."""


def long_dims(value: Value) -> list[int]:
    return [d for d, size in enumerate(value.shape) if size > 1]


def is_followed(value: Value) -> bool:
    """Whether it is a map, or a view that keeps each dimension whole."""
    op = value.op
    if isinstance(op, p.Reshape):
        ours, theirs = ([size for size in x.shape if size > 1] for x in (value, value.inputs[0]))
        return ours == theirs
    if isinstance(op, p.Stated):
        return all(x.shape == value.shape for x in value.inputs) and _has_elementwise_rule(value)
    return isinstance(op, p.Map | p.Broadcast | p.Transpose)


def _has_elementwise_rule(stated: Value) -> bool:
    dy = Value(p.Input("gradient"), (), Type(stated.shape, stated.dtype, stated.axis))
    sources = {dy, stated, *stated.inputs}
    made = between(sources, filter(None, stated.op.gradient(dy, stated))) - sources
    return all(isinstance(value.op, p.Map) for value in made)


def matching_dims(value: Value, x: Value) -> dict[int, int]:
    """For each long dimension of an input that the value keeps, the value's."""
    op = value.op
    if isinstance(op, p.Reshape):
        return dict(zip(long_dims(x), long_dims(value), strict=True))
    if isinstance(op, p.Transpose):
        return {d: op.order.index(d) for d in long_dims(x)}
    if isinstance(op, p.Reduce):
        kept = [d for d in range(len(x.shape)) if d not in op.dims]
        return {d: kept.index(d) for d in long_dims(x) if d in kept}
    return {d: d + len(value.shape) - len(x.shape) for d in long_dims(x)}


def names_of_input(value: Value, names: Names, x: Value) -> Names:
    """Of an input that the value does not reduce."""
    matching = matching_dims(value, x)
    return tuple(names[matching[d]] if d in matching else None for d in range(len(x.shape)))


def name_dimensions(
    state: Value, inside: Collection[Value], alike: Iterable[tuple[Value, Value]]
) -> dict[Value, Names]:
    """For the values `inside` a step, which follow from its states. Those of a pair that is `alike` have one shape."""
    links: dict[tuple[Value, int], list[tuple[Value, int]]] = defaultdict(list)
    pairs = [(value, x) for value in inside for x in value.inputs if x in inside]
    matches = [(value, x, matching_dims(value, x)) for value, x in pairs]
    for value, x, matching in (*matches, *((y, x, {d: d for d in long_dims(x)}) for y, x in alike)):
        for theirs, ours in matching.items():
            links[x, theirs].append((value, ours))
            links[value, ours].append((x, theirs))
    found: dict[tuple[Value, int], int] = {}
    for name in long_dims(state):
        stack = [(state, name)]
        while stack:
            if (place := stack.pop()) not in found:
                found[place] = name
                stack += links[place]
            elif found[place] != name:
                raise Unsuited
    names = {value: tuple(found.get((value, d)) for d in range(len(value.shape))) for value in inside}
    if any(len(set(names[value]) - {None}) != len(long_dims(value)) for value in inside):
        raise Unsuited
    return names
