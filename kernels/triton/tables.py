"""The kernels that make a layout's tables on the device. They serve every network, so they are written out."""

from __future__ import annotations

import hashlib
from functools import cache, cached_property
from importlib.resources import files

from brainc.kernels.ir.expressions import Pointer
from brainc.kernels.kernel import Partials
from brainc.kernels.triton.kernel import HEADER, Geometry, Kernel
from brainc.lowering.ir.graph import PER_SEQUENCE, DType
from brainc.lowering.schedule.groups import Form

HEAD_WORDS = 2  # before the offsets: the numbers of rows and of sequences
LEAST_SHARE = 32  # rows, for each program of a sequence reduction
GPU_PROGRAMS, INTERPRETER_PROGRAMS = 2048, 2  # the most that share one, for each tile of columns
HEAD_PROGRAMS = 64  # the most that make one head: each reads all the lengths before its own
# Each kernel's pointers, and whether its lanes search.
KERNELS = {
    "layout_sequence": (("head", "sequence"), True),
    "layout_programs": (("head", "programs"), True),
    "layout_keys": (("head", "keys"), False),
    "layout_clock": (("head", "sorted_keys", "clock"), True),
    "layout_head": (("count", "lengths", "head"), False),
}


class _TableKernel(Kernel):
    """Its text is a function of `tables.triton`, and is not printed from statements."""

    @property
    def function(self) -> str:
        """With the others, whose helpers it shares."""
        return files(__package__).joinpath("tables.triton").read_text()

    @cached_property
    def module(self) -> str:
        return f"{HEADER}\nLEAST_SHARE = tl.constexpr({LEAST_SHARE})\n\n{self.function}"

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256((self.name + self.module).encode()).hexdigest()[:32]


@cache
def table_kernel(name: str) -> Kernel:
    names, searches = KERNELS[name]
    pointers = [Pointer(x, Partials(x, DType.INDEX, ()), DType.INDEX) for x in names]
    geometry = Geometry(Form.TILES, PER_SEQUENCE, 1, 1, held=1, walked=0, element_bytes=8, searches=searches)
    return _TableKernel(name, ("row",), pointers, (), (), ("ROWS",), geometry)


def programs_for(rows: int, sequences: int, large_blocks: bool) -> int:
    """How many records of the programs table can have work, with at most so many rows and sequences."""
    return min(-(-(rows + sequences) // LEAST_SHARE), INTERPRETER_PROGRAMS if large_blocks else GPU_PROGRAMS)
