"""The interpreter accepts code that Triton's compiler rejects, so the golden cases' kernels are compiled too."""

import ast
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest
from support import GOLDEN, golden_record, plan

from brainc.kernels.build import compile_for
from brainc.kernels.emit import emit_plan
from brainc.kernels.kernel import dtype_of
from brainc.kernels.shapes import gpu_shape

pytest.importorskip("triton")

# Between them they have every form of kernel, the special functions, gathers, scatters and a product's operands.
SAMPLE = (
    "map-chain",
    "matmul-dense",
    "reduce-argmax",
    "reduce-layer-norm",
    "reduce-logsum-all",
    "reduce-prod-sequence",
    "seq-attention-pool",
    "seq-scatter-duplicates",
)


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

    def __call__(self, kernel):
        if (key := essence(kernel)) not in self._binaries:
            self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            try:
                job = self._pool.submit(compile_for, kernel, gpu_shape(kernel.geometry), "sm_90")
                self._binaries[key] = job.result()
            except BrokenProcessPool:
                self.close()
                pytest.fail(f"the compiler died on\n{kernel.function}")
        return self._binaries[key]

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


@pytest.fixture(scope="module")
def compiler():
    compiler = Compiler()
    yield compiler
    compiler.close()


def check(compiler, text, grad, precision):
    for kernel in emit_plan(plan(text, grad, precision)).values():
        binary = compiler(kernel)
        assert ".target sm_90" in binary.ptx and binary.cubin.startswith(b"\x7fELF"), kernel.function


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_golden_kernels_compile(case, compiler):
    text, record = golden_record(case)
    check(compiler, text, None, "float")
    if "grad" in record:
        check(compiler, text, record["grad"], "float")


@pytest.mark.parametrize("precision", ["double", "half", "bfloat16"])
@pytest.mark.parametrize("name", SAMPLE)
def test_other_precisions_compile(name, precision, compiler):
    text, record = golden_record(GOLDEN[0].with_name(f"{name}.json"))
    check(compiler, text, record.get("grad"), precision)
