"""Functions of single values, with their operands broadcast against each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from brainc.dsl.network.graph import Axes, Coordinates, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops.base import Fault, SameShape, Synonym, aligned, is_known, padded


def broadcast(operands: Sequence[Node], except_axis: int = -1) -> Shape:
    """The shape that all operands stretch to. Shapes are aligned at their first axis."""
    shape = _largest([operand.type.shape for operand in operands])
    for operand in operands:
        for axis, size in enumerate(operand.type.shape):
            if size not in (1, shape[axis]) and axis != except_axis:
                other = next(x for x in operands if x.type.shape[axis : axis + 1] == (shape[axis],))
                first, second = sorted((operand, other), key=operands.index)
                a, b = first.type.shape, second.type.shape
                sizes = f"axis {axis + 1} is {a[axis]} against {b[axis]}"
                message = f"cannot combine {show_shape(a)} with {show_shape(b)}: {sizes}"
                raise Fault(message, first, second, help=_realignment(first, second) if except_axis < 0 else "")
    return shape


def _largest(shapes: Sequence[Shape]) -> Shape:
    return tuple(map(max, zip_longest(*shapes, fillvalue=1)))


def _realignment(first: Node, second: Node) -> str:
    """If the operand of lower rank would fit further along, the shape that puts it there. The last axes come first."""
    small, large = sorted((first, second), key=lambda operand: len(operand.type.shape))
    for shift in range(len(large.type.shape) - len(small.type.shape), 0, -1):
        moved = (1,) * shift + small.type.shape
        if all(size in (1, other) for size, other in zip(moved, large.type.shape, strict=False)):
            dims = f"({':'.join(map(str, moved))})"
            return (
                f"shapes are aligned at their first axis; the shape `{dims}` would fit, "
                f"as in `NewReshape ({small.describe()}, {dims})`"
            )
    return "shapes are aligned at their first axis, and along each axis the sizes must be equal or 1"


def completed(partial: Shape, like: Shape) -> Shape:
    """A parameter's shape with its zeros taken from `like`, and any further axes too."""
    if not any(partial):
        return like
    if 0 in partial[len(like) :]:
        return partial
    return tuple(size or other for size, other in zip_longest(partial, padded(like, len(partial)), fillvalue=0))


class Elementwise(Op):
    def __init__(self, name: str, operands: int) -> None:
        super().__init__(name)
        self.arity = (operands, operands)

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        for operand in node.inputs:
            if not is_known(operand.type) and (like := self.estimate(node)):
                shape = completed(operand.type.shape, like)
                if all(shape):
                    yield operand, shape

    def infer(self, node: Node, axes: Axes) -> Type:
        sparse = self is PASS and node.inputs[0].type.sparse
        return Type(broadcast(node.inputs), axes.meet(node, *node.inputs), sparse)

    def estimate(self, node: Node) -> Shape:
        return _largest([operand.type.shape for operand in node.inputs if is_known(operand.type)])

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        return aligned(node, node.inputs)


class Trace(SameShape):
    def infer(self, node: Node, axes: Axes) -> Type:
        help = "to see a node's values, name it with `brainc run --node`"
        axes.warn(node, f"`{node.title}` passes its input on, but prints nothing", [], help)
        return node.inputs[0].type


_UNARY = (
    "Abs Acos Asin Asinh Atan Atanh Cosh Cosine Sin Sinh Exp Log Sqrt Reciprocal Negate Floor Sigmoid Tanh "
    "Erf Erfc Expm1 Log1p RectifiedLinear StopGradient"
)
_BINARY = (
    "Plus Minus ElementDivide ElementMax ElementMin ElementMod Pow LogPlus "
    "Equal NotEqual Less LessEqual Greater GreaterEqual"
)
PASS = Elementwise("Pass", 1)
_ELEMENT_TIMES = Elementwise("ElementTimes", 2)

OPS = (
    PASS,
    *(Elementwise(name, 1) for name in _UNARY.split()),
    *(Elementwise(name, 2) for name in _BINARY.split()),
    _ELEMENT_TIMES,
    *(Synonym(name, _ELEMENT_TIMES) for name in ("Scale", "DiagTimes", "ColumnElementTimes", "RowElementTimes")),
    Elementwise("If", 3),
    Elementwise("Clip", 3),
    Trace("Trace"),
)
