"""Compiles kernels for GPUs that are not there. The interpreter accepts code that Triton's compiler rejects."""

import ast
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from brainc.kernels.kernel import dtype_of
from brainc.kernels.triton.build import compile_for
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.shapes import gpu_shape

TARGETS = ("sm_80", "sm_90", "gfx942")


def essence(kernel):
    """Equal for kernels that differ only in names and comments."""
    function = ast.parse(kernel.function).body[0]
    function.name = "kernel"
    del function.body[0]  # the docstring
    numbers = {argument.arg: i for i, argument in enumerate(function.args.args)}
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    for name in names:
        if isinstance(name.ctx, ast.Store):
            numbers.setdefault(name.id, len(numbers))
    for name in names:
        name.id = str(numbers.get(name.id, name.id))
    shape = gpu_shape(kernel.geometry)
    body = tuple(map(ast.dump, function.body))
    return body, tuple(map(dtype_of, kernel.arguments)), tuple(shape.blocks(kernel).items()), shape.warps


class Compiler:
    """Works in another process, because a failed assertion in LLVM ends the one that it is in."""

    def __init__(self):
        self._pool, self._binaries = None, {}

    def __call__(self, kernel, target):
        if (key := (essence(kernel), target)) not in self._binaries:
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
