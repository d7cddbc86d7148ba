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


def is_out_of_memory(fault: RuntimeError) -> bool:
    """Torch's allocator has a class for it. The driver, which builds the graph, and the libraries have only words."""
    words = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(fault, torch.OutOfMemoryError) or any(word in str(fault) for word in words)


class _SideStream:
    """Where the graphs that will replay on one stream are recorded, since the default stream cannot be captured.

    cuBLAS has a workspace for each stream, which torch allocates at the first product and may free at any time: when
    a graph of that stream ends (pytorch#193402), or when `torch.compile` records one. A graph goes on using it, so it
    must lie in a pool that outlives the graph, and in which no earlier graph keeps results.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device, priority=-1)  # torch reuses streams; few others ask for this priority
        self._operands = torch.zeros(3, 16, 16, device=device)
        self._keeper: torch.cuda.CUDAGraph | None = None  # of a pool for workspaces alone

    def product(self) -> None:
        torch.mm(self._operands[0], self._operands[1], out=self._operands[2])

    def place_workspace(self) -> None:
        """Torch 2.11 leaves it in the keeper's pool. Later ones free it, and the next graph gets its own."""
        self._keeper = self._keeper or _capture(self.product, None)
        _capture(self.product, self._keeper.pool()).reset()


@cache
def _side_stream(device: torch.device, stream: int) -> _SideStream:
    return _SideStream(device)


class CudaRecorder:
    """Its graphs share their temporaries, so they must all replay on one stream.

    A graph may overwrite the results of those that were recorded after it, and never of those before.
    """

    def __init__(self) -> None:
        self._first: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    def __call__(self, rehearse: Action, launch: Action) -> Action:
        rehearse()  # loads kernels, and lets cuBLAS and cuDNN prepare for this thread and these sizes
        current = torch.cuda.current_stream()
        with _one_at_a_time:
            side = _side_stream(current.device, current.cuda_stream)
            side.product()  # in case the plan has none: cuBLAS cannot start in a capture
            side.stream.wait_stream(current)
            try:
                with torch.cuda.stream(side.stream):
                    side.place_workspace()
                    graph = _capture(launch, None if self._first is None else self._first.pool())
            finally:
                current.wait_stream(side.stream)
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
