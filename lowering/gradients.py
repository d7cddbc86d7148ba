"""Reverse-mode differentiation. Gradients are ordinary primitives, so they fuse like any others."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Type, Value, in_order, label, storage
from brainc.lowering.ir.scalars import FUNCTIONS, share
from brainc.lowering.loops.building import State, delayed, initials_and_operands, recur, results_of, unrolled
from brainc.lowering.sequences import axis_of, has_step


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
        if value in of_results:
            found = loop_gradients(value, results_of(value), of_results[value], active)
        else:
            found = operand_gradients(value, gradients[value])
        for operand, gradient in zip(value.inputs, found, strict=False):
            if gradient is not None and operand in active:
                origin = value.origin and replace(value.origin, whole=False, gradient=True)
                label(give(operand, gradient), origin)
    return {name: gradients.get(value) for name, value in wanted.items()}


def _differentiable_inputs(value: Value) -> Sequence[Value]:
    if not value.dtype.is_real or (isinstance(value.op, p.Map) and FUNCTIONS[value.op.function] is None):
        return ()
    return [x for x in value.inputs[isinstance(value.op, p.Stated) :] if x.dtype.is_real]


def operand_gradients(y: Value, dy: Value) -> list[Value | None]:
    """The gradients of y's leading inputs, each with that input's type."""
    pairs = zip(y.inputs, _rule(y, dy), strict=False)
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
    leaves = {str(i): x for i, x in enumerate([*previous, *operands]) if i < len(previous) or x in wanted}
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


def _rule(y: Value, dy: Value) -> Sequence[Value | None]:
    x = y.inputs[0]
    match y.op:
        case p.Map(function):
            rule = FUNCTIONS[function]
            return rule(dy, y, *y.inputs) if rule else ()
        case p.Stated(stated_rule):
            return (None, *stated_rule(dy, y, *y.inputs[1:]))
        case p.Broadcast() | p.Spread() | p.Copy() | p.Checked():
            return (dy,)
        case p.Reshape():
            return (b.reshape(dy, x.shape),)
        case p.Transpose(order):
            return (b.transpose(dy, [order.index(d) for d in range(len(order))]),)
        case p.Slice(dim, begin):
            return (b.pad(dy, dim, begin, x.shape[dim] - begin - y.shape[dim]),)
        case p.Concat(dim):
            ends = accumulate(piece.shape[dim] for piece in y.inputs)
            return [b.narrow(dy, dim, end - piece.shape[dim], end) for piece, end in zip(y.inputs, ends, strict=True)]
        case p.Relabel():
            assert x.axis is not None
            return (b.relabel(dy, b.rows(x.axis)),)
        case p.Reduce() | p.ReduceRows():
            return (_of_reduction(y, dy),)
        case p.Gather(by_row, _, holes):
            return (b.scatter(dy, x.type, *p.index_pair(y.inputs[1:], by_row), holes=holes),)
        case p.Scatter(by_row, _, holes):
            return (dy, b.gather(dy, *p.index_pair(y.inputs[2:], by_row), holes=holes))
        case p.MatMul(ta, tb):
            left, right = y.inputs
            return (
                b.matmul(*((right, dy, tb, True) if ta else (dy, right, False, not tb)), summed=not left.axis),
                b.matmul(*((dy, left, True, ta) if tb else (left, dy, not ta, False)), summed=not right.axis),
            )
        case p.Convolution(role):  # the form is trilinear, so each gradient is another of its three roles
            roles = [name for name in ("x", "w", "y") if name != role]
            known = {role: dy, **dict(zip(roles, y.inputs, strict=True))}
            return [
                b.convolution(replace(y.op, role=name), *(known[n] for n in "xwy" if n != name), known[name].shape)  # type: ignore
                for name in roles
            ]
    raise AssertionError(f"{y.op} must be given a stated gradient")


def _of_reduction(y: Value, dy: Value) -> Value:
    x, op = y.inputs[0], y.op
    assert isinstance(op, p.Reduce | p.ReduceRows)

    def again(reduction: p.Reduction, value: Value) -> Value:
        return (
            b.reduce(reduction, value, op.dims) if isinstance(op, p.Reduce) else b.reduce_rows(reduction, value, y.axis)
        )

    def back(value: Value) -> Value:
        if isinstance(op, p.ReduceRows):
            return b.spread(value, x.axis)
        return b.reshape(value, tuple(1 if d in op.dims else size for d, size in enumerate(x.shape)))

    match op.reduction:
        case "sum":
            return b.broadcast(back(dy), x.shape)
        case "max" | "min":
            return b.where(b.eq(x, back(y)), back(dy), 0)
        case "logsum":
            return b.mul(back(dy), share(x, back(y)))
        case "prod":  # dividing y by x fails at a zero, so zeros are counted and left out of the product
            zero = b.eq(x, 0)
            others = b.where(zero, 1, x)
            elsewhere = b.sub(back(again("sum", b.cast(zero, x.dtype))), b.cast(zero, x.dtype))
            return b.where(b.gt(elsewhere, 0), 0, b.mul(back(dy), b.div(back(again("prod", others)), others)))
    raise AssertionError(f"{op.reduction} must be given a stated gradient")


def gradients_of_sum(value: Value, wanted: Graph) -> dict[str, Value]:
    """The gradients of the sum of all of `value`'s numbers; zeros where none flows."""
    gradients = differentiate([(value, b.filled(1, value.type))], wanted)
    return {name: named_gradient(gradients[name] or b.filled(0, x.type), x) for name, x in wanted.items()}


def named_gradient(gradient: Value, of: Value) -> Value:
    origin = of.origin and replace(of.origin, span=gradient.origin.span if gradient.origin else None, gradient=True)
    held = storage(gradient)
    if not isinstance(held.op, p.Result | p.Input) and (held.origin is None or held.origin.gradient):
        return b.reshape(Value(held.op, held.inputs, held.type, origin), gradient.shape)
    return gradient
