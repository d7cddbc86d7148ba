"""What torch is doing around a call, which it says only through functions of its own that are not public."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from brainc.dsl.diagnostics.errors import error
from brainc.runtime.backends import Function
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Tensors

PLAIN_TENSORS = frozenset((Tensor, nn.Parameter))
Results = Sequence[Tensor | None]

has_storage: Callable[[Tensor], bool] = torch._C._has_storage
has_autocast: Callable[[], bool] = torch._C._is_any_autocast_enabled
dynamo_callback: Callable[[], object] = torch._C._dynamo.eval_frame.get_eval_frame_callback  # if it sees each call
is_in_torch_func: Callable[[], bool] = torch._C._are_functorch_transforms_active
below_autograd: Callable[[], AbstractContextManager[None]] = torch._C._AutoDispatchBelowAutograd
hidden_from_dynamo: Callable[[Callable[..., Any]], Callable[..., Any]] = torch._disable_dynamo  # imports it late


def is_tracing() -> bool:
    """Whether torch has to see each operation, to record it or to transform it."""
    if is_in_torch_func() or forward_ad._current_level >= 0 or torch._C._is_tracing():
        return True
    return is_in_torch_dispatch_mode() and _records_or_fakes()


def is_plain_call() -> bool:
    """Whether torch is doing nothing around it: no tracing, transform, mode or autocast."""
    is_watched = torch._C._is_tracing() or is_in_torch_dispatch_mode() or has_autocast()
    return not (is_watched or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def is_transforming() -> bool:
    """With `torch.func`, or with forward-mode derivatives."""
    return is_in_torch_func() or forward_ad._current_level >= 0


def lack_memory(tensors: Collection[Tensor]) -> bool:
    """Whether any has no memory that a kernel could read, as the seeds of a vectorised Jacobian."""
    if not all(map(has_storage, tensors)):
        return True
    return not PLAIN_TENSORS.issuperset(map(type, tensors)) and any(map(_has_own_operators, tensors))


def _records_or_fakes() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # which is slow to import

    return get_proxy_mode() is not None or torch._guards.active_fake_mode() is not None


def _has_own_operators(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def without_autocast(function: Function, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
    """Autocast would change the element type of a library call's result, under the kernel that reads it."""
    if not torch._C._is_any_autocast_enabled():
        return function(tensors, layouts)
    with torch._C._DisableAutocast():
        return function(tensors, layouts)


def may_differentiate(tensors: Collection[Tensor]) -> bool:
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return True
    return forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled()


def with_outer_tangents() -> AbstractContextManager[None]:
    """Torch computes a tangent with forward mode off, so that the tangent of a tangent would silently be zero."""
    return forward_ad._set_fwd_grad_enabled(True)


def is_functionalizing() -> bool:
    return _functorch.peek_interpreter_stack().key() == _functorch.TransformType.Functionalize


def dense(x: Tensor) -> Tensor:
    """`vmap` has no rule for `to_dense`, and warns of that even where there is nothing to do."""
    return x if x.layout == torch.strided else x.to_dense()


def one_by_one(
    function: Callable[..., Results], tensors: Sequence[Tensor], dimensions: Sequence[int | None]
) -> Results:
    """`vmap` as a loop. The results have the mapped dimension first."""
    pairs = list(zip(tensors, dimensions, strict=True))
    size = next(x.shape[dimension] for x, dimension in pairs if dimension is not None)
    if not size:
        raise error("a network cannot be mapped over a dimension of size 0")
    calls = [function(*(x if at is None else x.select(at, i) for x, at in pairs)) for i in range(size)]
    results: list[Any] = list(zip(*calls, strict=True))
    if any(x is not None and x.shape != parts[0].shape for parts in results for x in parts):
        raise error("`vmap` needs results of one shape, and here the data decides their lengths", help="use a loop")
    return [None if parts[0] is None else torch.stack(list(map(dense, parts))) for parts in results]


def for_each_in_batch(function: Callable[..., Results], tensors: Sequence[Tensor]) -> Results:
    """Calls a function that needs tensors with memory, on ones that either of torch's two `vmap`s has batched."""
    if not is_tracing() and not lack_memory(tensors):
        return function(*tensors)
    if any(older := [_functorch.is_legacy_batchedtensor(x) for x in tensors]):
        whole = [torch._remove_batch_dim(x, 1, 1, 0) if its else x for x, its in zip(tensors, older, strict=True)]
        if not any(map(_functorch.is_legacy_batchedtensor, whole)):
            results = one_by_one(function, whole, [0 if its else None for its in older])
            return [None if x is None else torch._add_batch_dim(x, 0, 1) for x in results]
    elif (top := _functorch.peek_interpreter_stack()) and top.key() == _functorch.TransformType.Vmap:
        unwrapped = [_functorch._unwrap_batched(x, top.level()) for x in tensors]
        whole, dimensions = [x for x, _ in unwrapped], [dimension for _, dimension in unwrapped]
        with retrieve_current_functorch_interpreter().lower():
            if all(dimension is None for dimension in dimensions):
                return for_each_in_batch(function, whole)
            results = one_by_one(lambda *parts: for_each_in_batch(function, parts), whole, dimensions)
        return [None if x is None else _functorch._add_batch_dim(x, 0, top.level()) for x in results]
    message = "torch is tracing or transforming a network's backward pass, and did not see its forward pass"
    raise error(message, help="call the network inside the function that is traced or transformed")


def keeps_graph() -> bool:
    """Whether another backward pass may follow the one that is running."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def intercepts_saved_tensors() -> bool:
    """Whether hooks decide what becomes of the tensors that are saved for the backward pass, as in a checkpoint."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
