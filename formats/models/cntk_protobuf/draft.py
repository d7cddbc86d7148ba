"""The nodes that a model's functions become. Each is typed as it is made, since later ones depend on its shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from brainc.dsl import limits
from brainc.dsl.diagnostics.source import Place, Site, Source
from brainc.dsl.export.rebuilding import as_in_script
from brainc.dsl.inference.axes import AxisTable
from brainc.dsl.network.axes import widest
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import NamedAxis, Shape, Type, show_shape
from brainc.dsl.ops import OPS, kinds
from brainc.dsl.ops.base import Fault, padded
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord

DYNAMIC, ALL_STATIC, _, END, ALL = range(2**31 - 1, 2**31 - 6, -1)  # the numbers of the axes that are symbols


@dataclass(eq=False)
class Tensor:
    node: Node
    operation: str
    options: dict[str, Any]
    inputs: Sequence[Tensor]
    values: np.ndarray | None = None
    scalar: bool = False  # it has no axes in CNTK, and the shape [1] here
    attributes: StoredRecord = field(default_factory=StoredRecord)  # of CNTK's function, where its users need them

    @property
    def shape(self) -> Shape:
        return () if self.scalar else self.node.type.shape

    @property
    def number(self) -> float | None:
        """Its value, if it is a constant with only one."""
        return self.options.get("initValue")


class Steps(NamedTuple):
    """Of the static axis that a sequence axis was made of. Unless that is `exact`, sequences may be shorter."""

    length: int
    exact: bool


class _DraftAxes(AxisTable):
    """A stand-in's axis is not known yet, so it gives way to any other. The finished network's axes are checked."""

    def __init__(self) -> None:
        super().__init__()
        self.provisional: set[NamedAxis | None] = set()

    def meet(self, node: Node, *operands: Node) -> NamedAxis | None:
        return widest(sorted((x.type.axis for x in operands), key=self.provisional.__contains__))


@dataclass
class Draft:
    """The nodes that a file's functions become. Calling it adds one."""

    tensors: list[Tensor] = field(default_factory=list)
    prefix: str = ""  # of the names of new nodes
    resizable: bool = False  # then no parameter's name or shape may depend on the size of an input
    convolves_steps: bool = False  # the function in hand is a part of a convolution along a sequence
    steps: dict[NamedAxis | None, Steps] = field(default_factory=dict)
    sees_padding: list[str] = field(default_factory=list)  # the functions that would read the padding of `unpack`
    _axes: _DraftAxes = field(default_factory=_DraftAxes)
    _site: Site = field(default_factory=lambda: Site(Place(Source("", ""), 0, 0)))
    _made_values: int = 0

    def __call__(self, operation: str, *operands: Tensor | float, **options: Any) -> Tensor:
        """A node of one of brainc's operations. It is a scalar if it holds one value and its operands all are."""
        if len(self.tensors) >= limits.NODES:
            raise ModelFault(f"takes the model beyond the limit of {limits.NODES:,} nodes")
        inputs = [x if isinstance(x, Tensor) else self.filled(x, ()) for x in operands]
        node = Node(f"{self.prefix}.{operation}", OPS[operation], {}, self._site)
        node.inputs, node.top_level = [x.node for x in inputs], True
        if not node.op.arity[0] <= len(inputs) <= node.op.arity[1]:
            raise ModelFault(f"cannot take {len(inputs)} inputs")
        for name, declared in node.op.fields.items():
            try:
                node.options[name] = declared.kind(as_in_script(options[name])) if name in options else declared.default
            except kinds.Unsuitable as fault:
                raise ModelFault(f"needs {fault.wanted} for `{name}`, not {str(options[name])[:60]}") from None
        try:
            node.op.prepare(node)
            node.type = node.op.infer(node, self._axes)
        except Fault as fault:
            raise ModelFault(fault.message) from None
        if not 0 < node.type.size <= limits.TENSOR_SIZE or len(node.type.shape) > limits.RANK:
            raise ModelFault(f"has the impossible shape {show_shape(node.type.shape)}")
        scalar = node.type.shape == (1,) and all(x.scalar for x in inputs)
        self.tensors.append(Tensor(node, operation, options, inputs, scalar=scalar))
        return self.tensors[-1]

    def leaf(self, operation: str, shape: Shape, values: np.ndarray | None = None, **options: Any) -> Tensor:
        tensor = self(operation, shape=shape or (1,), **options)
        tensor.scalar, tensor.values = not shape, values
        return tensor

    def stand_in(self, name: str, type: Type) -> Tensor:
        """For a value in a recurrence that is used before it is made."""
        node = Node(name, OPS["Pass"], {}, self._site)
        node.type = Type(type.shape or (1,), type.axis)
        self._axes.provisional.add(type.axis)
        return Tensor(node, "", {}, (), scalar=not type.shape)

    def filled(self, value: float, shape: Shape) -> Tensor:
        options = {"initValue": float(value), "learningRateMultiplier": 0.0}
        if not self.resizable:
            return self.leaf("LearnableParameter", shape, None, **options)
        if math.prod(shape) == 1:
            return self.leaf("LearnableParameter", shape, None, literal=True, **options)
        return self.reshape(self("Plus", self("OneHot", -1, numClasses=math.prod(shape)), value), shape)

    def positions(self, size: int, axis: int) -> Tensor:
        """0, 1, 2 and so on along one axis."""
        self._made_values += size
        if not 0 < size <= self._made_values <= limits.PROTOBUF_TABLE_VALUES:
            raise ModelFault(f"has the impossible size {size:,}")
        if self.resizable:
            return self("Minus", self("CumSum", self.filled(1, (*(1,) * axis, size)), axis=axis + 1), 1)
        values = np.arange(size, dtype=np.float32)
        return self.leaf("LearnableParameter", (*(1,) * axis, size), values, learningRateMultiplier=0.0)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape != shape:
            x = self("Reshape", x, shape=shape or (1,))
            x.scalar = not shape
        return x

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, padded(x.shape, rank))

    def narrow(self, x: Tensor, axis: int, begin: int, end: int) -> Tensor:
        return self("Slice", x, beginIndex=begin, endIndex=end, axis=axis + 1)

    def splice(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        result = self("RowStack", *pieces, axis=axis + 1)
        result.scalar = False
        return result


def position(axis: StoredAxis, rank: int, *, beyond: bool = False) -> int:
    """A static axis, counted from 0. With `beyond` it may be one that the operand does not have yet."""
    number = rank if axis.number == END else axis.number
    if number < 0:
        number += rank
    if not 0 <= number < (limits.RANK if beyond else rank):
        raise ModelFault(f"cannot work along the axis {axis.name or axis.number} of an operand with {rank} static axes")
    return number


Rule = Callable[..., Tensor | list[Tensor]]  # (draft, attributes, *operands)
R = TypeVar("R", bound=Rule)
RULES: dict[str, tuple[Rule, range]] = {}


def translates(*operations: str, operands: int | range = 1) -> Callable[[R], R]:
    def register(rule: R) -> R:
        counts = range(operands, operands + 1) if isinstance(operands, int) else operands
        RULES.update(dict.fromkeys(operations, (rule, counts)))
        return rule

    return register


def axes_of(attributes: StoredRecord) -> list[StoredAxis]:
    return attributes.many("axisVec", StoredAxis) if "axisVec" in attributes else [attributes.one("axis", StoredAxis)]
