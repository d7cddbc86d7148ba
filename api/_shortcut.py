"""The quick way from a module's inputs to what its native plan reads, for a call that is like the one before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainc._parameters import Link, ParameterPlaces
from brainc._sequences import Packed
from brainc._tensors import layout_with
from brainc.driver.feeding import Fed, input_axis
from brainc.dsl.network.graph import Node
from brainc.lowering.ir.graph import Axis
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.native.inputs import are_below, measured
from brainc.runtime.torch_modes import PLAIN_TENSORS, has_storage

_INT64 = np.dtype(np.int64)


class _Input(NamedTuple):
    node: Node
    key: str  # that the plan reads
    axis: Axis
    is_packed: bool
    dtype: torch.dtype
    sample: tuple[int, ...]
    classes: int  # that its values are the indices of, or 0


class _Parameter(NamedTuple):
    name: str
    members: dict[str, Any]  # of the module that holds it
    kind: str  # `_parameters` or `_buffers`
    leaf: str
    dtype: torch.dtype
    shape: torch.Size


class Shortcut:
    """It knows tensors that need no conversion, and gives up on all else: the long way then converts or refuses them.

    After a large kernel, Python finds nothing in the cache, and each of its steps takes several times as long.
    """

    def __init__(self, inputs: list[_Input], parameters: list[_Parameter], links: list[Link]) -> None:
        self._inputs, self._parameters, self._links = inputs, parameters, links

    @classmethod
    def after(
        cls,
        nodes: Sequence[Node],
        given: Mapping[str, Any],
        fed: Mapping[str, Fed],
        places: ParameterPlaces,
    ) -> Shortcut | None:
        """Of a call that has gone the long way, unless that converted an input or computed a parameter."""
        inputs, parameters = [], []
        for node in nodes:
            x, accepted = given[node.name], fed[node.name]
            is_packed, values = type(x) is Packed, accepted.values
            if values is not (x.values if is_packed else x):
                return None
            key, classes = (f"{node.name}.indices", node.type.size) if accepted.one_hot else (node.name, 0)
            inputs.append(_Input(node, key, input_axis(node), is_packed, values.dtype, (*values.shape[1:],), classes))
        for name, (home, leaf) in places.homes.items():
            kind = "_parameters" if leaf in home._parameters else "_buffers"
            if (tensor := vars(home)[kind].get(leaf)) is None:
                return None
            parameters.append(_Parameter(name, vars(home), kind, leaf, tensor.dtype, tensor.shape))
        return cls(inputs, parameters, places.links) if inputs else None

    def bind(self, given: Mapping[str, Any]) -> tuple[dict[str, Tensor], Layouts] | None:
        if len(given) != len(self._inputs):
            return None
        tensors, layouts = {}, None
        for node, key, axis, is_packed, dtype, sample, classes in self._inputs:
            x: Any = given.get(node.name)
            if is_packed:
                if type(x) is not Packed:
                    return None
                x, lengths = x
            if type(x) is not Tensor or x.dtype is not dtype or x.is_nested or not x.is_cpu or not has_storage(x):
                return None
            if not is_packed:
                layout = Layout.singles(x.shape[0] if x.ndim else 0)
            elif type(lengths) is np.ndarray and lengths.dtype is _INT64 and lengths.ndim == 1:
                layout = measured(lengths)
            else:
                layout = layout_with(node, lengths, native=True)
            if not layout.is_sound or x.shape != (layout.count, *sample) or (classes and not are_below(x, classes)):
                return None
            if layouts is None:
                layouts = Layouts({}, layout.sequences)
            if layouts.setdefault(axis, layout) is not layout or layout.sequences != layouts.sequences:
                return None
            tensors[key] = x
        for siblings, name, module in self._links:
            if siblings.get(name) is not module:
                return None
        for name, members, kind, leaf, dtype, shape in self._parameters:
            x = tensors[name] = members[kind].get(leaf)
            if type(x) not in PLAIN_TENSORS or x.dtype is not dtype or not (x.is_cpu and has_storage(x)):
                return None
            if x.shape != shape:
                return None
        assert layouts is not None
        return tensors, layouts
