"""Runs kernels in Triton's interpreter, in a process that may compile kernels as well.

This is the only module that patches Triton. Every patch is undone after each launch, and launches take turns.
"""

from __future__ import annotations

import math
import re
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter as triton_interpreter
from triton.runtime.jit import JITFunction

from brainc.kernels.kernel import OutOfBounds
from brainc.kernels.triton.build import function_of, module_of
from brainc.kernels.triton.kernel import Kernel

# (program, "load" | "store" | "atomic", argument number, byte addresses) for each access to memory
Observer = Callable[[tuple[int, ...], str, int, np.ndarray], None]

_MOST_PROGRAMS = (2**31 - 1, 65535, 65535)
_turn = threading.Lock()


@lru_cache(maxsize=4096)
def _rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    return triton_interpreter.InterpretedFunction(function).rewrite()


class _Libdevice:
    """The interpreter has none of libdevice's functions. NumPy or `math` has them, under much the same names."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        getattr(libdevice, name)  # one that a GPU lacks must not work here either
        spelling = re.sub("^a(?=sin|cos|tan)", "arc", name).replace("pow", "power")
        compute = getattr(np, spelling, None) or np.vectorize(getattr(math, name), otypes=[float])

        def function(*operands: Any) -> Any:
            data = compute(*(x.handle.data for x in operands)).astype(operands[0].handle.data.dtype)
            dtype = operands[0].dtype
            type = tl.block_type(dtype, list(data.shape)) if any(x.type.is_block() for x in operands) else dtype
            return tl.tensor(triton_interpreter.TensorHandle(data, dtype), type)

        return function


def _combine(
    ops: Any, like: Sequence[Any], left: Sequence[np.ndarray], right: Sequence[np.ndarray]
) -> list[np.ndarray]:
    tensors = [ops.to_tensor(data, x.dtype) for side in (left, right) for data, x in zip(side, like, strict=True)]
    result = ops.combine_fn(*tensors)
    return [x.handle.data for x in (result if isinstance(result, tuple) else (result,))]


def _reduce_by_halves(ops: Any, inputs: Sequence[Any]) -> list[Any]:
    """Triton's own applies a custom combiner to one element at a time."""
    inputs, axis = ops.unravel(inputs, ops.axis)
    data = [x.handle.data for x in inputs]
    while data[0].shape[axis] > 1:
        data = _combine(ops, inputs, *zip(*(np.split(x, 2, axis) for x in data), strict=True))
    return [
        ops.to_tensor(x if ops.keep_dims else x.squeeze(axis), like.dtype) for x, like in zip(data, inputs, strict=True)
    ]


def _scan_by_doubling(ops: Any, inputs: Sequence[Any]) -> list[Any]:
    data = [np.moveaxis(x.handle.data, ops.axis, 0) for x in inputs]
    reach = 1
    while reach < len(data[0]):
        combined = _combine(ops, inputs, [np.roll(x, reach, 0) for x in data], data)
        data = [np.concatenate([x[:reach], y[reach:]]) for x, y in zip(data, combined, strict=True)]
        reach *= 2
    return [ops.to_tensor(np.moveaxis(x, 0, ops.axis).copy(), like.dtype) for x, like in zip(data, inputs, strict=True)]


def _splat(builder: Any, type: Any, scalar: Any) -> Any:
    """Triton's own gives a comparison's result the type of its operands, and so makes a mask of numbers."""
    return triton_interpreter.TensorHandle(np.full(type.shape, scalar.data.flat[0]), type.scalar)


