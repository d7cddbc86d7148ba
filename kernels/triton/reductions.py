"""The running state of a reduction: within a tile, across a loop, and across programs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from brainc.kernels.body.names import stem_of
from brainc.kernels.body.places import Position, masks_of
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Lanes, Number, Variable
from brainc.kernels.ir.statements import Barrier, Comment
from brainc.kernels.kernel import Partials, Tickets
from brainc.kernels.triton.tile import Tile, lanes_along
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Value

FAN_IN = 8  # partial results that one program merges at a time
NOWHERE = 2**62  # the position that an argmax holds until it has seen a value


@dataclass(frozen=True)
class Reducer:
    """A reduction as a state that merges in any order."""

    combiner: str  # a scalar function, or for a state of several parts a helper
    neutral: dict[str, float]  # for each part
    finish: Callable[..., Expression] = lambda only: only

    @property
    def is_scaled(self) -> bool:
        """Whether its other parts are sums, in units of exp(peak)."""
        return "total" in self.neutral


def _weighted_mean(weighted: Expression, peak: Expression, total: Expression) -> Expression:
    """An infinite peak gives NaN, as the weights would."""
    return e.where(e.equal(total, 0), 0, weighted / total + (peak - peak))


_ELEMENT_NAMES = {"acc": "terms", "peak": "scores", "total": "counts", "position": "positions"}
_EXPONENTIALS = {"peak": -math.inf, "total": 0}
REDUCERS = {
    "sum": Reducer("add", {"acc": 0}),
    "prod": Reducer("mul", {"acc": 1}),
    "max": Reducer("maximum", {"acc": -math.inf}),
    "min": Reducer("minimum", {"acc": math.inf}),
    "logsum": Reducer("merge_exponentials", _EXPONENTIALS, lambda peak, total: peak + e.call("log", total)),
    "expsum": Reducer("merge_exponentials", _EXPONENTIALS, lambda peak, total: total),
    "weighted": Reducer("merge_weighted", {"acc": 0, **_EXPONENTIALS}, _weighted_mean),
    "argmax": Reducer(
        "first_largest",
        {"peak": -math.inf, "position": NOWHERE},
        lambda peak, position: e.where(e.equal(position, NOWHERE), -1, position),
    ),
}


class Accumulator:
    """The state of one reduction. Each lane gathers its own, until `collapse` combines those along an axis.

    The elements of a sample that are reduced together lie along the axis `local`. With `in_order`, its sums and
    products do not depend on the shape of the tile.
    """

    def __init__(self, body: Body, value: Value, lanes: Lanes, local: str = "k", *, in_order: bool = False) -> None:
        self._local, self._in_order = local, in_order
        assert isinstance(value.op, p.Reduce | p.ReduceRows)
        self._body, self._code, self._value = body, body.code, value
        self._reducer, real = REDUCERS[value.op.reduction], value.inputs[0].dtype
        parts = self._reducer.neutral
        self.names = [f"{stem_of(value)}_{part}" for part in parts]
        self.neutrals = [e.number(x, DType.INDEX if part == "position" else real) for part, x in parts.items()]
        self._lanes = [lanes] * len(parts)
        if value.op.reduction == "weighted" and value.inputs[1].type.size == 1:  # one score, so one exp, for a row
            self._lanes[1:] = [gpu.without(lanes, "col", "k")] * 2
        self.state: list[Expression] = []

    @property
    def _variables(self) -> tuple[Variable, ...]:
        return tuple(part for part in self.state if isinstance(part, Variable))

    def start(self) -> None:
        parts = zip(self.names, self.neutrals, self._lanes, strict=True)
        self.state = [self._code.mutable(name, e.broadcast(neutral, lanes)) for name, neutral, lanes in parts]

    def clear(self) -> None:
        for variable, neutral in zip(self._variables, self.neutrals, strict=True):
            self._code.assign(variable, neutral)

    def add(self, position: Position) -> None:
        self.merge(self._element(position), self._value.origin)

    def merge(self, other: Sequence[Expression], origin: Origin | None = None) -> None:
        variables, combiner = self._variables, self._reducer.combiner
        if len(variables) == 1:
            self._code.assign(variables[0], e.call(combiner, *variables, *other), origin)
        else:
            self._code.add(gpu.AssignSeveral(variables, gpu.merge(combiner, variables, other), origin=origin))

    def reduce_tile(self, position: Position, counted: Expression | None = None) -> Expression:
        """A whole row is on chip, so there is no state to carry. Lanes that are not `counted` are left out."""
        self.state = self._element(position, counted)
        self.collapse(self._local)
        return self.result()

    def collapse(self, axis: str, *, mutable: bool = False) -> None:
        """With `mutable`, other states can still be merged in afterwards."""
        code, origin = self._code, self._value.origin
        state = [e.broadcast(part, lanes) for part, lanes in zip(self.state, self._lanes, strict=True)]
        if self._reducer.is_scaled:
            parts = self._collapsed_in_scale(axis, state)
        elif len(state) > 1:
            parts = gpu.define_several(code, self.names, gpu.reduction(self._reducer.combiner, axis, *state), origin)
        else:
            in_order = self._in_order and self._reducer.combiner in ("add", "mul")
            parts = [gpu.reduction(self._reducer.combiner, axis, *state, in_order=in_order)]
        if mutable:
            parts = [code.mutable(name, part, origin) for name, part in zip(self.names, parts, strict=True)]
        self.state = parts

    def _collapsed_in_scale(self, axis: str, state: list[Expression]) -> list[Expression]:
        code, origin, stem = self._code, self._value.origin, stem_of(self._value)
        at = list(self._reducer.neutral).index("peak")
        peaks = state[at] if isinstance(state[at], Variable) else code.define(f"{stem}_scores", state[at], origin)
        peak = code.define(f"{stem}_top", gpu.reduction("maximum", axis, peaks), origin, temporary=True)
        scale = code.define(f"{stem}_scale", e.call("relative_weight", peaks, peak), origin, temporary=True)
        parts = []
        for number, name in enumerate(self.names):
            terms = scale if self.state[number] == e.number(1, scale.dtype) else state[number] * scale
            total = gpu.reduction("add", axis, terms, in_order=self._in_order)
            parts.append(peak if number == at else code.define(name, total, origin, temporary=True))
        return parts

    def result(self) -> Expression:
        result = self._reducer.finish(*self.state)
        return result if isinstance(result, Variable) and result.mutable else self._body.define(self._value, result)

    def _element(self, position: Position, counted: Expression | None = None) -> list[Expression]:
        """The source's elements as states. Spare lanes are masked here, after the fused maps."""
        axis = self._local if isinstance(self._value.op, p.Reduce) else "row"  # lanes along other axes never meet
        masks = masks_of(c for c in self._body.addresses.at(position) if axis in dict(c.index.lanes))
        mask = e.all_of(masks if counted is None else (*masks, counted))
        parts = [self._body.operand(x, position) for x in self._value.inputs]
        parts = [x if x.lanes else e.broadcast(x, lanes) for x, lanes in zip(parts, self._lanes, strict=False)]
        if self._reducer.is_scaled:  # an element is exp(itself) * 1
            parts.append(e.number(1, parts[0].dtype))
        if mask is None:
            return parts
        masked = []
        for name, part, neutral in zip(self._reducer.neutral, parts, self.neutrals, strict=True):
            part = e.cast(mask, part.dtype) if name == "total" else e.where(mask, part, neutral)
            wish = f"{stem_of(self._value)}_{_ELEMENT_NAMES[name]}"
            masked.append(self._code.define(wish, part, self._value.origin, temporary=True))
        return masked


