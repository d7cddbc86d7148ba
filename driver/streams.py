"""The state that a stream carries from one piece of its sequences to the next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Node
from brainc.formats.packing import offsets
from brainc.lowering.ir.graph import Axis, DType, Type
from brainc.lowering.rules.carried import KEYS, carried_types
from brainc.runtime.devices import upload
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layout, Layouts

LENGTHS = f"{KEYS}.lengths"  # of the packed tensor whose name begins the same. They stay on the host


def state_types(nodes: Iterable[Node], precision: DType) -> dict[str, Type]:
    """The tensors of the state, by the names under which a streaming graph reads and updates them."""
    return {name: type for node in nodes for name, type in carried_types(node, precision.computed_in).items()}


def _lengths(tensors: Mapping[str, Tensor], name: str) -> np.ndarray:
    return tensors[f"{name}.lengths"].numpy()


def _count_sequences(tensors: Mapping[str, Tensor]) -> int:
    return next(len(tensor) for name, tensor in tensors.items() if not name.endswith(KEYS))


def part_of(tensors: Mapping[str, Tensor], begin: int, end: int) -> dict[str, Tensor]:
    """Of a state, what belongs to a range of its sequences."""
    return {
        name: tensor[
            slice(*offsets(_lengths(tensors, name))[[begin, end]]) if name.endswith(KEYS) else slice(begin, end)
        ]
        for name, tensor in tensors.items()
    }


def supply(state: Mapping[str, Tensor], types: Mapping[str, Type], layouts: Layouts) -> dict[str, Tensor]:
    """What a graph reads of a state. The layouts of its keys are added to the others."""
    for name, type in types.items():
        if name.endswith(KEYS) and type.axis:
            layouts[type.axis] = Layout.of(_lengths(state, name))
    return {name: state[name] for name in types}


class StreamState:
    """What delays remember, with a row for each sequence, and the packed keys of pairs.

    Tensors are replaced, and never changed.
    """

    def __init__(self, tensors: Mapping[str, Tensor] | None = None) -> None:
        self.tensors = dict(tensors or {})  # empty before the first piece

    @classmethod
    def checked(cls, state: Mapping[str, Tensor], types: Mapping[str, Type]) -> StreamState:
        """From a copy of what a user gives."""
        names = {*types, *(f"{name}.lengths" for name in types if name.endswith(KEYS))}
        if state and (odd := sorted(state.keys() ^ names)):
            problem = "lacks" if odd[0] in names else "has the unknown entry"
            raise error(f"the state {problem} `{odd[0]}`", help="it must come from a stream of the same network")
        tensors = {
            name: x.detach().to("cpu" if name.endswith(LENGTHS) else None, copy=True) for name, x in state.items()
        }
        sequences = next((len(x) for name, x in tensors.items() if x.dim() and not name.endswith(KEYS)), 0)
        first_on: dict[Axis | None, str] = {}
        for name in sorted(tensors, key=lambda name: name.endswith(KEYS)):
            tensor, rows = tensors[name], int(_lengths(tensors, name).sum()) if name.endswith(KEYS) else sequences
            if tensor.shape != (shape := (rows, *(types[name].shape if name in types else ()))):
                raise error(f"the state's `{name}` has the shape {tuple(tensor.shape)}, and needs {shape}")
            if name.endswith(LENGTHS):
                if tensor.dtype != torch.int64 or not Layout.of(tensor.numpy()).is_sound:
                    raise error(f"the state's `{name}` must be counts of steps, as torch.int64")
                first = first_on.setdefault(types[name.removesuffix(".lengths")].axis, name)
                if not torch.equal(tensor, tensors[first]):
                    raise error(f"the state's `{name}` and `{first}` count the same steps, but differ")
        return cls(tensors)

    def for_piece(self, types: Mapping[str, Type], sequences: int, device: torch.device) -> dict[str, Tensor]:
        """The state before the next piece."""
        if self.tensors and (known := _count_sequences(self.tensors)) != sequences:
            raise error(
                f"the stream has {known} sequences, and this call {sequences}",
                help="give an empty piece for a sequence that has no more steps, or call `reset()` first",
            )
        found = {}
        for name, type in types.items():
            tensor, dtype = self.tensors.get(name), TORCH_TYPES[type.dtype]
            if tensor is None:
                tensor = torch.zeros(0 if name.endswith(KEYS) else sequences, *type.shape, dtype=dtype, device=device)
            found[name] = tensor.to(device, dtype)
            if name.endswith(KEYS):
                lengths = self.tensors.get(f"{name}.lengths")
                found[f"{name}.lengths"] = (
                    torch.from_numpy(np.zeros(sequences, np.int64)) if lengths is None else lengths
                )
        return found

    def keep(
        self,
        before: Mapping[str, Tensor],
        updates: Mapping[str, Tensor],
        axes: Mapping[str, Axis | None],
        layouts: Layouts,
        begin: int = 0,
    ) -> None:
        """Takes a graph's updates, which lie on those `axes`, for the sequences of `before` from `begin` on."""
        if not (new := dict(updates)):
            return
        for name, axis in axes.items():
            if name.endswith(KEYS) and axis:
                new[f"{name}.lengths"] = torch.from_numpy(layouts[axis].lengths.copy())
        if layouts.sequences < (sequences := _count_sequences(before)):
            whole = self.tensors or before
            first, last = part_of(whole, 0, begin), part_of(whole, begin + layouts.sequences, sequences)
            new = {name: torch.cat([first[name], update, last[name]]) for name, update in new.items()}
        self.tensors = new

    def rearrange(self, rows: Sequence[int] | np.ndarray) -> None:
        """Sequence i of the next piece goes on from `rows[i]` of the last, or is a new one if that is -1."""
        chosen, moved = np.array(rows, np.int64), {}
        for name, tensor in self.tensors.items():
            index = chosen
            if name.endswith(KEYS):
                lengths = np.append(_lengths(self.tensors, name), 0)
                shifts = offsets(lengths)[:-1][chosen] - offsets(lengths[chosen])[:-1]
                index = np.arange(lengths[chosen].sum()) + shifts.repeat(lengths[chosen])
            padded = torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])
            moved[name] = padded[upload(index, tensor.device, torch.int64)]
        self.tensors = moved

    def restart(self, sequences: Sequence[int] | np.ndarray | None = None) -> None:
        """Starts new sequences in these rows; by default in all, and then their number may change."""
        if sequences is None or not self.tensors:
            self.tensors = {}
            return
        rows = np.arange(_count_sequences(self.tensors))
        if outside := [i for i in sequences if not 0 <= i < len(rows)]:
            raise error(f"the stream has {len(rows)} sequences, so there is no sequence {outside[0]}")
        rows[np.array(sequences, np.int64)] = -1
        self.rearrange(rows)
