"""How threads share a product: by itself, in a sweep, or in each step of a loop."""

from __future__ import annotations

from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.products.operands import Operands
from brainc.kernels.cpu.products.packing import pack
from brainc.kernels.cpu.products.tiles import BLOCK_ROWS, multiply_packed
from brainc.kernels.cpu.products.unpacked import multiply_unpacked
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir.graph import Value
from brainc.lowering.schedule.steps import Step

FEW_ROWS = 3  # in a whole call, up to which large weights are not packed
_QUICK_TO_PACK = 4096  # weights, which are packed whatever the rows
# On one thread, one short sequence reads large weights as they lie: a copy of them would crowd the cache. But
# processors with AVX-512 have a second cache that holds much of the copy from step to step, and a slow third one.
LARGE_BYTES, FEW_STEPS = 2 * 2**20, 64
MOST_KEPT = 512 * 1024  # bytes of weights; outside a loop, more are packed and used a group of panels at a time
IN_A_LOOP = 4  # threads pay so much sooner: they are awake, and each keeps its panels in its own cache
TERMS_AN_OPERATION = 4  # a term costs less than an operation of a map, which goes to memory


def work_of(value: Value) -> int:
    """About how many operations one sample's product takes."""
    return value.shape[0] * value.inputs[1].type.size // TERMS_AN_OPERATION


class Product:
    """Making one emits the code that packs its weights, for a call in which it multiplies `samples` in all."""

    def __init__(
        self, builder: Builder, value: Value, samples: Expression, sequences: Expression | None = None
    ) -> None:
        """`sequences` are those of the loop that it is in."""
        self._builder, self._operands = builder, Operands(builder, value)
        self._rows_a_sample, size = value.shape[0], value.inputs[1].type.size
        self._is_packed = None
        if size > _QUICK_TO_PACK:
            pays = samples * self._rows_a_sample > FEW_ROWS
            is_large = value.inputs[1].type.row_bytes > LARGE_BYTES and builder.target.vector_bytes < 64
            if sequences is not None and is_large and not self._operands.transposed:  # both ways give the same bits
                is_alone = (sequences * self._rows_a_sample <= 1) & (builder.threads <= 1)
                pays = pays & ~(is_alone & (samples <= FEW_STEPS))
            self._is_packed = builder.code.define("is_packed", pays)
        workers = builder.workers_for(2 * size, self._operands.panels)
        with builder.parallel(workers if self._is_packed is None else e.where(self._is_packed, workers, 0)) as share:
            pack(self._operands, *share.of(self._operands.panels))

    def emit(self, first: Expression, end: Expression, time: Expression | None = None) -> None:
        """For these samples. Threads share many rows, and else the panels, which each then keeps in its cache.

        In a loop every other step takes the panels in reverse, and so starts with those that the cache still holds.
        """
        builder, code, panels = self._builder, self._builder.code, self._operands.panels
        first, rows = first * self._rows_a_sample, code.define("rows", (end - first) * self._rows_a_sample)
        by_rows = code.define("by_rows", (rows > BLOCK_ROWS * builder.threads) | (builder.threads > panels))
        work = _work(self._operands, rows)
        work = work if time is None else work * IN_A_LOOP
        with builder.parallel(builder.workers_for(work, e.where(by_rows, rows, panels))) as share:
            own_rows, own_panels = share.of(rows), share.of(panels)
            begin = code.define("begin", first + e.where(by_rows, own_rows[0], 0))
            stop = code.define("stop", first + e.where(by_rows, own_rows[1], rows))
            low = code.define("low", e.where(by_rows, 0, own_panels[0]))
            high = code.define("high", e.where(by_rows, panels, own_panels[1]))
            if self._is_packed is None:
                _in_blocks(self._operands, begin, stop, low, high, time)
                return
            with code.when(self._is_packed) as branch:
                _in_blocks(self._operands, begin, stop, low, high, time)
            with code.inside(branch.otherwise):
                multiply_unpacked(self._operands, begin, stop, low, high)


def _work(o: Operands, rows: Expression) -> Expression:
    """Fewer than three rows take as long as three, which is the time to read the weights."""
    return e.larger(rows, 3) * max(o.depth * o.columns // TERMS_AN_OPERATION, 1)


def _in_blocks(
    o: Operands, begin: Expression, stop: Expression, low: Expression, high: Expression, time: Expression | None
) -> None:
    code = o.code
    reverse = None if time is None else code.define("reverse", e.equal(time % 2, 1))
    blocks = code.define("blocks", (stop - begin + (BLOCK_ROWS - 1)) // BLOCK_ROWS)
    with code.loop("block", 0, blocks) as block:
        first, end = (code.define("row", begin + (stop - begin) * n // blocks) for n in (block, block + 1))
        multiply_packed(o, first, end, low, high, reverse)


def emit_product(builder: Builder, step: Step) -> None:
    value, samples = step.writes[0], builder.count(step.group.axis)
    if value.inputs[1].type.row_bytes <= MOST_KEPT:
        Product(builder, value, samples).emit(e.number(0), samples)
    else:
        _in_groups(builder, value, samples)


def _in_groups(builder: Builder, value: Value, samples: Expression) -> None:
    """Threads share the panels. Each packs a group of its own, and takes all rows through it before the next."""
    code = builder.code
    o, rows = Operands(builder, value, kept=False), code.define("rows", samples * value.shape[0])
    with builder.parallel(builder.workers_for(_work(o, rows), o.panels)) as share:
        low, high = (code.define("panel", bound) for bound in share.of(o.panels))
        with code.when(rows <= FEW_ROWS) as branch:
            multiply_unpacked(o, e.number(0), rows, low, high)
        with code.inside(branch.otherwise), code.loop("first", low, high, o.group) as first:
            last = code.define("last", e.smaller(first + o.group, high))
            o.begin_group(first)
            pack(o, first, last)
            _in_blocks(o, e.number(0), rows, first, last, None)
