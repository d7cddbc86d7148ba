"""`brainc dump`."""

import tracemalloc

import numpy as np
from support import cli

from brainc.cli.dump import dump_network
from brainc.dsl.reader import parse_network
from brainc.formats.initial import initial_value
from brainc.formats.models.opening import write_model

NET = """x = Input {3}
W = ParameterTensor {(2:3), initFromLiteral="1 0 0.1
                                             0 -1 1e-9"}
b = ParameterTensor {2, initValue=0.5, learningRateMultiplier=2}
scale = ConstantTensor (3, 2)
m = Mean (x)
y = scale .* (W * (x - m) + b) + 1
last = PastValue (2, y, timeStep=2)
outputNodes = (last)"""
THIRD = "w = ParameterTensor {1, initValue=1/3}; outputNodes = (w)"


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_nodes_and_counts(files):
    files(net_bs=NET)
    lines = squeezed(cli("dump", "net.bs").stdout)
    for line in (
        "x=InputValue [ 3 ]",
        "last=PastValue(y)",
        "W [2 x 3] 6 learnable, stored values",
        "b [2] 2 learnable at 2 times the rate, all 0.5",
        "scale [2] 2 constant, all 3",
        "m [3] 3 statistic, not computed yet",
    ):
        assert line in lines
    assert lines[-1] == "12 nodes, 8 learnable values, 5 in constants and statistics"


def test_values_come_in_rows_of_the_first_axis(files):
    files(net_bs=NET)
    text = cli("dump", "net.bs", "--values").stdout
    assert "NeedsGradient=true \n 1 0 0.100000001\n 0 -1 9.99999972e-10\n####" in text
    assert "\nb=LearnableParameter [2,1]   learningRateMultiplier=2.000000  NeedsGradient=true \n 0.5\n 0.5\n" in text


def test_a_configs_precision_decides_the_digits(files):
    files(
        net_cntk=f"precision = double; command = t; t = {{ action = edit; BrainScriptNetworkBuilder = {{ {THIRD} }} }}"
    )
    assert "0.33333333333333331\n" in cli("dump", "net.cntk", "--values", "outputModelPath=m").stdout


def test_a_large_parameter_is_written_in_pieces_that_read_back_exactly():
    network = parse_network("w = ParameterTensor {(2:50000)}; outputNodes = (w)")
    pieces = list(dump_network(network, "float", values=True))
    assert max(map(len, pieces)) < 300_000
    rows = [line.split() for line in "".join(pieces).splitlines()[1:3]]
    node = network.find("w")
    assert np.array_equal(np.array(rows, np.float32).T, initial_value(node.type.shape, node.attrs, np.dtype("f4")))


def test_counting_makes_no_values():
    network = parse_network("w = ParameterTensor {(30000:30000)}; outputNodes = (w)")
    tracemalloc.start()
    text = "".join(dump_network(network, "float", values=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "900,000,000 learnable values" in text and peak < 2**20


def test_names_cannot_steer_a_terminal(files):
    network = parse_network(NET.replace("Mean (x)", "0"))
    network.find("W").name = "\x1b]0;title\x07[red]\nW"
    write_model("net.model", network, {})
    files(dump_cntk="command = d; d = { action = dumpNode; modelPath = net.model; outputFile = - }")
    for arguments in (("dump", "net.model", "--values"), ("check", "net.model"), ("exec", "dump.cntk")):
        text = cli(*arguments).output
        assert r"\x1b]0;title\x07[red]\nW" in text and text.replace("\n", "").isprintable()
