"""Records launches as CUDA graphs, by torch's rules for a capture."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch

Action = Callable[[], None]
# (rehearse, launch) -> replay. Runs `rehearse`, then records what `launch` starts, without running it.
Recorder = Callable[[Action, Action], Action]

_one_at_a_time = threading.Lock()


@cache
def _side_stream(device: torch.device, stream: int) -> torch.cuda.Stream:
    """The default stream cannot be captured. cuBLAS keeps a workspace for each stream, so few are made."""
    return torch.cuda.Stream(device)


class CudaRecorder:
    """Its graphs share their temporaries, so they must all replay on one stream.

    A graph may overwrite the results of those that were recorded after it, and never of those before.
    """

    def __init__(self) -> None:
        self._first: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    def __call__(self, rehearse: Action, launch: Action) -> Action:
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        side = _side_stream(current.device, current.cuda_stream)
        with _one_at_a_time:
            side.wait_stream(current)
            try:
                with torch.cuda.stream(side):
                    rehearse()  # loads kernels, and lets cuBLAS and cuDNN prepare for this thread, stream and size
                    side.synchronize()
                    self._capture(graph, launch)
            finally:
                current.wait_stream(side)
        self._first = self._first or graph
        return graph.replay

    def _capture(self, graph: torch.cuda.CUDAGraph, launch: Action) -> None:
        """`torch.cuda.graph` would also empty the allocator's cache, which later minibatches would pay for."""
        collecting = gc.isenabled()
        gc.disable()  # destroying some older graph would break the capture
        try:
            graph.capture_begin(pool=self._first.pool() if self._first else None, capture_error_mode="thread_local")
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
