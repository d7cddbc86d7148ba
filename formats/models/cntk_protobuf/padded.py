"""The result of `sequence.unpack`: sequences that CNTK pads to the longest, with their steps as a static axis.

No such tensor is made here. The steps stay on their dynamic axis, so each sequence is treated as if it were alone in
its minibatch. What CNTK would have in the padding is followed along, to tell whether that makes a difference.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from brainc.dsl.network.axes import is_pairs, is_sequence
from brainc.formats.models.cntk_protobuf.draft import Draft, Tensor
from brainc.formats.models.cntk_protobuf.file import ModelFault

UNPACKED = "UnpackSequence"  # as a tensor's operation
UNKNOWN = math.nan  # as padding
_FAR = 1e4  # a mask that adds this much to a score is meant as infinity


@dataclass(eq=False)
class Padded(Tensor):
    """Its one input holds the values, with an axis of size 1 at `time`. That lacks a dynamic axis if it needs none."""

    time: int = field(kw_only=True)
    padding: float = field(kw_only=True)
    steps: Tensor = field(kw_only=True)  # something on the axis that was unpacked
    queries: Tensor | None = field(kw_only=True, default=None)  # on the sequence axis along which it was broadcast

    @classmethod
    def of(cls, value: Tensor, time: int, padding: float, steps: Tensor) -> Padded:
        return cls(value.node, UNPACKED, {}, [value], time=time, padding=padding, steps=steps)

    @property
    def value(self) -> Tensor:
        return self.inputs[0]

    @property
    def step_shape(self) -> tuple[int, ...]:
        return (*self.shape[: self.time], *self.shape[self.time + 1 :])

    def holding(self, value: Tensor, time: int, padding: float) -> Padded:
        value.scalar = False
        return replace(self, node=value.node, inputs=[value], time=time, padding=padding)

    def seen_from(self, d: Draft, queries: Tensor | None) -> Padded:
        if queries is None or self.queries:
            return self
        value = d("Across", self.value, queries) if is_sequence(self.node.type.axis) else self.value
        return replace(self.holding(value, self.time, self.padding), queries=queries)

    def spread(self, d: Draft) -> Tensor:
        """With a sample for each step, or for each pair of a query and a step."""
        if (is_pairs if self.queries else is_sequence)(self.node.type.axis):
            return self.value
        layout = d("Across", self.steps, self.queries) if self.queries else self.steps
        y = d("ReconcileDynamicAxis", self.value, layout)
        y.scalar = False
        return y

    def packed(self, d: Draft) -> Tensor:
        """As a sequence again."""
        if self.queries or self.time != len(self.shape) - 1:
            raise ModelFault("needs the steps of `sequence.unpack` as the first axis, and no other sequence axis")
        return d.reshape(self.spread(d), self.step_shape)

    def reduced(self, d: Draft, y: Tensor, how: str) -> Tensor:
        """Over the steps. y has a sample for each."""
        low, high = self.padding <= -_FAR, self.padding >= _FAR
        neutral = {"Sum": self.padding == 0, "Prod": self.padding == 1, "Min": high, "Argmin": high, "Mean": False}
        if not neutral.get(how, low):
            d.sees_padding.append(d.prefix)
        result = d("ReduceElements", y, reductionOp=how, axis="across" if self.queries else "sequence")
        result.scalar = y.scalar
        return result


def together(d: Draft, operands: Sequence[Tensor]) -> tuple[Padded, list[Tensor]]:
    """The first padded operand, and the values of all, as seen from the steps of any that is a sequence."""
    found = (x.queries if isinstance(x, Padded) else x if is_sequence(x.node.type.axis) else None for x in operands)
    queries = next(filter(None, found), None)
    seen = [x.seen_from(d, queries) if isinstance(x, Padded) else x for x in operands]
    return next(x for x in seen if isinstance(x, Padded)), [x.value if isinstance(x, Padded) else x for x in seen]


def _sum(a: float, b: float) -> float:
    far = [x for x in (a, b) if abs(x) >= _FAR]
    return far[0] if len(far) == 1 else a + b


def _comparison(test: Callable[[float, float], bool]) -> Callable[[float, float], float]:
    return lambda a, b: UNKNOWN if math.isnan(a - b) else float(test(a, b))


_KEEP_ZERO = "Tanh Sqrt Floor Sin Sinh Asin Asinh Atan Atanh Tan ELU Reciprocal Dropout"
_OF_PADDING: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("Pass", "NoOp", "Cast", "StopGradient"), lambda x: x),
    **dict.fromkeys(_KEEP_ZERO.split(), lambda x: 0 if x == 0 else UNKNOWN),
    "Negate": operator.neg,
    "Abs": abs,
    "ReLU": lambda x: 0 if x < 0 else x,
    "Exp": lambda x: 0 if x <= -_FAR else 1 if x == 0 else UNKNOWN,
    "Plus": _sum,
    "Minus": lambda a, b: _sum(a, -b),
    "ElementTimes": lambda a, b: 0 if 0 in (a, b) else a * b,
    "Pow": lambda a, b: 0 if a == 0 and b > 0 else UNKNOWN,
    "Equal": _comparison(operator.eq),
    "NotEqual": _comparison(operator.ne),
    "Less": _comparison(operator.lt),
    "Greater": _comparison(operator.gt),
    "Select": lambda condition, a, b: UNKNOWN if math.isnan(condition) else a if condition else b,
    "Splice": lambda first, *others: first if all(x == first for x in others) else UNKNOWN,
}


def padding_of(operation: str, operands: Sequence[Tensor]) -> float:
    """Of an elementwise function's result. An unknown value is taken to be finite, and less than `_FAR`."""
    values = (x.padding if isinstance(x, Padded) else UNKNOWN if x.number is None else x.number for x in operands)
    return _OF_PADDING[operation](*values) if operation in _OF_PADDING else UNKNOWN
