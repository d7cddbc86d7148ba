"""Offsets past 2^31 elements. Buffers are reserved but hardly touched, since only a launch's last programs run."""

import re

import pytest
import torch

pytest.importorskip("triton")

from support import DEVICE, gpu_launch_shapes, module, plan, samples_of

import brainc
from brainc.kernels.triton import interpreter, shapes
from brainc.kernels.triton.build import compile_for
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.launchers import Interpreted
from brainc.kernels.triton.shapes import gpu_shape
from brainc.kernels.triton.tables import table_kernel
from brainc.runtime.plans.state import PoisonedState, RunState
from brainc.runtime.plans.tables import TableMaker

SAMPLE = 2**31 + 2**17 + 5
ROWS, WIDTH = 2**15 + 3, 2**16


@pytest.fixture(autouse=True)
def last_programs_only(monkeypatch):
    every = interpreter.product  # in a checked run, programs go from last to first
    monkeypatch.setattr(interpreter, "product", lambda tiles, *others: every(tiles[:4], *others))
    monkeypatch.setattr(shapes, "_slots", lambda *_: 0)  # a scan's programs for later chunks come last, and are idle
    monkeypatch.setattr(PoisonedState, "empty", RunState.empty)
    if DEVICE.type != "cuda":  # a table is needed whole, so one program makes it
        monkeypatch.setattr(TableMaker, "_launcher", lambda _, name: Interpreted(table_kernel(name)))
    with gpu_launch_shapes():
        yield


def last_values(text, shape, lengths=None, **others):
    """y's last three values, for an x that ends in 1, 2, 3."""
    try:
        x = torch.empty(shape, dtype=torch.float16, device=DEVICE)
    except RuntimeError:
        pytest.skip("4 GiB cannot be reserved")
    x.view(-1)[-(2**20) :] = 0
    x.view(-1)[-3:] = torch.tensor([1, 2, 3])
    inputs = {name: brainc.Packed(value, lengths or [len(x)]) for name, value in {"x": x, **others}.items()}
    y = module(text, "triton", precision="half")(**inputs)["y"]
    return samples_of(y).view(-1)[-3:].tolist()


@pytest.mark.parametrize(
    ("y", "last"),
    [
        ("x + 1", [2, 3, 4]),
        ("Slice (-3, 0, x) + 1", [2, 3, 4]),
        ("Slice (-1, 0, x) + Constant (1, rows=3)", [4, 4, 4]),
        ("Splice ((x : -Slice (-2, 0, x)))", [3, -2, -3]),
        ("BS.Sequences.Last (x)", [1, 2, 3]),
        ("{ h = x + PastValue (0, h, defaultHiddenActivation=4) }.h", [5, 6, 7]),
        ("{ h = ReLU (x - PastValue (0, h, defaultHiddenActivation=2)) }.h", [0, 0, 1]),
    ],
)
@pytest.mark.parametrize("shape", [(1, SAMPLE), (ROWS, WIDTH)], ids=["in one sample", "across samples"])
def test_the_last_values_are_right(y, last, shape):
    assert last_values(f"x = Input {{{shape[1]}}}; y = {y}", shape, [1] * shape[0]) == last


def test_a_transposed_sample():
    text = f"x = Input {{({WIDTH}:{ROWS})}}; y = Transpose (x)"
    assert last_values(text, (1, ROWS, WIDTH)) == [0, 0, 3]


@pytest.mark.parametrize("x", [f"({WIDTH // 64}:{ROWS * 64})", WIDTH // 64], ids=["in one sample", "across samples"])
def test_sums_of_rows(x):
    shape = (ROWS * 64, WIDTH // 64) if isinstance(x, int) else (1, ROWS * 64, WIDTH // 64)
    assert last_values(f"x = Input {{{x}}}; y = ReduceSum (x, axis=1)", shape) == [0, 0, 6]


def test_a_sum_over_the_last_sequence():
    text = f"x = Input {{{WIDTH}}}; y = ReduceSum (x, axis='sequence')"
    assert last_values(text, (ROWS, WIDTH), [ROWS - 40, 39, 1])[-1] == 3


def test_a_lookup_in_a_large_sample():
    text = f"x = Input {{({WIDTH}:{ROWS})}}; word = Input {{{ROWS}, sparse=true}}; y = x * word"
    assert last_values(text, (1, ROWS, WIDTH), word=torch.tensor([ROWS - 1], device=DEVICE)) == [1, 2, 3]


@pytest.mark.parametrize(
    "y", ["Softmax (x)", "Argmax (x)", "ReduceSum (x, axis='batch')", "Slice (-1, 0, x)", "Splice ((x : Sin (x)))"]
)
def test_compiled_kernels_keep_sizes_past_31_bits(y):
    """The interpreter counts loops in Python's integers. The compiler drops one whose bound has wrapped round."""
    for kernel in emit_plan(plan(f"x = Input {{{SAMPLE}}}; y = {y}")).values():
        ptx = compile_for(kernel, gpu_shape(kernel.geometry), "sm_90").ptx
        numbers = [int(number) for number in re.findall(r"[ +](\d{10,})", ptx)]
        assert "ld.global" in ptx and max(numbers, default=0) >= SAMPLE - 1, kernel.function
