"""A GPU's kernels for matrix states: chunks on the tensor cores, the steps that stand in for them, and their costs."""

import math

import pytest
import torch

pytest.importorskip("triton")

from state_models import KEPT, text
from support import DEVICE, assert_back_ends_agree, gpu_launch_shapes, module, plan, random_inputs

import brainc
from brainc.kernels.triton.emit import emit_plan

CHUNKED = ("gated", "scalar decay", "fixed decay", "rwkv 6", "with resets", "backwards, from a learnt state")
ONLY_FORWARD = ("delta", "gated delta", "vector-gated delta", "rwkv 7")
STEPPED = ("selective", "not linear", "momentum", "read both ways")
PLAIN = "S = g .* past (S) + k .* v; y = read (S, q)"
HEADS = "x (size) = Input {(size:8)}; q = x (N); k = x (N); v = x (N)\n"
UNIT = "k / Sqrt (ReduceSum (k .* k, axis=1))"
LAYERS = {
    "gated": HEADS + "g = x (N); y = GatedLinearAttention (q, k, v, Sigmoid (g))",
    "scalar decay": HEADS + "r = x (1); y = GatedLinearAttention (q, k, v, Exp (-Softplus (r)))",
    "delta": HEADS + f"r = x (1); y = DeltaRule (q, {UNIT}, v, Sigmoid (r))",
    "gated delta": HEADS + f"r = x (1); s = x (1); y = DeltaRule (q, {UNIT}, v, Sigmoid (r), decay=Sigmoid (s))",
    "mamba 2": """x = Input {(1:N:8)}; step = Input {(1:1:8)}; B = Input {N}; C = Input {N}; dt = Softplus (step)
        S = Exp (-dt .* Exp (ParameterTensor {(1:1:8)})) .* PastValue (0, S) + dt .* x .* B
        y = ReduceSum (S .* C, axis=1) + ParameterTensor {(1:1:8)} .* x""",
    "selective": """u = Input {8 * N}; step = Input {8 * N}; B = Input {N}; C = Input {N}
        y = SelectiveScan (u, Softplus (step), -Exp (ParameterTensor {(N : 8 * N)}), B, C)""",
}


def loop_kernels(both):
    return [kernel for i, kernel in emit_plan(both).items() if both.steps[i].block_loop]


@pytest.mark.parametrize("name", [*CHUNKED, *ONLY_FORWARD, *STEPPED])
def test_which_steps_have_chunks_and_that_those_are_right(name, thorough):
    network = text(KEPT[name], 18, 10, 1)
    has_products = ["tl.dot" in kernel.module for kernel in loop_kernels(plan(network, "y"))]
    assert has_products == [name not in STEPPED, name in CHUNKED]
    if name == "gated delta" or (thorough and name not in STEPPED):
        assert_back_ends_agree(network, [19, 0, 1], precision="double", backends=["triton"])


def with_decay(decay):
    return {
        "g": brainc.Packed(decay.reshape(-1, 1, 1, 1).expand(-1, 1, 1, 9).to(DEVICE).requires_grad_(), [len(decay)])
    }


@pytest.mark.parametrize(
    ("strong", "stepped"),
    [([-0.5, 2, 0.01], False), ([0], True), ([1e-4], True), ([0.02] * 10, True)],
)
def test_a_strong_decay_is_stepped_through_and_its_gradient_is_right(strong, stepped):
    """Single steps store each row by itself."""
    decay, stores = torch.full([18], 0.9), []
    decay[3 : 3 + len(strong)] = torch.tensor(strong)
    with gpu_launch_shapes(lambda program, kind, *_: stores.append(kind == "store")):
        assert_back_ends_agree(text(PLAIN, 9, 9, 1), [18], inputs=with_decay(decay), backends=["triton"])
    assert DEVICE.type == "cuda" or (sum(stores) > 16 * 4) == stepped


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_what_is_not_finite_does_not_reach_earlier_steps(special):
    results = []
    for backend in ("torch", "triton"):
        net = module(text(KEPT["delta"], 9, 9, 1), backend)
        with torch.no_grad():
            inputs = random_inputs(net, [6])
            inputs["v"].values[4, 0, 2] = special
            results.append(net(**inputs)["y"].values)
    assert results[1][:4].isfinite().all() and not results[1].isfinite().all()
    torch.testing.assert_close(*results, equal_nan=True)


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("name", LAYERS)
def test_launches(name, size):
    forward, both = (plan(f"N = {size}; {LAYERS[name]}", grad).steps for grad in (None, "y"))
    assert len(forward) <= 3 and len(both) - len(forward) <= 5
    assert sum(bool(step.block_loop) for step in both) == 2 and not any(step.loop for step in both)


@pytest.mark.parametrize(("name", "size"), [("gated", 128), ("gated delta", 64), ("selective", 64)])
def test_no_spills(name, size, compiler, thorough):
    if not thorough:
        pytest.skip("needs --thorough")
    kernels = loop_kernels(plan(f"N = {size}; {LAYERS[name]}; loss = Sin (y)", "loss"))
    assert [compiler(kernel, "sm_90").spill_bytes for kernel in kernels] == [0, 0]
