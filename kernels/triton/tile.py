"""A Triton kernel under construction: the axes of its tile, coordinates along them, and at last its text."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from brainc.kernels.body.places import Addresses, Coordinate
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.ir.naming import Names, numbered_names, readable_names
from brainc.kernels.ir.passes import cleaned
from brainc.kernels.ir.statements import Code
from brainc.kernels.ir.text import INDENT, LONGEST_LINE, signature
from brainc.kernels.ir.verifier import verify
from brainc.kernels.kernel import Buffer, checks_bounds
from brainc.kernels.triton.kernel import BLOCK_NAMES, Geometry, Kernel, helpers
from brainc.kernels.triton.printer import GLOBALS, TritonPrinter
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Value
from brainc.lowering.schedule.tiles import power_of_two

SEQS, ROWS, COLS, STEP = map(gpu.block_size, BLOCK_NAMES)


def mask_limit(extent: int) -> int | None:
    """Blocks are powers of two and no longer than need be, so they tile such an extent exactly."""
    return None if extent == power_of_two(extent) else extent


def lanes_along(axis: str, size: int | str) -> Expression:
    return e.lane_numbers(axis, size, DType.SMALL_INDEX)


class Tile:
    """The block of lanes that one program works on. Its axes are some of `seq`, `row`, `col` and `k`, in that order.

    Rows are counted in 64 bits. Indices within a sample have 32, unless the tile is `wide`.
    """

    def __init__(self, axes: Sequence[str], *, wide: bool = False) -> None:
        self.axes = axes
        self.index_type = DType.INDEX if wide else DType.SMALL_INDEX
        self.code = Code()
        self.addresses = Addresses(self.code)

    def index(self, value: int) -> Expression:
        """A constant index within a sample."""
        return e.number(value, self.index_type)

    def coordinate(self, name: str, index: Expression, limit: Operand | None) -> Coordinate:
        """Defines a coordinate, which is masked from `limit` on."""
        index = self.code.define(name, index)
        return Coordinate(index, () if limit is None else (self.code.define(f"{name}_ok", index < limit),))

    def count(self, axis: Axis) -> Expression:
        name = "n_sequences" if axis == PER_SEQUENCE else "n_rows"
        return self.code.define(name, e.load(self.addresses.table(axis, "count"), 0))

    def bounds(self, axis: Axis, sequence: Coordinate) -> tuple[Expression, Expression]:
        """A sequence's first row, and the one after its last."""
        start = self.code.define("start", self.addresses.look_up(axis, "offsets", sequence))
        return start, self.code.define("end", self.addresses.look_up(axis, "offsets", sequence, ahead=1))

    def kernel(self, name: str, writes: Sequence[Value], blocks: tuple[str, ...], geometry: Geometry) -> Kernel:
        """Its arguments are what it reads, what it writes, layouts and scratch, and block sizes."""
        results = [self.addresses.buffer(value) for value in writes]
        used = self.code.pointers.values()
        reads = [pointer for pointer in used if isinstance(pointer.argument, Buffer) and pointer not in results]
        pointers = list(dict.fromkeys([*reads, *results, *used]))
        statements = cleaned(self.code.statements)
        if checks_bounds():
            verify(self.code.statements, needs_barriers=True)
            verify(statements, needs_barriers=True)
        names = readable_names(pointers, statements, {*GLOBALS, *BLOCK_NAMES, *helpers()})
        printer = TritonPrinter(names, self.axes)
        parameters = [*(names[pointer] for pointer in pointers), *(f"{block}: tl.constexpr" for block in blocks)]
        lines = ["@triton.jit", *signature(name, parameters), *_docstring(results, names), *printer.lines(statements)]
        arguments = tuple(pointer.argument for pointer in pointers)
        fingerprint = self._fingerprint(pointers, blocks, geometry)
        function = "\n".join([*lines, ""])
        return Kernel(name, function, frozenset(printer.helpers), arguments, blocks, geometry, fingerprint)

    def _fingerprint(self, pointers: Sequence[Pointer], blocks: tuple[str, ...], geometry: Geometry) -> str:
        """Of the statements as they were made, because clean-up depends on names and lines."""
        statements = self.code.statements
        lines = TritonPrinter(numbered_names(pointers, statements), self.axes, comments=False).lines(statements)
        launch = [pointer.dtype for pointer in pointers], blocks, replace(geometry, axis=None), geometry.axis is None
        return hashlib.sha256("\n".join([repr(launch), *lines]).encode()).hexdigest()[:32]


def _docstring(results: Sequence[Pointer], names: Names) -> list[str]:
    by_type: dict[str, list[str]] = {}
    for pointer in results:
        assert isinstance(pointer.argument, Buffer)
        value = pointer.argument.value
        rows = "" if value.axis is None else " per sequence" if value.axis == PER_SEQUENCE else " per sample"
        by_type.setdefault(f"{value.dtype}{list(value.shape)}{rows}", []).append(names[pointer].removesuffix("_ptr"))
    text = '"""Writes ' + "; ".join(f"{', '.join(alike)}: {type}" for type, alike in by_type.items()) + '."""'
    if len(INDENT + text) <= LONGEST_LINE:
        return [INDENT + text]
    return textwrap.wrap(text, LONGEST_LINE, initial_indent=INDENT, subsequent_indent=INDENT, break_long_words=False)
