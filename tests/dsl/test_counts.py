"""Every count that sizes work has a limit, which is met before any of the work is done."""

import pytest
from support import cli

import brainc
from brainc.dsl.reader import parse_network

INPUTS = "x = Input {4}; image = Input {(400:400:1)}; W = ParameterTensor {(1:3)}\n"


@pytest.mark.parametrize(
    ("text", "most", "beyond"),
    [
        ("CosDistanceWithNegativeSamples (x, x, 1, N)", 10_000, 10_001),
        ("Pooling (x, 'max', N, autoPadding=true)", 2**14, 2**14 + 1),
        ("Pooling (x, 'average', N, autoPadding=true)", 2**14, 10**9),
        ("Pooling (image, 'max', (N:256), autoPadding=false)", 256, 257),
        ("MaxUnpooling (x, x, N)", 2**14, 2**14 + 1),
        ("Pooling (image, 'max', (N:N), stride=N)", 2**14, 2**15),
        ("Convolution (W, x, 3, dilation=N)", 2**27, 2**27 + 1),
        ("Convolution (W, x, 3, autoPadding=false, lowerPad=N)", 2**28, 2**28 + 1),
    ],
)
def test_an_operations_count(fault, text, most, beyond):
    assert parse_network(f"{INPUTS}N = {most}; y = {text}; outputNodes = (y)").find("y")
    assert "more than the limit of" in fault(f"{INPUTS}N = {beyond}; y = {text}; outputNodes = (y)").message


def test_one_window_may_cover_a_large_sample():
    network = parse_network("y = Pooling (Input {(4096:4096:3)}, 'max', (4096:4096), autoPadding=false)")
    assert network.find("y").type.shape == (1, 1, 3)


@pytest.mark.parametrize(
    "text",
    [
        "y = Pooling (Input {(224:224:3)}, 'average', (224:224), autoPadding=true)",
        "y = Pooling (Input {(4096:4096:64)}, 'max', (3:3), autoPadding=true)",
        "y = Pooling (Input {160000}, 'average', 16000, autoPadding=true)",
    ],
)
def test_large_images_and_long_sounds_are_within_the_limits(text):
    y = parse_network(text).find("y")
    assert y.type.shape == y.inputs[0].type.shape


def test_a_streams_delay():
    brainc.compile("x = Input {1}; y = PastValue (1, x, timeStep=16384)", outputs="y").stream()
    net = brainc.compile("x = Input {1}; y = PastValue (1, x, timeStep=1e8)", outputs="y")
    with pytest.raises(brainc.Error, match="100,000,000 steps, more than the limit of 20,000"):
        net.stream()


@pytest.mark.parametrize(
    "keys",
    [
        "action = bnstat; itersPerNode = 1e9",
        "action = test; reader = { readerType = ImageReader; file = map; x = { width = 1e6 } }",
    ],
)
def test_a_configs_count(keys, files):
    files(c_cntk=f"command = job; modelPath = m; job = {{ {keys} }}")
    assert "from 1 to the limit of" in cli("check", "c.cntk", code=1).stderr
