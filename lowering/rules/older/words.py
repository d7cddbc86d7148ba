"""The operations of language models. Each reads only those columns of its weights that the minibatch names."""

from __future__ import annotations

import math

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.rules.criteria import flat_operand, total
from brainc.lowering.rules.products import product
from brainc.lowering.sparse import Sparse

# Rows of a run can only be added, so their maximum is estimated by a log-sum at this temperature. In double that does
# not overflow up to `_LARGEST_LOSS`, and for 2^31 words it is too large by less than what would make `exp` vanish.
_TEMPERATURE = 32
_LARGEST_LOSS = 700 * _TEMPERATURE


def _table(context: Context, matrix: Node) -> Value:
    """With a row for each word."""
    width = matrix.type.shape[0]
    return b.reshape(context.dense(matrix), (matrix.type.size // width, width))


@lowers("LookupTable")
def _lookup(context: Context, node: Node) -> Value:
    words = context.values[node.inputs[1]]
    stays_sparse = isinstance(words, Sparse) and words.axis == context.axis(node)
    operand = words if stays_sparse else context.operand(node, 1)
    return product(operand, _table(context, node.inputs[0]), False, context.stored)


def _element(x: Value, position: int) -> Value:
    return b.reshape(b.narrow(x, 0, position, position + 1), ())


def _valid(numbers: Value, ok: Value, complaint: Diagnostic) -> Value:
    """As integers. A sample that is not `ok` is reported, and has zeros meanwhile."""
    whole = b.cast(b.where(ok, numbers, 0), DType.INDEX)
    return Value(p.Checked(complaint), (whole, ok), whole.type)


def _within(number: Value, low: b.Operand, high: b.Operand) -> Value:
    return b.both(b.ge(number, low), b.lt(number, high))


def _scores(hidden: Value, table: Value, words: Value) -> Value:
    return b.reduce("sum", b.mul(hidden, b.gather(table, slot=words)), [len(words.shape)])


def _surprise(scores: Value, chosen: Value) -> Value:
    """Minus the log-softmax of a sample's scores, at one position."""
    return b.sub(b.reduce("logsum", scores), b.gather(scores, b.rows(sequences.axis_of(scores)), chosen))


def _log_sums(x: Value, runs: sequences.Runs) -> Value:
    """Of each run, in which one value is 0."""
    wide = b.cast(x, DType.DOUBLE)
    tempered = b.mul(b.apply("log", runs.sum(b.exp(b.div(wide, _TEMPERATURE)))), _TEMPERATURE)
    peak = b.stop_gradient(b.apply("minimum", tempered, _LARGEST_LOSS))
    return b.cast(b.add(peak, b.apply("log", runs.sum(b.exp(b.sub(wide, runs.repeat(peak)))))), x.dtype)


@lowers("ClassBasedCrossEntropyWithSoftmax")
def _class_based(context: Context, node: Node) -> Value:
    """Each sample is repeated for the words of its class, on an axis of their own."""
    labels, hidden, of_classes = (flat_operand(context, node, i) for i in (0, 1, 3))
    table = _table(context, node.inputs[2])
    words, classes = table.shape[0], of_classes.type.size
    complaint = Diagnostic(
        f"`{node.name}` was given a label that is out of range",
        node.span,
        help=f"each sample of `{node.inputs[0].name}` is a word, a class below {classes}, the class's first word and "
        f"one past its last, with 0 <= first <= word < last <= {words}",
    )
    word, group, first, end = (_element(b.apply("floor", labels), i) for i in range(4))
    in_order = b.both(b.both(b.ge(first, 0), b.le(end, words)), _within(word, first, end))
    checked = _valid(labels, b.both(in_order, _within(group, 0, classes)), complaint)
    word, group, first, end = (_element(checked, i) for i in range(4))

    too_many = Diagnostic(f"the classes of `{node.name}` have too many words for one minibatch", node.span)
    runs = sequences.where(b.cast(b.sub(end, first), DType.DOUBLE), f"words of {node.name}", too_many)
    member = b.add(b.gather(b.sub(first, runs.low), runs.index), b.rows(sequences.axis_of(runs.index)))
    excess = b.sub(_scores(runs.repeat(hidden), table, member), runs.repeat(_scores(hidden, table, word)))
    return total(b.add(_log_sums(excess, runs), _surprise(of_classes, group)))


@lowers("NCEBasedCrossEntropyWithSoftmax")
def _noise_contrastive(context: Context, node: Node) -> Value:
    labels, hidden = b.stop_gradient(flat_operand(context, node, 0)), flat_operand(context, node, 1)
    table = _table(context, node.inputs[2])
    bias = b.reshape(context.dense(node.inputs[3]), table.shape[:1])
    help = f"each word in `{node.inputs[0].name}` must be at least 0 and less than {bias.type.size}"
    complaint = Diagnostic(f"`{node.name}` was given a word that is out of range", node.span, help=help)
    if labels.type.size == 1:
        size = b.apply("abs", _element(labels, 0))
        word = _valid(size, b.lt(size, bias.type.size), complaint)
        scores = b.add(b.reshape(product(hidden, table, True, context.stored), bias.shape), bias)
        plain = b.neg(b.gather(scores, b.rows(sequences.axis_of(scores)), word))
        return total(b.where(b.lt(_element(labels, 0), 0), plain, _surprise(scores, word)))

    count = labels.type.size // 2
    numbers, given = (b.reshape(b.narrow(b.reshape(labels, (count, 2)), 1, i, i + 1), (count,)) for i in (0, 1))
    words = _valid(numbers, _within(numbers, 0, bias.type.size), complaint)
    scores = b.sub(b.add(_scores(hidden, table, words), b.gather(bias, slot=words)), math.log(count - 1))
    # A noise word comes with minus its log-probability, and the true word with the log-probability itself.
    odds_against = b.add(given, b.where(b.eq(b.iota((count,)), 0), b.neg(scores), scores))
    return total(b.apply("logaddexp", odds_against, 0))
