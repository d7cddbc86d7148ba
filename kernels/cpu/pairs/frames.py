"""Chooses the frame of a pass over pairs, by itself or in a loop's step."""

from __future__ import annotations

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.pairs import plain, strips, tiled
from brainc.kernels.cpu.pairs.sharing import Sharing, bound_head
from brainc.kernels.cpu.products.frames import TERMS_AN_OPERATION
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING
from brainc.lowering.pairs.heads import is_computed_on_pairs
from brainc.lowering.pairs.products import PairDot, WeightedSum
from brainc.lowering.pairs.walk import PairWalk
from brainc.lowering.schedule.steps import Step, pair_walk

FEW_QUERIES = 2  # for each sequence of a stream, up to which tiles would be mostly empty


def emit_pairs(builder: Builder, step: Step) -> None:
    walk, code = pair_walk(step), builder.code
    queries = walk.pairing.queries
    if queries == RUNNING:
        emit_pairs_of_step(builder, step, *builder.rows(RUNNING))
    elif not tiled.suits_tiles(walk) or queries == PER_SEQUENCE:
        _emit_sequences(builder, step, walk, in_tiles=False)
    elif not walk.pairing.from_end:
        _emit_sequences(builder, step, walk, in_tiles=True)
    else:
        with code.when(builder.count(queries) > builder.count(PER_SEQUENCE) * FEW_QUERIES) as branch:
            _emit_sequences(builder, step, walk, in_tiles=True)
        with code.inside(branch.otherwise):
            _emit_sequences(builder, step, walk, in_tiles=False)


def work_of_pair(walk: PairWalk) -> int:
    """About how many operations one head of a pair takes."""
    matrices = [x.inputs[1] for x in walk.values if isinstance(x.op, PairDot | WeightedSum)]
    others = [*filter(is_computed_on_pairs, walk.values), *(y.inputs[0] for y in walk.reductions)]
    return sum(map(walk.width, matrices)) // TERMS_AN_OPERATION + sum(map(walk.width, others))


def _emit_sequences(builder: Builder, step: Step, walk: PairWalk, *, in_tiles: bool) -> None:
    sharing = Sharing(builder, walk, strips.QUERIES if in_tiles else plain.QUERIES)
    with builder.parallel(sharing.workers(work_of_pair(walk))) as share:
        frame = (tiled.TiledFrame if in_tiles else plain.PlainFrame)(builder, walk, [*step.reads, *walk.reductions])
        with sharing.each_unit(share) as unit, frame.body.scope():
            frame.emit(unit)


def keys_of_a_sequence(builder: Builder, walk: PairWalk) -> Expression:
    """On average."""
    return builder.count(walk.pairing.keys) // e.larger(builder.count(PER_SEQUENCE), 1)


def emit_pairs_of_step(
    builder: Builder, step: Step, first: Expression, end: Expression, time: Expression | None = None
) -> None:
    """For the running sequences from `first` up to `end`. Each has one query."""
    walk, code = pair_walk(step), builder.code
    units = code.define("units", (end - first) * walk.heads)
    work = units * keys_of_a_sequence(builder, walk) * work_of_pair(walk)
    with builder.parallel(builder.workers_for(work, units)) as share:
        frame = plain.PlainFrame(builder, walk, [*step.reads, *walk.reductions])
        for value in walk.values:
            if time is not None and value.op == p.Table("time"):
                frame.body.provide(value, time)
        with code.loop("unit", *share.of(units)) as unit, frame.body.scope():
            row = Coordinate(code.define("row", first + unit // walk.heads))
            head = bound_head(builder, walk.heads, code.define("head", unit % walk.heads))
            low, high = (frame.body.value(x, Position(row, ())) for x in (walk.pairing.low, walk.pairing.high))
            frame.emit_query(row, head, e.number(0), low, high)
