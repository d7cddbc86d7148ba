"""The forms in which Python callers pass and receive samples."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from brainc._sequences import NOT_WHOLE, Packed, nested, whole_numbers
from brainc.driver.feeding import Fed
from brainc.dsl.diagnostics.errors import Error, error
from brainc.dsl.network.graph import Node
from brainc.lowering.rules.context import Feed, shape_of
from brainc.runtime import devices
from brainc.runtime.dtypes import DTYPES
from brainc.runtime.layout import MOST_HASHED, Layout
from brainc.runtime.native.inputs import are_below, measured
from brainc.runtime.torch_modes import lack_memory

_layouts = WeakIdKeyDictionary()  # offsets -> (version, layout): reading them from a GPU means waiting for it


def _layout_from(node: Node, offsets: Tensor, count: int) -> Layout:
    """Torch does not check offsets, and kernels trust them."""
    version = None if offsets.is_inference() else offsets._version
    known = _layouts.get(offsets)
    if known is None or version is None or known[0] != version or offsets.is_cpu:
        help = "pass a brainc.Packed of dense or one-hot samples, with its lengths on the host"
        ends = devices.download(offsets, f"the offsets of `{node.name}`", help)
        if not len(ends) or ends[0] != 0 or (np.diff(ends) < 0).any():
            raise refusal(node, "has offsets that do not rise from 0")
        known = _layouts[offsets] = version, Layout.of(np.diff(ends))
    if known[1].count != count:
        raise refusal(node, f"has {count} values, but its offsets end at {known[1].count}")
    return known[1]


def refusal(node: Node, problem: str, help: str = "") -> Error:
    return error(f"the input `{node.name}` {problem}", node.span, help=help)


def layout_with(node: Node, given: Any, native: bool = False) -> Layout:
    lengths = whole_numbers(given)
    if lengths is not None and (layout := measured(lengths) if native else Layout.of(lengths)).is_sound:
        return layout
    raise refusal(node, NOT_WHOLE.format("lengths"))


def as_tensor(node: Node, given: Any, device: torch.device) -> Tensor:
    # A list of tensors is meant as sequences, and stacking those of one length would make them samples.
    if not (isinstance(given, list | tuple) and given and isinstance(given[0], Tensor)):
        with suppress(TypeError, ValueError, RuntimeError):
            return torch.as_tensor(np.array(given, order="C"), device=device)
    problem = f"is a {type(given).__name__} that is no array of numbers"
    raise refusal(node, problem, "pass a tensor; for sequences, a list of tensors or a brainc.Packed")


def _unnested(node: Node, x: Any) -> tuple[Tensor, Layout]:
    if x.layout != torch.jagged or x._ragged_idx != 1:
        problem = "is a nested tensor, but not jagged in its second dimension"
        raise refusal(node, problem, "make it with `layout=torch.jagged`")
    values = x.values()
    if x.lengths() is None:
        return values, _layout_from(node, x.offsets(), len(values))
    # There are holes between the sequences. `contiguous` would close them, but its gradient fails.
    layout, starts = layout_with(node, x.lengths()), whole_numbers(x.offsets()[:-1])
    assert starts is not None
    if (starts < 0).any() or (starts + layout.lengths > len(values)).any():
        raise refusal(node, "has sequences that reach outside its values")
    rows = np.arange(layout.count) + (starts - layout.offsets[:-1])[layout.sequence]
    return values[devices.upload(rows, values.device)], layout


def accept(
    node: Node,
    given: Any,
    device: torch.device,
    real: torch.dtype,
    native: bool = False,
    seen: dict[int, Layout] | None = None,
) -> Fed:
    """What a caller has given for an input, in any of its forms. `real` is the network's element type.

    For the `native` back end, machine code goes over lengths and indices. `seen` collects the layouts of one
    call's inputs, which often share one object for their lengths.
    """
    layout = None
    if isinstance(given, Packed):
        (given, lengths), seen = given, {} if seen is None else seen
        layout = seen[id(lengths)] = seen.get(id(lengths)) or layout_with(node, lengths, native)
    if not isinstance(given, Tensor):
        given = as_tensor(node, given, device)
    if given.is_nested:
        if layout:
            raise refusal(node, "is a nested tensor inside a brainc.Packed", "pass the nested tensor alone")
        given, layout = _unnested(node, given)
    if given.device != device:
        raise refusal(node, f"is on {given.device}, and the network on {device}", "move one with `.to(device)`")
    shape, dtype = given.shape, given.dtype
    if not shape or dtype.is_complex:
        raise refusal(node, "must be real, with a first dimension for its samples")
    if layout is None:
        layout = Layout.singles(shape[0])
    elif layout.count != shape[0]:
        raise refusal(node, f"has {len(given)} samples, but its lengths add up to {layout.count}")
    if dtype.is_floating_point and dtype.itemsize == 1:
        given = given.to(real)
    if given.layout is not torch.strided:
        return _sparse(node, given, layout)
    if not dtype.is_floating_point:
        given = given if dtype is torch.int64 else given.long()
        if node.type.sparse and len(shape) == 1:
            return Fed(_in_range(node, given, native), layout, one_hot=True)
    return Fed(given if shape == (shape[0], *shape_of(node)) else _reshaped(node, given), layout)


def feed_for(node: Node, given: Tensor, dimensions: int, real: torch.dtype) -> Feed:
    """What `accept` will make of a tensor, without reading it. `dimensions` counts the samples' as one."""
    dtype = given.dtype
    if not dtype.is_floating_point:
        one_hot = node.type.sparse and dimensions == 1 and given.layout is torch.strided
        return Feed(DTYPES[torch.int64], one_hot or given.layout is not torch.strided, one_hot)
    return Feed(DTYPES[real if dtype.itemsize == 1 else dtype], given.layout is not torch.strided)


