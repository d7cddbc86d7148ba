"""How a kernel divides a sample: into columns, which programs share out, and a local part, which each keeps."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby

from sympy import Expr

from brainc.lowering.ir.graph import Shape
from brainc.lowering.ir.indices import flatten, unflatten, variable
from brainc.lowering.schedule.target import Target

SECTOR = 8  # neighbouring columns that a program must take for its loads not to be wasted


def power_of_two(n: int) -> int:
    """The least one that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def column(extent: int) -> Expr:
    return variable("col", extent)


def local(extent: int) -> Expr:
    return variable("k", extent)


@dataclass(frozen=True)
class Split:
    """A sample's dimensions as columns and local parts, with neighbours of one kind merged."""

    runs: tuple[tuple[int, bool], ...]  # (size, is local), the slowest first

    @classmethod
    def of(cls, shape: Shape, local_dims: Collection[int] = ()) -> Split:
        dims = [(size, d in local_dims) for d, size in enumerate(shape) if size > 1]
        return cls(tuple((math.prod(s for s, _ in run), kind) for kind, run in groupby(dims, lambda dim: dim[1])))

    @cached_property
    def columns(self) -> int:
        return math.prod(size for size, is_local in self.runs if not is_local)

    @cached_property
    def local(self) -> int:
        return math.prod(size for size, is_local in self.runs if is_local)

    @property
    def least_columns(self) -> int:
        size, is_local = self.runs[-1] if self.runs else (1, True)
        return 1 if is_local or self.local == 1 else min(SECTOR, power_of_two(size))

    def on_chip(self, extent: int, element_bytes: int, target: Target) -> bool:
        return power_of_two(extent) * self.least_columns * element_bytes <= target.on_chip_bytes

    @cache  # noqa: B019 (splits are few, small and immutable)
    def offset(self, size: int) -> Expr | None:
        """Which element of a sample of this size a program handles at (col, k); None if the split does not fit it."""
        if size == self.columns:
            return column(size)
        if size == self.columns * self.local:
            digits = {
                kind: list(unflatten(whole, tuple(n for n, is_local in self.runs if is_local == kind)))
                for kind, whole in ((False, column(self.columns)), (True, local(self.local)))
            }
            return flatten(tuple(digits[kind].pop(0) for _, kind in self.runs), tuple(n for n, _ in self.runs))
        if size % self.columns == 0 and [kind for _, kind in self.runs] in ([], [True], [False], [False, True]):
            return column(self.columns) * (size // self.columns) + local(size // self.columns)
        return None
