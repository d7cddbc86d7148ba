"""The running state of a reduction: within a tile, across a loop, and across programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from brainc.kernels.kernel import Partials, Tickets
from brainc.kernels.triton.expressions import Block, Expressions
from brainc.kernels.triton.functions import REDUCERS, number, triton_type
from brainc.kernels.triton.lanes import Extent, Lanes, Place, masks_of, role_of
from brainc.kernels.triton.source import name_for
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value

FAN_IN = 8  # partial results that one program merges at a time


class Accumulator:
    def __init__(self, expressions: Expressions, value: Value, extent: Extent) -> None:
        assert isinstance(value.op, p.Reduce | p.ReduceRows)
        self.expressions, self.lanes, self.source = expressions, expressions.lanes, expressions.source
        self.value, self.reducer = value, REDUCERS[value.op.reduction]
        real = value.inputs[0].dtype
        self.dtypes = [DType.INDEX if part == "position" else real for part in self.reducer.parts]
        self.neutrals = [number(x, dtype) for x, dtype in zip(self.reducer.neutral, self.dtypes, strict=True)]
        self.extents = [extent] * len(self.dtypes)
        if value.op.reduction == "weighted" and value.inputs[1].type.size == 1:  # one score, so one exp, for a row
            self.extents[1:] = [_without(_without(extent, "col"), "k")] * 2
        self.state: list[str] = []

    def _fresh_names(self) -> list[str]:
        stem = name_for(self.value.origin, role_of(self.value))
        return [self.source.name(f"{stem}_{part}") for part in self.reducer.parts]

    def clear(self) -> None:
        self.state = self.state or self._fresh_names()
        for name, neutral, dtype, extent in zip(self.state, self.neutrals, self.dtypes, self.extents, strict=True):
            self.source.line(f"{name} = tl.full({self.lanes.shape(extent)}, {neutral}, {triton_type(dtype)})")

    def element(self, place: Place) -> list[str]:
        """The source's elements as states. Spare lanes are masked here, after the fused maps."""
        axis = "k" if isinstance(self.value.op, p.Reduce) else "row"  # lanes along other axes never meet
        mask = " & ".join(masks_of(c for c in self.lanes.at(place) if axis in dict(c.extent)))
        blocks = [self.expressions.operand(x, place) for x in self.value.inputs]
        parts = [self.expressions.spanning(*pair) for pair in zip(blocks, self.extents, strict=False)]
        parts += ["1.0"] * (len(self.extents) - len(parts))  # an element is exp(itself) * 1
        self.expressions.quote(self.value)
        return [f"tl.where({mask}, {x}, {y})" if mask else x for x, y in zip(parts, self.neutrals, strict=True)]

    def merge(self, other: Sequence[str]) -> None:
        self.source.line(f"{', '.join(self.state)} = {self.reducer.merge.format(*self.state, *other)}")

    def collapse(self, axis: str) -> None:
        expression = self.reducer.collapse.format(*self.state, axis=self.lanes.axes.index(axis))
        self.extents = [_without(extent, axis) for extent in self.extents]
        self.state = self._fresh_names()
        self.source.line(f"{', '.join(self.state)} = {expression}")

    def reduce_tile(self, place: Place) -> Block:
        """A whole row is on chip, so there is no state to carry."""
        self.state = self.element(place)
        if len(self.state) > 1:
            self.collapse("k")
            return self.result()
        expression = self.reducer.collapse.format(*self.state, axis=self.lanes.axes.index("k"))
        return self.expressions.define(self.value, expression, _without(self.extents[0], "k"))

    def result(self) -> Block:
        return self.expressions.define(self.value, self.reducer.finish.format(*self.state), self.extents[0])


def _without(extent: Extent, axis: str) -> Extent:
    return frozenset(pair for pair in extent if pair[0] != axis)


@dataclass(frozen=True)
class Team:
    """The programs that share a reduction, as names of scalars in the kernel."""

    part: str  # this program's number among them
    parts: str
    first_slot: str  # the team's scratch starts here, and has two slots for each program


@contextmanager
def merged(expressions: Expressions, accumulators: Sequence[Accumulator], team: Team) -> Iterator[None]:
    """Merges the team's states in a tree, and opens the code that runs in the one program that ends up with all.

    Each program publishes its state and takes a ticket. The last of FAN_IN to do so merges them, in a fixed
    order, and goes on to the next level. No program waits for another, so this cannot hang, and the result does
    not depend on who came last.
    """
    lanes, source = expressions.lanes, expressions.source
    tickets = lanes.argument(Tickets(), "tickets")
    source.line("# programs that share a reduction publish their parts; the last to do so merges them")
    part, parts = source.assign("rank", team.part), source.assign("ranks", team.parts)
    level = source.assign("level", team.first_slot)
    last = source.assign("last", f"{parts} > 0")
    tiles = [[_scratch(lanes, *part) for part in zip(a.state, a.dtypes, a.extents, strict=True)] for a in accumulators]
    with source.block(f"while {last} & ({parts} > 1)"):
        for accumulator, addresses in zip(accumulators, tiles, strict=True):
            for name, address in zip(accumulator.state, addresses, strict=True):
                source.line(f"tl.store({address.format(f'({level} + {part})')}, {name})")
        source.line("tl.debug_barrier()")
        first = source.assign("first", f"{level} + {part} // {FAN_IN} * {FAN_IN}")
        peers = source.assign("peers", f"tl.minimum({level} + {parts} - {first}, {FAN_IN})")
        source.line(f'{last} = tl.atomic_add({tickets} + {first}, 1, sem="acq_rel") == {peers} - 1')
        with source.block(f"if {last}"):
            source.line(f"tl.store({tickets} + {first}, 0)")
            for accumulator in accumulators:
                accumulator.clear()
            peer = source.name("peer")
            with source.block(f"for {peer} in tl.static_range({FAN_IN})"):
                for accumulator, addresses in zip(accumulators, tiles, strict=True):
                    options = f'mask={peers} > {peer}, cache_modifier=".cg"'
                    loads = [
                        source.assign(
                            "partial", f"tl.load({address.format(f'({first} + {peer})')}, other={x}, {options})"
                        )
                        for address, x in zip(addresses, accumulator.neutrals, strict=True)
                    ]
                    accumulator.merge(loads)
        source.line(f"{level} += {parts}")
        source.line(f"{part} = {part} // {FAN_IN}")
        source.line(f"{parts} = ({parts} + {FAN_IN - 1}) // {FAN_IN}")
    with expressions.scope(f"if {last}"):
        yield


def _scratch(lanes: Lanes, name: str, dtype: DType, extent: Extent) -> str:
    """A template for the addresses of one part of a state, in a given slot."""
    blocks = [(axis, size) for axis in lanes.axes if (size := dict(extent).get(axis))]
    sizes = [size for _, size in blocks]
    pointer = lanes.argument(Partials(name, dtype, tuple(sizes)), name)
    offsets = [" * ".join([lanes.arange(*block), *sizes[i + 1 :]]) for i, block in enumerate(blocks)]
    lane = " + ".join(offsets) or f"tl.zeros({lanes.shape(frozenset())}, tl.int32)"
    return f"{lanes.source.assign(f'{name}_tile', f'{pointer} + {lane}')} + {' * '.join(['{}', *sizes])}"
