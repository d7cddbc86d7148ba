"""What a stream carries from one piece of its sequences to the next, as inputs of a graph and updates of those."""

from __future__ import annotations

from collections.abc import Collection

from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import Pairing
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Origin, Type, Value, label
from brainc.lowering.rules.context import Context, shape_of
from brainc.lowering.rules.sources import is_constant

KEYS = ".keys"  # ends the name of a packed tensor; all others have a row for each sequence
_COUNT = Type((), DType.INDEX, PER_SEQUENCE)


def numbers_steps(node: Node) -> bool:
    """Whether it is the position of each step in its sequence, in the form that `BS.Loop.Iteration` has."""
    if node.op.name != "ReconcileDynamicAxis" or node.inputs[0].op.name != "Where":
        return False
    ones = node.inputs[0].inputs[0]
    if ones.op.name != "ReconcileDynamicAxis" or ones.type.axis != node.type.axis:
        return False
    return is_constant(ones.inputs[0]) and ones.inputs[0].attrs["value"] == 1


def step_counters(nodes: Collection[Node], outputs: Collection[Node]) -> set[Node]:
    """The nodes that number steps, and each `Where` that nothing but those uses."""
    counters = set(filter(numbers_steps, nodes))
    used = {x for node in nodes if node not in counters for x in node.inputs}
    return counters | {node.inputs[0] for node in counters} - used - set(outputs)


def numbers_keys(node: Node) -> bool:
    """Whether its values are positions of keys, of which a stream drops those that have left the window."""
    if node.attrs.get("over") != "across" or not node.attrs["reduction"].startswith("arg"):
        return False
    return _pairing(node.inputs[0]).window > 0


def _pairing(node: Node) -> Pairing:
    assert node.type.axis is not None and node.type.axis.pairing is not None
    return node.type.axis.pairing


def _kept_axis(pairing: Pairing) -> Axis:
    return Axis(f"kept steps of {pairing.keys.name}, window={pairing.window}")


def carried_types(node: Node, real: DType) -> dict[str, Type]:
    """A delay has the latest steps of its input, oldest first. `steps` is how many of each sequence have passed."""
    steps = {f"{node.name}.steps": _COUNT}
    if node.op.name == "PastValue" and node.type.axis:
        return {f"{node.name}.history": Type((node.attrs["timeStep"], *shape_of(node)), real, PER_SEQUENCE)} | steps
    if node.op.name == "Across":
        return {node.name + KEYS: Type(shape_of(node), real, _kept_axis(_pairing(node)))}
    return steps if numbers_steps(node) or numbers_keys(node) else {}


def carried(context: Context, node: Node) -> list[Value]:
    return [
        context.carried.setdefault(name, Value(p.Input(name), (), type, Origin(name, node.span)))
        for name, type in carried_types(node, context.real).items()
    ]


def carry(context: Context, node: Node, *updates: Value) -> None:
    """One for each of its `carried_types`."""
    for name, update in zip(carried_types(node, context.real), updates, strict=True):
        context.updates[name] = label(b.stop_gradient(update), Origin(name, node.span))


def steps_so_far(context: Context, node: Node, axis: Axis) -> Value:
    """For each sequence, with those of this piece."""
    total = b.add(*carried(context, node), b.lengths(axis))
    carry(context, node, total)
    return total


def with_kept_keys(context: Context, node: Node, x: Value) -> Value:
    """The operand of an `Across`, after those of its earlier steps that this piece can see."""
    (kept,), piece = carried(context, node), sequences.axis_of(x)
    earlier = sequences.axis_of(kept)
    name = f"{earlier.name}, and the piece"
    axis = context.axes.setdefault(name, Axis(name, piece, after=earlier, made_by=piece.made_by))
    joined = label(sequences.appended(kept, x, axis), Origin(node.name, node.span, whole=False))
    if window := node.attrs["window"]:
        name, latest = f"{name}, in the window", (1 - window, 0) if window > 1 else (1, 1)
        recent = context.axes.setdefault(name, Axis(name, axis, latest, made_by=piece.made_by))
        carry(context, node, sequences.time_slice(joined, recent))
    else:
        carry(context, node, joined)
    return joined
