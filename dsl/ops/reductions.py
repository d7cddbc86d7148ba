"""Reductions, and the softmax family that is made of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import suggest
from brainc.dsl.network.graph import Axes, Coordinates, Field, Node, Op
from brainc.dsl.network.types import PER_SEQUENCE, Type
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, SameShape, Synonym, aligned, require_dynamic, static_axis
from brainc.dsl.ops.kinds import signature

_WORDS = {"all": -1.0, "sequence": -2.0, "batch": -3.0}
_REDUCTIONS = ("Sum", "Mean", "LogSum", "Min", "Max", "Prod", "Argmin", "Argmax", "Plus")  # the last is an old Sum


def _reduced_axes(value: Any) -> str | tuple[int, ...]:
    """One of `_WORDS`, "across", "static", or axes that count from 1."""
    if isinstance(value, tuple):
        return tuple(sorted(set(kinds.several(kinds.axis_number)(value)))) or "static"
    if isinstance(value, float) and value >= 0:
        return (kinds.axis_number(value),) if value else "static"
    if value == "across":
        return "across"
    for word, number in _WORDS.items():
        if value in (word, number):
            return word
    help = suggest(value, [*_WORDS, "across"]) if isinstance(value, str) else ""
    raise kinds.Unsuitable("an axis that counts from 1, an array of such, 'all', 'sequence', 'batch' or 'across'", help)


class ReduceElements(Op):
    fields = signature(
        reductionOp=Field(kinds.choice(*_REDUCTIONS)),
        axis=Field(_reduced_axes, "static"),
        keepDimensions=Field(kinds.optional(kinds.flag), None),
    )

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), given, keep = node.inputs, node.options["axis"], node.options["keepDimensions"]
        reduced, over = tuple(range(len(x.type.shape))), None
        axis = x.type.axis
        if isinstance(given, tuple):
            reduced, keep = tuple(static_axis(x, number) for number in given), keep is not False
        elif given in ("sequence", "batch"):
            require_dynamic(x)
            reduced, over = (), given
        elif given == "across":
            if not (x.type.axis and x.type.axis.pairing):
                help = "`Across (x, like)` gives all of x's sequence for each step of `like`; or use `axis='sequence'`"
                raise Fault(
                    f"cannot reduce across `{x.describe()}`, which is not on pairs", x, help=help, about_axes=True
                )
            reduced, over, axis = (), given, x.type.axis.pairing.queries
        elif given == "all" and x.type.axis is not None:
            over = "batch"
        reduction = node.options["reductionOp"].lower().replace("plus", "sum")
        node.attrs = {"reduction": reduction, "axes": reduced, "over": over}
        shape = tuple(1 if i in reduced else size for i, size in enumerate(x.type.shape) if keep or i not in reduced)
        return Type(shape or (1,), {None: axis, "across": axis, "sequence": PER_SEQUENCE, "batch": None}[over])

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        return () if {0, 1}.intersection(node.attrs["axes"]) else aligned(node, node.inputs)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs if node.options["axis"] in _WORDS else ()


class Softmax(SameShape):
    fields = signature(axis=Field(kinds.optional(kinds.whole(0, limits.RANK)), None, own=True))

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), axis = node.inputs, node.options["axis"]
        node.attrs = {"axes": (static_axis(x, axis),) if axis else tuple(range(len(x.type.shape)))}
        return Type(x.type.shape, x.type.axis)


_REDUCE = ReduceElements("ReduceElements")

OPS = (
    _REDUCE,
    Synonym("SumElements", _REDUCE, reductionOp="Sum", axis="all", keepDimensions=None),
    Synonym("SumColumnElements", _REDUCE, reductionOp="Sum", axis="static", keepDimensions=None),
    *(Softmax(name) for name in ("Softmax", "LogSoftmax", "Hardmax")),
)
