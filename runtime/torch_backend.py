"""The torch back end: runs unscheduled primitives with torch's operators, and leaves gradients to autograd."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from brainc.lowering import primitives as p
from brainc.lowering.cut import is_lookup
from brainc.lowering.gradients import operand_gradients
from brainc.lowering.values import Graph, Value, in_order, substitute
from brainc.runtime.layout import Layouts
from brainc.runtime.torch_ops import evaluate


def _needed_inputs(value: Value) -> Sequence[Value]:
    return value.inputs[:1] if isinstance(value.op, p.Stated) and not value.op.binding else value.inputs


def _states_its_gradient(value: Value) -> bool:
    """Autograd would split a maximum's gradient among ties, and make NaN of a log-sum of minus infinities."""
    op = value.op
    if isinstance(op, p.Reduce | p.ReduceRows):
        return op.reduction in ("max", "min", "logsum")
    if isinstance(op, p.Convolution):
        return True  # autograd's own backward call would use TF32
    return op.binding if isinstance(op, p.Stated) else op == p.Map("logaddexp")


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
        self._backwards: dict[Value, tuple[Value, TorchProgram]] = {}

    def __call__(self, tensors: Mapping[str, Tensor], layouts: Layouts) -> dict[str, Tensor]:
        return self._run(tensors, layouts, {})

    def _run(self, tensors: Mapping[str, Tensor], layouts: Layouts, values: dict[Value, Tensor]) -> dict[str, Tensor]:
        for value in self._order:
            inputs = [values[x] for x in _needed_inputs(value)]
            if isinstance(value.op, p.Input):
                values[value] = tensors[value.op.name]
            elif _states_its_gradient(value) and any(x.requires_grad for x in inputs):
                values[value] = _Stated.apply(self, value, layouts, *inputs)
            elif self._sparse_gradients and is_lookup(value):
                values[value] = torch.nn.functional.embedding(inputs[1], inputs[0], sparse=True)
            else:
                values[value] = self.forward(value, inputs, layouts)
            for x in self._frees[value]:
                del values[x]
        return {name: values[value] for name, value in self.graph.items()}

    def forward(self, value: Value, inputs: Sequence[Tensor], layouts: Layouts) -> Tensor:
        return inputs[0] if isinstance(value.op, p.Stated) else evaluate(value, inputs, layouts, self.device)

    def backward(self, value: Value, dy: Tensor, saved: Sequence[Tensor], layouts: Layouts) -> list[Tensor | None]:
        if value not in self._backwards:
            seed = Value(p.Input("dy"), (), value.type)
            graph = {str(i): dx for i, dx in enumerate(operand_gradients(value, seed)) if dx is not None}
            known = (seed, value, *value.inputs)
            # The forward pass has found every layout, so a `Where` need not run again.
            steps = in_order(graph.values(), lambda v: () if v in known or isinstance(v.op, p.Rows) else v.inputs)
            layouts_only = {v: Value(v.op, (), v.type) for v in steps if isinstance(v.op, p.Rows)}
            graph = substitute(graph, layouts_only | {v: v for v in known})
            self._backwards[value] = seed, TorchProgram(graph, self.device, known)
        seed, program = self._backwards[value]
        results = program._run({}, layouts, dict(zip((seed, value, *value.inputs), (dy, *saved), strict=True)))
        return [results.get(str(i)) for i in range(len(value.inputs))]


class _Stated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: TorchProgram, value: Value, layouts: Layouts, *inputs: Tensor) -> Tensor:
        y = program.forward(value, inputs, layouts).detach()
        ctx.program, ctx.value, ctx.layouts = program, value, layouts
        ctx.save_for_backward(y, *inputs)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *ctx.program.backward(ctx.value, dy, ctx.saved_tensors, ctx.layouts)
