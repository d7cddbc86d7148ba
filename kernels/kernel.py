"""What a launch passes to a generated kernel, on any target."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.lowering.ir.graph import Axis, DType, Value

LayoutColumn = Literal["count", "offsets", "sequence", "programs", "order", "clock", "longest"]
PROGRAM_FIELDS = ("first_seq", "end_seq", "first_row", "end_row", "part", "parts")  # a row of the programs table


@dataclass(frozen=True)
class Buffer:
    """The memory that holds a value."""

    value: Value


@dataclass(frozen=True)
class LayoutTable:
    """One table of an axis's layout, such as its sequences' offsets."""

    axis: Axis
    column: LayoutColumn


@dataclass(frozen=True)
class Partials:
    """Scratch memory for programs that share a reduction: two tiles of these block sizes for each program."""

    name: str
    dtype: DType
    tile: tuple[str, ...]


@dataclass(frozen=True)
class Tickets:
    """Two int32 counters for each program. They are zero before every launch, and the kernel leaves them so."""


@dataclass(frozen=True)
class Flag:
    """One int32 that the kernel sets if the user's data is at fault. For a warning it is a count of sequences."""

    complaint: Diagnostic


@dataclass(frozen=True)
class Lengths:
    """Where a scan writes the length of each new sequence."""


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory that a CPU's kernel works in: slots of some elements each.

    There is one slot, and one more for every so many rows of each axis in `slots_per`, rounded up. If the scratch is
    `private`, every thread has that many. With `of_longest`, only the rows of the longest sequence count.
    """

    dtype: DType
    elements: int
    private: bool = True
    slots_per: tuple[tuple[Axis, int], ...] = ()
    of_longest: bool = False


@dataclass(frozen=True)
class Extent:
    """A sequence's length on an axis, and some more."""

    axis: Axis
    spare: int = 0


@dataclass(frozen=True, eq=False)
class Workspace:
    """Memory that an `Algorithm` works in. A sequence gets some elements for each of its `rows` and `columns`.

    All have the columns of the longest. On a CPU each thread has the rows of the longest too, for one after another.
    """

    dtype: DType
    rows: Extent
    columns: Extent | None
    elements: int


@dataclass(frozen=True)
class Threads:
    """How many threads a CPU's kernel may use."""


Argument = Buffer | LayoutTable | Partials | Scratch | Workspace | Threads | Tickets | Flag | Lengths


def dtype_of(argument: Argument) -> str:
    match argument:
        case Buffer(value):
            return value.dtype
        case Partials(dtype=dtype) | Scratch(dtype=dtype) | Workspace(dtype=dtype):
            return dtype
    return "int32" if isinstance(argument, Tickets | Flag) else DType.INDEX


def checks_bounds() -> bool:
    return os.environ.get("BRAINC_CHECK_BOUNDS") == "1"


class OutOfBounds(AssertionError):
    """A kernel touched memory outside its buffers: a fault in brainc, never in the user's input."""


def cache_folder() -> Path:
    return Path(os.environ.get("BRAINC_CACHE_DIR") or user_cache_path("brainc"))
