"""Matrix and tensor products."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate
from operator import mul

from brainc.dsl import limits
from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, is_known, padded
from brainc.dsl.ops.kinds import signature


def _filled(partial: Shape, like: Shape) -> Shape:
    return tuple(size or (like[i] if i < len(like) else 0) for i, size in enumerate(partial))


def _flattened_axes(a: Shape, b: Shape, output_rank: int) -> int:
    """For an old-style matrix, whose second dimension is the product of several of B's, their number; else 0."""
    products = list(accumulate(b, mul))
    if len(a) != 2 or output_rank != 1 or a[1] == b[0] or a[1] not in products:
        return 0
    return len(b) if products[-1] == a[1] else products.index(a[1]) + 1


class Times(Op):
    """A's first `outputRank` axes are kept, its others contract with B's first, and B's others follow."""

    arity = (2, 2)
    fields = signature(
        outputRank=Field(kinds.whole(0, limits.RANK), 1),
        inferInputRankToMap=Field(kinds.whole(-1, limits.RANK), -1),
    )

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        (a, b), rank, mapped = node.inputs, node.options["outputRank"], node.options["inferInputRankToMap"]
        kept, inner = a.type.shape[:rank], a.type.shape[rank:]
        if not is_known(b.type):
            if is_known(a.type) and (shape := _filled(b.type.shape, inner)) != b.type.shape:
                yield b, shape
        elif is_known(a.type):
            if count := _flattened_axes(a.type.shape, b.type.shape, rank):
                yield a, kept + b.type.shape[:count]
        elif all(kept):
            if mapped >= len(b.type.shape):
                raise Fault(f"cannot leave {mapped} axes of {show_shape(b.type.shape)} out of the product", b)
            if mapped >= 0 and inner[-1] == 0:
                inner += (0,) * (len(b.type.shape) - mapped - len(inner))
            yield a, kept + _filled(inner, padded(b.type.shape, len(inner)))

    def infer(self, node: Node, axes: Axes) -> Type:
        (a, b), rank = node.inputs, node.options["outputRank"]
        left, right = a.type.shape, b.type.shape
        if rank > len(left):
            raise Fault(f"cannot keep {rank} axes of {show_shape(left)}", a, help="`outputRank` is too large")
        inner = left[rank:]
        contracted = _flattened_axes(left, right, rank)
        if not contracted:
            for axis, (size, other) in enumerate(zip(inner, padded(right, len(inner)), strict=False)):
                if size != other:
                    raise _misfit(a, b, f"the {size} on axis {rank + axis + 1} does not fit the {other}", rank)
            contracted = min(len(inner), len(right))
        node.attrs = {"outputRank": rank, "contracted": contracted}
        return Type(left[:rank] + right[contracted:] or (1,), axes.meet(node, a, b))

    def estimate(self, node: Node) -> Shape:
        (a, b), rank = node.inputs, node.options["outputRank"]
        mapped = node.options["inferInputRankToMap"]
        if not a.type.shape or not is_known(b.type):
            return a.type.shape[:rank]
        contracted = len(a.type.shape) - rank
        if mapped >= 0 and a.type.shape[-1] == 0:
            contracted = max(contracted, len(b.type.shape) - mapped)
        return a.type.shape[:rank] + b.type.shape[contracted:]


def _misfit(a: Node, b: Node, reason: str, rank: int) -> Fault:
    left, right, help = a.type.shape, b.type.shape, ""
    if left == right or a.type.size == 1 or b.type.size == 1:
        help = "`*` is the matrix product; the elementwise one is `.*`"
    elif len(left) == 2 and rank == 1 and left[0] == right[0]:
        help = "a matrix is (outputs : inputs); for one stored the other way round, use `TransposeTimes`"
    elif len(left) == 2 and rank == 1:
        sizes = " or ".join(map(str, dict.fromkeys(accumulate(right, mul))))
        help = f"the matrix's second dimension must be {sizes}"
        if not a.inputs:
            help += "; a 0 has it inferred"
    return Fault(f"cannot multiply {show_shape(left)} by {show_shape(right)}: {reason}", a, b, help=help)


class TransposeTimes(Op):
    arity = (2, 2)

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        for operand, other in (node.inputs, node.inputs[::-1]):
            if operand.type.shape[0] == 0 and other.type.shape[0]:
                yield operand, other.type.shape[:1] + operand.type.shape[1:]

    def infer(self, node: Node, axes: Axes) -> Type:
        a, b = node.inputs
        left, right = a.type.shape, b.type.shape
        if len(left) > 2:
            raise Fault(f"can transpose a vector or a matrix, not {show_shape(left)}", a)
        if left[0] != right[0]:
            raise _misfit(a, b, f"their first axes differ, {left[0]} against {right[0]}", 0)
        return Type((math.prod(left[1:]), *right[1:]), axes.meet(node, a, b))

    def estimate(self, node: Node) -> Shape:
        left = node.inputs[0].type.shape
        return (math.prod(left[1:]),) if left else ()


class KhatriRaoProduct(Op):
    arity = (2, 2)

    def infer(self, node: Node, axes: Axes) -> Type:
        a, b = node.inputs
        return Type((a.type.size * b.type.size,), axes.meet(node, a, b))


OPS = (Times("Times"), TransposeTimes("TransposeTimes"), KhatriRaoProduct("KhatriRaoProduct"))
