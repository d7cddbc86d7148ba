"""Initial values other than those that a network's text alone gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainc.driver.parameters import host_type
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Node
from brainc.dsl.ops.base import is_parameter
from brainc.formats.initial import initial_value
from brainc.runtime.dtypes import DTYPES


def reseed(nodes: Iterable[Node], seed: int) -> None:
    """Parameters to which the text gives one `randomSeed` still share theirs."""
    if not isinstance(seed, Integral):
        raise error(f"the seed is {seed!r:.60}, and must be a whole number")
    for node in filter(is_parameter, nodes):
        node.attrs = _reseeded(node.attrs, int(seed))


def _reseeded(attrs: Mapping[str, Any], seed: int) -> dict[str, Any]:
    both = np.random.SeedSequence(seed % 2**64, spawn_key=[int(attrs.get("seed", 0)) % 2**64])
    return {**attrs, "seed": int(both.generate_state(1, np.uint64)[0])}


@torch.no_grad()
def reset(tensors: Mapping[Node, Tensor]) -> None:
    """Overwrites each with its node's initial value, for a seed from torch's generator. Stored values are kept."""
    seed = int(torch.randint(2**63 - 1, (), device="cpu"))
    for node, tensor in tensors.items():
        if is_parameter(node) and node.attrs["init"] != "values":
            value = initial_value(node.type.shape, _reseeded(node.attrs, seed), host_type(DTYPES[tensor.dtype]))
            tensor.copy_(torch.from_numpy(value))
