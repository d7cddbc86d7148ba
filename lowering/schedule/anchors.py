"""Which values are computed once, in a known place. All others are recomputed wherever they are used.

An anchor goes to memory only if a consumer ends up in another kernel; `fusion` decides that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Placement, Value, in_order, storage
from brainc.lowering.loops.gates import CellProduct
from brainc.lowering.schedule.target import GPU, Target

Anchors = Mapping[Value, str]  # each with the reason why it is one

MOST_OPERATIONS = 100  # between two anchors, counting each place at which a value is evaluated
MOST_REPEATED = 24  # operations that are worth repeating for each of several consumers
MOST_SPREAD = 8  # operations that are worth repeating for every row

_ONCE = 1.01  # uses; slices that together cover a value may add up to a little over 1
# On a CPU, these are dearer than a store and a load.
SERIES = (
    *("exp", "expm1", "log", "log1p", "sigmoid", "erf", "erfc", "pow", "fmod"),
    *("sin", "cos", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "atanh"),
)
_COSTLY = set(map(p.Map, SERIES))
_SLOW = _COSTLY | {p.Map("div"), p.Map("sqrt")}  # on a CPU, dearer than a load


@dataclass(frozen=True)
class _Cost:
    """What it takes to evaluate a value from the nearest anchors."""

    operations: frozenset[int] = frozenset()  # a key for each (operation, path of views to it)
    anchors: frozenset[Value] = frozenset()
    has_inner_loop: bool = False

    def read_bytes(self, value: Value) -> int:
        """The traffic for each row of `value`."""
        uncached = (x for x in self.anchors if not _stays_in_cache(x.axis, value.axis))
        return sum(min(x.type.size, value.type.size) * x.dtype.bytes for x in uncached)


def _stays_in_cache(source: Axis | None, reader: Axis | None) -> bool:
    """Whether many of the reader's rows share one of the source: all in the minibatch, or all in a sequence."""
    return reader is not None and source != reader and source in (None, PER_SEQUENCE)


def choose_anchors(roots: Iterable[Value], target: Target = GPU) -> dict[Value, str]:
    roots = list(roots)
    values = in_order(roots)
    anchors = _required_anchors(roots, values)
    uses, read_by_many_rows = _count_uses(values, anchors)
    reduced = _read_by_reductions(values, anchors) if target.has_vectors else set()
    multiplied = set(in_order(x for value in values if isinstance(value.op, CellProduct) for x in value.inputs))
    numbers = {value: number for number, value in enumerate(values)}
    costs: dict[Value, _Cost] = {}

    def cost_of(value: Value) -> _Cost:
        parts = [_Cost(anchors=frozenset([x])) if x in anchors else costs[x] for x in value.op.data_inputs(value)]
        operations = frozenset().union(*(part.operations for part in parts))
        if not (isinstance(value.op, p.Map) or value.op.same_memory):  # it evaluates them at places of its own
            operations = frozenset(hash((numbers[value], key)) for key in operations)
        if not isinstance(value.op, p.Constant | p.Stated):
            operations |= {numbers[value]}
        has_inner_loop = value.op.has_inner_loop or any(part.has_inner_loop for part in parts)
        return _Cost(operations, frozenset().union(*(part.anchors for part in parts)), has_inner_loop)

    for value in values:
        if value.op.placement is Placement.ALONE:
            continue
        cost = cost_of(value)
        while len(cost.operations) > MOST_OPERATIONS and not isinstance(value.op, CellProduct):
            options = [x for x in _storable_inputs(value, anchors) if costs[x].operations]
            if not options:  # all that is left are views of anchors
                break
            dearest = max(options, key=lambda x: len(costs[x].operations))
            anchors[dearest] = f"without it, a later value would take over {MOST_OPERATIONS} operations"
            for x in filter(_is_never_stored, in_order(value.op.data_inputs(value), _inputs_of_unstored)):
                costs[x] = cost_of(x)
            cost = cost_of(value)
        costs[value] = cost
        if value in anchors or value.op.placement is Placement.FREE:
            continue
        if value in multiplied and all(isinstance(x.op, p.Input) for x in cost.anchors):
            continue  # to store it would take a launch before the product's, at every time step
        in_several_passes = target.has_vectors and (value in reduced or value.type.size == 1)
        if target.has_vectors and value in read_by_many_rows and value.op in _SLOW and cost.anchors:
            anchors[value] = "many rows read it, and each would have to call a costly function again"
        elif reason := _reason_to_keep(value, cost, uses[value], value in read_by_many_rows, in_several_passes):
            anchors[value] = reason
    return anchors


