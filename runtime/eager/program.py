"""The torch back end: runs unscheduled primitives with torch's operators, and leaves gradients to autograd."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error
from brainc.lowering.gradients import loop_gradients, operand_gradients
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Value, in_order, substitute
from brainc.lowering.loops.building import results_of, used_results
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.second_derivatives import part_without_second_derivative
from brainc.runtime.eager.algorithms.forms import run_algorithm
from brainc.runtime.eager.loop import TorchLoop
from brainc.runtime.eager.pooling import pool, pooling_of
from brainc.runtime.eager.primitives import evaluate
from brainc.runtime.layout import Layouts


def _states_its_gradient(value: Value) -> bool:
    """Autograd would split a maximum's gradient among ties, and make NaN of a log-sum of minus infinities.

    For a product it has two formulas, which differ at infinities, and a zero in any sample decides between them.
    """
    op = value.op
    if isinstance(op, p.Reduce | p.ReduceRows | p.ReducePairs):
        return op.reduction in ("max", "min", "logsum", "prod") and bool(op.differentiable_inputs(value))
    if isinstance(op, p.Convolution | p.Loop):
        return True  # autograd would use TF32 for the one, and take a product for each step of the other
    return op.binding and len(value.inputs) > 1 if isinstance(op, p.Stated) else op == p.Map("logaddexp")


def _is_lookup(value: Value) -> bool:
    """Whether a value picks whole rows of a parameter matrix, as an embedding does."""
    if not isinstance(value.op, p.Gather) or value.op.by_row:
        return False
    table = value.inputs[0]
    return isinstance(table.op, p.Input) and table.op.parameter and len(table.shape) == 2


def _operands(value: Value) -> Sequence[Value]:
    """The inputs that have to be computed for a value."""
    if pooling_of(value):
        return value.inputs[1:]
    if isinstance(value.op, p.Stated) and not _states_its_gradient(value):
        return value.inputs[:1]
    return value.inputs


class TorchProgram:
    """A graph as a function of tensors. It computes one value after another, and drops each after its last use."""

    def __init__(self, graph: Graph, device: torch.device, *, sparse_gradients: bool = False) -> None:
        self.graph, self.device, self._sparse_gradients = graph, device, sparse_gradients
        self._operands = {value: _operands(value) for value in in_order(graph.values(), _operands)}
        self._used_results = used_results(list(self._operands))
        self._reads = Counter(x for operands in self._operands.values() for x in operands)
        self._reads.update(graph.values())  # the caller reads each output
        self._loops: dict[tuple[Value, bool], TorchLoop] = {}
        self._backwards: dict[tuple[object, ...], TorchProgram] = {}

    def __call__(self, tensors: Mapping[str, Tensor], layouts: Layouts) -> dict[str, Tensor]:
        known: dict[Value, Any] = {}
        reads_left = dict(self._reads)
        for value, operands in self._operands.items():
            if isinstance(value.op, p.Input):
                known[value] = tensors[value.op.name]
            else:
                known[value] = self._compute(value, [known[x] for x in operands], layouts)
            for x in operands:
                reads_left[x] -= 1
                if reads_left[x] == 0:
                    del known[x]
        return {name: known[value] for name, value in self.graph.items()}

    def _compute(self, value: Value, operands: Sequence[Any], layouts: Layouts) -> Any:
        """A tensor; for a loop or an algorithm, a sequence of them."""
        op = value.op
        if rule := pooling_of(value):
            return pool(rule, operands[0])
        if _states_its_gradient(value):
            if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
                results = _Stated.apply(self, value, layouts, *operands)
            else:
                results = self.forward(value, operands, layouts, tracked=False)
            return results if isinstance(op, p.Loop) else results[0]
        if isinstance(op, p.Stated):
            return operands[0].detach() if op.binding else operands[0]
        if isinstance(op, p.Algorithm):
            return run_algorithm(value, operands, layouts)
        if isinstance(op, p.Result):
            return operands[0][op.number]
        if self._sparse_gradients and _is_lookup(value):
            table, index = operands
            return torch.nn.functional.embedding(index, table, sparse=True)
        return evaluate(value, operands, layouts, self.device)

    def forward(self, value: Value, inputs: Sequence[Tensor], layouts: Layouts, *, tracked: bool) -> Sequence[Any]:
        """The results of a value that states its gradient. If autograd tracks a loop, it saves all of them."""
        if not isinstance(value.op, p.Loop):
            return [inputs[0] if isinstance(value.op, p.Stated) else evaluate(value, inputs, layouts, self.device)]
        if (value, tracked) not in self._loops:
            used = range(len(value.op.results)) if tracked else self._used_results[value]
            self._loops[value, tracked] = TorchLoop(value, used, self.device, partial(TorchProgram, device=self.device))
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


class _Stated(torch.autograd.Function):
    """Gives autograd the compiler's own gradient of one value."""

    @staticmethod
    def forward(ctx: Any, program: TorchProgram, value: Value, layouts: Layouts, *inputs: Tensor) -> tuple[Tensor, ...]:
        ys = [y.detach() for y in program.forward(value, inputs, layouts, tracked=True)]
        ctx.program, ctx.value, ctx.layouts = program, value, layouts
        ctx.save_for_backward(*ys, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(ys)

    @staticmethod
    def backward(ctx: Any, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        # Torch's own `once_differentiable` would let a gradient penalty through, with its term silently missing.
        if torch.is_grad_enabled() and part_without_second_derivative(ctx.value):
            raise error(
                "this network gives first derivatives only", help="differentiate it without `create_graph=True`"
            )
        if all(dy is None for dy in dys):
            return (None,) * len(ctx.needs_input_grad)
        gradients = ctx.program.backward(ctx.value, dys, ctx.saved_tensors, ctx.needs_input_grad[3:], ctx.layouts)
        return None, None, None, *gradients
