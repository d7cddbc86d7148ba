"""Every primitive's gradient against finite differences, in double precision."""

import pytest
import torch
from support import as_lists, module, packed, plan, random_inputs, samples_of

import brainc
from brainc.lowering.ir import primitives as p

PRELUDE = """
x = Input {(3:4)}; z = Input {(3:4)}; keep = Input {1}; word = Input {6, sparse=true}
W = ParameterTensor {(5:3), init='uniform1'}; E = ParameterTensor {(3:6), init='uniform1'}
small = 0.9 .* Tanh (x); twice = (keep > 0) + (keep > 0.5); t = DynamicAxis ()
"""
REDUCTIONS = [
    f"{name} (x, axis={axis})"
    for name in ("ReduceSum", "ReduceMean", "ReduceLogSum", "ReduceMin", "ReduceMax", "ReduceProd")
    for axis in (2, "'sequence'", "'batch'", "'all'")
]
CASES = [
    *(f"{name} (x)" for name in ("Abs", "Exp", "Sigmoid", "Tanh", "ReLU", "Sin", "Cosine", "Sinh", "Cosh", "Asinh")),
    *(f"{name} (small)" for name in ("Asin", "Acos", "Atanh")),
    *(f"{name} (2 + small)" for name in ("Log", "Sqrt", "Reciprocal")),
    *(f"{name} (x)" for name in ("Softmax", "LogSoftmax", "BS.Sequences.First", "BS.Sequences.Last", "Transpose")),
    *REDUCTIONS,
    "x .* z - Floor (z) / (2 + small)",
    "LogPlus (x, Slice (0, 1, z))",
    "BS.Boolean.If (x > z, Clip (-0.5, z, x), -z)",
    "Splice ((x : Slice (1, 3, z, axis=2) : Slice (0, 1, E, axis=2)), axis=2)",
    "Slice (0, 1, x) .* Slice (2, 3, x) + Slice (1, 3, NewReshape (x, (3:4)))",
    "Crop (x, Slice (0, 2, Slice (0, 2, z), axis=2), xOffset=1, yOffset=2)",
    "x - ReduceMean (z, axis='sequence') .* ReduceMean (z, axis='batch')",
    "W * x",
    "W * E",
    "TransposeTimes (E, x)",
    "TransposeTimes (x, z)",
    "TransposeTimes (x, E)",
    "x * Transpose (z)",
    "E * word",
    "TransposeTimes (word, Transpose (E))",
    "TransposeTimes (word, NewReshape (x, (6:2)))",
    "E * BS.Sequences.Scatter (twice, BS.Sequences.Gather (twice, PastValue (6, word)))",
    "GatherPacked (3 .* (keep > 0), E)",
    "BS.Sequences.Gather (twice, x)",
    "BS.Sequences.Scatter (twice, Sin (BS.Sequences.Gather (twice, x)))",
    "GatherPacked (PackedIndex (x, 0 .* keep), x)",
    "ScatterPacked (x, PackedIndex (x, 0 .* keep), z)",
    "Slice (1, -1, x, axis=-1)",
    "ReconcileDynamicAxis (Slice (0, 1, x, axis=-1), z) .* z",
    "PastValue (0, x, timeStep=2, initialState=BS.Sequences.Last (z)) .* FutureValue (0, z)",
    "Sigmoid (z) .* PastValue ((3:4), y, initialState=BS.Sequences.Last (z)) + x",
    "Tanh (x + Slice (0, 3, W) * FutureValue ((3:4), y, timeStep=2, initialState=Slice (0, 4, E, axis=2)))",
]


@pytest.mark.parametrize("expression", CASES)
def test_gradient_matches_finite_differences(expression, backend):
    net = module(f"{PRELUDE}\ny = {expression}", backend, precision="double")
    inputs = random_inputs(net, [3, 1, 4])
    leaves = [x.values for name, x in inputs.items() if name in "xz"] + list(net.parameters())
    generator = torch.Generator().manual_seed(2)

    def loss():
        y = net(**inputs)["y"]
        y = samples_of(y)
        return (y * torch.arange(1, y.numel() + 1).to(y).view(y.shape).sin()).sum()

    gradients = torch.autograd.grad(loss(), leaves, materialize_grads=True)  # a missing one must truly be 0
    assert any(gradient.any() for gradient in gradients)
    for leaf, gradient in zip(leaves, gradients, strict=True):
        step = 1e-6 * torch.randn(leaf.shape, generator=generator, dtype=torch.float64).to(leaf)
        with torch.no_grad():
            leaf += step
            above = loss()
            leaf -= 2 * step
            below = loss()
            leaf += step
        assert (gradient * step).sum().item() == pytest.approx((above - below).item() / 2, rel=1e-6, abs=1e-13)


