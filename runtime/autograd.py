"""A graph as a function that torch's autograd can differentiate, on any back end."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error
from brainc.lowering.ir.graph import Graph
from brainc.lowering.schedule.autograd_plans import Cut, part_name, seed_name
from brainc.lowering.second_derivatives import gradient_graph, without_second_derivative
from brainc.runtime.backends import Backend, PlanFunction
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Tensors
from brainc.runtime.torch_modes import is_traced, keeps_graph, without_autocast


class Differentiable:
    """Builds a plan, or a pair of them, for each set of `sources` that needs gradients.

    While torch traces or transforms a call, kernels cannot take part in it. The torch back end then runs it if
    `torch_when_traced`, and otherwise it is refused.
    """

    def __init__(
        self,
        backend: Backend,
        outputs: Graph,
        sources: Graph,
        *,
        sparse_gradients: bool = False,
        torch_when_traced: bool = False,
    ) -> None:
        self.backend, self.outputs, self.sources = backend, outputs, sources
        self.sparse_gradients, self.torch_when_traced = sparse_gradients, torch_when_traced
        self._forward_only: dict[bool, PlanFunction] = {}  # by whether it is deterministic
        self._pairs: dict[tuple[bool, tuple[str, ...]], _Pair] = {}

    @cached_property
    def _torch(self) -> TorchProgram:
        return TorchProgram(self.outputs, self.backend.device, sparse_gradients=self.sparse_gradients)

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        if is_traced(tensors.values()):
            return self._traced(tensors, layouts)
        if self.backend.name == "torch":
            return _unshared(self._torch(tensors, layouts), tensors)
        deterministic = torch.are_deterministic_algorithms_enabled()
        wanted = [name for name in self.sources if tensors[name].requires_grad] if torch.is_grad_enabled() else None
        if not wanted:
            if (function := self._forward_only.get(deterministic)) is None:
                function = PlanFunction(self.backend, self.backend.schedule(self.outputs))
                self._forward_only[deterministic] = function
            return without_autocast(function, tensors, layouts)
        if (pair := self._pairs.get(key := (deterministic, tuple(wanted)))) is None:
            pair = self._pairs[key] = _Pair(self, wanted, deterministic)
        results = _Apply.apply(pair, tensors, layouts, *[tensors[name] for name in wanted])
        return dict(zip(self.outputs, results, strict=True))

    def _traced(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        if self.backend.name != "torch" and not self.torch_when_traced:
            raise error(
                f"torch is tracing or transforming this call, and cannot follow the {self.backend.name} back end",
                help='compile the network with `backend="auto"` or `backend="torch"`',
            )
        results = self._torch(tensors, layouts)
        return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in results.items()}

    def forget_parameters(self) -> None:
        """Only the triton back end keeps values that are computed from them."""
        if self.backend.name == "triton":
            for function in self._forward_only.values():
                function.executor.forget_parameters()
            for pair in self._pairs.values():
                pair.forget_parameters()


def _unshared(results: dict[str, Tensor], tensors: Tensors) -> dict[str, Tensor]:
    """Torch's views may make a result share memory with an input or another result, and callers change results."""
    taken = {tensor.untyped_storage().data_ptr() for tensor in tensors.values()}
    for name, tensor in results.items():
        if tensor.untyped_storage().data_ptr() in taken or not tensor.is_contiguous():
            results[name] = tensor = tensor.clone(memory_format=torch.contiguous_format)
        taken.add(tensor.untyped_storage().data_ptr())
    return results


