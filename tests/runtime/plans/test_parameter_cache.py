"""Changes that torch does not count, where the values cannot be compared, as on a GPU."""

import pytest
import torch

pytest.importorskip("triton")

from support import DEVICE, module

from brainc.runtime.plans import parameter_cache


def test_a_parameter_made_in_inference_mode_may_change_in_place(monkeypatch):
    monkeypatch.setattr(parameter_cache, "_values", lambda _: None)
    with torch.inference_mode():
        net = module("x = Input {2}; W = ParameterTensor {(2:2)}; y = Exp (W) * x", "triton")
        x = torch.ones(1, 2, device=DEVICE)
        net(x)
        net.W.zero_()
        assert net(x).tolist() == [[2, 2]]
