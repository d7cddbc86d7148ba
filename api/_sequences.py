"""The forms of a batch of sequences, and the conversions between them, all of which pass through `Packed`.

They are written with torch's operators, so that gradients pass through them and torch can trace them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils import _pytree
from torch.utils.data._utils.collate import default_collate_fn_map

from brainc.dsl.diagnostics.errors import Error, error
from brainc.runtime import devices
from brainc.runtime.torch_modes import is_tracing

Integers = Tensor | Sequence[int] | np.ndarray
Refuse = Callable[[str], Error]  # makes an error of what is wrong with a batch
NOT_WHOLE = "has {} that are not a list of whole numbers from 0 up"


class Padded(NamedTuple):
    """Sequences as a tensor `(sequences, steps, ...)`, and their lengths. What lies past a length is not read."""

    values: Tensor
    lengths: Integers


class Jagged(NamedTuple):
    """Sequences as their samples, one after another, and the offsets at which each starts and the last one ends."""

    values: Tensor
    offsets: Integers


class Packed(NamedTuple):
    """Sequences as their samples, one after another, and their lengths. It is the form that kernels read."""

    values: Tensor
    lengths: Integers

    @staticmethod
    def of(sequences: Any) -> Packed:
        """From any form that a module takes, or from a list of `Packed`s, which are joined."""
        if isinstance(sequences, list) and sequences and all(isinstance(part, Packed) for part in sequences):
            lengths = torch.cat([integers(part.lengths, "lengths", _refusal) for part in sequences])
            return Packed(_joined([torch.as_tensor(part.values) for part in sequences], _refusal), lengths)
        if form_of(sequences) is None:
            raise _refusal(f"is a {type(sequences).__name__}, and in none of the forms for sequences")
        return to_packed(sequences, _refusal, check=True)

    def to(self, *arguments: Any, **options: Any) -> Packed:
        """As `Tensor.to`, for the values. The lengths stay where they are, since the host reads them."""
        return Packed(torch.as_tensor(self.values).to(*arguments, **options), self.lengths)

    def to_list(self) -> list[Tensor]:
        values, lengths = _checked(self)
        return list(values.split(lengths.tolist()))

    def to_padded(self, fill: float = 0) -> Padded:
        values, lengths = _checked(self)
        return Padded(padded(values, lengths, _longest(lengths), fill), lengths)

    def to_jagged(self) -> Jagged:
        values, lengths = _checked(self)
        return Jagged(values, uploaded(_offsets(lengths), values.device))

    def to_nested(self) -> Tensor:
        values, lengths = _checked(self)
        return nested(values, uploaded(_offsets(lengths), values.device), lengths)

    def to_packed_sequence(self) -> PackedSequence:
        parts = self.to_list()
        if not parts or not all(map(len, parts)):
            help = "use another form for sequences, such as a list of tensors"
            raise error("a PackedSequence cannot hold an empty sequence, or none at all", help=help)
        return pack_sequence(parts, enforce_sorted=False)


for _form in (Packed, Padded, Jagged):
    _form.__module__ = "brainc"  # pickles name it so
    _pytree._register_namedtuple(_form, serialized_type_name=f"brainc.{_form.__name__}")  # for `torch.export.save`
    torch.serialization.add_safe_globals([_form])
default_collate_fn_map[Packed] = lambda batch, **_: Packed.of(list(batch))


def form_of(given: Any) -> str | None:
    """None for plain samples, and for what is nothing that a module takes."""
    if isinstance(given, Tensor):
        return "nested" if given.is_nested else None
    if isinstance(given, Packed):
        return "packed"
    if isinstance(given, Jagged):
        return "jagged"
    if isinstance(given, PackedSequence):
        return "PackedSequence"
    if isinstance(given, Padded) or _is_padded_pair(given):
        return "padded"
    return "list" if isinstance(given, list | tuple) and given and isinstance(given[0], Tensor) else None


def _is_padded_pair(given: Any) -> bool:
    """As `pad_packed_sequence` gives. Two sequences would have the same number of dimensions."""
    if not (isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], Tensor) and given[0].dim() > 1):
        return False
    return not isinstance(given[1], Tensor) or (given[1].dim() == 1 and not given[1].is_floating_point())


def to_packed(given: Any, refuse: Refuse, *, check: bool) -> Packed:
    """With `check`, lengths and offsets are read, which torch cannot trace."""
    form = form_of(given)
    if form == "list":
        return Packed(_joined(given, refuse), torch.tensor([part.shape[0] for part in given], device="cpu"))
    if form == "PackedSequence":
        rows, lengths = _places_in(given)
        return Packed(given.data[rows], lengths)
    if form == "padded":
        values, lengths = padded_parts(given, refuse)
        return Packed(unpadded(values, lengths, refuse), lengths)
    if form == "nested":
        return _unnested(given, refuse)
    if form == "jagged":
        offsets = integers(given.offsets, "offsets", refuse)
        if check and (not len(offsets) or offsets[0] != 0 or (offsets.diff() < 0).any()):
            raise refuse("has offsets that do not rise from 0")
        return Packed(given.values, offsets.diff())
    return Packed(given.values, integers(given.lengths, "lengths", refuse))


def in_form_of(given: Any, values: Tensor, lengths: Tensor | None) -> Any:
    """Sequences in the form that `given` has. Without `lengths` they have its lengths, and share what it has of them.

    Then the `values` for a padded batch are padded already.
    """
    form = form_of(given)
    if lengths is not None:
        return _CONVERSIONS[form](Packed(values, lengths))
    if form == "list":
        return list(values.split([part.shape[0] for part in given]))
    if form == "PackedSequence":
        data = values[_places_in(given)[0].argsort()]
        return PackedSequence(data, given.batch_sizes, given.sorted_indices, given.unsorted_indices)
    if form == "nested" and given.lengths() is None:
        shortest, longest = given._maybe_min_seqlen, given._maybe_max_seqlen
        return torch.nested.nested_tensor_from_jagged(values, given.offsets(), min_seqlen=shortest, max_seqlen=longest)
    if form == "nested":
        return Packed(values, given.lengths()).to_nested()
    if form == "jagged":
        return Jagged(values, torch.as_tensor(given.offsets))
    return (Padded if form == "padded" else Packed)(values, integers(given[1], "lengths", _refusal))


_CONVERSIONS: dict[str | None, Callable[[Packed], Any]] = {
    "packed": lambda packed: packed,
    "list": Packed.to_list,
    "padded": Packed.to_padded,
    "jagged": Packed.to_jagged,
    "nested": Packed.to_nested,
    "PackedSequence": Packed.to_packed_sequence,
    None: Packed.to_nested,
}


def nested(values: Tensor, offsets: Tensor, lengths: Tensor | np.ndarray) -> Tensor:
    """Without the longest length, torch would pad every sequence to the size of the whole minibatch."""
    shortest = longest = None
    if not torch.compiler.is_compiling():
        shortest, longest = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
    return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=shortest, max_seqlen=longest)


def whole_numbers(given: Any) -> np.ndarray | None:
    """Lengths or offsets as an array, or None if they are no list of whole numbers."""
    try:
        if isinstance(given, Tensor):
            found = given.numpy() if given.is_cpu else devices.download(given, "lengths", "keep them on the host")
        else:
            found = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        return None
    return found if found.ndim == 1 and (found.dtype.kind in "iu" or not found.size) else None


def integers(given: Any, what: str, refuse: Refuse) -> Tensor:
    """The same as a tensor on the host. Torch may be tracing, so one that is a tensor already is not read."""
    if torch.compiler.is_compiling() and not isinstance(given, Tensor):
        given = torch.as_tensor(given, device="cpu")
    if isinstance(given, Tensor):
        if given.dim() == 1 and (given.dtype in _WHOLE or not given.shape[0]):
            return given.to("cpu", torch.int64)
    elif (found := whole_numbers(given)) is not None:
        return torch.from_numpy(found.astype(np.int64))
    raise refuse(NOT_WHOLE.format(what))


_WHOLE = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint64, torch.uint32, torch.uint16, torch.uint8)


def padded_parts(given: Any, refuse: Refuse) -> tuple[Tensor, Tensor]:
    values, lengths = given[0], integers(given[1], "lengths", refuse)
    if not isinstance(values, Tensor) or values.is_nested or values.layout != torch.strided or values.dim() < 2:
        raise refuse("is a padded batch, whose values must be a dense tensor (sequences, steps, ...)")
    if values.shape[0] != lengths.shape[0]:
        raise refuse(f"has the shape {tuple(values.shape)} and {len(lengths)} lengths; the sequences must come first")
    return values, lengths


def unpadded(values: Tensor, lengths: Tensor, refuse: Refuse) -> Tensor:
    if len(outside := lengths[(lengths < 0) | (lengths > values.shape[1])]):
        raise refuse(f"is padded to {values.shape[1]} steps, and has the length {int(outside[0])}")
    return values[_steps(lengths, int(lengths.sum()), values.device)]


def padded(values: Tensor, lengths: Tensor, steps: int, fill: float = 0) -> Tensor:
    whole = values.new_full((lengths.shape[0], steps, *values.shape[1:]), fill)
    return whole.index_put_(_steps(lengths, values.shape[0], values.device), values)


def _steps(lengths: Tensor, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each of the `count` samples, its sequence, and its place in that."""
    offsets = uploaded(_offsets(lengths), device)
    sequence = torch.repeat_interleave(offsets.diff(), output_size=count)
    return sequence, torch.arange(count, device=device) - offsets[sequence]


