"""The processes that share a job, and what they exchange. One process alone exchanges nothing."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.training.gathering import gathered
from brainc.training.launchers import Launch

T = TypeVar("T")
PATIENCE = timedelta(hours=24)  # the others wait while the first worker runs a `write`; a lost one is noticed at once


@dataclass(frozen=True)
class Workers:
    """This process, among those that share a job."""

    rank: int = 0
    count: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def share(self, sequences: int) -> tuple[int, int]:
        return sequences * self.rank // self.count, sequences * (self.rank + 1) // self.count

    def wait(self) -> None:
        self.start_sum({"": torch.zeros(1)})()

    def gather(self, own: T) -> list[T]:
        """What each worker gave, by rank."""
        if self.count == 1:
            return [own]
        with _talking():
            return gathered(own, self.rank, self.count)

    def each_does(self, work: Callable[[], T]) -> list[T]:
        """What the work has given in each worker, by rank. If it meets an `Error` in any, all raise the first."""
        if self.count == 1:
            return [work()]
        own: tuple[Any, Sequence[Diagnostic]]
        try:
            own = work(), ()
        except Error as fault:
            own = None, fault.diagnostics
        results, faults = zip(*self.gather(own), strict=True)
        if diagnostics := next(filter(None, faults), None):
            raise Error(*diagnostics)
        return list(results)

    def first_does(self, work: Callable[[], object]) -> None:
        """The others wait for it, and stop with the same error if it meets one."""
        self.each_does(work if self.writes else lambda: None)

    def start_sum(self, tensors: Mapping[str, Tensor]) -> Callable[[], dict[str, Tensor]]:
        """Sends copies of the tensors on their way, and gives a function that waits for their sums."""
        if self.count == 1:
            return dict(tensors).copy
        tensors = dict(sorted(tensors.items()))
        summed, sent = dict[str, Tensor](), []
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
            alike = {name: tensor for name, tensor in tensors.items() if tensor.dtype == dtype}
            flat = torch.cat([tensor.reshape(-1) for tensor in alike.values()])
            parts = flat.split([tensor.numel() for tensor in alike.values()])
            summed |= {name: part.view(alike[name].shape) for name, part in zip(alike, parts, strict=True)}
            with _talking():
                sent.append(dist.all_reduce(flat, async_op=True))

        def arrival() -> dict[str, Tensor]:
            with _talking():
                for work in sent:
                    work.wait()
            return summed

        return arrival

    def require_own_gpus(self, device: torch.device) -> None:
        """NCCL refuses two workers on one GPU. Each may have been shown only its own, so their numbers tell nothing."""
        if self.count == 1:
            return
        uses_nccl = device.type == "cuda" and dist.is_nccl_available()
        own = (platform.node(), str(torch.cuda.get_device_properties(device).uuid)) if uses_nccl else None
        gpus = [gpu for gpu in self.gather(own) if gpu]
        help = "start one worker for each GPU, or set `deviceId = -1` to use the CPUs"
        if 0 < len(gpus) < self.count:
            raise error(f"there is a GPU for only {len(gpus)} of the {self.count} workers", help=help)
        for machine, workers in Counter(machine for machine, _ in gpus).items():
            if (count := len({gpu for gpu in gpus if gpu[0] == machine})) < workers:
                shared = "one GPU" if count == 1 else f"{count} GPUs"
                raise error(f"{machine} has {workers} workers and {shared}, and each needs its own", help=help)


ALONE = Workers()


@contextmanager
def joined(launch: Launch) -> Iterator[None]:
    """Connects the workers. Each takes the GPU of its rank on its machine."""
    if launch.count == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(launch.local_rank % torch.cuda.device_count())
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    with _talking():
        dist.init_process_group(backend, launch.meeting_place(), PATIENCE, launch.count, launch.rank)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as cause:
        if "memory" in str(cause):
            raise
        help = "start workers with `torchrun` or `mpiexec`; if one has stopped, its own log says why"
        raise error(f"the other workers cannot be reached: {str(cause).splitlines()[0]}", help=help) from None
