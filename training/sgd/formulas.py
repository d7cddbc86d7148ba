"""CNTK's learners and Adam, as one graph from parameters, gradients and moments to their next values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from brainc.driver.tables import Table, table_of
from brainc.driver.updates import placeholder
from brainc.dsl.config.blocks import Block
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Origin, Shape, Value, label
from brainc.lowering.rules.context import shape_of
from brainc.lowering.rules.dropout import WORD, random_words
from brainc.training.gradients import gradient_name

# The numbers that change from step to step. They are worked out on the host, in double precision.
RATES = ("rate", "momentum", "gain", "samples", "decay", "growth", "target", "first")
ADAM_RATES = (*RATES[:6], "size", "share", "unbias mean", "unbias root")
RATES_INPUT = "rates of the step"
ADAMS = ("adam", "adamW")
_sqrt, _larger, _smaller = (partial(b.apply, name) for name in ("sqrt", "maximum", "minimum"))


@dataclass
class _Update:
    """Of one parameter, or with `table`, of the rows of it that the step touches."""

    sgd: Block
    rates: Mapping[str, Value]
    name: str
    shape: Shape
    real: DType
    rate: Value
    table: Table | None
    touched: Value | None = None  # of a table whose rows no input names: those that have a gradient
    moments: dict[str, Value] = field(default_factory=dict)

    def current(self, name: str, shape: Shape) -> Value:
        """What the step changes of a parameter or a moment."""
        whole = b.reshape(placeholder(name, shape, self.real, parameter=True), self.shape)
        return b.gather(whole, None, self.table.rows) if self.table else whole

    def old(self, moment: str) -> Value:
        return self.current(f"{moment} of {self.name}", self.shape)

    def keep(self, moment: str, value: Value) -> Value:
        self.moments[f"{moment} of {self.name}"] = value
        return value

    def smoothed(self, term: Value, gain: Value) -> Value:
        return b.add(b.mul(self.old("momentum"), self.rates["momentum"]), b.mul(term, gain))

    def scaled(self, g: Value, multipliers: Value) -> Value:
        """The step of a learner that has a multiplier for each value."""
        rate = self.rate
        if self.sgd.get("normWithAveMultiplier", True):
            rate = b.div(rate, self._mean(multipliers))
        return b.mul(b.mul(g, multipliers), rate)

    def _mean(self, x: Value) -> Value:
        """Over the rows that the step changes."""
        if self.touched:
            rows = b.reduce("sum", b.cast(self.touched, x.dtype))
            total = b.reduce("sum", b.where(self.touched, x, 0))
            return b.where(b.gt(rows, 0), b.div(total, b.mul(rows, self.shape[1])), 1)
        count = b.mul(b.cast(b.table("count", x.axis), x.dtype), x.type.size) if x.axis else x.type.size
        return b.div(_total(x), count)


def _total(x: Value) -> Value:
    return b.reduce_rows("sum", b.reduce("sum", x), None)


def _momentum(u: _Update, g: Value) -> Value:
    if u.table or u.touched:  # CNTK keeps the rate outside the velocity, and leaves that alone without momentum
        velocity, rate = u.smoothed(g, u.rates["gain"]), u.rate
        if u.touched:
            velocity, rate = b.where(u.touched, velocity, u.old("momentum")), b.where(u.touched, rate, 0)
        u.keep("momentum", b.where(b.gt(u.rates["momentum"], 0), velocity, u.old("momentum")))
        return b.mul(velocity, rate)
    gain = b.mul(u.rates["gain"], u.rate)
    velocity = u.keep("momentum", u.smoothed(g, gain))
    return b.add(b.mul(velocity, u.rates["momentum"]), b.mul(g, gain)) if u.sgd.get("useNAG") else velocity


def _adagrad(u: _Update, g: Value) -> Value:
    squares = u.keep("squares", b.add(u.old("squares"), b.mul(g, g)))
    return u.scaled(g, b.div(1, _sqrt(b.add(squares, 1e-16))))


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


def _adam(u: _Update, g: Value) -> Value:
    """As in torch, whose usual loss is a mean and whose rate is for a step."""
    g = b.mul(g, u.rates["share"])
    mean = b.add(b.mul(u.old("mean"), u.rates["momentum"]), b.mul(g, u.rates["gain"]))
    square = b.add(b.mul(u.old("mean square"), u.rates["decay"]), b.mul(b.mul(g, g), u.rates["growth"]))
    root = b.add(b.mul(_sqrt(u.keep("mean square", square)), u.rates["unbias root"]), u.sgd.get("adamEpsilon", 1e-8))
    return b.mul(b.div(u.keep("mean", mean), root), b.mul(b.mul(u.rate, u.rates["size"]), u.rates["unbias mean"]))


_STEPS: dict[str, Callable[[_Update, Value], Value]] = {
    "none": _momentum,
    "adagrad": _adagrad,
    "fsAdagrad": _fsadagrad,
    "rmsProp": _rmsprop,
    **dict.fromkeys(ADAMS, _adam),
}


def _clipped(u: _Update, g: Value) -> Value:
    threshold = u.sgd.get("clippingThresholdPerSample", math.inf)
    if threshold == math.inf:
        return g
    bound = b.mul(u.rates["samples"], threshold)
    if u.sgd.get("gradientClippingWithTruncation", True):
        return _smaller(_larger(g, b.neg(bound)), bound)
    wide = b.cast(g, DType.DOUBLE)  # the gradients that need clipping most would overflow when squared
    norm = b.cast(_sqrt(_total(b.mul(wide, wide))), g.dtype)
    return b.mul(g, b.where(b.gt(norm, bound), b.div(bound, norm), 1))


def _noise(name: str, like: Value) -> Value:
    """Standard normal, by Box and Muller's method."""
    radius, angle = (b.cast(random_words(f"{part} of {name}", like.type), like.dtype) for part in ("radius", "angle"))
    radius = _sqrt(b.mul(b.apply("log", b.mul(b.add(radius, 1), 1 / WORD)), -2))
    return b.mul(radius, b.apply("cos", b.mul(angle, 2 * math.pi / WORD)))