def uploaded(x: Tensor, device: torch.device) -> Tensor:
    """From the host, without waiting for a GPU unless torch is tracing."""
    if device.type != "cuda" or torch.compiler.is_compiling() or is_tracing():
        return x.to(device)
    return devices.upload(x.numpy(), device)


def _offsets(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def _number(x: Tensor) -> int:
    """`int` would refuse a number that `torch.export` knows only as a symbol."""
    return cast(int, x.item())


def _longest(lengths: Tensor) -> int:
    return _number(lengths.max()) if lengths.shape[0] else 0


def _places_in(given: PackedSequence) -> tuple[Tensor, Tensor]:
    """The rows of its data in the order of a `Packed`, and its lengths."""
    sizes, ranks = given.batch_sizes, given.unsorted_indices
    ranks = torch.arange(_number(sizes[0]), device="cpu") if ranks is None else ranks.cpu()
    lengths = (sizes > ranks[:, None]).sum(1)
    sequence, step = _steps(lengths, given.data.shape[0], sizes.device)
    return uploaded(_offsets(sizes)[step] + ranks[sequence], given.data.device), lengths


def _joined(parts: Sequence[Any], refuse: Refuse) -> Tensor:
    first = parts[0]
    for number, part in enumerate(parts):
        if not isinstance(part, Tensor) or part.is_nested or not part.dim():
            raise refuse(f"is a list, whose item {number} is no tensor with a first dimension for its samples")
        if part.shape[1:] != first.shape[1:] or part.device != first.device or part.layout != first.layout:
            raise refuse(f"is a list, whose items 0 and {number} differ in their samples' shape, device or layout")
    if not all(part.is_floating_point() for part in parts):  # `torch.tensor([])` must not turn indices into floats
        parts = [part.long() if part.is_floating_point() and part.shape == (0,) else part for part in parts]
    return torch.cat([part if part.layout == torch.strided else part.to_sparse_coo() for part in parts])


def _unnested(given: Any, refuse: Refuse) -> Packed:
    if given.layout != torch.jagged or given._ragged_idx != 1:
        raise refuse("is a nested tensor, but not jagged in its second dimension")
    values, offsets = given.values(), given.offsets().cpu().long()
    if given.lengths() is None:
        return Packed(values, offsets.diff())
    lengths = given.lengths().cpu().long()  # there are holes between the sequences
    sequence, step = _steps(lengths, _number(lengths.sum()), lengths.device)
    return Packed(values[uploaded(offsets[sequence] + step, values.device)], lengths)


def _checked(packed: Packed) -> tuple[Tensor, Tensor]:
    values, lengths = torch.as_tensor(packed.values), integers(packed.lengths, "lengths", _refusal)
    if not torch.compiler.is_compiling() and ((lengths < 0).any() or lengths.sum() != len(values)):
        raise _refusal(f"has {len(values)} samples, but its lengths are negative or do not add up to that")
    return values, lengths


def _refusal(problem: str) -> Error:
    return error(f"the batch {problem}")
