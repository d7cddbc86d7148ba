"""A call that torch compiles, exports or transforms. Torch sees all of this, and the kernels as one operator."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainc._computations import PACKED, PADDED, SAMPLES, describe, running_statistics
from brainc._interface import Interface
from brainc._operator import run
from brainc._sequences import form_of, in_form_of, padded_parts, to_packed, uploaded
from brainc._tensors import as_tensor, refusal
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import error
from brainc.lowering.rules.dropout import needs_random_key
from brainc.runtime import devices
from brainc.runtime.torch_modes import is_in_torch_func


class OperatorCaller:
    """Computes a module's outputs with `torch.ops.brainc.run`."""

    def __init__(
        self, selection: Selection, interface: Interface, parameters: list[str], backend: dict[str, Any], rate: float
    ) -> None:
        self._interface, self._needs_key = interface, needs_random_key(selection.nodes, rate)
        self._running = running_statistics(selection, parameters)
        self._network = describe(selection, parameters, backend, rate)  # torch.compile could not trace this

    def __call__(
        self, inputs: Mapping[str, Any], parameters: Mapping[str, Tensor], like: Tensor, training: bool
    ) -> dict[str, Any]:
        interface = self._interface
        forms, values, lengths = self._flattened(inputs, like.device)
        running = self._running if training else []
        # This call or a later one may overwrite the running statistics before the backward pass.
        copied = self._running if training or torch.is_grad_enabled() else []
        tensors = [like, *values, *(x.clone() if name in copied else x for name, x in parameters.items()), *lengths]
        if training and self._needs_key:
            tensors.append(random_key(like.device))
        # An exported program must not depend on what one machine's plans save.
        saves = torch.is_grad_enabled() and not torch.compiler.is_exporting() and not torch.jit.is_tracing()
        wanted = [position for position, x in enumerate(tensors) if saves and x.requires_grad]
        found = list(run(self._network, training, forms, "", wanted, tensors, []))
        results = {name: found.pop(0) for name in interface.outputs}
        for name in running:
            _overwrite(name, parameters[name], found.pop(0))
        for name, beside in interface.beside.items():
            results[name] = _as_given(
                name, interface.model_for(name, inputs), results[name], None if beside else found.pop(0)
            )
        return results

    def _flattened(self, inputs: Mapping[str, Any], device: torch.device) -> tuple[str, list[Tensor], list[Any]]:
        """A padded batch stays as it is, so that no shape depends on its lengths."""
        forms, values, lengths = "", [], []
        for name, node in self._interface.inputs.items():
            given, form = inputs[name], form_of(inputs[name])
            if form is not None:
                refuse = partial(refusal, node)
                given, its = padded_parts(given, refuse) if form == "padded" else to_packed(given, refuse, check=False)
                lengths.append(its)
            if torch.compiler.is_dynamo_compiling() and isinstance(given, np.ndarray):
                given = torch.as_tensor(given, device=device)
            given = given if isinstance(given, Tensor) else as_tensor(node, given, device)
            if not given.dim():
                raise refusal(node, "must be real, with a first dimension for its samples")
            if given.layout not in (torch.strided, torch.sparse_coo) and is_in_torch_func():
                raise refusal(node, "has a layout that `torch.func` cannot take", "convert it with `to_sparse_coo()`")
            forms += SAMPLES if form is None else PADDED if form == "padded" else PACKED
            values.append(given)
        return forms, values, lengths


def _as_given(name: str, model: Any, values: Tensor, lengths: Tensor | None) -> Any:
    """`lengths` are those of an axis that no input has."""
    if model is None and lengths is None:
        return values
    if form_of(model) in (None, "nested") and (torch.compiler.is_exporting() or is_in_torch_func()):
        message = f"`{name}` would be a nested tensor, which torch can neither export nor transform"
        raise error(message, help="pass the inputs as `brainc.Packed`, and it comes back as one")
    return in_form_of(model, values, lengths)


def random_key(device: torch.device) -> Tensor:
    """For dropout. It is drawn from torch's generator, so that `manual_seed` fixes it."""
    if not torch.compiler.is_compiling() and devices.is_capturing(device):  # a replay advances the GPU's generator
        return torch.randint(2**31, (2,), device=device) * torch.arange(1, -1, -1, device=device)
    return uploaded(torch.randint(2**31, (2,), device="cpu") * torch.tensor([1, 0], device="cpu"), device)


def _overwrite(name: str, statistic: Tensor, update: Tensor) -> None:
    try:
        with torch.no_grad():
            statistic.copy_(update)
    except RuntimeError as cause:
        message = f"the running statistic `{name}` cannot be updated inside this transform"
        raise error(message, help="call `eval()` first, or make the buffers arguments of the function") from cause
