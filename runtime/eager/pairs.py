"""Pairs of steps in torch's operators. Here a value on a pair axis is stored like any other, a row for each pair."""

from __future__ import annotations

import torch
from torch import Tensor

from brainc.lowering.ir import primitives as p


def list_pairs(low: Tensor, high: Tensor) -> Tensor:
    """The query's and the key's row of each pair."""
    counts = high - low
    query = torch.repeat_interleave(counts)
    first_pair = counts.cumsum(0) - counts
    return torch.stack([query, torch.arange(len(query), device=low.device) + (low - first_pair)[query]], 1)


def rows_of_side(pairs: Tensor, side: p.Side) -> Tensor:
    return pairs[:, 0 if side == "query" else 1]
