"""Cuts a differentiated graph into a forward and a backward plan, for autograd."""

from __future__ import annotations

from collections.abc import Callable, Collection

from brainc.lowering.gradients import differentiate, named_gradient
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Origin, Value, in_order, substitute
from brainc.lowering.loops.building import results_of
from brainc.lowering.passes.simplify import is_zeros
from brainc.lowering.schedule.anchors import choose_anchors
from brainc.lowering.schedule.steps import Plan


def seed_name(output: str) -> str:
    return f"gradient of {output}"


class AutogradPlans:
    """A forward plan, and a backward plan for each set of outputs that have gradients.

    The backward pass recomputes from the forward pass's anchors, so only those that it reads are saved.
    """

    def __init__(self, outputs: Graph, wanted: Graph, schedule: Callable[..., Plan], *, sparse_gradients: bool) -> None:
        self._outputs, self._wanted = outputs, wanted
        self._scheduler, self._sparse_gradients = schedule, sparse_gradients
        self._seeds = {
            name: Value(p.Input(seed_name(name)), (), y.type, Origin(name, gradient=True))
            for name, y in outputs.items()
        }
        gradients = self._gradients(outputs)
        reached = set(in_order(gradients.values()))
        self.differentiable = tuple(name for name, seed in self._seeds.items() if seed in reached)
        # The backward plan is made first, with an input in place of each forward value that could be saved.
        anchors = choose_anchors([*outputs.values(), *gradients.values()])
        forward = in_order(outputs.values())
        kept = [v for v in forward if v in anchors and not isinstance(v.op, p.Input | p.Constant | p.SeveralResults)]
        self._loops = {v: results_of(v) for v in forward if isinstance(v.op, p.SeveralResults)}
        kept = [v for v in kept if not p.is_on_pairs(v)]  # those are computed again
        kept = [v for v in kept if not isinstance(v.op, p.Result)] + [y for ys in self._loops.values() for y in ys]
        self._stand_ins = {v: Value(p.Input(f"saved {i}"), (), v.type, v.origin) for i, v in enumerate(kept)}
        self._backward = {self.differentiable: self._schedule(gradients)}
        # The forward plan then also gives those that it did read.
        read = self._backward[self.differentiable].inputs
        saved = {f"saved {i}": value for i, value in enumerate(kept) if f"saved {i}" in read}
        self.saved = [name for name in read if name not in map(seed_name, outputs)]  # inputs among them
        self.forward = schedule({**outputs, **saved}, private=saved)

    def backward(self, seeded: tuple[str, ...]) -> Plan:
        """The plan for when these outputs have gradients. A sparse gradient comes in parts: see `part_name`."""
        if seeded not in self._backward:
            self._backward[seeded] = self._schedule(self._gradients(seeded))
        return self._backward[seeded]

    def _schedule(self, gradients: Graph) -> Plan:
        results = {  # a loop's gradient makes values of its own for the loop's results
            v: self._stand_ins[self._loops[v.inputs[0]][v.op.number]]
            for v in in_order(gradients.values())
            if isinstance(v.op, p.Result) and v.inputs[0] in self._loops
        }
        return self._scheduler(substitute(gradients, self._stand_ins | results))

    def _gradients(self, seeded: Collection[str]) -> dict[str, Value]:
        seeds = [(self._outputs[name], self._seeds[name]) for name in seeded]
        results = {}
        for name, gradient in differentiate(seeds, self._wanted).items():
            if gradient is None:
                continue
            wanted = self._wanted[name]
            scatters = _row_updates(gradient) if self._sparse_gradients and wanted.axis is None else []
            for i, scatter in enumerate(scatters):
                rows, slots = scatter.inputs[1:]
                results[part_name(name, i, "values")] = b.spread(rows, slots.axis)
                results[part_name(name, i, "indices")] = slots
            if not scatters:
                results[name] = named_gradient(gradient, wanted)
        return results


def part_name(name: str, number: int, part: str) -> str:
    return f"{part} {number} of {name}"


def _row_updates(gradient: Value) -> list[Value]:
    """The scatters of rows that a matrix's gradient is the sum of; none if it has any other term."""
    terms = in_order([gradient], lambda v: v.inputs if v.op == p.Map("add") else ())
    terms = [term for term in terms if term.op != p.Map("add")]
    by_rows = all(isinstance(t.op, p.Scatter) and not t.op.by_row and is_zeros(t.inputs[0]) for t in terms)
    return terms if by_rows and len(gradient.shape) == 2 else []
