"""brainc compiles BrainScript networks to vector code for CPUs, and to Triton kernels for GPUs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from brainc.dsl.diagnostics.errors import Error

if TYPE_CHECKING:
    from brainc._module import Module, compile, load
    from brainc._sequences import Jagged, Packed, Padded
    from brainc._streaming import Stream

__all__ = ["Error", "Jagged", "Module", "Packed", "Padded", "Stream", "compile", "load"]


def __getattr__(name: str) -> Any:
    """torch takes seconds to import, and checking a file needs none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'brainc' has no attribute {name!r}")
    from brainc import _module

    found = globals()[name] = getattr(_module, name)
    return found
