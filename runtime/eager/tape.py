"""Replays a small loop's torch calls with their operands already bound, as a CUDA graph would on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

MOST_BYTES = 2**20  # of inputs and results; with more, copying them costs more than Python does
MOST_STEPS = 256


class Tape:
    """Holds copies of a loop's inputs, buffers for its results, and the calls that fill those."""

    def __init__(self, inputs: Sequence[Tensor], results: dict[int, Tensor]) -> None:
        with torch.inference_mode():
            self.inputs = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
            self.results = {number: torch.empty_like(y) for number, y in results.items()}
        self.complete = True  # false once a call has made a tensor that a replay would not renew
        self._calls: list[Callable[[], object]] = []

    def recording(self, function: Callable[..., Tensor], fills: bool) -> Callable[..., Tensor]:
        def call(*operands: Tensor, out: Tensor | None = None) -> Tensor:
            result = function(*operands) if out is None else function(*operands, out=out)
            if fills:
                self._calls.append(partial(function, *operands, out=result))
            elif operands and not (len(operands) == 1 and _memory(result) == _memory(operands[0])):
                self.complete = False
            return result

        return call

    def replay(self, inputs: Sequence[Tensor]) -> None:
        with torch.inference_mode():
            for held, x in zip(self.inputs, inputs, strict=True):
                held.copy_(x)
            for call in self._calls:
                call()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
