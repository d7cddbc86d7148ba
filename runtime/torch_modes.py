"""What torch is doing around a call, which it says only through functions of its own that are not public."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from brainc.runtime.backends import Function
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Tensors

_PLAIN = frozenset((Tensor, nn.Parameter))


def is_traced(tensors: Collection[Tensor]) -> bool:
    """Whether torch has to see each operation on these, or they have no memory that a kernel could read."""
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    if is_in_torch_dispatch_mode() and _records_or_fakes():
        return True
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        return True
    if not all(map(torch._C._has_storage, tensors)):  # such as the seeds of a vectorised Jacobian
        return True
    return not _PLAIN.issuperset(map(type, tensors)) and any(map(_has_own_operators, tensors))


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


def keeps_graph() -> bool:
    """Whether another backward pass may follow the one that is running."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def intercepts_saved_tensors() -> bool:
    """Whether hooks decide what becomes of the tensors that are saved for the backward pass, as in a checkpoint."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
