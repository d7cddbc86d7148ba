"""The type of a node, and its shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Shape = tuple[int, ...]  # in BrainScript's order: the first axis varies fastest


@dataclass(frozen=True)
class NamedAxis:
    """A dynamic axis. Its name is unique in a network, and made of the user's own names."""

    name: str
    pairing: Pairing | None = None  # if it is a pair axis


@dataclass(frozen=True)
class Pairing:
    """Which steps of the `keys` axis `Across` pairs with each step of the `queries` axis."""

    queries: NamedAxis
    keys: NamedAxis
    causal: bool
    window: int


DEFAULT_AXIS = NamedAxis("*")  # of inputs that name no `dynamicAxis`
PER_SEQUENCE = NamedAxis("per sequence")  # one sample for each sequence; broadcasts along any other axis


@dataclass(frozen=True)
class Type:
    """A sample's shape in BrainScript order (the first axis varies fastest), and where the samples lie."""

    shape: Shape
    axis: NamedAxis | None = None
    sparse: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def swaps(order: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The pairs of axes to exchange in turn, so that axis i of the result is axis `order[i]` of the input."""
    now = list(range(len(order)))
    for place, axis in enumerate(order):
        if (other := now.index(axis)) != place:
            now[place], now[other] = now[other], now[place]
            yield place, other


def show_shape(shape: Shape) -> str:
    return "[" + " x ".join(map(str, shape)) + "]"


def show_type(type: Type) -> str:
    where = {None: "", DEFAULT_AXIS: " per sample", PER_SEQUENCE: " per sequence"}
    if type.axis is None or type.axis in where:
        axis = where[type.axis]
    else:
        axis = f" per {'pair' if type.axis.pairing else 'sample'} of {type.axis.name}"
    return ("sparse " if type.sparse else "") + show_shape(type.shape) + axis
