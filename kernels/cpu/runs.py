"""Divides a range of elements into runs along which every operand lies in order, so that it is read in vectors.

A crop, a bias for each channel or a concatenation makes an index jump. Loops are nested at each regular jump, and cut
at each single one, until the index algebra has resolved them all. What it cannot resolve is gathered lane by lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise

from sympy import Expr

from brainc.kernels.body.places import Addresses, Coordinate
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder, Share
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.statements import Code, Define
from brainc.kernels.ir.traversal import all_statements
from brainc.lowering.ir import indices
from brainc.lowering.ir.graph import Value
from brainc.lowering.schedule.anchors import SERIES

SHORTEST = 4  # elements of a run that is worth a loop of its own
MOST_RUNS = 8  # since each is compiled by itself
MOST_REGISTERS = 8  # that one value takes in a turn of the loop
_LONG_BODY = 160  # instructions; several copies of a longer one take long to build, and gain little
_SERIES = (*SERIES, "exp_of_negative", "logaddexp")

Work = Callable[[Body, Expr], object]  # emits the code for the element at an index


@dataclass(frozen=True)
class Run:
    """Loops over the `outer` variables, and within them a loop in vectors over `length` elements."""

    elements: tuple[Expr, ...]  # of the whole range; one turn does several if their runs are alike
    length: int
    outer: tuple[Expr, ...] = ()
    width: int = 1

    @property
    def inner(self) -> Expr:
        return indices.variable("lane", self.length)

    def part(self, length: int, start: Expr | int) -> Run:
        """The `length` elements from `start` on."""
        old, new = self.inner, start + indices.variable("lane", length)
        return replace(self, elements=tuple(indices.substituted(x, old, new) for x in self.elements), length=length)


@dataclass
class _Findings:
    """What stands in the way of a run, found by emitting its code on trial."""

    periods: set[int] = field(default_factory=set)
    cuts: set[int] = field(default_factory=set)
    gathers: bool = False
    instructions: int = 0


class _Trial(Addresses):
    """Notes the divisions of the run's variable, and stands in for the coordinates of the frame."""

    def __init__(self, run: Run, findings: _Findings) -> None:
        super().__init__(Code())
        self._inner, self._findings = run.inner, findings
        self.bind(run.inner, Coordinate(e.lane_numbers("lane", run.length)))

    def _bind_all(self, *exprs: Expr) -> None:
        for variable in (x for expr in exprs for x in indices.variables_in(expr)):
            self.bound.setdefault(variable, Coordinate(e.Variable(e.number(0).dtype, e.SCALAR, "index")))

    def coordinates(self, row: Coordinate | None, *exprs: Expr) -> list[Coordinate]:
        self._bind_all(*exprs)
        return super().coordinates(row, *exprs)

    def variable(self, coordinate: Coordinate, extent: int) -> Expr:
        self._findings.gathers |= bool(coordinate.index.lanes)
        return super().variable(coordinate, extent)

    def expression(self, expr: Expr) -> e.Expression:
        self._bind_all(expr)
        if isinstance(expr, indices.Quotient | indices.Remainder):
            if stride := _stride(expr.args[0], self._inner):
                self._findings.periods.add(int(expr.args[1]) // math.gcd(stride, int(expr.args[1])))
                self._findings.gathers = True
        elif expr.is_Add or expr.is_Mul:
            self._findings.gathers |= _stride(expr, self._inner) > 1
        return super().expression(expr)


def _stride(expr: Expr, variable: Expr) -> int:
    return next((c for c, factor in indices.terms(expr) if factor == variable), 0)


def _try(run: Run, work: Work, loaded: list[Value]) -> _Findings:
    findings = _Findings()
    body = Body(_Trial(run, findings), loaded, branches=True)
    for element in run.elements:
        work(body, element)
    for index, ends in body.open_choices:
        if indices.variables_in(index) == (run.inner,) and (stride := _stride(index, run.inner)):
            findings.cuts.update(-((indices.least(index) - end) // stride) for end in ends)
    for statement in all_statements(body.code.statements):
        if isinstance(statement, Define) and statement.value.lanes:
            is_series = isinstance(statement.value, e.Call) and statement.value.function in _SERIES
            findings.instructions += 20 if is_series else 1
    return findings


def divide(extent: int, work: Work, loaded: list[Value], lanes: int) -> list[Run]:
    """`work` reads the `loaded` values from memory, and a register holds so many `lanes`."""
    done: list[Run] = []
    waiting = [Run((indices.variable("lane", extent),), extent)]
    while waiting:
        run = waiting.pop(0)
        findings = _try(run, work, loaded) if run.length > 1 else _Findings()
        periods = [n for n in findings.periods if SHORTEST <= n < run.length and run.length % n == 0]
        bounds = sorted({0, run.length, *(cut for cut in findings.cuts if 0 < cut < run.length)})
        if periods:
            outer = indices.variable(f"outer {len(run.outer)}", run.length // min(periods))
            waiting.append(replace(run.part(min(periods), outer * min(periods)), outer=(*run.outer, outer)))
        elif len(bounds) > 2 and len(run.elements) * (len(done) + len(waiting) + len(bounds) - 1) <= MOST_RUNS:
            parts = [run.part(end - begin, begin) for begin, end in pairwise(bounds)]
            if len({part.length for part in parts}) == 1:  # such as a cell's gates, which have much in common
                parts = [replace(parts[0], elements=tuple(x for part in parts for x in part.elements))]
            waiting += parts
        else:
            done.append(replace(run, width=min(run.length, lanes * _registers_a_turn(findings))))
    return done


def _registers_a_turn(findings: _Findings) -> int:
    """Several hide the latency of a sum or a series, and share the arithmetic on addresses."""
    if findings.gathers or findings.instructions > 2 * _LONG_BODY:
        return 1
    if findings.instructions > _LONG_BODY:
        return 2
    return 4 if findings.instructions > 2 else MOST_REGISTERS


def walk(builder: Builder, body: Body, runs: list[Run], share: Share | None = None) -> Iterator[Expr]:
    """Opens the loops of each run in turn, and gives the index of each element that the caller is to emit code for."""
    code = builder.code
    for run in runs:
        with ExitStack() as loops:
            left = share
            for variable in run.outer:
                count = indices.largest(variable) + 1
                index = loops.enter_context(code.loop("outer", *(left.of(count) if left else (0, count))))
                builder.addresses.bind(variable, Coordinate(index))
                left = None
            turns, rest = divmod(run.length, run.width)
            if turns > 1:
                begin, end = left.of(turns) if left else (e.number(0), e.number(turns))
                with code.loop("first", begin * run.width, end * run.width, run.width) as first:
                    yield from _turn(builder, body, run, first, run.width)
            if left and (turns == 1 or rest):
                loops.enter_context(code.when(e.equal(left.part, left.parts - 1)))
            if turns == 1:
                yield from _turn(builder, body, run, e.number(0), run.width)
            if rest:
                yield from _turn(builder, body, run, e.number(run.length - rest), rest)


def _turn(builder: Builder, body: Body, run: Run, first: e.Expression, width: int) -> Iterator[Expr]:
    index = builder.code.define("lane", first + e.lane_numbers("lane", width)) if width > 1 else first
    builder.addresses.bind(run.inner, Coordinate(index))
    with body.scope():
        yield from run.elements
