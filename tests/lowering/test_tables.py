"""An operation has a row in one table of each layer. A missing row would otherwise show only when it is used."""

import pytest

from brainc.dsl.ops import OPS
from brainc.dsl.ops.base import Synonym
from brainc.kernels.triton.functions import CALLS, OPERATORS
from brainc.lowering.ir.primitives import FUNCTIONS
from brainc.lowering.lower import RULES
from brainc.runtime.eager import primitives as torch_ops

SCALAR_FUNCTIONS = FUNCTIONS.keys() - {"cast"}  # which takes its type from its result


def test_every_operation_has_a_rule():
    rewritten = {"LegacyReshape", "RowRepeat"} | {name for name, op in OPS.items() if isinstance(op, Synonym)}
    assert {name for name, op in OPS.items() if op.has_value} - rewritten == RULES.keys()


@pytest.mark.parametrize("table", [CALLS | OPERATORS, torch_ops.FUNCTIONS], ids=["triton", "torch"])
def test_each_back_end_has_every_scalar_function(table):
    assert table.keys() == SCALAR_FUNCTIONS


def test_onnx_has_the_operator_that_a_function_names():
    onnx = pytest.importorskip("onnx")
    assert [
        function.onnx for function in FUNCTIONS.values() if function.onnx and not onnx.defs.has(function.onnx)
    ] == []
