"""The primitives in torch's own operators. A tensor has a leading dimension of rows if its value has an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import Error
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.runtime.convolution import convolve
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.eager.pairs import list_pairs, rows_of_side
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.notices import raise_flag

_OWN_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "floor": lambda x: torch.floor(x.detach()),  # autograd's zeros would turn NaN further back
    "and": torch.logical_and,
    "xor": torch.bitwise_xor,
    "quotient": torch.floor_divide,
}
FUNCTIONS = {name: _OWN_FUNCTIONS.get(name) or getattr(torch, name) for name in p.FUNCTIONS if name != "cast"}
_TORCH_NAMES = {"max": "amax", "min": "amin"}
_NOTHING = torch.empty(0)
_NOWHERE = torch.iinfo(torch.int64).max


def evaluate(value: Value, inputs: Sequence[Tensor], layouts: Layouts, device: torch.device) -> Tensor:
    op, dtype = value.op, TORCH_TYPES[value.dtype]
    lead = 1 if value.axis else 0  # dimensions before the static ones
    if isinstance(op, p.Pairs):
        return list_pairs(*inputs)
    shape = (_count_rows(value, inputs, layouts), *value.shape) if value.axis else value.shape
    x = inputs[0] if inputs else _NOTHING
    match op:
        case p.Map("cast"):
            return x.to(dtype)
        case p.Map(function):
            return FUNCTIONS[function](*_aligned(value, inputs))
        case p.Constant():
            return torch.full(shape, op.value, dtype=dtype, device=device)
        case p.Iota() | p.Rows():
            return torch.arange(math.prod(shape), device=device).view(shape)
        case p.Table(column):
            layout = _layout(value.inputs[0], layouts)
            if column == "start":
                return layout.table("offsets", device)[:-1]
            if column == "end":
                return layout.table("offsets", device)[1:]
            return layout.table("count" if column == "count" else "sequence", device).view(shape)
        case p.Reshape():
            return x.reshape(shape)
        case p.Broadcast():
            return _aligned(value, inputs)[0].expand(shape)
        case p.Transpose(order):
            return x.permute(*range(lead), *(d + lead for d in order))
        case p.Slice(dim, begin):
            return x.narrow(dim + lead, begin, value.shape[dim])
        case p.Concat(dim):
            return torch.cat(
                [y.expand(*shape[:lead], *v.shape) for y, v in zip(inputs, value.inputs, strict=True)], dim + lead
            )
        case p.Spread():
            spread = value.inputs[0].axis is not None
            return x.index_select(0, _layout(value, layouts).table("sequence", device)) if spread else x.expand(shape)
        case p.Agree():
            layouts.check(value)
            return x
        case p.Noted(notice):
            if count := int(inputs[1]):
                raise_flag(notice, count)
            return x
        case p.Checked(complaint):
            if not inputs[1].all():
                raise Error(complaint)
            return x
        case p.Relabel() | p.Copy() | p.Keys():
            return x
        case p.Reduce(reduction, dims):
            return _reduce(reduction, _aligned(value.inputs[0], inputs, value.inputs), _Dims([d + lead for d in dims]))
        case p.ReduceRows(reduction):
            layout = _layout(value.inputs[0], layouts) if value.axis else Layout.of(np.array([len(x)]))
            return _reduce(reduction, _aligned(value.inputs[0], inputs, value.inputs), _Segments(layout)).reshape(shape)
        case p.Paired(side):
            return x.index_select(0, rows_of_side(inputs[1], side))
        case p.ReducePairs(reduction, side, is_peak):
            operands = [x.detach()] if is_peak else _aligned(value.inputs[0], inputs[:-1], value.inputs[:-1])
            return _reduce(reduction, operands, _Groups(rows_of_side(inputs[-1], side), shape[0]))
        case p.Gather():
            return _gather(value, op, x, inputs[1:]).reshape(shape)
        case p.Scatter():
            return _scatter(value, op, x, inputs[1], inputs[2:])
        case p.RangeSum():
            low, high = inputs[1].flatten(), inputs[2].flatten()
            owner = torch.repeat_interleave(high - low, output_size=len(x))
            return x.new_zeros(len(low), *x.shape[1:]).index_add(0, owner, x).view(shape)
        case p.Search():
            return _search(*inputs)
        case p.Compact():
            return _compact(op, x, _layout(value, layouts), layouts)
        case p.Order(dim, descending):
            return x.argsort(stable=True, dim=dim + lead, descending=descending)
        case p.MatMul(transpose_a, transpose_b):
            a, b = inputs
            if value.axis is None and value.inputs[0].axis:
                a, b = a.flatten(0, 1), b.flatten(0, 1)
            return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
        case p.Convolution():
            return convolve(value, inputs, shape)
    raise AssertionError(f"the torch back end has no {op}")


def _count_rows(value: Value, inputs: Sequence[Tensor], layouts: Layouts) -> int:
    """A pair axis has no layout."""
    if p.is_on_pairs(value):
        return next(len(x) for x, of in zip(inputs, value.inputs, strict=True) if p.is_on_pairs(of))
    return _layout(value, layouts).count


def _layout(value: Value, layouts: Layouts) -> Layout:
    assert value.axis is not None
    return layouts[value.axis]


def _aligned(like: Value, tensors: Sequence[Tensor], values: Sequence[Value] | None = None) -> list[Tensor]:
    """Puts missing static dimensions after the rows, where torch would put them before."""
    rank = len(like.shape)
    return [
        x.view(len(x), *(1,) * (rank - len(v.shape)), *v.shape) if v.axis and len(v.shape) < rank else x
        for x, v in zip(tensors, values or like.inputs, strict=True)
    ]


class _Dims:
    """Reduces over static dimensions. `back` makes a result broadcast against its operand."""

    def __init__(self, dims: list[int]) -> None:
        self.dims = dims

    def reduce(self, reduction: str, x: Tensor) -> Tensor:
        if reduction == "prod":
            return x.movedim(self.dims, list(range(-len(self.dims), 0))).flatten(-len(self.dims)).prod(-1)
        return getattr(torch, _TORCH_NAMES.get(reduction, reduction))(x, self.dims)

    def back(self, y: Tensor) -> Tensor:
        for dim in self.dims:
            y = y.unsqueeze(dim)
        return y


class _Groups:
    """Reduces the rows that have one number in `group`. A `wide` sum goes through double precision."""

    def __init__(self, group: Tensor, count: int, *, wide: bool = True) -> None:
        self.group, self.count, self.wide = group, count, wide

    def reduce(self, reduction: str, x: Tensor) -> Tensor:
        result = x.new_full((self.count, *x.shape[1:]), p.NEUTRAL[reduction] if x.is_floating_point() else _NOWHERE)
        if reduction == "sum":
            dtype = torch.float64 if self.wide else x.dtype
            return result.to(dtype).index_add(0, self.group, x.to(dtype)).to(x.dtype)
        index = self.group.view(-1, *(1,) * (x.dim() - 1)).expand_as(x)
        return result.scatter_reduce(0, index, x, _TORCH_NAMES.get(reduction, reduction))

    def back(self, y: Tensor) -> Tensor:
        return y.index_select(0, self.group)


class _Segments:
    """Reduces over the rows of each sequence. `back` gives each row its sequence's result."""

    LONG = 256  # `index_add` adds one row after another, so longer sums go through double precision

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def reduce(self, reduction: str, x: Tensor) -> Tensor:
        layout = self.layout
        if layout.sequences == 1 and layout.count:
            return _Dims([0]).reduce(reduction, x)[None]
        is_long = bool(layout.count and layout.lengths.max() > self.LONG)
        return _Groups(layout.table("sequence", x.device), layout.sequences, wide=is_long).reduce(reduction, x)

    def back(self, y: Tensor) -> Tensor:
        return y if self.layout.sequences == 1 else y.index_select(0, self.layout.table("sequence", y.device))


