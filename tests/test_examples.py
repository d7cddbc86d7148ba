"""The examples run, on their own data and on the public data that they were written for."""

import re
import runpy
import shlex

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


def test_the_readmes_first_command_prints_what_it_shows(backend, monkeypatch):
    monkeypatch.chdir(ROOT)
    readme = (ROOT / "README.md").read_text()
    command = re.search(r"^scripts/brainc (run [^#\n]*)", readme, re.MULTILINE)[1]
    printed = cli(*shlex.split(command), "--backend", backend).stdout
    shown = re.search(r"^```\n(weight: .*?)^```", readme, re.MULTILINE | re.DOTALL)[1]
    number = r"-?\d+(?:\.\d+)?"
    assert re.sub(number, "", printed) == re.sub(number, "", shown)
    got, want = (np.array(re.findall(number, text), float) for text in (printed, shown))
    np.testing.assert_allclose(got, want, rtol=1e-5)
    assert (EXAMPLES / "pool.bs").read_text() in readme


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_in_the_docs_runs(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL):
        exec(code, names)
    assert all(leaf.grad is not None for leaf in list(names["net"].parameters()) or [names["x"]])


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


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
