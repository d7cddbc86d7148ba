"""Keeps a network's parameters in a module so that `state_dict` is keyed by node name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from brainc.driver.feeding import parameter_tensor
from brainc.driver.parameters import lacks_value
from brainc.driver.selection import is_learnable
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.lowering.ir.graph import DType, Shape
from brainc.lowering.lower import PARAMETER, STATISTICS
from brainc.lowering.rules.context import shape_of
from brainc.runtime.dtypes import TORCH_TYPES


def _is_the_librarys(node: Node) -> bool:
    """Such as `BS.Constants.One`, which is no part of a network's state."""
    return node.name.startswith("BS.")


class Holder(nn.Module):
    """A module whose members may have any name, `training` and `type` included."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, bool):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)


class _Branch(Holder):
    """An empty module that stands for a part of a dotted name. Pickles hold it as a plain `nn.Module`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return nn.Module, (), self.__getstate__()


def _held_nodes(network: Network) -> list[Node]:
    stored = (node for node in network.nodes if node.op.name in (PARAMETER, *STATISTICS))
    return [node for node in stored if lacks_value(node) or not (node.attrs.get("literal") or _is_the_librarys(node))]


def register_parameters(root: Holder, network: Network, given: Mapping[str, np.ndarray], precision: DType) -> None:
    """Gives `root` its parameters and buffers. A statistic that has no value yet is NaN."""
    for node in _held_nodes(network):
        if lacks_value(node) and node.name not in given:
            tensor = torch.full(shape_of(node), torch.nan, dtype=TORCH_TYPES[precision])
        else:
            tensor = parameter_tensor(node, given, precision, torch.get_default_device())
        *path, leaf = node.name.split(".")
        home: Any = root
        for part in path:
            home = home._modules.setdefault(part, _Branch())
        if is_learnable(node):
            home._parameters[leaf] = nn.Parameter(tensor)
        else:
            home._buffers[leaf] = tensor


class ParameterPlaces:
    """Where a module keeps each node's tensor. They are looked up at each call, since torch may swap them."""

    def __init__(self, root: Holder, network: Network) -> None:
        self._homes: dict[str, tuple[Any, str, Shape]] = {}
        for node in _held_nodes(network):
            *path, leaf = node.name.split(".")
            home: Any = root
            for part in path:
                home = home._modules[part]
                if type(home) in (nn.Module, Holder):  # it comes from a pickle
                    home.__class__ = _Branch
            self._homes[node.name] = home, leaf, shape_of(node)

    def current(self, device: torch.device) -> dict[str, Tensor]:
        tensors = {}
        for name, (home, leaf, shape) in self._homes.items():
            tensor = tensors[name] = home._parameters[leaf] if leaf in home._parameters else home._buffers[leaf]
            if tensor is None or tensor.device != device:
                raise error(f"the parameter `{name}` is not on {device}, where the network is")
            if tensor.shape != shape:
                raise error(f"the parameter `{name}` has the shape {tuple(tensor.shape)}, and needs {shape}")
        return tensors

    def commit(self, updates: Mapping[str, Tensor]) -> None:
        """The old tensors are replaced, not overwritten: the backward pass may need them."""
        for name, update in updates.items():
            home, leaf, shape = self._homes[name]
            if leaf in home._buffers:
                home._buffers[leaf] = update.to(home._buffers[leaf].dtype).reshape(shape)
            else:  # a running statistic that the user left learnable
                home._parameters[leaf].data = update.to(home._parameters[leaf].dtype).reshape(shape)
