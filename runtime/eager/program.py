"""The torch back end: runs unscheduled primitives with torch's operators, and leaves gradients to autograd."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error
from brainc.lowering.gradients import loop_gradients, operand_gradients
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Value, in_order, substitute
from brainc.lowering.ir.indices import VIEWS
from brainc.lowering.loops.building import results_of, used_results
from brainc.lowering.passes.simplify import simplify
from brainc.runtime.eager.calls import Calls
from brainc.runtime.eager.loop import TorchLoop
from brainc.runtime.eager.pooling import pool, pooling_of
from brainc.runtime.eager.primitives import evaluate
from brainc.runtime.layout import Layouts

Function = Callable[..., Any]


def _states_its_gradient(value: Value) -> bool:
    """Autograd would split a maximum's gradient among ties, and make NaN of a log-sum of minus infinities.

    For a product it has two formulas, which differ at infinities, and a zero in any sample decides between them.
    """
    op = value.op
    if isinstance(op, p.Reduce | p.ReduceRows):
        return op.reduction in ("max", "min", "logsum", "prod")
    if isinstance(op, p.Convolution | p.Loop):
        return True  # autograd would use TF32 for the one, and take a product for each step of the other
    return op.binding and len(value.inputs) > 1 if isinstance(op, p.Stated) else op == p.Map("logaddexp")


def _is_lookup(value: Value) -> bool:
    """Whether a value picks whole rows of a parameter matrix, as an embedding does."""
    if not isinstance(value.op, p.Gather) or value.op.by_row:
        return False
    table = value.inputs[0]
    return isinstance(table.op, p.Input) and table.op.parameter and len(table.shape) == 2


def _viewed(value: Value) -> Sequence[Value]:
    return value.inputs[:1] if isinstance(value.op, (*VIEWS, p.Spread, p.Stated)) else ()


class TorchProgram:
    def __init__(self, graph: Graph, device: torch.device, *, sparse_gradients: bool = False) -> None:
        self.graph, self.device = graph, device
        self._sparse_gradients, self._direct = sparse_gradients, Calls(graph.values())
        self._backwards: dict[tuple[object, ...], TorchProgram] = {}
        self._results = set(in_order(graph.values(), _viewed))  # callers may change these in place
        self._loops: dict[tuple[Value, bool], TorchLoop] = {}
        code: dict[Value, tuple[Function, Sequence[Value]]] = {}

        def needs(value: Value) -> Sequence[Value]:
            if not isinstance(value.op, p.Input):
                code[value] = self._compile(value)
            return code[value][1] if value in code else ()

        order = in_order(graph.values(), needs)
        self._used = used_results(order)
        slots = {value: i for i, value in enumerate(order)}
        self._inputs = [(slots[value], value.op.name) for value in order if isinstance(value.op, p.Input)]
        self._outputs = [(name, slots[value]) for name, value in graph.items()]
        self._lines = [(slots[v], code[v][0], [slots[x] for x in code[v][1]], list[int]()) for v in order if v in code]
        kept = {slot for _, slot in self._outputs}
        for slot, frees in {slot: line[3] for line in self._lines for slot in line[2] if slot not in kept}.items():
            frees.append(slot)
        self._size = len(order)

    def _compile(self, value: Value) -> tuple[Function, Sequence[Value]]:
        """A function of the layouts and of some values, and those values."""
        op, inputs, device = value.op, value.inputs, self.device
        if rule := pooling_of(value):
            return (lambda _, x: pool(rule, x)), inputs[1:]
        if _states_its_gradient(value):
            return partial(self._stated, value), inputs
        if isinstance(op, p.Stated):
            return (lambda _, x: x.detach() if op.binding else x), inputs[:1]
        if isinstance(op, p.Result):
            return (lambda _, results: results[op.number]), inputs
        if isinstance(op, p.Constant):
            with torch.inference_mode(False):
                constant = evaluate(value, (), Layouts({}, 0), device)
            return (lambda _: constant.clone()) if value in self._results else (lambda _: constant), ()
        if self._sparse_gradients and _is_lookup(value):
            return (lambda _, table, index: torch.nn.functional.embedding(index, table, sparse=True)), inputs
        if call := self._direct.find(value):
            function = call.function
            return (lambda _, *tensors: function(*tensors)), call.inputs
        return (lambda layouts, *tensors: evaluate(value, tensors, layouts, device)), inputs

    def __call__(self, tensors: Mapping[str, Tensor], layouts: Layouts) -> dict[str, Tensor]:
        slots: list[Any] = [None] * self._size
        for slot, name in self._inputs:
            slots[slot] = tensors[name]
        for slot, function, operands, frees in self._lines:
            slots[slot] = function(layouts, *[slots[i] for i in operands])
            for i in frees:
                slots[i] = None
        return {name: slots[slot] for name, slot in self._outputs}

    def _stated(self, value: Value, layouts: Layouts, *inputs: Tensor) -> Any:
        tracked = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        results = (
            _Stated.apply(self, value, layouts, *inputs) if tracked else self.forward(value, inputs, layouts, False)
        )
        return results if isinstance(value.op, p.Loop) else results[0]

    def forward(self, value: Value, inputs: Sequence[Tensor], layouts: Layouts, tracked: bool) -> Sequence[Any]:
        if not isinstance(value.op, p.Loop):
            return [inputs[0] if isinstance(value.op, p.Stated) else evaluate(value, inputs, layouts, self.device)]
        if (value, tracked) not in self._loops:
            used = range(len(value.op.results)) if tracked else self._used[value]
            self._loops[value, tracked] = TorchLoop(value, used, self.device)
        return self._loops[value, tracked](inputs, layouts)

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
        tensors = [*(dy for dy in dys if dy is not None), *saved]
        results = self._backwards[key]({str(i): tensor for i, tensor in enumerate(tensors)}, layouts)
        return [results.get(str(i)) for i in range(len(value.inputs))]

    def _backward_program(self, value: Value, seeded: Sequence[bool], wanted: Sequence[bool]) -> TorchProgram:
        results = results_of(value) if isinstance(value.op, p.Loop) else [value]
        seeds = {i: Value(p.Input(f"dy {i}"), (), y.type) for i, y in enumerate(results) if seeded[i]}
        if isinstance(value.op, p.Loop):
            sources = {x for x, needed in zip(value.inputs, wanted, strict=True) if needed}
            gradients = loop_gradients(value, results, seeds.items(), sources)
        else:
            gradients = operand_gradients(value, seeds[0])
        known = [*seeds.values(), *results, *value.inputs]
        graph = {str(i): dx for i, dx in enumerate(gradients) if dx is not None and wanted[i]}
        leaves = {value: Value(p.Input(str(i)), (), value.type) for i, value in enumerate(known)}
        # The forward pass has found every layout, so a `Where` need not run again.
        steps = in_order(graph.values(), lambda v: () if v in leaves or isinstance(v.op, p.Rows) else v.inputs)
        leaves |= {v: Value(v.op, (), v.type) for v in steps if isinstance(v.op, p.Rows)}
        return TorchProgram(simplify(substitute(graph, leaves)), self.device)


def refuse_second_derivatives() -> None:
    """Torch's own `once_differentiable` lets a gradient penalty through, with its term silently missing."""
    if torch.is_grad_enabled():
        raise error("this network gives first derivatives only", help="differentiate it without `create_graph=True`")


class _Stated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: TorchProgram, value: Value, layouts: Layouts, *inputs: Tensor) -> tuple[Tensor, ...]:
        ys = [y.detach() for y in program.forward(value, inputs, layouts, True)]
        ctx.program, ctx.value, ctx.layouts = program, value, layouts
        ctx.save_for_backward(*ys, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(ys)

    @staticmethod
    def backward(ctx: Any, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        if all(dy is None for dy in dys):
            return (None,) * len(ctx.needs_input_grad)
        gradients = ctx.program.backward(ctx.value, dys, ctx.saved_tensors, ctx.needs_input_grad[3:], ctx.layouts)
        return None, None, None, *gradients
