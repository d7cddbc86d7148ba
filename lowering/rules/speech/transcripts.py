"""CTC and the edit distance. Ordinary primitives make the transcripts and the softmax, around an `Algorithm`."""

from __future__ import annotations

import math
from functools import reduce

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import DEFAULT_AXIS
from brainc.lowering import sequences
from brainc.lowering.algorithms.transcripts import Alignments, Edits
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Value
from brainc.lowering.rules.context import Context, Lowered, lowers
from brainc.lowering.rules.criteria import total
from brainc.lowering.rules.reductions import exponentials
from brainc.lowering.sequences import Runs, axis_of
from brainc.lowering.sparse import Sparse

_BOUNDARY = 2  # the value that marks the first frame of a label


def _flat(context: Context, node: Node) -> Value:
    x = context.dense(node)
    return b.reshape(x, (x.type.size,))


def _tokens(context: Context, node: Node) -> Value:
    """Where each sample has its largest value."""
    value = context.values[node]
    return (value.argmax() if isinstance(value, Sparse) else None) or b.reduce("argmax", _flat(context, node))


def _peaks(context: Context, node: Node) -> Value:
    """Each sample's largest value, if that is above 0."""
    value = context.values[node]
    return (value.largest_entry() if isinstance(value, Sparse) else None) or b.reduce("max", _flat(context, node))


def _chosen(context: Context, condition: Value, name: str) -> Runs:
    return sequences.where(b.cast(condition, context.real), name, Diagnostic(f"there are too many {name}"))


@lowers("LabelsToGraph")
def _labels_to_graph(context: Context, node: Node) -> Lowered:
    return context.values[node.inputs[0]]


def _gradient(dy: Value, y: Value, z: Value, peak: Value, mass: Value, occupancy: Value, log_p: Value) -> tuple[Value]:
    softmax = b.mul(b.exp(b.sub(z, peak)), b.div(1, mass))
    return (b.where(b.spread(b.eq(log_p, -math.inf), z.axis), 0, b.mul(dy, b.sub(softmax, occupancy))),)


def _loss(node: Node, z: Value, labels: Value, *deadlines: Value) -> Value:
    """A sequence that has no path at all adds nothing, and is counted."""
    peak, mass = exponentials(b.stop_gradient(z), (0,))
    log_p, occupancy = p.run_algorithm(
        Alignments(node.attrs["blank"]), z, peak, b.apply("log", mass), labels, *deadlines
    )
    has_no_path = b.eq(log_p, -math.inf)
    notice = Diagnostic(
        f"left out of `{node.name}`: the transcript is too long for the frames",
        node.span,
        notes=("such a sequence adds nothing to the criterion or its gradient",),
        help="each label needs a frame, and so does the blank between equal labels; "
        "a score of minus infinity or a `delayConstraint` may bar some frames",
        severity="warning",
    )
    loss = total(b.where(has_no_path, 0, b.neg(log_p)))
    loss = b.noted(loss, total(b.cast(has_no_path, z.dtype)), notice)
    return b.stated(loss, _gradient, z, peak, mass, occupancy, log_p)


@lowers("CTC")
def _ctc(context: Context, node: Node) -> Value:
    scores, labels = node.inputs
    tokens, blank = _tokens(context, labels), node.attrs["blank"]
    complaint = Diagnostic(
        f"`{node.name}` was given a label that is the blank, class {blank}, or has no class",
        node.span,
        help=f"each sample of `{labels.name}` needs a 1 at a class other than the blank; `blank=` says which that is",
    )
    is_label = b.both(b.ne(tokens, blank), b.gt(_peaks(context, labels), 0))
    return _loss(node, _flat(context, scores), Value(p.Checked(complaint), (tokens, is_label), tokens.type))


@lowers("ForwardBackward")
def _forward_backward(context: Context, node: Node) -> Value:
    graph, scores = node.inputs
    z, mismatch = _flat(context, scores), context.mismatch(node, graph, scores)
    tokens, peaks = (sequences.onto(find(context, graph), z.axis, mismatch) for find in (_tokens, _peaks))
    marked = _chosen(context, b.eq(peaks, _BOUNDARY), f"labels of {node.name}")
    labels, frames = marked.repeat(tokens), axis_of(z)
    if node.attrs["delay"] < 0:
        return _loss(node, z, labels)
    ends = sequences.shift(b.sub(marked.index, b.table("start", frames)), -1, b.lengths(frames))
    return _loss(node, z, labels, b.add(ends, node.attrs["delay"]))


def _compared(context: Context, node: Node, operand: Node) -> Value:
    """The operand's tokens, less those that repeat or are ignored."""
    tokens = _tokens(context, operand)
    conditions = [b.ne(tokens, ignored) for ignored in sorted(set(node.attrs["tokensToIgnore"]))]
    if node.attrs["squashInputs"] and tokens.axis != PER_SEQUENCE:
        conditions.append(b.ne(tokens, sequences.shift(tokens, 1, b.constant(-1, DType.INDEX))))
    if not conditions:
        return tokens
    return _chosen(context, reduce(b.both, conditions), f"tokens of {operand.name} in {node.name}").repeat(tokens)


def error_rate(edits: Value, frames: Value, tokens: Value) -> Value:
    """Times the frames, since a log divides by those."""
    return b.where(b.eq(edits, 0), 0, b.div(b.mul(edits, frames), tokens))


@lowers("EditDistanceError")
def _edit_distance(context: Context, node: Node) -> Value:
    compared = {operand: _compared(context, node, operand) for operand in node.inputs}
    first, second = (compared[operand] for operand in node.inputs)
    (edits,) = p.run_algorithm(Edits(*(node.attrs[key] for key in ("subPen", "delPen", "insPen"))), first, second)
    frames = context.axis(next((x for x in node.inputs if x.type.axis == DEFAULT_AXIS), node.inputs[0]))
    assert frames is not None
    counts = (b.table("count", axis) for axis in (frames, axis_of(second if node.attrs["perSecondInput"] else first)))
    sums = total(b.cast(edits, context.real)), *(b.cast(count, context.real) for count in counts)
    context.ratios[node.name] = sums
    return error_rate(*sums)
