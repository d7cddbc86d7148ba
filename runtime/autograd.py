"""A graph as a function that torch's autograd can differentiate, on any back end."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from brainc.dsl.diagnostics.errors import Error, error
from brainc.lowering.ir.graph import Graph, Value
from brainc.lowering.schedule.autograd_plans import AutogradPlans, part_name, seed_name
from brainc.lowering.second_derivatives import gradient_graph, without_second_derivative
from brainc.lowering.states.keeping import keep_states_inside
from brainc.runtime.backends import Backend, PlanFunction
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Tensors
from brainc.runtime.torch_modes import (
    dense,
    dynamo_callback,
    for_each_in_batch,
    intercepts_saved_tensors,
    keeps_graph,
    lack_memory,
    without_autocast,
)

_is_deterministic = torch.are_deterministic_algorithms_enabled
_form_of = attrgetter("dtype", "shape", "device")


class Differentiable:
    """Builds a plan, or a pair of them, for each set of `sources` that needs gradients."""

    def __init__(self, backend: Backend, outputs: Graph, sources: Graph, *, sparse_gradients: bool = False) -> None:
        self.backend, self.outputs, self.sources, self.sparse_gradients = backend, outputs, sources, sparse_gradients
        self._forward_only: dict[bool, PlanFunction] = {}  # by whether it is deterministic
        self._pairs: dict[tuple[bool, tuple[str, ...]], _Pair] = {}

    @cached_property
    def _torch(self) -> TorchProgram:
        return TorchProgram(self.outputs, self.backend.device, sparse_gradients=self.sparse_gradients)

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        if self.backend.name == "torch":
            return unshared(without_autocast(self._torch, tensors, layouts), tensors.values())
        wanted = [name for name in self.sources if tensors[name].requires_grad] if torch.is_grad_enabled() else None
        if not wanted:
            if (function := self._forward_only.get(deterministic := _is_deterministic())) is None:
                function = PlanFunction(self.backend, self.backend.schedule(self.outputs))
                self._forward_only[deterministic] = function
            return without_autocast(function, tensors, layouts)
        results = _Apply.apply(self.pair(wanted), tensors, layouts, *[tensors[name] for name in wanted])
        return dict(zip(self.outputs, results, strict=True))

    def pair(self, wanted: list[str]) -> _Pair:
        if (pair := self._pairs.get(key := (_is_deterministic(), tuple(wanted)))) is None:
            pair = self._pairs[key] = _Pair(self, wanted, key[0])
        return pair

    def forget_parameters(self) -> None:
        """Only the triton back end keeps values that are computed from them."""
        if self.backend.name == "triton":
            for function in self._forward_only.values():
                function.executor.forget_parameters()
            for pair in self._pairs.values():
                pair.forget_parameters()


def unshared(results: dict[str, Tensor], tensors: Collection[Tensor]) -> dict[str, Tensor]:
    """Torch's views may make a result share memory with an input or another result, and callers change results."""
    tensors = [tensor for tensor in tensors if tensor.layout == torch.strided]
    if torch.jit.is_tracing() or lack_memory([*tensors, *results.values()]):
        return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in results.items()}
    taken = {tensor.untyped_storage().data_ptr() for tensor in tensors}
    for name, tensor in results.items():
        if tensor.untyped_storage().data_ptr() in taken or not tensor.is_contiguous():
            results[name] = tensor = tensor.clone(memory_format=torch.contiguous_format)
        taken.add(tensor.untyped_storage().data_ptr())
    return results


def first_derivatives_only(because: Value) -> Error:
    where = f", because of `{because.origin.node}`" if because.origin else ""
    return error(
        f"this network gives first derivatives only{where}",
        because.origin.span if because.origin else None,
        help="differentiate it without `create_graph=True`",
    )


class _Pair:
    """A forward plan, and a backward plan for each set of outputs that is given gradients, its seeds."""

    def __init__(self, owner: Differentiable, wanted: list[str], deterministic: bool) -> None:
        self.owner, self.wanted = owner, {name: owner.sources[name] for name in wanted}
        schedule = partial(owner.backend.schedule, deterministic=deterministic)
        outputs = owner.outputs
        if not owner.backend.loop_strategy:
            outputs = keep_states_inside(outputs, owner.backend.vector_bytes)
        self.plans = AutogradPlans(outputs, self.wanted, schedule, sparse_gradients=owner.sparse_gradients)
        self._backward: dict[tuple[str, ...], PlanFunction] = {}
        self._differentiable: dict[tuple[str, ...], tuple[Differentiable, dict[str, str]]] = {}

    @cached_property
    def forward(self) -> PlanFunction:
        return PlanFunction(self.owner.backend, self.plans.forward, private=self.plans.saved)

    def saved(self, inputs: Tensors, results: Tensors) -> dict[str, Tensor]:
        """What the backward plans read of the forward plan's inputs and results."""
        return {name: inputs[name] if name in inputs else results[name] for name in self.plans.saved}

    def gradients(self, saved: dict[str, Tensor], seeds: Tensors, layouts: Layouts) -> list[Tensor | None]:
        """Those of the `wanted` sources, from what the forward plan has saved."""
        if (function := self._backward.get(seeded := tuple(seeds))) is None:
            function = self._backward[seeded] = PlanFunction(
                self.owner.backend, self.plans.backward(seeded), prefix="b"
            )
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
        if seeded not in self._differentiable and (value := without_second_derivative(outputs, self.wanted)):
            raise first_derivatives_only(value)
        if seeded not in self._differentiable:
            graph = gradient_graph(outputs, self.wanted, seed_name, taken=inputs.keys())
            sources = {**owner.sources, **graph.seeds}
            function = Differentiable(owner.backend, graph.gradients, sources)
            self._differentiable[seeded] = function, graph.names
        function, names = self._differentiable[seeded]
        results = function({**inputs, **{seed_name(name): seed for name, seed in seeds.items()}}, layouts)
        gradients = {source: results[name] for source, name in names.items()}
        if owner.sparse_gradients:
            in_parts = self.plans.backward(seeded).outputs
            gradients |= {n: x.to_sparse(1) for n, x in gradients.items() if part_name(n, 0, "indices") in in_parts}
        return [gradients.get(name) for name in self.wanted]

    def forget_parameters(self) -> None:
        for function in (self.forward, *self._backward.values()):
            function.executor.forget_parameters()
        for differentiable, _ in self._differentiable.values():
            differentiable.forget_parameters()


