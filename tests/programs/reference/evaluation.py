"""Walks a network's nodes, and hands each operation one sequence, one step of a cycle, or the minibatch."""

from functools import cache
from itertools import accumulate

import torch
from programs.reference import minibatches, older, pairs, samples, sequences, transcripts, windows
from programs.reference.samples import ranked, steps_of

from brainc.dsl.network.ordering import components, is_cycle
from brainc.dsl.network.types import PER_SEQUENCE

DELAYS = {"PastValue": 1, "FutureValue": -1}
_WITHIN_SAMPLES = samples.RULES | windows.RULES | older.WITHIN_SAMPLES
_OF_SEQUENCES = sequences.RULES | older.OF_SEQUENCES


def _typed(node, x, steps):
    """A result with the node's shape, from which only axes of size 1 may differ."""
    assert [n for n in x.shape[1:] if n != 1] == [n for n in node.type.shape if n != 1], (node, x.shape)
    return x.reshape(len(x), *node.type.shape).expand(steps, *node.type.shape)


class Evaluation:
    """The values of some nodes and of all that they need. One without a dynamic axis has one sequence of one step."""

    def __init__(self, outputs, given, count, *, training=False):
        """`given` holds the values of inputs and parameters by name, for `count` sequences."""
        self.values, self.running = {}, {}
        self._count, self._training = count, training
        self._lengths = {None: [1], PER_SEQUENCE: [1] * count}
        for part in components(outputs):
            if is_cycle(part):
                self._cycle(part)
                continue
            (node,) = part
            self.values[node] = given[node.name] if node.name in given else self._evaluate(node)
            self._lengths.setdefault(node.type.axis, [len(x) for x in self.values[node]])

    def _sequence(self, node, number):
        return self.values[node][number if node.type.axis else 0]

    def _samples(self, node):
        return torch.cat([torch.zeros(0, *node.type.shape, dtype=torch.float64), *self.values[node]])

    def _split(self, node, x):
        lengths = self._lengths[node.type.axis]
        return list(_typed(node, x, sum(lengths)).split(lengths)) if lengths else []

    def _evaluate(self, node):
        name, over = node.op.name, node.attrs.get("over")
        if name == "LearnableParameter":
            return [torch.full((1, *node.type.shape), node.attrs["value"], dtype=torch.float64)]
        if name == "EnvironmentInput":
            return [torch.full((1, 1), self._training, dtype=torch.float64)]
        if over == "across" or pairs.pairing_of(node):
            return [self._paired(node, number) for number in range(self._count)]
        if name in DELAYS:
            return [self._delayed(node, number) for number in range(self._count)]
        if name in ("PackedIndex", "ScatterPacked") or (name == "GatherPacked" and node.inputs[1].type.axis):
            return self._by_position(node)
        if name in transcripts.RULES:
            return self._split(node, transcripts.RULES[name](node, *(self.values[x] for x in node.inputs)).view(1, 1))
        if name == "LabelsToGraph":
            return self.values[node.inputs[0]]
        if name == "BatchNormalization":
            y, running = minibatches.batch_normalisation(node, *self._minibatch(node), training=self._training)
            self.running |= {state.name: x for state, x in zip(node.inputs[3:], running, strict=True)}
            return self._split(node, y)
        if over == "batch" or (name in minibatches.RULES and "over" in node.attrs and name != "ReduceElements"):
            y = minibatches.RULES[name](node, *self._minibatch(node))
            return self._split(node, y if node.type.axis else y[None])
        if over == "sequence" or name not in _WITHIN_SAMPLES:
            results = [_OF_SEQUENCES[name](node, *self._operands(node, number)) for number in range(self._count)]
            return [_typed(node, y, len(y)) for y in results]
        return [
            _typed(node, _WITHIN_SAMPLES[name](node, *self._operands(node, number)), steps)
            for number, steps in enumerate(self._lengths[node.type.axis])
        ]

    def _operands(self, node, number):
        return [self._sequence(x, number) for x in node.inputs]

    def _paired(self, node, number, step=None, at=None):
        """A node on pairs, or their reduction: for one sequence, or for one `step`, whose operands `at` gives."""
        pairing = pairs.pairing_of(node) or pairs.pairing_of(node.inputs[0])
        queries = range(self._lengths[pairing.queries][number]) if step is None else [step]
        i, j = listed = pairs.listed(pairing, queries, self._lengths[pairing.keys][number])
        if node.op.name == "Across":
            return self._sequence(node.inputs[0], number)[j]
        operands = self._operands(node, number) if step is None else [at(x, step) for x in node.inputs]
        if not pairs.pairing_of(node):
            return _typed(node, pairs.across(node, operands[0], listed, queries), len(queries))
        if step is None:
            operands = [
                x[i] if of.type.axis == pairing.queries else x for x, of in zip(operands, node.inputs, strict=True)
            ]
        return _typed(node, _WITHIN_SAMPLES[node.op.name](node, *operands), len(i))

    def _minibatch(self, node):
        """The operands' samples, with those repeated that stand for a sequence's. Weights stay as they are."""
        if node.op.name == "BatchNormalization" or not any(x.type.axis for x in node.inputs):
            return [self._samples(x) for x in node.inputs]
        columns = [[torch.zeros(0, *x.type.shape, dtype=torch.float64)] for x in node.inputs]
        for number in range(self._count):
            operands = self._operands(node, number)
            for column, x in zip(columns, operands, strict=True):
                column.append(x.expand(steps_of(*operands), *x.shape[1:]))
        return [torch.cat(column) for column in columns]

    def _by_position(self, node):
        """Positions count the samples of all sequences."""
        if node.op.name == "PackedIndex":
            layout, steps = node.inputs
            starts = accumulate(self._lengths[layout.type.axis], initial=0)
            return [x.detach() + start for x, start in zip(self.values[steps], starts, strict=False)]
        index, source = map(self._samples, node.inputs[-2:])
        if node.op.name == "GatherPacked":
            return self._split(node, source[index.long().flatten()])
        zeros = source.new_zeros(sum(self._lengths[node.type.axis]), *node.type.shape)
        return self._split(node, zeros.index_add(0, index.long().flatten(), source))

    def _initial(self, delay, number):
        if len(delay.inputs) == 1:
            return torch.full((1, *delay.type.shape), delay.attrs["defaultHiddenActivation"], dtype=torch.float64)
        return ranked(self._sequence(delay.inputs[1], number), len(delay.type.shape)).expand(1, *delay.type.shape)

    def _delayed(self, node, number):
        x, distance = self._sequence(node.inputs[0], number), DELAYS[node.op.name] * node.attrs["timeStep"]
        sources = [step - distance if 0 <= step - distance < len(x) else len(x) for step in range(len(x))]
        return torch.cat([x, self._initial(node, number)])[sources]

    def _cycle(self, cycle):
        found = [self._stepped(cycle, number) for number in range(self._count)]
        self.values |= {node: [each[node] for each in found] for node in cycle}

    def _stepped(self, cycle, number):
        """The values of a cycle's nodes for one sequence."""
        delay = next(node for node in cycle if node.op.name in DELAYS)
        steps = range(self._lengths[delay.type.axis][number])

        @cache
        def at(node, step):
            if pairs.pairing_of(node) or (node.attrs.get("over") == "across" and node in cycle):
                return self._paired(node, number, step, at)
            if node not in cycle:
                x = self._sequence(node, number)
                return x if node.type.axis in (None, PER_SEQUENCE) else x[step : step + 1]
            if node.op.name in DELAYS:
                source = step - DELAYS[node.op.name] * node.attrs["timeStep"]
                return at(node.inputs[0], source) if source in steps else self._initial(node, number)
            return _typed(node, _WITHIN_SAMPLES[node.op.name](node, *(at(x, step) for x in node.inputs)), 1)

        for step in steps[:: DELAYS[delay.op.name]]:  # in this order, no call goes back more than a step
            for node in cycle:
                at(node, step)
        empty = {node: torch.zeros(0, *node.type.shape, dtype=torch.float64) for node in cycle}
        return {node: torch.cat([empty[node], *(at(node, step) for step in steps)]) for node in cycle}
