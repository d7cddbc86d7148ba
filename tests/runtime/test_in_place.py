"""Updates that take over their inputs' buffers."""

import pytest
import torch
from support import COMPILED, device_of

from brainc.driver.updates import placeholder
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType
from brainc.runtime.backends import Backend
from brainc.runtime.layout import Layouts

pytestmark = pytest.mark.parametrize("name", COMPILED)


def updated(name, graph, **old):
    tensors = {key: x.to(device_of(name), copy=True) for key, x in old.items()}
    results = Backend.choose(name, device_of(name)).update_function(graph)(tensors, Layouts({}, 0))
    in_place = {key for key in results if results[key].data_ptr() == tensors[key].data_ptr()}
    return {key: x.cpu() for key, x in results.items()}, in_place


@pytest.mark.parametrize("shape", [(1,), (5, 9), (301, 70)])
def test_every_result_sees_the_old_values(name, shape):
    u, v = (placeholder(key, shape, DType.FLOAT) for key in "uv")
    old_u, old_v = torch.randn(2, *shape).unbind()
    results, in_place = updated(name, {"u": b.add(v, 1), "v": b.mul(u, v)}, u=old_u, v=old_v)
    assert in_place == {"u", "v"}
    assert torch.equal(results["u"], old_v + 1) and torch.equal(results["v"], old_u * old_v)


def test_an_input_that_is_read_elsewhere_keeps_its_buffer(name):
    u = placeholder("u", (9, 9), DType.FLOAT)
    old = torch.randn(9, 9)
    results, in_place = updated(name, {"u": b.add(u, b.transpose(u, (1, 0)))}, u=old)
    assert not in_place and torch.equal(results["u"], old + old.T)