class _Apply(torch.autograd.Function):
    """Most backward passes read only what is saved. The others start again from the inputs.

    Saving all of those would forbid changing the ones that are not read, so they are only remembered.
    """

    @staticmethod
    def forward(ctx: Any, pair: _Pair, inputs: Tensors, layouts: Layouts, *wanted: Tensor) -> tuple[Tensor, ...]:
        results, names = without_autocast(pair.forward, inputs, layouts), pair.owner.outputs
        saved = pair.saved(inputs, results)
        if intercepts_saved_tensors():  # a checkpoint must be able to free them, and nothing notices a change
            outputs, remembered = [results[name].clone() for name in names], None
            saved |= inputs
        else:  # autograd would forbid changing a view in place
            outputs, remembered = [results[name].detach() for name in names], _Remembered(inputs)
        ctx.save_for_backward(*saved.values())
        ctx.call = _Call(pair, layouts, list(saved), {name: _form_of(x) for name, x in inputs.items()}, remembered)
        if len(pair.plans.differentiable) < len(outputs):
            fixed = (y for name, y in zip(names, outputs, strict=True) if name not in pair.plans.differentiable)
            ctx.mark_non_differentiable(*fixed)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if is_dynamo_compiling() or dynamo_callback():  # a compiled function has called `backward`
            return torch.compiler.disable(_Apply.backward)(ctx, *given)
        call: _Call = ctx.call
        pair, layouts = call.pair, call.layouts
        seeds = {name: dense(dy) for name, dy in zip(pair.owner.outputs, given, strict=True) if dy is not None}
        try:
            saved = call.as_they_were(dict(zip(call.saved, ctx.saved_tensors, strict=True)))
        except RuntimeError:
            if call.remembered is None or call.remembered.changed():
                raise
            with torch.no_grad():  # it was a result that the caller has changed in place
                inputs = call.as_they_were(call.remembered.tensors)
                saved = pair.saved(inputs, without_autocast(pair.forward, inputs, layouts))

        def from_seeds(*dys: Tensor) -> Sequence[Tensor | None]:
            if torch.is_grad_enabled():
                return pair.differentiable_gradients(call.inputs(saved), dict(zip(seeds, dys, strict=True)), layouts)
            return pair.gradients(saved, dict(zip(seeds, dys, strict=True)), layouts)

        gradients = for_each_in_batch(from_seeds, list(seeds.values()))
        if not keeps_graph():
            call.remembered = None
        pair.owner.forget_parameters()  # an update usually follows, perhaps in a way that torch does not count
        return None, None, None, *gradients


class _Remembered:
    """Tensors, and how often torch had seen each changed in place."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self._versions = self._current_versions()

    def _current_versions(self) -> list[int]:
        return [0 if tensor.is_inference() else tensor._version for tensor in self.tensors.values()]

    def changed(self) -> list[str]:
        versions = zip(self.tensors, self._versions, self._current_versions(), strict=True)
        return [name for name, then, now in versions if then != now]


@dataclass(slots=True)
class _Call:
    """What a forward pass leaves for its backward pass."""

    pair: _Pair
    layouts: Layouts
    saved: list[str]  # the names of autograd's saved tensors
    forms: dict[str, object]  # of the inputs
    remembered: _Remembered | None  # the inputs, unless all are saved

    def as_they_were(self, tensors: Tensors) -> dict[str, Tensor]:
        """Torch does not count `.to(...)` or an assignment to `.data` as a change, and kernels trust their buffers."""
        for name, tensor in tensors.items():
            if name in self.forms and _form_of(tensor) != self.forms[name]:
                message = f"`{name}` has changed its type, shape or device since the call"
                raise error(message, help="convert or move the module after the backward pass")
        return dict(tensors)

    def inputs(self, saved: Tensors) -> Tensors:
        if self.remembered is None:
            return {name: saved[name] for name in self.forms}
        if changed := self.remembered.changed():
            message = f"`{changed[0]}` was changed in place after the call, and this backward pass needs its old values"
            raise error(message, help="change a copy of it, or change it after the backward pass")
        return self.as_they_were(self.remembered.tensors)
