"""Launch shapes that tuning has found, kept on disk for each kind of GPU and each kernel with its twins."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from brainc.kernels.kernel import cache_folder
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.shapes import SHARED_BY_GRID, LaunchShape, gpu_shape


def candidates(kernel: Kernel) -> list[LaunchShape]:
    """The rule's own choice comes first."""
    shapes = [gpu_shape(kernel.geometry, scale) for scale in (1, 0.5, 2, 4)]
    shapes += [replace(shape, warps=min(2 * shape.warps, 16)) for shape in shapes[::2]]
    if kernel.geometry.form in SHARED_BY_GRID:
        shapes += [replace(shapes[0], programs=int(shapes[0].programs * factor)) for factor in (0.5, 2)]
    return list(dict.fromkeys(shapes))


def record_path(kernel: Kernel, gpu: str) -> Path:
    return (
        cache_folder()
        / "shapes"
        / f"{hashlib.sha256(json.dumps([gpu, kernel.fingerprint]).encode()).hexdigest()[:32]}.json"
    )


def recorded_shape(kernel: Kernel, gpu: str) -> LaunchShape | None:
    """A record that is missing, damaged or no longer among the candidates counts as none."""
    try:
        shape = LaunchShape(**json.loads(record_path(kernel, gpu).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return next((candidate for candidate in candidates(kernel) if candidate == shape), None)
