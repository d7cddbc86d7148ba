"""CUDA graphs on the CPU, with a real capture's hazards.

Nothing runs while capturing. Grids and addresses are frozen, the host may not read the device, and the graph does
not keep alive what was allocated outside it. Its own memory holds garbage at the start of each replay.
"""

import weakref
from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from support import DEVICE
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from brainc.kernels.triton.launchers import Interpreted
from brainc.runtime import devices
from brainc.runtime.backends import Backend, PlanFunction
from brainc.runtime.cuda_graphs.bucket import Bucket
from brainc.runtime.cuda_graphs.capture import CudaRecorder
from brainc.runtime.cuda_graphs.replay import Replayer
from brainc.runtime.plans.state import PoisonedState

_HOST_READS = ("tolist", "numpy", "item", "cpu", "__bool__", "__int__", "__float__", "__index__")
_loaded = weakref.WeakSet()  # kernels, which Triton keeps for the whole process


class _NoHostReads(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_read = function.__name__ in _HOST_READS and not hasattr(args[0], "is_staged")
        assert not is_read, f"{function.__name__} waits for the device during a capture"
        return function(*args, **(kwargs or {}))


class _Address:
    def __init__(self, tensor):
        self.storage = weakref.ref(tensor.untyped_storage())
        self.dtype, self.place = tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride())

    def tensor(self):
        assert self.storage() is not None, "the graph uses memory that has been freed"
        return torch.empty(0, dtype=self.dtype).set_(self.storage(), *self.place)


def _poison(tensor):
    tensor.fill_(torch.nan if tensor.is_floating_point() else 1 if tensor.dtype == torch.bool else 2**30)


class _Graph(TorchDispatchMode):
    capturing = None

    def __init__(self):
        super().__init__()
        self.nodes, self.pool = [], []

    def add(self, function, *args, **kwargs):
        self.nodes.append((function, tree_map_only(torch.Tensor, _Address, (args, kwargs))))

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            self.add(op, *args, **kwargs)
            return kwargs.get("out", args[0])
        if not op._schema.returns:
            return self.add(op, *args, **kwargs)
        like = op(*args, **kwargs)  # only its shape is kept
        result = tree_map_only(torch.Tensor, self._allocate, like)
        if "empty" not in op.__name__:
            self.add(_compute_into, result, op, args, kwargs)
        return result

    def _allocate(self, like):
        tensor = torch.empty_like(like)
        _poison(tensor)
        self.pool.append(tensor)
        return tensor

    def replay(self):
        for tensor in self.pool:
            _poison(tensor)
        for function, frozen in self.nodes:
            args, kwargs = tree_map_only(_Address, _Address.tensor, frozen)
            function(*args, **kwargs)


def _compute_into(results, op, args, kwargs):
    values = op(*args, **kwargs)
    for result, value in zip(results, values, strict=True) if isinstance(results, tuple) else [(results, values)]:
        if result is not None:
            result.copy_(value)


def record(rehearse, launch):
    rehearse()
    _Graph.capturing = graph = _Graph()
    try:
        with _NoHostReads(), graph:
            launch()
    finally:
        _Graph.capturing = None
    return graph.replay


class Capturable(Interpreted):
    """Has a GPU's launch shapes, and its launches become part of a capture."""

    def __init__(self, kernel):
        super().__init__(kernel, large_blocks=False)

    def launch(self, shape, grid, buffers):
        if _Graph.capturing is None:
            _loaded.add(self._kernel)
            super().launch(shape, grid, buffers)
        else:
            assert self._kernel in _loaded, "a kernel is built during a capture"
            run = super().launch
            _Graph.capturing.add(lambda tensors: run(shape, grid, tensors), list(buffers))


def _staging(*args, real=devices.staging):
    """The host's memory, which the graph neither owns nor fills."""
    with _disable_current_modes():
        tensor = real(*args)
    tensor.is_staged = True
    return tensor


def callers_graph(call):
    """Warms up and captures as torch's manual says. Gives the results, which a replay fills, and the replay."""
    results = []
    if DEVICE.type != "cuda":
        replay = record(call, lambda: results.append(call()))
        return results[0], replay
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        results.append(call())
    return results[0], graph.replay


@contextmanager
def replaying(always=False):
    """Makes every plan replay, on buffers whose spare rows hold NaN. Counts what is recorded and replayed.

    On a GPU the graphs are real.
    """
    counts, initialise = Counter(), PlanFunction.__init__

    def new_recorder():
        recorder = CudaRecorder() if DEVICE.type == "cuda" else record

        def counted(rehearse, launch):
            counts["recorded"] += 1
            return partial(run, recorder(rehearse, launch))

        return counted

    def run(graph):
        counts["replayed"] += 1
        graph()

    def with_replayer(self, backend, *args, **kwargs):
        initialise(self, backend, *args, **kwargs)
        if backend.cuda_graphs is not False:
            wanted = always or backend.cuda_graphs is True
            self._run = Replayer(self.executor, new_recorder, always=wanted, lent=kwargs.get("lent", ()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PlanFunction, "__init__", with_replayer)
        patch.setattr(Bucket, "empty", PoisonedState.empty)
        if DEVICE.type != "cuda":
            patch.setattr(Backend, "launcher", lambda _, kernel: Capturable(kernel))
            patch.setattr(devices, "is_capturing", lambda _: _Graph.capturing is not None)
            patch.setattr(devices, "staging", _staging)
        yield counts
