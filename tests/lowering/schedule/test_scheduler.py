import pytest
import sympy
import torch
from support import assert_back_ends_agree, module, plan, random_inputs, values_and_gradients

from brainc.lowering.ir import primitives as p
from brainc.lowering.schedule.costs import peak_memory
from brainc.lowering.schedule.plan import schedule
from brainc.lowering.schedule.traffic import least_traffic, traffic

pytest.importorskip("triton")
X = "x = Input {(24:10)}; z = Input {(24:10)}; b = ParameterTensor {24}; keep = Input {1}\n"
CHAIN = "Tanh (NewReshape (Transpose (Slice (4, 20, Exp (x) .* Sigmoid (b))), (20:8)))"
samples = sympy.Symbol("samples")


@pytest.mark.parametrize("axis", ["None", "1", "2", "'sequence'", "'batch'", "'all'"])
@pytest.mark.parametrize("reduction", ["ReduceMean", "ReduceLogSum", "ReduceProd", "Argmin"])
def test_a_chain_of_maps_and_views_with_a_reduction_is_one_kernel(reduction, axis):
    text = f"{X} y = {reduction} ({CHAIN}, axis={axis})"
    assert len(plan(text).steps) == 1
    assert_back_ends_agree(text, [2, 3], precision="double")


@pytest.mark.parametrize(
    "expression",
    [
        "Softmax (x, axis=2) .* z",
        "x .* Sqrt (ReduceMax (x) + ReduceMin (z) + ReduceSum (x .* z))",
        "Tanh (ReduceMax (x, axis='sequence') - ReduceSum (x .* z, axis='sequence'))",
        "Softmax (ReduceMean (x .* ReduceSum (z), axis='sequence'))",
        "Sqrt (ReduceSum (x .* x, axis='batch')) + ReduceMax (x, axis='batch')",
        "Sin (BS.Sequences.Last (x .* z)) + BS.Sequences.First (x)",
    ],
)
def test_producers_siblings_and_consumers_share_a_kernel_and_move_the_least_bytes(expression):
    text = f"{X} y = {expression}"
    found = plan(text)
    assert [traffic(step) for step in found.steps] == [least_traffic(found)]
    assert_back_ends_agree(text, [2, 3], precision="double")


def test_a_gather_and_the_scatter_that_undoes_it_need_no_buffer_between_them_and_no_atomics():
    text = f"{X} y = BS.Sequences.Scatter (keep > 0, Sin (BS.Sequences.Gather (keep > 0, Exp (x)))) + z"
    writes = [value for step in plan(text, "y").steps for value in step.writes]
    assert sum(isinstance(value.op, p.Compact) for value in writes) == 1
    assert not any(isinstance(value.op, p.Scatter) for value in writes)
    assert all(value.type.size == 1 for value in writes if value.axis and value.axis.name != "*")


def test_a_sparse_term_of_a_gradient_is_added_in_place():
    text = "z = Input {500}; label = Input {500, sparse=true}; y = ReduceLogSum (z) - TransposeTimes (label, z)"
    wide = [value for step in plan(text, "y").steps for value in step.writes if value.type.size == 500]
    assert [type(value.op) for value in wide] == [p.Copy, p.Scatter]
    assert_back_ends_agree(text, [2, 3], precision="double")


def test_memory_does_not_grow_with_depth():
    def peak(layers):
        text = f"x = Input {{64}}; h[i:0..{layers}] = if i == 0 then x else Tanh (ParameterTensor {{(64:64)}} * h[i-1])"
        return peak_memory(plan(f"{text}; y = h[{layers}]"))

    assert peak(3) == peak(30) == [2 * 256 * samples]


def test_the_backward_pass_keeps_only_what_it_cannot_cheaply_recompute():
    net = module("x = Input {64}; d = x - ReduceMean (x); y = Sin (Exp (d) .* Tanh (d))", "triton")
    inputs, saved = random_inputs(net, [5]), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
        net(**inputs)
    assert sorted(saved) == [5, 5 * 64]  # the rows' sums, and x


@pytest.mark.parametrize(
    "layer",
    [
        "Sin (h[i-1]) + 0.1 .* h[i-1]",
        "0.5 .* (PastValue (8, h[i-1]) + FutureValue (8, h[i-1]))",
        "0.4 .* (Splice ((Slice (3, 8, h[i-1]) : Slice (0, 3, h[i-1]))) + h[i-1])",
    ],
)
def test_values_that_are_used_twice_do_not_multiply_the_work(layer):
    def text(depth):
        return f"x = Input {{8}}; h[i:0..{depth}] = if i == 0 then x else {layer}; y = h[{depth}]"

    assert sum(step.group.work for step in plan(text(200)).steps) < 200 * 150
    assert_back_ends_agree(text(12), [4, 9], precision="double")


def test_a_network_thousands_deep_is_planned_and_run(backend):
    depth = 3000 if backend == "torch" else 1200
    net = module(f"x = Input {{2}}; h[i:0..{depth}] = if i == 0 then x else h[i-1] + 1; y = h[{depth}]", backend)
    inputs = random_inputs(net, [1])
    torch.testing.assert_close(values_and_gradients(net, inputs)["y"], inputs["x"].values + depth)


def test_a_splice_of_many_keeps_within_a_kernels_arguments():
    text = "x = Input {2}; y = Splice (array[0..119] (i => x .* ParameterTensor {2}))"
    assert max(len(step.reads) + len(step.writes) for step in plan(text).steps) < 100
    ours, reference = module(text, "triton"), module(text, "torch")
    x = random_inputs(ours, [2])["x"]
    with torch.no_grad():
        assert torch.equal(ours(x=x)["y"].values, reference(x=x)["y"].values)


def test_deterministic_mode_sorts_in_place_of_atomics():
    text = "w = Input {9, sparse=true}; y = Sin (ParameterTensor {(4:9)} * w)"
    steps = schedule(plan(text, "y").outputs, deterministic=True).steps
    kinds = {type(value.op) for step in steps for value in step.writes}
    assert p.Sort in kinds
    assert p.Scatter not in kinds


def test_a_node_is_credited_to_the_launches_that_compute_it():
    text = """x = Input {3}; e = Tanh (x); W = ParameterTensor {(4:3)}; H = ParameterTensor {(4:4)}
    fed = W * e; before = PastValue (4, y); mixed = H * before; sum = fed + mixed; y = Tanh (sum)"""
    found = [set(step.nodes) for step in plan(text).steps]
    assert found == [{"e"}, {"fed"}, {"before", "mixed", "sum", "y"}]