def _reshaped(node: Node, x: Tensor) -> Tensor:
    shape, found = shape_of(node), tuple(x.shape[1:])
    if x.shape != (0,) and not _fits(found, shape):
        wanted = ", ".join(map(str, shape))
        raise refusal(node, f"has the shape {tuple(x.shape)}, and needs (samples, {wanted})", _advice(node, x))
    return x.reshape(len(x), *shape)


def _fits(found: Sequence[int], shape: Sequence[int]) -> bool:
    return [n for n in found if n != 1] in ([n for n in shape if n != 1], [math.prod(shape)])


def _advice(node: Node, x: Tensor) -> str:
    shape = shape_of(node)
    if _fits(x.shape, shape):
        return "for a single sample, add a first dimension with `x[None]`"
    if x.dim() > 2 and _fits(x.shape[2:], shape):
        return "for sequences of one length, pass `list(x)`, or with padding `brainc.Padded(x, lengths)`"
    if node.type.sparse:
        return "a sparse input also takes one index for each sample, as integers of the shape (samples,)"
    return "tensors list BrainScript's axes in reverse" if len(shape) > 1 else ""


def _sparse(node: Node, x: Tensor, layout: Layout) -> Fed:
    if x.dim() != 2 or x.shape[1] != node.type.size or x.dense_dim():
        raise refusal(node, f"has the shape {tuple(x.shape)}, and when sparse needs (samples, {node.type.size})")
    if x.is_sparse and x._nnz() and not _are_below(x._indices()[0], len(x)):  # torch would crash on them
        raise refusal(node, f"has entries outside its {len(x)} samples")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        x = x.detach().to_sparse_csr()
    weights = x.values() if x.is_floating_point() else x.values().long()
    indices = _in_range(node, x.col_indices().long())
    return Fed(weights, layout, (indices, _layout_from(node, x.crow_indices(), len(indices))))


_verified = WeakIdKeyDictionary()  # indices on a GPU -> (version, size) for which they were found in range


def _in_range(node: Node, indices: Tensor, native: bool = False) -> Tensor:
    """Kernels trust a sparse input's indices."""
    size = node.type.size
    if native and not lack_memory([indices]) and are_below(indices, size):
        return indices
    if devices.is_capturing(indices.device):  # each replay may bring others
        problem = f"the input `{node.name}` has an index outside 0 to {size - 1}"
        devices.assert_on_device(((indices >= 0) & (indices < size)).all(), problem)
        return indices
    stamp = None if indices.is_cpu or indices.is_inference() else (indices._version, size)
    if indices.numel() and (stamp is None or _verified.get(indices) != stamp):
        if not _are_below(indices, size):
            low, high = int(indices.min()), int(indices.max())
            raise refusal(node, f"has the index {low if low < 0 else high}, and allows 0 to {size - 1}")
        if stamp:
            _verified[indices] = stamp
    return indices


def _are_below(indices: Tensor, size: int) -> bool:
    """And not negative. A GPU is waited for."""
    low, high = torch.stack(torch.aminmax(indices)).tolist()
    return low >= 0 and high < size


def offsets_of(nested: Any) -> Tensor | None:
    """None if there are holes between its sequences."""
    return nested.offsets() if nested.lengths() is None else None


def as_packed(values: Tensor, layout: Layout) -> Packed:
    lengths = layout.lengths.copy() if layout.sequences <= MOST_HASHED else layout.offsets[1:] - layout.offsets[:-1]
    return Packed(values, torch.from_numpy(lengths))


def as_nested(values: Tensor, layout: Layout, offsets: Tensor | None) -> Tensor:
    """With an input's own `offsets`, torch knows that the result is ragged in the same way."""
    offsets = layout.table("offsets", values.device) if offsets is None else offsets
    return nested(values, offsets, layout.lengths)
