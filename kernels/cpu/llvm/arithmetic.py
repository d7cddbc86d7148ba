"""The kernel IR's scalar functions as LLVM instructions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from brainc.kernels.cpu.llvm.instructions import Instructions, Register, constant, suffix_of, type_of

_REAL = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_WHOLE = {
    **{name: name for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{"quotient": "udiv", "remainder": "urem", "shift_left": "shl", "shift_right": "lshr"},
}
_REAL_TESTS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_WHOLE_TESTS = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}
_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "copysign": "copysign",
    "fma": "fmuladd",
}
_BITS = {"i1": 1, "i32": 32, "i64": 64, "float": 32, "double": 64}


def apply(out: Instructions, function: str, operands: Sequence[Register]) -> Register:
    """A function that has no instruction is the C library's of that name, called for each lane."""
    if function == "where":
        condition, then, otherwise = operands
        if condition.is_uniform:
            return out.select(condition, *out.alike(then, otherwise))
        return out.select(*out.alike(*operands))
    is_real = operands[0].element[0] != "i"
    if not is_real and len(operands) == 2 and (regular := _regular(out, function, *operands)):
        return regular
    x, *others = out.alike(*operands)
    if function in _REAL_TESTS:
        test = f"fcmp {_REAL_TESTS[function]}" if is_real else f"icmp {_WHOLE_TESTS[function]}"
        return out.binary(test, x, others[0], "i1")
    if function == "neg":
        return out.make(f"fneg {x.typed}" if is_real else f"sub {x.type} zeroinitializer, {x.text}", x.element, x.width)
    if function in ("quotient", "remainder") and not is_real and others[0].text[0] == "%":
        others[0] = out.with_spare(others[0], constant(1, x.element))
    if not is_real or function in _REAL:
        return out.binary((_REAL if is_real else _WHOLE)[function], x, others[0])
    if function in _INTRINSICS:
        return out.call(f"llvm.{_INTRINSICS[function]}.{suffix_of(x.element, x.width)}", x.element, x.width, x, *others)
    return _in_each_lane(out, function + ("f" if x.element == "float" else ""), [x, *others])


def _in_each_lane(out: Instructions, function: str, operands: Sequence[Register]) -> Register:
    element, width = operands[0].element, operands[0].width
    if not width:
        return out.call(function, element, 0, *operands)
    result = Register("zeroinitializer", element, width)
    for lane in range(width):
        one = out.call(function, element, 0, *(out.lane(x, lane) for x in operands))
        result = out.make(f"insertelement {result.typed}, {one.typed}, i64 {lane}", element, width)
    return result


def _regular(out: Instructions, function: str, a: Register, b: Register) -> Register | None:
    """Arithmetic on indices that keeps the lanes at known distances, so that loads can be of whole vectors."""
    if a.width or b.width or a.element == "i1":
        return None
    if function == "mul" and a.text[0] != "%" and not a.steps:
        a, b = b, a
    factor = int(b.text) if b.text[0] != "%" and not b.steps else None
    if function in ("add", "sub"):
        width = max(len(a.steps), len(b.steps))
        steps = map(getattr(operator, function), a.steps or [0] * width, b.steps or [0] * width)
        return _index(out.binary(function, a, b), tuple(steps), math.gcd(a.multiple, b.multiple))
    if function == "mul" and factor is not None:
        return _index(out.binary("mul", a, b), tuple(step * factor for step in a.steps), a.multiple * abs(factor))
    if function in ("quotient", "remainder") and factor and a.steps and min(a.steps) >= 0:
        common = math.gcd(a.multiple, factor)
        if common == factor or max(a.steps) < common:  # then no lane carries differently as the start moves
            start = out.binary(_WHOLE[function], a, b)
            if function == "quotient":
                return _index(
                    start,
                    tuple(step // factor for step in a.steps),
                    max(a.multiple // factor, 1) if common == factor else 1,
                )
            return _index(start, tuple(step % factor for step in a.steps), common)
    return None


def _index(start: Register, steps: tuple[int, ...], multiple: int) -> Register:
    return replace(start, steps=steps if any(steps) else (), multiple=multiple)


def convert(out: Instructions, x: Register, element: str) -> Register:
    if x.element == element:
        return x
    (x,) = out.alike(x)
    if element == "i1":
        return apply(out, "ne", [x, constant(0, x.element)])
    was_real, is_real, widens = x.element[0] != "i", element[0] != "i", _BITS[element] > _BITS[x.element]
    if was_real and is_real:
        return out.convert("fpext" if widens else "fptrunc", x, element)
    if was_real:  # LLVM would let the result for NaN, or for a huge number, poison even a test that rejects it
        whole = out.convert("fptosi", x, element)
        return out.make(f"freeze {type_of(element, x.width)} {whole.text}", element, x.width)
    if x.element == "i1":
        return out.convert("uitofp" if is_real else "zext", x, element)
    return out.convert("sitofp" if is_real else "sext" if widens else "trunc", x, element)
