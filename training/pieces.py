"""Which networks can take their sequences a piece at a time."""

from __future__ import annotations

from collections.abc import Mapping

from brainc.dsl.diagnostics import Diagnostic, Error
from brainc.dsl.graph import Node
from brainc.dsl.types import PER_SEQUENCE
from brainc.training.selection import Selection

_WHOLE_SEQUENCES = ("FutureValue", "SequenceFirst", "SequenceLast", "TimeSlice", "OptimizedRNNStack")
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


def _needs_whole_sequences(node: Node, outputs: Mapping[str, Node]) -> bool:
    name = node.op.name
    if name == "Where":  # fractions would add up across pieces, and its results count from a piece's start
        return node.inputs[0].op.name not in _COMPARISONS or node in outputs.values()
    if name == "PackedIndex":
        return node.inputs[1].op.name != "Where"
    if name == "PastValue" and node.type.axis == PER_SEQUENCE:
        return True
    counts_steps = any(x.op.name == "Where" for x in node.inputs)
    return counts_steps or name in _WHOLE_SEQUENCES or node.attrs.get("over") == "sequence"


def check_streamable(selection: Selection) -> None:
    faults = [
        Diagnostic(
            f"`{node.name}` ({node.title}) needs whole sequences, so it cannot be run on pieces of them",
            node.span,
            help="make the condition a comparison, as in `keep > 0`"
            if node.op.name == "Where" and node not in selection.outputs.values()
            else "call the network itself with whole sequences, or choose outputs that look only at the past",
        )
        for node in selection.nodes
        if _needs_whole_sequences(node, selection.outputs)
    ]
    if faults:
        raise Error(*faults)
