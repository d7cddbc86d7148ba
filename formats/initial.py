"""The value that a parameter has before it is trained or loaded."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from brainc.dsl.diagnostics.errors import error, suggest
from brainc.dsl.network.types import show_shape
from brainc.formats import memory
from brainc.formats.cntk_random import distributions
from brainc.formats.files import listing
from brainc.formats.fitting import narrow
from brainc.lowering.ir.graph import Shape

_DRAWN_AT_ONCE = 2**20


def _uniform(random: np.random.Generator, count: int) -> np.ndarray:
    return random.uniform(-1.0, 1.0, count)


def _normal(random: np.random.Generator, count: int) -> np.ndarray:
    return random.standard_normal(count)


def _truncated_normal(random: np.random.Generator, count: int) -> np.ndarray:
    """Within two standard deviations, as in CNTK."""
    values = random.standard_normal(count)
    while len(outside := np.flatnonzero(np.abs(values) > 2)):
        values[outside] = random.standard_normal(len(outside))
    return values


# A distribution of unit spread, and its factor from fan-in and fan-out.
_RANDOM: dict[str, tuple[Callable[[np.random.Generator, int], np.ndarray], Callable[[int, int], float]]] = {
    "uniform": (_uniform, lambda fan_in, fan_out: 0.05),
    "uniform1": (_uniform, lambda fan_in, fan_out: 1.0),
    "xavier": (_uniform, lambda fan_in, fan_out: math.sqrt(3 / fan_in)),
    "glorotUniform": (_uniform, lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out))),
    "heUniform": (_uniform, lambda fan_in, fan_out: math.sqrt(6 / fan_in)),
    "gaussian": (_normal, lambda fan_in, fan_out: 0.2 / math.sqrt(fan_in)),
    "normal": (_normal, lambda fan_in, fan_out: 1.0),
    "TruncNormal": (_truncated_normal, lambda fan_in, fan_out: 1.0),
    "glorotNormal": (_normal, lambda fan_in, fan_out: math.sqrt(2 / (fan_in + fan_out))),
    "heNormal": (_normal, lambda fan_in, fan_out: math.sqrt(2 / fan_in)),
}
_AS_IN_CNTK: dict[object, distributions.Distribution] = {
    _uniform: distributions.uniform,
    _normal: distributions.normal,
    _truncated_normal: distributions.truncated_normal,
}
INITIALIZERS = (*_RANDOM, "zero", "fixedValue", "bilinear", "values")


def initial_value(shape: Shape, attrs: Mapping[str, Any], dtype: np.dtype) -> np.ndarray:
    """`shape` is in BrainScript's order, and the result in array order.

    Values are made in float64 and then rounded, so that both precisions start from the same network.
    """
    init, count = attrs.get("init") or "uniform", math.prod(shape)
    # A draw in pieces gives the same values as a single one, but not if some are drawn again.
    step = count if init in ("TruncNormal", "bilinear") else min(count, _DRAWN_AT_ONCE)
    memory.require(count * np.dtype(dtype).itemsize + step * 16, f"a parameter {show_shape(shape)}")
    if init in ("zero", "fixedValue"):
        value = float(attrs.get("value", 0)) if init == "fixedValue" else 0.0
        return np.full(shape[::-1], narrow(np.array(value), dtype), dtype)
    if init == "values":
        values = np.asarray(attrs["values"])
        if values.size != count:
            given = f"{values.size} initial values are given"
            raise error(f"{given} for a parameter {show_shape(shape)}, which has {count}")
    elif init == "bilinear":
        values = _bilinear(shape)
    elif init in _RANDOM:
        draw, spread = _RANDOM[init]
        fans = _fans(shape, int(attrs.get("initFilterRank", 0)), int(attrs.get("initOutputRank", 1)))
        if attrs.get("generator") == "CNTK":
            width = _cntk_spread(spread(*fans), attrs, dtype)
            return distributions.drawn(_AS_IN_CNTK[draw], int(attrs["seed"]), width, count).reshape(shape[::-1])
        random = np.random.default_rng(int(attrs.get("seed", 0)) % 2**64)
        factor, values = spread(*fans) * float(attrs.get("initValueScale", 1)), np.empty(count, dtype)
        for start in range(0, count, step):
            values[start : start + step] = narrow(draw(random, min(step, count - start)) * factor, dtype)
        return values.reshape(shape[::-1])
    else:
        advice = suggest(init, INITIALIZERS) or f"use one of {listing(INITIALIZERS)}"
        raise error(f"`{init}` is not a way to initialize a parameter", help=advice)
    return narrow(values, dtype).reshape(shape[::-1])


def _cntk_spread(spread: float, attrs: Mapping[str, Any], dtype: np.dtype) -> np.floating:
    """Rounded where CNTK rounds it."""
    single = np.dtype(np.float32)
    base = narrow(np.array(spread), single if attrs["init"] == "uniform" else dtype)
    scale = narrow(np.array(attrs["initValueScale"]), single if attrs["singleScale"] else dtype)
    with np.errstate(over="ignore"):
        product: np.floating = (base.astype(dtype) * scale.astype(dtype))[()]
    if not np.isfinite(product):
        raise error(f"`initValueScale` is {attrs['initValueScale']:g}, which gives no finite values")
    return product


def _fans(shape: Shape, filter_rank: int, output_rank: int) -> tuple[int, int]:
    if filter_rank < 0 or filter_rank + abs(output_rank) > max(len(shape), 1):
        ranks = f"initFilterRank={filter_rank} and initOutputRank={output_rank}"
        raise error(
            f"{ranks} do not fit a parameter {show_shape(shape)}",
            help=f"together they can cover at most its {len(shape)} axes",
        )
    window, rest = math.prod(shape[:filter_rank]), shape[filter_rank:]
    front, back = math.prod(rest[:output_rank]), math.prod(rest[output_rank:])
    outputs, inputs = (front, back) if output_rank >= 0 else (back, front)
    return max(window * inputs, 1), max(window * outputs, 1)


def _bilinear(shape: Shape) -> np.ndarray:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise error(
            f"init='bilinear' does not fit a parameter {show_shape(shape)}",
            help="it needs a kernel (width:height:channels:channels)",
        )
    across, down = (1 - np.abs(np.arange(k) - (k - 1) / 2) / ((k + 1) // 2) for k in shape[:2])
    return np.multiply.outer(np.eye(shape[2]), np.outer(down, across))
