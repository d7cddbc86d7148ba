"""The processes that share a job, and what they exchange. One process alone exchanges nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.training.launchers import Launch

T = TypeVar("T")
BUCKET_BYTES = 25 * 2**20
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
        self.sum({"": torch.zeros(1)})

    def gather(self, own: T) -> list[T]:
        """What each worker gave, by rank."""
        found: list[Any] = [own] * self.count
        if self.count > 1:
            with _talking():
                dist.all_gather_object(found, own)
        return found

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

    def sum(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A bucket travels while the next is filled."""
        summed = dict(tensors)
        if self.count == 1:
            return summed
        with _talking():
            sent = []
            for names in _buckets(tensors):
                flat = torch.cat([tensors[name].reshape(-1) for name in names])
                sent.append((names, flat, dist.all_reduce(flat, async_op=True)))
            for names, flat, work in sent:
                work.wait()
                for name, part in zip(names, flat.split([tensors[name].numel() for name in names]), strict=True):
                    summed[name] = part.view(tensors[name].shape)
        return summed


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


def _buckets(tensors: Mapping[str, Tensor]) -> Iterator[list[str]]:
    filling: dict[tuple[torch.dtype, torch.device], tuple[list[str], int]] = {}
    for name, tensor in tensors.items():
        kind = tensor.dtype, tensor.device
        names, size = filling.pop(kind, ([], 0))
        names.append(name)
        if size + tensor.nbytes >= BUCKET_BYTES:
            yield names
        else:
            filling[kind] = names, size + tensor.nbytes
    yield from (names for names, _ in filling.values())


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as cause:
        if "memory" in str(cause):
            raise
        help = "start workers with `torchrun` or `mpiexec`; if one has stopped, its own log says why"
        raise error(f"the other workers cannot be reached: {str(cause).splitlines()[0]}", help=help) from None
