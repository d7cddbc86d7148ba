"""The frame that runs a whole recurrence in one call.

Sequences are taken the longest first, a block at a time, and each block runs all its steps before the next begins. So
the rows of a step are those from the block's first up to the first that has ended, and its state stays in the cache.
"""

from __future__ import annotations

from contextlib import nullcontext

from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import LEAST_WORK, Builder, Share
from brainc.kernels.cpu.pairs.frames import emit_pairs_of_step, keys_of_a_sequence, work_of_pair
from brainc.kernels.cpu.products.frames import IN_A_LOOP, Product, work_of
from brainc.kernels.cpu.products.tiles import BLOCK_ROWS, TILE_ROWS
from brainc.kernels.cpu.states.loops import emit_matrix_loop
from brainc.kernels.cpu.tiles import emit_tiles
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step, pair_walk
from brainc.lowering.sequences import axis_of

_FEW_WEIGHTS = 128 * 1024  # bytes, whose product is over before a second thread could help with it
_ROWS_WITHOUT_PRODUCTS = 4  # of a block: enough to overlap their latencies


def emit_loop(builder: Builder, step: Step) -> None:
    (_emit_recurrence if step.recurrence else emit_matrix_loop)(builder, step)


def _emit_recurrence(builder: Builder, step: Step) -> None:
    """Threads take sequences of their own if there are enough to fill their tiles, and else share every step."""
    assert step.recurrence is not None
    code, axis, phases = builder.code, axis_of(step.writes[0]), step.recurrence.plan.steps
    multiplied = {phase: phase.writes[0] for phase in phases if phase.group.form is Form.PRODUCT}
    work = sum(map(work_of, multiplied.values()))
    work += sum(task.domain.size * task.reads.work for phase in phases for task in phase.group.tasks)
    rows, sequences, threads = builder.count(axis), builder.count(PER_SEQUENCE), builder.threads
    with code.when(rows > 0):
        products = {phase: Product(builder, value, rows, sequences) for phase, value in multiplied.items()}
        walks = [pair_walk(phase) for phase in phases if phase.group.form is Form.PAIRS]
        on_pairs = sum(keys_of_a_sequence(builder, walk) * (walk.heads * work_of_pair(walk)) for walk in walks)
        workers = builder.workers_for(rows * (work + on_pairs), sequences)
        many_weights = sum(x.inputs[1].type.row_bytes for x in multiplied.values()) > _FEW_WEIGHTS
        if many_weights:
            workers = e.where(rows >= _length(builder, axis, 0) * TILE_ROWS * threads, workers, 1)
        with builder.parallel(workers) as share:
            may_share_steps = many_weights or work > LEAST_WORK
            builder.threads = code.define("threads", e.where(share.parts > 1, 1, threads) if may_share_steps else 1)
            begin, end = _own_sequences(builder, axis, share, rows)
            block = BLOCK_ROWS if products else _ROWS_WITHOUT_PRODUCTS
            in_a_step = e.larger(e.smaller(sequences, block), 3) * (work * IN_A_LOOP + on_pairs)
            team = builder.team(builder.workers_for(in_a_step, threads)) if may_share_steps else nullcontext()
            with team, code.loop("first", begin, end, block) as first:
                _emit_steps(builder, axis, phases, products, first, e.smaller(first + block, end))
    builder.threads = threads


def _length(builder: Builder, axis: Axis, rank: Operand) -> Expression:
    """Of the sequence that has so many before it, the longest first."""
    sequence = e.load(builder.addresses.table(axis, "order"), rank)
    offsets = builder.addresses.table(axis, "offsets")
    return e.load(offsets, sequence + 1) - e.load(offsets, sequence)


def _own_sequences(builder: Builder, axis: Axis, share: Share, rows: Expression) -> list[Expression]:
    """The ranks between which the sequences hold about this share of the rows."""
    code = builder.code
    rank, before, bounds = code.mutable("rank", 0), code.mutable("rows_before", 0), []
    for name, bound in zip(("begin", "end"), share.of(rows), strict=True):
        with code.repeat_while(before < bound):
            code.assign(before, before + _length(builder, axis, rank))
            code.assign(rank, rank + 1)
        bounds.append(code.define(name, rank))
    return bounds


def _emit_steps(
    builder: Builder, axis: Axis, phases: list[Step], products: dict[Step, Product], first: Expression, end: Expression
) -> None:
    code = builder.code
    running = code.mutable("running", end)
    with code.loop("time", 0, code.define("longest", _length(builder, axis, first))) as time:
        with code.repeat_while(_length(builder, axis, running - 1) <= time):
            code.assign(running, running - 1)
        end = code.define("end", running)
        for phase in phases:
            if phase in products:
                products[phase].emit(first, end, time)
                continue
            if phase.group.form is Form.PAIRS:
                emit_pairs_of_step(builder, phase, first, end, time)
                continue
            body = Body(builder.addresses, phase.reads, branches=True)
            for value in phase.values:
                if value.op == p.Table("time"):
                    body.provide(value, time)
            emit_tiles(builder, body, phase, first, end)
