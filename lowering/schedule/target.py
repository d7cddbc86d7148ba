"""What scheduling knows about a machine."""

from __future__ import annotations

import math
from dataclasses import dataclass

TILE_SEQUENCES = 16  # that share a reading of the weights in a GPU's time step: the least that tensor cores take


@dataclass(frozen=True)
class Target:
    """The limits within which work is fused, and the ways of working that pay on one kind of machine."""

    on_chip_bytes: int  # the most that a program keeps of one value: in a GPU's registers, or in a CPU's cache
    long_row: float  # from this many elements on, several programs share the reduction of one row
    most_step_bytes: float  # of the products of one step, for a loop to be one kernel
    most_phases: int  # of such a loop's step
    caches_parameters: bool  # what depends only on parameters is kept from call to call
    loop_weight_bytes: int  # the most weights that such a loop keeps on chip from step to step
    vector_bytes: int = 0  # of a CPU's widest register; a GPU has none
    vector_registers: int = 0
    slow_third_cache: bool = False  # beside the second, which then had better hold what it can of a loop's weights
    slow_library: bool = False  # torch's products, so that generated ones are quicker at any size

    @property
    def has_vectors(self) -> bool:
        """Whether a program is one thread, which walks along memory a vector at a time."""
        return self.vector_bytes > 0

    def panel_columns(self, element_bytes: int, columns: int = 0) -> int:
        """Of packed weights. The sums for six rows of one panel take three quarters of the registers.

        A narrower panel is a little slower, but may need much less padding for so many `columns`.
        """
        lanes = self.vector_bytes // element_bytes
        width = lanes * self.vector_registers // 8
        while width > lanes and -columns % width - -columns % (width // 2) > columns * lanes / width / 2:
            width //= 2
        return width


# In a loop that is one kernel, one processor walks all of a step's weights for each sequence. Past 512 KB, spreading
# every step over the whole GPU should win, even at a launch a step.
GPU = Target(
    on_chip_bytes=32 * 1024,
    long_row=64 * 1024,
    most_step_bytes=512 * 1024,
    most_phases=24,
    caches_parameters=True,
    loop_weight_bytes=64 * 1024,
)


def cpu_target(vector_bytes: int, vector_registers: int) -> Target:
    """Nothing is cached: to see a change that was made through `.data` would cost as much as computing again."""
    return Target(256 * 1024, math.inf, math.inf, 256, False, 256 * 1024, vector_bytes, vector_registers)