class Mergeable(Protocol):
    """A state that programs can pass to each other, in parts."""

    names: list[str]
    state: list[Expression]
    neutrals: list[Number]

    def clear(self) -> None: ...

    def merge(self, other: Sequence[Expression]) -> None: ...


@dataclass(frozen=True)
class Team:
    """The programs that share a reduction."""

    part: Expression  # this program's number among them
    parts: Expression
    first_slot: Expression  # the team's scratch starts here, and has two slots for each program


class _Scratch:
    """The memory through which programs pass one part of a state. Each slot holds a tile of it."""

    def __init__(self, tile: Tile, name: str, part: Expression, neutral: Number) -> None:
        self._code, self._name, self._part, self._neutral = tile.code, name, part, neutral
        sizes = dict(part.lanes)
        self._blocks = [(axis, sizes[axis]) for axis in tile.axes if axis in sizes]
        unique = f"{name} {len(tile.code.pointers)}"
        argument = Partials(unique, part.dtype, tuple(str(size) for _, size in self._blocks))
        self._pointer = tile.code.pointer(argument, name)
        lane = gpu.small(0)
        for axis, size in self._blocks:
            lane = lane * gpu.block_size(size) + lanes_along(axis, size) if lane.lanes else lanes_along(axis, size)
        self._lane = tile.code.define("element" if len(self._blocks) > 1 else "lane", lane)

    def _offset(self, slot: Expression) -> Expression:
        for _, size in self._blocks:
            slot = slot * gpu.block_size(size)
        return slot + self._lane

    def store(self, slot: Expression) -> None:
        self._code.store(self._pointer, self._offset(slot), self._part)

    def load(self, slot: Expression, mask: Expression) -> Expression:
        part = self._part
        load = gpu.SharedLoad(part.dtype, part.lanes, self._pointer, self._offset(slot), mask, other=self._neutral)
        return self._code.define(f"peer_{self._name}", load)


