"""Which results a kernel may write straight to memory, if they are too large to stay in the cache anyway.

An ordinary store first fetches its cache line, and pushes out what the kernel has yet to read.
"""

from __future__ import annotations

from brainc.kernels.cpu.kernel import CpuKernel
from brainc.kernels.cpu.prefetching import LINE_BYTES
from brainc.kernels.ir.expressions import Load
from brainc.kernels.ir.traversal import all_statements, expressions_in
from brainc.kernels.kernel import Buffer
from brainc.lowering.ir.graph import PER_SEQUENCE, Value, storage
from brainc.lowering.ir.primitives import Scatter
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Plan, Step

LEAST_BYTES = 4 * 2**20  # of each such result
_OUT_OF_ORDER = (Form.PRODUCT, Form.SUMMED, Form.LOOP, Form.PAIRS, Form.ALGORITHM)


def unread_outputs(plan: Plan) -> set[Value]:
    """The plan's outputs that none of its steps reads."""
    return set(map(storage, plan.outputs.values())).difference(*(stage.reads for stage in plan.stages))


def results_past_cache(step: Step, kernel: CpuKernel, unread: set[Value]) -> list[Value]:
    """They all have one size, and are written once, in order, a row of whole cache lines at a time."""
    if any(phase.group.form in _OUT_OF_ORDER for phase in (step, *step.phases)):
        return []
    fresh = [x for x in step.writes if x in unread and x not in step.overwrites and not isinstance(x.op, Scatter)]
    results = [x for x in fresh if x.axis and x.type.row_bytes % LINE_BYTES == 0]
    if not results:
        return []
    expressions = (x for statement in all_statements(kernel.statements) for x in expressions_in(statement))
    loaded = {x.pointer.argument for x in expressions if isinstance(x, Load)}
    largest = max(results, key=lambda x: (x.axis != PER_SEQUENCE, x.type.row_bytes)).type
    alike = (x for x in results if (x.axis, x.type.row_bytes) == (largest.axis, largest.row_bytes))
    return [x for x in alike if Buffer(x) not in loaded]