@pytest.mark.parametrize(
    ("expression", "x", "y", "dx"),
    [
        ("Log (x)", [0, -1, 2], [-85.1, -85.1, 0.693147], [9.0879e36, 9.0879e36, 0.5]),
        ("Sqrt (x)", [0, -1, 4], [0, 0, 2], [0, 0, 0.25]),
        ("Reciprocal (x)", [0, -1, 2], [0, -1, 0.5], [0, -1, -0.25]),
        ("ReLU (x) + Abs (x)", [0, -1, 2], [0, 1, 4], [0, -1, 2]),
        ("ReduceLogSum (x - 1e300 .* 1e300)", [0, 1, 2], [-float("inf")], [0, 0, 0]),
        ("StopGradient (x) .* x", [0, -1, 2], [0, 1, 4], [0, -1, 2]),
    ],
)
def test_guards(expression, x, y, dx, backend):
    given = packed([x])
    given.values.requires_grad_()
    result = module(f"x = Input {{3}}; y = {expression}", backend)(x=given)["y"].values
    result.sum().backward()
    assert result[0].tolist() == pytest.approx(y, rel=1e-4)
    assert as_lists(given.values.grad)[0] == pytest.approx(dx, rel=1e-3)


@pytest.mark.parametrize("expression", ["x .* CrossEntropyWithSoftmax (x, x)", "ReduceProd (x)"])
def test_a_second_derivative_is_refused_where_it_would_be_wrong(expression, backend):
    net = module(f"x = Input {{3}}; y = {expression}", backend)
    x = random_inputs(net, [3])["x"]
    with pytest.raises(brainc.Error, match="first derivatives only"):
        torch.autograd.grad(net(x=x)["y"].values.sum(), x.values, create_graph=True)


@pytest.mark.parametrize(
    "expression",
    [
        "d .* Reciprocal (Sqrt (ReduceMean (d .* d) + 0.00001))",
        "Log (x .* x + 1)",
        "Tanh (MaxPoolingLayer {(2:2), stride=(2:2)} (x .* x))",
        "Tanh (AveragePoolingLayer {(2:2)} (x))",
        "Tanh (ConvolutionalLayer {2, (2:2), initValueScale=3} (x .* x))",
        "ReduceLogSum (x .* x) .* ReduceMax (x, axis='sequence')",
        "Tanh (x .* PastValue ((4:2:1), y) + Sqrt (x .* x + 1))",
    ],
)
def test_the_torch_back_end_has_second_derivatives_of_stated_gradients(expression):
    net = brainc.compile(
        f"x = Input {{(4:2:1)}}; d = x - ReduceMean (x); y = {expression}", outputs="y", backend="torch"
    ).double()
    x = torch.randn(4, 1, 2, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: net(x=brainc.Packed(x, [3, 1]))["y"].values, x, fast_mode=True)


def test_one_sample_a_sequence_broadcasts_beside_empty_sequences(backend):
    net = module("x = Input {1}; y = ReconcileDynamicAxis (Slice (-1, 0, x, axis=-1), x)", backend)
    x = packed([1, 2], [], [3])
    y = net(x=x._replace(values=x.values.requires_grad_()))["y"]
    y.values.sum().backward()
    assert (as_lists(y), as_lists(x.values.grad)) == ([[2, 2], [], [3]], [0, 2, 1])


def test_frozen_parameters_and_stopped_gradients_cost_no_launch():
    text = "x = Input {8}; W = ParameterTensor {(8:8), learningRateMultiplier=%d}; y = Tanh (W * %s)"
    counts = [
        sum(step.is_library for step in plan(text % case, "y").steps)
        for case in ((1, "x"), (0, "x"), (0, "StopGradient (x)"))
    ]
    assert counts == [3, 2, 1]


def test_a_sparse_product_and_its_gradient_have_no_dense_sample():
    steps = plan("w = Input {50000, sparse=true}; y = ParameterTensor {(8:50000)} * w", "y").steps
    assert max(value.type.size for step in steps for value in step.values if value.axis) == 8
    assert any(isinstance(value.op, p.Scatter) for value in steps[-1].writes)
