"""Puts off the products that end a step, as they do in a backward loop, until the next step begins.

A product needs its whole operand, which many programs write. At the start of a launch that has been done, so one launch
can take the product and then the rest of the cell, like a forward step.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, between, depending_on, in_order
from brainc.lowering.loops.building import initials_and_operands, replace_all
from brainc.lowering.loops.gates import is_cell_product

_CAN_WAIT = (p.MatMul, p.Map, p.StaticView, p.Concat, p.Stated)  # they have no effect, whatever they are given


@dataclass(frozen=True)
class Rotation:
    """What a step leaves to a later one. By default, nothing."""

    results: tuple[Value, ...]  # the body's, followed by any more that are `handed_on`
    late: frozenset[int] = frozenset()  # the results that are put off, and so get no buffer
    handed_on: frozenset[int] = frozenset()  # the results that they are computed from

    def afterwards(self, loop: Value, recurrence: Value) -> dict[int, Value]:
        """The late results for all steps at once, for what needs them outside the loop."""
        assert isinstance(loop.op, p.Loop)
        actual = dict(zip(loop.op.operands, initials_and_operands(loop)[1], strict=True))
        actual |= {x: loop.inputs[-1] for x in in_order(self.results) if isinstance(x.op, p.Rows)}
        for i in self.handed_on:
            y = self.results[i]
            actual[y] = Value(p.Result(i), (recurrence,), y.type, y.origin)
        return dict(zip(self.late, replace_all([self.results[i] for i in self.late], actual), strict=True))


def rotation_of(loop: Value, used: Collection[int]) -> Rotation:
    """A result that is `used` outside may be put off only in a gradient: computed again, it would round otherwise."""
    op = loop.op
    assert isinstance(op, p.Loop)
    values, inside = in_order(op.results), between([tap.previous for tap in op.taps], op.results)
    products = [value for value in values if value in inside and is_cell_product(value)]
    before_products = set(in_order(product.inputs[0] for product in products))
    tail = depending_on(values, (set(products) - before_products).__contains__)
    late = frozenset(i for i, y in enumerate(op.results) if y in tail)
    is_gradient = loop.origin is not None and loop.origin.gradient
    if not all(isinstance(value.op, _CAN_WAIT) for value in tail) or not (is_gradient or late.isdisjoint(used)):
        return Rotation(op.results)

    def is_computed_late(value: Value) -> bool:
        never_stored = value.op.same_memory or isinstance(value.op, p.StaticView) or value.dtype is DType.BOOL
        return value in tail or (value in inside and never_stored)

    needed = in_order((op.results[i] for i in late), lambda v: v.op.data_inputs(v) if is_computed_late(v) else ())
    handed_on = [value for value in needed if value in inside and not is_computed_late(value)]
    results = (*op.results, *(value for value in handed_on if value not in op.results))
    return Rotation(results, late, frozenset(map(results.index, handed_on)))
