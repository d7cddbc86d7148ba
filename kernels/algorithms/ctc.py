"""The two passes of CTC over one sequence, with lanes along its transcript.

A path stands at a blank or at a label. *Gap* i is the blank before label i, and the last gap closes the transcript.
Sums over paths are kept as logarithms, in double precision, so they neither underflow nor lose digits as they grow.
Only the difference of two of them goes through `exp` and `log`, which need no more than the scores' precision.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.kernel import Extent
from brainc.lowering.algorithms.transcripts import Alignments
from brainc.lowering.ir.graph import DType

SCORES, PEAK, LOG_MASS, LABELS, DEADLINES = range(5)  # the operands
_WORK = 64  # operations for one label in one frame
_NEVER = e.number(-math.inf, DType.DOUBLE)
_LEAST_EXPONENT = {DType.FLOAT: -80, DType.DOUBLE: -700}  # a subnormal result would slow a CPU down many times
_LOG1P = (  # of log (1 + x) / x from 0 to 1, to a float's precision: a least-squares fit
    *(1, -0.499999315, 0.333304912, -0.249584526, 0.196949854),
    *(-0.153547853, 0.106802732, -0.0576674752, 0.0202086791, -0.00331983133),
)


class Row(NamedTuple):
    """A number for each gap and each label of the transcript."""

    pointer: Pointer
    start: Expression
    width: Expression

    def gap(self, i: Operand) -> Expression:
        return self.start + i

    def label(self, i: Operand) -> Expression:
        """There is a place for label -1, too."""
        return self.start + self.width + 1 + i


class Shares(NamedTuple):
    """Of the transcript's probability, what passes in one frame through the gaps `i` and the labels before them."""

    i: Expression
    gap: Expression
    label: Expression
    is_label: Expression


@contextmanager
def each_transcript(frame: Frame) -> Iterator[Passes]:
    work = frame.mean_length(frame.axis(LABELS)) * _WORK + frame.value.inputs[SCORES].type.size
    with frame.each_sequence(frame.axis(SCORES), work) as sequence:
        yield Passes(frame, sequence)


