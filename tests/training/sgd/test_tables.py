"""Matrices that only multiply sparse inputs: CNTK's formulas, at the cost of the rows that a minibatch names."""

from itertools import product

import numpy as np
import pytest
from fake_capture import replaying

from brainc.runtime import backends
from brainc.training.actions import train

from ..jobs import assert_same, numbers, run, trained, values, write_config
from ..processes import forked, start_workers

WORDS = 7
START = np.arange(2 * WORDS).reshape(WORDS, 2) % 5 / 4 - 0.5
TABLE = (
    f'E = ParameterTensor {{(2:{WORDS}), initFromLiteral="' + "\n".join(" ".join(map(str, x)) for x in START.T) + '"}'
)
SHARED = f"""
    a = SparseInput {{{WORDS}}}; b = SparseInput {{{WORDS}}}; m = Input {{1}}; y = Input {{2}}; {TABLE}
    se = SquareError (y, m .* (E * a + E * b)); criterionNodes = (se)
"""


def samples(*entries):
    return np.array([[sample.get(word, 0.0) for word in range(WORDS)] for sample in entries])


# In minibatches of two. The second names word 0 and gives it no gradient, the third names none, and none names word 6.
DATA = {
    "a": samples({0: 1}, {0: 1, 2: 0.5}, {0: 1}, {5: 1}, {}, {}, {1: 1}, {3: -1}),
    "b": samples({1: 2}, {0: 1}, {}, {4: 1}, {}, {}, {2: 1}, {3: 2, 5: 1}),
    "m": np.array([[1], [1], [0], [1], [1], [1], [1], [0.5]]),
    "y": np.array([[1, 0], [0, 2], [-1, 1], [0.5, 0], [2, -1], [0, 1], [1, 1], [-2, 0]]),
}
RATES, MOMENTA = (0.0625, 0.03125, 0.015625), (0.75, 0, 0.5)
SGD = """maxEpochs = 3; minibatchSize = 2; learningRatesPerSample = 0.0625:0.03125:0.015625
         momentumPerSample = 0.75:0:0.5; """


def by_formula(kind="sparse", *, clipped=lambda g: g, averaged=True, l1=0.0, l2=0.0):
    """`SGD::UpdateWeights`, with `CPUSparseMatrix::NormalGrad` and `Adagrad` for a sparse gradient.

    CNTK 2.7's `momentum_sgd` and `adagrad` give the same to ten digits.
    """
    w, moment = START.copy(), np.zeros_like(START)
    for rate, momentum in zip(RATES, np.square(MOMENTA), strict=True):
        for a, b, m, y in zip(*(np.split(x, 4) for x in DATA.values()), strict=True):
            g = clipped((a + b).T @ (2 * m * (m * ((a + b) @ w) - y))) + l2 * 2 * w
            named = (a != 0).any(0) | (b != 0).any(0)
            if kind in ("dense", "nesterov"):
                moment = momentum * moment + (1 - momentum) * rate * g
                w -= moment if kind == "dense" else momentum * moment + (1 - momentum) * rate * g
            elif kind == "adagrad":
                moment += g * g
                multipliers = 1 / np.sqrt(moment + 1e-16)
                w -= rate * g * multipliers / (multipliers[named].mean() if averaged and named.any() else 1)
            elif momentum:
                moment[named] = momentum * moment[named] + (1 - momentum) * g[named]
                w[named] -= rate * moment[named]
            else:
                w -= rate * g
            w -= w.clip(-rate * 2 * l1, rate * 2 * l1)
    return w.ravel()


