"""Values for a network's parameters, from an `.npz` or a `.safetensors` file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

import numpy as np
import safetensors

from brainc.dsl.diagnostics.errors import Diagnostic, Span, error, suggest
from brainc.formats.files import extension, listing, reading
from brainc.formats.fitting import check_shape, convert
from brainc.formats.tables.npy import Npz
from brainc.lowering.ir.graph import Shape

_SAFETENSORS_TYPES = {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}
_WARNINGS = 10  # a file for another network would draw hundreds


def read_parameters(
    path: str | os.PathLike[str], shapes: Mapping[str, Shape], dtype: np.dtype, warn: Callable[[Diagnostic], None]
) -> dict[str, np.ndarray]:
    """Those of the parameters that the file has, each in its shape (array order) and in `dtype`."""
    path = os.fspath(path)
    read = {".npz": _read_npz, ".safetensors": _read_safetensors}.get(extension(path))
    if read is None:
        raise error(f"cannot read parameters from {path}", Span(path), help="give an .npz or a .safetensors file")
    names, arrays = read(path, shapes)

    unknown = [name for name in names if name not in shapes]
    unfilled = [name for name in shapes if name not in arrays]
    for name in unknown[:_WARNINGS]:
        advice = suggest(name, unfilled or list(shapes)) or f"the network's parameters are {listing(shapes)}"
        message = f"`{name}` is ignored: the network has no such parameter"
        warn(Diagnostic(message, Span(path), help=advice, severity="warning"))
    if rest := unknown[_WARNINGS:]:
        warn(Diagnostic(f"also ignored: {listing(rest)}", Span(path), severity="warning"))
    return {name: convert(array, dtype, name, path).reshape(shapes[name]) for name, array in arrays.items()}


def _read_npz(path: str, shapes: Mapping[str, Shape]) -> tuple[list[str], dict[str, np.ndarray]]:
    npz, arrays = Npz(path), {}
    with npz.held_open():
        for name in npz.members:
            if name in shapes:
                stored = npz.array(name)
                check_shape(stored.shape, shapes[name], name, path)
                arrays[name] = stored.read()
    return list(npz.members), arrays


def _read_safetensors(path: str, shapes: Mapping[str, Shape]) -> tuple[list[str], dict[str, np.ndarray]]:
    try:
        with reading(path) as file:
            # The raw form, because the library's NumPy loader has no bfloat16.
            tensors = dict(sorted(safetensors.deserialize(file.read()), key=lambda item: item[0]))
    except safetensors.SafetensorError as cause:
        message = f"cannot read {path}: it is damaged or not a safetensors file ({cause})"
        raise error(message, Span(path), help="copy or save it again") from None
    arrays = {}
    for name, tensor in tensors.items():
        if name in shapes:
            check_shape(tuple(tensor["shape"]), shapes[name], name, path)
            if tensor["dtype"] == "BF16":  # the upper half of a float32
                arrays[name] = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
            elif tensor["dtype"] in _SAFETENSORS_TYPES:
                arrays[name] = np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]])
            else:
                message = f"`{name}` has the element type {tensor['dtype']}, which cannot be read"
                raise error(message, Span(path), help="save it as float32, float16 or bfloat16")
    return list(tensors), arrays
