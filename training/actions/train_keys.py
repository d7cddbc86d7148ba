"""The keys of a `train` command that contradict each other, or ask for what brainc does another way."""

from __future__ import annotations

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.reader_keys import SPEECH
from brainc.training.actions.evaluation import TRACING
from brainc.training.job import Job
from brainc.training.sgd.formulas import ADAMS, kind_of
from brainc.training.sgd.schedule import Schedule


def check_keys(job: Job, sgd: Block, schedule: Schedule) -> None:
    job.warn_of_unbuilt(sgd, **TRACING, gradientcheck="`brainc run --grad` prints gradients")
    for block, key in (sgd, "numMBsToCUDAProfile"), (job.config.top, "profilerEnabled"):
        job.warn_of_unbuilt(block, **{key: "`brainc bench` times a network's kernels"})
    if kind_of(sgd) not in ADAMS:
        for setting in filter(None, map(sgd.find, ("adamBeta1", "adamBeta2", "adamEpsilon"))):
            message = f"`{setting.name}` is given, but the learner is not Adam"
            job.log.warn(message, setting.key_span, help="add `gradUpdateType = adam`, or `adamW`")
    reader = job.block.require("reader")
    if not schedule.truncated and "truncated" in reader.section.kinds and reader.get("truncated"):
        raise reader.find("truncated").error("the reader is `truncated`, and `SGD` is not", "set it in both, or above")
    has_slots = reader.section in SPEECH and not reader.get("truncationLength")
    if (
        schedule.truncated
        and "truncationLength" in reader.section.kinds
        and not has_slots
        and reader.get("nbruttsineachrecurrentiter", (1,)) != (1,)
    ):
        job.warn_of_unbuilt(reader, nbruttsineachrecurrentiter="there are `minibatchSize / truncationLength` slots")
    _check_parallel(job, sgd.get("ParallelTrain"))


def _check_parallel(job: Job, parallel: Block | bool | None) -> None:
    if not isinstance(parallel, Block) or (method := parallel.get("parallelizationMethod", "none")) == "none":
        return
    if job.workers.count == 1:
        job.log.line("parallelTrain is ignored, since there is one worker; `torchrun` or `mpiexec` starts several.")
        return
    exact = "the workers add up their exact gradients at every step, which gives the result of one process"
    if method != "DataParallelSGD":
        job.log.warn(f"`{method}` is not supported", parallel.span_of("parallelizationMethod"), help=exact)
    elif options := parallel.get(method):
        job.warn_of_unbuilt(options, useBufferedAsyncGradientAggregation=exact)
        if min(options.get("gradientBits", (32,))) < 32:
            job.warn_of_unbuilt(options, gradientBits=exact)