@contextmanager
def merged(tile: Tile, accumulators: Sequence[Mergeable], team: Team, *, unrolled: bool = True) -> Iterator[None]:
    """Merges the team's states in a tree, and opens the code that runs in the one program that ends up with all.

    Each program publishes its state and takes a ticket. The last of FAN_IN to do so merges them, in a fixed
    order, and goes on to the next level. No program waits for another, so this cannot hang, and the result does
    not depend on who came last.
    """
    code = tile.code
    tickets = code.pointer(Tickets(), "tickets")
    code.add(Comment("programs that share a reduction publish their parts; the last to do so merges them"))
    rank, ranks = code.mutable("rank", team.part), code.mutable("ranks", team.parts)
    level, last = code.mutable("level", team.first_slot), code.mutable("last", ranks > 0)
    scratch = {
        accumulator: [
            _Scratch(tile, *part)
            for part in zip(accumulator.names, accumulator.state, accumulator.neutrals, strict=True)
        ]
        for accumulator in accumulators
    }
    with code.repeat_while(last & (ranks > 1)):
        for parts in scratch.values():
            for part in parts:
                part.store(level + rank)
        code.add(Barrier())
        first = code.define("first", level + rank // FAN_IN * FAN_IN)
        peers = code.define("peers", e.smaller(level + ranks - first, FAN_IN))
        ticket = Variable(tickets.dtype, e.SCALAR, "ticket")
        code.add(gpu.TakeTicket(ticket, tickets, first))
        code.assign(last, e.equal(ticket, peers - 1))
        with code.when(last):
            code.store(tickets, first, 0)
            for accumulator in accumulators:
                accumulator.clear()
            with code.loop("peer", gpu.small(0), gpu.small(FAN_IN), gpu.small(1), unrolled=unrolled) as peer:
                slot, present = code.define("slot", first + peer), code.define("present", peers > peer)
                for accumulator, parts in scratch.items():
                    accumulator.merge([part.load(slot, present) for part in parts])
        code.assign(level, level + ranks)
        code.assign(rank, rank // FAN_IN)
        code.assign(ranks, (ranks + (FAN_IN - 1)) // FAN_IN)
    with code.when(last):
        yield
