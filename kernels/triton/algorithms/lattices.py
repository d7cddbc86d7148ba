"""The passes over a lattice on a GPU. Lanes take its segments, edges or frames, or the nodes that are ready."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from brainc.kernels.algorithms.lattices.passes import kernels
from brainc.kernels.algorithms.lattices.team import Combiner, Team, Turn
from brainc.kernels.algorithms.lattices.words import Mask, both
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.kernels.triton.algorithms.frame import GpuFrame

PROGRAMS = 16  # that share the segments or frames of one lattice
WAVE_NODES, WAVE_EDGES = 16, 8  # that a wave takes at once
_NODES, _EDGES = e.lane_numbers("k", WAVE_NODES), e.lane_numbers("edge", WAVE_EDGES)


class _Program(Team):
    """A team with a lane for each thread."""

    grain = 128

    @contextmanager
    def over(self, name: str, begin: Expression, end: Expression) -> Iterator[Turn]:
        with self.frame.blocks(name, begin, end) as number:
            yield number, self.code.define(f"{name}_ok", number < end)

    @contextmanager
    def in_waves(self, count: Expression, needs: Callable[[Turn], Expression]) -> Iterator[Turn]:
        """A wave ends before the first that needs one of the wave's own. It has at least one, whatever that needs."""
        code = self.code
        done = code.mutable("done", 1)
        with code.repeat_while(done < count):
            number = code.define("number", done + _NODES)
            exists = code.define("exists", number < count)
            is_ready = exists & ((needs((number, exists)) <= done) | e.equal(number, done))
            end = code.define("wave_end", -e.largest_lane(-e.where(is_ready, done + WAVE_NODES, number)))
            yield number, code.define("in_wave", number < end)
            self.barrier()
            code.assign(done, end)

    @contextmanager
    def across(self, name: str, count: Expression, mask: Mask) -> Iterator[Turn]:
        assert mask is not None
        longest = self.code.define("longest", e.largest_lane(e.where(mask, count, 0)))
        with self.frame.loop(f"first_{name}", 0, longest, WAVE_EDGES) as first:
            number = self.code.define(name, first + _EDGES)
            yield number, self.code.define(f"{name}_ok", both(mask, number < count))

    def accumulator(self, name: str, start: Expression) -> Variable:
        return self.code.mutable(name, e.broadcast(start, _NODES.lanes | _EDGES.lanes))

    def combined(self, name: str, combiner: Combiner, accumulator: Variable) -> Expression:
        return self.code.define(name, gpu.reduction(combiner, "edge", accumulator))


@contextmanager
def _one_team(frame: GpuFrame) -> Iterator[Team]:
    frame.tile.with_axis("edge")
    with frame.each_sequence(frame.axis(0), 0) as sequence:
        yield _Program(frame, sequence)


@contextmanager
def _several_teams(frame: GpuFrame) -> Iterator[Team]:
    frame.programs = PROGRAMS
    with frame.each_sequence(frame.axis(0), 0) as sequence:
        yield _Program(frame, sequence, e.cast(gpu.program_number(0), sequence.dtype) % PROGRAMS, PROGRAMS)


KERNELS = kernels(_one_team, _several_teams)
