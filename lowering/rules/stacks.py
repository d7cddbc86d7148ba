"""`OptimizedRNNStack`, as an ordinary loop for each layer and direction.

The weights are packed as cuDNN packs them: for each layer and direction the input's matrix and then the state's, a
row for each unit of each gate; after all matrices, the two biases of each layer and direction.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from brainc.dsl.network.graph import Node
from brainc.dsl.ops.stacks import GATES
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Type, Value
from brainc.lowering.loops.building import State, recur
from brainc.lowering.rules.context import Context, Lowered, lowers
from brainc.lowering.rules.products import product

_sigmoid, _tanh = partial(b.apply, "sigmoid"), partial(b.apply, "tanh")

# (the input's part of the gates, the state's part, the previous states) -> the new states, of which h is the first
Cell = Callable[[Value, Value, list[Value]], list[Value]]


def _gates(x: Value, count: int) -> list[Value]:
    size = x.shape[0] // count
    return [b.narrow(x, 0, gate * size, (gate + 1) * size) for gate in range(count)]


def _lstm(fed: Value, recurrent: Value, previous: list[Value]) -> list[Value]:
    write, keep, candidate, show = _gates(b.add(fed, recurrent), 4)
    cell = b.add(b.mul(_sigmoid(keep), previous[1]), b.mul(_sigmoid(write), _tanh(candidate)))
    return [b.mul(_sigmoid(show), _tanh(cell)), cell]


def _gru(fed: Value, recurrent: Value, previous: list[Value]) -> list[Value]:
    x, h = _gates(fed, 3), _gates(recurrent, 3)
    reset, keep = _sigmoid(b.add(x[0], h[0])), _sigmoid(b.add(x[1], h[1]))
    candidate = _tanh(b.add(x[2], b.mul(reset, h[2])))
    return [b.add(candidate, b.mul(keep, b.sub(previous[0], candidate)))]


def _plain(function: str, fed: Value, recurrent: Value, previous: list[Value]) -> list[Value]:
    return [b.apply(function, b.add(fed, recurrent))]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnnTanh": partial(_plain, "tanh"),
    "rnnReLU": partial(_plain, "relu"),
}


class _Cursor:
    """Takes one piece after another from the packed weights."""

    def __init__(self, packed: Value, position: int) -> None:
        self._packed, self._position = b.reshape(packed, (packed.type.size,)), position

    def take(self, size: int) -> Value:
        self._position += size
        return b.narrow(self._packed, 0, self._position - size, self._position)


@lowers("OptimizedRNNStack")
def _stack(context: Context, node: Node) -> Value:
    kind, hidden, layers = node.attrs["recurrentOp"], node.attrs["hiddenDims"], node.attrs["numLayers"]
    delays, units = (1, -1) if node.attrs["bidirectional"] else (1,), GATES[kind] * hidden
    packed = context.operand(node, 0)
    matrices, biases = _Cursor(packed, 0), _Cursor(packed, packed.type.size - 2 * units * layers * len(delays))

    def affine(x: Lowered, matrix: Value, bias: Value) -> Value:
        matrix = b.reshape(matrix, (units, matrix.type.size // units))
        return b.add(b.reshape(product(x, matrix, True, context.stored), (units,)), bias)

    def run(x: Lowered, size: int, delay: int) -> Value:
        fed = affine(x, matrices.take(units * size), biases.take(units))
        matrix, bias = matrices.take(units * hidden), biases.take(units)
        state = State(Type((hidden,), context.real, context.axis(node)), delay, b.constant(0, context.real))
        states = [state] * (2 if kind == "lstm" else 1)
        return recur(states, lambda previous: _CELLS[kind](fed, affine(previous[0], matrix, bias), previous))[0]

    x, size = context.values[node.inputs[1]], node.inputs[1].type.size
    for _ in range(layers):
        x = y = b.concat([run(x, size, delay) for delay in delays], 0)
        size = node.type.size
    return y
