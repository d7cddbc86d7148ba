"""The kernel IR's expressions and stores as LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from brainc.kernels.cpu.llvm import angles, maths, special
from brainc.kernels.cpu.llvm.arithmetic import apply, convert
from brainc.kernels.cpu.llvm.instructions import Instructions, Register, constant, element_of, suffix_of
from brainc.kernels.cpu.llvm.memory import Memory, are_neighbours, when
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.statements import Store
from brainc.lowering.ir.graph import DType

HALVES = (DType.HALF, DType.BFLOAT16)
_SPELT_OUT = maths.SPELT_OUT | special.SPELT_OUT | angles.SPELT_OUT


def width_of(expression: e.Expression) -> int:
    """On a CPU there is one axis of lanes, or none."""
    return int(next(iter(expression.lanes))[1]) if expression.lanes else 0


def _series_of(x: e.Call) -> Callable[..., e.Expression] | None:
    if x.function in special.FOR_FLOATS and x.dtype is not DType.DOUBLE:
        return special.FOR_FLOATS[x.function]
    return _SPELT_OUT.get(x.function)


class Expressions:
    """Prints expressions into one function, which says where its variables and buffers are."""

    def __init__(
        self,
        out: Instructions,
        variable: Callable[[e.Variable], Register],
        memory: Callable[[e.Pointer], Memory],
        converts_halves: bool,
    ) -> None:
        self._out, self._variable, self._memory, self._converts_halves = out, variable, memory, converts_halves

    def value(self, x: e.Expression, known: dict[int, Register] | None = None) -> Register:
        """`known` holds, by identity, the parts of a spelt-out function that have been printed."""
        if known is not None and id(x) in known:
            return known[id(x)]
        result = self._value(x, known)
        if known is not None:
            known[id(x)] = result
        return result

    def _value(self, x: e.Expression, known: dict[int, Register] | None) -> Register:
        out = self._out
        match x:
            case e.Variable():
                return self._variable(x)
            case e.Number():
                return self._rounded(constant(x.value, element_of(x.dtype)), x.dtype)
            case e.Call():
                return self._call(x, [self.value(operand, known) for operand in x.operands])
            case e.LaneNumbers():
                return replace(constant(0, "i64"), steps=tuple(range(width_of(x))))
            case e.Broadcast():
                return self.value(x.operand, known)
            case e.Load():
                mask = self.value(x.mask) if x.mask else None
                return self._widened(self._memory(x.pointer).load(self.value(x.offset), mask), x.dtype)
            case e.Shuffle():
                return self._shuffle(x)
            case e.LargestLane():
                (lanes,) = out.alike(self.value(x.operand))
                if not lanes.width:
                    return lanes
                function = f"llvm.vector.reduce.smax.{suffix_of('i64', lanes.width)}"
                return out.call(function, "i64", 0, out.with_spare(lanes, constant(-(2**63), "i64")))
        raise AssertionError(f"a CPU has no {type(x).__name__}")

    def _call(self, x: e.Call, operands: list[Register]) -> Register:
        out, element = self._out, element_of(x.dtype)
        if x.function == "where":
            return apply(out, "where", operands)
        if x.function == "reinterpret":
            return out.convert("bitcast", operands[0], element)
        if x.function == "cast":
            result = convert(out, operands[0], element)
        elif series := _series_of(x):
            if x.function in ("maximum", "minimum") and isinstance(x.operands[1], e.Number):
                operands.reverse()  # the first is tested for NaN, which is free for a constant
            result = self._spelt_out(series, x.dtype.computed_in, *operands)
            if x.function in ("sin", "cos"):
                result = self._for_any_angle(x.function, operands[0], result)
        else:
            result = apply(out, x.function, operands)
        return self._rounded(result, x.dtype)

    def _spelt_out(self, function: Callable[..., e.Expression], dtype: DType, *operands: Register) -> Register:
        parameters = [e.Variable(dtype, e.SCALAR, "operand") for _ in operands]
        return self.value(function(*parameters), dict(zip(map(id, parameters), operands, strict=True)))

    def _for_any_angle(self, function: str, angle: Register, by_series: Register) -> Register:
        """The C library is called only if a lane is too large for the series, and only such lanes take its result."""
        out, cell = self._out, self._out.allocate(by_series.type)
        is_huge = apply(out, "gt", [apply(out, "abs", [angle]), constant(angles.LARGEST_ANGLE, angle.element)])
        out.do(f"store {by_series.typed}, ptr {cell}")
        with when(out, out.any_lane(is_huge)):
            out.do(f"store {out.select(is_huge, apply(out, function, [angle]), by_series).typed}, ptr {cell}")
        return out.make(f"load {by_series.type}, ptr {cell}", by_series.element, by_series.width)

    def _shuffle(self, x: e.Shuffle) -> Register:
        out, width = self._out, width_of(x.first) or 1
        first, second = (out.vector(self.value(operand), width) for operand in (x.first, x.second))
        result = out.shuffle(first, x.order, second)
        return result if x.lanes else out.lane(result, 0)

    def _narrowed(self, x: Register, dtype: DType) -> Register:
        """As it is stored."""
        if dtype not in HALVES:
            return x
        if dtype is DType.HALF and self._converts_halves:
            return self._out.convert("bitcast", self._out.convert("fptrunc", x, "half"), "i16")
        bits = self._spelt_out(maths.to_half if dtype is DType.HALF else maths.to_bfloat16, DType.FLOAT, x)
        return self._out.convert("trunc", bits, "i16")

    def _widened(self, x: Register, dtype: DType) -> Register:
        if dtype not in HALVES:
            return x
        if dtype is DType.HALF and self._converts_halves:
            return self._out.convert("fpext", self._out.convert("bitcast", x, "half"), "float")
        function = maths.from_half if dtype is DType.HALF else maths.from_bfloat16
        return self._spelt_out(function, DType.SMALL_INDEX, self._out.convert("zext", x, "i32"))

    def _rounded(self, x: Register, dtype: DType) -> Register:
        return self._widened(self._narrowed(x, dtype), dtype)

    def store(self, statement: Store) -> None:
        out, dtype, memory = self._out, statement.pointer.dtype, self._memory(statement.pointer)
        offset, value = self.value(statement.offset), self.value(statement.value)
        mask = self.value(statement.mask) if statement.mask else None

        def add(offset: Register, term: Register, mask: Register | None) -> None:
            with when(out, mask):
                total = apply(out, "add", [self._widened(memory.load(offset, None), dtype), term])
                memory.store(offset, self._narrowed(total, dtype), None)

        width = width_of(statement.offset)
        if not statement.adds:
            memory.store(offset, self._narrowed(value, dtype), mask)
        elif not width or (are_neighbours(offset.steps) and (mask is None or mask.is_uniform)):
            add(offset, value, mask)
        else:  # lanes may meet, so they take turns
            offset, value = out.vector(offset, width), out.vector(value, width)
            for lane in range(width):
                add(out.lane(offset, lane), out.lane(value, lane), out.lane(mask, lane) if mask else None)
