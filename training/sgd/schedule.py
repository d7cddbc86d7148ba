"""What an `SGD` block says of each epoch: sizes, rates, momentum, dropout and time constants."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.kinds import of_epoch
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, error
from brainc.lowering.rules.context import Mode
from brainc.training.measuring import Phase
from brainc.training.sgd.formulas import ADAMS, kind_of

_NORMALIZATION = {
    "normalizationTimeConstant": "batchNormalizationTimeConstant",
    "blendTimeConstant": "batchNormalizationBlendTimeConstant",
}


def _one_of(block: Block, *keys: str) -> str | None:
    given = [(key, setting) for key in keys if (setting := block.find(key)) and block.get(key)]
    if len(given) > 1:
        (first, one), (second, other) = given[:2]
        labels = (Label(one.key_span, "the other one"),)
        raise Error(
            Diagnostic(f"`{first}` and `{second}` cannot both be given", other.key_span, labels, help="keep one")
        )
    return given[0][0] if given else None


class Schedule:
    """Epochs count from 0."""

    def __init__(self, sgd: Block) -> None:
        self._sgd = sgd
        self.epochs: int = sgd.require("maxEpochs")
        self.epoch_size: int = sgd.get("epochSize", 0)
        self.sizes: tuple[int, ...] = sgd.get("minibatchSize", (256,))
        self.truncated: bool = sgd.get("truncated", False)
        if not self.epochs:
            raise error("`maxEpochs` must be at least 1", sgd.span_of("maxEpochs"))
        if 0 < self.epoch_size < max(self.sizes[: self.epochs]):
            help = "0 means one pass over the data"
            raise error("`epochSize` is less than `minibatchSize`", sgd.span_of("epochSize"), help=help)
        if min(sgd.get("batchNormalizationBlendTimeConstant", (0,))) < 0:
            raise error("a blend time constant must be at least 0", sgd.span_of("batchNormalizationBlendTimeConstant"))
        rate_key = _one_of(sgd, "learningRatesPerSample", "learningRatesPerMB")
        adjusting = sgd.get("AutoAdjust")
        if rate_key is None and not (adjusting and adjusting.get("autoAdjustLR") == "searchBeforeEpoch"):
            help = "add `learningRatesPerSample` or `learningRatesPerMB`"
            raise error(f"{sgd.title} has no learning rate", sgd.span, help=help)
        self._rates, self._per_minibatch = sgd.get(rate_key) if rate_key else (), rate_key == "learningRatesPerMB"
        self._momentum_key = _one_of(sgd, "momentumPerMB", "momentumPerSample", "momentumAsTimeConstant", "adamBeta1")
        self._is_adam = kind_of(sgd) in ADAMS
        self.rated_epochs = len(self._rates)

    def _rounded(self, value: float) -> float:
        """CNTK keeps rates as 32-bit floats, which its log lines show. Adam follows torch, which keeps all digits."""
        return value if self._is_adam else float(np.float32(min(value, 3e38)))

    def widen(self, slots: Sequence[int]) -> None:
        """For a reader that takes `minibatchSize` for the length of each of so many truncated sequences."""
        self.sizes = tuple(self.size(k) * of_epoch(slots, k) for k in range(max(len(self.sizes), len(slots))))

    def size(self, epoch: int) -> int:
        return of_epoch(self.sizes, epoch)

    def rate(self, epoch: int) -> float:
        """For each sample."""
        return self._rounded(
            self._rounded(of_epoch(self._rates, epoch)) / (self.size(epoch) if self._per_minibatch else 1)
        )

    def momentum(self, epoch: int) -> float:
        """For each sample."""
        key = self._momentum_key or "momentumPerMB"
        value = self._rounded(of_epoch(self._sgd.get(key, (0.9,)), epoch))
        if key == "momentumAsTimeConstant":
            value = self._rounded(math.exp(-1 / value)) if value else 0.0
        elif key != "momentumPerSample":
            value = float(value ** (1 / self.size(epoch)))
        if value == 1 and self._is_adam:
            raise error("Adam needs a momentum below 1", self._sgd.span_of(key), help="`adamBeta1 = 0.9` is usual")
        return value

    def phase(self, epoch: int) -> Phase:
        """The nodes keep their own time constants until a schedule first leaves 0."""
        schedules = {option: self._sgd.get(key, (0.0,)) for option, key in _NORMALIZATION.items()}
        options = tuple(
            (option, of_epoch(values, epoch)) for option, values in schedules.items() if any(values[: epoch + 1])
        )
        return Phase(Mode(True, of_epoch(self._sgd.get("dropoutRate", (0.0,)), epoch), self.truncated), options)
