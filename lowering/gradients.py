"""Reverse-mode differentiation. Gradients are ordinary primitives, so they fuse like any others."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Type, Value, in_order, label, storage
from brainc.lowering.ir.primitives.blocks import MatrixLoop
from brainc.lowering.loops.building import State, delayed, initials_and_operands, recur, results_of, unrolled
from brainc.lowering.sequences import axis_of, has_step
from brainc.lowering.states.gradient import block_gradients
from brainc.lowering.states.keeping import keep_states_inside


def differentiate(seeds: Iterable[tuple[Value, Value]], wanted: Mapping[str, Value]) -> dict[str, Value | None]:
    """The gradients of `wanted`, given (value, its gradient) pairs. None where no gradient flows."""
    seeds = list(seeds)
    targets = set(wanted.values())
    values = in_order((value for value, _ in seeds), lambda v: () if v in targets else _differentiable_inputs(v))
    active = set(targets)
    for value in values:
        if not active.isdisjoint(_differentiable_inputs(value)):
            active.add(value)

    gradients: dict[Value, Value] = {}
    of_results: dict[Value, list[tuple[int, Value]]] = {}

    def give(value: Value, gradient: Value) -> Value:
        gradients[value] = b.add(gradients[value], gradient) if value in gradients else gradient
        return gradients[value]

    for value, seed in seeds:
        label(give(value, seed), value.origin and replace(value.origin, whole=False, gradient=True))
    for value in reversed(values):
        if value in targets or value not in active or (value not in gradients and value not in of_results):
            continue
        if isinstance(value.op, p.Result):
            of_results.setdefault(value.inputs[0], []).append((value.op.number, gradients[value]))
            continue
        if isinstance(value.op, MatrixLoop):
            shares = block_gradients(value, of_results[value], active, differentiate)
            found = [_sum_to(shares[i], x.type) if i in shares else None for i, x in enumerate(value.inputs)]
        elif value in of_results:
            found = loop_gradients(value, results_of(value), of_results[value], active)
        else:
            found = operand_gradients(value, gradients[value])
        for operand, gradient in zip(value.inputs, found, strict=False):
            if gradient is not None and operand in active:
                origin = value.origin and replace(value.origin, whole=False, gradient=True)
                label(give(operand, gradient), origin)
    return {name: gradients.get(value) for name, value in wanted.items()}


def _differentiable_inputs(value: Value) -> Sequence[Value]:
    return [x for x in value.op.differentiable_inputs(value) if x.dtype.is_real] if value.dtype.is_real else ()


def operand_gradients(y: Value, dy: Value) -> list[Value | None]:
    """The gradients of y's leading inputs, each with that input's type."""
    pairs = zip(y.inputs, y.op.gradient(dy, y), strict=False)
    if y.op == p.Paired("key"):  # the keys' axis may be the queries' too, so their type does not say how to sum
        return [b.reduce_pairs("sum", b.spread(dy, y.axis), "key")]
    return [None if dx is None or not x.dtype.is_real else _sum_to(dx, x.type) for x, dx in pairs]


def loop_gradients(
    loop: Value, results: Sequence[Value], seeds: Iterable[tuple[int, Value]], wanted: Container[Value]
) -> list[Value | None]:
    """The gradients of those inputs of a loop that are `wanted`, given gradients for its results by number.

    With all states known, the body is an ordinary graph over all steps. The gradient for each previous state is
    then the state of a second loop, which runs the other way; `recur` moves all else out of that one.
    """
    op = loop.op
    assert isinstance(op, p.Loop)
    initials, operands = initials_and_operands(loop)
    previous = [delayed(results[t.result], t.delay, x) for t, x in zip(op.taps, initials, strict=True)]
    body = unrolled(loop, previous, known=results)
    places = {x: i for i, x in enumerate([*previous, *operands])}  # equal operands, once simplified, get one gradient
    leaves = {str(i): x for x, i in places.items() if i < len(previous) or x in wanted}
    reached: list[int] = []

    def step(later: list[Value]) -> list[Value]:
        incoming = [*seeds, *((tap.result, dy) for tap, dy in zip(op.taps, later, strict=True))]
        found = differentiate([(body[number], dy) for number, dy in incoming], leaves)
        reached.extend(int(i) for i, dx in found.items() if dx or int(i) < len(previous))
        return [found[str(i)] or b.filled(0, leaves[str(i)].type) for i in reached]

    states = [State(tap.previous.type, -tap.delay, b.constant(0, tap.previous.dtype)) for tap in op.taps]
    values = recur(states, step, gradient=True)
    found: dict[int, Value | None] = dict(zip(reached, values, strict=True))
    for i, (tap, initial) in enumerate(zip(op.taps, initials, strict=True)):
        at_edge = b.where(has_step(axis_of(loop), tap.delay), 0, values[i])
        found[i] = _sum_to(at_edge, initial.type) if initial in wanted else None
    return [found.get(i) for i in range(len(loop.inputs))]


def _sum_to(dx: Value, type: Type) -> Value:
    """Undoes broadcasting."""
    shape = (1,) * (len(dx.shape) - len(type.shape)) + type.shape
    dx = b.reduce("sum", dx, [d for d, size in enumerate(dx.shape) if size != shape[d]])
    return b.reduce_rows("sum", b.reshape(dx, type.shape), type.axis)


def gradients_of_sum(value: Value, wanted: Graph, vector_bytes: int = 0) -> dict[str, Value]:
    """The gradients of the sum of all of `value`'s numbers; zeros where none flows. `vector_bytes` is a `Target`'s."""
    value = keep_states_inside({"": value}, vector_bytes)[""]
    gradients = differentiate([(value, b.filled(1, value.type))], wanted)
    return {name: named_gradient(gradients[name] or b.filled(0, x.type), x) for name, x in wanted.items()}


def named_gradient(gradient: Value, of: Value) -> Value:
    origin = of.origin and replace(of.origin, span=gradient.origin.span if gradient.origin else None, gradient=True)
    held = storage(gradient)
    if not isinstance(held.op, p.Result | p.Input) and (held.origin is None or held.origin.gradient):
        return b.reshape(Value(held.op, held.inputs, held.type, origin), gradient.shape)
    return gradient
