"""A driver that lets Triton's real launch path run without a GPU: its binder, caches, compiler and launcher."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from brainc.runtime import backends, layout  # only what older checkouts have too

Launch = Callable[[Any, tuple[int, int, int], Sequence[Any]], None]  # (Triton's source object, the grid, the arguments)


class _Utilities:
    def load_binary(self, *_: object) -> tuple[object, ...]:
        return 1, 1, 0, 0, 1024  # module, function, registers, spills, most threads

    def unload_module(self, module: object) -> None:
        pass

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": 232448, "multiprocessor_count": 132}


class _Driver:
    utils = _Utilities()

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.device = object()  # Triton keeps its loaded kernels by device, so none outlives this driver's turn

    def get_current_device(self) -> object:
        return self.device

    def get_current_stream(self, device: object) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 90, 32)

    def launcher_cls(self, source: Any, metadata: object) -> Callable[..., None]:
        return lambda x, y, z, *rest: self._launch(source, (x, y, z), rest[6:])


@contextmanager
def stand_in_gpu(launch: Launch = lambda source, grid, arguments: None) -> Iterator[list[Any]]:
    """Plans on the CPU compile their kernels for an H100, and hand each launch to `launch`.

    Gives a list that grows by each kernel that Triton builds, or takes from its disk cache.
    """
    from triton import knobs

    stand_in, built = _Driver(launch), []

    def note(*, fn: Any, compile: dict[str, Any], **_: object) -> None:
        built.append(fn.jit_function.device_caches[stand_in.device][0][compile["key"]])

    with (
        mock.patch.object(driver, "_active", stand_in),
        mock.patch.object(knobs.runtime, "jit_post_compile_hook", note),
        mock.patch.object(backends.Backend, "launcher", lambda _, kernel: backends.Compiled(kernel)),
        # A table that no launch has filled must not be met again afterwards.
        mock.patch.object(layout, "_recent", {}),
        mock.patch.object(layout.Layout, "singles", staticmethod(cache(layout.Layout.singles.__wrapped__))),
    ):
        try:
            yield built
        finally:
            for kernel in built:
                kernel.module = None  # or Triton would later ask the real driver to unload it
