"""CNTK's learners, as one graph from parameters, gradients and moments to their next values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.feeding import random_key, upload
from brainc.driver.parameters import host_type
from brainc.driver.updates import commit, placeholder
from brainc.dsl.config.blocks import Block
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Origin, Shape, Value, label
from brainc.lowering.rules.context import RANDOM_KEY, shape_of
from brainc.lowering.rules.dropout import WORD, random_words
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.training.measuring import gradient_name

# The numbers that change from step to step. They are worked out on the host, in double precision.
_RATES = ("rate", "momentum", "gain", "samples", "decay", "growth", "target", "first")
_sqrt, _larger, _smaller = (partial(b.apply, name) for name in ("sqrt", "maximum", "minimum"))


@dataclass
class _Update:
    """Of one parameter."""

    sgd: Block
    rates: Mapping[str, Value]
    name: str
    shape: Shape
    real: DType
    rate: Value
    touched: Value | None = None  # of a table that a sparse input reads: the rows that the minibatch read
    moments: dict[str, Value] = field(default_factory=dict)

    def old(self, moment: str) -> Value:
        return placeholder(f"{moment} of {self.name}", self.shape, self.real, parameter=True)

    def keep(self, moment: str, value: Value) -> Value:
        self.moments[f"{moment} of {self.name}"] = value
        return value

    def smoothed(self, term: Value, gain: Value) -> Value:
        return b.add(b.mul(self.old("momentum"), self.rates["momentum"]), b.mul(term, gain))

    def scaled(self, g: Value, multipliers: Value, touched: Value | None = None) -> Value:
        """The step of a learner that has a multiplier for each value."""
        rate = self.rate
        if self.sgd.get("normWithAveMultiplier", True):
            if touched is None:
                rate = b.div(rate, b.div(b.reduce("sum", multipliers), g.type.size))
            else:
                count = b.mul(b.reduce("sum", b.cast(touched, g.dtype)), g.type.size // touched.type.size)
                total = b.reduce("sum", b.where(touched, multipliers, 0))
                rate = b.where(b.gt(count, 0), b.div(b.mul(rate, count), total), 0)
        return b.mul(b.mul(g, multipliers), rate)


def _momentum(u: _Update, g: Value) -> Value:
    if u.touched is not None and not u.sgd.get("useNAG"):  # CNTK leaves the other rows, and keeps the rate outside
        velocity = u.smoothed(g, u.rates["gain"])
        u.keep("momentum", b.where(u.touched, velocity, u.old("momentum")))
        return b.mul(velocity, b.where(u.touched, u.rate, 0))
    gain = b.mul(u.rates["gain"], u.rate)
    velocity = u.keep("momentum", u.smoothed(g, gain))
    return b.add(b.mul(velocity, u.rates["momentum"]), b.mul(g, gain)) if u.sgd.get("useNAG") else velocity


def _adagrad(u: _Update, g: Value) -> Value:
    squares = u.keep("squares", b.add(u.old("squares"), b.mul(g, g)))
    return u.scaled(g, b.div(1, _sqrt(b.add(squares, 1e-16))), u.touched)


def _fsadagrad(u: _Update, g: Value) -> Value:
    squares = b.add(b.mul(u.old("squares"), u.rates["decay"]), b.mul(b.mul(g, g), u.rates["growth"]))
    # The multiplier is target / sqrt(squares), and at most 10. The bound comes first, as roots of 0 are slow.
    target = u.rates["target"]
    least = _larger(b.mul(b.mul(target, target), 0.01), 1e-36)
    term = b.div(g, _sqrt(_larger(u.keep("squares", squares), least)))
    return b.mul(u.keep("momentum", u.smoothed(term, b.mul(u.rates["gain"], target))), u.rate)


def _rmsprop(u: _Update, g: Value) -> Value:
    get, first, square = u.sgd.get, b.gt(u.rates["first"], 0), b.mul(g, g)
    gamma = get("rms_gamma", 0.99)
    squares = b.add(b.mul(b.where(first, square, u.old("squares")), gamma), b.mul(square, 1 - gamma))
    size = b.where(first, 0.02, u.old("step size"))
    sign = u.keep("sign", b.sub(b.cast(b.gt(g, 0), g.dtype), b.cast(b.lt(g, 0), g.dtype)))
    size = b.where(
        b.gt(b.mul(sign, u.old("sign")), 0),
        _smaller(b.mul(size, get("rms_wgt_inc", 1.2)), get("rms_wgt_max", 10.0)),
        _larger(b.mul(size, get("rms_wgt_dec", 0.75)), get("rms_wgt_min", 0.1)),
    )
    return u.scaled(g, b.div(u.keep("step size", size), _sqrt(b.add(u.keep("squares", squares), 1e-6))))


_STEPS: dict[str, Callable[[_Update, Value], Value]] = {
    "none": _momentum,
    "adagrad": _adagrad,
    "fsAdagrad": _fsadagrad,
    "rmsProp": _rmsprop,
}


def _clipped(u: _Update, g: Value) -> Value:
    threshold = u.sgd.get("clippingThresholdPerSample", math.inf)
    if threshold == math.inf:
        return g
    bound = b.mul(u.rates["samples"], threshold)
    if u.sgd.get("gradientClippingWithTruncation", True):
        return _smaller(_larger(g, b.neg(bound)), bound)
    wide = b.cast(g, DType.DOUBLE)  # the gradients that need clipping most would overflow when squared
    norm = b.cast(_sqrt(b.reduce("sum", b.mul(wide, wide))), g.dtype)
    return b.mul(g, b.where(b.gt(norm, bound), b.div(bound, norm), 1))


def _noise(name: str, like: Value) -> Value:
    """Standard normal, by Box and Muller's method."""
    radius, angle = (b.cast(random_words(f"{part} of {name}", like.type), like.dtype) for part in ("radius", "angle"))
    radius = _sqrt(b.mul(b.apply("log", b.mul(b.add(radius, 1), 1 / WORD)), -2))
    return b.mul(radius, b.apply("cos", b.mul(angle, 2 * math.pi / WORD)))


