"""One epoch of training, and the state that it starts from."""

from __future__ import annotations

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from brainc.driver.bound import BoundNetwork, to_host
from brainc.driver.merging import Adder
from brainc.driver.parameters import Arrays
from brainc.driver.selection import is_learnable
from brainc.driver.statistics import rounds
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, error
from brainc.dsl.network.graph import Network, Node
from brainc.lowering.lower import needed_nodes
from brainc.runtime.notices import counting
from brainc.training.job import Job
from brainc.training.log import Score, Scores, number, show_scores
from brainc.training.measuring import TOTALS, Measured, Measurer, Phase, Prepared, lengths_of
from brainc.training.readers.packing import columns
from brainc.training.readers.reader import Batch
from brainc.training.sgd.checkpoints import Checkpoint, Progress
from brainc.training.sgd.learners import Learner
from brainc.training.sgd.nan_report import ADVICE, NotANumber, in_parameter, nan_in_minibatch
from brainc.training.sgd.schedule import Schedule
from brainc.training.sgd.tensorboard import TensorBoard
from brainc.training.sgd.truncating import truncates
from brainc.training.tally import Tally
from brainc.training.workers import ALONE

MOST_AHEAD, VALUES_AHEAD = 32, 2**20  # the minibatches that are prepared in a row, and their inputs' values


@dataclass
class Snapshot:
    """All of training's state between two epochs, on the host. Every worker has the same.

    If training never goes back, the arrays are no copies, and hold only until the next step.
    """

    values: Arrays
    checkpoint: Checkpoint

    def with_progress(self, progress: Progress) -> Snapshot:
        return Snapshot(self.values, replace(self.checkpoint, progress=deepcopy(progress)))


class _Step(NamedTuple):
    """A minibatch that is ready for its turn."""

    batch: Batch
    prepared: Prepared
    columns: int  # the samples that CNTK takes it for


class _NoticedLate(Exception):
    """A total is NaN, and the minibatch that made it so has gone by."""


def _criteria(sgd: Block, network: Network) -> list[Node]:
    """The node to train, and then those that are only reported."""
    trained, reported = sgd.get("trainCriterionNodeName"), sgd.get("evalCriterionNodeName")
    if not trained and not network.groups["criterion"]:
        raise error(
            "the network has no criterion to train", sgd.span, help="add a line such as `criterionNodes = (ce)`"
        )
    known = network.meant_by(filter(None, (trained, reported)))
    chosen = {name: known.get(name) or network.find(name) for name in (trained, reported) if name}
    criterion = chosen[trained] if trained else network.groups["criterion"][0]
    return list(dict.fromkeys([criterion, *([chosen[reported]] if reported else network.groups["evaluation"])]))


