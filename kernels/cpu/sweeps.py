"""The frame that runs several kernels' frames, in turn, on one block of sequences after another."""

from __future__ import annotations

from collections.abc import Callable

from brainc.kernels.cpu.across_rows import BatchReductions
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.prefetching import LINE_BYTES, streamed
from brainc.kernels.cpu.products.frames import Product, work_of
from brainc.kernels.cpu.sequences import first_sequence_from
from brainc.kernels.ir import expressions as e
from brainc.lowering.ir.graph import PER_SEQUENCE, Value, storage
from brainc.lowering.ir.primitives import Gather
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step

BLOCK_BYTES = 128 * 1024  # of all the buffers that a block touches


def emit_sweep(builder: Builder, step: Step, emit_frame: Callable[[Builder, Step], None]) -> None:
    """Blocks are cut by the data alone. If there are too few sequences for the threads, they share every block."""
    code, axis, phases = builder.code, step.group.axis, step.phases
    assert axis is not None
    touched = {x for phase in phases for x in (*phase.reads, *phase.writes) if x.axis}
    growing = [x for x in touched if x.axis != PER_SEQUENCE] or touched
    size = max(BLOCK_BYTES // sum(x.type.row_bytes for x in growing), 1)
    passing = [x for phase in phases for x in phase.writes if x not in step.writes]
    work = sum(task.domain.size * task.reads.work for task in step.group.tasks)
    work += sum(work_of(phase.writes[0]) for phase in phases if phase.group.form is Form.PRODUCT)

    sequences, threads = builder.count(PER_SEQUENCE), builder.threads
    weight = code.define("weight", builder.count(axis) + sequences)
    blocks = code.define("blocks", weight // size + 1)
    slots = ((axis, size), (PER_SEQUENCE, size))
    batches = {phase: BatchReductions(builder, phase, slots) for phase in phases if phase.group.form is Form.BATCH}
    products = {
        phase: Product(builder, phase.writes[0], builder.count(phase.group.axis))
        for phase in phases
        if phase.group.form is Form.PRODUCT
    }
    workers = e.where(sequences >= 2 * threads, builder.workers_for(weight * work, blocks), 1)
    with builder.parallel(workers) as share:
        builder.threads = code.define("threads", e.where(share.parts > 1, 1, threads))
        begin, end = share.of(blocks)
        own = code.define("own", first_sequence_from(builder, axis, begin * size, e.number(0), sequences))
        next_first = code.mutable("next", own)
        with code.loop("block", begin, end) as block:
            first = code.define("first", next_first)
            code.assign(next_first, first_sequence_from(builder, axis, (block + 1) * size, first, sequences))
            builder.block = first, code.define("last", next_first)
            # Every block keeps what passes between its phases in the rows of this thread's first sequences.
            for value in passing:
                assert value.axis is not None
                back = builder.first_row(value.axis, first) - builder.first_row(value.axis, own)
                builder.addresses.rows_back[value] = code.define("rows_back", back)
            for phase, buffers in _prefetched_by(step).items():
                builder.ahead = dict.fromkeys(buffers, size)
                if phase in batches:
                    batches[phase].emit_chunks(block)
                elif phase in products:
                    products[phase].emit(*builder.rows(phase.group.axis))
                else:
                    emit_frame(builder, phase)
    builder.threads, builder.block, builder.ahead = threads, None, {}
    for batch in batches.values():
        batch.emit_results(blocks)


def _prefetched_by(sweep: Step) -> dict[Step, list[Value]]:
    """Shares the next block's rows out among the phases, so that memory is busy through all of them."""
    shares: dict[Step, list[Value]] = {phase: [] for phase in sweep.phases}
    gathered_within = {storage(x.inputs[0]) for x in sweep.values if isinstance(x.op, Gather) and x.op.within_sequence}
    in_order = gathered_within.union(*map(streamed, sweep.phases))
    for value in (x for x in (*sweep.reads, *sweep.writes) if x in in_order and x.type.row_bytes >= LINE_BYTES):
        alike = [
            phase
            for phase in reversed(sweep.phases)
            if phase.group.form is not Form.PRODUCT
            and (phase.group.axis, phase.group.tasks[0].domain.size) == (value.axis, value.type.size)
        ]
        if alike:
            shares[min(alike, key=lambda phase: len(shares[phase]))].append(value)
    return shares
