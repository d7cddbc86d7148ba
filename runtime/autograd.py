"""A graph as a function that torch's autograd can differentiate, on either back end."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from brainc.lowering.lower import Lowering
from brainc.lowering.schedule.autograd_plans import Cut, part_name, seed_name
from brainc.runtime.backends import Backend, PlanFunction
from brainc.runtime.eager.program import TorchProgram, refuse_second_derivatives
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Tensors


class Differentiable:
    """Builds a plan, or a pair of them, for each set of inputs that needs gradients."""

    def __init__(self, backend: Backend, lowering: Lowering, *, sparse_gradients: bool) -> None:
        self.backend, self.lowering, self.sparse_gradients = backend, lowering, sparse_gradients
        self._torch = None
        if backend.name == "torch":
            self._torch = TorchProgram(lowering.outputs, backend.device, sparse_gradients=sparse_gradients)
        self._forward_only: dict[bool, PlanFunction] = {}
        self._pairs: dict[tuple[bool, tuple[str, ...]], _Pair] = {}

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        if self._torch:
            return _unshared(self._torch(tensors, layouts), tensors)
        deterministic = torch.are_deterministic_algorithms_enabled()
        wanted = (
            tuple(name for name in self.lowering.sources if tensors[name].requires_grad)
            if torch.is_grad_enabled()
            else ()
        )
        if not wanted:
            if deterministic not in self._forward_only:
                plan = self.backend.schedule(self.lowering.outputs)
                self._forward_only[deterministic] = PlanFunction(self.backend, plan)
            with torch.no_grad() if torch.is_grad_enabled() else nullcontext():
                return self._forward_only[deterministic](tensors, layouts)
        if (deterministic, wanted) not in self._pairs:
            self._pairs[deterministic, wanted] = _Pair(self, wanted, deterministic)
        results = _Apply.apply(
            self._pairs[deterministic, wanted], tensors, layouts, *(tensors[name] for name in wanted)
        )
        return dict(zip(self.lowering.outputs, results, strict=True))

    def forget_parameters(self) -> None:
        for function in (*self._forward_only.values(), *(f for pair in self._pairs.values() for f in pair.functions())):
            function.executor.forget_parameters()


def _unshared(results: dict[str, Tensor], tensors: Tensors) -> dict[str, Tensor]:
    """Torch's views may make a result share memory with an input or another result, and callers change results."""
    taken = {tensor.untyped_storage().data_ptr() for tensor in tensors.values()}
    for name, tensor in results.items():
        if tensor.untyped_storage().data_ptr() in taken or not tensor.is_contiguous():
            results[name] = tensor = tensor.clone(memory_format=torch.contiguous_format)
        taken.add(tensor.untyped_storage().data_ptr())
    return results


class _Pair:
    def __init__(self, owner: Differentiable, wanted: tuple[str, ...], deterministic: bool) -> None:
        self.owner, self.wanted = owner, {name: owner.lowering.sources[name] for name in wanted}
        self.outputs = list(owner.lowering.outputs)
        self.cut = Cut(
            owner.lowering.outputs,
            self.wanted,
            partial(owner.backend.schedule, deterministic=deterministic),
            sparse_gradients=owner.sparse_gradients,
        )
        self.forward = PlanFunction(owner.backend, self.cut.forward)
        self._backward: dict[tuple[str, ...], PlanFunction] = {}

    def backward(self, seeded: tuple[str, ...]) -> PlanFunction:
        if seeded not in self._backward:
            self._backward[seeded] = PlanFunction(self.owner.backend, self.cut.backward(seeded), prefix="b")
        return self._backward[seeded]

    def functions(self) -> list[PlanFunction]:
        return [self.forward, *self._backward.values()]

    def gradient(self, name: str, results: Tensors) -> Tensor | None:
        if name in results or part_name(name, 0, "indices") not in results:
            return results.get(name)
        shape = self.wanted[name].shape
        parts = [i for i in range(len(results)) if part_name(name, i, "indices") in results]
        indices = torch.cat([results[part_name(name, i, "indices")].flatten() for i in parts])
        values = torch.cat([results[part_name(name, i, "values")].view(-1, shape[1]) for i in parts])
        return torch.sparse_coo_tensor(indices[None], values, shape, check_invariants=False)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pair: _Pair, tensors: Tensors, layouts: Layouts, *wanted: Tensor) -> tuple[Tensor, ...]:
        results = pair.forward(tensors, layouts)
        outputs = {name: results[name].detach() for name in pair.outputs}  # autograd forbids changing a view in place
        ctx.pair, ctx.layouts = pair, layouts
        ctx.save_for_backward(*(tensors[name] if name in tensors else results[name] for name in pair.cut.saved))
        ctx.mark_non_differentiable(*(y for name, y in outputs.items() if name not in pair.cut.differentiable))
        ctx.set_materialize_grads(False)
        return tuple(outputs.values())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        pair: _Pair = ctx.pair
        given = {name: dy for name, dy in zip(pair.outputs, gradients, strict=True) if dy is not None}
        seeded = tuple(name for name in pair.cut.differentiable if name in given)
        tensors = dict(zip(pair.cut.saved, ctx.saved_tensors, strict=True))
        results = pair.backward(seeded)(tensors | {seed_name(name): given[name] for name in seeded}, ctx.layouts)
        pair.owner.forget_parameters()  # an update usually follows, perhaps in a way that torch does not count
        return None, None, None, *(pair.gradient(name, results) for name in pair.wanted)
