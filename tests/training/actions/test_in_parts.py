"""`test`, `cv`, `write` and validation run a minibatch in parts that fit memory, with the results of the whole."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from support import cli

from brainc.driver import splitting
from brainc.driver.bound import BoundNetwork
from brainc.formats.data import Minibatch, Samples
from brainc.training.actions import evaluation

from ..jobs import numbers, run, tagged, write_config

NETWORK = """
    x = Input {3}; y = Input {4}; W = ParameterTensor {(4:3), init='gaussian', initValueScale=4}
    h = Tanh (W * x + PastValue (4, h, defaultHiddenActivation=0.1))
    ce = CrossEntropyWithSoftmax (y, h); errs = ClassificationError (y, h); loss = ce + MatrixL2Reg (W)
    last = BS.Sequences.Last (h); kept = BS.Sequences.Gather (Slice (0, 1, x) > 1, h)
    mean = ReduceMean (kept, axis='all'); top = ReduceMax (h, axis='all'); ratio = Exp (ce / SumElements (y))
    centred = h - mean; variance = ReduceMean (centred .* centred, axis='all')
    weighted = WeightedLogistic (y, Sigmoid (h), y + 1)
    criterionNodes = (ce)
"""
SGD = "maxEpochs = 1; learningRatesPerSample = 0.05; minibatchSize = 20"
ROW_BYTES = 4 * 8


@pytest.fixture
def supplied(monkeypatch):
    """The samples of each call of a network."""
    counts, data = [], BoundNetwork.data

    def noting(self, minibatch, *arguments):
        counts.append(len(minibatch.streams["x"].data))
        return data(self, minibatch, *arguments)

    monkeypatch.setattr(BoundNetwork, "data", noting)
    return counts


def whole_and_split(folder, command, supplied, monkeypatch, backend="native"):
    """Of three minibatches. The longest sequence, of six samples, is more than fits."""
    block = f"it = {{ minibatchSize = 20; BrainScriptNetworkBuilder = {{ {NETWORK} }}; {command} }}"
    config = write_config(folder, NETWORK, tagged(), SGD, top=block)
    whole = cli("exec", config, "command=it", "--backend", "torch")
    assert supplied == [15, 19, 4]
    supplied.clear()
    monkeypatch.setattr(splitting, "VALUE_BYTES", 5 * ROW_BYTES)
    return whole, cli("exec", config, "command=it", "--backend", backend)


@pytest.mark.parametrize("nodes", ["errs:loss:last", "mean:top:ratio:variance:kept:ce"], ids=["sums", "others"])
def test_a_test_in_parts(nodes, backend, tmp_path, supplied, monkeypatch):
    logs = whole_and_split(tmp_path, f"action = test; evalNodeNames = {nodes}", supplied, monkeypatch, backend)
    whole, split = ([line for line in log.stderr.splitlines() if line.startswith("Final")] for log in logs)
    assert split == whole and all(f"{node} = " in whole[0] for node in nodes.split(":"))
    assert max(supplied) == 6


def test_what_cannot_be_merged_is_run_whole(tmp_path, supplied, monkeypatch):
    whole, split = whole_and_split(tmp_path, "action = test; evalNodeNames = weighted", supplied, monkeypatch)
    assert numbers(split.stderr, "weighted", "Final") == numbers(whole.stderr, "weighted", "Final") != []
    assert supplied == [15, 19, 4]


WRITE = """action = write; outputNodeNames = h:top:centred:kept:W
           format = { sequenceSeparator = "~"; sequencePrologue = "%s %n %d:" }; outputPath = """


def test_writing_in_parts(tmp_path, supplied, monkeypatch):
    whole, split = whole_and_split(tmp_path, WRITE + '"-"', supplied, monkeypatch)
    assert split.stdout == whole.stdout and "~centred 1 7:" in whole.stdout
    assert max(supplied) == 6
    cli("exec", tmp_path / "job.cntk", "command=it", f"it=[outputPath={tmp_path}/to]", "--backend", "native")
    files = [(tmp_path / f"to.{node}").read_text() for node in ("h", "top", "centred", "kept", "W")]
    assert sorted("".join(files).splitlines()) == sorted(filter(None, whole.stdout.splitlines()))


def test_validation_and_cv_run_in_parts_and_training_does_not(tmp_path, supplied, monkeypatch):
    monkeypatch.setattr(splitting, "VALUE_BYTES", 5 * ROW_BYTES)
    cv = "cv = { action = cv; crossValidationInterval = 1:1:1 }"
    log = run(tmp_path, NETWORK, tagged(), SGD, "command=train:cv", train="cvReader = $reader$", top=cv)
    assert supplied[:3] == [15, 19, 4] and max(supplied[3:]) == 6
    (validated,) = numbers(log, "ce", "Validate")
    assert numbers(log.partition("cv command")[2], "ce", "Final") == [validated]


def test_ranges_are_as_long_as_fits():
    lengths = np.array([3, 1, 0, 7, 2, 2, 1])
    minibatch = Minibatch({"x": Samples(np.zeros((16, 1)), lengths)}, np.arange(7), 1.0)
    assert splitting.fitting(minibatch, 0, 7, 5) == [(0, 3), (3, 4), (4, 7)]
    assert splitting.fitting(minibatch, 1, 5, 100) == [(1, 5)]
    assert splitting.fitting(minibatch, 2, 2, 5) == [(2, 2)]


def test_many_classes_take_little_memory(tmp_path):
    """The scores of all samples would take 800 MB."""
    (tmp_path / "d.ctf").write_text("".join(f"|x {n % 7} |y {n}:1\n" for n in range(4000)))
    (tmp_path / "c.cntk").write_text(f"""command = test; test = {{ action = test
        BrainScriptNetworkBuilder = {{ x = Input {{1}}; y = SparseInput {{50000}}
            ce = CrossEntropyWithSoftmax (y, ParameterTensor {{(50000:1), initValue=1}} * x); criterionNodes = (ce) }}
        reader = {{ file = "{tmp_path}/d.ctf"
            input = {{ x = {{ dim = 1; format = dense }}; y = {{ dim = 50000; format = sparse }} }} }} }}""")
    tracemalloc.start()  # the native back end's buffers are NumPy's
    try:
        log = cli("exec", tmp_path / "c.cntk", "--backend", "native").stderr
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert numbers(log, "ce", "Final") == [pytest.approx(np.log(50000), rel=1e-5)] and "Minibatch[1-1]" in log
    assert peak < 200e6


def test_images_are_decoded_a_few_at_a_time(tmp_path, monkeypatch):
    for n in range(5):
        Image.new("L", (2, 2), n).save(tmp_path / f"{n}.png")
    (tmp_path / "map.txt").write_text("".join(f"{tmp_path}/{n}.png\t0\n" for n in range(5)))
    (tmp_path / "c.cntk").write_text(f"""command = test; test = {{ action = test; evalNodeNames = $node$
        BrainScriptNetworkBuilder = {{ x = Input {{(2:2:1)}}
            sum = SumElements (x); top = ReduceMax (x, axis='all'); evaluationNodes = (sum:top) }}
        reader = {{ readerType = ImageReader; file = "{tmp_path}/map.txt"
            x = {{ width = 2; height = 2; channels = 1 }}; y = {{ labelDim = 1 }} }} }}""")
    monkeypatch.setattr(evaluation, "VALUE_BYTES", 32)
    assert "Minibatch[1-3]: sum = 8.00000000 * 5" in cli("exec", tmp_path / "c.cntk", "node=sum").stderr
    assert "Minibatch[1-1]: top = 0.80000000 * 5" in cli("exec", tmp_path / "c.cntk", "node=top").stderr
