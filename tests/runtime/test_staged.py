"""A plan that is cut into stages gives the whole plan's results, and some of them sooner."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from fake_capture import replaying
from support import COMPILED, device_of

from brainc.driver.bound import BoundNetwork
from brainc.driver.selection import Selection
from brainc.dsl.reader import parse_network
from brainc.formats.data import Minibatch, Samples
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import DType
from brainc.runtime.backends import Backend

# Between the stages pass a loop's states, values on a `Where`'s axis, and a value of parameters alone.
NETWORK = """
    P (shape) = ParameterTensor {shape, init='uniform', initValueScale=9}
    x = Input {3}; A = P ((4:3)); R = P ((4:4)); T = P ((4:2)); B = P ((4:4)); C = P ((2:4)); unused = P (2)
    h = Tanh (A * x + R * PastValue (4, h)); i = ReduceSum (x) > 0
    kept = BS.Sequences.Gather (i, h + GatherPacked (i, T))
    z = C * Tanh (Softmax (B) * kept) + C * Sin (BS.Sequences.Gather (i, GatherPacked (1 - i, T)))
    y = ReduceSum (z .* z, axis='all')
"""
ORDER = ["grad.C", "grad.B", "grad.T", "grad.R", "grad.A"]


@pytest.mark.parametrize("name", COMPILED)
def test_stages_hand_over_their_results_in_order(name):
    network, backend = parse_network(NETWORK), Backend.choose(name, device_of(name))
    selection = Selection(network, {"y": network.find("y")}, DType.DOUBLE, network.find("y"))
    bound = BoundNetwork(selection, backend)
    graphs = selection.graphs(selection.declared_feeds())
    gradients = gradients_of_sum(graphs.differentiated, graphs.wanted)
    graph = graphs.outputs | {key: gradients[key] for key in ORDER} | gradients
    whole = Backend.choose("torch", backend.device).function_with_gradients(
        graphs.outputs, graphs.differentiated, graphs.wanted
    )
    with replaying(always=True) if name == "triton" else nullcontext():
        staged = backend.staged_function(graph, [[key] for key in ORDER], ORDER)
        for lengths in ([3, 0, 2], [1, 3, 1]):
            samples = Samples(np.random.default_rng(lengths).normal(size=(5, 3)), np.array(lengths))
            minibatch, handed = Minibatch({"x": samples}, np.arange(3), 1), []
            found, expected = staged(*bound.supply(minibatch), handed.append), whole(*bound.supply(minibatch))
            torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)
            stages = [next(n for n, results in enumerate(handed) if key in results) for key in ORDER]
            assert stages[0] < stages[1] < stages[-1]
            for tensor in bound.tensors.values():
                tensor.mul_(1.5)
