"""Generated Triton reads as a person's. The snapshots show whole kernels."""

import ast
import re
from collections import Counter

import pytest
import torch
from support import FUSION, plan

from brainc.kernels.ir import expressions as e
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.kernel import Geometry
from brainc.kernels.triton.tile import Tile, lanes_along
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Type, Value
from brainc.lowering.schedule.groups import Form

CELL = """x = Input {48}
z = x + ParameterTensor {(48:16)} * PastValue (16, y)
f = Sigmoid (Slice (0, 16, z))
i = Sigmoid (Slice (16, 32, z))
g = Tanh (Slice (32, 48, z))
before = PastValue (16, c)
c = f .* before + i .* g
y = Tanh (c)
loss = Sin (y)"""


def comments_over(function):
    """Each line of code, and the comment that holds for it."""
    comment = None
    for line in map(str.strip, function.splitlines()):
        if not line or line.startswith("#"):
            comment = line or None
        else:
            yield line, comment


def test_a_cell_keeps_its_formulas_under_their_lines():
    (kernel,) = emit_plan(plan(CELL)).values()
    comments = dict(comments_over(kernel.function))
    assert comments["c = f * before + i * g"].endswith(":7  c = f .* before + i .* g")
    assert comments["y = libdevice.tanh(c)"].endswith(":8  y = Tanh (c)")
    assert comments["row = start + time"] is None


def test_a_backward_loops_row_belongs_to_no_line():
    backward = [kernel for kernel in emit_plan(plan(CELL, "loss")).values() if kernel.geometry.form is Form.LOOP][-1]
    comments = dict(comments_over(backward.function))
    assert comments["row = last_row - time"] is None and comments["last_row = end - 1"] is None


def test_few_names_are_told_apart_by_a_number():
    endings = Counter()
    for case in FUSION[::3]:
        for kernel in emit_plan(plan(case.read_text(), "loss")).values():
            names = [
                x.id
                for x in ast.walk(ast.parse(kernel.function))
                if isinstance(getattr(x, "ctx", 0), ast.Store) and isinstance(x, ast.Name)
            ]
            endings.update(bool(re.search(r"(?<!_from)(?<!_of)_\d+$", name)) for name in names)
    assert endings[False] > 100 and endings[True] < 0.1 * endings.total()


@pytest.mark.parametrize(("function", "operands"), [("expm1", 1), ("erf", 1), ("atan2", 2)])
def test_a_function_that_the_printer_does_not_know_is_libdevices(function, operands):
    interpreter = pytest.importorskip("brainc.kernels.triton.interpreter")
    tile, lanes = Tile(["col"]), lanes_along("col", 4)
    x, y = (Value(p.Input(name), (), Type((4,), DType.FLOAT)) for name in "xy")
    loaded = tile.code.define("x", e.load(tile.addresses.buffer(x), lanes))
    tile.code.store(tile.addresses.buffer(y), lanes, e.call(function, *[loaded, loaded + 1][:operands]))
    kernel = tile.kernel("k0_y", [y], (), Geometry(Form.TILES, None, 1, 1, 4, 0, 4))
    given, result = torch.tensor([-2, 0, 1e-9, 3]), torch.empty(4)
    interpreter.interpret(kernel, (1, 1, 1), [given, result], [], checked=True)
    assert f"libdevice.{function}(" in kernel.function
    torch.testing.assert_close(result, getattr(torch, function)(*[given, given + 1][:operands]), rtol=1e-6, atol=0)


def test_the_names_of_stacked_layers_stay_short():
    layers = "Sequential (Sequential (DenseLayer {4} : Tanh) : DenseLayer {4} : Sin : Tanh)"
    first = next(iter(emit_plan(plan(f"model = {layers}; y = model (Input {{4}})")).values())).function
    assert " b = tl.load(model_0_0_0_b_ptr" in first and "x_x" not in first
