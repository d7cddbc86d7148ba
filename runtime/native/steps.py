"""A plan's steps, ready for its program to call."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cached_property

from torch import Tensor

from brainc.kernels import kernel as k
from brainc.kernels.cpu.kernel import CpuKernel
from brainc.kernels.cpu.llvm.module import llvm_text
from brainc.kernels.cpu.machine import host
from brainc.kernels.cpu.past_cache import results_past_cache
from brainc.kernels.ir.expressions import Pointer
from brainc.kernels.ir.verifier import verify
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Value
from brainc.lowering.schedule.steps import Step
from brainc.runtime.library import call_library
from brainc.runtime.native.cache import function_of


class KernelStep:
    """One call of machine code. `run` takes the kernel's arguments, as 64-bit words.

    If it has results that may be written `past_cache`, one more byte says whether to. That code is built on demand.
    """

    def __init__(self, step: Step, kernel: CpuKernel, unread: set[Value]) -> None:
        self.step, self.kernel = step, kernel
        self.arguments = [pointer.argument for pointer in kernel.pointers]
        phases = step.recurrence.plan.steps if step.recurrence else step.phases
        written = [x for phase in phases for x in phase.writes]
        self.passing = [x for x in written if not isinstance(x.op, p.Scatter) and x not in step.writes]  # in its phases
        self.past_cache = results_past_cache(step, kernel, unread) if host().writes_past_cache else []
        self._plain = self._build([])
        self.run = self._run_either if self.past_cache else self._plain

    def _run_either(self, words: bytes) -> None:
        (self._for_large_results if words[-1] else self._plain)(words[:-1])

    @cached_property
    def _for_large_results(self) -> Callable[[bytes], None]:
        buffers = [k.Buffer(value) for value in self.past_cache]
        return self._build([pointer for pointer in self.kernel.pointers if pointer.argument in buffers])

    def _build(self, past_cache: list[Pointer]) -> Callable[[bytes], None]:
        return function_of(llvm_text(self.kernel, host(), past_cache=past_cache))


class CheckedKernelStep(KernelStep):
    """Is verified, and built to test every access. After the arguments, `run` takes the bytes of each one's buffer."""

    def _build(self, past_cache: list[Pointer]) -> Callable[[bytes], None]:
        verify(self.kernel.statements, needs_barriers=False)
        function, name = (
            function_of(llvm_text(self.kernel, host(), checked=True, past_cache=past_cache)),
            self.kernel.name,
        )

        def run(words: bytes) -> None:
            fault = ctypes.c_int64()
            function(words + struct.pack("q", ctypes.addressof(fault)))
            if fault.value:
                raise k.OutOfBounds(f"{name}: an access leaves its buffer")

        return run


class LibraryStep:
    """One large product, convolution or sort, through torch."""

    arguments: Sequence[k.Argument] = ()

    def __init__(self, step: Step) -> None:
        self.step = step
        self.run: Callable[[tuple[list[Tensor], Shape, Tensor]], Tensor] = self._call

    def _call(self, arguments: tuple[list[Tensor], Shape, Tensor]) -> Tensor:
        """Of the operands, the result's shape, and the tensor to fill."""
        operands, shape, out = arguments
        return call_library(self.step.writes[0], operands, shape, lambda: out)
