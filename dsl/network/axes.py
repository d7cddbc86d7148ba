"""Telling the kinds of dynamic axis apart."""

from __future__ import annotations

from collections.abc import Iterable

from brainc.dsl.network.types import DEFAULT_AXIS, PER_SEQUENCE, NamedAxis

REDUCE_PAIRS = "reduce it over the other sequence first, as in `ReduceSum (x, axis='across')`"


def is_pairs(axis: NamedAxis | None) -> bool:
    return axis is not None and axis.pairing is not None


def is_sequence(axis: NamedAxis | None) -> bool:
    return axis is not None and axis != PER_SEQUENCE


def widest(axes: Iterable[NamedAxis | None]) -> NamedAxis | None:
    """The first pair axis; else the first sequence axis; else PER_SEQUENCE if that is among them; else None."""
    return max(axes, key=lambda axis: (is_pairs(axis), is_sequence(axis), axis is not None), default=None)


def show_axis(axis: NamedAxis | None) -> str:
    if axis is None:
        return "no dynamic axis"
    if axis == PER_SEQUENCE:
        return "one sample per sequence"
    if axis.pairing:
        return f"the pair axis `{axis.name}`"
    return "the default axis" if axis == DEFAULT_AXIS else f"the axis `{axis.name}`"
