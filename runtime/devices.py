"""What passes between the host and a GPU, and what torch is doing on the GPU's current stream."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import Error, error

_read_by_graphs: list[Tensor] = []  # nothing tells when a caller's graph has gone, so these stay


@cache
def _is_gpu(device: torch.device) -> bool:
    """Torch takes over a microsecond to spell out a device's type."""
    return device.type == "cuda"


def current_stream(device: torch.device) -> int:
    """Its handle. `torch.cuda.current_stream` would take longer than a launch."""
    if not _is_gpu(device):
        return 0
    return torch._C._cuda_getCurrentRawStream(torch.cuda.current_device() if device.index is None else device.index)


def is_capturing(device: torch.device) -> bool:
    """Whether launches are being recorded as a CUDA graph, and not run."""
    return _is_gpu(device) and torch.cuda.is_current_stream_capturing()


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Memory on the host, to be filled and then copied to the device with `non_blocking`.

    For a GPU it is pinned, or the copy could wait for all that the stream still has to do. Torch does not hand it out
    again before the copy has ended.
    """
    tensor = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=_is_gpu(device))
    if is_capturing(device):  # every replay copies it again
        _read_by_graphs.append(tensor)
    return tensor


def upload(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """It does not wait for a GPU. On the CPU the result may share the array's memory."""
    tensor = torch.from_numpy(array)
    dtype = dtype or tensor.dtype
    if _is_gpu(device):
        tensor = staging(array.shape, dtype, device).copy_(tensor)
    elif device.type == "cpu" and tensor.dtype is dtype:
        return tensor
    return tensor.to(device, dtype, non_blocking=True)


def download(tensor: Tensor, what: str, help: str) -> np.ndarray:
    """It waits for a GPU. `what` and `help` are for the error if the caller is capturing a graph, which cannot wait."""
    if is_capturing(tensor.device):
        raise cannot_capture(what, help)
    return tensor.cpu().numpy()


def cannot_capture(what: str, help: str) -> Error:
    return error(f"this call cannot be captured in a CUDA graph: the host has to read {what}", help=help)


def assert_on_device(condition: Tensor, message: str) -> None:
    """For a capture, in which the host cannot look. Torch takes a message of less than 255 bytes."""
    torch._assert_async(condition, message.encode()[:200].decode(errors="ignore"))
