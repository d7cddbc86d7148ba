"""The Python function that runs a plan: it makes buffers, calls each step in turn, and releases buffers.

It is written out for each plan, since a loop over tables of all this takes longer than a small plan's kernels do.
The source holds only names that are made here, and numbers. All else, and so all of the user's text, is a constant.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import torch

from brainc.kernels import kernel as k
from brainc.kernels.cpu import past_cache
from brainc.kernels.cpu.kernel import is_passed_by_value
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, Value
from brainc.lowering.schedule.steps import Plan, Step
from brainc.lowering.sequences import axis_of
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.runtime.native.holders import Holders
from brainc.runtime.native.inputs import MeasuredLayout, zeros
from brainc.runtime.native.memory import CACHE_LINE, LEAST_LENT, LEAST_LENT_ALONE, POOL
from brainc.runtime.native.source import FunctionSource
from brainc.runtime.native.steps import CheckedKernelStep, KernelStep, LibraryStep
from brainc.runtime.notices import raise_flag
from brainc.runtime.tensors import readable

Program = Callable[[Mapping[str, torch.Tensor], Layouts], dict[str, torch.Tensor]]
CLOCK = k.LayoutTable(RUNNING, "count")  # how many sequences are running, and the number of the time step

_BUILT_IN = {
    "__name__": __name__,  # by which a warning knows that a frame is not the user's
    "get_num_threads": torch.get_num_threads,
    "give": POOL.give,
    "measured": MeasuredLayout,
    "memset": ctypes.memset,
    "min": min,
    "raise_flag": raise_flag,
    "readable": readable,
    "result": POOL.result,
    "take": POOL.take,
    "zeros": zeros,
}


class ProgramWriter:
    """A buffer has two variables: its `address`, and the tensor or pool's block that is its `owner`."""

    def __init__(self, plan: Plan, calls: Sequence[KernelStep | LibraryStep], into: Collection[str] = ()) -> None:
        self._source, self._holders = FunctionSource("tensors, layouts", _BUILT_IN), Holders(plan)
        self._given = {self._holders.of(plan.outputs[name]): name for name in into}
        self._checked = any(isinstance(call, CheckedKernelStep) for call in calls)
        self._results = {self._holders.of(x): x.shape for x in plan.outputs.values()}  # the shape each is made in
        self._blocks: set[Value] = set()  # the holders whose owners are the pool's blocks
        self._known: set[Hashable] = {None, PER_SEQUENCE, RUNNING}  # the axes and tables that have their variables
        self._write(plan, calls)

    def program(self) -> Program:
        return self._source.function()

    def _address(self, value: Value) -> str:
        return self._source.name("address", self._holders.of(value))

    def _owner(self, value: Value) -> str:
        return self._source.name("owner", self._holders.of(value))

    def _rows(self, axis: Axis | None) -> str:
        fixed = {None: "1", PER_SEQUENCE: "sequences", RUNNING: "running"}
        return fixed.get(axis) or self._source.name("rows", axis)

    def _longest(self, axis: Axis) -> str:
        return "1" if axis == PER_SEQUENCE else f"{self._layout(axis)}.most_steps"

    def _bytes(self, value: Value) -> str:
        return f"{self._rows(value.axis)} * {value.type.row_bytes}"

    def _layout(self, axis: Axis) -> str:
        """Looks it up, the first time."""
        name = self._source.name("layout", axis)
        if name not in self._known:
            self._known.add(name)
            self._source.add(f"{name} = layouts[{self._source.constant('axis', axis)}]")
        return name

    def _write(self, plan: Plan, calls: Sequence[KernelStep | LibraryStep]) -> None:
        source = self._source
        source.add("threads = get_num_threads()")
        source.add("sequences = running = layouts.sequences")
        for name, value in plan.inputs.items():
            self._hold(value, f"tensors[{source.constant('name', name)}]")
            owner = self._owner(value)
            with source.block(f"if not {self._address(value)} or not {owner}.is_contiguous() or {owner}.is_neg()"):
                self._hold(value, f"readable({owner})")
        flags = dict.fromkeys(x for call in calls for x in call.arguments if isinstance(x, k.Flag))
        for flag in flags:
            source.add(f"{source.name('flag', flag)}, {source.name('address', flag)} = zeros(1)")
        for segment in _segments(calls):
            self._segment(segment)
        for flag in flags:
            with source.block(f"if {source.name('flag', flag)}[0]"):
                source.add(
                    f"raise_flag({source.constant('complaint', flag.complaint)}, {source.name('flag', flag)}[0])"
                )
        outputs = (f"{source.constant('name', name)}: {self._output(x)}" for name, x in plan.outputs.items())
        source.add(f"return {{{', '.join(outputs)}}}")

    def _hold(self, value: Value, tensor: str) -> None:
        self._source.add(f"{self._owner(value)} = {tensor}")
        self._source.add(f"{self._address(value)} = {self._owner(value)}.data_ptr()")

    def _output(self, output: Value) -> str:
        """An input's or a convolution's tensor has its own shape."""
        holder = self._holders.of(output)
        made = holder.shape if isinstance(holder.op, p.Input | p.Convolution) else self._results[holder]
        if made == output.shape:
            return self._owner(output)
        return f"{self._owner(output)}.view({_shape('-1' if output.axis else None, output.shape)})"

    def _segment(self, calls: Sequence[KernelStep | LibraryStep]) -> None:
        source = self._source
        stages = dict.fromkeys(call.step.loop or call.step for call in calls)
        for agreement in dict.fromkeys(x for stage in stages for x in stage.values if isinstance(x.op, p.Agree)):
            source.add(f"layouts.check({source.constant('agreement', agreement)})")
        self._look_up_layouts(stages, calls)
        where = calls[-1].step.writes[0].op
        if isinstance(where, p.Compact):
            source.add(f"lengths, {source.name('address', k.Lengths())} = zeros(sequences)")
        for loop, inner in groupby(calls, lambda call: call.step.loop):
            if loop:
                self._repeat(loop, inner)
            else:
                for call in inner:
                    self._call(call)
        if isinstance(where, p.Compact):
            source.add(f"layouts.define({source.constant('where', where)}, measured(lengths.tobytes()))")

    def _look_up_layouts(self, stages: Iterable[Step], calls: Sequence[KernelStep | LibraryStep]) -> None:
        source = self._source
        tables = [x for call in calls for x in call.arguments if isinstance(x, k.LayoutTable) and x != CLOCK]
        steps = [step for stage in stages for step in (stage, *stage.phases)]
        axes = [axis for step in steps for axis in (step.group.axis, *(x.axis for x in (*step.reads, *step.writes)))]
        for axis in (*axes, *(table.axis for table in tables)):
            if axis and axis not in self._known:
                self._known.add(axis)
                source.add(f"{self._rows(axis)} = {self._layout(axis)}.count")
        for table in tables:
            if table not in self._known and not is_passed_by_value(table):
                self._known.add(table)
                source.add(f"{source.name('address', table)} = {self._layout(table.axis)}.address({table.column!r})")

    def _repeat(self, loop: Step, calls: Iterable[KernelStep | LibraryStep]) -> None:
        """A loop whose step calls a library, or does what one kernel cannot: Python takes it from step to step."""
        source = self._source
        self._make(loop.writes)
        source.add(f"clock, {source.name('address', CLOCK)} = zeros(2)")
        counts = f"{self._layout(axis_of(loop.writes[0]))}.running.tolist()"
        with source.block(f"for time, running in enumerate({counts})"):
            source.add("clock[0], clock[1] = running, time")
            for call in calls:
                self._call(call)
        source.add("running = sequences")
        self._release(loop)

    def _call(self, call: KernelStep | LibraryStep) -> None:
        if isinstance(call, KernelStep):
            self._call_kernel(call)
        else:
            self._call_library(call)
        self._release(call.step)

    def _make(self, writes: Iterable[Value]) -> None:
        source = self._source
        for value in (x for x in writes if self._holders.of(x) is x):
            if value in self._given:
                self._hold(value, f"tensors[{source.constant('name', self._given[value])}]")
            elif value in self._results:
                shape = _shape(self._rows(value.axis) if value.axis else None, self._results[value])
                dtype = source.constant("dtype", TORCH_TYPES[value.dtype])
                least = LEAST_LENT if len(self._results) > 1 else LEAST_LENT_ALONE
                self._hold(value, f"result({shape}, {dtype}, {self._bytes(value)}, {least})")
            else:
                self._blocks.add(value)
                source.add(f"{self._owner(value)} = take({self._bytes(value)})")
                source.add(f"{self._address(value)} = {self._owner(value)}.address")
            self._poison(self._address(value), self._bytes(value))

    def _poison(self, address: str, size: str) -> None:
        """An element that no kernel writes then shows in the results, as NaN."""
        if self._checked:
            self._source.add(f"memset({address}, 0xFF, {size})")

    def _release(self, step: Step) -> None:
        """The buffers that the step is the last to use."""
        passed_on = {x.inputs[0] for x in step.writes if isinstance(x.op, p.Scatter)}
        for holder in dict.fromkeys(self._holders.of(x) for x in step.frees if x not in passed_on):
            if holder in self._blocks:
                self._source.add(f"give({self._owner(holder)})")
            self._source.add(f"{self._owner(holder)} = None")

    def _call_kernel(self, call: KernelStep) -> None:
        source = self._source
        self._make(call.step.writes)
        parts = self._take_workspace(call)
        words = [self._word(argument) for argument in call.arguments]
        if isinstance(call, CheckedKernelStep):
            words += [parts.get(word) or self._size(x) for word, x in zip(words, call.arguments, strict=True)]
        form = f"{len(words)}q"
        if call.past_cache:  # the pool's blocks start a cache line, and so do torch's tensors
            form += "?"
            words.append(f"{self._bytes(call.past_cache[0])} >= {past_cache.LEAST_BYTES}")
        pack = source.constant("pack", struct.Struct(form).pack)
        source.add(f"{source.constant('step', call)}.run({pack}({', '.join(words)}))")
        if parts:
            source.add("give(workspace)")

    def _take_workspace(self, call: KernelStep) -> dict[str, str]:
        """One block for all that a kernel needs only while it runs. Gives the bytes of the part at each address."""
        source = self._source
        parts = {self._address(x): self._bytes(x) for x in call.passing}
        parts |= {self._word(x): self._size(x) for x in call.arguments if isinstance(x, k.Scratch | k.Workspace)}
        end = "0"
        for number, size in enumerate(parts.values()):  # each part starts a cache line
            source.add(f"end{number} = ({end} + {size} + {CACHE_LINE - 1}) & {-CACHE_LINE}")
            end = f"end{number}"
        if parts:
            source.add(f"workspace = take({end})")
        for number, (address, size) in enumerate(parts.items()):
            source.add(f"{address} = workspace.address" + (f" + end{number - 1}" if number else ""))
            self._poison(address, size)
        return parts

    def _word(self, argument: k.Argument) -> str:
        match argument:
            case k.Buffer(value):
                return self._address(value)
            case k.Threads():
                return "threads"
            case k.LayoutTable(axis, "longest"):
                return self._longest(axis)
            case k.LayoutTable(axis) if is_passed_by_value(argument):
                return self._rows(axis)
        return self._source.name("address", argument)

    def _size(self, argument: k.Argument) -> str:
        """In bytes."""
        match argument:
            case k.Buffer(value):
                return self._bytes(value)
            case k.Scratch(dtype, elements, private, slots_per, of_longest):
                rows = self._longest if of_longest else self._rows
                slots = " + ".join(["1", *(f"({rows(axis)} + {per - 1}) // {per}" for axis, per in slots_per)])
                return f"({slots}) * {elements * dtype.bytes}" + (" * threads" if private else "")
            case k.Workspace(dtype, own_rows, columns, elements):
                extents = (f"({self._longest(x.axis)} + {x.spare})" for x in (own_rows, columns) if x)
                return " * ".join(["min(threads, sequences)", *extents, str(elements * dtype.bytes)])
            case k.LayoutTable(axis, column) if not is_passed_by_value(argument):
                return "16" if argument == CLOCK else f"{self._layout(axis)}.host_table({column!r}).nbytes"
            case k.Lengths():
                return "8 * sequences"
        return "4" if isinstance(argument, k.Flag) else "8"

    def _call_library(self, call: LibraryStep) -> None:
        value, step = call.step.writes[0], self._source.constant("step", call)
        shape = _shape(self._rows(value.axis) if value.axis else None, value.shape)
        operands = ", ".join(self._tensor(x, _shape(self._rows(x.axis), x.shape)) for x in value.inputs)
        if isinstance(value.op, p.Convolution):  # torch has no convolution into given memory
            self._hold(value, f"{step}.run(([{operands}], {shape}, None))")
        else:
            self._make(call.step.writes)
            self._source.add(f"{step}.run(([{operands}], {shape}, {self._tensor(value, shape)}))")

    def _tensor(self, value: Value, shape: str) -> str:
        if self._holders.of(value) in self._blocks:
            return f"{self._owner(value)}.tensor({shape}, {self._source.constant('dtype', TORCH_TYPES[value.dtype])})"
        return f"{self._owner(value)}.view({shape})"


def _shape(rows: str | None, sample: Sequence[int]) -> str:
    sizes = [*([rows] if rows else []), *(str(int(size)) for size in sample)]
    return f"({''.join(f'{size}, ' for size in sizes)})"


def _segments(calls: Iterable[KernelStep | LibraryStep]) -> Iterator[list[KernelStep | LibraryStep]]:
    """Steps whose layouts are all known before the first of them runs. All but a plan's last end with a `Where`."""
    segment = []
    for call in calls:
        segment.append(call)
        if isinstance(call.step.writes[0].op, p.Compact):
            yield segment
            segment = []
    if segment:
        yield segment
