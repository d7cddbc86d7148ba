"""Classes that are drawn by their weights. Each step of training draws anew; at other times the draw is fixed."""

from __future__ import annotations

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Type, Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.rules.dropout import WORD, random_words
from brainc.lowering.rules.elementwise import divide
from brainc.lowering.rules.ordered import running_sums

_NEWTON_STEPS = 12
_LEAST_LOGARITHM = -700  # in place of minus infinity, which has no product with 0


def _probabilities(context: Context, node: Node) -> Value:
    """In double, where a sum over millions of classes keeps the rarest."""
    given, needed = node.inputs[0], 1 if node.attrs["allowDuplicates"] else node.attrs["sizeOfSampledSet"]
    weights = b.cast(b.reshape(b.stop_gradient(context.dense(given)), (given.type.size,)), DType.DOUBLE)
    mass, positive = (b.reduce("sum", x) for x in (weights, b.cast(b.gt(weights, 0), DType.DOUBLE)))
    ok = b.both(b.ge(weights, 0), b.both(b.ge(positive, needed), b.lt(mass, float("inf"))))
    help = f"the values of `{given.name}` must be finite and not negative, and at least {needed} of them positive"
    complaint = Diagnostic(f"`{node.name}` cannot draw classes by its weights", node.span, help=help)
    return Value(p.Checked(complaint), (b.div(weights, mass), ok), weights.type)


def _uniform(context: Context, node: Node, count: int) -> Value:
    """Strictly between 0 and 1."""
    words = random_words(node.name, Type((count,), DType.INDEX), fixed=not context.mode.training)
    return b.div(b.add(b.cast(words, DType.DOUBLE), 0.5), WORD)


def _drawn_classes(context: Context, node: Node) -> Value:
    """The numbers of the classes in a `RandomSample`."""
    chances, count = _probabilities(context, node), node.attrs["sizeOfSampledSet"]
    classes = chances.type.size
    if not node.attrs["allowDuplicates"]:
        # Each class waits for an exponential time at its own rate, and the first to arrive are drawn.
        waits = b.div(b.neg(b.apply("log", _uniform(context, node, classes))), b.apply("abs", chances))
        return b.narrow(b.order(waits, 0, descending=False), 0, 0, count)
    before = b.reshape(running_sums(b.reshape(chances, (1, classes, 1)), "lt"), (classes,))
    points, found = _uniform(context, node, count), b.constant(0, DType.INDEX, (count,))
    for bit in reversed(range((classes - 1).bit_length())):  # a binary search for the last class that starts below
        further = b.apply("minimum", b.add(found, 2**bit), classes - 1)
        found = b.where(b.lt(b.gather(before, slot=further), points), further, found)
    return found


@lowers("RandomSample")
def _sample(context: Context, node: Node) -> Value:
    classes, count = node.type.shape
    context.drawn[node] = _drawn_classes(context, node)
    return b.cast(b.eq(b.reshape(context.drawn[node], (count, 1)), b.iota((classes,))), context.real)


@lowers("RandomSampleInclusionFrequency")
def _frequency(context: Context, node: Node) -> Value:
    """Without duplicates, it is the chance of turning up in as many draws as are expected to fill the set."""
    chances, count = _probabilities(context, node), node.attrs["sizeOfSampledSet"]
    if node.attrs["allowDuplicates"]:
        return b.cast(b.mul(chances, count), context.real)
    log_missed = b.apply("maximum", b.apply("log1p", b.neg(chances)), _LEAST_LOGARITHM)  # in one draw
    draws = b.constant(count, DType.DOUBLE)
    for _ in range(_NEWTON_STEPS):
        exponent = b.mul(draws, log_missed)
        lacking = b.add(count, b.reduce("sum", b.apply("expm1", exponent)))
        draws = b.sub(draws, divide(lacking, b.reduce("sum", b.mul(log_missed, b.exp(exponent)))))
    return b.cast(b.neg(b.apply("expm1", b.mul(draws, log_missed))), context.real)