CASES = {
    "momentum": ("", {}),
    "in parts": ("numSubminibatches = 2", {}),
    "adagrad": ("gradUpdateType = adagrad", {"kind": "adagrad"}),
    "adagrad plain": (
        "gradUpdateType = adagrad; normWithAveMultiplier = false",
        {"kind": "adagrad", "averaged": False},
    ),
    "clip norm, l1": (
        "clippingThresholdPerSample = 1; gradientClippingWithTruncation = false; L1RegWeight = 0.25",
        {"clipped": lambda g: g * 2 / max(np.linalg.norm(g), 2), "l1": 0.25},
    ),
    "l2": ("L2RegWeight = 0.5", {"kind": "dense", "l2": 0.5}),
    "nesterov": ("useNAG = true", {"kind": "nesterov"}),
}


@pytest.mark.parametrize(
    ("case", "backend"),
    [*product(CASES, ["native", "torch"]), *product(["in parts", "adagrad", "clip norm, l1"], ["triton"])],
    indirect=["backend"],
)
def test_a_table_follows_cntks_formula(case, backend, tmp_path):
    keys, formula = CASES[case]
    found, _ = trained(tmp_path, SHARED, DATA, SGD + keys, backend=backend)
    np.testing.assert_allclose(found["E"], by_formula(**formula), rtol=0, atol=1e-12)


def test_steps_on_rows_are_replayed_as_graphs(tmp_path):
    pytest.importorskip("triton")
    with replaying(always=True) as counts:
        found, _ = trained(tmp_path, SHARED, DATA, SGD, backend="triton")
    np.testing.assert_allclose(found["E"], by_formula(), rtol=0, atol=1e-12)
    assert counts["replayed"]


def test_a_table_with_another_use_follows_the_dense_formula(tmp_path):
    found, _ = trained(tmp_path, SHARED.replace("b = SparseInput", "b = Input"), DATA, SGD)
    np.testing.assert_allclose(found["E"], by_formula("dense"), rtol=0, atol=1e-12)


@pytest.mark.parametrize("keys", ["", "gradUpdateType = adagrad"])
def test_a_word_that_a_gather_drops_is_not_stepped(keys, tmp_path):
    network = f"""s = SparseInput {{{WORDS}}}; {TABLE}
                  c = ReduceSum (Sin (E * BS.Sequences.Last (s)), axis='all'); criterionNodes = (c)"""
    last = [samples({word: 1}) for word in (0, 1, 2, 3)]
    found = [
        trained(tmp_path / str(first), network, {"s": [np.vstack([samples({first: 1}), x]) for x in last]}, SGD + keys)
        for first in (0, 6)
    ]
    assert_same(found[0][0], found[1][0])


def sequences(width, seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, width)).round(2) * (rng.random((n, width)) < 0.3) for n in (3, 1, 4, 2, 2, 3)]


USES = {
    "one output": (5, "s = INPUT {5}; z = P ((1:5)) * s"),
    "one word": (1, "s = INPUT {1}; z = P ((3:1)) * s"),
    "two words a sample": (10, "s = INPUT {(5:2)}; z = P ((3:5)) * s"),
    "a matrix for each word": (6, "s = INPUT {(3:2)}; z = Times (P ((2:2:3:2)), s, outputRank=2)"),
    "recurrent": (5, "s = INPUT {5}; z = Tanh (P ((3:5)) * Pass (s) + P ((3:3)) * PastValue (3, z))"),
    "filtered": (5, "s = INPUT {5}; e = P ((3:5)) * s; z = BS.Sequences.Gather (ReduceSum (e) > 0, e)"),
    "delayed": (20, "s = INPUT {20}; z = P ((3:20)) * PastValue (20, s, defaultHiddenActivation=0.5)"),
    "stopped": (5, "s = INPUT {5}; z = StopGradient (P ((3:5)) * s) + P ((3:5)) * s"),
}


