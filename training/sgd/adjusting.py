"""`AutoAdjust`: changes the learning rate by how much the criterion has improved."""

from __future__ import annotations

import math
from typing import NamedTuple

from brainc.dsl.config.blocks import Block
from brainc.training.log import Scores
from brainc.training.sgd.checkpoints import Progress


class Verdict(NamedTuple):
    """What training is to do after an epoch."""

    factor: float = 1.0  # for the learning rate
    go_back: bool = False  # to the start of the interval
    stop: bool = False
    reduced: bool = False  # whether `continueReduce` has set in


class Adjuster:
    """Judges each epoch as the `AutoAdjust` block says, and decides what becomes of the rate."""

    def __init__(self, sgd: Block, rated_epochs: int) -> None:
        block = sgd.get("AutoAdjust")
        self.get = block.get if block else lambda key, default=None: default
        mode = self.get("autoAdjustLR", "none")
        self.searches = mode == "searchBeforeEpoch"
        self.active = mode == "adjustAfterEpoch"
        self.interval = max(self.get("learnRateAdjustInterval", 1), 1) if self.active else 1
        self.undoes = self.active or self.searches or bool(self.get("autoAdjustMinibatch"))  # epochs, or trials
        self._rated_epochs = rated_epochs

    def sets_rate_of(self, epoch: int) -> bool:
        return self.active and epoch >= self._rated_epochs

    def recovers(self, epoch: int) -> bool:
        """Whether a NaN in this epoch is undone."""
        return self.sets_rate_of(epoch) and bool(self.get("loadBestModel", True))

    def control(self, training: Scores, validation: Scores | None) -> float:
        """The average by which an epoch is judged."""
        chosen = validation if validation and self.get("UseCVSetControlLRIfCVExists", True) else training
        scores = list(chosen.values())
        return scores[len(scores) > 1 and self.get("UseEvalCriterionControlLR", False)].average

    def judge(self, progress: Progress, criterion: float | None) -> Verdict:
        """Of the epoch that has just ended, which `progress` counts. Notes the criterion there, if it had samples."""
        if criterion is None:
            return Verdict(reduced=progress.reduced)
        if not self.active:
            progress.previous = criterion
            return Verdict()
        progress.recent.append(criterion)
        if progress.epoch % self.interval and not math.isnan(criterion):
            return Verdict(reduced=progress.reduced)
        now, before = sum(progress.recent) / len(progress.recent), progress.previous
        progress.previous, progress.recent = now, []
        if not self.sets_rate_of(progress.epoch - 1) or (before is None and not math.isnan(now)):
            return Verdict(reduced=progress.reduced)
        before = math.nan if before is None else before
        gain, decrease = before - now, self.get("learnRateDecreaseFactor", 0.618)
        go_back = not gain >= 0 and self.get("loadBestModel", True)
        failed = go_back or not gain > self.get("reduceLearnRateIfImproveLessThan", 0.0) * before
        if self.get("continueReduce", False):
            reduced = failed or progress.reduced
            return Verdict(decrease if reduced else 1.0, go_back, failed and progress.reduced, reduced)
        if failed:
            return Verdict(decrease, go_back, stop=go_back and decrease >= 1)  # it would fail the same way for ever
        if gain > self.get("increaseLearnRateIfImproveMoreThan", math.inf) * before:
            return Verdict(self.get("learnRateIncreaseFactor", 1.382))
        return Verdict()
