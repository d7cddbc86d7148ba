"""The running state of a pass's reductions, for the queries or keys of one program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from brainc.kernels.body.names import stem_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Number, Variable
from brainc.kernels.triton.reductions import REDUCERS, Reducer
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.ir.indices import Index, flatten, quotient, unflatten
from brainc.lowering.pairs.walk import PairWalk


@dataclass(frozen=True, eq=False)
class Running:
    """One reduction, at one index of its sample."""

    value: Value
    index: Index
    reducer: Reducer
    state: tuple[Variable, ...]
    neutrals: tuple[Number, ...]
    peak: Running | None  # if it is a sum in units of exp(peak)

    @property
    def result(self) -> Expression:
        return self.reducer.finish(*self.state)


class PairSums:
    """All of them, as one state that programs can merge. A peak comes before the sums that it scales."""

    def __init__(self, walk: PairWalk, body: Body, own: Coordinate, indices: Mapping[Value, Index]) -> None:
        """`indices` has the elements to compute, of each reduction and result."""
        self.walk, self.body, self.own, self._indices, self._code = walk, body, own, indices, body.code
        self.running: dict[tuple[Value, Index], Running] = {}
        self.names: list[str] = []
        self.state: list[Expression] = []
        self.neutrals: list[Number] = []
        for total in walk.reductions:
            index, peak = indices[total], None
            if (top := walk.peaks.get(total)) is not None:
                offset = quotient(flatten(index, total.shape), total.type.size // top.type.size)
                peak = self._start(top, unflatten(offset, top.shape))
            self._start(total, index, peak)

    def of(self, reduction: Value) -> Running:
        return self.running[reduction, self._indices[reduction]]

    def pair(self, partner: Coordinate, *valid: Coordinate) -> PairRow:
        return PairRow.of(*((self.own, partner) if "query" in self.walk.sides else (partner, self.own)), *valid)

    @property
    def peaks(self) -> list[Running]:
        return list(dict.fromkeys(x.peak for x in self.running.values() if x.peak))

    @property
    def others(self) -> list[Running]:
        peaks = self.peaks
        return [x for x in self.running.values() if x not in peaks]

    def _start(self, value: Value, index: Index, peak: Running | None = None) -> Running:
        if (value, index) not in self.running:
            reduction = value.op.reduction if isinstance(value.op, p.ReducePairs) else "sum"
            reducer, real = REDUCERS[reduction], value.inputs[0].dtype
            parts, lanes = reducer.neutral.items(), lanes_at(self.body.addresses.coordinates(self.own, *index))
            role = "total" if peak and isinstance(value.op, p.ReducePairs) else reduction
            names = [f"{stem_of(value)}_{role if part == 'acc' else part}" for part, _ in parts]
            neutrals = [e.number(x, DType.INDEX if part == "position" else real) for part, x in parts]
            state = [self._code.mutable(name, e.broadcast(x, lanes)) for name, x in zip(names, neutrals, strict=True)]
            self.running[value, index] = Running(value, index, reducer, tuple(state), tuple(neutrals), peak)
            self.names += names
            self.state += state
            self.neutrals += neutrals
        return self.running[value, index]

    def clear(self) -> None:
        for running in self.running.values():
            for variable, neutral in zip(running.state, running.neutrals, strict=True):
                self._code.assign(variable, neutral)

    def raise_peak(self, peak: Running, candidate: Expression) -> Expression:
        """Gives the new peak, and puts the sums so far in its units."""
        code, (old,), origin = self._code, peak.state, peak.value.origin
        new = code.define("peak", e.larger(old, candidate), origin)
        shrink = code.define("shrink", e.call("relative_weight", old, new), origin)
        for total in self.others:
            if total.peak is peak:
                code.assign(total.state[0], total.state[0] * shrink, origin)
        code.assign(old, new, origin)
        return new

    def add(self, running: Running, terms: Sequence[Expression], axis: str) -> None:
        """Of a block of pairs, whose partners lie along that axis."""
        block = gpu.reduction(running.reducer.combiner, axis, *terms)
        if len(terms) == 1:
            self._combine(running, [block])
        else:
            self._combine(running, gpu.define_several(self._code, ["best", "best_at"], block, running.value.origin))

    def merge(self, other: Sequence[Expression]) -> None:
        parts = iter(other)
        given = {x: [next(parts) for _ in x.state] for x in self.running.values()}
        for peak in self.peaks:
            (theirs,) = given[peak]
            scale = self._code.define("peer_scale", e.call("relative_weight", theirs, self.raise_peak(peak, theirs)))
            given |= {x: [given[x][0] * scale] for x in self.others if x.peak is peak}
        for running in self.others:
            self._combine(running, given[running])

    def _combine(self, running: Running, other: Sequence[Expression]) -> None:
        state, combiner, origin = running.state, running.reducer.combiner, running.value.origin
        if len(state) == 1:
            self._code.assign(state[0], e.call(combiner, *state, *other), origin)
        else:
            self._code.add(gpu.AssignSeveral(state, gpu.merge(combiner, state, other), origin=origin))
