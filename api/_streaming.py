"""Running sequences a piece at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor

from brainc._calling import Caller
from brainc.driver.splitting import check_streamable
from brainc.driver.streams import StreamState


class _Module(Protocol):
    _caller: Caller


class Stream:
    """Made by `Module.stream`. Sequence i of each call continues sequence i of the call before.

    Gradients stop at the start of a piece, which is truncated backpropagation.
    """

    __module__ = "brainc"  # pickles name it so

    def __init__(self, module: _Module) -> None:
        check_streamable(module._caller.selection)
        self._module, self._state = module, StreamState()

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Any:
        caller = self._module._caller
        return caller.by_position(unnamed, inputs, self._state) if unnamed else caller(inputs, self._state)

    def reset(self, sequences: Sequence[int] | None = None) -> None:
        """Starts new sequences in these places; by default in all, and then their number may change."""
        self._state.restart(sequences)

    def state_dict(self) -> dict[str, Tensor]:
        """Empty before any call.

        A `PastValue` has NAME.history and NAME.steps, with a row for each sequence. An `Across` has the packed
        NAME.keys, and NAME.keys.lengths.
        """
        return {name: tensor.clone() for name, tensor in self._state.tensors.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._state = StreamState.checked(state, self._module._caller.state_types())

    def __getstate__(self) -> dict[str, Any]:
        return {"_module": self._module, "_state": self._state.tensors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._module, self._state = state["_module"], StreamState(state["_state"])
