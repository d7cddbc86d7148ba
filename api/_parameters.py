"""Keeps a network's parameters in a module so that `state_dict` is keyed by node name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from brainc.driver.feeding import parameter_tensor
from brainc.driver.parameters import lacks_value, no_value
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


def check_parameter(name: str, tensor: Tensor | None, shape: Shape, device: torch.device) -> Tensor:
    if tensor is None or tensor.device != device:
        raise error(f"the parameter `{name}` is not on {device}, where the network is")
    if tensor.shape != shape:
        raise error(f"the parameter `{name}` has the shape {tuple(tensor.shape)}, and needs {shape}")
    return tensor


def check_statistics(nodes: Iterable[Node], parameters: Mapping[str, Tensor]) -> None:
    for node in nodes:
        if node.op.name in STATISTICS and parameters[node.name].isnan().any():
            raise no_value(node, "give it in `params=`, or with `load_state_dict`")


def _computed(home: nn.Module, leaf: str, run_hooks: bool) -> Tensor | None:
    """What a parametrisation, or a hook such as pruning's, puts in a parameter's place.

    Torch runs a module's hooks when it is called, which a branch never is.
    """
    for hook in home._forward_pre_hooks.values() if run_hooks else ():
        is_pruning = isinstance(hook, BasePruningMethod) and hook._tensor_name == leaf
        if is_pruning or (isinstance(hook, WeightNorm | SpectralNorm) and hook.name == leaf):
            hook(home, ())
    found = getattr(home, leaf, None)
    return found if isinstance(found, Tensor) else None


class Link(NamedTuple):
    """A submodule, and where its parent keeps it."""

    siblings: Mapping[str, nn.Module | None]
    name: str
    module: nn.Module


class ParameterPlaces:
    """Where a module keeps each node's tensor. They are looked up at each call, since torch may swap them."""

    def __init__(self, root: Holder, network: Network) -> None:
        self._root = root
        self._places: dict[str, tuple[list[str], str, Shape]] = {}
        for node in _held_nodes(network):
            *path, leaf = node.name.split(".")
            home: Any = root
            for part in path:
                home = home._modules[part]
                if type(home) in (nn.Module, Holder):  # it comes from a pickle
                    home.__class__ = _Branch
            self._places[node.name] = path, leaf, shape_of(node)

    @property
    def names(self) -> list[str]:
        return list(self._places)

    @property
    def homes(self) -> dict[str, tuple[nn.Module, str]]:
        """The module that holds each, and its name there."""
        return {name: (self._home(name, path), leaf) for name, (path, leaf, _) in self._places.items()}

    @property
    def links(self) -> list[Link]:
        """All that lead from the root to those modules."""
        links = {}
        for path, _, _ in self._places.values():
            home: Any = self._root
            for part in path:
                parent, home = home, home._modules[part]
                links[parent, part] = Link(parent._modules, part, home)
        return list(links.values())

    def _home(self, name: str, path: list[str]) -> Any:
        home: Any = self._root
        for part in path:
            if (home := home._modules.get(part)) is None:
                raise error(f"the submodule `{part}`, which held the parameter `{name}`, is gone")
        return home

    def current(self, device: torch.device, hooks_have_run: bool = True) -> dict[str, Tensor]:
        """`hooks_have_run` says whether the root has been called, as a module is."""
        tensors = {}
        for name, (path, leaf, shape) in self._places.items():
            home = self._home(name, path)
            if leaf in home._parameters:
                tensor = home._parameters[leaf]
            elif leaf in home._buffers:
                tensor = home._buffers[leaf]
            else:
                tensor = _computed(home, leaf, run_hooks="." in name or not hooks_have_run)
            if tensor is None or tensor.device != device or tensor.shape != shape:
                check_parameter(name, tensor, shape, device)
            tensors[name] = tensor
        return tensors

    def commit(self, updates: Mapping[str, Tensor]) -> None:
        """In place, as torch's own modules update theirs: a caller or a CUDA graph may hold the tensors."""
        for name, update in updates.items():
            path, leaf, shape = self._places[name]
            home = self._home(name, path)
            (home._buffers if leaf in home._buffers else home._parameters)[leaf].detach().copy_(update.view(shape))
