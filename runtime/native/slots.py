"""Every address and count that a plan's kernels take has a number, so that a run keeps them all in one list."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, Shape, Value, storage
from brainc.runtime.layout import Layouts


class Slots:
    """Gives out the numbers, while a plan is made ready to run."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._aliases: dict[Value, Value] = {}
        self.results: dict[int, Shape] = {}  # of a sample, in each slot whose buffer goes to the caller

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def rows(self, axis: Axis | None) -> int:
        """Without an axis there is one row."""
        return self.of(("rows", axis))

    def alias(self, inner: Value, outer: Value) -> None:
        """A loop's step has names of its own for the loop's buffers, and an update may take an input's."""
        self._aliases[inner] = outer

    def holder(self, value: Value) -> Value:
        """The value that was given the buffer. A scatter works in that of its base."""
        value = storage(value)
        while isinstance(value.op, p.Scatter) or value in self._aliases:
            value = storage(self._aliases.get(value) or value.inputs[0])
        return value

    def buffer(self, value: Value) -> int:
        return self.of(self.holder(value))


class RunState:
    """The state of one run of a plan: the word in each slot, and for a buffer the block or tensor that owns it."""

    __slots__ = ("layouts", "owners", "words")

    def __init__(self, words: list[int], layouts: Layouts) -> None:
        self.words, self.layouts = words, layouts
        self.owners: list[Any] = [None] * len(words)

    def hold(self, slot: int, tensor: torch.Tensor) -> None:
        self.owners[slot], self.words[slot] = tensor, tensor.data_ptr()
