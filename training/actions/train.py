"""The action `train`: where to start, what follows each epoch, and which files are written."""

from __future__ import annotations

import math
import os
import secrets
from contextlib import closing
from dataclasses import replace
from functools import partial

from brainc.driver.bound import BoundNetwork, to_host
from brainc.driver.parameters import Arrays
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.dsl.network.graph import Network
from brainc.dsl.network.types import show_shape
from brainc.formats.atomic import destination
from brainc.formats.models.opening import read_model, write_model
from brainc.lowering.lower import PARAMETER
from brainc.training.actions.estimation import precompute
from brainc.training.actions.evaluation import evaluate
from brainc.training.actions.train_keys import check_keys
from brainc.training.job import Job
from brainc.training.lattices import take_options, warn_of_adjusting, with_lattice_input
from brainc.training.locking import holding
from brainc.training.log import Scores, show_scores
from brainc.training.measuring import Measurer
from brainc.training.sgd.adjusting import Adjuster
from brainc.training.sgd.checkpoints import (
    ModelPaths,
    Owner,
    damaged,
    owner_of,
    read_checkpoint,
    remove_checkpoint,
    write_checkpoint,
)
from brainc.training.sgd.epochs import Snapshot, Trainer
from brainc.training.sgd.nan_report import NotANumber
from brainc.training.sgd.schedule import Schedule
from brainc.training.sgd.searching import TrialSearch
from brainc.training.sgd.tensorboard import TensorBoard


def train(job: Job) -> None:
    block = job.block
    sgd = block.get("optimizer") if "optimizer" in block.section.kinds else None
    sgd = sgd or block.require("SGD")
    schedule = Schedule(sgd)
    if not (path := sgd.get("modelPath")):
        raise error(f"{block.title} needs the key `modelPath`", block.span, help="it says where to save the model")
    if not os.path.basename(path):
        raise error(f"`modelPath` is the folder {path}", block.span, help=f"add a file's name, as in {path}model")
    with holding(path, job.workers):
        _make(job, sgd, schedule, ModelPaths(path, schedule.epochs))


def _make(job: Job, sgd: Block, schedule: Schedule, files: ModelPaths) -> None:
    path, epoch = files.final, None
    if job.block.get("makeMode", True):
        finished = files.is_finished(keeps_checkpoints=sgd.get("keepCheckPointFiles", False))
        epoch = schedule.epochs if finished else files.newest()
    if len(set(job.workers.gather(epoch))) > 1:
        raise error(f"the workers see different checkpoints of {path}", help="put it in a folder that they all share")
    if epoch == schedule.epochs:
        _saved(job, path)  # a damaged file, or one of another kind, is no finished training
        if (owner := owner_of(path + ".ckp")) and owner.disowns(path):
            message = f"{path} is not the model that training wrote with {path}.ckp"
            job.log.warn(message, Span(path), help="if it was replaced on purpose, remove all its `.ckp` files")
        job.log.line("No further training is necessary.")
        job.log.line(f"The last model, '{path}', is there already; `makeMode=false` trains afresh.")
        return
    job.workers.first_does(lambda: destination(path))  # or the refusal would come after the last epoch
    check_keys(job, sgd, schedule)
    _Training(job, sgd, schedule, files, epoch).run()


def _saved(job: Job, path: str) -> Network:
    """The model that `makeMode` has found."""
    try:
        return job.model(path)
    except Error as fault:
        note = "`makeMode` goes on from this file; without it, from the epoch before; `makeMode=false` starts again"
        raise Error(*(replace(d, notes=(*d.notes, note)) for d in fault.diagnostics)) from None


