"""The frame for work in which rows never meet: maps, gathers, scatters, and reductions within a sample."""

from __future__ import annotations

from brainc.kernels.body.places import Coordinate
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import LEAST_WORK, Builder, Share
from brainc.kernels.cpu.members import Members
from brainc.kernels.cpu.overlapped import OverlappedRows
from brainc.kernels.cpu.prefetching import prefetch_gathered
from brainc.kernels.cpu.sequences import SequenceFinder
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Value
from brainc.lowering.schedule.steps import Step

_LEAST_COLUMNS = 32  # for one thread
LEAST_ADDED = 256  # columns of a scatter for one thread; with fewer, the threads take cache lines from each other


def additions(step: Step) -> list[Value]:
    """The scatters that add. Two rows may add to one element, so one thread must take both, in order."""
    return [x for x in step.group.members if isinstance(x.op, p.Scatter) and not x.op.overwrites]


def emit_tiles(builder: Builder, body: Body, step: Step, first: Expression, end: Expression) -> None:
    """For the rows from `first` up to `end`."""
    code, has_rows = builder.code, step.group.axis is not None
    members = Members(builder, body, step, list(step.group.members.values()))
    rows = end - first
    most_parts = max(members.columns // _LEAST_COLUMNS if members.along_columns else members.columns, 1)

    def each_row(begin: Expression, stop: Expression, share: Share | None = None) -> None:
        finder = SequenceFinder.if_needed(builder, step, begin)
        if not finder and (overlapped := OverlappedRows(builder, body, step)).pays:
            overlapped.emit_rows(begin, stop)
            return
        with code.loop("row", begin, stop) as row, body.scope():
            if finder:
                finder.go_to(body, Coordinate(row))
            if has_rows and step.group.axis != RUNNING:
                prefetch_gathered(builder, step, Coordinate(row), stop)
            members.emit(Coordinate(row) if has_rows else None, share)

    if scatters := additions(step):
        moves_whole_rows = members.along_columns and not any(index.shape for x in scatters for index in x.inputs[2:])
        parts = max(members.columns // LEAST_ADDED, 1) if moves_whole_rows else 1
        with builder.parallel(builder.workers_for(rows * members.work, parts)) as share:
            each_row(first, end, share if parts > 1 else None)
        return

    # A large row is several units of work, since there may be few rows.
    parts = min(most_parts, members.work // LEAST_WORK)
    parts = parts // 2 * 2 if parts > 1 else 1
    with builder.parallel(builder.workers_for(rows * members.work, rows * parts)) as share:
        begin, stop = (code.define(*pair) for pair in zip(("begin", "end"), share.of(rows * parts), strict=True))
        if parts > 1:
            with code.loop("unit", begin, stop) as unit, body.scope():
                row = Coordinate(code.define("row", first + unit // parts)) if has_rows else None
                members.emit(row, Share(code.define("part", unit % parts), e.number(parts)))
            return
        begin, stop = first + begin, first + stop
        if has_rows and _has_single_numbers(step):
            whole = code.define("whole", stop - (stop - begin) % members.lanes)
            with code.loop("first", begin, whole, members.lanes) as start, body.scope():
                members.emit(Coordinate(code.define("row", start + e.lane_numbers("lane", members.lanes))))
            begin = whole
        each_row(begin, stop)


def _has_single_numbers(step: Step) -> bool:
    """Whether vectors should run along the rows. They would gain nothing if each row follows indices of its own."""
    follows_indices = any(isinstance(x.op, p.Search | p.RangeSum | p.Gather | p.Scatter) for x in step.values)
    return not follows_indices and all(task.domain.size == 1 for task in step.group.tasks)