def _rounding(cast: Callable[..., Any]) -> Callable[..., Any]:
    """Triton's own cast to bfloat16 truncates, where a GPU rounds to the nearest; and from it, it loses subnormals."""

    def rounded(x: Any, type: Any) -> Any:
        if x.dtype.scalar == tl.bfloat16:
            x = triton_interpreter.TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        if type.scalar != tl.bfloat16:
            return cast(x, type)
        bits = x.data.astype(np.float32).view(np.uint32)
        upper = np.where(np.isnan(x.data), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return triton_interpreter.TensorHandle(upper.astype(np.uint16), tl.bfloat16)

    return rounded


def _widening(dot: Callable[..., Any], cast: Callable[..., Any]) -> Callable[..., Any]:
    """Triton's own multiplies the bits of bfloat16s as integers, and never adds in order, as a GPU does for "ieee"."""

    def widened(a: Any, b: Any, total: Any, precision: Any, *options: Any) -> Any:
        a, b = cast(a, total.dtype), cast(b, total.dtype)
        if precision.name != "IEEE":
            return dot(a, b, total, precision, *options)
        for k in range(a.data.shape[-1]):
            factors = (triton_interpreter.TensorHandle(x, total.dtype) for x in (a.data[..., [k]], b.data[..., [k], :]))
            total = triton_interpreter.interpreter_builder.create_fma(*factors, total)
        return total

    return widened


def _copy(assembly: str, constraints: str, operands: Sequence[Any], *options: Any) -> Any:
    """The interpreter runs no assembly, and kernels have only this."""
    assert assembly == "mov.b32 $0, $1;"
    return operands[0]


def _quick_constructors() -> tuple[Callable[..., None], Callable[..., None]]:
    """Of tensors and their types. Triton's own work out and check a shape anew for each value, which is slow."""
    init_tensor, init_type = tl.tensor.__init__, tl.block_type.__init__
    tensors: dict[str, dict[str, Any]] = {}
    block_types: dict[tuple[Any, ...], dict[str, Any]] = {}

    def tensor(self: Any, handle: Any, type: Any) -> None:
        if type.name not in tensors:
            init_tensor(self, None, type)
            tensors[type.name] = dict(vars(self))
        vars(self).update(tensors[type.name], handle=handle)

    def block_type(self: Any, element_ty: Any, shape: Sequence[Any]) -> None:
        if (key := (element_ty.name, *shape)) not in block_types:
            init_type(self, element_ty, shape)
            block_types[key] = dict(vars(self))
        vars(self).update(block_types[key])

    return tensor, block_type


_init_tensor, _init_block_type = _quick_constructors()


@contextmanager
def _patched(module: types.ModuleType) -> Iterator[Any]:
    scope = triton_interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    try:
        scope.set_attr(JITFunction, "__call__", lambda jit, *args, **kwargs: _rewritten(jit.fn)(*args, **kwargs))
        scope.set_attr(tl.tensor, "__index__", lambda x: int(x.handle.data.item()))  # 3.6 fails on NumPy 2.4
        scope.set_attr(tl.tensor, "__init__", _init_tensor)
        scope.set_attr(tl.block_type, "__init__", _init_block_type)
        scope.set_attr(triton_interpreter.ReduceOps, "generic_reduce", _reduce_by_halves)
        scope.set_attr(triton_interpreter.ScanOps, "generic_scan", _scan_by_doubling)
        scope.set_attr(triton_interpreter.InterpreterBuilder, "create_splat", _splat)
        builder = triton_interpreter.interpreter_builder
        scope.set_attr(
            builder, "options", replace(builder.options, sanitize_overflow=False)
        )  # never asserted, but slow
        scope.set_attr(builder, "cast_impl", _rounding(builder.cast_impl))
        scope.set_attr(builder, "create_dot", _widening(builder.create_dot, builder.cast_impl))
        scope.set_attr(tl, "inline_asm_elementwise", _copy)
        scope.set_attr(module, "libdevice", _Libdevice())
        with np.errstate(all="ignore"):
            yield scope
    finally:
        scope.restore()


def _watch(scope: Any, kernel: Kernel, buffers: Sequence[Any], observer: Observer | None) -> None:
    builder = triton_interpreter.interpreter_builder
    ranges = [(x.data_ptr(), x.data_ptr() + x.numel() * x.element_size()) for x in buffers]

    def guard(method: str, kind: str, pointer_at: int, mask_at: int) -> None:
        original = getattr(builder, method)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            pointers = args[pointer_at].data
            addresses = pointers[np.broadcast_to(args[mask_at].data, pointers.shape)]
            if addresses.size:
                low, high = int(addresses.min()), int(addresses.max())
                inside = [i for i, (begin, end) in enumerate(ranges) if begin <= low and high < end]
                if not inside:
                    raise OutOfBounds(f"{kernel.name}: a {kind} of program {builder.grid_idx} leaves its buffer")
                if observer:
                    observer(builder.grid_idx, kind, inside[0], addresses)
            return original(*args, **kwargs)

        scope.set_attr(builder, method, guarded)

    guard("create_masked_load", "load", 0, 1)
    guard("create_masked_store", "store", 0, 2)
    guard("create_atomic_rmw", "atomic", 1, 3)


def interpret(
    kernel: Kernel,
    grid: tuple[int, int, int],
    buffers: Sequence[Any],
    blocks: Sequence[int | str],
    *,
    checked: bool = False,
    observer: Observer | None = None,
) -> None:
    """`buffers` are contiguous CPU tensors. When `checked`, programs also run last to first, as a GPU might."""
    assert all(size <= most for size, most in zip(grid, _MOST_PROGRAMS, strict=True)), f"no GPU can launch {grid}"
    function = function_of(kernel).fn
    with _turn, _patched(module_of(kernel)) as scope:
        if checked or observer:
            _watch(scope, kernel, buffers, observer)
        builder = triton_interpreter.interpreter_builder
        pointers = [triton_interpreter._implicit_cvt(buffer) for buffer in buffers]
        builder.set_grid_dim(*grid)
        try:
            for program in product(*(range(size)[:: -1 if checked else 1] for size in grid)):
                builder.set_grid_idx(*program)
                _rewritten(function)(*pointers, *blocks)
        except Exception as fault:
            fault.add_note(f"in kernel {kernel.name}")  # the traceback may name its twin
            raise
