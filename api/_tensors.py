"""The forms in which Python callers pass and receive samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from brainc._feeding import Fed
from brainc.dsl.diagnostics import Error, error
from brainc.dsl.graph import Node
from brainc.lowering.context import shape_of
from brainc.runtime.layout import Layout


class Packed(NamedTuple):
    """Sequences as their samples, one after another, and their lengths. Cheaper to make than a nested tensor."""

    values: Tensor
    lengths: Tensor | Sequence[int] | np.ndarray


_layouts = WeakIdKeyDictionary()  # offsets -> (version, layout): reading them from a GPU means waiting for it


def _layout_from(offsets: Tensor) -> Layout:
    version = None if offsets.is_inference() else offsets._version
    known = _layouts.get(offsets)
    if known is None or known[0] != version or offsets.device.type == "cpu":
        known = _layouts[offsets] = version, Layout.of(np.diff(offsets.cpu().numpy()))
    return known[1]


def _refusal(node: Node, problem: str, help: str = "") -> Error:
    return error(f"the input `{node.name}` {problem}", node.span, help=help)


def accept(node: Node, given: Any, device: torch.device, real: torch.dtype) -> Fed:
    layout = None
    if isinstance(given, Packed):
        lengths = np.asarray(given.lengths.cpu() if isinstance(given.lengths, Tensor) else given.lengths)
        if lengths.ndim != 1 or (lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
            raise _refusal(node, "has lengths that are not a list of whole numbers from 0 up")
        given, layout = given.values, Layout.of(lengths)
    if not isinstance(given, Tensor):
        try:
            given = torch.as_tensor(np.array(given), device=device)
        except (TypeError, ValueError):
            raise _refusal(
                node,
                f"is a {type(given).__name__} that is no array of numbers",
                "pass a tensor; for sequences, a jagged nested tensor or brainc.Packed",
            ) from None
    if given.is_nested:
        if given.layout != torch.jagged or given._ragged_idx != 1:
            raise _refusal(
                node, "is a nested tensor, but not jagged in its second dimension", "make it with `layout=torch.jagged`"
            )
        given = given if given.lengths() is None else given.contiguous()
        layout = _layout_from(given.offsets())
        given = given.values()
    if given.device != device:
        raise _refusal(node, f"is on {given.device}, and the network on {device}", "move one with `.to(device)`")
    if given.dim() == 0 or given.is_complex():
        raise _refusal(node, "must be real, with a first dimension for its samples")
    layout = layout or Layout.singles(len(given))
    if layout.count != len(given):
        raise _refusal(node, f"has {len(given)} samples, but its lengths add up to {layout.count}")
    if given.layout != torch.strided:
        return _sparse(node, given, layout)
    if not given.is_floating_point():
        given = given.long()
        if node.type.sparse and given.dim() == 1:
            return _one_hot(node, given, layout, real)
    return Fed(_shaped(node, given), layout)


def _shaped(node: Node, x: Tensor) -> Tensor:
    shape, found = shape_of(node), tuple(x.shape[1:])
    if found == shape:
        return x
    if [n for n in found if n != 1] not in ([n for n in shape if n != 1], [math.prod(shape)]):
        wanted = ", ".join(map(str, shape))
        raise _refusal(
            node,
            f"has the shape {tuple(x.shape)}, and needs (samples, {wanted})",
            "tensors list BrainScript's axes in reverse",
        )
    return x.reshape(len(x), *shape)


def _sparse(node: Node, x: Tensor, layout: Layout) -> Fed:
    if x.dim() != 2 or x.shape[1] != node.type.size or x.dense_dim():
        raise _refusal(node, f"has the shape {tuple(x.shape)}, and when sparse needs (samples, {node.type.size})")
    x = x.detach().to_sparse_csr()
    weights = x.values() if x.is_floating_point() else x.values().long()
    return Fed(weights, layout, (_in_range(node, x.col_indices().long()), _layout_from(x.crow_indices())))


def _one_hot(node: Node, indices: Tensor, layout: Layout, real: torch.dtype) -> Fed:
    ones = torch.ones(len(indices), dtype=real, device=indices.device)
    return Fed(ones, layout, (_in_range(node, indices), Layout.singles(len(indices))))


_verified = WeakIdKeyDictionary()  # indices on a GPU -> (version, size) for which they were found in range


def _in_range(node: Node, indices: Tensor) -> Tensor:
    """Kernels trust a sparse input's indices."""
    stamp = None if indices.is_inference() or indices.device.type == "cpu" else (indices._version, node.type.size)
    if len(indices) and (stamp is None or _verified.get(indices) != stamp):
        low, high = torch.stack(torch.aminmax(indices)).tolist()
        if low < 0 or high >= node.type.size:
            raise _refusal(node, f"has the index {low if low < 0 else high}, and allows 0 to {node.type.size - 1}")
        _verified[indices] = stamp
    return indices


def as_sequences(values: Tensor, layout: Layout, offsets: Tensor | None, packed: bool) -> Tensor | Packed:
    """With an input's own `offsets`, torch knows that the result is ragged in the same way."""
    if packed:
        return Packed(values, torch.tensor(layout.lengths))
    offsets = layout.table("offsets", values.device) if offsets is None else offsets
    return torch.nested.nested_tensor_from_jagged(values, offsets)
