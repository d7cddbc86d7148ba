"""The kernel IR as Triton. A value with no lanes is a scalar there, and any other has all the axes of the tile."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir import statements as s
from brainc.kernels.ir.expressions import Expression, Lanes, Number
from brainc.kernels.ir.naming import Names
from brainc.kernels.ir.text import Phrase, Precedence, Printer, applied, bare, digits
from brainc.lowering.ir.build import as_float32
from brainc.lowering.ir.graph import DType

GLOBALS = ("tl", "triton", "libdevice", "range", "float", "interpreter_semantic")  # the interpreter adds the last

# A scalar function that is not here, and is no operator and no helper, is libdevice's function of its name.
FUNCTIONS = {
    **{name: f"tl.{name}" for name in ("abs", "exp", "log", "sqrt", "floor", "ceil", "sigmoid", "fma", "fdiv")},
    "relu": "rectified",
    "logaddexp": "log_add",
    "maximum": "larger",
    "minimum": "smaller",
    "sin": "sine",
    "cos": "cosine",
    "mul": "product",  # as a combiner
}


@dataclass(frozen=True)
class Helper:
    """A function of `helpers.triton`."""

    text: str
    mentions: frozenset[str]


@cache
def helpers() -> dict[str, Helper]:
    text = files("brainc.kernels.triton").joinpath("helpers.triton").read_text(encoding="utf-8")
    lines = text.splitlines(keepends=True)
    return {
        function.name: Helper(
            "".join(lines[function.decorator_list[0].lineno - 1 : function.end_lineno]),
            frozenset(node.id for node in ast.walk(function) if isinstance(node, ast.Name)),
        )
        for function in ast.parse(text).body
        if isinstance(function, ast.FunctionDef)
    }


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{dtype}"


def is_plain(x: Expression) -> bool:
    """Whether it is a constant that Triton keeps exactly as a plain number, which it takes for 32 bits."""
    if not isinstance(x, Number) or x.dtype is DType.BOOL:
        return False
    if not x.dtype.is_real:
        return abs(x.value) < 2**31
    if x.value == 0 or not math.isfinite(x.value):
        return True
    return 1.2e-38 < abs(x.value) < 3.4e38 and as_float32(x.value) == x.value


class TritonPrinter(Printer):
    """`axes` are the tile's, in order. It notes the helpers that its text calls."""

    def __init__(self, names: Names, axes: Sequence[str], *, comments: bool = True) -> None:
        super().__init__(names, comments=comments)
        self._axes = axes
        self.helpers: set[str] = set()

    def statement(self, statement: s.Statement) -> Phrase:
        match statement:
            case gpu.DefineSeveral(variables, value) | gpu.AssignSeveral(variables, value):
                return self.phrase(value).after(f"{', '.join(self.names[variable] for variable in variables)} = ")
            case gpu.TakeTicket(variable, pointer, offset):
                ticket = applied("tl.atomic_add", self.address(pointer, offset), 1, 'sem="acq_rel"')
                return ticket.after(f"{self.names[variable]} = ")
            case s.Barrier():
                return applied("tl.debug_barrier")
        return super().statement(statement)

    def store(self, store: s.Store) -> Phrase:
        address = self._address_of_each(store.pointer, store.offset, store.mask)
        value = self._loosely(store.value)
        if store.adds:
            return applied("tl.atomic_add", address, value, *self.mask(store.mask), 'sem="relaxed"')
        return applied("tl.store", address, value, *self.mask(store.mask))

    def range(self, loop: s.For) -> str:
        bounds = (loop.begin, loop.end, loop.step)
        begin, end, step = map(self._loosely, bounds)
        if loop.variable.dtype is DType.INDEX and all(is_plain(x) or x.dtype is not DType.INDEX for x in bounds):
            end = self.text(e.cast(loop.end, DType.INDEX))  # or the counter would have 32 bits
        short = self.short_bounds(begin, end, step)
        if options := ["num_stages=STAGES"] * loop.pipelined + ["disable_licm=True"] * loop.crowded:
            return applied("tl.range", *short, *options).text
        return applied("tl.static_range" if loop.unrolled else "range", *short).text

    def term(self, x: Expression) -> Phrase:
        return bare(x) if isinstance(x, Number) and is_plain(x) else self.phrase(x)

    def number(self, x: Number) -> Phrase:
        return self._filled(x, e.SCALAR)

    def operands(self, operands: Sequence[Expression]) -> list[Phrase]:
        """A plain number takes the type of an operand beside it, so one operand at least must have that type."""
        typed = {x.dtype for x in operands if not is_plain(x)}
        if DType.INDEX in typed:
            typed.add(DType.SMALL_INDEX)
        phrases = []
        for x in operands:
            phrases.append(bare(x) if isinstance(x, Number) and is_plain(x) and x.dtype in typed else self.phrase(x))
            typed.add(x.dtype)
        return phrases

    def phrase(self, x: Expression) -> Phrase:
        if isinstance(x, e.Call) and x.function in ("div", "sqrt") and x.dtype is DType.FLOAT:
            # `/` and `tl.sqrt` are approximate in float32, and the second takes a denormal number for zero.
            return applied(f"tl.{x.function}_rn", *(phrase.text for phrase in self.operands(x.operands)))
        return super().phrase(x)

    def call(self, x: e.Call) -> Phrase:
        first, *others = x.operands
        if x.function == "cast":
            if first.lanes or isinstance(first, gpu.ProgramNumber):
                return applied(f"{self.phrase(first).within(Precedence.ATOM)}.to", triton_type(x.dtype))
            return applied("tl.cast", self.text(first), triton_type(x.dtype))  # an interpreted counter has no `to`
        if x.function == "one_by_one":
            return applied("tl.max_contiguous", self.text(first), [1] * len(self._axes))
        if x.function == "sum_of_neighbours":  # its count is a constexpr
            return applied(self._function(x.function), self.text(first), *map(self._loosely, others))
        if x.function == "where":
            return applied("tl.where", self.text(first), *(phrase.text for phrase in self.operands(others)))
        if x.function in ("maximum", "minimum") and not x.dtype.is_real:  # there is no NaN to keep
            return applied(f"tl.{x.function}", *(phrase.text for phrase in self.operands(x.operands)))
        return applied(self._function(x.function), *map(self.text, x.operands))

    def other(self, x: Expression) -> Phrase:
        match x:
            case e.Load():
                return self._load(x)
            case e.LaneNumbers():
                ((axis, size),) = x.lanes
                index = ", ".join(":" if other == axis else "None" for other in self._axes)
                text = f"tl.arange(0, {size})" + (f"[{index}]" if len(self._axes) > 1 else "")
                return Phrase(text if x.dtype is DType.SMALL_INDEX else f"{text}.to({triton_type(x.dtype)})")
            case e.Broadcast(operand=Number() as number):
                return self._filled(number, x.lanes)
            case e.Broadcast():
                return applied("tl.broadcast_to", self.text(x.operand), self._shape(x.lanes))
            case e.LargestLane():
                return applied("tl.max", self.text(x.operand))
            case gpu.ProgramNumber():
                return applied("tl.program_id", x.dimension)
            case gpu.ProgramCount():
                return applied("tl.num_programs", x.dimension)
            case gpu.BlockSize():
                return Phrase(x.name)
            case gpu.Helped():
                return applied(self._function(x.function), *map(self._loosely, x.operands))
            case gpu.Dot(apart=True):
                return applied(self._function("dot_apart"), *map(self.text, (x.left, x.right, x.total)), "PRECISION")
            case gpu.Dot(in_order=True):
                return applied(self._function("dot_in_order"), *map(self.text, (x.left, x.right, x.total)))
            case gpu.LaneReduction(in_order=True):
                return self._reduction_in_order(x)
            case gpu.Dot():
                options = {DType.FLOAT: ["input_precision=PRECISION"], DType.DOUBLE: ["out_dtype=tl.float64"]}
                return applied("tl.dot", *map(self.text, (x.left, x.right, x.total)), *options.get(x.left.dtype, []))
            case gpu.Rearranged():
                return applied("tl.reshape", self.text(x.operand), self._shape(x.lanes))
            case gpu.Transposed():
                return applied("tl.trans", self.text(x.operand), *((0, 2, 1) if len(self._axes) == 3 else ()))
            case gpu.Picked():
                return applied(self._function("picked"), self.text(x.source), self.text(x.index))
            case gpu.Merge():
                return applied(self._function(x.combiner), *(p.text for p in self.operands([*x.state, *x.other])))
            case gpu.LaneReduction():
                return self._reduction(x)
            case gpu.LaneScan():
                return self._scan(x)
        raise AssertionError(f"Triton has no {type(x).__name__}")

    def _function(self, name: str) -> str:
        spelling = FUNCTIONS.get(name, name)
        if spelling in helpers():
            self.helpers.add(spelling)
            return spelling
        return FUNCTIONS.get(name, f"libdevice.{name}")

    def _loosely(self, x: Expression) -> str:
        """Where Triton converts a plain number to the right type by itself."""
        return self.term(x).text

    def _shape(self, lanes: Lanes) -> str:
        sizes = dict(lanes)
        return f"[{', '.join(str(sizes.get(axis, 1)) for axis in self._axes)}]" if lanes else "[]"

    def _filled(self, number: Number, lanes: Lanes) -> Phrase:
        if lanes and digits(number) in ("0", "0.0"):
            return applied("tl.zeros", self._shape(lanes), triton_type(number.dtype))
        return applied("tl.full", self._shape(lanes), digits(number), triton_type(number.dtype))

    def _address_of_each(self, pointer: e.Pointer, offset: Expression, mask: Expression | None) -> str:
        """Triton wants an address for each lane of an access."""
        lanes = e.lanes_of([offset, mask])
        offset = offset.operand if isinstance(offset, e.Broadcast) else offset
        address = self.address(pointer, offset)
        return address if offset.lanes == lanes else f"{address} + tl.zeros({self._shape(lanes)}, tl.int32)"

    def _load(self, load: e.Load) -> Phrase:
        options = self.mask(load.mask)
        if isinstance(load, gpu.SharedLoad):
            options += [f"other={digits(load.other)}", 'cache_modifier=".cg"']
        elif options:
            options.append("other=0")
        return applied("tl.load", self._address_of_each(load.pointer, load.offset, load.mask), *options)

    def _scan(self, x: gpu.LaneScan) -> Phrase:
        state, axis = _one_or_tuple([self.text(part) for part in x.state]), self._axes.index(x.axis)
        if x.combiner == "add":
            return applied("tl.cumsum", state, axis)
        return applied("tl.associative_scan", state, axis, self._function(x.combiner))

    def _reduction_in_order(self, x: gpu.LaneReduction) -> Phrase:
        """The axes after its own must have fixed sizes."""
        sizes = dict(x.state[0].lanes)
        levels = int(sizes[x.axis]).bit_length() - 1
        stride = math.prod(int(sizes.get(axis, 1)) for axis in self._axes[self._axes.index(x.axis) + 1 :])
        arguments = self.text(x.state[0]), levels, stride, f'"{x.combiner}"'
        return applied("tl.reshape", applied(self._function("in_order"), *arguments).text, self._shape(x.lanes))

    def _reduction(self, x: gpu.LaneReduction) -> Phrase:
        parts = [self.text(part) for part in x.state]
        if x.lanes:
            axis, options = self._axes.index(x.axis), ["keep_dims=True"]
        else:
            axis, options = 0, []
            if len(self._axes) > 1:
                parts = [applied("tl.reshape", part, f"[{dict(x.state[0].lanes)[x.axis]}]").text for part in parts]
        if x.combiner == "add":
            return applied("tl.sum", *parts, axis, *options)
        if x.combiner in ("maximum", "minimum") and not x.dtype.is_real:
            return applied(f"tl.{x.combiner[:3]}", *parts, axis, *options)
        return applied("tl.reduce", _one_or_tuple(parts), axis, self._function(x.combiner), *options)


def _one_or_tuple(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