def kind_of(sgd: Block) -> str:
    return "adagrad" if sgd.get("useAdagrad") else sgd.get("gradUpdateType", "none")


def _keeps_to_rows(sgd: Block) -> bool:
    """Whether the formula leaves a row alone that has no gradient."""
    return kind_of(sgd) == "adagrad" or (kind_of(sgd) == "none" and not sgd.get("useNAG"))


def _penalty(sgd: Block, key: str, node: Node, users: Sequence[Node], default: float = 0) -> float:
    exempt = any(
        user.op.name == "BatchNormalization"
        and node in user.inputs[1:3]
        and (user.attrs["disableRegularization"] or sgd.get("disableRegInBatchNormalization"))
        for user in users
    )
    return 0 if exempt else sgd.get(key, default)


def _stepped(u: _Update, w: Value, g: Value, l2: float, decay: float = 0) -> Value:
    """`l2` adds to the gradient, and `decay` shrinks the weights apart from it."""
    g = _clipped(u, g)
    if l2:
        g = b.add(g, b.mul(w, b.mul(u.rates["samples"], l2)))
    if decay:
        w = b.mul(w, b.sub(1, b.mul(b.mul(u.rate, u.rates["size"]), decay)))
    return b.sub(w, _STEPS[kind_of(u.sgd)](u, g))


def _disturbed(u: _Update, w: Value, l1: float) -> Value:
    """Noise and L1, which follow the step and change every value."""
    if deviation := u.sgd.get("gaussianNoiseInjectStd"):
        w = b.add(w, b.mul(_noise(u.name, w), deviation))
    if l1:
        shrink = b.mul(b.mul(u.rate, u.rates["samples"]), l1)
        w = b.sub(w, _smaller(_larger(w, b.neg(shrink)), shrink))
    return w


class Graphs:
    """The new values of all parameters and moments, by their names."""

    def __init__(self, sgd: Block, real: DType) -> None:
        names = ADAM_RATES if kind_of(sgd) in ADAMS else RATES
        vector = placeholder(RATES_INPUT, (len(names),), real)
        self._rates = {name: b.reshape(b.narrow(vector, 0, i, i + 1), ()) for i, name in enumerate(names)}
        self._sgd, self._real = sgd, real
        self.step: dict[str, Value] = {}
        self.tables: dict[str, Table] = {}  # for those of which `step` gives only some rows
        self.afterwards: dict[str, Value] = {}  # of whole tables, once those rows are stored

    def add(self, node: Node, users: Sequence[Node]) -> None:
        sgd, rates, real = self._sgd, self._rates, self._real
        name, shape, multiplier = node.name, shape_of(node), node.attrs["learningRateMultiplier"]
        rate = rates["rate"] if multiplier == 1 else b.mul(rates["rate"], multiplier)
        l1, l2 = (_penalty(sgd, key, node, users) for key in ("L1RegWeight", "L2RegWeight"))
        if kind_of(sgd) == "adamW":
            decay = _penalty(sgd, "weightDecay", node, users, default=0.01)
        else:
            l2, decay = l2 + _penalty(sgd, "weightDecay", node, users), 0
        table = None if l2 else table_of(node, users)
        named = table if table and table.inputs and _keeps_to_rows(sgd) else None
        u = _Update(sgd, rates, name, table.shape if table else shape, real, rate, named)
        w = u.current(name, shape)
        if u.table:
            w = _stepped(u, w, u.table.placeholder(gradient_name(name), real), l2)
            self.tables |= dict.fromkeys([name, *u.moments], u.table)
            whole = placeholder(name, shape, real, parameter=True)
            if (disturbed := _disturbed(u, whole, l1)) is not whole:
                self.afterwards[name] = label(disturbed, Origin(f"new {name}", node.span))
        else:
            g = b.reshape(placeholder(gradient_name(name), shape, real), u.shape)
            if table and _keeps_to_rows(sgd):
                u.touched = b.ne(b.reduce("sum", b.apply("abs", g), [1], keep=True), 0)
            w = b.reshape(_disturbed(u, _stepped(u, w, g, l2, decay), l1), shape)
        self.step |= {key: label(x, Origin(f"new {key}", node.span)) for key, x in {name: w, **u.moments}.items()}
