"""Where the sequences of each axis lie in its packed tensors, worked out in the ONNX graph from their lengths."""

from __future__ import annotations

from dataclasses import dataclass, field

from brainc.formats.onnx.graph import OnnxGraph
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType


@dataclass
class LayoutTensors:
    """Where the sequences of each axis lie, as tensors of the ONNX graph."""

    graph: OnnxGraph
    given: dict[Axis, str] = field(default_factory=dict)  # lengths
    samples: dict[Axis, str] = field(default_factory=dict)  # a tensor on the axis, to count rows without lengths
    outer: LayoutTensors | None = None  # in a loop's body: those of the graph around it

    def lengths(self, axis: Axis) -> str:
        g = self.graph
        if axis in self.given:
            return self.given[axis]
        if axis.window is None or axis.parent is None:
            return g.filled(1, DType.INDEX, self.count(axis))
        whole, (begin, end), zero = self.lengths(axis.parent), axis.window, g.constant(0)
        low = g("Max", g("Add", whole, g.constant(begin)), zero) if begin < 0 else g.constant(begin)
        high = g("Min" if end > 0 else "Add", whole, g.constant(end))
        return g("Max", g("Sub", high, low), zero)

    def count(self, axis: Axis) -> str:
        """The number of rows, as a vector of one."""
        if axis in self.samples:
            return self.graph.length(self.samples[axis])
        if axis == PER_SEQUENCE:
            return self.graph.length(next(iter(self.given.values())))
        return self.graph("ReduceSum", self.lengths(axis))

    def ends(self, axis: Axis) -> str:
        return self.graph("CumSum", self.lengths(axis), self.graph.constant(0))

    def starts(self, axis: Axis) -> str:
        return self.graph("Sub", self.ends(axis), self.lengths(axis))

    def sequence(self, axis: Axis) -> str:
        """Each row's sequence."""
        return self.graph.owners(self.ends(axis), self.count(axis))

    def steps(self, axis: Axis) -> str:
        """0, 1, 2, ..., as many as the longest sequence has, but at least one."""
        g = self.graph
        return g.arange(g("ReduceMax", g("Concat", self.lengths(axis), g.constant([1]), axis=0)))

    def padded_rows(self, axis: Axis) -> str:
        """For each sequence and each of the `steps`, its row, or -1 after the sequence's end."""
        g = self.graph
        starts, ends = (g.reshape(rows, (-1, 1)) for rows in (self.starts(axis), self.ends(axis)))
        rows = g("Add", starts, self.steps(axis))
        return g("Where", g("Less", rows, ends), rows, g.constant(-1))
