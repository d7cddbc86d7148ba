"""Compiles kernels for GPUs that are not there. The interpreter accepts code that Triton's compiler rejects."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from unittest import mock

from brainc.kernels.triton.build import compile_for
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.shapes import gpu_shape

TARGETS = ("sm_80", "sm_90", "gfx942")
_accepted = set()


class _Accepted(Exception):
    pass


def assert_accepted(plan, target):
    """Stops after Triton's front end, which checks types, shapes and scopes, and verifies the IR that it has made."""
    from triton.compiler import ASTSource

    make_ir = ASTSource.make_ir

    def stop(*arguments):
        make_ir(*arguments)
        raise _Accepted

    with mock.patch.object(ASTSource, "make_ir", stop):
        for kernel in emit_plan(plan).values():
            if (key := (kernel.fingerprint, target)) not in _accepted:
                with suppress(_Accepted):
                    compile_for(kernel, gpu_shape(kernel.geometry), target)
                _accepted.add(key)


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
