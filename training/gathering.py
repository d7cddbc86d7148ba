"""Gives every worker an object of each, without copying the large arrays in it."""

from __future__ import annotations

import pickle
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed as dist

T = TypeVar("T")
LEAST_APART = 2**16  # bytes of an array that is worth a message of its own


def gathered(own: T, rank: int, count: int) -> list[T]:
    """By rank. `all_gather_object` alone would copy every byte five times."""
    apart: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < LEAST_APART or raw.readonly:  # torch takes only memory that may be written
            return True
        apart.append(raw)
        return False

    pickled = pickle.dumps(own, protocol=5, buffer_callback=stays_inside)
    headers: list[Any] = [None] * count
    dist.all_gather_object(headers, (pickled, [raw.nbytes for raw in apart]))
    found = []
    for sender, (pickled, sizes) in enumerate(headers):
        buffers = apart if sender == rank else [np.empty(size, np.uint8).data for size in sizes]
        for buffer in buffers:
            dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), sender)
        found.append(own if sender == rank else pickle.loads(pickled, buffers=buffers))
    return found
