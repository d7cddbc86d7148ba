"""`randomNumbers = "CNTK"`. The expected figures are those of CNTK 2.7 on a CPU."""

import hashlib
import os

import numpy as np
import pytest

from brainc.dsl.config.outer import OuterConfig
from brainc.dsl.diagnostics.source import Source
from brainc.formats.cntk_random.twister import Twister
from brainc.formats.data import StreamSpec
from brainc.formats.initial import initial_value

from .jobs import POINTS_READER, criteria, ids, in_scratch, reader, run, write, write_points  # noqa: F401

KEY = "randomNumbers = CNTK"
TRAINING = f"""{KEY}
modelPath = out/model
{POINTS_READER}
train = {{
    NETWORK
    SGD = {{ maxEpochs = 3; minibatchSize = 5; learningRatesPerSample = 0.25; momentumPerMB = 0.5 }}
}}
"""
NETWORKS = {
    "simple": """SimpleNetworkBuilder = { layerSizes = 2:4:3:2; layerTypes = Tanh:Sigmoid; initValueScale = 8
        trainingCriterion = crossEntropyWithSoftmax; evalCriterion = errorPrediction }""",
    "NDL": """NDLNetworkBuilder = { networkDescription = net.ndl }""",
    "BrainScript": """BrainScriptNetworkBuilder = {
        features = Input {2}; labels = Input {2}
        Layer (x, rows, seed) = ParameterTensor {(rows:0), initValueScale=8, randomSeed=seed} * x +
            ParameterTensor {rows, initValue=0}
        ce = CrossEntropyWithSoftmax (labels, Layer (Sigmoid (Layer (Tanh (Layer (features, 4, 1)), 3, 2)), 2, 3))
        criterionNodes = (ce) }""",
}
NDL = """
Layer(x, rows, columns) = [
    W = Parameter(rows, columns, initValueScale=8); B = Parameter(rows, init=fixedValue, value=0)
    Layer = Plus(Times(W, x), B)
]
features = Input(2, tag=feature); labels = Input(2, tag=label)
a = Layer(features, 4, 2); b = Layer(Tanh(a), 3, 4); c = Layer(Sigmoid(b), 2, 3)
ce = CrossEntropyWithSoftmax(labels, c, tag=criterion)
"""
CRITERIA = [0.72268376, 0.65719408, 0.66444577]


def test_the_twister_gives_the_number_that_the_standard_of_cpp_names_however_it_is_drawn():
    twister = Twister(5489)
    drawn = np.concatenate([twister.draw(count) for count in (0, 1, 310, 311, 312, 313, 8753)])
    assert drawn[9999] == 9981545732273789042


