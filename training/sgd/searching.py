"""`AutoAdjust`'s searches before an epoch, which try rates or minibatch sizes on the start of its data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from brainc.dsl.config.kinds import of_epoch
from brainc.training.log import Log
from brainc.training.sgd.checkpoints import Progress
from brainc.training.sgd.schedule import Schedule

STEP = 0.618  # between the rates that are tried
SIZE_UNIT = 64
Trial = Callable[[float, int, int], float]  # (rate, minibatch size, samples) -> the criterion; changes nothing


@dataclass(frozen=True)
class TrialSearch:
    """Finds an epoch's rate or minibatch size by trials."""

    get: Callable[..., Any]  # of the `AutoAdjust` block
    schedule: Schedule
    trial: Trial
    log: Log

    def _samples(self, epoch: int) -> int:
        minibatches, samples = self.get("numMiniBatch4LRSearch"), self.get("numSamples4Search")
        schedule = minibatches or samples or (500,)
        wanted = of_epoch(schedule, epoch) * (1 if schedule is samples else self.schedule.size(epoch))
        return max(min(int(wanted), self.schedule.epoch_size or int(wanted)), 1)

    def rate(self, progress: Progress, least: float) -> float:
        """The largest that does no worse than not learning; in the first epochs, the best below that one."""
        epoch, whole = progress.epoch, self.schedule.epoch_size
        size, samples = self.schedule.size(epoch), self._samples(epoch)

        def criterion(rate: float) -> float:
            found = self.trial(rate, size, samples)
            return math.inf if math.isnan(found) else found

        bar = criterion(0)
        if progress.previous is not None:  # a short trial is noisy, so the last epoch's criterion has a say
            trust = math.sqrt(samples / whole) if whole else 0.3
            bar = max(bar, trust * progress.previous + (1 - trust) * bar)
        high = max(progress.found_rates) / STEP if progress.found_rates else 1 / (8 * math.sqrt(size))
        while (at_high := criterion(high)) > bar and high > max(0.3 * least, 1e-30):
            high *= STEP
        if epoch < self.get("numBestSearchEpoch", 1):
            at_low = criterion(low := 0.01 / size)
            while high > 1.2 * low:
                if at_high > at_low:
                    at_high = criterion(high := high * STEP)
                else:
                    at_low = criterion(low := low / STEP)
            high = low if at_low < at_high else high
        progress.found_rates = [*progress.found_rates, high][-max(self.get("numPrevLearnRates", 5), 1) :]
        self.log.line(
            f" SearchForBestLearnRate Epoch[{epoch + 1}]: Best learningRatePerSample = {high:.10g}, "
            f"baseCriterion={bar:.10g}"
        )
        return high

    def size(self, progress: Progress) -> int:
        """The largest, up to twice the last one found, that does about as well as the smallest."""
        epoch, schedule = progress.epoch, self.schedule
        last, often = progress.size if epoch > 1 else 0, max(self.get("minibatchSizeTuningFrequency", 1), 1)
        if last and epoch >= often and (epoch + 1) % often:
            return last
        fall = max(schedule.rate(0) / progress.rate, 1) if schedule.rated_epochs and progress.rate else 1
        most = max(min(self.get("minibatchSizeTuningMax", 2**20), 2 * last or math.inf), 1)
        size: float = max(int(schedule.size(epoch) * math.sqrt(fall)), last // 2)
        best, bar = int(most), None
        while size <= most:
            rounded = SIZE_UNIT * max(int(size / SIZE_UNIT + 0.5), 1)
            found = self.trial(progress.rate, rounded, self._samples(epoch))
            if bar is None:
                bar = found + abs(found) * self.get("minibatchSearchCriterionErrorMargin", 1.0) / 100
            elif not found <= bar:
                break
            best, size = rounded, size * math.sqrt(2)
            if rounded >= self._samples(epoch):  # larger ones cannot be told apart
                break
        if best != progress.size:
            self.log.line(f"Minibatch size adapted to {best}.")
        return best
