"""Gives each `Where` its layout, and decides whether the host waits to learn its number of rows.

One that only selects cannot give more rows than it has, so that many are allocated, and kernels read the count.
"""

from __future__ import annotations

from collections.abc import Collection

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.lowering.schedule.costs import bytes_per_row
from brainc.lowering.schedule.plan import Plan
from brainc.lowering.sequences import axis_of, is_zero_or_one
from brainc.runtime import devices
from brainc.runtime.layout import MOST_EMITTED, Layout
from brainc.runtime.plans.state import RunState
from brainc.runtime.plans.steps import PRODUCTS_PER_BYTE, products_per_row
from brainc.runtime.plans.tables import DeviceLayout

MOST_SPARE_BYTES = 2**28  # about what a GPU moves while the host, having waited, catches up with it


class Wheres:
    """Those of one plan, and those of an earlier plan on whose axes this one has inputs."""

    def __init__(self, plan: Plan, private: Collection[str]) -> None:
        inputs, written = plan.inputs.values(), [value for stage in plan.stages for value in stage.writes]
        self._selects = {x.op.axis: is_zero_or_one(x.inputs[0]) for x in written if isinstance(x.op, p.Compact)}
        self._inputs = [x for x in inputs if x.axis and x.axis.made_by and x.axis not in self._selects]
        self._shown = {y.axis for name, y in plan.outputs.items() if name not in private}
        self._exact = {y.axis for y in written if isinstance(y.op, p.Sort)}
        self._exact |= {x.axis for x in inputs if x.axis in self._selects}
        # What a spare row costs, as bytes, beyond what the plan spends on each row that it selects from.
        sizes, products = bytes_per_row([*inputs, *written]), products_per_row(plan.steps)
        usual = sum(size for axis, size in sizes.items() if axis and axis != PER_SEQUENCE and not axis.made_by)
        self._spare_bytes = {
            axis: size + products[axis] // PRODUCTS_PER_BYTE - usual
            for axis, size in sizes.items()
            if axis and axis.made_by
        }
        self._axes = {axis: axis for axis in self._spare_bytes}  # the very objects are found sooner than equal ones
        self._earlier = [axis for axis in self._spare_bytes if axis not in self._selects and not axis.parent]

    def take_over(self, state: RunState) -> None:
        """Before a run: it may need a count that the earlier plan did without."""
        for axis in self._earlier:
            if isinstance(layout := state.layouts.get(axis), DeviceLayout):
                self._settle_if_due(axis, layout, state)
        for value in self._inputs:
            given, layout = state.buffers[value], state.layouts.get(axis_of(value))
            if isinstance(layout, DeviceLayout) and given.shape[0] != layout.bound:
                layout.settle()
                state.buffers[value] = given[: layout.bound]

    def define(self, compact: Value, state: RunState) -> None:
        """After its kernel has been launched."""
        op, layouts, lengths = compact.op, state.layouts, state.lengths
        assert isinstance(op, p.Compact) and lengths is not None and state.maker is not None
        head = state.maker.head(state.table(PER_SEQUENCE, "count", False), lengths, layouts.sequences)
        layout = DeviceLayout(head, layouts.sequences, layouts[axis_of(compact)].bound)
        self._settle_if_due(axis := self._axes.get(op.axis, op.axis), layout, state)
        if layout.is_settled and layout.count > MOST_EMITTED:
            layouts.define(op, Layout.of(lengths[: layouts.sequences].cpu().numpy()))  # which refuses them
        layouts[axis] = layout

    def _settle_if_due(self, axis: Axis, layout: DeviceLayout, state: RunState) -> None:
        if layout.is_settled:
            return
        is_wasteful = layout.bound * self._spare_bytes.get(axis, 0) > MOST_SPARE_BYTES
        must_wait = axis in self._shown or axis in self._exact or not self._selects.get(axis, True)
        if must_wait or (is_wasteful and not devices.is_capturing(state.device)):
            layout.settle(with_lengths=axis in self._shown)