@pytest.mark.parametrize("use", USES)
def test_without_momentum_sparse_data_trains_as_dense_data_does(use, tmp_path):
    width, text = USES[use]
    network = f"""P (shape) = ParameterTensor {{shape, init='uniform', initValueScale=9}}; {text}
                  c = ReduceSum (Sin (z), axis='all') + MatrixL2Reg (P (2)); criterionNodes = (c)"""
    sgd = "maxEpochs = 2; minibatchSize = 6; learningRatesPerSample = 0.25; momentumPerMB = 0; numSubminibatches = 2"
    sparse, dense = (
        trained(tmp_path / kind, network.replace("INPUT", kind), {"s": sequences(width, 0)}, sgd)[0]
        for kind in ("SparseInput", "Input")
    )
    assert_same(sparse, dense)


def test_a_run_goes_on_from_its_checkpoint(tmp_path):
    run(tmp_path, SHARED, DATA, SGD + "keepCheckPointFiles = true")
    for name in ("model", "model.ckp", "model.2", "model.2.ckp"):
        (tmp_path / "out" / name).unlink()
    found, log = trained(tmp_path, SHARED, DATA, SGD)
    assert "Starting from checkpoint" in log
    np.testing.assert_allclose(found["E"], by_formula(), rtol=0, atol=1e-12)


def test_trials_leave_no_trace_in_a_table(tmp_path):
    sgd = "maxEpochs = 1; minibatchSize = 2; "
    found, log = trained(tmp_path / "searched", SHARED, DATA, sgd + "AutoAdjust = { autoAdjustLR = searchBeforeEpoch }")
    (rate,) = numbers(log, "learningRatePerSample")
    assert_same(found, trained(tmp_path / "plain", SHARED, DATA, sgd + f"learningRatesPerSample = {rate}")[0], 1e-6)


@forked
def test_workers_that_see_different_words_agree(tmp_path):
    """One of the three has no sample."""
    cases = ("momentum", "adagrad")
    start_workers(tmp_path, 3, [(write_config(tmp_path / case, SHARED, DATA, SGD + CASES[case][0]),) for case in cases])
    for case in cases:
        found = values(tmp_path / case / "out/model")["E"]
        np.testing.assert_allclose(found, by_formula(**CASES[case][1]), rtol=0, atol=1e-12)


LARGE = """s = SparseInput {(1000:2)}; z = Tanh (EmbeddingLayer {8} (Pass (s)))
           c = ReduceSum (z, axis='all'); criterionNodes = (c)"""
FEW_WORDS = {"s": np.eye(2000)[[3, 999, 1003, 1500]]}


@pytest.mark.parametrize(
    "keys", ["", "gradUpdateType = adagrad; clippingThresholdPerSample = 1; numSubminibatches = 2"]
)
@pytest.mark.parametrize("backend", ["triton", "native"], indirect=True)
def test_no_kernel_goes_through_a_table(keys, backend, tmp_path, monkeypatch):
    plans, schedule = [], backends.schedule

    def noting(*arguments, **options):
        plans.append(schedule(*arguments, **options))
        return plans[-1]

    monkeypatch.setattr(backends, "schedule", noting)
    run(tmp_path, LARGE, FEW_WORDS, "maxEpochs = 1; learningRatesPerSample = 0.1; " + keys, backend=backend)
    steps = [phase for plan in plans for step in plan.steps for phase in (step, *step.phases)]
    assert 8 <= max(task.domain.size for step in steps for task in step.group.tasks) < 1000


def test_a_table_is_saved_from_where_it_is_trained(tmp_path, monkeypatch):
    saved, write = [], train.write_model

    def noting(path, network, values):
        saved.append(max(values.values(), key=np.size))
        return write(path, network, values)

    monkeypatch.setattr(train, "write_model", noting)
    run(tmp_path, LARGE, FEW_WORDS, "maxEpochs = 2; learningRatesPerSample = 0.1")
    assert len(saved) == 3 and all(np.shares_memory(table, saved[0]) for table in saved)
    first, last = (max(values(tmp_path / "out" / name).values(), key=np.size) for name in ("model.0", "model"))
    assert np.flatnonzero((first != last).reshape(-1, 8).any(1)).tolist() == [3, 500, 999]
