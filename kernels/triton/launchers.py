"""The two ways to launch a kernel: compiled, on the GPU, or in the interpreter, on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from brainc.kernels.kernel import checks_bounds
from brainc.kernels.triton.build import function_of, load, processors
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.shapes import SHARED_BY_GRID, LaunchShape, fitted, gpu_shape, interpreter_shape

if TYPE_CHECKING:
    from brainc.kernels.triton.interpreter import Observer

Grid = tuple[int, int, int]


class Launcher(Protocol):
    """Launches one kernel."""

    large_blocks: bool  # few, large programs are cheaper than many small ones

    def shape(self, rows: int, sequences: int) -> LaunchShape: ...

    def build(self) -> None: ...

    def launch(self, shape: LaunchShape, grid: Grid, buffers: Sequence[Any]) -> None: ...


class Compiled:
    """Builds on first use. Counts are read from memory and pointers are aligned, so that build is the only one."""

    large_blocks = False

    def __init__(self, kernel: Kernel, shape: LaunchShape | None = None) -> None:
        from triton.runtime import driver

        self._kernel, self._driver = kernel, driver
        self._shape = shape or gpu_shape(kernel.geometry)
        self._blocks = tuple(self._shape.blocks(kernel).values())
        self._binaries: dict[str, Any] = {}  # by the precision of products, the one thing that a launch may change

    def shape(self, rows: int, sequences: int) -> LaunchShape:
        if not self._binaries and self._kernel.geometry.form in SHARED_BY_GRID:
            self.build()
        return self._shape

    def build(self) -> None:
        if not self._binaries:
            registers = self._binary(self._shape).n_regs
            if self._kernel.geometry.form in SHARED_BY_GRID:
                self._shape = fitted(self._shape, registers, processors())

    def _binary(self, shape: LaunchShape) -> Any:
        if shape.PRECISION not in self._binaries:
            self._binaries[shape.PRECISION] = load(self._kernel, shape)
        return self._binaries[shape.PRECISION]

    def launch(self, shape: LaunchShape, grid: Grid, buffers: Sequence[Any]) -> None:
        """`binary[grid]` would check and wrap it all again, which takes as long as the rest of a launch."""
        binary, gpu = self._binary(shape), self._driver.active
        stream = gpu.get_current_stream(gpu.get_current_device())
        binary.run(*grid, stream, binary.function, binary.packed_metadata, None, None, None, *buffers, *self._blocks)


class Interpreted:
    """With BRAINC_CHECK_BOUNDS=1, or an observer, every access is checked against the buffers."""

    def __init__(self, kernel: Kernel, *, large_blocks: bool = True, observer: Observer | None = None) -> None:
        self._kernel, self._observer = kernel, observer
        self.large_blocks = large_blocks  # without them, the launch shapes are those of a GPU

    def shape(self, rows: int, sequences: int) -> LaunchShape:
        geometry = self._kernel.geometry
        return interpreter_shape(geometry, rows, sequences) if self.large_blocks else gpu_shape(geometry)

    def build(self) -> None:
        function_of(self._kernel)

    def launch(self, shape: LaunchShape, grid: Grid, buffers: Sequence[Any]) -> None:
        from brainc.kernels.triton.interpreter import interpret

        blocks = tuple(shape.blocks(self._kernel).values())
        interpret(self._kernel, grid, buffers, blocks, checked=checks_bounds(), observer=self._observer)
