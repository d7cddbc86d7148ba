"""An ONNX graph under construction. Tensors are their names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from brainc.lowering.ir.graph import DType, Shape


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxGraph:
    """An ONNX graph that is being written. Calling it adds a node."""

    def __init__(self, reserved: Iterable[str] = (), outer: OnnxGraph | None = None) -> None:
        """The body of a loop shares its names and its constants with the `outer` graph."""
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, TensorProto] = outer.initializers if outer else {}
        self.scope = ""  # the user's node that new tensors are named after
        self._taken: set[str] = outer._taken if outer else set(reserved)
        self._counts: dict[str, int] = outer._counts if outer else {}
        self._constants: dict[object, str] = outer._constants if outer else {}
        self._known: dict[object, str] = {}
        self._reshaped: dict[str, str] = {}

    def fresh(self, kind: str) -> str:
        name = stem = f"{self.scope}/{kind}"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = operator, inputs, repr(attributes)
        if key not in self._known:
            self._known[key] = self.fresh(operator)
            self.add(operator, inputs, [self._known[key]], **attributes)
        return self._known[key]

    def add(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> None:
        self.nodes.append(helper.make_node(operator, inputs, outputs, self.fresh(f"{operator}.node"), **attributes))

    def store(self, name: str, array: np.ndarray) -> str:
        self.initializers[name] = numpy_helper.from_array(array, name)
        return name

    def constant(self, value: float | Sequence[int], dtype: DType = DType.INDEX) -> str:
        array = np.array(value, np.dtype(dtype))
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.store(self.fresh("constant"), array)
        return self._constants[key]

    def cast(self, x: str, dtype: DType) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        source = self._reshaped.get(x, x)
        result = self("Reshape", source, self.constant(shape))
        self._reshaped[result] = source
        return result

    def narrow(self, x: str, dim: int, begin: int, end: int) -> str:
        return self("Slice", x, self.constant([begin]), self.constant([end]), self.constant([dim]))

    def length(self, x: str) -> str:
        """The size of x's first dimension, as a vector of one."""
        return self("Shape", x, end=1)

    def sizes(self, count: str | None, shape: Shape) -> str:
        """A shape, after `count` rows if there are any."""
        if count is None:
            return self.constant(shape)
        return self("Concat", count, self.constant(shape), axis=0) if shape else count

    def filled(self, value: float, dtype: DType, sizes: str) -> str:
        return self("Expand", self.constant(value, dtype), sizes)

    def arange(self, count: str) -> str:
        return self("Range", self.constant(0), self("Squeeze", count), self.constant(1))

    def with_spare_row(self, x: str, dtype: DType, shape: Shape) -> str:
        """Appends a row of zeros, which is what the index -1 then names."""
        return self("Concat", x, self.filled(0, dtype, self.constant((1, *shape))), axis=0)

    def scatter(self, base: str, index: str, x: str, rank: int, reduction: str) -> str:
        """Merges x's rows, of `rank` dimensions, into those of `base`. `ScatterND` may race on repeated indices."""
        cells = self("Expand", self.reshape(index, (-1, *(1,) * rank)), self("Shape", x))
        return self("ScatterElements", base, cells, x, axis=0, reduction=reduction)

    def owners(self, ends: str, count: str) -> str:
        """For each of `count` rows, the number of its range. The ranges follow each other, and stop at `ends`."""
        zeros = self.filled(0, DType.INDEX, self("Add", count, self.constant(1)))
        steps = self.scatter(zeros, ends, self.filled(1, DType.INDEX, self.length(ends)), 0, "add")
        return self("CumSum", self.narrow(steps, 0, 0, -1), self.constant(0))

    def finished(self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> GraphProto:
        """Without the nodes that no output needs."""
        needed, kept = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed |= names_read([node])
        return helper.make_graph(kept[::-1], name, inputs, outputs)


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        names.update(node.input, *(names_read(attribute.g.node) for attribute in node.attribute))
    return names
