"""The torch back end: runs unscheduled primitives with torch's operators, and leaves gradients to autograd."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from brainc.lowering import primitives as p
from brainc.lowering.cut import is_lookup
from brainc.lowering.gradients import loop_gradients, operand_gradients
from brainc.lowering.loops import results_of
from brainc.lowering.values import Graph, Value, in_order, substitute
from brainc.runtime.layout import Layouts
from brainc.runtime.torch_loop import TorchLoop
from brainc.runtime.torch_ops import evaluate


def _needed_inputs(value: Value) -> Sequence[Value]:
    return value.inputs[:1] if isinstance(value.op, p.Stated) and not value.op.binding else value.inputs


def _states_its_gradient(value: Value) -> bool:
    """Autograd would split a maximum's gradient among ties, and make NaN of a log-sum of minus infinities."""
    op = value.op
    if isinstance(op, p.Reduce | p.ReduceRows):
        return op.reduction in ("max", "min", "logsum")
    if isinstance(op, p.Convolution | p.Loop):
        return True  # autograd would use TF32 for the one, and take a product for each step of the other
    return op.binding and len(value.inputs) > 1 if isinstance(op, p.Stated) else op == p.Map("logaddexp")


class TorchProgram:
    def __init__(
        self, graph: Graph, device: torch.device, given: Sequence[Value] = (), *, sparse_gradients: bool = False
    ) -> None:
        """`given` are values that the caller supplies beside the graph's inputs."""
        self.graph, self.device = graph, device
        self._sparse_gradients = sparse_gradients
        known = set(given)
        self._order = [
            v for v in in_order(graph.values(), lambda v: () if v in known else _needed_inputs(v)) if v not in known
        ]
        last_use = {x: value for value in self._order for x in _needed_inputs(value)}
        self._frees: dict[Value, list[Value]] = {value: [] for value in self._order}
        for x in last_use.keys() - set(graph.values()):
            self._frees[last_use[x]].append(x)
        self._stated = set(filter(_states_its_gradient, self._order))
        self._loops = {value: TorchLoop(value, device) for value in self._order if isinstance(value.op, p.Loop)}
        self._backwards: dict[tuple[object, ...], tuple[list[Value], TorchProgram]] = {}

    def __call__(self, tensors: Mapping[str, Tensor], layouts: Layouts) -> dict[str, Tensor]:
        return self._run(tensors, layouts, {})

    def _run(self, tensors: Mapping[str, Tensor], layouts: Layouts, values: dict[Value, Any]) -> dict[str, Tensor]:
        for value in self._order:
            inputs = [values[x] for x in _needed_inputs(value)]
            if isinstance(value.op, p.Input):
                values[value] = tensors[value.op.name]
            elif isinstance(value.op, p.Result):
                values[value] = inputs[0][value.op.number]
            elif self._sparse_gradients and is_lookup(value):
                values[value] = torch.nn.functional.embedding(inputs[1], inputs[0], sparse=True)
            else:
                stated = value in self._stated and torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
                results = (
                    _Stated.apply(self, value, layouts, *inputs) if stated else self.forward(value, inputs, layouts)
                )
                values[value] = results if value in self._loops else results[0]
            for x in self._frees[value]:
                del values[x]
        return {name: values[value] for name, value in self.graph.items()}

    def forward(self, value: Value, inputs: Sequence[Tensor], layouts: Layouts) -> Sequence[Tensor]:
        if value in self._loops:
            return self._loops[value](inputs, layouts)
        if isinstance(value.op, p.Stated):
            return [inputs[0].detach() if value.op.binding else inputs[0]]
        return [evaluate(value, inputs, layouts, self.device)]

    def backward(
        self,
        value: Value,
        dys: Sequence[Tensor | None],
        saved: Sequence[Tensor],
        wanted: Sequence[bool],
        layouts: Layouts,
    ) -> list[Tensor | None]:
        """`saved` holds the value's results, then its inputs."""
        key = value, *(dy is None for dy in dys), *wanted
        if key not in self._backwards:
            self._backwards[key] = self._backward_program(value, [dy is not None for dy in dys], wanted)
        known, program = self._backwards[key]
        tensors = [*(dy for dy in dys if dy is not None), *saved]
        results = program._run({}, layouts, dict(zip(known, tensors, strict=True)))
        return [results.get(str(i)) for i in range(len(value.inputs))]

    def _backward_program(
        self, value: Value, seeded: Sequence[bool], wanted: Sequence[bool]
    ) -> tuple[list[Value], TorchProgram]:
        results = results_of(value) if isinstance(value.op, p.Loop) else [value]
        seeds = {i: Value(p.Input(f"dy {i}"), (), y.type) for i, y in enumerate(results) if seeded[i]}
        if isinstance(value.op, p.Loop):
            sources = {x for x, needed in zip(value.inputs, wanted, strict=True) if needed}
            gradients = loop_gradients(value, results, seeds.items(), sources)
        else:
            gradients = operand_gradients(value, seeds[0])
        known = [*seeds.values(), *results, *value.inputs]
        graph = {str(i): dx for i, dx in enumerate(gradients) if dx is not None and wanted[i]}
        # The forward pass has found every layout, so a `Where` need not run again.
        steps = in_order(graph.values(), lambda v: () if v in known or isinstance(v.op, p.Rows) else v.inputs)
        layouts_only = {v: Value(v.op, (), v.type) for v in steps if isinstance(v.op, p.Rows)}
        return known, TorchProgram(substitute(graph, layouts_only | {v: v for v in known}), self.device, known)


class _Stated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: TorchProgram, value: Value, layouts: Layouts, *inputs: Tensor) -> tuple[Tensor, ...]:
        ys = [y.detach() for y in program.forward(value, inputs, layouts)]
        ctx.program, ctx.value, ctx.layouts = program, value, layouts
        ctx.save_for_backward(*ys, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(ys)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(dy is None for dy in dys):
            return (None,) * len(ctx.needs_input_grad)
        gradients = ctx.program.backward(ctx.value, dys, ctx.saved_tensors, ctx.needs_input_grad[3:], ctx.layouts)
        return None, None, None, *gradients
