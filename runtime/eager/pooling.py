"""Pooling by torch's own operators, which check the primitives that spell it out and give second derivatives."""

from __future__ import annotations

import math

from torch import Tensor
from torch.nn import functional

from brainc.dsl.ops.windows import Window
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.rules.images.pooling import Pooled


def _moving(rule: Pooled) -> tuple[Window, ...]:
    """The windows of the last two dimensions, or of more if those before are not left as they are."""
    windows = (Window(1, 1, 1, 1, 0, 1), *rule.windows)
    return windows[min([len(windows) - 2, *(dim for dim, w in enumerate(windows) if not w.is_identity)]) :]


def pooling_of(value: Value) -> Pooled | None:
    rule = value.op.rule if isinstance(value.op, p.Stated) else None
    if not isinstance(rule, Pooled) or value.dtype.bytes < 4:
        return None
    windows = _moving(rule)
    return rule if len(windows) <= 3 and (rule.maximum or any(w.number > 1 for w in windows)) else None


def pool(rule: Pooled, x: Tensor) -> Tensor:
    windows, rows = _moving(rule), x.shape[: x.dim() - len(rule.windows)]
    sizes = [w.size for w in windows]
    x = x.reshape(x.numel() // math.prod(sizes), 1, *sizes)
    padding = [n for w in reversed(windows) for n in (-w.start, w.end - w.size)]
    if any(padding):
        x = functional.pad(x, padding, value=-math.inf if rule.maximum else 0)
    kernel, stride = [w.kernel for w in windows], [w.stride for w in windows]
    if rule.maximum:
        y = (functional.max_pool2d if len(windows) == 2 else functional.max_pool3d)(x, kernel, stride)
        y = y.where(y == y, y.detach()) if y.requires_grad else y  # a NaN passes no gradient on
    else:
        y = (functional.avg_pool2d if len(windows) == 2 else functional.avg_pool3d)(
            x, kernel, stride, divisor_override=1
        )
    return y.reshape(*rows, *(w.number for w in rule.windows))
