"""Every combination of special values, as operands and as the incoming gradient, gives the same on each back end."""

import itertools

import pytest
import torch
from programs.cases import SPECIAL
from support import DEVICE, module, samples_of

import brainc
from brainc.dsl.ops import OPS
from brainc.lowering.rules.elementwise import OPERATIONS

pytest.importorskip("triton")

VALUES = (*SPECIAL, 0.5)
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceLogSum", "ReduceMin", "ReduceMax", "ReduceProd")
PAIR = "Splice ((a : b))"
EXPRESSIONS = [
    *(
        f"new ComputationNode {{ operation = '{name}'; inputs = ({' : '.join('abc'[: OPS[name].arity[0]])}) }}"
        for name in OPERATIONS
    ),
    *(f"{name} ({PAIR})" for name in REDUCTIONS),
    *(f"{name} (a, axis='sequence')" for name in REDUCTIONS),
    *(f"RowSlice (0, 1, {name} ({PAIR}))" for name in ("Softmax", "LogSoftmax")),
]


@pytest.mark.parametrize("y", EXPRESSIONS, ids=lambda y: y.split("'")[1] if y.startswith("new") else y)
def test_values_and_gradients(y):
    table = torch.tensor(list(itertools.product(VALUES, repeat=3)), dtype=torch.float64, device=DEVICE)
    along = "sequence" in y  # then a and b are the steps of one sequence
    columns = {"a": table[:, :2].flatten()} if along else {"a": table[:, 0], "b": table[:, 1], "c": table[:, 2]}

    def results(backend):
        net = module(f"a = Input {{1}}; b = Input {{1}}; c = Input {{1}}; y = {y}", backend, precision="double")
        leaves = {name: x.clone().requires_grad_() for name, x in columns.items()}
        value = samples_of(net(**{name: brainc.Packed(x, [1 + along] * len(table)) for name, x in leaves.items()})["y"])
        if value.requires_grad:
            value.backward(table[:, 2:])
        return {"y": value} | {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in leaves.items()}

    torch.testing.assert_close(results("triton"), results("torch"), rtol=1e-12, atol=1e-300, equal_nan=True)
