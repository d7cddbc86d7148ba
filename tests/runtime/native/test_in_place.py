"""Updates that take over their inputs' buffers."""

import torch

from brainc.driver.updates import placeholder
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType
from brainc.runtime.backends import Backend
from brainc.runtime.layout import Layouts


def updated(graph, **tensors):
    results = Backend.choose("native", torch.device("cpu")).update_function(graph)(tensors, Layouts({}, 0))
    return results, {name for name in results if results[name].data_ptr() == tensors[name].data_ptr()}


def test_every_result_sees_the_old_values():
    u, v = (placeholder(name, (5, 9), DType.FLOAT) for name in "uv")
    old_u, old_v = torch.randn(2, 5, 9).unbind()
    results, in_place = updated({"u": b.add(v, 1), "v": b.mul(u, v)}, u=old_u.clone(), v=old_v.clone())
    assert in_place == {"u", "v"}
    assert torch.equal(results["u"], old_v + 1) and torch.equal(results["v"], old_u * old_v)


def test_an_input_that_is_read_elsewhere_keeps_its_buffer():
    u = placeholder("u", (9, 9), DType.FLOAT)
    old = torch.randn(9, 9)
    results, in_place = updated({"u": b.add(u, b.transpose(u, (1, 0)))}, u=old.clone())
    assert not in_place and torch.equal(results["u"], old + old.T)