@pytest.mark.parametrize(
    ("init", "dtype", "first", "digest"),
    [
        ("uniform1", "float32", 0.254385, "906af5675428"),
        ("uniform1", "float64", 0.254385, "391cb3079e72"),
        ("glorotUniform", "float32", 0.033307, "0437d646cc0f"),
        ("normal", "float32", 0.481641, "cadf2ec0d0ab"),
        ("heNormal", "float32", 0.048164, "0f5e67e0cc11"),
        ("heNormal", "float64", 0.048164, "14cdae508760"),
        ("TruncNormal", "float32", 0.481641, "8e272467f8c9"),
        ("TruncNormal", "float64", 0.481641, "880a514ae128"),
    ],
)
def test_initial_values(init, dtype, first, digest):
    attrs = {"init": init, "seed": 7, "initValueScale": 0.5, "generator": "CNTK", "singleScale": False}
    values = initial_value((150, 200), attrs, np.dtype(dtype))
    assert values[0, 0] == pytest.approx(first, abs=1e-6)
    assert hashlib.sha256(values.tobytes()).hexdigest().startswith(digest)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", "1 16 13 6 7 17 10 9 0 5 11 18 19 3 2 14 8 12 15 4 9 15 11 14 13 1 17 10"),
        ("chunkSizeInBytes = 20", "15 10 7 3 11 17 4 13 14 2 5 18 19 0 16 8 12 6 9 1 3 6 15 5 4 18 8 14"),
        (
            "chunkSizeInBytes = 20; randomizationWindow = 3",
            "3 14 1 11 16 0 15 12 2 4 6 13 9 8 19 5 7 10 17 18 17 19 18 2 11 13 0 15",
        ),
        (
            "chunkSizeInBytes = 20; randomizationWindow = 14; sampleBasedRandomizationWindow = true",
            "15 14 16 0 1 2 3 12 11 13 5 7 4 6 9 10 19 17 8 18 13 11 17 12 18 19 0 2",
        ),
    ],
)
def test_the_order_of_sequences_from_the_start_and_from_any_position(keys, expected):
    write(d_ctf="".join(f"|x {k}\n" for k in range(20)))
    keys += "; file = d.ctf; randomizationSeed = 5; input = { x = { dim = 1; format = dense } }"
    order = [[int(word)] for word in expected.split()]
    batches = list(reader(keys, StreamSpec("x", (1,)), top=KEY).minibatches(1, samples=28))
    assert ids(batches) == order
    for done in 3, 13, 20:
        fresh = reader(keys, StreamSpec("x", (1,)), top=KEY)
        assert ids(fresh.minibatches(1, batches[done - 1].position, samples=28 - done)) == order[done:]


def test_a_chunk_ends_before_the_sequence_that_would_overfill_it():
    lengths = [2, 1, 3, 9, 1, 1, 4, 1]  # lines of 7 bytes
    write(d_ctf="".join(f"{k} |x 1\n" * length for k, length in enumerate(lengths)))
    keys = "file = d.ctf; chunkSizeInBytes = 42; input = { x = { dim = 1; format = dense } }"
    assert reader(keys, StreamSpec("x", (1,)), top=KEY).source.chunks.chunk_samples == [6, 9, 6, 1]


@pytest.mark.parametrize("builder", NETWORKS)
def test_training_gives_cntks_criteria(builder):
    write_points()
    write(net_ndl=NDL)
    log = run(TRAINING.replace("NETWORK", NETWORKS[builder])).stderr
    assert criteria(log) == pytest.approx(CRITERIA, abs=1e-6)


def test_a_resumed_run_gives_them_too_and_the_default_gives_others():
    write_points()
    config = TRAINING.replace("NETWORK", NETWORKS["simple"])
    run(config, "keepCheckPointFiles=true")
    for name in "model", "model.2":
        os.remove(f"out/{name}")
    assert criteria(run(config).stderr) == pytest.approx(CRITERIA[1:], abs=1e-6)
    assert abs(criteria(run(config.replace(KEY, ""), "makeMode=false").stderr)[0] - CRITERIA[0]) > 1e-3


@pytest.mark.parametrize(
    ("arguments", "expected"), [([], [1, 2]), ([KEY], [3, 4]), ([KEY, "forceConstantRandomSeed = true"], [1, 1])]
)
def test_seeds_go_on_from_the_commands_before_even_if_those_do_not_run(arguments, expected):
    text = """command = first:second; first = { action = train }; second = { action = train }
        BrainScriptNetworkBuilder = { a = ParameterTensor {2}; b = ParameterTensor {2} }"""
    config = OuterConfig(Source("job.cntk", text), arguments)
    assert [node.attrs["seed"] for node in config.network(config.command("second")).nodes] == expected


def test_a_command_that_starts_from_another_ones_model_takes_no_seeds():
    text = f"""{KEY}; command = make:first:second; BrainScriptNetworkBuilder = {{ a = ParameterTensor {{2}} }}
        make = {{ action = edit; outputModelPath = m.0 }}; first = {{ modelPath = m }}; second = {{ modelPath = n }}"""
    config = OuterConfig(Source("job.cntk", text), [])
    assert config.network(config.command("second")).find("a").attrs["seed"] == 2
