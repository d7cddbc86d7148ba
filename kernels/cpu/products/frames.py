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
IN_A_LOOP = 4  # threads pay so much sooner: they are awake, and each keeps its panels in its own cache
TERMS_AN_OPERATION = 4  # a term costs less than an operation of a map, which goes to memory


def work_of(value: Value) -> int:
    """About how many operations one sample's product takes."""
    return value.shape[0] * value.inputs[1].type.size // TERMS_AN_OPERATION


class Product:
    """Making one emits the code that packs its weights, for a call in which it multiplies `samples` in all."""

    def __init__(self, builder: Builder, value: Value, samples: Expression) -> None:
        self._builder, self._operands = builder, Operands(builder, value)
        self._rows_a_sample, size = value.shape[0], value.inputs[1].type.size
        self._row_work = max(size // TERMS_AN_OPERATION, 1)
        self._is_packed = None
        if size > _QUICK_TO_PACK:
            self._is_packed = builder.code.define("is_packed", samples * self._rows_a_sample > FEW_ROWS)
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
        work = e.larger(rows, 3) * self._row_work  # few rows are bound by reading the weights
        work = work if time is None else work * IN_A_LOOP
        with builder.parallel(builder.workers_for(work, e.where(by_rows, rows, panels))) as share:
            own_rows, own_panels = share.of(rows), share.of(panels)
            begin = code.define("begin", first + e.where(by_rows, own_rows[0], 0))
            stop = code.define("stop", first + e.where(by_rows, own_rows[1], rows))
            low = code.define("low", e.where(by_rows, 0, own_panels[0]))
            high = code.define("high", e.where(by_rows, panels, own_panels[1]))
            if self._is_packed is None:
                self._in_blocks(begin, stop, low, high, time)
                return
            with code.when(self._is_packed) as branch:
                self._in_blocks(begin, stop, low, high, time)
            with code.inside(branch.otherwise):
                multiply_unpacked(self._operands, begin, stop, low, high)

    def _in_blocks(
        self, begin: Expression, stop: Expression, low: Expression, high: Expression, time: Expression | None
    ) -> None:
        code = self._builder.code
        reverse = None if time is None else code.define("reverse", e.equal(time % 2, 1))
        blocks = code.define("blocks", (stop - begin + (BLOCK_ROWS - 1)) // BLOCK_ROWS)
        with code.loop("block", 0, blocks) as block:
            first, end = (code.define("row", begin + (stop - begin) * n // blocks) for n in (block, block + 1))
            multiply_packed(self._operands, first, end, low, high, reverse)


def emit_product(builder: Builder, step: Step) -> None:
    samples = builder.count(step.group.axis)
    Product(builder, step.writes[0], samples).emit(e.number(0), samples)