def _required_anchors(roots: Sequence[Value], values: Sequence[Value]) -> dict[Value, str]:
    anchors = {storage(root): "it is an output" for root in roots}
    for value in reversed(values):
        op = value.op
        if op.placement in (Placement.ANCHOR, Placement.ALONE):
            anchors.setdefault(value, f"every {type(op).__name__} is computed once")
        if op.placement is Placement.ALONE and not isinstance(op, p.Loop):  # a loop's strategy is still open
            for x in op.data_inputs(value):
                anchors.setdefault(storage(x), f"a {type(op).__name__} reads it from memory")
    return anchors


def _count_uses(values: Sequence[Value], anchors: Anchors) -> tuple[Mapping[Value, float], set[Value]]:
    """How often each element of a value is read; and those values of which one row is read for many."""
    uses: dict[Value, float] = defaultdict(float)
    read_by_many_rows: set[Value] = set()
    for value in reversed(values):
        passes_on = value.op.placement is Placement.FREE and value not in anchors
        for x in set(value.op.data_inputs(value)):
            fraction = value.type.size / x.type.size if isinstance(value.op, p.Slice) else 1
            uses[x] += fraction * (uses[value] if passes_on else 1)
            if (value.op.shares_across_rows and x.axis != value.axis) or (passes_on and value in read_by_many_rows):
                read_by_many_rows.add(x)
    return uses, read_by_many_rows


def _read_by_reductions(values: Sequence[Value], anchors: Anchors) -> set[Value]:
    """What a reduction within a sample evaluates. A CPU walks the sample in a pass of its own for that."""
    reduced: set[Value] = set()
    for value in reversed(values):
        if isinstance(value.op, p.Reduce) or (value in reduced and value not in anchors):
            reduced.update(value.op.data_inputs(value))
    return reduced


def _reason_to_keep(
    value: Value, cost: _Cost, uses: float, read_by_many_rows: bool, in_several_passes: bool
) -> str | None:
    """The main rule: a value is computed once if that costs less than computing it for each use."""
    if not value.dtype.is_real or not cost.anchors:
        return None
    if in_several_passes and uses > _ONCE and value.op in _COSTLY:
        return "several passes over the row read it, and each would have to call a costly function again"
    read, own = cost.read_bytes(value), value.type.row_bytes
    if read_by_many_rows:
        if any(not isinstance(x.op, p.Input | p.LibraryCall) for x in cost.anchors):
            return "many rows read it, and an earlier kernel can finish it"
        if cost.has_inner_loop or len(cost.operations) > MOST_SPREAD:
            return "many rows read it, and it takes too many operations to repeat"
        if read > own:
            return "many rows read it, and it is smaller than what it is computed from"
    elif uses > _ONCE:
        if cost.has_inner_loop or len(cost.operations) > MOST_REPEATED:
            return "it is used several times, and takes too many operations to repeat"
        if uses * read > (uses + 1) * own:  # one store, and a load for each use
            return "it is used several times, and storing it moves fewer bytes than computing it again"
    return None


def _is_never_stored(value: Value) -> bool:
    """A condition, or a view whose buffer is that of its operand."""
    return value.dtype is DType.BOOL or value.op.same_memory


def _inputs_of_unstored(value: Value) -> Sequence[Value]:
    return value.op.data_inputs(value) if _is_never_stored(value) else ()


def _storable_inputs(value: Value, anchors: Anchors) -> list[Value]:
    """The nearest inputs that could become anchors."""
    nearest = in_order(value.op.data_inputs(value), _inputs_of_unstored)
    return [x for x in nearest if not _is_never_stored(x) and x not in anchors]
