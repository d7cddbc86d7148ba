"""Whether data may be split without changing the results, and how.

There are three ways to split it, each with its own question:

- data into what fits in memory, whose reductions are merged afterwards: `why_whole`, `passes`, and `fitting`;
- a minibatch into parts, whose criteria and gradients are simply added: `additivity`, and `parts`;
- sequences into pieces, with a stream's state carried between them: `check_streamable`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from brainc.driver.selection import INDEX_OPERANDS, Selection
from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import PER_SEQUENCE
from brainc.formats.data import Minibatch
from brainc.formats.packing import offsets
from brainc.formats.sequences import sizes
from brainc.lowering.ir.graph import Value, in_order
from brainc.lowering.lower import STATISTICS, needed_nodes
from brainc.lowering.rules.carried import step_counters
from brainc.lowering.rules.elementwise import COMPARISONS

VALUE_BYTES = 64 * 2**20  # what the largest value of a minibatch may take
MOST_SAMPLES = 2**16

_LINEAR_IN_ALL = ("Plus", "Minus", "Negate", "Pass", "Reshape", "Slice", "RowStack", "SumElements", "StopGradient")
_LINEAR_IN_ONE = ("ElementTimes", "Times", "TransposeTimes")
_SUMS = (
    *("CrossEntropyWithSoftmax", "CrossEntropy", "ClassificationError", "SquareError", "MatrixL1Reg", "SumElements"),
    *("ClassBasedCrossEntropyWithSoftmax", "NCEBasedCrossEntropyWithSoftmax", "DummyCriterion"),
)
_WHOLE_SEQUENCES = ("FutureValue", "SequenceFirst", "SequenceLast", "TimeSlice", "LegacyReshape", "OptimizedRNNStack")


def _over_batch(node: Node) -> bool:
    return node.attrs.get("over") == "batch" and any(x.type.axis for x in node.inputs)


def _uses_packed_positions(node: Node) -> bool:
    """Whether it takes positions in the packed buffer that `PackedIndex` did not make, or computes with those."""
    takes_positions = node.op.name == "ScatterPacked" or (node.op.name == "GatherPacked" and node.inputs[1].type.axis)
    made_at = {number for number, x in enumerate(node.inputs) if x.op.name == "PackedIndex"}
    return made_at != ({INDEX_OPERANDS[node.op.name]} if takes_positions else set())


def _relates_sequences(node: Node) -> bool:
    """Whether its values depend on where the samples are in the minibatch, so that no merging can mend a split."""
    unmergeable = _over_batch(node) and node.attrs["reduction"] in ("argmin", "argmax", "whole")
    return unmergeable or _uses_packed_positions(node)


def samples_for(values: Iterable[Value]) -> int:
    """A minibatch size for computing these values."""
    widest = max((value.type.row_bytes for value in in_order(values) if value.axis), default=1)
    return min(max(VALUE_BYTES // widest, 1), MOST_SAMPLES)


def fitting(minibatch: Minibatch, begin: int, end: int, most: int) -> list[tuple[int, int]]:
    """A range of sequences as ranges of at most `most` samples, or of one longer sequence. There is at least one."""
    firsts, bounds = offsets(sizes(minibatch)), [begin]
    while bounds[-1] < end:
        reached = int(firsts.searchsorted(firsts[bounds[-1]] + most, "right")) - 1
        bounds.append(min(max(reached, bounds[-1] + 1), end))
    return list(pairwise(bounds)) or [(begin, end)]


def summand(node: Node) -> Node:
    """A node whose values have the same sum, from before any sum over the batch."""
    while _over_batch(node) and node.op.name == "ReduceElements" and node.attrs["reduction"] == "sum":
        node = node.inputs[0]
    return node


def why_whole(selection: Selection) -> str | None:
    """The reason, if there is one, why the data must be run as one minibatch."""
    if selection.grad:
        for node in needed_nodes(selection.network, [summand(selection.grad)]):
            if _over_batch(node):
                return f"the gradient passes through `{node.name}`, which reduces over the batch"
    names = [node.name for node in selection.outputs.values() if node.op.name == "PackedIndex"]
    names += [node.name for node in selection.nodes if _relates_sequences(node)]
    return f"`{min(names)}` relates samples across the whole batch" if names else None


def passes(selection: Selection) -> list[list[Node]]:
    """The reductions over the batch. Each list needs a pass over the data, and the results of the lists before."""
    depth: dict[Node, int] = {}
    found: dict[int, list[Node]] = {}
    for node in needed_nodes(selection.network, selection.outputs.values()):
        depth[node] = max((depth.get(x, 0) for x in node.inputs), default=0)
        if _over_batch(node):
            depth[node] += 1
            found.setdefault(depth[node], []).append(node)
    return [found[number] for number in sorted(found)]


class Additivity(NamedTuple):
    """Whether a value for a whole minibatch is the sum of those for its parts."""

    obstacle: Node | None  # the first node that needs the whole minibatch
    has_constant: bool  # whether a term, such as a penalty on weights, would count once for every part


def _sums(node: Node) -> bool:
    """Whether it adds up something over the samples."""
    if node.op.name == "Logistic":
        return len(node.inputs) == 2  # with weights it is a ratio of sums
    return node.op.name in _SUMS or node.attrs.get("reduction") == "sum"


def additivity(network: Network, roots: Sequence[Node]) -> Additivity:
    """Whether the roots' values for the parts of a minibatch add up to those for the whole."""
    totals: set[Node] = set()  # nodes without an axis that depend on the minibatch
    constant = False
    for node in needed_nodes(network, roots):
        if node.op.name in STATISTICS:
            continue
        summed = [x for x in node.inputs if x in totals]
        if node.type.axis:
            if summed or _relates_sequences(node):
                return Additivity(node, False)
        elif summed:
            divides = node.op.name == "ElementDivide" and node.inputs[1] not in totals
            one = divides or (node.op.name in _LINEAR_IN_ONE and len(summed) == 1)
            linear = one or node.op.name in _LINEAR_IN_ALL or node.attrs.get("reduction") in ("sum", "mean")
            if not linear or any(x.type.axis for x in node.inputs):
                return Additivity(node, False)
            constant |= not one and len(summed) < len(node.inputs)
            totals.add(node)
        elif any(x.type.axis for x in node.inputs):
            if not _sums(node):
                return Additivity(node, False)
            totals.add(node)
    return Additivity(None, constant or any(not node.type.axis and node not in totals for node in roots))