def _reduce(reduction: p.Reduction, inputs: Sequence[Tensor], over: _Dims | _Segments | _Groups) -> Tensor:
    x = inputs[0]
    if reduction in p.NEUTRAL:
        return over.reduce(reduction, x)
    peak = over.reduce("max", x.detach())
    if reduction == "argmax":
        first = over.reduce("min", torch.where((x == over.back(peak)) | x.isnan(), inputs[1], _NOWHERE))
        return torch.where(first == _NOWHERE, -1, first)
    peak = peak.nan_to_num(0, 0, 0)
    total = over.reduce("sum", (x - over.back(peak)).exp())
    return total if reduction == "expsum" else total.log() + peak


def _flat_index(target: Value, op: p.Gather | p.Scatter, indices: Sequence[Tensor]) -> tuple[Tensor, tuple[int, ...]]:
    """One index into the target's rows and slots together, negative at holes; and the shape that each one picks."""
    index = indices[-1]
    if op.by_row and op.by_slot:
        row = indices[0].view(-1, *(1,) * (index.dim() - 1))
        index = torch.where(index < 0, -1, row * target.shape[0] + index)
    return index.flatten(), target.shape[1:] if op.by_slot else target.shape


def _gather(value: Value, op: p.Gather, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    index, rest = _flat_index(value.inputs[0], op, indices)
    x = x.reshape(-1, *rest)
    if not op.holes:
        return x.index_select(0, index)
    if not len(x):
        x = torch.cat([x, x.new_zeros(1, *rest)])
    return torch.where((index >= 0).view(-1, *(1,) * len(rest)), x.index_select(0, index.clamp(min=0)), 0)


def _scatter(value: Value, op: p.Scatter, base: Tensor, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    index, rest = _flat_index(value, op, indices)
    x = x.reshape(-1, *rest)
    if op.holes:
        index, x = index[index >= 0], x[index >= 0]
    store = torch.index_copy if op.overwrites else torch.index_add
    return store(base.reshape(-1, *rest), 0, index, x).view(base.shape)


def _search(ordered: Tensor, low: Tensor, high: Tensor, key: Tensor) -> Tensor:
    while (open_ := low < high).any():
        middle = (low + high) // 2
        beyond = open_ & (ordered[middle.clamp(max=len(ordered) - 1)] <= key)
        low, high = torch.where(beyond, middle + 1, low), torch.where(beyond, high, middle)
    return low


def _compact(op: p.Compact, weights: Tensor, layout: Layout, layouts: Layouts) -> Tensor:
    """Each sequence has a running sum of its own, so sequences of like length are padded to one matrix."""
    emitted = torch.zeros(layout.count, dtype=torch.int64, device=weights.device)
    lengths = torch.zeros(layout.sequences, dtype=torch.int64, device=weights.device)
    sizes = np.frexp(layout.lengths)[1]
    for size in np.unique(sizes[layout.lengths > 0]):
        chosen = np.flatnonzero(sizes == size)
        steps = np.arange(layout.lengths[chosen].max())
        host = layout.offsets[chosen, None] + steps, steps < layout.lengths[chosen, None], chosen
        rows, live, sequences = (torch.from_numpy(x).to(weights.device) for x in host)
        sums = torch.where(live, weights.detach()[rows.where(live, 0)].double(), 0).cumsum(1)
        least = torch.maximum(sums * (1 - op.epsilon), sums - p.COMPACT_SLACK)
        due = least.ceil().nan_to_num(0).clamp(0, p.COMPACT_CEILING).long().cummax(1).values
        emitted[rows[live]], lengths[sequences] = due[live], due[:, -1]
    layouts.define(op, Layout.of(lengths.cpu().numpy()))
    return emitted
