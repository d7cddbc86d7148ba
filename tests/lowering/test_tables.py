"""An operation has a row in one table of each layer. A missing row would otherwise show only when it is used."""

import pytest

from brainc.dsl.ops import OPS
from brainc.dsl.ops.base import Synonym
from brainc.kernels.ir.text import OPERATORS
from brainc.kernels.triton import printer
from brainc.lowering.ir.primitives import FUNCTIONS
from brainc.lowering.lower import RULES

SCALAR_FUNCTIONS = FUNCTIONS.keys() - {"cast"}  # which takes its type from its result


def test_every_operation_has_a_rule():
    rewritten = {"RowRepeat"} | {name for name, op in OPS.items() if isinstance(op, Synonym)}
    assert {name for name, op in OPS.items() if op.has_value} - rewritten == RULES.keys()


def test_a_scalar_function_that_triton_does_not_spell_is_in_libdevice():
    libdevice = pytest.importorskip("triton.language.extra.libdevice")
    assert SCALAR_FUNCTIONS - {"where", *OPERATORS, *printer.FUNCTIONS} <= set(dir(libdevice))


def test_onnx_has_the_operator_that_a_function_names():
    onnx = pytest.importorskip("onnx")
    named = {function.onnx for function in FUNCTIONS.values() if function.onnx}
    assert named and all(map(onnx.defs.has, named))