class Passes:
    """The forward pass keeps a row for each frame if occupancies are wanted. Otherwise a pass keeps only two."""

    def __init__(self, frame: Frame, sequence: Expression) -> None:
        assert isinstance(frame.op, Alignments)
        self._frame, self._code, self._sequence = frame, frame.code, sequence
        scores = frame.value.inputs[SCORES]
        self.blank, self.classes, self.real = frame.op.blank, scores.type.size, scores.dtype
        self.occupancy = frame.result(1)
        self.first_frame, self.frames = frame.bounds(frame.axis(SCORES), sequence)
        self._first_label, self.labels = frame.bounds(frame.axis(LABELS), sequence)
        columns = Extent(frame.axis(LABELS), spare=frame.lanes + 1)
        self._width = self._code.define("width", self.labels + columns.spare)
        self._latest = frame.room("latest", DType.DOUBLE, sequence, columns, elements=4)
        rows = Extent(frame.axis(SCORES), spare=1)
        self._table = frame.room("table", DType.DOUBLE, sequence, rows, columns, 2) if self.occupancy else None

    def class_of(self, label: Expression, mask: Expression | None = None) -> Expression:
        return self._code.define("token", e.load(self._frame.operand(LABELS), self._first_label + label, mask))

    def forward_row(self, frames: Expression) -> Row:
        """Of the paths through so many frames."""
        if self._table is None:
            return self._latest_row(frames)
        return Row(self._table.pointer, self._table.start + frames * self._width * 2, self._width)

    def _latest_row(self, frames: Expression) -> Row:
        return Row(self._latest.pointer, self._latest.start + frames % 2 * self._width * 2, self._width)

    def forward(self) -> Expression:
        """Stores the transcript's log-probability, and gives it."""
        frame, code, first = self._frame, self._code, self.forward_row(e.number(0))
        self._begin(first, e.number(0), ahead=0)
        with frame.loop("time", 0, self.frames, delayed=(first.pointer,)) as time:
            with frame.blocks("i", 0, self.labels + 1) as i:
                self._step(self.forward_row(time), self.forward_row(time + 1), time, i, backwards=False)
            frame.barrier()
        last = self.forward_row(self.frames)
        at_label = self._load("at_label", last, last.label(self.labels - 1), self.labels > 0)
        total = self._log_add("total", self._load("at_gap", last, last.gap(self.labels)), at_label)
        if (result := frame.result(0)) is not None:
            code.store(result, self._sequence, e.cast(total, self.real), origin=frame.origin)
        frame.barrier()
        return total

    @contextmanager
    def going_back(self) -> Iterator[Expression]:
        """Gives each frame's time, the last first."""
        first = self._latest_row(self.frames)
        self._begin(first, self.labels, ahead=-1)
        delayed = first.pointer, self.forward_row(self.frames).pointer
        with self._frame.loop("back", 0, self.frames, delayed=delayed) as back:
            yield self._code.define("time", self.frames - 1 - back)
            self._frame.barrier()

    @contextmanager
    def shares(self, time: Expression, total: Expression) -> Iterator[Shares]:
        """Takes the backward pass through one frame."""
        code, earlier = self._code, self.forward_row(time + 1)
        total = code.define("whole", e.where(e.equal(total, _NEVER), math.inf, total))  # which leaves no shares
        with self._frame.blocks("i", 0, self.labels + 1) as i:
            gap, label = self._step(self._latest_row(time + 1), self._latest_row(time), time, i, backwards=True)
            is_label = code.define("is_label", (i > 0) & (i <= self.labels))
            gap = self._exp("gap_share", self._load("to_gap", earlier, earlier.gap(i)) + gap - total)
            label = self._exp(
                "label_share", self._load("to_label", earlier, earlier.label(i - 1), is_label) + label - total
            )
            yield Shares(i, gap, label, is_label)

    def _begin(self, row: Row, gap: Expression, ahead: int) -> None:
        """All paths set out from one gap. A pass keeps the label that is `ahead` of each gap's number beside it."""
        with self._frame.blocks("i", 0, self.labels + 1) as i:
            self._code.store(row.pointer, row.gap(i), e.where(e.equal(i, gap), 0, _NEVER))
            self._code.store(row.pointer, row.label(i + ahead), _NEVER)
        self._frame.barrier()

    def _step(
        self, old: Row, new: Row, time: Expression, i: Expression, *, backwards: bool
    ) -> tuple[Expression, Expression]:
        """Takes the paths into each gap i and into the label beyond it. Gives their sums without this frame's scores.

        They come to the gap from itself or from the label behind it. They come to the label from itself, from the gap,
        or past the gap if the two labels differ.
        """
        frame, code = self._frame, self._code
        has_left = code.define("has_left", (i > 0) & (i <= self.labels))
        has_right = code.define("has_right", i < self.labels)
        left, right = self.class_of(i - 1, has_left), self.class_of(i, has_right)
        sides = (i - 1, has_left, left), (i, has_right, right)
        (behind, has_behind, _), (beyond, has_beyond, token) = sides[::-1] if backwards else sides
        in_gap = self._load("in_gap", old, old.gap(i))
        into_gap = self._log_add("into_gap", in_gap, self._load("behind", old, old.label(behind), has_behind))
        arriving = code.define("arriving", e.where(e.equal(left, right), in_gap, into_gap))
        into_label = self._log_add("into_label", self._load("beyond", old, old.label(beyond)), arriving)
        gap_score, label_score = self._score(time, e.number(self.blank)), self._score(time, token)
        if len(frame.value.inputs) > DEADLINES:
            next_deadline = e.load(frame.operand(DEADLINES), self._first_label + i, has_right)
            own_deadline = e.load(frame.operand(DEADLINES), self._first_label + beyond, has_beyond)
            gap_score = code.define("gap_score", e.where(has_right & (time >= next_deadline), _NEVER, gap_score))
            label_score = code.define("label_score", e.where(time > own_deadline, _NEVER, label_score))
        code.store(new.pointer, new.gap(i), into_gap + gap_score)
        code.store(new.pointer, new.label(beyond), into_label + label_score)
        return into_gap, into_label

    def _load(self, name: str, row: Row, at: Expression, exists: Expression | None = None) -> Expression:
        loaded = e.load(row.pointer, at)
        return self._code.define(name, loaded if exists is None else e.where(exists, loaded, _NEVER))

    def _score(self, time: Expression, token: Expression) -> Expression:
        """The log-probability of a class."""
        row = self.first_frame + time
        places = (SCORES, row * self.classes + token), (PEAK, row), (LOG_MASS, row)
        score, peak, log_mass = (e.cast(e.load(self._frame.operand(x), at), DType.DOUBLE) for x, at in places)
        return self._code.define("score", score - peak - log_mass)

    def _exp(self, name: str, x: Expression) -> Expression:
        x = self._code.define("exponent", e.cast(x, self.real))
        vanishes = self._code.define("vanishes", x < _LEAST_EXPONENT[self.real])
        return self._code.define(name, e.where(vanishes, 0, e.call("exp", e.where(vanishes, 0, x))))

    def _log_add(self, name: str, a: Expression, b: Expression) -> Expression:
        """A NaN in either makes their difference one."""
        code = self._code
        high = code.define("high", e.where(a > b, a, b))
        ratio = self._exp("ratio", e.where(e.equal(a, b), 0, -e.call("abs", a - b)))  # infinities have no difference
        if self.real is DType.DOUBLE:
            return code.define(name, high + e.call("log1p", ratio))
        series: Operand = _LOG1P[-1]
        for term in reversed(_LOG1P[:-1]):
            series = code.define("series", e.call("fma", series, ratio, term))
        return code.define(name, high + e.cast(ratio * series, DType.DOUBLE))
