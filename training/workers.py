"""The processes that `torchrun` started, and what they exchange. One process alone exchanges nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error

T = TypeVar("T")
BUCKET_BYTES = 25 * 2**20
PATIENCE = timedelta(hours=24)  # the others wait while the first worker runs a `write`; a lost one is noticed at once


@dataclass(frozen=True)
class Workers:
    """This process, among those that share a job."""

    rank: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls) -> Workers:
        rank, count = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
        if not (rank.isdecimal() and count.isdecimal() and int(rank) < int(count)):
            raise error(f"RANK={rank} and WORLD_SIZE={count} name no worker", help="start workers with `torchrun`")
        return cls(int(rank), int(count))

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def share(self, sequences: int) -> tuple[int, int]:
        return sequences * self.rank // self.count, sequences * (self.rank + 1) // self.count

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.count == 1:
            yield
            return
        with _talking():
            gpus = torch.cuda.is_available() and dist.is_nccl_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=PATIENCE)
        try:
            yield
        finally:
            dist.destroy_process_group()

    def wait(self) -> None:
        self.sum({"": torch.zeros(1)})

    def gather(self, own: T) -> list[T]:
        """What each worker gave, by rank."""
        found: list[Any] = [own] * self.count
        if self.count > 1:
            with _talking():
                dist.all_gather_object(found, own)
        return found

    def first_does(self, work: Callable[[], object]) -> None:
        """The others wait for it, and stop with the same error if it meets one."""
        diagnostics: Sequence[Diagnostic] = ()
        try:
            if self.writes:
                work()
        except Error as fault:
            diagnostics = fault.diagnostics
        if diagnostics := self.gather(diagnostics)[0]:
            raise Error(*diagnostics)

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
        help = "start workers with `torchrun`; if one has stopped, its own log says why"
        raise error(f"the other workers cannot be reached: {str(cause).splitlines()[0]}", help=help) from None
