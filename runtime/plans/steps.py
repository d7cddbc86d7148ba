"""A plan's steps, ready to run: all that can be worked out beforehand is, so that a launch costs little Python."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import repeat
from typing import Protocol

import torch

from brainc.kernels import kernel as k
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Grid, Launcher
from brainc.kernels.triton.shapes import BY_SEQUENCE, LaunchShape, grid
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value, storage
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.library import call_library
from brainc.runtime.plans.state import RunState

FLAG_STRIDE = 4  # int32s, which keeps every flag's address 16-byte aligned
PRODUCTS_PER_BYTE = 8  # in float32, that a GPU computes in the time in which it moves a byte
Finder = Callable[[RunState, LaunchShape, Grid], torch.Tensor]  # of an argument that is no buffer or table


class KernelStep:
    """One launch of a generated kernel: it allocates the results, and gathers the arguments from the state."""

    def __init__(
        self, step: Step, kernel: Kernel, launcher: Launcher, flags: dict[k.Flag, int], writes: Sequence[Value] = ()
    ) -> None:
        self.step, self.kernel, self.launcher = step, kernel, launcher
        arguments = kernel.arguments
        writes = writes or step.writes
        self._in_place = {value: value.inputs[0] for value in writes if isinstance(value.op, p.Scatter)}
        self._in_place |= step.overwrites
        self._fresh = [value for value in writes if value not in self._in_place]
        buffers = [a for a in arguments if isinstance(a, k.Buffer)]
        self._multiplies = "PRECISION" in kernel.blocks  # its products take TF32 whenever torch's own do
        self.tables = [a for a in arguments if isinstance(a, k.LayoutTable)]
        others = [a for a in arguments if not isinstance(a, k.Buffer | k.LayoutTable)]
        self._buffers = [a.value for a in buffers]
        self._axes, self._columns = [a.axis for a in self.tables], [a.column for a in self.tables]
        self._others = [self._finder(number, a, flags) for number, a in enumerate(others)]
        places = {a: place for place, a in enumerate([*buffers, *self.tables, *others])}
        self._order = [places[a] for a in arguments]  # they are gathered by kind

    def size(self, state: RunState) -> tuple[LaunchShape, Grid]:
        geometry, launcher = self.kernel.geometry, self.launcher
        units = rows = state.rows(geometry.axis) if geometry.axis else 1
        sequences = 0
        if geometry.axis and geometry.form in BY_SEQUENCE:
            units = sequences = state.rows(PER_SEQUENCE)
            if geometry.form is Form.SEQUENCES:
                units = state.programs(geometry.axis, launcher.large_blocks)
        shape = launcher.shape(rows, sequences)
        if self._multiplies and torch.backends.cuda.matmul.fp32_precision == "tf32":
            shape = replace(shape, PRECISION="tf32")
        return shape, grid(geometry, shape, units, state.rows(geometry.pairs.partners) if geometry.pairs else rows)

    def slots(self, grid: Grid) -> int:
        """How many partial results the launch may publish."""
        if self.kernel.geometry.takes_blocks:
            return grid[0]
        return 2 * grid[0] * grid[1] if grid[1] > 1 or self.kernel.geometry.form is Form.SEQUENCES else 1

    def run(self, state: RunState) -> None:
        buffers = state.buffers
        for value in self._fresh:
            state.allocate(value)
        for value, base in self._in_place.items():
            buffers[value] = buffers[base]
        shape, grid = self.size(state)
        found = [*map(buffers.__getitem__, self._buffers)]
        found += map(state.table, self._axes, self._columns, repeat(self.launcher.large_blocks))
        for find in self._others:
            found.append(find(state, shape, grid))
        if grid[0]:
            self.launcher.launch(shape, grid, [*map(found.__getitem__, self._order)])

    def _finder(self, number: int, argument: k.Argument, flags: dict[k.Flag, int]) -> Finder:
        match argument:
            case k.Partials(_, dtype, tile):
                elements, kind = cache(lambda shape: shape.elements(tile)), TORCH_TYPES[dtype]
                return lambda state, shape, grid: state.scratch(number, self.slots(grid) * elements(shape), kind)
            case k.Workspace():
                return partial(_workspace, number, argument)
            case k.Tickets():
                return lambda state, shape, grid: state.tickets.at_least(self.slots(grid))
            case k.Flag():
                return partial(_flag, flags.setdefault(argument, len(flags)) * FLAG_STRIDE)
        return _lengths


def _workspace(number: int, form: k.Workspace, state: RunState, shape: LaunchShape, grid: Grid) -> torch.Tensor:
    rows = state.rows(form.rows.axis) + state.rows(PER_SEQUENCE) * form.rows.spare
    columns = state.longest(form.columns.axis) + form.columns.spare if form.columns else 1
    return state.scratch(number, rows * columns * form.elements, TORCH_TYPES[form.dtype])


def _flag(place: int, state: RunState, shape: LaunchShape, grid: Grid) -> torch.Tensor:
    assert state.flags is not None
    return state.flags[place:]


def _lengths(state: RunState, shape: LaunchShape, grid: Grid) -> torch.Tensor:
    state.lengths = state.empty((state.rows(PER_SEQUENCE),), torch.int64)
    return state.lengths


def summed_axis(step: Step) -> Axis | None:
    """The axis whose rows a library call adds up, if it does."""
    result = step.writes[0]
    return result.inputs[0].axis if step.is_library and result.axis is None else None


def products_per_row(steps: Iterable[Step]) -> Counter[Axis | None]:
    """The multiplications of library calls, which they make for spare rows too."""
    products: Counter[Axis | None] = Counter()
    for step in steps:
        result = step.writes[0]
        axis = result.axis or summed_axis(step)
        if isinstance(result.op, p.MatMul):  # the three have the sizes mk, kn and mn
            products[axis] += math.isqrt(math.prod(x.type.size for x in (result, *result.inputs)))
        elif isinstance(result.op, p.Convolution):  # each element of y takes the weights of its map
            first, second = result.inputs
            w, y = {"x": (first, second), "w": (result, second), "y": (second, result)}[result.op.role]
            products[axis] += y.type.size * math.prod(w.shape[1:])
    return products


class LibraryStep:
    """One call of cuBLAS or cuDNN, or of a sort, through torch."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self._value = step.writes[0]
        self._operands = [(x, storage(x)) for x in self._value.inputs]

    def run(self, state: RunState) -> None:
        value = self._value
        tensors = [state.buffers[held].view(-1, *x.shape) for x, held in self._operands]
        if summed := summed_axis(self.step):
            for tensor in tensors:
                state.clear_spare_rows(summed, tensor)
        shape = (state.rows(value.axis), *value.shape) if value.axis else value.shape
        state.buffers[value] = call_library(value, tensors, shape, lambda: state.allocate(value))


class _Runnable(Protocol):
    step: Step

    def run(self, state: RunState) -> None: ...


BeforeLaunch = Callable[[KernelStep, RunState], None]


def run_in_order(steps: Iterable[_Runnable], state: RunState, before_launch: BeforeLaunch | None = None) -> None:
    """Releases each buffer after its last use."""
    buffers = state.buffers
    for runnable in steps:
        if before_launch and isinstance(runnable, KernelStep):
            for table in runnable.tables:
                state.table(table.axis, table.column, runnable.launcher.large_blocks)
            before_launch(runnable, state)
        runnable.run(state)
        for value in runnable.step.frees:
            del buffers[value]