def _table_rows(parameter: Node, users: Sequence[Node]) -> int:
    """How many rows a sparse input picks from, if the parameter is used for nothing else."""
    rows = {user.inputs[1].type.size if user.op.name == "Times" and user.inputs[1].type.sparse else 0 for user in users}
    count = rows.pop() if len(rows) == 1 else 0
    return count if count and parameter.type.size % count == 0 else 0


def _next_values(
    sgd: Block, rates: Mapping[str, Value], node: Node, users: Sequence[Node], real: DType
) -> dict[str, Value]:
    shape, multiplier = shape_of(node), node.attrs["learningRateMultiplier"]
    rate = rates["rate"] if multiplier == 1 else b.mul(rates["rate"], multiplier)
    u = _Update(sgd, rates, node.name, shape, real, rate)
    w, g = placeholder(node.name, shape, real, parameter=True), placeholder(gradient_name(node.name), shape, real)
    exempt = any(
        user.op.name == "BatchNormalization"
        and node in user.inputs[1:3]
        and (user.attrs["disableRegularization"] or sgd.get("disableRegInBatchNormalization"))
        for user in users
    )
    l1, l2 = (0 if exempt else sgd.get(key, 0) for key in ("L1RegWeight", "L2RegWeight"))
    if not l2 and (rows := _table_rows(node, users)):
        u.shape = (rows, node.type.size // rows)
        w, g = b.reshape(w, u.shape), b.reshape(g, u.shape)
        u.touched = b.ne(b.reduce("sum", b.apply("abs", g), [1], keep=True), 0)
    g = _clipped(u, g)
    if l2:
        g = b.add(g, b.mul(w, b.mul(rates["samples"], l2)))
    kind = "adagrad" if sgd.get("useAdagrad") else sgd.get("gradUpdateType", "none")
    w = b.sub(w, _STEPS[kind](u, g))
    if deviation := sgd.get("gaussianNoiseInjectStd"):
        w = b.add(w, b.mul(_noise(node.name, w), deviation))
    if l1:
        shrink = b.mul(b.mul(rate, rates["samples"]), l1)
        w = b.sub(w, _smaller(_larger(w, b.neg(shrink)), shrink))
    values = {node.name: b.reshape(w, shape), **u.moments}
    return {name: label(value, Origin(f"new {name}", node.span)) for name, value in values.items()}


class Learner:
    """Steps the parameters, and keeps the moments. `nodes` are all that the criterion needs."""

    def __init__(self, sgd: Block, model: BoundNetwork, parameters: Sequence[Node], nodes: Sequence[Node]) -> None:
        self._model, self._host_type = model, host_type(model.precision)
        self._time_constant = sgd.get("varianceTimeConstant", 720_000.0)
        self._target, self._noisy = sgd.get("fsAdagradTargetAvDenom", 1.0), bool(sgd.get("gaussianNoiseInjectStd"))
        real = model.precision
        vector = placeholder("rates of the step", (len(_RATES),), real)
        rates = {name: b.reshape(b.narrow(vector, 0, i, i + 1), ()) for i, name in enumerate(_RATES)}
        users: dict[Node, list[Node]] = {node: [] for node in parameters}
        for node in nodes:
            for x in users.keys() & node.inputs:
                users[x].append(node)
        graph = {
            name: x for node in parameters for name, x in _next_values(sgd, rates, node, users[node], real).items()
        }
        self._function = model.backend.update_function(graph)
        self._learned = [node.name for node in parameters]
        self.moments = {
            name: torch.zeros(value.shape, dtype=TORCH_TYPES[real]).to(model.backend.device)
            for name, value in graph.items()
            if name not in model.tensors
        }
        self.steps, self.smoothed_samples = 0, 0.0

    def update(self, gradients: Mapping[str, Tensor], rate: float, momentum: float, samples: int) -> None:
        """`rate` and `momentum` are for one sample."""
        model, device = self._model, self._model.backend.device
        growth = -math.expm1(-samples / self._time_constant) if self._time_constant else 1.0
        self.smoothed_samples += growth * (samples - self.smoothed_samples)
        kept, target = momentum**samples, self._target * math.sqrt(self.smoothed_samples)
        numbers = [rate, kept, 1 - kept, samples, 1 - growth, growth, target, float(self.steps == 0)]
        given = {"rates of the step": upload(np.array(numbers, self._host_type), device, TORCH_TYPES[model.precision])}
        if self._noisy:
            given[RANDOM_KEY] = random_key(self.steps, 0, device)
        results = self._function({**model.tensors, **self.moments, **gradients, **given}, Layouts({}, 0))
        commit(model.tensors, {name: results.pop(name) for name in self._learned}, model.backend)
        commit(self.moments, results, model.backend)
        self.steps += 1
