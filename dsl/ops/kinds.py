"""The kinds of value that an operation's record can hold. A kind checks a value and makes a Python value of it.

A kind is given a float, bool, str, node, record or function, or a flat tuple of those for an array.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import suggest
from brainc.dsl.network.graph import Field, Node
from brainc.dsl.network.types import Shape
from brainc.dsl.values import is_whole

Kind = Callable[[Any], Any]


def signature(**fields: Field) -> Mapping[str, Field]:
    return MappingProxyType(fields)


class Unsuitable(Exception):
    """A value is not of the kind. `wanted` says what is, as in "a whole number"."""

    def __init__(self, wanted: str, help: str = "") -> None:
        super().__init__(wanted)
        self.wanted = wanted
        self.help = help
        self.item: int | None = None  # of an array, the one at fault


def _of_type(wanted: str, *types: type) -> Kind:
    def check(value: Any) -> Any:
        if not isinstance(value, types):
            raise Unsuitable(wanted)
        return value

    return check


number = _of_type("a number", float)
text = _of_type("a string", str)
flag = _of_type("`true` or `false`", bool)
number_or_text = _of_type("a number", float, str)


def whole(least: int | None = None, most: int | None = None) -> Kind:
    def check(value: Any) -> int:
        if is_whole(value) and (least is None or value >= least) and (most is None or value <= most):
            return int(value)
        bounds = "" if least is None else f" of at least {least}" if most is None else f" from {least} to {most}"
        help = "`/` does not round; `IntDiv (a, b)` does" if isinstance(value, float) and value % 1 > 0 else ""
        if isinstance(value, Node):
            help = (
                "`Floor`, `Sqrt` and their like make nodes even of numbers; compute sizes with operators and `IntDiv`"
            )
        raise Unsuitable(f"a whole number{bounds}", help)

    return check


def choice(*words: str) -> Kind:
    def check(value: Any) -> str:
        if isinstance(value, str) and value in words:
            return value
        help = suggest(value, filter(None, words)) if isinstance(value, str) else ""
        raise Unsuitable("one of " + ", ".join(repr(word) for word in words if word), help)

    return check


def several(kind: Kind) -> Kind:
    """An array of `kind`; a single value counts as an array of one."""

    def check(value: Any) -> tuple[Any, ...]:
        results = []
        for index, item in enumerate(value if isinstance(value, tuple) else (value,)):
            try:
                results.append(kind(item))
            except Unsuitable as fault:
                fault.item = index
                raise
        return tuple(results)

    return check


def optional(kind: Kind) -> Kind:
    """`kind`, or BrainScript's `None`, which is an empty array."""
    return lambda value: None if value == () else kind(value)


def shape(value: Any) -> Shape:
    """Dimensions, of which a 0 is still to be inferred."""
    dimensions: Shape = several(whole(0))(value)
    if not 1 <= len(dimensions) <= limits.RANK:
        raise Unsuitable(f"1 to {limits.RANK} dimensions")
    return dimensions


axis_number = whole(1, limits.RANK)
