"""`AutoAdjust`: changes the learning rate by how much the criterion has improved."""

from __future__ import annotations

import math
from typing import NamedTuple

from brainc.dsl.config.blocks import Block
from brainc.training.checkpoints import Progress
from brainc.training.job import Job
from brainc.training.log import Scores


class Verdict(NamedTuple):
    factor: float = 1.0
    go_back: bool = False
    stop: bool = False
    reduced: bool = False


class Adjuster:
    def __init__(self, job: Job, sgd: Block, rated_epochs: int) -> None:
        block = sgd.get("AutoAdjust")
        self._get = block.get if block else lambda key, default=None: default
        mode = self._get("autoAdjustLR", "none")
        if mode == "searchBeforeEpoch":
            help = "give a schedule of rates, or use `adjustAfterEpoch`"
            raise block.find("autoAdjustLR").error("`searchBeforeEpoch` is not supported", help)
        if block:
            job.warn_of_unbuilt(block, autoAdjustMinibatch="give `minibatchSize` a schedule, as in `64*2:256`")
        self.active = mode == "adjustAfterEpoch"
        self.interval = max(self._get("learnRateAdjustInterval", 1), 1) if self.active else 1
        self._rated_epochs = rated_epochs

    def sets_rate_of(self, epoch: int) -> bool:
        return self.active and epoch >= self._rated_epochs

    def recovers(self, epoch: int) -> bool:
        """Whether a NaN in this epoch is undone."""
        return self.sets_rate_of(epoch) and bool(self._get("loadBestModel", True))

    def control(self, training: Scores, validation: Scores | None) -> float:
        scores = list(
            (validation if validation and self._get("UseCVSetControlLRIfCVExists", True) else training).values()
        )
        return scores[len(scores) > 1 and self._get("UseEvalCriterionControlLR", False)].average

    def judge(self, progress: Progress, criterion: float) -> Verdict:
        """Of the epoch that has just ended, which `progress` counts. Notes the criterion there."""
        if not self.active:
            return Verdict()
        progress.recent.append(criterion)
        if progress.epoch % self.interval and not math.isnan(criterion):
            return Verdict(reduced=progress.reduced)
        now, before = sum(progress.recent) / len(progress.recent), progress.previous
        progress.previous, progress.recent = now, []
        if not self.sets_rate_of(progress.epoch - 1) or (before is None and not math.isnan(now)):
            return Verdict(reduced=progress.reduced)
        before = math.nan if before is None else before
        gain, decrease = before - now, self._get("learnRateDecreaseFactor", 0.618)
        go_back = not gain >= 0 and self._get("loadBestModel", True)
        failed = go_back or not gain > self._get("reduceLearnRateIfImproveLessThan", 0.0) * before
        if self._get("continueReduce", False):
            reduced = failed or progress.reduced
            return Verdict(decrease if reduced else 1.0, go_back, failed and progress.reduced, reduced)
        if failed:
            return Verdict(decrease, go_back, stop=go_back and decrease >= 1)  # it would fail the same way for ever
        if gain > self._get("increaseLearnRateIfImproveMoreThan", math.inf) * before:
            return Verdict(self._get("learnRateIncreaseFactor", 1.382))
        return Verdict()
