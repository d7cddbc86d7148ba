"""Translates the sequence functions of CNTK's Python API.

That API spells `first`, `last` and slices with `Where`. They are recognised, and become brainc's own operations, whose
lengths are known without running anything.
"""

from __future__ import annotations

from brainc.formats.models.cntk_protobuf.draft import Draft, Tensor, translates
from brainc.formats.models.cntk_protobuf.file import StoredAxis, StoredRecord

_DELAYS = {"PastValue": 1, "FutureValue": -1}
_DEEPEST_FLAGS = 3


def _register_delay(operation: str) -> None:
    @translates(operation, operands=2)
    def rule(d: Draft, attributes: StoredRecord, x: Tensor, initial: Tensor) -> Tensor:
        options = {"shape": x.node.type.shape, "timeStep": attributes.one("offset", int)}
        if initial.number is None:
            return d(operation, x, initial, **options)
        return d(operation, x, defaultHiddenActivation=initial.number, **options)


for _operation in _DELAYS:
    _register_delay(_operation)


@translates("ReconcileDynamicAxis", operands=2)
def _reconcile(d: Draft, _: StoredRecord, x: Tensor, layout: Tensor) -> Tensor:
    y = d("ReconcileDynamicAxis", x, layout)
    y.scalar = x.scalar
    return y


def _steps(flags: Tensor, depth: int = _DEEPEST_FLAGS) -> tuple[int, int] | None:
    """The range of steps, as `Slice` takes it, in which the flags are 1, if they depend on nothing but the step."""
    if flags.operation in _DELAYS and flags.options.get("defaultHiddenActivation") == 1:
        (x,), edge = flags.inputs, _DELAYS[flags.operation] * flags.options["timeStep"]
        if x.operation == "ReconcileDynamicAxis" and x.inputs[0].number == 0:
            return min(edge, 0), max(edge, 0)
    if not depth or flags.operation not in ("Minus", "ElementTimes"):
        return None
    first, second = (_steps(x, depth - 1) for x in flags.inputs)
    if flags.operation == "Minus":
        return (second[1], second[0]) if flags.inputs[0].number == 1 and second and 0 in second else None
    return (first[0], second[1]) if first and second and first[1] == second[0] == 0 else None


@translates("Where")
def _where(d: Draft, attributes: StoredRecord, flags: Tensor) -> Tensor:
    y = d("Where", flags)
    y.scalar, y.attributes = True, attributes
    return y


@translates("PackedIndex", operands=2)
def _packed_index(d: Draft, _: StoredRecord, layout: Tensor, steps: Tensor) -> Tensor:
    return d("PackedIndex", layout, steps)


@translates("GatherPacked", operands=2)
def _gather(d: Draft, _: StoredRecord, x: Tensor, index: Tensor) -> Tensor:
    where = index.inputs[1] if index.operation == "PackedIndex" else index
    attributes = where.attributes if where.operation == "Where" else StoredRecord()
    single = len(attributes.many("newDynamicAxes", StoredAxis, [])) == 1
    steps = _steps(where.inputs[0]) if "newSequenceAxisLengthScalingFactor" in attributes else None
    if single and steps in ((0, 1), (-1, 0)):
        return d("SequenceFirst" if steps == (0, 1) else "SequenceLast", x)
    y = d("Slice", x, beginIndex=steps[0], endIndex=steps[1], axis=-1) if steps else d("GatherPacked", index, x)
    y.scalar = x.scalar
    return d("SequenceFirst", y) if single else y


@translates("ScatterPacked", operands=3)
def _scatter(d: Draft, _: StoredRecord, x: Tensor, index: Tensor, layout: Tensor) -> Tensor:
    y = d("ScatterPacked", layout, index, x)
    y.scalar = x.scalar
    return y


@translates("OptimizedRNNStack", operands=2)
def _stack(d: Draft, attributes: StoredRecord, x: Tensor, weights: Tensor) -> Tensor:
    return d(
        "OptimizedRNNStack",
        weights,
        x,
        hiddenDims=attributes.one("hiddenSize", int),
        numLayers=attributes.one("numLayers", int),
        bidirectional=attributes.one("bidirectional", bool),
        recurrentOp=attributes.one("recurrentOp", str),
    )
