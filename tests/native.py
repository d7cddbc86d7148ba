"""Ways to watch the native back end, and to make it act as on large data or on other processors."""

import threading
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from unittest import mock

import pytest
import torch
from llvmlite import binding
from support import DEVICE, assert_back_ends_agree, module

from brainc.kernels.cpu import across_rows, kernel, sweeps, tiles
from brainc.kernels.cpu.machine import Machine
from brainc.kernels.kernel import checks_bounds
from brainc.lowering.schedule.target import cpu_target
from brainc.runtime.native import cache, steps

_patching = threading.Lock()


def quick_function_of(text):
    """In place of `function_of`: a checked kernel is built as it is written, in an eighth of the time."""
    return _unoptimized_function_of(text) if checks_bounds() else cache.function_of(text)


@lru_cache(maxsize=2048)
def _unoptimized_function_of(text):
    with _patching, mock.patch.object(cache, "object_code", _unoptimized_code):
        return cache.function_of.__wrapped__(text)


def _unoptimized_code(text, machine):
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(machine.triple)
    target, parsed = (
        target.create_target_machine(machine.cpu, machine.features, opt=0, jit=True),
        binding.parse_assembly(text),
    )
    parsed.data_layout = str(target.target_data)
    parsed.verify()
    return target.emit_object(parsed)


def skip_beside_a_gpu():
    if DEVICE.type != "cpu":
        pytest.skip("this test keeps its data on the GPU")


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def small_shares():
    """Kernels that are built meanwhile share out any work at all, and cut a few rows into chunks and blocks."""
    with ExitStack() as stack:
        for frame in (across_rows, kernel, tiles):
            stack.enter_context(mock.patch.object(frame, "LEAST_WORK", 16))
        stack.enter_context(mock.patch.object(across_rows, "MOST_ROWS", 4))
        stack.enter_context(mock.patch.object(tiles, "LEAST_ADDED", 32))
        stack.enter_context(mock.patch.object(sweeps, "BLOCK_BYTES", 1024))
        yield


def vectors_of(size):
    """Schedules for registers of so many bytes. LLVM splits or joins them to suit this processor."""
    return mock.patch.object(Machine, "target", property(lambda _: cpu_target(size, 32)))


@contextmanager
def launches():
    """Gives a list that receives each step that runs meanwhile: a `KernelStep` or a `LibraryStep`."""
    seen = []

    def noted(step):
        seen.append(step)
        return vars(step)["run"]

    watch = property(noted, lambda step, run: vars(step).update(run=run))
    with ExitStack() as stack:
        for kind in (steps.KernelStep, steps.LibraryStep):
            stack.enter_context(mock.patch.object(kind, "run", watch, create=True))
        yield seen


def forms(launched):
    return [call.step.group.form for call in launched]


def native(text, **options):
    return module(text, "native", **options)


def assert_right(text, lengths, **options):
    """Values and gradients, against the torch back end. Gives the steps that ran."""
    with launches() as launched:
        assert_back_ends_agree(text, lengths, backends=["native"], **{"precision": "double", **options})
    return launched
