"""A metric of `EpochAccumulator` nodes is that of all samples so far, however they came in minibatches."""

import numpy as np
import pytest

from .jobs import numbers, run

NETWORK = """
    x = Input {2}; w = ParameterTensor {2}
    Accumulated (v) = new ComputationNode { operation = 'EpochAccumulator'; inputs = v }
    loss = SquareError (x, w)
    ratio = ReduceSum (Accumulated (x) / Accumulated (x .* x))
    criterionNodes = (loss); evaluationNodes = (ratio)
"""
X = np.arange(1.0, 15).reshape(7, 2)


def ratio(x):
    return (x.mean(0) / (x * x).mean(0)).sum()


@pytest.mark.parametrize("parts", [1, 2])
def test_in_training_and_testing(tmp_path, parts):
    sgd = f"maxEpochs=2; minibatchSize=3; learningRatesPerSample=0.01; numMBsToShowResult=1; numSubminibatches={parts}"
    log = run(
        tmp_path, NETWORK, {"x": X}, sgd, "command=train:test", "traceLevel=1", "minibatchSize=2", backend="torch"
    )
    assert numbers(log, "ratio", "-Minibatch") == pytest.approx([ratio(X[:3]), ratio(X[:6]), ratio(X)] * 2)
    assert numbers(log, "ratio", "Finished") == pytest.approx([ratio(X)] * 2)
    assert f"ratio = {ratio(X):.8f} * 1;" in log.split("Final Results")[1] and "warning" not in log


def test_a_metric_that_also_reads_the_data_directly_draws_a_warning(tmp_path):
    network = NETWORK.replace("Accumulated (x .* x)", "ReduceSum (x, axis='all')")
    log = run(tmp_path, network, {"x": X}, "maxEpochs=1; minibatchSize=3; learningRatesPerSample=0.01", backend="torch")
    assert "averages over each minibatch here" in log
