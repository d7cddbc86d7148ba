"""Records launches as CUDA graphs, by torch's rules for a capture."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch

Action = Callable[[], None]
# (rehearse, launch) -> replay. Runs `rehearse`, then records what `launch` starts, without running it.
Recorder = Callable[[Action, Action], Action]

_one_at_a_time = threading.Lock()


@cache
def _side_stream(device: torch.device, stream: int) -> torch.cuda.Stream:
    """The default stream cannot be captured. torch reuses its streams, and few others ask for this priority."""
    return torch.cuda.Stream(device, priority=-1)


class CudaRecorder:
    """Its graphs share their temporaries, so they must all replay on one stream.

    A graph may overwrite the results of those that were recorded after it, and never of those before.
    """

    def __init__(self) -> None:
        self._first: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    def __call__(self, rehearse: Action, launch: Action) -> Action:
        rehearse()  # loads kernels, and lets cuBLAS and cuDNN prepare for this thread and these sizes
        current = torch.cuda.current_stream()
        side, token = _side_stream(current.device, current.cuda_stream), torch.empty(1, device=current.device)
        with _one_at_a_time:
            side.wait_stream(current)
            try:
                with torch.cuda.stream(side):
                    # cuBLAS has a workspace for each stream, which torch frees when any graph of that stream ends
                    # (pytorch#193402). Ending one now makes the next workspace part of this graph's own pool.
                    _capture(token.zero_, None).reset()
                    graph = _capture(launch, None if self._first is None else self._first.pool())
            finally:
                current.wait_stream(side)
        if self._first is None:
            self._first = graph
        return graph.replay


def _capture(launch: Callable[[], object], pool: Any) -> torch.cuda.CUDAGraph:
    """`torch.cuda.graph` would also empty the allocator's cache, which later minibatches would pay for."""
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # destroying some older graph would break the capture
    try:
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            launch()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        graph.capture_end()
    finally:
        if collecting:
            gc.enable()
    return graph
