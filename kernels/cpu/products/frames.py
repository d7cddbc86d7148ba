"""How threads share a product: by itself, in a sweep, or in each step of a loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.products.blocks import multiply_in_blocks, room_for_block
from brainc.kernels.cpu.products.operands import Operands, Room
from brainc.kernels.cpu.products.packing import pack
from brainc.kernels.cpu.products.tiles import BLOCK_ROWS, multiply_packed
from brainc.kernels.cpu.products.unpacked import multiply_unpacked
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.schedule.steps import Step

FEW_ROWS = 3  # in a whole call, up to which large weights are not packed
_QUICK_TO_PACK = 4096  # weights, which are packed whatever the rows
LARGE_BYTES, FEW_STEPS = 2 * 2**20, 64  # of a loop's weights, and of a short sequence
NEAR_BYTES = 64 * 1024  # of weights that are not worth fetching ahead
MOST_KEPT = 512 * 1024  # bytes of weights; outside a loop, more are packed and used a group of panels at a time
GROUP_BYTES = 256 * 1024  # of packed weights, which stay in the second cache
GROUP_DEPTH = 1024  # the most rows of the weights in a group
_ROWS_TO_PACK_FOR = 512  # with so many for each thread, it matters little if all of them pack the same weights
IN_A_LOOP = 4  # threads pay so much sooner: they are awake, and each keeps its panels in its own cache
TERMS_AN_OPERATION = 4  # a term costs less than an operation of a map, which goes to memory


def work_of(value: Value) -> int:
    """About how many operations one sample's product takes."""
    return value.shape[0] * value.inputs[1].type.size // TERMS_AN_OPERATION


class Product:
    """Making one emits the code that packs its weights, for a call in which it multiplies `samples` in all."""

    def __init__(
        self, builder: Builder, value: Value, samples: Expression | None, sequences: Expression | None = None
    ) -> None:
        """`samples` is None if there are surely many. `sequences` are those of the loop that it is in."""
        self._builder, self._operands = builder, Operands(builder, value)
        self._rows_a_sample, size = value.shape[0], value.inputs[1].type.size
        self._is_packed = None
        if size > _QUICK_TO_PACK and samples is not None:
            pays = samples * self._rows_a_sample > FEW_ROWS
            if sequences is not None and _serves_one_row_unpacked(self._operands):
                is_alone = (sequences * self._rows_a_sample <= 1) & (builder.threads <= 1)
                pays = pays & ~(is_alone & (samples <= FEW_STEPS))
            self._is_packed = builder.code.define("is_packed", pays)
        workers = builder.workers_for(2 * size, self._operands.panels)
        with builder.parallel(workers if self._is_packed is None else e.where(self._is_packed, workers, 0)) as share:
            pack(self._operands, *share.of(self._operands.panels))

    def emit(self, first: Expression, end: Expression, time: Expression | None = None) -> None:
        """For these samples, and in a loop at this time step."""
        o, code, rows = self._operands, self._builder.code, self._rows_a_sample
        is_cached = time is not None or self._builder.block is not None

        with _shared(o, first * rows, end * rows, 1 if time is None else IN_A_LOOP) as share:
            if self._is_packed is None:
                multiply_packed(o, *share, time=time, is_cached=is_cached)
                return
            with code.when(self._is_packed) as branch:
                multiply_packed(o, *share, time=time, is_cached=is_cached)
            with code.inside(branch.otherwise):
                multiply_unpacked(o, *share, time=time)


def _serves_one_row_unpacked(o: Operands) -> bool:
    """Whether one thread is quicker to take a short sequence through the weights as they lie, with the same bits.

    Where the third cache is quick, a copy of large weights would only crowd it. Elsewhere the second is large: weights
    that fit it need no order, and of others it holds much of the copy from step to step.
    """
    weights, target = o.value.inputs[1].type, o.builder.target
    if o.transposed:
        return False
    if not target.slow_third_cache:
        return weights.row_bytes > LARGE_BYTES
    has_whole_vectors = o.columns * weights.dtype.bytes % target.vector_bytes == 0
    return has_whole_vectors and MOST_KEPT < weights.row_bytes <= LARGE_BYTES


@contextmanager
def _shared(
    o: Operands, first: Expression, end: Expression, eagerness: int = 1, many_rows: int = BLOCK_ROWS
) -> Iterator[tuple[Expression, Expression, Expression, Expression]]:
    """Gives a thread's rows and panels. Threads share many rows, and else the panels, which each keeps in its cache."""
    builder, code = o.builder, o.code
    rows = code.define("rows", end - first)
    by_rows = code.define("by_rows", (rows > many_rows * builder.threads) | (builder.threads > o.panels))
    with builder.parallel(builder.workers_for(_work(o, rows) * eagerness, e.where(by_rows, rows, o.panels))) as share:
        own_rows, own_panels = share.of(rows), share.of(o.panels)
        yield (
            code.define("begin", first + e.where(by_rows, own_rows[0], 0)),
            code.define("stop", first + e.where(by_rows, own_rows[1], rows)),
            code.define("low", e.where(by_rows, 0, own_panels[0])),
            code.define("high", e.where(by_rows, o.panels, own_panels[1])),
        )


def _work(o: Operands, rows: Expression) -> Expression:
    """Fewer than three rows take as long as three, which is the time to read the weights."""
    return e.larger(rows, 3) * max(o.depth * o.columns // TERMS_AN_OPERATION, 1)


def emit_product(builder: Builder, step: Step) -> None:
    """With few rows, much of the time would go to waiting for the weights. Wider vectors make that so for more rows."""
    value, samples, code = step.writes[0], builder.count(step.group.axis), builder.code
    size = value.inputs[1].type.row_bytes
    if size <= NEAR_BYTES:
        Product(builder, value, samples).emit(e.number(0), samples)
        return
    rows = code.define("rows", samples * value.shape[0])
    with code.when(rows <= builder.target.vector_bytes * 3 // 2) as branch:
        _for_few_rows(builder, value, rows)
    with code.inside(branch.otherwise):
        if size <= MOST_KEPT:
            Product(builder, value, None).emit(e.number(0), samples)
        else:
            _in_groups(builder, value, rows)


def _panel_row_bytes(value: Value) -> int:
    assert isinstance(value.op, p.TiledProduct)
    return value.op.panel_columns * value.dtype.bytes


def _for_few_rows(builder: Builder, value: Value, rows: Expression) -> None:
    code, o = builder.code, Operands(builder, value, room_for_block(_panel_row_bytes(value)))
    with _shared(o, e.number(0), rows) as share:
        with code.when(rows <= FEW_ROWS) as branch:
            multiply_unpacked(o, *share)
        with code.inside(branch.otherwise):
            multiply_in_blocks(o, *share)


def _in_groups(builder: Builder, value: Value, rows: Expression) -> None:
    """Each thread packs a group of its own, and takes all its rows through that before the next."""
    code, depth = builder.code, min(value.inputs[0].shape[1], GROUP_DEPTH)
    group = max(GROUP_BYTES // (depth * _panel_row_bytes(value)), 1)
    o = Operands(builder, value, Room(depth, group))
    with (
        _shared(o, e.number(0), rows, many_rows=_ROWS_TO_PACK_FOR) as (begin, stop, low, high),
        code.loop("first", low, high, group) as first,
        code.loop("top", 0, o.depth, depth) as top,
    ):
        last = code.define("last", e.smaller(first + group, high))
        o.move_room(first, top)
        pack(o, first, last)
        multiply_packed(o, begin, stop, first, last)
