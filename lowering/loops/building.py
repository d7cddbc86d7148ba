"""Builds a `Loop` from a step function, keeping in it only what the next step needs from the previous one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from brainc.dsl.diagnostics.errors import error
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import (
    DType,
    Type,
    Value,
    between,
    in_order,
    label,
    substitute,
    with_inputs,
)
from brainc.lowering.ir.primitives.blocks import BlockLoop
from brainc.lowering.loops.hoisting import separate
from brainc.lowering.passes.simplify import is_zeros
from brainc.lowering.sequences import axis_of, shift


@dataclass(frozen=True)
class State:
    """A value that one step of a loop leaves for a later one."""

    type: Type
    delay: int  # positive to read the past, negative to read the future
    initial: Value  # stands in where there is no such step; it may have no axis, or one row a sequence


def replace_all(values: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    return list(substitute({str(i): value for i, value in enumerate(values)}, replacements).values())


def delayed(sequence: Value, delay: int, initial: Value) -> Value:
    return label(shift(sequence, delay, None if is_zeros(initial) else initial), sequence.origin)


def recur(
    states: Sequence[State], step: Callable[[list[Value]], Sequence[Value]], *, gradient: bool = False
) -> list[Value]:
    """`step` gives each state's new value from the previous ones, and then any further values that are wanted.

    It may use any other value of the graph. The result is all that it gave, for every step.
    """
    previous = [Value(p.Input(f"previous {i}"), (), state.type) for i, state in enumerate(states)]
    values = list(step(previous))
    values[: len(states)] = (
        b.spread(b.broadcast(new, s.type.shape), s.type.axis) for new, s in zip(values, states, strict=False)
    )
    open_ = dict(zip(previous, enumerate(states), strict=True))
    while True:  # a state whose new value needs no previous one is a plain delay
        inside = between(open_, values)
        plain = {x: delayed(values[i], s.delay, s.initial) for x, (i, s) in open_.items() if values[i] not in inside}
        if not plain:
            break
        values = replace_all(values, plain)
        open_ = {x: state for x, state in open_.items() if x not in plain}
    return _close(separate(values, open_.keys(), factors=gradient), open_) if open_ else values


def _close(values: list[Value], open_: Mapping[Value, tuple[int, State]]) -> list[Value]:
    inside = between(open_, values)
    news = list(dict.fromkeys(values[i] for i, _ in open_.values()))
    numbers = {new: number for number, new in enumerate(news)}
    core = set(in_order(news, lambda v: [x for x in v.inputs if x in inside]))

    def is_result(value: Value) -> bool:
        return value in numbers or (value in core and value not in open_ and not _is_cheap(value))

    wanted = in_order(values, lambda v: () if is_result(v) else [x for x in v.inputs if x in inside])
    results = list(dict.fromkeys([*news, *filter(is_result, wanted), *_products(news, inside)]))

    def stays(value: Value) -> bool:
        return value in inside or _is_cheap(value) or isinstance(value.op, p.Constant | p.Iota | p.Spread | p.Rows)

    body = in_order(results, lambda v: v.inputs if stays(v) and not isinstance(v.op, p.Rows) else ())
    axis = axis_of(news[0])
    for value in body:
        if value in inside and not value.op.keeps_to_its_row(value):
            node, span = (value.origin.node, value.origin.span) if value.origin else ("a node", None)
            raise error(f"`{node}` is inside a recurrence, but needs other samples than the current one", span)
    operands = [value for value in body if not stays(value)]
    stand_ins = {
        x: Value(p.Input(f"operand {i}", x.axis is None), (), x.type, x.origin) for i, x in enumerate(operands)
    }
    stand_ins |= {x: Value(x.op, (), x.type) for x in body if isinstance(x.op, p.Rows)}
    op = p.Loop(
        tuple(replace_all(results, stand_ins)),
        tuple(p.Tap(x, numbers[values[i]], state.delay) for x, (i, state) in open_.items()),
        tuple(stand_ins[x] for x in operands),
    )
    initials = [state.initial for _, state in open_.values()]
    loop = Value(op, (*initials, *operands, b.rows(axis)), news[0].type, news[-1].origin)
    found = dict(zip(results, results_of(loop), strict=True))
    found |= {x: delayed(found[values[i]], state.delay, state.initial) for x, (i, state) in open_.items()}
    return replace_all(values, found)


def _products(news: Sequence[Value], inside: set[Value]) -> list[Value]:
    """Each product of a step, with what is then added to it. A gradient reads these instead of multiplying again.

    A result that nothing reads gets no buffer, so they cost nothing otherwise.
    """
    core = in_order(news, lambda v: [x for x in v.inputs if x in inside])
    users: dict[Value, list[Value]] = {value: [] for value in core}
    for value in core:
        for x in filter(inside.__contains__, value.inputs):
            users[x].append(value)
    found = []
    for value in core:
        if p.is_on_pairs(value):  # a loop's results have a row for each step
            continue
        if value in inside and (isinstance(value.op, p.MatMul | p.Convolution) or _sums_weighted(value)):
            while len(users[value]) == 1 and _only_adjusts(users[value][0], value, inside):
                value = users[value][0]
            found.append(value)
        elif value in inside and isinstance(value.op, p.ReducePairs) and value.dtype.is_real:
            found.append(value)
    return found


def _sums_weighted(value: Value) -> bool:
    """Whether it is a product with a matrix of weights that is spelt as a sum, as one for each head must be."""
    if not isinstance(value.op, p.Reduce) or (terms := value.inputs[0]).op != p.Map("mul"):
        return False
    weights, vector = sorted(terms.inputs, key=lambda x: x.type.size < terms.type.size)
    return vector.type.size < terms.type.size and (weights.axis is None or isinstance(weights.op, p.Spread))


def _only_adjusts(user: Value, value: Value, inside: set[Value]) -> bool:
    linear = isinstance(user.op, p.Reshape) or user.op in (p.Map("cast"), p.Map("add"))
    from_state = [x for x in user.inputs if x in inside]
    return linear and user.type.size == value.type.size and len(from_state) == 1


def _is_cheap(value: Value) -> bool:
    """Views, conditions and pairs are never stored: they are made again on whichever side of the loop needs them."""
    return isinstance(value.op, p.STATIC_VIEWS) or value.dtype is DType.BOOL or p.is_on_pairs(value)


def results_of(loop: Value) -> list[Value]:
    if isinstance(loop.op, p.Algorithm):
        return loop.op.results_of(loop)
    if isinstance(loop.op, BlockLoop):
        return [Value(p.Result(i), (loop,), type, loop.origin) for i, type in enumerate(loop.op.result_types)]
    assert isinstance(loop.op, p.Loop)
    return [Value(p.Result(i), (loop,), y.type, y.origin) for i, y in enumerate(loop.op.results)]


def used_results(values: Iterable[Value]) -> dict[Value, set[int]]:
    """For each loop, the numbers of those of its results that are among the values."""
    used: dict[Value, set[int]] = defaultdict(set)
    for value in values:
        if isinstance(value.op, p.Result):
            used[value.inputs[0]].add(value.op.number)
    return used


def initials_and_operands(loop: Value) -> tuple[Sequence[Value], Sequence[Value]]:
    assert isinstance(loop.op, p.Loop)
    return loop.inputs[: len(loop.op.taps)], loop.inputs[len(loop.op.taps) : -1]


def _passed_on(dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (dy,)


def unrolled(
    loop: Value, previous: Sequence[Value], values: Sequence[Value] | None = None, known: Sequence[Value] = ()
) -> list[Value]:
    """The body's results (or other `values` of it) for all steps at once, given every step's previous states.

    With the loop's results `known`, their numbers are taken from there, and only their gradients from the body.
    """
    op = loop.op
    assert isinstance(op, p.Loop)
    values = op.results if values is None else values
    actual = dict(zip(op.operands, initials_and_operands(loop)[1], strict=True))
    actual |= {tap.previous: x for tap, x in zip(op.taps, previous, strict=True)}
    actual |= {x: loop.inputs[-1] for x in in_order(values) if isinstance(x.op, p.Rows)}
    numbers = dict(zip(op.results, known, strict=False))
    for value in in_order(values):
        if value not in actual:
            actual[value] = with_inputs(value, (actual[x] for x in value.inputs))
        if value in numbers:
            actual[value] = label(b.stated(numbers[value], _passed_on, actual[value], binding=False), value.origin)
    return [actual[value] for value in values]
