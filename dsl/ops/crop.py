"""`Crop`, and the search through the network for its offsets."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from brainc.dsl.network.graph import UNTYPED, Axes, Coordinates, Field, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import SAME_PLACE, Fault, is_known
from brainc.dsl.ops.kinds import signature

_OFFSET = Field(kinds.optional(kinds.whole(0)), None)
_GIVE_OFFSETS = "the offsets can be given, as in `Crop (x, like, xOffset=0, yOffset=0)`"


class Crop(Op):
    arity = (2, 4)
    fields = signature(xOffset=_OFFSET, yOffset=_OFFSET)

    def prepare(self, node: Node) -> None:
        missing = list(node.options.values()).count(None)
        if missing == 1:
            raise Fault("needs both offsets, or neither")
        if len(node.inputs) == 3:
            raise Fault("needs two `ancestors`: one of the value to crop, and one of the value that gives the size")
        if len(node.inputs) == 4 and not missing:
            raise Fault("takes offsets or ancestors, not both")

    def infer(self, node: Node, axes: Axes) -> Type:
        x, like = node.inputs[:2]
        for operand in (x, like):
            if len(operand.type.shape) < 2:
                raise Fault(f"needs at least two axes, and `{operand.describe()}` has one", operand)
        given = node.options["xOffset"] is not None
        place = ((1, node.options["xOffset"]), (1, node.options["yOffset"])) if given else _alignment(node)
        offsets = tuple(int(shift) for _, shift in place)
        for axis, (offset, size, room) in enumerate(zip(offsets, like.type.shape, x.type.shape, strict=False)):
            if offset + size > room:
                message = f"reaches outside {show_shape(x.type.shape)} on axis {axis + 1}: "
                help = f"`{'xy'[axis]}Offset` can be at most {room - size}" if size <= room else ""
                if not given:
                    help = f"the offset {offset} follows from the strides and padding; {_GIVE_OFFSETS}"
                raise Fault(message + f"{offset} + {size} exceeds {room}", x, like, help=help)
        # A later crop must see the fraction that is cut off here, or its paths would disagree by that much.
        node.attrs = {"offsets": offsets, "exactOffsets": tuple(shift.as_integer_ratio() for _, shift in place)}
        return Type(like.type.shape[:2] + x.type.shape[2:], x.type.axis)

    def estimate(self, node: Node) -> Shape:
        x, like = (operand.type for operand in node.inputs[:2])
        return like.shape[:2] + x.shape[2:] if is_known(x) and is_known(like) else ()

    def coordinates(self, node: Node) -> Iterator[tuple[Node, Coordinates]]:
        from fractions import Fraction  # slow to import, and few networks need it

        if node.attrs:  # in a cycle it may have only an estimate so far
            # Whole numbers stay ints, with which the search is several times as fast.
            shifts = (Fraction(top, bottom) if bottom > 1 else top for top, bottom in node.attrs["exactOffsets"])
            yield node.inputs[0], tuple((1, shift) for shift in shifts)


class _Ancestry(NamedTuple):
    places: dict[Node, list[Coordinates]]  # where the start's cells lie in each node; two ways if paths disagree
    unmapped: list[Node]  # at which a path ended for want of a map


def _ancestry(start: Node, stop: Container[Node] = ()) -> _Ancestry:
    found = _Ancestry({start: [SAME_PLACE]}, [])
    pending = [(start, SAME_PLACE)]
    for node, place in pending:
        if node in stop or node.type is UNTYPED:
            continue
        steps = list(node.op.coordinates(node))
        if node.inputs and not steps:
            found.unmapped.append(node)
        for operand, step in steps:
            further = tuple((s * scale, s * shift + t) for (scale, shift), (s, t) in zip(place, step, strict=True))
            known = found.places.setdefault(operand, [])
            if further not in known and len(known) < 2:
                known.append(further)
                pending.append((operand, further))
    return found


def _meetings(node: Node) -> list[tuple[Node, Coordinates, Coordinates]]:
    """An ancestor, with the place in it of the value to crop and of the value that gives the size, for each path."""
    x, like, *declared = node.inputs
    ours, theirs = _ancestry(x), _ancestry(like)
    pairs = [(a, b) for a, b in zip(declared, declared[::-1], strict=True) if a in ours.places and b in theirs.places]
    if not pairs:
        theirs = _ancestry(like, stop=ours.places)
        nearest = _ancestry(x, stop=theirs.places).places
        common = [other for other in theirs.places if other in ours.places]
        pairs = [(other, other) for other in [other for other in common if other in nearest] or common]
    elif len(pairs) == 2:
        del pairs[1]
    if pairs:
        return [(a, first, second) for a, b in pairs for first in ours.places[a] for second in theirs.places[b]]
    if blocked := [*ours.unmapped, *theirs.unmapped]:
        culprit = blocked[0]
        message = f"cannot find its offsets: `{culprit.describe()}`, made by `{culprit.title}`, has no coordinate map"
        raise Fault(message, culprit, help=_GIVE_OFFSETS)
    for ancestor, operand, reached in zip(declared, (x, like), (ours, theirs), strict=False):
        if ancestor not in reached.places:
            message = f"finds no path from `{operand.describe()}` back to its ancestor `{ancestor.describe()}`"
            raise Fault(message, operand, ancestor, help=_GIVE_OFFSETS)
    message = f"finds no path from `{x.describe()}` and `{like.describe()}` to a common ancestor"
    raise Fault(message, x, like, help=f"name two nodes that are aligned, with `ancestors=(a : b)`; or {_GIVE_OFFSETS}")


def _alignment(node: Node) -> Coordinates:
    """Where the cells of the second input lie in the first."""
    from fractions import Fraction

    x, like = node.inputs[:2]
    found: dict[Coordinates, Node] = {}
    for ancestor, ours, theirs in _meetings(node):
        pairs = zip(ours, theirs, strict=True)
        place: Coordinates = tuple((Fraction(s, scale), Fraction(t - shift, scale)) for (scale, shift), (s, t) in pairs)
        found.setdefault(place, ancestor)
    (place, ancestor), *others = found.items()
    if others:
        ways = " and ".join(f"{_show(way)} through `{via.describe()}`" for way, via in [(place, ancestor), others[0]])
        raise Fault(f"finds paths that disagree: {ways}", x, like, help=_GIVE_OFFSETS)
    for axis, (scale, shift) in enumerate(place):
        if scale != 1:
            message = f"finds that the scales differ on axis {axis + 1}: "
            message += f"a step in `{like.describe()}` is {scale} in `{x.describe()}`"
            raise Fault(message, x, like, help="the strides on both paths must come to the same")
        if shift < 0:
            message = f"finds a negative offset on axis {axis + 1}: "
            message += f"`{like.describe()}` starts {-shift} before `{x.describe()}`"
            raise Fault(message, x, like, help="the value to crop comes first, and must cover the other")
    return place


def _show(place: Coordinates) -> str:
    scales, shifts = (", ".join(map(str, column)) for column in zip(*place, strict=True))
    return f"the offsets ({shifts})" if scales == "1, 1" else f"the offsets ({shifts}) at the scales ({scales})"


OPS = (Crop("Crop"),)
