"""A plan's steps, ready to run. All that can be worked out beforehand is, so that a call costs little Python."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Sequence
from operator import itemgetter

import numpy as np
import torch

from brainc.kernels import kernel as k
from brainc.kernels.cpu.kernel import CpuKernel, is_passed_by_value
from brainc.kernels.cpu.llvm.module import llvm_text
from brainc.kernels.cpu.machine import host
from brainc.kernels.ir.verifier import verify
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Shape, Value
from brainc.lowering.schedule.steps import Step
from brainc.lowering.sequences import axis_of
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.library import call_library
from brainc.runtime.native.cache import function_of
from brainc.runtime.native.memory import CACHE_LINE, POOL, PoolBlock
from brainc.runtime.native.slots import RunState, Slots

CLOCK = k.LayoutTable(RUNNING, "count")


class _Buffers:
    """Makes the buffers that a step writes, and releases those that it is the last to use."""

    def __init__(self, slots: Slots, writes: Sequence[Value], frees: Iterable[Value]) -> None:
        fresh = [(slots.of(x), slots.rows(x.axis), x) for x in writes if slots.holder(x) is x]
        self._inner = [(slot, rows, x.type.row_bytes) for slot, rows, x in fresh if slot not in slots.results]
        self._results = [
            (slot, rows, x.type.row_bytes, slots.results[slot], x.axis is not None, TORCH_TYPES[x.dtype])
            for slot, rows, x in fresh
            if slot in slots.results
        ]
        passed_on = {x.inputs[0] for x in writes if isinstance(x.op, p.Scatter)}
        self._frees = [slots.buffer(x) for x in frees if x not in passed_on]

    def make(self, run: RunState) -> None:
        words, owners = run.words, run.owners
        for slot, rows, row_bytes in self._inner:
            block = owners[slot] = POOL.take(words[rows] * row_bytes)
            words[slot] = block.address
        for slot, rows, row_bytes, shape, has_rows, dtype in self._results:
            run.hold(slot, POOL.result((words[rows], *shape) if has_rows else shape, dtype, words[rows] * row_bytes))

    def poison(self, run: RunState) -> None:
        """An element that no kernel writes then shows in the results, as NaN."""
        for slot, rows, row_bytes in (*self._inner, *(result[:3] for result in self._results)):
            ctypes.memset(run.words[slot], 0xFF, run.words[rows] * row_bytes)

    def release(self, run: RunState) -> None:
        owners = run.owners
        for slot in self._frees:
            if type(owners[slot]) is PoolBlock:
                POOL.give(owners[slot])
            owners[slot] = None


class _Workspace:
    """One block for all that a kernel needs only while it runs: its scratch, and what passes between its phases."""

    def __init__(self, slots: Slots, scratch: Iterable[k.Scratch], passing: Iterable[Value]) -> None:
        one = slots.rows(None)
        # A part's slot, the slot that counts its copies, its bytes, and how the rows add to their number.
        self._parts = [(slots.of(x), slots.rows(x.axis), x.type.row_bytes, list[tuple[int, int]]()) for x in passing]
        for x in scratch:
            slots_per = [(slots.rows(axis), rows) for axis, rows in x.slots_per]
            self._parts.append(
                (slots.of(x), slots.of(k.Threads()) if x.private else one, x.elements * x.dtype.bytes, slots_per)
            )

    def sizes(self, words: list[int]) -> dict[int, int]:
        """In bytes, by slot."""
        sizes = {}
        for slot, copies, size, slots_per in self._parts:
            count = 1
            for rows, per in slots_per:
                count += -(-words[rows] // per)
            sizes[slot] = count * words[copies] * size
        return sizes

    def take(self, words: list[int]) -> PoolBlock:
        sizes = self.sizes(words)
        block = POOL.take(sum(sizes.values()) + CACHE_LINE * len(sizes))
        address = block.address
        for slot, size in sizes.items():
            words[slot] = address
            address += size + -size % CACHE_LINE  # each part starts a cache line
        return block


class KernelStep:
    """One call of machine code."""

    checked = False

    def __init__(self, step: Step, kernel: CpuKernel, slots: Slots) -> None:
        self.step, self.kernel = step, kernel
        self.arguments = [pointer.argument for pointer in kernel.pointers]
        phases = step.recurrence.plan.steps if step.recurrence else step.phases
        written = [x for phase in phases for x in phase.writes]
        passing = [x for x in written if not isinstance(x.op, p.Scatter) and x not in step.writes]
        scratch = [x for x in self.arguments if isinstance(x, k.Scratch)]
        self._workspace = _Workspace(slots, scratch, passing) if scratch or passing else None
        self._buffers = _Buffers(slots, step.writes, step.frees)
        self._slots = [_slot_of(argument, slots) for argument in self.arguments]
        self._pick, self._pack = itemgetter(*self._slots), struct.Struct(f"{len(self._slots)}q").pack
        self._function = function_of(llvm_text(kernel, host(), checked=self.checked))

    def run(self, run: RunState) -> None:
        self._buffers.make(run)
        block = self._workspace.take(run.words) if self._workspace else None
        self._call(run)
        if block:
            POOL.give(block)
        self._buffers.release(run)

    def _call(self, run: RunState) -> None:
        self._function(self._pack(*self._pick(run.words)))


def _slot_of(argument: k.Argument, slots: Slots) -> int:
    if isinstance(argument, k.Buffer):
        return slots.buffer(argument.value)
    if isinstance(argument, k.LayoutTable) and is_passed_by_value(argument):
        return slots.rows(argument.axis)
    return slots.of(argument)


class CheckedKernelStep(KernelStep):
    """Is verified, and built to test every access against the size of its buffer."""

    checked = True

    def __init__(self, step: Step, kernel: CpuKernel, slots: Slots) -> None:
        verify(kernel.statements, needs_barriers=False)
        super().__init__(step, kernel, slots)
        self._rows = slots.rows

    def _call(self, run: RunState) -> None:
        self._buffers.poison(run)
        own = self._workspace.sizes(run.words) if self._workspace else {}
        for slot, size in own.items():
            ctypes.memset(run.words[slot], 0xFF, size)
        sizes = [
            own[slot] if slot in own else self._bytes(x, run)
            for slot, x in zip(self._slots, self.arguments, strict=True)
        ]
        fault = ctypes.c_int64()
        words = [*self._pick(run.words), *sizes, ctypes.addressof(fault)]
        self._function(struct.pack(f"{len(words)}q", *words))
        if fault.value:
            raise k.OutOfBounds(f"{self.kernel.name}: an access leaves its buffer")

    def _bytes(self, argument: k.Argument, run: RunState) -> int:
        match argument:
            case k.Buffer(value):
                return run.words[self._rows(value.axis)] * value.type.row_bytes
            case k.LayoutTable(axis, column):
                return 16 if argument == CLOCK else run.layouts[axis].host_table(column).nbytes
            case k.Lengths():
                return 8 * run.layouts.sequences
        return 4 if isinstance(argument, k.Flag) else 8


class LibraryStep:
    """One large product, convolution or sort, through torch."""

    arguments: Sequence[k.Argument] = ()

    def __init__(self, step: Step, slots: Slots) -> None:
        self.step, self._value = step, step.writes[0]
        self._fills = not isinstance(self._value.op, p.Convolution)  # torch has no convolution into given memory
        self._buffers = _Buffers(slots, step.writes if self._fills else (), step.frees)
        values = (*self._value.inputs, self._value)
        *self._operands, self._result = (
            (slots.buffer(x), slots.rows(x.axis), x.shape, TORCH_TYPES[x.dtype]) for x in values
        )

    def run(self, run: RunState) -> None:
        self._buffers.make(run)
        slot, rows, shape, _ = self._result
        shape = (run.words[rows], *shape) if self._value.axis else shape
        operands = [_tensor(run, *operand) for operand in self._operands]
        result = call_library(self._value, operands, shape, lambda: _tensor(run, *self._result).view(shape))
        if not self._fills:
            run.hold(slot, result)
        self._buffers.release(run)


def _tensor(run: RunState, slot: int, rows: int, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    owner, shape = run.owners[slot], (run.words[rows], *shape)
    return owner.tensor(shape, dtype) if type(owner) is PoolBlock else owner.view(shape)


class RepeatedSteps:
    """A loop whose step calls a library, or does what one kernel cannot: Python takes it from step to step."""

    def __init__(self, stage: Step, steps: Sequence[KernelStep | LibraryStep], slots: Slots) -> None:
        self.step, self.steps, self._axis = stage, steps, axis_of(stage.writes[0])
        self._buffers = _Buffers(slots, stage.writes, stage.frees)
        self._running, self._sequences, self._clock = slots.rows(RUNNING), slots.rows(PER_SEQUENCE), slots.of(CLOCK)

    def run(self, run: RunState) -> None:
        self._buffers.make(run)
        words, clock = run.words, np.zeros(2, np.int64)
        words[self._clock] = clock.ctypes.data
        for time, running in enumerate(run.layouts[self._axis].running.tolist()):
            clock[:] = running, time
            words[self._running] = running
            for step in self.steps:
                step.run(run)
        words[self._running] = words[self._sequences]
        self._buffers.release(run)
