"""The gradient of a loop over a matrix state, which is the gradient of one block's step in a loop the other way."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, rewrite
from brainc.lowering.ir.primitives.blocks import BlockStep, MatrixGradient, MatrixLoop
from brainc.lowering.loops.building import results_of

Differentiate = Callable[[Iterable[tuple[Value, Value]], Mapping[str, Value]], Mapping[str, Value | None]]


def block_gradients(
    loop: Value, seeds: Iterable[tuple[int, Value]], wanted: Container[Value], differentiate: Differentiate
) -> dict[int, Value]:
    """For the `wanted` inputs, by number: what each block, and each sequence, adds to the gradient."""
    op = loop.op
    assert isinstance(op, MatrixLoop)
    forward, given = op.step, dict[int, Value]()
    for number, seed in seeds:
        given[number] = b.add(given[number], seed) if number in given else seed
    seeded = {i: _stand_in(f"gradient {i}", y) for i, y in enumerate(forward.outputs) if i in given}
    later = [_stand_in(f"later {i}", state) for i, state in enumerate(forward.previous)]
    states = range(len(later))
    leaves = {str(i): x for i, x in enumerate(op.stand_ins) if i in states or loop.inputs[i] in wanted}
    incoming = [*zip(forward.news, later, strict=True), *((forward.outputs[i], dy) for i, dy in seeded.items())]
    reached = {name: dx for name, dx in differentiate(incoming, leaves).items() if dx}
    found = {int(name): dx for name, dx in _with_fewer_sums(reached).items()}

    by_row = [i for i in found if i not in states and loop.inputs[i].axis == op.axis]
    totals = {i: _stand_in(f"total {i}", dx) for i, dx in found.items() if i not in states and i not in by_row}
    news = [found.get(i) or b.filled(0, later[i].type) for i in states]
    news += [b.add(total, found[i]) for i, total in totals.items()]
    previous = (*later, *totals.values())
    step = BlockStep(previous, tuple(seeded.values()), tuple(news), tuple(found[i] for i in by_row))

    of_last = [given.get(len(forward.outputs) + i) for i in states] + [None] * len(totals)
    first = [dy or b.constant(0, x.dtype, (*op.parts, *x.shape)) for dy, x in zip(of_last, previous, strict=True)]
    inputs = (*first, *(given[i] for i in seeded), *loop.inputs[:-1], results_of(loop)[-1], loop.inputs[-1])
    back = MatrixGradient(op.parts, op.block, not op.backwards, op.axis, step, forward)
    origin = loop.origin and replace(loop.origin, whole=False, gradient=True)
    results = results_of(Value(back, inputs, back.result_type(0), origin))
    return {i: dx for i, dx in zip([*by_row, *states, *totals], results, strict=True) if loop.inputs[i] in wanted}


def _stand_in(name: str, like: Value) -> Value:
    return Value(p.Input(name), (), like.type, like.origin and replace(like.origin, whole=False, gradient=True))


def _with_fewer_sums(gradients: Mapping[str, Value]) -> dict[str, Value]:
    """Where an operand is used twice, its two terms are added before they are summed."""

    def joined(value: Value) -> Value:
        if value.op != p.Map("add"):
            return value
        first, second = map(p.uncast, value.inputs)
        if not isinstance(first.op, p.Reduce) or first.op != second.op or first.inputs[0].type != second.inputs[0].type:
            return value
        return b.reduce("sum", b.add(first.inputs[0], second.inputs[0]), first.op.dims, keep=True)

    return rewrite(gradients, joined)
