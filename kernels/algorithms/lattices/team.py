"""Those who work on one lattice together: a CPU's thread, which takes one thing after another, or a GPU's lanes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Literal

from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.algorithms.lattices.words import Mask, both
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Variable

Turn = tuple[Expression, Mask]  # a number in each lane, and the lanes in which it is one of the range's
Combiner = Literal["add", "maximum"]


class Team(ABC):
    """It takes one `part` of what `each` gives. The order of every sum is fixed by the lattice alone."""

    grain: ClassVar[int]  # a part is a multiple of this

    def __init__(self, frame: Frame, sequence: Expression, part: Operand = 0, parts: Operand = 1) -> None:
        self.frame, self.code, self.sequence, self._part, self._parts = frame, frame.code, sequence, part, parts

    @abstractmethod
    def over(self, name: str, begin: Expression, end: Expression) -> AbstractContextManager[Turn]:
        """Opens a loop over a range of numbers, in no order."""

    @abstractmethod
    def in_waves(self, count: Expression, needs: Callable[[Turn], Expression]) -> AbstractContextManager[Turn]:
        """Over the numbers from 1 up to `count`. Each comes after as many as it `needs`, and sees their stores."""

    @abstractmethod
    def across(self, name: str, count: Expression, mask: Mask) -> AbstractContextManager[Turn]:
        """Within a wave: like `along`, but a lane's numbers are spread over further lanes."""

    @abstractmethod
    def accumulator(self, name: str, start: Expression) -> Variable:
        """Within a wave: a variable for the lanes of `across`."""

    @abstractmethod
    def combined(self, name: str, combiner: Combiner, accumulator: Variable) -> Expression:
        """An accumulator's result, for each lane of the wave."""

    def barrier(self) -> None:
        self.frame.barrier()

    def share(self, count: Expression) -> tuple[Expression, Expression]:
        """Where this team's part of so many things begins and ends."""
        if isinstance(self._parts, int) and self._parts == 1:
            return e.number(0), count
        unit = self._parts * self.grain
        size = self.code.define("part_size", (count + (unit - 1)) // unit * self.grain)
        begin = self.code.define("begin", e.smaller(size * self._part, count))
        return begin, self.code.define("end", e.smaller(begin + size, count))

    def each(self, name: str, count: Expression) -> AbstractContextManager[Turn]:
        return self.over(name, *self.share(count))

    @contextmanager
    def along(self, name: str, count: Expression, mask: Mask, begin: int = 0) -> Iterator[Turn]:
        """Opens a loop in which each lane counts up to its own `count`."""
        longest = count if mask is None else e.largest_lane(e.where(mask, count, 0))
        with self.frame.loop(name, begin, self.code.define("longest", longest)) as counter:
            yield counter, None if mask is None else self.code.define(f"{name}_ok", both(mask, counter < count))

    def update(self, variable: Variable, value: Expression, mask: Mask) -> None:
        self.code.assign(variable, value if mask is None else e.where(mask, value, variable))
