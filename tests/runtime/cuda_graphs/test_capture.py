"""The order of the calls that a capture makes of torch, and on a GPU that graphs outlive each other."""

import gc
from contextlib import nullcontext
from itertools import count
from unittest import mock

import pytest
import torch
from support import DEVICE

from brainc.runtime.cuda_graphs import capture


@pytest.fixture
def calls(monkeypatch):
    """Stands in for torch.cuda. The graphs have the real class's signatures."""
    log, real, pools = [], torch.cuda.CUDAGraph, count()

    def new_graph():
        graph = mock.create_autospec(real, instance=True)
        graph.pool.return_value = f"pool {next(pools)}"
        graph.capture_begin.side_effect = lambda pool, **_: log.append(f"begin in {pool}")
        graph.capture_end.side_effect = lambda: log.append("end")
        graph.reset.side_effect = lambda: log.append("reset")
        graph.replay.side_effect = lambda: log.append("replay")
        return graph

    monkeypatch.setattr(torch.cuda, "CUDAGraph", new_graph)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: mock.Mock(device=torch.device("cpu")))
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", mock.Mock())
    monkeypatch.setattr(torch, "mm", lambda *_, out: log.append("product"))
    side = capture._SideStream(torch.device("cpu"))
    monkeypatch.setattr(capture, "_side_stream", lambda *_: side)
    return log


def test_graphs_are_rehearsed_and_share_a_pool_that_holds_no_other_plans_workspace(calls):
    recorder, keeper = capture.CudaRecorder(), ["begin in None", "product", "end"]
    workspace = ["begin in pool 0", "product", "end", "reset"]
    for first, pool in ((keeper, None), ([], "pool 2")):
        calls.clear()
        recorder(lambda: calls.append("rehearse"), lambda: calls.append(f"launch, gc {gc.isenabled()}"))()
        graph = [f"begin in {pool}", "launch, gc False", "end"]
        assert calls == ["rehearse", "product", *first, *workspace, *graph, "replay"]
    assert gc.isenabled()


def test_a_failed_launch_ends_the_capture(calls):
    recorder = capture.CudaRecorder()
    with pytest.raises(ZeroDivisionError):
        recorder(lambda: None, lambda: 1 / 0)
    assert calls[-1] == "end" and gc.isenabled()
    recorder(lambda: None, lambda: None)
    assert calls[-2:] == ["begin in None", "end"]


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_graph_with_a_product_survives_the_end_of_another():
    x, y = torch.ones(32768, 64, device=DEVICE), torch.empty(64, 64, device=DEVICE)

    def product():
        torch.mm(x.T, x, out=y)

    replays = [capture.CudaRecorder()(product, product) for _ in range(3)]
    del replays[::2]
    torch._C._cuda_clearCublasWorkspaces()  # as `torch.compile` does
    torch.cuda.empty_cache()
    y.zero_()
    replays[0]()
    assert y.eq(32768).all()
