"""The gradient of a loop over a matrix state, which is the gradient of one block's step in a loop the other way."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, in_order, rewrite
from brainc.lowering.ir.primitives.blocks import BlockStep, Chunk, MatrixGradient, MatrixLoop
from brainc.lowering.loops.building import results_of

MOST_PRODUCTS = 12  # of a chunk's gradient. The delta rule's has 30, which outgrow a GPU's registers.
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
    states, seeded = range(len(forward.previous)), [i for i in range(len(forward.outputs)) if i in given]
    later = [_stand_in(f"later {i}", state) for i, state in enumerate(forward.previous)]
    leaves = [i for i in range(len(op.stand_ins)) if i in states or loop.inputs[i] in wanted]
    back = _Back(forward, later, seeded, leaves, differentiate)
    by_row = [i for i in back.found if i not in states and loop.inputs[i].axis == op.axis]
    totals = {i: _stand_in(f"total {i}", dx) for i, dx in back.found.items() if i not in states and i not in by_row}
    step, chunk = back.step(by_row, totals), None
    if op.chunk:
        of_chunk = _Back(op.chunk.step, later, seeded, leaves, differentiate).step(by_row, totals)
        products = sum(isinstance(x.op, p.MatMul) for x in in_order([*of_chunk.news, *of_chunk.outputs]))
        if products <= MOST_PRODUCTS:
            chunk = Chunk(of_chunk, op.chunk.gradient_conditions, (), op.chunk.step.operands)

    of_last = [given.get(len(forward.outputs) + i) for i in states] + [None] * len(totals)
    first = [dy or b.constant(0, x.dtype, (*op.parts, *x.shape)) for dy, x in zip(of_last, step.previous, strict=True)]
    inputs = (*first, *(given[i] for i in seeded), *loop.inputs[:-1], results_of(loop)[-1], loop.inputs[-1])
    gradient = MatrixGradient(op.parts, op.block, not op.backwards, op.axis, step, chunk, forward)
    origin = loop.origin and replace(loop.origin, whole=False, gradient=True)
    results = results_of(Value(gradient, inputs, gradient.result_types[0], origin))
    return {i: dx for i, dx in zip([*by_row, *states, *totals], results, strict=True) if loop.inputs[i] in wanted}


class _Back:
    """The gradients of a step's or a chunk's `leaves`, from those of its `later` states and its `seeded` outputs."""

    def __init__(
        self,
        forward: BlockStep,
        later: Sequence[Value],
        seeded: Iterable[int],
        leaves: Iterable[int],
        differentiate: Differentiate,
    ) -> None:
        self._later, self._inputs = later, (*forward.previous, *forward.operands)
        self._seeds = {i: _stand_in(f"gradient {i}", forward.outputs[i]) for i in seeded}
        incoming = [*zip(forward.news, later, strict=True), *((forward.outputs[i], x) for i, x in self._seeds.items())]
        found = differentiate(incoming, {str(i): self._inputs[i] for i in leaves})
        reached = {name: dx for name, dx in found.items() if dx}
        self.found = {int(name): dx for name, dx in rewrite(reached, _with_fewer_sums).items()}

    def step(self, by_row: Iterable[int], totals: Mapping[int, Value]) -> BlockStep:
        """The gradient of an operand that all steps share is a further state, which adds them up."""
        news = [self._gradient(i) for i in range(len(self._later))]
        news += [b.add(total, self._gradient(i)) for i, total in totals.items()]
        previous, outputs = (*self._later, *totals.values()), tuple(map(self._gradient, by_row))
        return BlockStep(previous, tuple(self._seeds.values()), tuple(news), outputs)

    def _gradient(self, number: int) -> Value:
        return self.found.get(number) or b.filled(0, self._inputs[number].type)


def _stand_in(name: str, like: Value) -> Value:
    return Value(p.Input(name), (), like.type, like.origin and replace(like.origin, whole=False, gradient=True))


def _with_fewer_sums(value: Value) -> Value:
    """Where an operand is used twice, its two terms are added before they are summed."""
    if value.op != p.Map("add"):
        return value
    first, second = map(p.uncast, value.inputs)
    if not isinstance(first.op, p.Reduce) or first.op != second.op or first.inputs[0].type != second.inputs[0].type:
        return value
    return b.reshape(b.reduce("sum", b.add(first.inputs[0], second.inputs[0]), first.op.dims), value.shape)
