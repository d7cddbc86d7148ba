"""Operations that move samples along a dynamic axis, or from one to another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from brainc.dsl.diagnostics.errors import Label
from brainc.dsl.network.axes import is_pairs, is_sequence
from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import PER_SEQUENCE, Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, SameShape, is_known, padded, require_dynamic
from brainc.dsl.ops.elementwise import completed
from brainc.dsl.ops.kinds import signature


def _require_scalars(operand: Node, role: str) -> None:
    if operand.type.size != 1:
        raise Fault(f"needs one {role} for each sample, not {show_shape(operand.type.shape)}", operand)
    require_dynamic(operand)


def _check_target(node: Node, index: Node, target: Node, axes: Axes) -> None:
    """Warns if `index` holds positions that were worked out for another axis than that of `target`."""
    if isinstance(index.op, PackedIndex | Where):
        axes.meet(node, target, index.inputs[0])


class Where(Op):
    def infer(self, node: Node, axes: Axes) -> Type:
        (weights,) = node.inputs
        _require_scalars(weights, "condition")
        return Type((1,), axes.axis(axes.representative(weights), f"Where({weights.describe()})", node))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class PackedIndex(Op):
    arity = (2, 2)

    def infer(self, node: Node, axes: Axes) -> Type:
        layout, indices = node.inputs
        require_dynamic(layout)
        _require_scalars(indices, "index")
        _check_target(node, indices, layout, axes)
        return Type((1,), indices.type.axis)

    def needs_steps(self, node: Node) -> Sequence[Node]:
        return node.inputs


class GatherPacked(Op):
    arity = (2, 2)

    def infer(self, node: Node, axes: Axes) -> Type:
        index, source = node.inputs
        if source.type.axis is None:
            shape = source.type.shape[:-1] + (index.type.shape if index.type.size > 1 else ())
            return Type(shape or (1,), index.type.axis)
        _require_scalars(index, "index")
        _check_target(node, index, source, axes)
        return replace(source.type, axis=index.type.axis)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs[1:]

    def needs_steps(self, node: Node) -> Sequence[Node]:
        return node.inputs if node.inputs[1].type.axis else ()  # a table may be read at each pair


class ScatterPacked(Op):
    arity = (3, 3)

    def infer(self, node: Node, axes: Axes) -> Type:
        layout, index, source = node.inputs
        require_dynamic(layout)
        _require_scalars(index, "index")
        _check_target(node, index, layout, axes)
        axes.meet(node, index, source)
        return replace(source.type, axis=layout.type.axis)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class ReconcileDynamicAxis(SameShape):
    arity = (2, 2)

    def infer(self, node: Node, axes: Axes) -> Type:
        data, layout = node.inputs
        if data.type.axis is not None:
            require_dynamic(layout)
        if is_pairs(layout.type.axis):
            return Type(data.type.shape, axes.meet(node, layout, data))
        return replace(data.type, axis=layout.type.axis)

    def needs_steps(self, node: Node) -> Sequence[Node]:
        return () if is_pairs(node.inputs[1].type.axis) else node.inputs[:1]


class TimeSlice(SameShape):
    fields = signature(beginIndex=Field(kinds.whole()), endIndex=Field(kinds.whole()))

    def prepare(self, node: Node) -> None:
        begin, end = node.options["beginIndex"], node.options["endIndex"]
        if 0 < end <= begin or end <= begin < 0:
            raise Fault(
                f"takes no steps from {begin} up to {end}", help="the end is left out, and 0 means the very end"
            )

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), begin, end = node.inputs, node.options["beginIndex"], node.options["endIndex"]
        require_dynamic(x)
        node.attrs = {"begin": begin, "end": end}
        return replace(x.type, axis=axes.axis((x.type.axis, begin, end), f"{x.describe()}[{begin}:{end or ''}]", node))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class SequenceEnd(SameShape):
    def infer(self, node: Node, axes: Axes) -> Type:
        require_dynamic(*node.inputs)
        return replace(node.inputs[0].type, axis=PER_SEQUENCE)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class Delay(SameShape):
    """`shape` only starts inference off in a cycle. As in CNTK, the input decides."""

    arity = (1, 2)
    late = True
    fields = signature(
        shape=Field(kinds.shape, (0,)),
        timeStep=Field(kinds.whole(1), 1),
        defaultHiddenActivation=Field(kinds.number, 0.1),
    )

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        x, *initial = node.inputs
        for state in initial:
            if is_known(x.type) and not is_known(state.type):
                yield state, completed(state.type.shape, x.type.shape)

    def infer(self, node: Node, axes: Axes) -> Type:
        x, *initial = node.inputs
        require_dynamic(x)
        shape, declared = x.type.shape, node.options["shape"]
        for state in initial:
            given = state.type.shape
            if any(size not in (1, other) for size, other in zip(given, padded(shape, len(given)), strict=False)):
                raise Fault(f"cannot start {show_shape(shape)} from the initial state {show_shape(given)}", x, state)
            if is_sequence(state.type.axis) and state.type.axis == x.type.axis:
                help = "choose one step of it, as with `BS.Sequences.First`"
                raise Fault("needs one initial state for each sequence, not one for each step", state, help=help)
        if math.prod(declared) not in (0, x.type.size) and node.span.line:  # a saved model's cannot be mended
            message = f"`{node.title}` is declared as {show_shape(declared)}, but delays {show_shape(shape)}"
            axes.warn(node, message, [Label(x.span, f"`{x.describe()}` decides the shape")], "0 has it inferred")
        node.attrs = {name: node.options[name] for name in ("timeStep", "defaultHiddenActivation")}
        return x.type

    def estimate(self, node: Node) -> Shape:
        x = node.inputs[0]
        return x.type.shape if is_known(x.type) else node.options["shape"]


TIME_SLICE = TimeSlice("TimeSlice")

OPS = (
    Where("Where"),
    PackedIndex("PackedIndex"),
    GatherPacked("GatherPacked"),
    ScatterPacked("ScatterPacked"),
    ReconcileDynamicAxis("ReconcileDynamicAxis"),
    TIME_SLICE,
    SequenceEnd("SequenceFirst"),
    SequenceEnd("SequenceLast"),
    Delay("PastValue"),
    Delay("FutureValue"),
)
