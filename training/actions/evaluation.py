"""The actions `test` and `cv`, and the validation after an epoch."""

from __future__ import annotations

import os
from contextlib import closing

from brainc.driver.bound import BoundNetwork
from brainc.driver.merging import Adder
from brainc.driver.parameters import require_statistics
from brainc.driver.selection import Selection
from brainc.driver.splitting import VALUE_BYTES
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.training.job import Job
from brainc.training.lattices import with_lattice_input
from brainc.training.log import Score, Scores, show_score
from brainc.training.measuring import Measurer
from brainc.training.readers.reader import Reader
from brainc.training.tally import Tally

MINIBATCH_SIZE = 40960
TRACING = dict.fromkeys(
    ("traceNodeNamesReal", "traceNodeNamesCategory", "traceNodeNamesSparse"), "`brainc run --node` prints a node"
)
_ENTROPIES = (
    "CrossEntropyWithSoftmax",
    "CrossEntropy",
    "ClassBasedCrossEntropyWithSoftmax",
    "NCEBasedCrossEntropyWithSoftmax",
)


def evaluate(
    job: Job, measurer: Measurer, reader: Reader, size: int, samples: int = 0, shown: tuple[int, int] = (0, 0)
) -> Scores:
    """Logs the first `shown[0]` minibatches, and then every `shown[1]`."""
    tally = Tally(measurer.accumulation, Adder(job.backend))
    logged, done, last, seen = tally.scores(), 0, 0, 0

    def show(title: str, first: int, before: Scores, *, final: bool = False) -> dict[str, Score]:
        now = tally.scores()
        texts = (
            show_score(n.name, now[n.name].since(before.get(n.name, Score())), final and n.op.name in _ENTROPIES)
            for n in measurer.nodes
        )
        job.log.line(f"{title}Minibatch[{first}-{done}]: " + "; ".join(texts))
        return now

    with (
        job.log.counted("in the evaluation", measurer.workers),
        job.log.bar("Evaluating") as advance,
        closing(reader.minibatches(size, samples=samples or None)) as batches,
    ):
        for batch in batches:
            tally.note(measurer(measurer.prepare(batch.minibatch), size))
            done, seen = done + 1, seen + batch.samples
            advance(seen / samples if samples else batch.minibatch.progress)
            if done <= shown[0] or (shown[1] and done % shown[1] == 0):
                logged, last = show("", last + 1, logged), done
    if shown[1] and last < done:
        show("", last + 1, logged)
    return show("Final Results: ", 1, {}, final=True)


def _nodes(job: Job, network: Network) -> list[Node]:
    named = job.named_nodes("evalNodeNames", network)
    if not (nodes := [*network.groups["evaluation"], *network.groups["criterion"]] if named is None else named):
        help = "name nodes in the network's `evaluationNodes` or `criterionNodes`, or in `evalNodeNames`"
        raise error(f"{job.block.title} has nothing to evaluate", job.block.span, help=help)
    return list(dict.fromkeys(nodes))


def _default_size(measurer: Measurer, reader: Reader) -> int:
    """Images take far more memory than their files, so fewer are read at once where that changes no result."""
    if not (reader.decodes and measurer.adds_up):
        return MINIBATCH_SIZE
    sample = sum(node.type.size for node in measurer.inputs) * measurer.model.held.bytes
    return min(max(VALUE_BYTES // sample, 1), MINIBATCH_SIZE)


def _test(job: Job, network: Network) -> Scores:
    network = with_lattice_input(network)
    block, nodes = job.block, _nodes(job, network)
    job.warn_of_unbuilt(block, **TRACING)
    require_statistics(network, nodes)
    model = BoundNetwork(Selection.of(network, nodes, job.precision), job.backend, mixed=True)
    measurer = Measurer(job, block, model, nodes)
    reader = job.reader("reader", network, measurer.inputs, randomize=False, splitting=measurer.workers)
    shown = block.get("firstMBsToShowResult", 0), block.get("numMBsToShowResult", 100)
    size = block.get("minibatchSize", (_default_size(measurer, reader),))[0]
    return evaluate(
        job, measurer, reader, size, block.get("epochSize", 0), shown if block.get("traceLevel") else (0, 0)
    )


def test(job: Job) -> None:
    network = job.network()
    job.warn_if_untrained(network, "tests")
    _test(job, network)


def cross_validate(job: Job) -> None:
    block = job.block
    path, interval = block.require("modelPath"), block.require("crossValidationInterval")
    if len(interval) != 3 or not interval[1] or not 0 <= interval[2] - interval[0] <= 100_000 * interval[1]:
        message = "`crossValidationInterval` must be `first:step:last`"
        raise error(message, block.span_of("crossValidationInterval"), help="write it as in `1:1:20`")
    job.warn_of_unbuilt(block, sleepTimeBetweenRuns="run `cv` when the models are there")
    results: dict[str, Scores] = {}
    for epoch in range(interval[0], interval[2] + 1, interval[1]):
        name = f"{path}.{epoch}"
        if not os.path.exists(name):
            job.log.line(f"Model {name} does not exist.")
            if path in results or not os.path.exists(path):
                continue
            name = path  # the last epoch's model has no number
        job.log.line(f"Model {name} --> ")
        results[name] = _test(job, job.model(name))
    if not results:
        raise error(f"there is no model `{path}` of the epochs in `crossValidationInterval`", block.span)
    job.log.line("Best models:")
    job.log.line("------------")
    for number, errors in enumerate(zip(*(scores.values() for scores in results.values()), strict=False)):
        best, score = min(zip(results, errors, strict=True), key=lambda pair: pair[1].average)
        job.log.line(f"Based on Err[{number}]: Best model = {best} with min err {score.average:.8g}")