class _Pair:
    """A forward plan, and a backward plan for each set of outputs that is given gradients, its seeds."""

    def __init__(self, owner: Differentiable, wanted: list[str], deterministic: bool) -> None:
        self.owner, self.wanted = owner, {name: owner.sources[name] for name in wanted}
        schedule = partial(owner.backend.schedule, deterministic=deterministic)
        self.cut = Cut(owner.outputs, self.wanted, schedule, sparse_gradients=owner.sparse_gradients)
        self.forward = PlanFunction(owner.backend, self.cut.forward)
        self._backward: dict[tuple[str, ...], PlanFunction] = {}
        self._differentiable: dict[tuple[str, ...], tuple[Differentiable, dict[str, str]]] = {}

    def gradients(self, saved: dict[str, Tensor], seeds: Tensors, layouts: Layouts) -> list[Tensor | None]:
        """Those of the `wanted` sources, from what the forward plan has saved."""
        if (function := self._backward.get(seeded := tuple(seeds))) is None:
            function = self._backward[seeded] = PlanFunction(self.owner.backend, self.cut.backward(seeded), prefix="b")
        for name, seed in seeds.items():
            saved[seed_name(name)] = seed
        results = without_autocast(function, saved, layouts)
        return [results[name] if name in results else self._sparse(name, results) for name in self.wanted]

    def _sparse(self, name: str, results: Tensors) -> Tensor | None:
        parts = [i for i in range(len(results)) if part_name(name, i, "indices") in results]
        if not parts:
            return None
        shape = self.wanted[name].shape
        indices = torch.cat([results[part_name(name, i, "indices")].flatten() for i in parts])
        values = torch.cat([results[part_name(name, i, "values")].view(-1, shape[1]) for i in parts])
        return torch.sparse_coo_tensor(indices[None], values, shape, check_invariants=False)

    def differentiable_gradients(self, inputs: Tensors, seeds: Tensors, layouts: Layouts) -> list[Tensor | None]:
        """The same, computed again from the forward plan's inputs, so that autograd can go back through them."""
        owner, seeded = self.owner, tuple(seeds)
        outputs = {name: owner.outputs[name] for name in seeded}
        if torch.is_grad_enabled() and (value := without_second_derivative(outputs, self.wanted)):
            where = f", because of `{value.origin.node}`" if value.origin else ""
            raise error(
                f"this network gives first derivatives only{where}",
                value.origin.span if value.origin else None,
                help="differentiate it without `create_graph=True`",
            )
        if seeded not in self._differentiable:
            graph = gradient_graph(outputs, self.wanted, seed_name, taken=inputs.keys())
            sources = {**owner.sources, **graph.seeds}
            function = Differentiable(
                owner.backend, graph.gradients, sources, torch_when_traced=owner.torch_when_traced
            )
            self._differentiable[seeded] = function, graph.names
        function, names = self._differentiable[seeded]
        results = function({**inputs, **{seed_name(name): seed for name, seed in seeds.items()}}, layouts)
        gradients = {source: results[name] for source, name in names.items()}
        if owner.sparse_gradients:
            in_parts = self.cut.backward(seeded).outputs
            gradients |= {n: x.to_sparse(1) for n, x in gradients.items() if part_name(n, 0, "indices") in in_parts}
        return [gradients.get(name) for name in self.wanted]

    def forget_parameters(self) -> None:
        for function in (self.forward, *self._backward.values()):
            function.executor.forget_parameters()
        for differentiable, _ in self._differentiable.values():
            differentiable.forget_parameters()


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pair: _Pair, tensors: Tensors, layouts: Layouts, *wanted: Tensor) -> tuple[Tensor, ...]:
        results, cut = without_autocast(pair.forward, tensors, layouts), pair.cut
        outputs = {name: results[name].detach() for name in pair.owner.outputs}  # a view could not be changed in place
        ctx.save_for_backward(*[tensors[name] if name in tensors else results[name] for name in cut.saved])
        # Only second derivatives read the other inputs. Saving those would forbid changes that first ones allow.
        ctx.others = {name: (x, _version(x)) for name, x in tensors.items() if name not in cut.saved}
        ctx.pair, ctx.layouts, ctx.saved_inputs = pair, layouts, tensors.keys() - ctx.others
        if len(cut.differentiable) < len(outputs):
            ctx.mark_non_differentiable(*[y for name, y in outputs.items() if name not in cut.differentiable])
        ctx.set_materialize_grads(False)
        return tuple(outputs.values())

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        pair: _Pair = ctx.pair
        seeds = {name: dy for name, dy in zip(pair.owner.outputs, given, strict=True) if dy is not None}
        saved = dict(zip(pair.cut.saved, ctx.saved_tensors, strict=True))
        if torch.is_grad_enabled() or is_traced(seeds.values()):
            inputs = {name: saved[name] for name in ctx.saved_inputs} | _unchanged(ctx.others)
            gradients = pair.differentiable_gradients(inputs, seeds, ctx.layouts)
        else:
            gradients = pair.gradients(saved, seeds, ctx.layouts)
        if not keeps_graph():
            ctx.others = {}
        pair.owner.forget_parameters()  # an update usually follows, perhaps in a way that torch does not count
        return None, None, None, *gradients


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _unchanged(tensors: dict[str, tuple[Tensor, int]]) -> dict[str, Tensor]:
    for name, (tensor, version) in tensors.items():
        if _version(tensor) != version:
            message = f"`{name}` was changed in place after the call, and this backward pass needs its old values"
            raise error(message, help="change a copy of it, or change it after the backward pass")
    return {name: tensor for name, (tensor, _) in tensors.items()}