class _Training:
    """One `train` command, from the model of `epoch` if that is given."""

    def __init__(self, job: Job, sgd: Block, schedule: Schedule, files: ModelPaths, epoch: int | None) -> None:
        self._job, self._sgd, self._schedule, self._files = job, sgd, schedule, files
        self._adjuster = Adjuster(sgd, schedule.rated_epochs)
        self._run = secrets.token_hex(8)
        if epoch is not None:
            job.log.line(f"Starting from checkpoint. Loading network from '{files.model(epoch)}'.")
        self._network = job.network() if epoch is None else _saved(job, files.model(epoch))
        take_options(self._network, sgd, job.log)
        network = with_lattice_input(self._network)
        self._trainer = trainer = Trainer(job, sgd, schedule, network, undoes=self._adjuster.undoes)
        warn_of_adjusting(trainer.nodes[0], sgd, job.log)
        self._validation = None
        if job.block.get("cvReader"):
            measurer = Measurer(job, sgd, trainer.model, trainer.nodes)
            reader = job.reader("cvReader", network, measurer.inputs, randomize=False, splitting=measurer.workers)
            self._validation = measurer, reader
        elif sgd.get("saveBestModelPerCriterion"):
            job.log.warn("`saveBestModelPerCriterion` has no effect without a `cvReader`", sgd.span)
        if trainer.model.normalizations and 1 in schedule.sizes:
            message = "with `minibatchSize = 1`, batch normalisation of a single sample gives only its bias"
            job.log.warn(message, trainer.model.normalizations[0].span)
        self._describe()
        if trainer.passes:
            samples = None if sgd.get("UseAllDataForPreComputedNode", True) else schedule.epoch_size or None
            precompute(job, trainer.model, trainer.passes, schedule.size(0), samples)
        self._latest = self._begin() if epoch is None else self._resume(epoch)
        self._accepted = self._interval_start()

    def _describe(self) -> None:
        trainer, line = self._trainer, self._job.log.line
        count = f"Training {sum(node.type.size for node in trainer.learned)} parameters in {len(trainer.learned)}"
        if not self._sgd.get("traceLevel"):
            line(f"{count} parameter tensors.")
            return
        reached = set(trainer.learned)
        for node in [*trainer.trained, *trainer.trained]:  # twice, for the delays of cycles
            if reached.intersection(node.inputs):
                reached.add(node)
        total = sum(node.op.name == PARAMETER and not node.attrs.get("literal") for node in trainer.trained)
        line(f"{count} out of {total} parameter tensors and {len(reached)} nodes with gradient:")
        for node in sorted(trainer.learned, key=lambda node: node.name):
            line(f"\tNode '{node.name}' (LearnableParameter operation) : {show_shape(node.type.shape)}")

    def _begin(self) -> Snapshot:
        if self._job.workers.writes:
            self._files.remove_checkpoints(keep=set())  # they are another run's
        start = self._trainer.snapshot()
        self._save(start)
        return start

    def _resume(self, epoch: int) -> Snapshot:
        trainer, path = self._trainer, self._files.checkpoint(epoch)
        if os.path.exists(path):
            trainer.restore(self._read(epoch, {}))
            self._run = (owner_of(path) or Owner()).run or self._run
        else:
            if epoch:
                self._job.log.warn(f"{path} is missing, so the learner's momentum and averages start from zero")
            for earlier in range(epoch):
                with trainer.batches(earlier, self._schedule.size(earlier)) as batches:
                    for batch in batches:
                        trainer.progress.position = batch.position
                        trainer.progress.read += batch.samples
            trainer.progress.epoch, trainer.progress.seen = epoch, trainer.progress.read
            trainer.progress.rate = self._schedule.rate(epoch) if self._schedule.rated_epochs else 0.0
            self._job.workers.wait()  # all have seen that it is missing
            if self._job.workers.writes:  # or a later model without its own would pass for one to go on from
                write_checkpoint(self._files.model(epoch), trainer.snapshot().checkpoint, self._run)
        return trainer.snapshot()

    def _read(self, epoch: int, values: Arrays) -> Snapshot:
        path = self._files.checkpoint(epoch)
        checkpoint = read_checkpoint(self._files.model(epoch))
        sizes = {name: x.numel() for name, x in self._trainer.learner.moments.items()}
        if checkpoint.progress.epoch != epoch or {name: x.size for name, x in checkpoint.moments.items()} != sizes:
            raise damaged(path, "it belongs to another epoch, network or learner")
        return Snapshot(values, checkpoint)

    def _save(self, snapshot: Snapshot, *, final: bool = False, has_model: bool = False) -> None:
        files, epoch = self._files, snapshot.checkpoint.progress.epoch
        if not self._job.workers.writes:
            return
        path = files.final if final else files.model(epoch)
        if self._sgd.get("traceLevel"):
            self._job.log.line(f"SGD: Saving checkpoint model '{path}'")
        if not has_model:
            remove_checkpoint(path)  # an earlier one must not stand beside the new model
            write_model(path, self._network, snapshot.values)
        write_checkpoint(path, snapshot.checkpoint, self._run)
        if not self._sgd.get("keepCheckPointFiles"):
            files.remove_checkpoints(set() if final else {epoch, epoch - epoch % self._adjuster.interval})

    def _interval_start(self) -> Snapshot:
        """What `AutoAdjust` may go back to, which a process before this one may have reached."""
        done = self._latest.checkpoint.progress.epoch
        epoch = done - done % self._adjuster.interval
        if epoch == done or not os.path.exists(self._files.checkpoint(epoch)):
            return self._latest
        older = read_model(self._files.model(epoch))
        model = BoundNetwork.for_training(
            older, [older.find(node.name) for node in self._trainer.nodes], self._job.precision, self._job.backend
        )
        return self._read(epoch, self._latest.values | to_host(model.tensors))

    def run(self) -> None:
        job, sgd, trainer = self._job, self._sgd, self._trainer
        job.workers.wait()  # all have read the files that the first one will remove
        setting = sgd.find("tensorBoardLogDir")
        folder = sgd.get("tensorBoardLogDir", "") if job.workers.writes else ""
        with closing(TensorBoard(folder, setting.key_span if setting else None)) as board:
            while (epoch := trainer.progress.epoch) < self._schedule.epochs:
                least = sgd.get("minLearningRatePerSample", 1e-9)
                is_empty = trainer.has_passed(epoch)
                if not (is_empty and self._adjuster.undoes):  # there is nothing to search with
                    self._plan(epoch, least)
                if (rate := trainer.progress.rate) < least:
                    job.log.line(
                        f"Learn Rate Per Sample for Epoch[{epoch + 1}] = {rate:.8g} is less than "
                        f"minLearningRatePerSample {least:.8g}. Training complete."
                    )
                    break
                criterion, end = self._epoch(epoch, board)
                if not self._conclude(None if is_empty else criterion, end):
                    job.log.line("Finished training and saved final model")
                    break
        self._save(self._latest, final=True)

    def _plan(self, epoch: int, least_rate: float) -> None:
        """Sets the epoch's rate and minibatch size."""
        adjuster, schedule, progress = self._adjuster, self._schedule, self._trainer.progress
        search = TrialSearch(adjuster.get, schedule, partial(self._trainer.trial, self._latest), self._job.log)
        if adjuster.searches and epoch >= schedule.rated_epochs:
            progress.rate = search.rate(progress, least_rate)
        elif not adjuster.sets_rate_of(epoch):
            progress.rate = schedule.rate(epoch)
        searches = adjuster.get("autoAdjustMinibatch") and epoch >= len(schedule.sizes) and progress.rate >= least_rate
        progress.size = search.size(progress) if searches else schedule.size(epoch)

    def _epoch(self, epoch: int, board: TensorBoard) -> tuple[float, Snapshot]:
        """The criterion that controls the learning rate, and the state after the epoch."""
        trainer, schedule, log = self._trainer, self._schedule, self._job.log
        rate, momentum = trainer.progress.rate, schedule.momentum(epoch)
        if self._sgd.get("traceLevel"):
            log.line(
                f"Starting Epoch {epoch + 1}: learning rate per sample = {rate:f}  "
                f"effective momentum = {momentum**trainer.progress.size:f}  "
                f"momentum as time constant = {-1 / math.log(momentum) if 0 < momentum < 1 else 0:.1f} samples"
            )
        try:
            scores, seconds, end = trainer.run_epoch(self._latest, board)
        except NotANumber as fault:
            if not self._adjuster.recovers(epoch):
                raise fault.keeping(self._files.model(epoch)) from None
            log.warn(fault.diagnostics[0].message.replace("training has stopped", "the epoch is given up"))
            trainer.progress.epoch = epoch + 1
            return math.nan, self._latest
        title = f"Finished Epoch[{epoch + 1:2} of {schedule.epochs}]:"
        log.line(
            f"{title} [Training] {show_scores(scores)}; totalSamplesSeen = {trainer.progress.seen}; "
            f"learningRatePerSample = {rate:.8g}; epochTime={seconds:.6g}s"
        )
        log.trace((epoch + 1) / schedule.epochs, next(iter(scores.values())).average)
        board.write("summary/", scores, epoch + 1)
        validated = None
        if self._validation:
            validated = evaluate(self._job, *self._validation, schedule.size(epoch))
            log.line(f"{title} [Validate] {show_scores(validated)}")
            board.write("summary/test_", validated, epoch + 1)
            if self._sgd.get("saveBestModelPerCriterion"):
                self._keep_best(validated, end)
        return self._adjuster.control(scores, validated), end

    def _keep_best(self, scores: Scores, end: Snapshot) -> None:
        best = self._trainer.progress.best
        for name, score in scores.items():
            if score.average < best.get(name, math.inf):
                best[name] = score.average
                if self._job.workers.writes:
                    write_model(self._files.best(name), self._network, end.values)

    def _conclude(self, criterion: float | None, end: Snapshot) -> bool:
        """Adjusts the rate and saves the epoch, or goes back. Tells whether to go on."""
        trainer, log = self._trainer, self._job.log
        reached = trainer.progress
        verdict = self._adjuster.judge(reached, criterion)
        if verdict.go_back:
            end = self._accepted
            epoch = end.checkpoint.progress.epoch
            log.line(
                "Loading (rolling back to) previous model with best training-criterion value: "
                f"{self._files.model(epoch)}."
            )
            trainer.restore(end)
            trainer.progress.best = reached.best
            if self._job.workers.writes:
                self._files.remove_epochs(range(epoch + 1, reached.epoch))
        progress = trainer.progress
        progress.rate, progress.reduced = reached.rate * verdict.factor, verdict.reduced
        if verdict.factor != 1 and not verdict.stop:
            log.line(f"learnRatePerSample {'reduced' if verdict.factor < 1 else 'increased'} to {progress.rate:.8g}")
        self._latest = end.with_progress(progress)
        if verdict.go_back or progress.epoch % self._adjuster.interval == 0:
            self._accepted = self._latest
        if progress.epoch < self._schedule.epochs and not verdict.stop:
            self._save(self._latest, has_model=verdict.go_back)
        return not verdict.stop
