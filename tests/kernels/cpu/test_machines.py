"""Code for processors and systems that are not this one."""

import re
from functools import cache

import pytest
import torch
from native import assert_right, launches, native, vectors_of
from support import random_inputs

from brainc.kernels.cpu.llvm.build import assembly, object_code
from brainc.kernels.cpu.llvm.module import llvm_text
from brainc.kernels.cpu.llvm.team import PARALLEL_FOR
from brainc.kernels.cpu.machine import Machine, host
from brainc.lowering.passes import products
from brainc.lowering.schedule.groups import Form

AVX512 = Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f,+f16c")
MACHINES = {
    "AVX-512": (AVX512, b"\x7fELF"),
    "SSE2": (Machine("x86_64-unknown-linux-gnu", "x86-64", ""), b"\x7fELF"),
    "Windows": (Machine("x86_64-pc-windows-msvc", "haswell", "+avx,+f16c"), b"\x64\x86"),
    "Windows, as MCJIT loads it": (Machine("x86_64-pc-windows-msvc-elf", "haswell", "+avx,+f16c"), b"\x7fELF"),
    "macOS": (Machine("arm64-apple-darwin", "apple-m1", ""), b"\xcf\xfa\xed\xfe"),
}
NETWORK = """
x = Input {37}; word = Input {9, sparse=true}; E = ParameterTensor {(37:9)}; H = ParameterTensor {(37:37)}
h = Tanh (x + E * word + H * PastValue (37, h))
k = BS.Sequences.Gather (Slice (0, 1, x) > 0, Sigmoid (h) .* Log (2 + h))
y = LogPlus (ReduceSum (Softmax (k), axis='sequence'), Exp (ReduceMax (x, axis='batch')))
"""
# What LLVM makes of loops that fill or copy, and of rounding where there is no instruction for it.
C_LIBRARY = {"memset", "memcpy", "memmove", "bzero", "ceil", "floor", "floorf"}


@pytest.mark.parametrize("size", [16, 64])
def test_code_for_other_vector_widths_is_right(size):
    with vectors_of(size):
        launched = assert_right(NETWORK, [5, 0, 9, 1], precision="float")
    assert {call.step.group.target.vector_bytes for call in launched} == {size}


@pytest.mark.parametrize(
    ("features", "outputs", "library_calls"),
    [
        ("+avx,+avx512f,+sse4a", 80, 0),
        ("+avx,+avx512f,+sse4a", 20, 3),
        ("+avx,+avx512f", 80, 3),
        ("+avx,+sse4a", 80, 3),
    ],
    ids=["AMD with AVX-512", "narrow weights", "Intel", "AMD with AVX2"],
)
def test_large_products_are_generated_where_the_library_is_slow(monkeypatch, features, outputs, library_calls):
    monkeypatch.setattr(products, "MOST_WEIGHTS", 100)
    monkeypatch.setitem(vars(host()), "target", Machine(AVX512.triple, "x86-64", features).target)
    launched = assert_right(f"x = Input {{70}}; y = ParameterTensor {{({outputs}:70)}} * x", [5, 2])
    assert sum(call.step.is_library for call in launched) == library_calls


@cache
def kernels(size):
    with vectors_of(size), launches() as launched:
        forward(native(NETWORK, precision="half"))
    return [call.kernel for call in launched if not call.step.is_library]


def forward(net):
    with torch.no_grad():
        net(**random_inputs(net, [3]))


def called_in(code):
    """The functions that some assembly calls and does not define, by their names in C."""
    called = re.findall(r"^\s+(?:callq?|bl?|jmp|movabsq|adrp\s+\w+,)\s+[$*]?([A-Za-z_][\w.@]*)", code, re.MULTILINE)
    called = [re.sub("@(GOTPAGE|PAGE|PLT)$", "", name) for name in called]
    return {name.removeprefix("_") for name in called if f"\n{name}:" not in code}


@pytest.mark.parametrize("name", MACHINES)
def test_other_machines_need_only_torchs_threads_and_the_c_library(name, monkeypatch):
    """So no scalar `expf`, and none of a C compiler's own helpers, such as `__chkstk` or `__truncsfhf2`."""
    machine, magic = MACHINES[name]
    texts = [llvm_text(kernel, machine) for kernel in kernels(machine.target.vector_bytes)]
    monkeypatch.setattr("brainc.kernels.cpu.llvm.build.host", lambda: machine)  # as it would build for itself
    code = [assembly(text, machine) for text in texts]
    assert set().union(*map(called_in, code)) - C_LIBRARY == {PARALLEL_FOR}
    assert any("%zmm" in one for one in code) == (machine is AVX512)
    assert object_code(texts[0], machine).startswith(magic)


@pytest.mark.parametrize("precision", ["float", "double"])
def test_common_functions_are_never_called_lane_by_lane(precision):
    def called(expression):
        with launches() as launched:
            forward(native(f"x = Input {{40}}; y = {expression}", precision=precision))
        return set().union(*(called_in(assembly(llvm_text(call.kernel, host()), host())) for call in launched))

    assert called("LogPlus (Exp (x) + Log (x), Tanh (x) + Sigmoid (x)) + Sqrt (x)") == {PARALLEL_FOR}
    assert called("Asin (x) + Acos (x) + Atan (x) + Sinh (x) + Cosh (x) + Asinh (x) + Atanh (x)") == {PARALLEL_FOR}
    assert called("Sin (x)") & {"sin", "sinf"}  # for huge angles


def test_spilled_vectors_are_aligned():
    """Or a kernel's speed would depend on where the stack happens to lie."""
    machine, _ = MACHINES["Windows"]
    code = "".join(assembly(llvm_text(kernel, machine), machine) for kernel in kernels(machine.target.vector_bytes))
    spills = re.findall(r"vmov(\w+)\s+%ymm.*Spill", code)
    assert spills and not [move for move in spills if "u" in move]


@pytest.mark.parametrize("columns", [44, 48])
def test_sums_of_any_width_stay_in_vector_registers(columns):
    """A weights' gradient, whose last panel is narrower than the others."""
    with vectors_of(64):
        launched = assert_right(f"x = Input {{6}}; y = ParameterTensor {{({columns}:6)}} * x", [4], precision="float")
    (summed,) = [call.kernel for call in launched if call.step.group.form is Form.SUMMED]
    loops = re.findall(r"Inner Loop Header(.*?)^\s+j\w+\s", assembly(llvm_text(summed, AVX512), AVX512), re.M | re.S)
    (multiplying,) = [loop for loop in loops if "vfmadd" in loop]
    assert multiplying.count("\n") < 2 * multiplying.count("vfmadd") <= 2 * 6 * 4


def test_rows_of_an_odd_width_are_not_put_together_lane_by_lane():
    text = "x = Input {100}; d = x - ReduceMean (x, axis='sequence'); y = d .* ReduceMax (d .* d, axis='sequence')"
    with vectors_of(64):
        launched = assert_right(text, [4, 0, 3], precision="float")
    code = "".join(assembly(llvm_text(call.kernel, AVX512), AVX512) for call in launched)
    assert "%zmm" in code and code.count("vinsertps") < 10