def parts(begin: int, end: int, wanted: int) -> list[tuple[int, int]]:
    """A range of sequences as `wanted` ranges, or as fewer if some would be empty, but at least as one."""
    count = max(min(wanted, end - begin), 1)
    return list(pairwise(begin + (end - begin) * i // count for i in range(count + 1)))


def _needs_whole_sequences(node: Node, outputs: Mapping[str, Node]) -> bool:
    name = node.op.name
    if name == "Where":  # fractions would add up across pieces, and its results count from a piece's start
        return node.inputs[0].op.name not in COMPARISONS or node in outputs.values()
    if name == "PackedIndex":
        return node.inputs[1].op.name != "Where" or node in outputs.values()
    if _uses_packed_positions(node):
        return True
    if name == "Across":
        x, like = node.inputs
        return not node.attrs["causal"] or x.type.axis != like.type.axis or x.type.axis == PER_SEQUENCE
    if name == "PastValue" and node.type.axis == PER_SEQUENCE:
        return True
    counts_steps = any(x.op.name == "Where" for x in node.inputs)
    over_sequences = node.attrs.get("over") == "sequence" or node.attrs.get("whole_sequences", False)
    return counts_steps or name in _WHOLE_SEQUENCES or over_sequences


def _help_to_stream(node: Node, outputs: Mapping[str, Node]) -> str:
    if node.op.name == "Where" and node not in outputs.values():
        return "make the condition a comparison, as in `keep > 0`"
    if node.op.name == "Across":
        return "a stream keeps the keys of an `Across` that has `causal=true`, and both operands on one sequence axis"
    return "call the network itself with whole sequences, or choose outputs that look only at the past"


def check_streamable(selection: Selection) -> None:
    """Raises `Error` unless the selection can be computed on sequences that come a piece at a time."""
    counting = step_counters(selection.nodes, selection.outputs.values())
    faults = [
        Diagnostic(
            f"`{node.name}` ({node.title}) needs whole sequences, so it cannot be run on pieces of them",
            node.span,
            help=_help_to_stream(node, selection.outputs),
        )
        for node in selection.nodes
        if node not in counting and _needs_whole_sequences(node, selection.outputs)
    ]
    faults += [
        Diagnostic(
            f"`{node.name}` delays by {node.attrs['timeStep']:,} steps, "
            f"more than the limit of {limits.STREAM_DELAY:,} for pieces of sequences",
            node.span,
            help="use whole sequences, or a shorter `timeStep`",
        )
        for node in selection.nodes
        if node.op.name == "PastValue" and node.attrs["timeStep"] > limits.STREAM_DELAY
    ]
    if faults:
        raise Error(*faults)
