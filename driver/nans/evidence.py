"""What there is to say about a NaN once its node is known: where in the data it is, and what it was made from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from brainc.driver.nans.search import Data, Finding, Grader, SampleOfNode, fetch, to_numpy
from brainc.dsl.diagnostics.errors import Label
from brainc.dsl.network.axes import is_pairs
from brainc.dsl.network.graph import Node
from brainc.dsl.ops.elementwise import Elementwise
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType
from brainc.lowering.lower import INPUTS, PARAMETER

LARGEST_HALF = 65504
HALF_ADVICE = f"half precision ends at {LARGEST_HALF}; try bfloat16 or float"
_MOST_OPERANDS = 6
_MOST_LISTED = 6  # values of one operand


class Evidence(NamedTuple):
    """Plain data, which workers can send each other."""

    place: str  # such as "sequence 3, sample 0, element 2"; empty for a single number
    notes: tuple[str, ...] = ()
    labels: tuple[Label, ...] = ()
    help: str = ""


def titled(node: Node) -> str:
    return f"`{node.name}` ({node.title})"


def _meets_pairs(node: Node) -> bool:
    return any(is_pairs(x.type.axis) for x in (node, *node.inputs))


def evidence_for(finding: Finding, probe: Grader, data: Data) -> Evidence:
    node, row = finding.spot
    if node in probe.sparse:
        values = probe.entries(node, data)[0]
        element = int(to_numpy(data.tensors[f"{node.name}.indices"])[np.argmax(np.isnan(values))])
        return Evidence(place(axis_of(node, probe), row, data, _element(node, element)))
    sample = fetch(probe.backend, [probe.values[node]], data)[probe.values[node]][row]
    element = int(np.argmax(np.isnan(sample)))
    where = place(axis_of(node, probe), row, data, _element(node, element))
    if node.op.name in (*INPUTS, PARAMETER):
        return Evidence(where)
    if node.name in probe.given:
        return Evidence(where, ("its value was found beforehand, from all of the data",))
    operands = operands_of(finding.spot, probe, data, element)
    notes, labels = [operands_note(node, operands)] if operands else [], []
    if on_pairs := _meets_pairs(node):
        notes.append("pairs of steps are not stored, so the sample is their query, and their values cannot be shown")
        if any(is_pairs(x.type.axis) and x not in probe.values for x in node.inputs):
            notes.append("in a recurrence, any node on the pairs that it reduces may have produced the NaN")
    if (on_pairs or any(np.isinf(x).any() for _, x in operands)) and (overflow := probe.first_infinity(finding, data)):
        at = place(axis_of(overflow.node, probe), overflow.row, data)
        note = f"the first node with an infinite value is `{overflow.node.name}`"
        notes.append(f"{note}, at {at}" if at else note)
        labels.append(Label(overflow.node.span, "the infinite value comes from here"))
    overflows = probe.precision is DType.HALF and any((np.abs(x) > LARGEST_HALF).any() for _, x in operands)
    return Evidence(where, tuple(notes), tuple(labels), HALF_ADVICE if overflows else "")


def axis_of(node: Node, probe: Grader) -> Axis | None:
    if node in probe.values:
        return probe.values[node].axis
    return Axis(node.type.axis.name) if node.type.axis else None


def place(axis: Axis | None, row: int, data: Data, element: str = "") -> str:
    """A sequence goes by its id in the file; samples and elements count from 0."""
    parts = []
    if axis:
        layout, ids = data.layouts[axis], data.layouts.ids
        sequence = layout.sequence[row]
        parts.append(f"sequence {sequence if ids is None else ids[sequence]}")
        if axis != PER_SEQUENCE:
            parts.append(f"sample {row - layout.offsets[sequence]}")
    return ", ".join(filter(None, [*parts, element]))


def _element(node: Node, flat: int) -> str:
    if node.type.size == 1:
        return ""
    index = np.unravel_index(flat, node.type.shape, order="F")
    return f"element {flat}" if len(index) == 1 else f"element ({':'.join(map(str, index))})"


def operands_of(
    spot: SampleOfNode, probe: Grader, data: Data, element: int | None = None
) -> list[tuple[Node, np.ndarray]]:
    """The values that the sample was computed from; for an elementwise operation, those of the one `element`."""
    node = spot.node
    if _meets_pairs(node):
        return []
    read_now = node.inputs[1:] if node.op.late else node.inputs  # a delay reads its first input at another step
    inputs = [x for x in read_now if x in probe.values or x in probe.sparse][:_MOST_OPERANDS]
    arrays = fetch(probe.backend, [probe.values[x] for x in (node, *inputs) if x in probe.values], data)
    found = []
    for x in inputs:
        begin, end = _rows_read(spot, x, probe, data)
        if x in probe.sparse:
            entries, layout = probe.entries(x, data)
            values = entries[layout.offsets[begin] : layout.offsets[end]]
        else:
            values = arrays[probe.values[x]][begin:end]
            if isinstance(node.op, Elementwise) and element is not None and len(values) == 1:
                shape = probe.values[node].shape
                values = np.broadcast_to(values, (*(1,) * (values.ndim - len(shape)), *shape)).flat[element]
        found.append((x, np.ravel(values)))
    return found


def _rows_read(spot: SampleOfNode, operand: Node, probe: Grader, data: Data) -> tuple[int, int]:
    ours, theirs = axis_of(spot.node, probe), axis_of(operand, probe)
    if theirs is None or ours is None:
        return 0, data.layouts[theirs].count if theirs else 1
    own, other = data.layouts[ours], data.layouts[theirs]
    sequence = own.sequence[spot.row]
    begin, end = other.offsets[sequence : sequence + 2].tolist()
    if end - begin != own.lengths[sequence] or operand in spot.node.op.reads_whole(spot.node):
        return begin, end
    row = begin + spot.row - int(own.offsets[sequence])
    return row, row + 1


def operands_note(node: Node, operands: list[tuple[Node, np.ndarray]]) -> str:
    parts = [f"{x[0]:g}" if n.options.get("literal") else f"`{n.describe()}` {described(x)}" for n, x in operands]
    return f"there, {node.op.name} is given " + " and ".join(dict.fromkeys(parts))


def described(values: np.ndarray) -> str:
    """All of a few values; of many, the range and those that NaN is made from."""
    if values.size == 1:
        return f"= {values.item():g}"
    if not values.size:
        return "with no values"
    if values.size <= _MOST_LISTED:
        return f"= ({' '.join(f'{x:g}' for x in values.flat)})"
    if values.min() == values.max():
        return f"with {values.size:,} values that are all {values.min():g}"
    kinds = {"inf": values == np.inf, "-inf": values == -np.inf, "0": values == 0}
    special = [f"{count:,} {'is' if count == 1 else 'are'} {x}" for x, found in kinds.items() if (count := found.sum())]
    extent = f"with {values.size:,} values from {values.min():g} to {values.max():g}"
    return f"{extent} ({', '.join(special)})" if special else extent
