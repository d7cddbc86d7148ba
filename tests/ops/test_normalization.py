import math

import pytest
import torch
from support import module
from torch.nn import functional

import brainc

from .comparing import assert_computes, randn, tensor

STATE = """
Kept (dims) = ParameterTensor {dims, initValue=0, learningRateMultiplier=0}
mean = Kept (0:1); variance = Kept (0:1); count = Kept (1)
scale = ParameterTensor {(0:1), initValue=2}; bias = ParameterTensor {(0:1), initValue=0.5}
"""


def normaliser(backend, options="", dims="1", precision="double"):
    call = f"BatchNormalization (x, scale, bias, mean, variance, runCount=count{options})"
    text = f"{STATE} x = Input {{{dims}}}; y = {call}"
    return module(text, backend, precision=precision)


def run(net, *values):
    return net(x=tensor(values).reshape(-1, 1).to(net.scale.dtype))["y"].flatten().tolist()


def state(net):
    return [net.mean.item(), net.variance.item(), net.count.item()]


@pytest.mark.parametrize(
    ("constant", "second", "evaluated"),
    [(5000, [3.003599, 4.668000, 6], [0.496668, 2.348042]), (0, [12, 8, 6], [-5.863957, -4.449744])],
)
def test_cntks_running_statistics(backend, constant, second, evaluated):
    net = normaliser(backend, f", normalizationTimeConstant={constant}", precision="float")
    assert run(net, 1, 2, 3, 6) == pytest.approx([-1.638087, -0.569043, 0.5, 3.707130], abs=2e-6)
    assert state(net) == pytest.approx([3, 4.666667, 4], abs=2e-6)
    run(net, 10, 14)
    assert state(net) == pytest.approx(second, abs=2e-6)
    assert run(net.eval(), 3, 5) == pytest.approx(evaluated, abs=2e-6)
    assert state(net) == pytest.approx(second, abs=2e-6)


def test_one_sample_or_none_keeps_the_statistics_finite(backend):
    net = normaliser(backend)
    assert (run(net), state(net)) == ([], [0, 0, 0])
    assert (run(net, 7), state(net)) == ([0.5], [7, 0, 1])
    assert (run(net), state(net)) == ([], [7, 0, 1])


def test_a_negative_time_constant_averages_by_samples():
    net = normaliser("torch", ", normalizationTimeConstant=-1")
    run(net, 1, 2, 3, 6), run(net, 10, 14)
    assert state(net) == pytest.approx([6, (4 * 14 / 3 + 2 * 8) / 6, 6])


def test_blending_mixes_in_the_new_running_statistics(backend):
    net = normaliser(backend, ", normalizationTimeConstant=-1, blendTimeConstant=6, epsilon=0")
    assert run(net, 1, 3) == pytest.approx([-1.5, 2.5])
    mean, inverse = 0.75 * 7 + 0.25 * 12, 0.75 / math.sqrt(5) + 0.25 / 2
    assert run(net, 10, 14) == pytest.approx([2 * (x - mean) * inverse + 0.5 for x in (10, 14)])


def test_infinite_time_constants_freeze_it():
    net = normaliser("torch", ", normalizationTimeConstant=1/0, blendTimeConstant=1/0, epsilon=0")
    net.load_state_dict({"mean": tensor([[1]]), "variance": tensor([[16]]), "count": tensor([5])}, strict=False)
    x = tensor([[3], [9]]).requires_grad_()
    y = net(x=x)["y"]
    assert (y.tolist(), state(net)) == ([[1.5], [4.5]], [1, 16, 5])
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[0.5], [0.5]]


def test_statistics_that_two_nodes_share_take_both_updates():
    text = f"""{STATE} x = Input {{1}}
        N (v) = BatchNormalization (v, scale, bias, mean, variance, runCount=count, normalizationTimeConstant=-1)
        y = N (x) + N (x + 10)"""
    net = module(text, "torch", precision="double")
    run(net, 1, 3)
    assert state(net) == [7, 2, 4]


def test_a_record_without_a_count():
    text = f"""{STATE} x = Input {{1}}; normalizationTimeConstant = 2
        y = new ComputationNode {{ operation = 'BatchNormalization'; inputs = (x : scale : bias : mean : variance) }}"""
    net = module(text, "torch", precision="double")
    run(net, 1, 3), run(net, 10, 14)
    assert net.mean.item() == pytest.approx(12 - 10 / math.e)


@pytest.mark.parametrize("spatial", [True, False])
def test_training_over_all_steps_of_all_sequences(backend, spatial):
    features = 3 if spatial else 24

    def reference(x, s, t):
        return functional.batch_norm(x.reshape(5, features, -1), None, None, s[0], t[0], training=True).view(x.shape)

    kept = "ParameterTensor {(0:1), initValue=0, learningRateMultiplier=0}"
    assert_computes(
        f"BatchNormalization (x, s, t, {kept}, {kept}, spatial={str(spatial).lower()})",
        reference,
        backend,
        inputs={"x": randn(5, 3, 2, 4) + 1000},
        params={"s": randn(1, features, seed=1), "t": randn(1, features, seed=2)},
        lengths=[3, 0, 2],
    )


def test_the_spatial_variance_counts_positions_and_the_count_samples():
    net, x = normaliser("torch", ", spatial=true", "(4:2:3)"), randn(5, 3, 2, 4)
    net(x=x)
    torch.testing.assert_close(net.variance[0], x.var((0, 2, 3)))
    assert net.count.item() == 5


def test_statistics_of_the_data_are_supplied_like_parameters(backend):
    text = """x = Input {2}; m = Mean (x); s = InvStdDev (x)
              y = PerDimMeanVarNormalization (x, m, s); z = PerDimMeanVarDeNormalization (x, m, s)"""
    net = module(text, backend, precision="double", outputs=["y", "z"])
    with pytest.raises(brainc.Error, match="`m`"):
        net(x=tensor([[3, 4]]))
    net.load_state_dict({"m": tensor([1, 2]), "s": tensor([0.5, 4])})
    assert {name: y.tolist() for name, y in net(x=tensor([[3, 4]])).items()} == {"y": [[1, 8]], "z": [[7, 3]]}
