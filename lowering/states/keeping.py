"""The pass that turns a loop over a matrix state, with all that reads the state, into one `MatrixLoop`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Shape, Value, in_order, label, with_inputs
from brainc.lowering.ir.primitives.blocks import BlockStep, MatrixLoop
from brainc.lowering.loops.building import results_of
from brainc.lowering.states.blocks import LARGEST_BLOCK, BlockWriter, Cut, lanes_for
from brainc.lowering.states.chunks import chunk_of
from brainc.lowering.states.dimensions import Names, Unsuited, name_dimensions
from brainc.lowering.states.readers import Readers, has_matrix_state

MOST_COPIES = 16
SMALL_BLOCK, MOST_SMALL_BLOCKS = 32, 16  # many of so few elements would leave most lanes idle, and save little


def keep_states_inside(graph: Graph, vector_bytes: int) -> Graph:
    """For a CPU with vectors of that size, or with 0 for a GPU.

    It comes before differentiation. What an earlier call has made for a gradient is shared with what this one makes.
    """
    values = in_order(graph.values())
    if not (loops := list(filter(has_matrix_state, values))):
        return graph
    users: dict[Value, list[Value]] = defaultdict(list)
    for value in values:
        for x in value.inputs:
            users[x].append(value)
    # An axis remembers its `Where` as that was first built, so nothing before one can be replaced.
    before_wheres = set(in_order(value for value in values if isinstance(value.op, p.Compact)))
    roots, replaced = set(graph.values()), dict[Value, Value]()

    def inputs_of(value: Value) -> Sequence[Value]:
        return [replaced[value]] if value in replaced else value.inputs

    for loop in (loop for loop in loops if loop not in before_wheres):
        with suppress(Unsuited):
            found = _replacements(loop, Readers(loop, users, roots), vector_bytes)
            if loop not in in_order(found.values(), inputs_of):  # as it is where two loops each wait for the other
                replaced |= found
    if not replaced:
        return graph
    new: dict[Value, Value] = {}
    known: dict[object, Value] = {}
    for value in in_order(graph.values(), inputs_of):
        inputs = tuple(new[x] for x in inputs_of(value))
        made = inputs[0] if value in replaced else with_inputs(value, inputs)
        new[value] = known.setdefault((made.op, made.inputs, made.type), made)
    return {name: new[value] for name, value in graph.items()}


def _replacements(loop: Value, readers: Readers, vector_bytes: int) -> dict[Value, Value]:
    """For each value that is read from the state."""
    if any(x.axis == readers.axis for x in readers.initials.values()) or not readers.inside.issuperset(readers.news):
        raise Unsuited
    # Where several queries read one state, each gets a copy of it.
    widest = max([readers.matrix, *sorted(readers.inside, key=lambda x: x.serial)], key=lambda x: x.type.size)
    if widest.type.size > MOST_COPIES * readers.matrix.type.size:
        raise Unsuited
    names = name_dimensions(widest, readers.inside, zip(readers.states, readers.news, strict=True))
    for cut in _cuts(readers, widest.shape, names, vector_bytes // readers.matrix.dtype.bytes):
        with suppress(Unsuited):
            return _in_blocks(loop, readers, names, cut, for_gpu=not vector_bytes)
    raise Unsuited


def _summed(value: Value, names: Mapping[Value, Names]) -> Names:
    """The dimensions of the state that a value adds up."""
    return tuple(set(names[value.inputs[0]]) - {None, *names[value]}) if p.is_sum(value) else ()


def _cuts(readers: Readers, shape: Shape, names: Mapping[Value, Names], vector_lanes: int) -> Iterator[Cut]:
    """The best first. A sum that the step itself goes on with must lie within a block."""
    used = {*readers.news, *(x for value in readers.inside for x in value.inputs)}
    summed = {name for value in readers.inside for name in _summed(value, names)}
    whole = {name for value in readers.inside & used for name in _summed(value, names)}
    pairs = permutations((name for name in reversed(names[readers.matrix]) if name is not None), 2)
    for deep, wide in sorted(pairs, key=lambda pair: (pair[0] not in whole, pair[0] not in summed, -shape[pair[1]])):
        lanes = shape[wide] if wide in whole else lanes_for(shape[wide], shape[deep], vector_lanes)
        size = shape[deep] * lanes
        is_dust = size < SMALL_BLOCK and math.prod(shape) > MOST_SMALL_BLOCKS * size
        if whole <= {deep, wide} and size <= LARGEST_BLOCK and not is_dust:
            yield Cut(shape, deep, wide, lanes)


def _in_blocks(
    loop: Value, readers: Readers, names: Mapping[Value, Names], cut: Cut, *, for_gpu: bool
) -> dict[Value, Value]:
    writer, states = BlockWriter(cut, readers.axis, names, readers.states, for_gpu), readers.states
    if any(y not in names or cut.in_block(names[y]) == cut.block for y in readers.reads.values()):
        raise Unsuited
    previous, news, outputs = (
        tuple(writer.value(x, names[x]) for x in values) for values in (states, readers.news, readers.reads.values())
    )
    step = BlockStep(previous, tuple(writer.operands), news, outputs)
    changing = {x for x, outer in writer.operands.items() if outer.axis == readers.axis}
    chunk = chunk_of(step, changing) if for_gpu else None
    op = MatrixLoop(cut.parts, cut.block, readers.delay < 0, readers.axis, step, chunk)
    first = [_first(x, state, names[state], cut) for x, state in zip(readers.initials.values(), states, strict=True)]
    inputs = (*first, *writer.operands.values(), loop.inputs[-1])
    results = results_of(Value(op, inputs, op.result_types[0], loop.origin))

    found = {}
    for (read, y), result in zip(readers.reads.items(), results, strict=False):
        result.origin = read.origin
        found[read] = cut.from_blocks(result, names[y], _summed(y, names), read.shape)
    for read, number in readers.lasts.items():
        last = cut.from_blocks(results[len(outputs) + number], names[states[number]], (), read.shape)
        found[read] = b.where(b.gt(b.lengths(readers.axis), 0), last, 0)
    return {read: label(value, read.origin) for read, value in found.items()}


def _first(initial: Value, state: Value, names: Names, cut: Cut) -> Value:
    """It is stretched to a block, but not over the blocks that share it."""
    initial = b.with_rank(initial, len(names))
    own = tuple(name if size > 1 else None for name, size in zip(names, initial.shape, strict=True))
    blocks = cut.to_blocks(initial, own)
    return label(b.broadcast(blocks, (*blocks.shape[:-2], *cut.in_block(names))), state.origin)
