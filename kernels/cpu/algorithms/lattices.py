"""The passes over a lattice on a CPU. A minibatch is often one utterance, so threads share its segments and frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from brainc.kernels.algorithms.lattices.passes import kernels
from brainc.kernels.algorithms.lattices.team import Combiner, Team, Turn
from brainc.kernels.algorithms.lattices.words import Mask
from brainc.kernels.cpu.algorithms.frame import CpuFrame
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.lowering.ir.graph import PER_SEQUENCE

_WORK = 16  # operations for each of a lattice's words


class _Thread(Team):
    """A team with one lane."""

    grain = 1

    @contextmanager
    def over(self, name: str, begin: Expression, end: Expression) -> Iterator[Turn]:
        with self.frame.loop(name, begin, end) as number:
            yield number, None

    def in_waves(self, count: Expression, needs: Callable[[Turn], Expression]) -> AbstractContextManager[Turn]:
        return self.over("number", e.number(1), count)

    def across(self, name: str, count: Expression, mask: Mask) -> AbstractContextManager[Turn]:
        return self.along(name, count, mask)

    def accumulator(self, name: str, start: Expression) -> Variable:
        return self.code.mutable(name, start)

    def combined(self, name: str, combiner: Combiner, accumulator: Variable) -> Expression:
        return self.code.define(name, accumulator)


@contextmanager
def _one_team(frame: CpuFrame) -> Iterator[Team]:
    with frame.each_sequence(frame.axis(0), _WORK) as sequence:
        yield _Thread(frame, sequence)


@contextmanager
def _several_teams(frame: CpuFrame) -> Iterator[Team]:
    builder = frame.builder
    with (
        builder.parallel(builder.workers_for(builder.count(frame.axis(0)) * _WORK, builder.threads)) as share,
        frame.loop("sequence", 0, builder.count(PER_SEQUENCE)) as sequence,
    ):
        yield _Thread(frame, sequence, share.part, share.parts)


KERNELS = kernels(_one_team, _several_teams)
