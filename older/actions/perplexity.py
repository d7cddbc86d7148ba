"""The actions `test` and `cv`, which can give a model that was trained against noise words its full softmax."""

from __future__ import annotations

from brainc.dsl.network.graph import Network
from brainc.dsl.ops.leaves import Input
from brainc.older.ndl.draft import Budget, copied
from brainc.older.readers.lm import gives_words_alone
from brainc.training.actions import evaluation
from brainc.training.job import Job


def test(job: Job) -> None:
    evaluation.test(_WithoutNoise(**vars(job)))


def cross_validate(job: Job) -> None:
    evaluation.cross_validate(_WithoutNoise(**vars(job)))


class _WithoutNoise(Job):
    """CNTK's reader resizes the labels' input, and the criterion tells by that size what to compute."""

    def network(self) -> Network:
        return self._resized(super().network())

    def model(self, path: str) -> Network:
        return self._resized(super().model(path))

    def _resized(self, network: Network) -> Network:
        criteria = (node for node in network.nodes if node.op.name == "NCEBasedCrossEntropyWithSoftmax")
        labels = [node.inputs[0] for node in criteria if isinstance(node.inputs[0].op, Input)]
        if not labels or not gives_words_alone(self.block.require("reader")):
            return network
        draft = copied(network.nodes, network.groups, network.aliases, Budget(), labels[0].site)
        for node in labels:
            draft.nodes[node.name].options["shape"] = (1,)
        return draft.finish(self.block.span)
