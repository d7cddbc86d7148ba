"""Truncated backpropagation, and the readers with which CNTK heeded its key."""

import numpy as np
import pytest
from support import cli

from ..jobs import TAGGER, assert_same, numbers, run, tagged, trained, values, write_config

PIECES = "randomize = false; truncated = true; truncationLength = 2"
SGD = "maxEpochs = 2; minibatchSize = 9; learningRatesPerSample = 0.05; "
RUNNING_SUM = """x = Input {1}; w = ParameterTensor {1, initValue=1}
                 h = w .* x + PastValue (1, h, defaultHiddenActivation=0)
                 c = ReduceSum (h, axis='all'); criterionNodes = (c)"""
FRAMES = """
    0.05 0.5 -1 0.69 -0.42 -1.58 -0.65 0.6 0.33 -1.15 0.62 -0.09 0.43 0.33 -1.16 0.35 -0.61 1.55 0.72 0.05 -0.98
    0.05 0.16 -1.21 2.22 0.39 1.69 -1.11 1.64 -1.36 -0.65 0.54 0.05 -2.36 -1.11 0.84 2.09 0.91 -0.28 0.8 -1.14 0.51
    -1.35 -0.01 -0.13 0.8 -0.3 1.2 -0.2 0.84 0.79 -1.84 0.04 0.04 -0.78 0.18 -1.46 0.56 0.51 0.3 2.48 0.35 0.07
    -0.73 0.3 -0.96 1.27 -0.65 0.16 1.99 1.16 0.24 1.38 -0.05 0.8 0.02 -0.91 0.43 0.93 -0.35 -1.1
"""


def with_deserializers(folder, *arguments, keys, **parts):
    """A config whose text reader is in the form that CNTK could truncate."""
    config = write_config(folder, *arguments, reader="KEYS", **parts)
    text = config.read_text().replace("reader = {", "reader = { deserializers = ({ type = CNTKTextFormatDeserializer;")
    config.write_text(text.replace("; KEYS", f" }}); randomize = false; {keys}"))
    return config


@pytest.mark.parametrize("parts", [1, 2])
def test_sequences_that_start_within_a_piece_give_cntks_numbers(parts, backend, tmp_path):
    """CNTK 2.7 gave these for five utterances in two slots of four frames."""
    network = """x = Input {3}; y = Input {4}
        W = ParameterTensor {(4:3), init='fromLiteral', initFromLiteral='0.05 -0.42 0.33
            0.5 -1.58 -1.15
            -1 -0.65 0.62
            0.69 0.6 -0.09'}
        h = W * x + 0.5 * PastValue (4, h, defaultHiddenActivation=0)
        ce = CrossEntropyWithSoftmax (y, h, tag='criterion')"""
    streams = {"x": np.array(FRAMES.split(), float).reshape(-1, 3)}
    streams["y"] = np.eye(4)[list(map(int, "222233223322331100013311122"))]
    data = {name: np.split(rows, [6, 17, 20, 25]) for name, rows in streams.items()}
    sgd = "maxEpochs = 1; minibatchSize = 8; learningRatesPerSample = 0.2; momentumPerMB = 0; "
    sgd += f"numSubminibatches = {parts}"
    config = with_deserializers(tmp_path, network, data, sgd, keys="truncationLength = 4", top="truncated = true")
    log = cli("exec", config, "--backend", backend).stderr
    assert numbers(log, "ce") == [pytest.approx(1.7981186, abs=1e-6)] and "warning" not in log
    expected = [
        [-0.5628015, -0.2824108, 0.226954],
        [1.0392405, -1.1457072, 0.0875589],
        [-0.5069346, -0.7194434, -0.4223453],
        [0.2704954, 0.0975613, -0.1821677],
    ]
    np.testing.assert_allclose(values(tmp_path / "out/model")["W"].reshape(3, 4).T, expected, atol=1e-6)


def test_state_crosses_a_cut_and_gradients_do_not(backend, tmp_path):
    data = {"x": [np.array([[1], [2], [3], [4]]), np.array([[5], [6]]), np.array([[7], [8]])]}
    sgd = "maxEpochs = 1; minibatchSize = 4; learningRatesPerSample = 0.0078125; momentumPerMB = 0; truncated = true"
    found, log = trained(tmp_path, RUNNING_SUM, data, sgd + "; numSubminibatches = 2", reader=PIECES, backend=backend)
    first = 1 + 3 + 5 + 11
    second, w = 3 + 7 + 7 + 15, 1 - first / 128
    assert found["w"].item() == w - second / 128
    assert numbers(log, "c") == [pytest.approx((first + w * second + 2 * 3) / 8, abs=1e-8)]
    assert "CNTK ignored `truncated` with this reader, but brainc cuts" in log


def test_a_long_delay_sees_only_its_own_sequence(tmp_path):
    network = TAGGER.replace("defaultHiddenActivation=0.1", "defaultHiddenActivation=0.1, timeStep=3")
    sgd = "maxEpochs = 1; minibatchSize = 4; learningRatesPerSample = 0; minLearningRatePerSample = 0; "
    whole = run(tmp_path / "whole", network, tagged(), sgd, backend="torch")
    cut = run(tmp_path / "cut", network, tagged(), sgd + "truncated = true", reader=PIECES, backend="torch")
    assert numbers(cut, "ce") == pytest.approx(numbers(whole, "ce"), abs=1e-8) and numbers(cut, "ce")


def test_a_network_that_looks_ahead_gets_whole_sequences_where_cntk_gave_them(tmp_path):
    job = TAGGER.replace("PastValue", "FutureValue"), tagged()
    found, log = trained(tmp_path / "plain", *job, SGD + "truncated = true", reader=PIECES, backend="torch")
    assert "CNTK ignored `truncated` with this reader, and here too" in log
    assert_same(found, trained(tmp_path / "whole", *job, SGD, backend="torch")[0], 0)
    config = with_deserializers(tmp_path / "composite", *job, SGD + "truncated = true", keys="truncationLength = 2")
    log = cli("exec", config, "truncated=true", "--backend", "torch", code=1).stderr
    assert "needs whole sequences" in log and "`truncated` cuts the sequences" in log
    assert "unless the reader had it too" in cli("exec", config, "--backend", "torch").stderr


def test_the_reader_alone_cannot_be_truncated(tmp_path):
    assert "the reader is `truncated`" in run(tmp_path, TAGGER, tagged(), SGD, reader=PIECES, code=1)


@pytest.mark.parametrize(("window", "parts"), [(0, 1), (3, 2)])
def test_causal_attention_sees_the_earlier_pieces_of_its_own_sequence(window, parts, tmp_path):
    network = f"""x = Input {{3}}; y = Input {{4}}
        z = MultiHeadAttentionLayer {{4, numHeads=2, causal=true, window={window}}} (x)
        ce = CrossEntropyWithSoftmax (y, z, tag='criterion')"""
    sgd = "maxEpochs = 1; minibatchSize = 6; learningRatesPerSample = 0; minLearningRatePerSample = 0; "
    whole = run(tmp_path / "whole", network, tagged(), sgd, backend="torch")
    sgd += f"truncated = true; numSubminibatches = {parts}"
    cut = run(tmp_path / "cut", network, tagged(), sgd, reader=PIECES, backend="torch")
    assert numbers(cut, "ce") == pytest.approx(numbers(whole, "ce"), abs=1e-8) and numbers(cut, "ce")
