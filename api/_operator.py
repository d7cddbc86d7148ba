"""The custom operator `brainc::run`, with its rules for shapes, gradients, tangents and `vmap`.

Each derivative is the same operator again, with a longer `derivatives`, so the rules compose to any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from brainc._computations import Computation, Gradients, computation_for
from brainc.dsl.diagnostics.errors import error
from brainc.runtime import torch_modes

# Exported programs hold these arguments, so they are a stored format.
_library = torch.library.Library("brainc", "DEF")
_library.define(
    "run(str network, bool training, str forms, str derivatives, int[] wanted, Tensor[] tensors, Tensor[] saved)"
    " -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe),  # it reads lengths on the host
)
run = torch.ops.brainc.run.default


@dataclass(frozen=True)
class _Call:
    """The operator's arguments other than tensors, and how many of those are `saved`."""

    network: str
    training: bool
    forms: str
    derivatives: str
    wanted: Sequence[int]
    saved: int

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        end = len(tensors) - self.saved
        return run(self.network, self.training, self.forms, self.derivatives, self.wanted, tensors[:end], tensors[end:])

    def computation(self, tensors: Sequence[Tensor]) -> Computation:
        return computation_for(self.network, self.training, self.forms, self.derivatives, tensors)

    def differentiated(self, gradients: Gradients, tensors: Sequence[Any], saved: Sequence[Tensor] = ()) -> Any:
        """The gradients, by the position of the tensor that each is for."""
        call = replace(self, derivatives=gradients.derivatives, wanted=[], saved=len(saved))
        return dict(zip(gradients.reached, call(*tensors, *saved), strict=True)) if gradients.reached else {}


def _parts(arguments: Sequence[Any]) -> tuple[_Call, list[Tensor]]:
    network, training, forms, derivatives, wanted, tensors, saved = arguments
    return _Call(network, training, forms, derivatives, wanted, len(saved)), [*tensors, *saved]


@torch_modes.hidden_from_dynamo
def _compute(*arguments: Any) -> list[Tensor]:
    *which, wanted, tensors, saved = arguments
    with torch.no_grad():
        return computation_for(*which, tensors).compute(wanted, tensors, saved)  # type: ignore[call-arg]


def _empty_results(*arguments: Any) -> list[Tensor]:
    *which, wanted, tensors, _ = arguments
    computation = computation_for(*which, tensors)  # type: ignore[call-arg]
    return computation.empty_results(wanted, tensors, lambda: torch.library.get_ctx().new_dynamic_size())


class _Run(torch.autograd.Function):
    """The operator's rules. `register_autograd` would not do, since `torch.func` cannot use what that makes."""

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        with torch_modes.below_autograd():
            return tuple(call(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        call, *tensors = inputs
        computation = call.computation(tensors)
        ctx.call, ctx.computation, ctx.outputs = call, computation, len(output)
        tensors, results = tensors[: len(computation.arguments)], len(computation.results)
        saved = len(computation.outputs.saved(call.wanted))
        ctx.save_for_backward(*tensors, *output[len(output) - saved :])
        ctx.save_for_forward(*tensors, *output[:results])
        ctx.mark_non_differentiable(*output[results:])
        ctx.set_materialize_grads(False)

    @staticmethod
    @torch_modes.hidden_from_dynamo
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        call, computation, held = ctx.call, ctx.computation, ctx.saved_tensors
        count = len(computation.arguments)
        wanted = computation.sources([position for position in range(count) if ctx.needs_input_grad[1 + position]])
        seeds = {number: dy for number, dy in enumerate(given[: len(computation.results)]) if dy is not None}
        found = {}
        if wanted and seeds:
            gradients = computation.gradients(tuple(wanted), tuple(seeds))
            saved = held[count:] if wanted == computation.sources(call.wanted) else ()
            found = call.differentiated(gradients, [*held[:count], *map(torch_modes.dense, seeds.values())], saved)
        return None, *(found.get(position) for position in range(count + call.saved))

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        """Gradients are linear in their seeds, so their gradients for the seeds are the tangents."""
        call, computation = ctx.call, ctx.computation
        count, results = len(computation.arguments), range(len(computation.results))
        wanted = computation.sources([position for position in range(count) if given[position] is not None])
        with torch_modes.with_outer_tangents():
            held = [forward_ad.unpack_dual(x).primal if x.layout == torch.strided else x for x in ctx.saved_tensors]
            seeds, found = [torch.zeros_like(y) for y in held[count:]], {}
            if wanted and (gradients := computation.gradients(tuple(wanted), tuple(results))).reached:
                of_seeds = tuple(count + number for number in results)
                tangents = gradients.gradients(of_seeds, tuple(range(len(gradients.reached))))
                found = call.differentiated(tangents, [*held[:count], *seeds, *(given[i] for i in gradients.reached)])
        return *(found.get(count + i, seeds[i]) for i in results), *[None] * (ctx.outputs - len(results))

    @staticmethod
    def vmap(info: Any, dimensions: tuple[int | None, ...], call: _Call, *tensors: Tensor) -> tuple[Any, int]:
        return tuple(torch_modes.one_by_one(call, tensors, dimensions[1:])), 0


@torch_modes.hidden_from_dynamo
def _with_autograd(*arguments: Any) -> list[Tensor]:
    call, tensors = _parts(arguments)
    if torch_modes.may_differentiate(tensors):
        return list(_Run.apply(call, *tensors))
    return list(_Run.forward(call, *tensors))


@torch_modes.hidden_from_dynamo
def _transformed(*arguments: Any) -> list[Tensor]:
    call, tensors = _parts(arguments)
    if torch_modes.is_functionalizing():
        raise error("`torch.func.functionalize` cannot transform a network", help="`torch.export` gives a pure graph")
    return list(_Run.apply(call, *tensors))


def _in_batch(*arguments: Any) -> Sequence[Tensor | None]:
    return torch_modes.for_each_in_batch(*_parts(arguments))


_library.impl("run", _compute, "CompositeExplicitAutograd")
_library.impl("run", _with_autograd, "Autograd")
_library.impl("run", _transformed, "FuncTorchDynamicLayerFrontMode")
_library.impl("run", _in_batch, "Batched")  # the older `vmap`, of a vectorised Jacobian
torch.library.register_fake("brainc::run", _empty_results, lib=_library)
