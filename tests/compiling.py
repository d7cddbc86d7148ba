"""Compiles kernels for GPUs that are not there. The interpreter accepts code that Triton's compiler rejects."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from brainc.kernels.triton.build import compile_for
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.shapes import gpu_shape

TARGETS = ("sm_80", "sm_90", "gfx942")


class Compiler:
    """Works in another process, because a failed assertion in LLVM ends the one that it is in."""

    def __init__(self):
        self._pool, self._binaries = None, {}

    def __call__(self, kernel, target):
        if (key := (kernel.fingerprint, target)) not in self._binaries:
            self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            try:
                job = self._pool.submit(compile_for, kernel, gpu_shape(kernel.geometry), target)
                self._binaries[key] = job.result()
            except BrokenProcessPool:
                self.close()
                raise AssertionError(f"the compiler died on\n{kernel.function}") from None
        return self._binaries[key]

    def assert_builds(self, plan, target):
        for kernel in emit_plan(plan).values():
            assembly, code = self(kernel, target).files.values()
            assert target.encode() in assembly and code.startswith(b"\x7fELF"), kernel.function

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None
