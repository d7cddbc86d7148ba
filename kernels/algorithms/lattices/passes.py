"""The kernel of each pass, given a target's way to make teams."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.algorithms.lattices.alignment import Utterance, align_segments, clear_states, share_by_state
from brainc.kernels.algorithms.lattices.paths import Paths
from brainc.kernels.algorithms.lattices.team import Team
from brainc.kernels.algorithms.lattices.words import Region, Words
from brainc.kernels.ir import expressions as e
from brainc.kernels.kernel import Extent
from brainc.lowering.algorithms.lattices import AlignSegments, ShareByState, WeighPaths
from brainc.lowering.ir.graph import DType

Teams = Callable[[Any], AbstractContextManager[Team]]  # of a frame: opens the loops over sequences and their teams


def kernels(one_team: Teams, several_teams: Teams) -> dict[type, Callable[[Frame], None]]:
    """Nodes wait for each other, so one team takes all of a lattice's. Segments and frames never do."""

    def run(teams: Teams, emit: Callable[[Team], None]) -> Callable[[Frame], None]:
        def kernel(frame: Frame) -> None:
            with teams(frame) as team:
                emit(team)

        return kernel

    return {
        AlignSegments: run(several_teams, _align),
        WeighPaths: run(one_team, _weigh),
        ShareByState: run(several_teams, _share),
    }


@contextmanager
def _if_lattice(team: Team) -> Iterator[Words]:
    frame = team.frame
    start, count = frame.bounds(frame.axis(0), team.sequence)
    with frame.code.when(count >= Words.LEAST):
        yield Words(frame.code, frame.operand(0), start, count)


def _align(team: Team) -> None:
    frame, result = team.frame, team.frame.result(0)
    assert result is not None
    utterance = Utterance(*frame.bounds(frame.axis(1), team.sequence), frame.value.inputs[1].type.size)
    with _if_lattice(team) as words:
        align_segments(team, words, utterance, frame.operand(1), frame.operand(2), words.beside(result))


def _weigh(team: Team) -> None:
    frame, code = team.frame, team.code
    assert isinstance(frame.op, WeighPaths)
    total = code.mutable("total", e.number(0, DType.DOUBLE))
    with _if_lattice(team) as words:
        room = Region(*frame.room("room", DType.DOUBLE, team.sequence, Extent(frame.axis(0), 0)))
        paths = Paths(frame.op, team, words, room)
        code.assign(total, paths.total(words.beside(frame.operand(1))))
        if shares := frame.result(1):
            paths.store_shares(words.beside(shares))
    if totals := frame.result(0):
        code.store(totals, team.sequence, total)


def _share(team: Team) -> None:
    frame, result = team.frame, team.frame.result(0)
    assert result is not None and isinstance(frame.op, ShareByState)
    utterance = Utterance(*frame.bounds(frame.axis(3), team.sequence), frame.op.states)
    clear_states(team, utterance, result)
    team.barrier()
    with _if_lattice(team) as words:
        share_by_state(team, words, utterance, words.beside(frame.operand(1)), words.beside(frame.operand(2)), result)
