"""MMI and sMBR over lattices. As in CNTK, the gradient is that of a loss, and the value is another function."""

from __future__ import annotations

from functools import partial

from brainc.dsl.diagnostics.errors import Diagnostic, error
from brainc.dsl.network.graph import Node
from brainc.dsl.ops.lattices import FROM_READER, LATTICE, WITH_INPUT
from brainc.lowering.algorithms.lattices import AlignSegments, ShareByState, WeighPaths
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.ir.lattice_words import MARK, SPARE, Header
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.rules.criteria import total
from brainc.lowering.rules.reductions import exponentials
from brainc.lowering.sequences import axis_of


@lowers(WITH_INPUT, FROM_READER)
def _sequence_criterion(context: Context, node: Node) -> Value:
    options, words = node.options, _words(context, node)
    labels, scores, likelihoods = (_per_frame(context, node, position) for position in range(LATTICE))
    likelihoods, reference = b.stop_gradient(likelihoods), b.reduce("argmax", b.stop_gradient(labels))
    weighing = WeighPaths(
        options["seqGammarAMF"],
        options["seqGammarLMF"],
        options["seqGammarWordPen"],
        options["seqGammarBMMIFactor"],
        options["seqGammarUsesMBR"],
    )
    (alignment,) = p.run_algorithm(AlignSegments(), words, likelihoods, reference)
    totals, shares = p.run_algorithm(weighing, words, alignment)
    (by_state,) = p.run_algorithm(ShareByState(scores.type.size), words, alignment, shares, reference)
    numerator = b.div(total(b.cast(_at(likelihoods, reference), DType.DOUBLE)), weighing.acoustic_divisor)
    value = b.cast(b.sub(numerator, total(_checked(totals, words, reference, node))), scores.dtype)
    if weighing.accuracy:
        slope, is_dropped = b.neg(by_state), b.lt(reference, 0)  # never: sMBR drops no frames
    else:
        slope, is_dropped = b.sub(by_state, labels), b.lt(_at(by_state, reference), options["frameDropThresh"])
    peak, mass = exponentials(b.stop_gradient(scores), (0,))
    rule = partial(_gradient, options["hSmoothingWeight"])
    return b.stated(value, rule, scores, labels, *map(b.stop_gradient, (peak, mass, slope)), is_dropped)


def _gradient(
    weight: float, dy: Value, y: Value, z: Value, labels: Value, peak: Value, mass: Value, slope: Value, drops: Value
) -> tuple[Value, Value]:
    """`slope` is the lattice's own gradient, and cross-entropy gets the rest of the weight. Labels get that one's."""
    shifted = b.sub(z, peak)
    smoothing = b.sub(b.mul(b.exp(shifted), b.div(1, mass)), labels)
    mixed = b.add(b.mul(1 - weight, smoothing), b.mul(weight, slope))
    return b.where(drops, 0, b.mul(dy, mixed)), b.mul(dy, b.sub(b.apply("log", mass), shifted))


def _per_frame(context: Context, node: Node, position: int) -> Value:
    x = context.operand(node, position, node.inputs[1])
    return b.reshape(x, (x.type.size,))


def _at(x: Value, states: Value) -> Value:
    return b.gather(x, b.rows(axis_of(x)), states)


def _words(context: Context, node: Node) -> Value:
    if len(node.inputs) == LATTICE:
        message = (
            f"`{node.name}` ({FROM_READER}) gets its lattices from the reader of a `train`, `test` or `cv` command"
        )
        raise error(message, node.span, help="elsewhere, choose outputs that do not depend on it")
    return b.stop_gradient(b.reshape(context.dense(node.inputs[LATTICE]), ()))


def _checked(totals: Value, words: Value, reference: Value, node: Node) -> Value:
    """Reports a sequence of words that is no lattice, or is that of another number of frames."""
    count, frames = b.lengths(axis_of(words)), b.lengths(axis_of(reference))
    start, has_header = b.table("start", axis_of(words)), b.ge(count, len(Header) + SPARE)
    mark, stated_frames = (
        b.gather(words, b.where(has_header, b.add(start, field.value), -1), holes=True, within_sequence=True)
        for field in (Header.MARK, Header.FRAME_COUNT)
    )
    fits = b.both(b.eq(mark, MARK), b.eq(stated_frames, b.cast(frames, words.dtype)))
    complaint = Diagnostic(
        f"`{node.name}` needs `{node.inputs[LATTICE].name}` to hold a lattice for each sequence of "
        f"`{node.inputs[1].name}`, with as many frames",
        node.span,
        help="only a config's `LatticeDeserializer`, or its `HTKMLFReader`, gives lattices",
    )
    is_empty = b.eq(b.add(count, frames), 0)
    return Value(p.Checked(complaint), (totals, b.where(is_empty, is_empty, fits)), totals.type)