class Trainer:
    """Runs epochs, and trial starts of them. A `Snapshot` takes its whole state out, or puts it back."""

    def __init__(self, job: Job, sgd: Block, schedule: Schedule, network: Network, *, undoes: bool) -> None:
        """`undoes` says whether the caller will restore a snapshot after further steps."""
        self._job, self._sgd, self._schedule = job, sgd, schedule
        self._copies = undoes or job.backend.is_asynchronous
        self.nodes = _criteria(sgd, network)
        self.passes = rounds(network, network.nodes)
        operands = [node.inputs[0] for nodes in self.passes for node in nodes]
        self.model = BoundNetwork.for_training(network, [*self.nodes, *operands], job.precision, job.backend)
        self.trained = needed_nodes(network, self.nodes[:1])
        running = set(self.model.running)
        self.learned = [node for node in self.trained if is_learnable(node) and node not in running]
        if not self.learned:
            raise error(f"`{self.nodes[0].name}` depends on no learnable parameter", self.nodes[0].span)
        schedule.truncated = truncates(job, sgd, network, self.nodes)
        self.learner = Learner(sgd, self.model, self.learned, self.trained)
        self.measurer = Measurer(job, sgd, self.model, self.nodes, self.learned, self.learner.tables)
        splitting = ALONE if schedule.truncated else self.measurer.workers  # slots are shared out, not sequences
        self.reader = job.reader("reader", network, self.measurer.inputs, randomize=True, splitting=splitting)
        if schedule.truncated and self.reader.source.slots:
            schedule.widen(self.reader.source.slots)
        self._features = [n for n in self.measurer.counted if n in network.groups["feature"]] or self.measurer.counted
        self._add = Adder(job.backend)
        self._epoch_samples = schedule.epoch_size
        self.progress = Progress()

    def snapshot(self, before: Snapshot | None = None) -> Snapshot:
        """Merges what the workers have kept apart since `before`."""
        self.progress.steps, self.progress.smoothed_samples = self.learner.steps, self.learner.smoothed_samples
        values = to_host(self.model.tensors, copy=self._copies)
        if before and (workers := self.measurer.workers).count > 1:
            running = {state.name: values[state.name] for state in self.model.running}
            samples, statistics = zip(*workers.gather((self.measurer.own_samples, running)), strict=True)
            counts = {state.name for node in self.model.normalizations for state in node.inputs[5:]}
            for name in running if any(samples) else ():
                shares, old = np.stack([share[name] for share in statistics]), before.values[name]
                merged = old + (shares - old).sum(0) if name in counts else np.average(shares, 0, samples)
                values[name] = merged.astype(old.dtype)
            self.model.set({name: values[name] for name in running})
        self.measurer.own_samples = 0
        moments = to_host(self.learner.moments, copy=self._copies)
        return Snapshot(values, Checkpoint(deepcopy(self.progress), moments))

    def restore(self, snapshot: Snapshot) -> None:
        self.model.set(snapshot.values)
        self.progress, learner = deepcopy(snapshot.checkpoint.progress), self.learner
        learner.steps, learner.smoothed_samples = self.progress.steps, self.progress.smoothed_samples
        for name, array in snapshot.checkpoint.moments.items():
            like = learner.moments[name]  # a checkpoint may hold a table's moments in rows of another length
            learner.moments[name] = torch.tensor(array, dtype=like.dtype, device=like.device).view(like.shape)
        self.measurer.own_samples = 0

    def batches(self, epoch: int, size: int) -> closing[Generator[Batch]]:
        """An epoch ends at a multiple of `epochSize`, however far the one before overshot."""
        schedule, position = self._schedule, self.progress.position
        read = 0 if self.reader.source.restarts else self.progress.read
        samples = schedule.epoch_size - read % schedule.epoch_size if schedule.epoch_size else None
        if not schedule.truncated:
            samples = 0 if self.has_passed(epoch) else samples
            return closing(self.reader.minibatches(size, position, samples=samples, epoch=epoch))
        self.measurer.stream.restart()  # an epoch finishes the sequences that it begins
        return closing(self.reader.truncated(size, position, samples=samples, epoch=epoch))

    def has_passed(self, epoch: int) -> bool:
        """Whether the last utterance has reached this epoch's end too, which leaves it empty, as in CNTK."""
        size = 0 if self._schedule.truncated else self._schedule.epoch_size
        return size > 0 and 0 <= self.progress.read - (epoch + 1) * size < self.reader.source.overshoot

    def trial(self, start: Snapshot, rate: float, size: int, samples: int) -> float:
        """The criterion of the epoch's first samples. Training goes back to `start` afterwards."""
        progress, tally = self.progress, Tally(self.measurer.accumulation, self._add)
        phase, momentum = self._schedule.phase(progress.epoch), self._schedule.momentum(progress.epoch)
        with counting(), self.batches(progress.epoch, size) as batches:  # the epoch itself will warn
            for step in map(self._prepared, batches):
                self._update(step, self._measure(step, size, phase), tally, rate, momentum, size)
                if (samples := samples - step.batch.samples) <= 0:
                    break
        self.restore(start)
        self.progress = progress
        return tally.scores()[self.nodes[0].name].average

    def run_epoch(self, start: Snapshot, board: TensorBoard) -> tuple[Scores, float, Snapshot]:
        """Its scores, the seconds of its steps, and the state after it.

        Looking for NaN after each step would wait for a GPU. There an epoch is run again if it has met one.
        """
        start, began = start.with_progress(self.progress), time.perf_counter()
        try:
            with self._job.log.counted(f"in epoch {self.progress.epoch + 1}", self.measurer.workers):
                scores = self._steps(board, careful=not self._job.backend.is_asynchronous)
        except _NoticedLate:
            self._job.log.line("The training criterion is not a number. Running the epoch again to find the cause.")
            self.restore(start)
            with suppress(_NoticedLate):
                self._steps(TensorBoard(""), careful=True)
            message = f"training has stopped in epoch {start.checkpoint.progress.epoch + 1}: the criterion was NaN"
            notes = ("a second run of the epoch found no single minibatch with a NaN",)
            raise NotANumber(Diagnostic(message, self.nodes[0].span, notes=notes, help=ADVICE)) from None
        seconds = time.perf_counter() - began
        self.progress.epoch += 1
        self.progress.seen += next(iter(scores.values())).samples
        end = self.snapshot(start)
        for node in self.learned:
            if not _is_finite(end.values[node.name]):
                raise in_parameter(node, f"at the end of epoch {self.progress.epoch}")
        for warning in self.model.unfit_statistics(end.values):
            self._job.log.report(warning)
        return scores, seconds, end

    def _prepared(self, batch: Batch) -> _Step:
        every = {tuple(lengths_of(batch.minibatch, node.name).tolist()) for node in self._features}
        count = batch.slots.room if batch.slots else batch.columns or max(map(columns, every))
        return _Step(batch, self.measurer.prepare(batch.minibatch), count)

    def _ahead(self, batches: Iterator[Batch], size: int) -> Iterator[_Step]:
        """A step's kernels push Python out of a CPU's caches, so small minibatches are quicker to prepare in a row."""
        values = size * sum(1 if node.type.sparse else node.type.size for node in self.measurer.inputs)
        count = 1 if self._job.backend.is_asynchronous else min(max(VALUES_AHEAD // values, 1), MOST_AHEAD)
        while steps := list(map(self._prepared, islice(batches, count))):
            yield from steps

    def _measure(self, step: _Step, size: int, phase: Phase) -> Measured:
        if step.batch.slots:
            self.measurer.expect(step.batch.slots)
        return self.measurer(step.prepared, size, phase, self.learner.steps)

    def _update(self, step: _Step, measured: Measured, tally: Tally, rate: float, momentum: float, size: int) -> None:
        tally.note(measured)
        # What momentum, clipping and penalties are scaled by.
        if samples := measured.counts[0] if self.nodes[0].type.axis else step.columns:
            self.learner.update(measured, rate, momentum, samples, size)

    def _steps(self, board: TensorBoard, *, careful: bool) -> Scores:
        job, progress, schedule, get = self._job, self.progress, self._schedule, self._sgd.get
        epoch = progress.epoch
        size, momentum, phase = progress.size, schedule.momentum(epoch), schedule.phase(epoch)
        first, every = get("firstMBsToShowResult", 0), get("numMBsToShowResult", 10)
        plotted, verbose = get("tensorBoardNumMBsToLogResult", 0), get("traceLevel", 0) > 0
        tally = Tally(self.measurer.accumulation, self._add)
        lines, points = _Stretch(tally), _Stretch(tally)
        read_before = progress.read
        with job.log.bar(f"Epoch {epoch + 1} of {schedule.epochs}") as advance, self.batches(epoch, size) as batches:
            for done, step in enumerate(self._ahead(batches, size), 1):
                batch, minibatch, measured = step.batch, step.batch.minibatch, self._measure(step, size, phase)
                if careful and math.isnan(measured.tensors[TOTALS].tolist()[0]):
                    where = f"at minibatch {done} of epoch {epoch + 1}"
                    raise nan_in_minibatch(self.measurer, minibatch, size, phase, self.learner.steps, where)
                self._update(step, measured, tally, progress.rate, momentum, size)
                progress.position, progress.read = batch.position, progress.read + batch.samples
                share = (progress.read - read_before) / self._epoch_samples if self._epoch_samples else None
                advance(minibatch.progress if share is None else share)
                if (done <= first or (every and done % every == 0)) and (verbose or job.log.tracing):
                    self._show(lines, done, share, verbose)
                if plotted and self.learner.steps % plotted == 0:
                    board.write("minibatch/", points.take(done)[0], self.learner.steps)
        self._epoch_samples = schedule.epoch_size or progress.read - read_before
        return _checked(tally.scores())

    def _show(self, lines: _Stretch, done: int, share: float | None, verbose: bool) -> None:
        epoch, epochs = self.progress.epoch, self._schedule.epochs
        scores, first, seconds = lines.take(done)
        criterion = next(iter(scores.values()))
        self._job.log.trace((epoch + min(share or 0, 1)) / epochs, criterion.average)
        if verbose:
            percent = "" if share is None else f", {100 * share:.2f}%"
            self._job.log.line(
                f" Epoch[{epoch + 1:2} of {epochs}]-Minibatch[{first:4}-{done:4}{percent}]: {show_scores(scores)}; "
                f"time = {number(seconds, 4)}s; samplesPerSecond = {criterion.samples / seconds:.1f}"
            )


def _is_finite(array: np.ndarray) -> bool:
    """Without a mask of the array's size."""
    return math.isfinite(array.min()) and math.isfinite(array.max())


def _checked(scores: dict[str, Score]) -> dict[str, Score]:
    if math.isnan(next(iter(scores.values())).total):
        raise _NoticedLate
    return scores


class _Stretch:
    """The minibatches since the last report."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._scores, self._done, self._time = tally, tally.scores(), 0, time.perf_counter()

    def take(self, done: int) -> tuple[Scores, int, float]:
        """Their scores, the number of the first, and their seconds."""
        scores, now = _checked(self._tally.scores()), time.perf_counter()
        taken = {name: x.since(self._scores[name]) for name, x in scores.items()}, self._done + 1, now - self._time
        self._scores, self._done, self._time = scores, done, now
        return taken
