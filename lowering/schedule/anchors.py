"""Which values are computed once, in a known place. All others are recomputed wherever they are used.

An anchor goes to memory only if a consumer ends up in another kernel; `fusion` decides that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Value, in_order, storage
from brainc.lowering.ir.indices import VIEWS
from brainc.lowering.schedule.target import GPU, Target

ALWAYS = (p.Input, p.Reduce, p.ReduceRows, p.Scatter, p.Search, p.Compact, p.Checked, p.Copy)
_FROM_MEMORY = (*p.LIBRARY_CALLS, p.TiledProduct, p.SeveralResults)  # these read their operands from buffers
MOST_OPERATIONS = 100  # between two anchors, counting each place at which a value is evaluated
MOST_REPEATED = 24  # operations that are worth repeating for each of several consumers
MOST_SPREAD = 8  # operations that are worth repeating for every row

_COSTLY = {p.Map(name) for name in ("exp", "log", "tanh", "sigmoid")}  # on a CPU, dearer than a store and a load
_FREE = (*VIEWS, p.Spread, p.Stated)


def data_inputs(value: Value) -> Sequence[Value]:
    """The inputs whose numbers are read, as opposed to those that only stand for a layout."""
    if isinstance(value.op, p.Rows | p.Table):
        return ()
    if isinstance(value.op, p.SeveralResults):
        return [value.inputs[i] for i in value.op.buffers(value)]
    return value.inputs[:1] if isinstance(value.op, _FREE) else value.inputs


@dataclass(frozen=True)
class _Cone:
    """What it takes to evaluate a value from anchors."""

    work: frozenset[int] = frozenset()  # a key for each (operation, path of views to it)
    leaves: frozenset[Value] = frozenset()
    loops: bool = False

    def read_bytes(self, value: Value) -> int:
        """The traffic per row. What a whole sequence or minibatch shares stays in the cache."""
        shared = (None, PER_SEQUENCE) if value.axis not in (None, PER_SEQUENCE) else (None,) if value.axis else ()
        return sum(min(x.type.size, value.type.size) * x.dtype.bytes for x in self.leaves if x.axis not in shared)


def choose_anchors(roots: Iterable[Value], target: Target = GPU) -> set[Value]:
    roots = list(roots)
    values = in_order(roots)
    anchors = {storage(root) for root in roots}
    uses: dict[Value, float] = defaultdict(float)  # how often each element is read
    spread: set[Value] = set()
    for value in reversed(values):
        if isinstance(value.op, (*ALWAYS, *_FROM_MEMORY, p.Result, p.Scan)):
            anchors.add(value)
        if isinstance(value.op, _FROM_MEMORY) and not isinstance(value.op, p.Loop):  # its strategy is still open
            anchors.update(map(storage, data_inputs(value)))
        passes_on = isinstance(value.op, _FREE) and value not in anchors
        for x in set(data_inputs(value)):
            part = value.type.size / x.type.size if isinstance(value.op, p.Slice) else 1
            uses[x] += part * (uses[value] if passes_on else 1)
            shared_by_rows = isinstance(value.op, p.Spread | p.Map | p.Concat) and x.axis != value.axis
            if shared_by_rows or (passes_on and value in spread):
                spread.add(x)

    numbers = {value: number for number, value in enumerate(values)}
    cones: dict[Value, _Cone] = {}

    def cone_of(value: Value) -> _Cone:
        parts = [_Cone(leaves=frozenset([x])) if x in anchors else cones[x] for x in data_inputs(value)]
        work = frozenset().union(*(part.work for part in parts))
        if not isinstance(value.op, p.Map | p.Reshape | p.Stated):
            work = frozenset(hash((numbers[value], key)) for key in work)
        if not isinstance(value.op, p.Constant | p.Stated):
            work |= {numbers[value]}
        loops = isinstance(value.op, p.RangeSum) or any(part.loops for part in parts)
        return _Cone(work, frozenset().union(*(part.leaves for part in parts)), loops)

    for value in values:
        if isinstance(value.op, _FROM_MEMORY):
            continue
        cone = cone_of(value)
        while len(cone.work) > MOST_OPERATIONS:
            options = [x for x in _real_inputs(value, anchors) if cones[x].work]
            anchors.add(max(options, key=lambda x: len(cones[x].work)))
            cones.update({x: cone_of(x) for x in in_order(value.inputs, _bool_inputs) if x.dtype is DType.BOOL})
            cone = cone_of(value)
        cones[value] = cone
        is_costly = target.has_vectors and uses[value] > 1.01 and value.op in _COSTLY and bool(cone.leaves)
        if is_costly or (not isinstance(value.op, _FREE) and _worth_keeping(value, cone, uses[value], value in spread)):
            anchors.add(value)
    return anchors


def _bool_inputs(value: Value) -> Sequence[Value]:
    return data_inputs(value) if value.dtype is DType.BOOL else ()


def _real_inputs(value: Value, anchors: set[Value]) -> list[Value]:
    """The nearest inputs that could become anchors. Conditions cannot: they are never stored."""
    return [x for x in in_order(data_inputs(value), _bool_inputs) if x.dtype is not DType.BOOL and x not in anchors]


def _worth_keeping(value: Value, cone: _Cone, uses: float, spread: bool) -> bool:
    if not value.dtype.is_real or not cone.leaves:
        return False
    read, own = cone.read_bytes(value), value.type.row_bytes
    if spread:
        follows_a_kernel = any(not isinstance(x.op, (p.Input, *p.LIBRARY_CALLS)) for x in cone.leaves)
        return follows_a_kernel or cone.loops or read > own or len(cone.work) > MOST_SPREAD
    return uses > 1.01 and (cone.loops or len(cone.work) > MOST_REPEATED or uses * read > (uses + 1) * own)
