"""The examples run, on their own data and on the public data that they were written for."""

import re
import runpy

import numpy as np
import pytest
from support import DATA, ROOT, cli, needs_data

EXAMPLES = ROOT / "examples"
ATIS = "--alias", "words=S0", "--alias", "slots=S2"


def results(folder, name, data, *flags):
    cli("run", EXAMPLES / name, "--input", data, "-o", folder / "out.npz", *flags)
    with np.load(folder / "out.npz") as arrays:
        return dict(arrays)


def fields(path, stream):
    """Each line's id, and its words for the stream."""
    return re.findall(rf"^(\d*).*\|{stream} ([^|\n]*)", path.read_text(), re.MULTILINE)


def test_pool(tmp_path, backend):
    got = results(tmp_path, "pool.bs", EXAMPLES / "pool.ctf", "--backend", backend)
    kept = [np.array(x) for x in ([[1, 1], [3, 3]], [[5, 2]], [[2, 0], [0, 1], [4, 4]])]
    weights = [np.exp(x @ [1, -1]) / np.exp(x @ [1, -1]).sum() for x in kept]
    np.testing.assert_allclose(got["weight"].ravel(), np.concatenate(weights), rtol=1e-5)
    np.testing.assert_allclose(got["pooled"], [w @ x for w, x in zip(weights, kept, strict=True)], rtol=1e-5)


@pytest.mark.parametrize(
    "data", [EXAMPLES / "digits.ctf", pytest.param(DATA / "mnist" / "test.ctf", marks=needs_data)], ids=["own", "MNIST"]
)
def test_digits(tmp_path, backend, data):
    got = results(tmp_path, "digits.bs", data, "--backend", backend)
    pixels = np.array([words.split() for _, words in fields(data, "features")], float)
    middle = pixels.reshape(-1, 28, 28)[:, 4:24, 4:24]
    image = (middle - middle.mean((1, 2), keepdims=True)) / np.sqrt(middle.var((1, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(got["columns"][:, 0, 0], image.mean(1), atol=2e-6)
    np.testing.assert_allclose(got["average"].ravel(), image.mean((0, 1)), atol=2e-6)
    np.testing.assert_array_equal(got["heaviest"].ravel(), middle.sum(2).argmax(1))


@pytest.mark.parametrize(
    "data",
    [EXAMPLES / "sentences.ctf", pytest.param(DATA / "atis" / "atis.test.ctf", marks=needs_data)],
    ids=["own", "ATIS"],
)
def test_sentences(tmp_path, backend, data):
    nodes = "--node", "pooled", "--node", "table", "--node", "query"
    got = results(tmp_path, "sentences.bs", data, *ATIS, *nodes, "--backend", backend)
    kept = {}
    for (sentence, word), (_, slot) in zip(fields(data, "S0"), fields(data, "S2"), strict=True):
        kept.setdefault(sentence, []).extend([] if slot.startswith("128:") else [int(word.split(":")[0])])
    want = []
    for words in kept.values():
        vectors = got["table"][words].astype(float)
        weights = np.exp(np.tanh(vectors) @ got["query"].ravel())
        want.append((weights / weights.sum()) @ vectors)
    np.testing.assert_allclose(got["pooled"], want, atol=2e-6)


def test_training_learns(capsys):
    runpy.run_path(str(EXAMPLES / "train.py"), run_name="__main__")
    assert float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1]) > 98
