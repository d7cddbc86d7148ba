"""Kernels that no golden case reaches: those of training mode, and those that read sparse labels."""

import pytest
import torch
from support import gpu_launch_shapes, module, random_inputs, values_and_gradients

from brainc.dsl.reader import parse_network
from brainc.kernels.triton.build import compile_for
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.shapes import gpu_shape
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import DType
from brainc.lowering.lower import lower
from brainc.lowering.rules.context import Mode
from brainc.lowering.schedule.plan import schedule

pytest.importorskip("triton")

NETWORKS = {
    "image": """x = Input {(6:5:3)}; l = Input {4, sparse=true}
        c = BatchNormalizationLayer {spatialRank=2} (ConvolutionalLayer {2, (3:3), pad=true} (x))
        z = LinearLayer {4} (Dropout (MaxPoolingLayer {(3:3), stride=2, pad=true} (Tanh (c))))
        y = CrossEntropyWithSoftmax (l, z) + ClassificationError (l, z)""",
    "loop": "x = Input {8}; y = Tanh (x + ParameterTensor {(8:8)} * Dropout (PastValue (8, y)))",
    "long rows": """x = Input {20000}; l = Input {20000, sparse=true}
        y = CrossEntropyWithSoftmax (Slice (1, 0, l, axis=-1), Slice (1, 0, x, axis=-1))""",
}


def step(name, backend, precision):
    net = module(NETWORKS[name], backend, precision=precision, dropout_rate=0.3)
    inputs = random_inputs(net, [3, 0, 4, 1])
    torch.manual_seed(0)
    return values_and_gradients(net, inputs) | dict(net.named_buffers())


@pytest.mark.parametrize("name", NETWORKS)
def test_back_ends_agree_with_the_launch_shapes_of_a_gpu(name):
    with gpu_launch_shapes():
        torch.testing.assert_close(step(name, "triton", "double"), step(name, "torch", "double"))


def test_half_precision():
    torch.testing.assert_close(step("image", "triton", "half"), step("image", "torch", "half"), rtol=4e-3, atol=1e-2)


def test_they_compile():
    network = parse_network(NETWORKS["image"])
    lowering = lower(network, {"y": network.find("y")}, DType.FLOAT, {}, Mode(True, 0.3))
    gradients = gradients_of_sum(lowering.outputs["y"], {"x": lowering.sources["x"]})
    for kernel in emit_plan(schedule(lowering.outputs | lowering.updates | gradients)).values():
        assert ".target sm_90" in compile_for(kernel, gpu_shape(kernel.geometry), "sm_90").ptx
