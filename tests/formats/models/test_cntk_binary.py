"""Files of every version, with values worked out in NumPy."""

import random

import numpy as np
import pytest
import torch
from measuring import memory_below
from numpy.lib.stride_tricks import sliding_window_view

import brainc
from brainc.formats.models.opening import read_model

from .cntk_files import HWC, File, pack, shape, text

VERSIONS = range(1, 32)


def normal(seed, *dims):
    return np.random.default_rng(seed).standard_normal(dims)


def saved(folder, file, **groups):
    path = folder / "m.dnn"
    path.write_bytes(file if isinstance(file, bytes) else file.bytes(**groups))
    return path


def check(folder, file, x, expected):
    """`x` is one sequence."""
    net = brainc.load(saved(folder, file), backend="torch")
    y = net(x=brainc.Packed(torch.tensor(x.astype(file.dtype)), [len(x)]))["y"].values.detach().numpy()
    assert y.dtype == file.dtype
    tolerance = 1e-12 if y.itemsize == 8 else 1e-5
    np.testing.assert_allclose(y.reshape(len(x), -1), expected.reshape(len(x), -1), rtol=tolerance, atol=tolerance)


def recurrent(version, dtype=np.float32):
    """With the operations' former names where the version is old."""
    f, old = File(version, dtype), version < 3
    x, mean, scale, weights = normal(0, 4, 3), normal(1, 3), normal(2, 3), normal(3, 5, 2)
    f.input("x", 3)
    statistics = f.statistic("mean", "Mean", "x", mean), f.statistic("scale", "InvStdDev", "x", scale)
    f.node("n", "PerDimMeanVarNormalization" + "Node" * old, "x", *statistics)
    f.stack("both", f.dropout("kept", "n"), f.delay("before", "h", 2, 0.25, "Delay" if old else "PastValue"))
    f.node("h", "Tanh", f.times("product", f.parameter("W", weights), "both"))
    f.slice("part", "h", 1, 2, "RowSlice" if old else "Slice")
    f.node("y", "Scale" if old else "ElementTimes", f.parameter("two", [2], 0), "part")
    states = [np.full(2, 0.25 if version >= 2 else 0.1)]
    for sample in (x - mean) * scale:
        states.append(np.tanh(np.concatenate([sample, states[-1]]) @ weights))
    return f, x, 2 * np.array(states)[1:, 1:]


def convolutional(version, dtype=np.float32):
    f, x, weights = File(version, dtype), normal(0, 2, 2, 5, 8), normal(1, 3, 2, 2, 3)
    scale, bias, mean, variance = *normal(2, 3, 3), np.array([0.5, 1, 2])
    f.convolution("c", f.parameter("W", weights.reshape(12, 3)), f.input("x", 8, 5, 2), (3, 2), 3)
    f.old_pooling("y", f.normalization("n", "c", scale, bias, mean, variance, 0.01, 160), (3, 2), (3, 2))
    c = np.einsum("nchwij,mcij->nhwm", sliding_window_view(x, (2, 3), (2, 3)), weights)
    n = ((c - mean) / np.sqrt(variance + 0.01) * scale + bias).transpose(0, 3, 1, 2)
    return f, x, n.reshape(2, 3, 2, 2, 2, 3).max((3, 5))


def channels_first(version, dtype=np.float32):
    """In memory the channels vary fastest, then the height, and then the width."""
    f, x, weights = File(version, dtype), normal(0, 2, 8, 5, 2), normal(1, 2, 3, 2, 4)
    f.convolution("c", f.parameter("W", weights.reshape(12, 4)), f.input("x", 2, 8, 5), (3, 2), 4, layout=HWC)
    f.old_pooling("y", "c", (3, 2), (3, 2), HWC)
    c = np.einsum("nwhcij,cijm->nwhm", sliding_window_view(x, (3, 2), (1, 2)), weights)
    return f, x.reshape(2, 5, 8, 2), c.reshape(2, 2, 3, 2, 2, 4).max((2, 4))


def lookup(version, dtype=np.float32, words=2):
    f, x, table = File(version, dtype), normal(0, 3, words * 4), normal(1, 4, 3)
    f.node("y", "LookupTable", f.parameter("E", table), f.input("x", words * 4))
    return f, x, x.reshape(3, words, 4) @ table


def rearranging(version, dtype=np.float32):
    f, x = File(version, dtype), normal(0, 2, 6)
    f.node("image", "LegacyReshape", f.input("x", 6), data=pack("Q", 6) + shape(2, 3, 1))
    f.node("turned", "TransposeDimensions", "image", data=f.since(3, pack("ii", 1, 2)))
    f.node("flat", "Reshape", "turned", data=pack("ii", 0, 0) + shape(6))
    f.node("twice", "RowRepeat", "flat", data=pack("Q", 2))
    formats = pack("?", False) + text("") + pack("??", False, True) + b"%s\0" * 8
    f.node("traced", "Trace", "twice", data=text("say") + pack("QQ?", 0, 0, False) + formats + pack("QQ", 9, 9))
    f.node("y", "Minus", "traced", f.reduce("top", "flat", "Max", 0, False))
    return f, x, np.tile(x.reshape(2, 3, 2).transpose(0, 2, 1).reshape(2, 6), 2) - x.max(1, keepdims=True)


def cropping(version, dtype=np.float32):
    """The stored offsets count, though the network would give others."""
    f, x = File(version, dtype), normal(0, 2, 1, 5, 6)
    f.node("y", "Crop", "x", f.old_pooling("like", f.input("x", 6, 5, 1), (3, 3), (1, 1)), data=pack("dd", 1.5, 2))
    return f, x, x[:, :, 2:, 1:5]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("make", [recurrent, convolutional])
def test_every_version(tmp_path, make, version):
    check(tmp_path, *make(version))


@pytest.mark.filterwarnings("ignore:.*prints nothing")
@pytest.mark.parametrize("version", [2, 6, 14, 24, 30])
@pytest.mark.parametrize("make", [recurrent, convolutional, channels_first, lookup, rearranging, cropping])
def test_double_precision(tmp_path, make, version):
    file, x, expected = make(version, np.float64)
    file.parameter("unused", [1.0])  # the earliest versions tell their precision only in a matrix
    check(tmp_path, file, x, expected)


def test_the_fields_of_rare_operations(tmp_path):
    f, x, table = File(30), normal(0, 2, 3), normal(1, 3, 3)
    drawn = f.node("s", "RandomSample", f.parameter("w", [0.0, 2.0, 0.0]), data=pack("?3Q", True, 1, 7, 0))
    f.node("picked", "TransposeTimes", drawn, f.input("x", 3), data=pack("Qi", 1, -1))
    f.node("product", "QuantizedTimes", f.parameter("E", table), "x", data=pack("Qi2Q", 1, -1, 0, 0))
    f.node("training", "EnvironmentInput", data=text("isTraining"))
    f.node("nce", "NCEBasedCrossEntropyWithSoftmax", "picked", "x", "E", "w", data=pack("i", 2))
    f.node("y", "Plus", f.node("sum", "Plus", "picked", "training"), "product")
    net = brainc.load(saved(tmp_path, f), backend="torch").eval()
    found = net(torch.tensor(x, dtype=torch.float32)).detach().cpu()
    np.testing.assert_allclose(found, x[:, 1:2] + x @ table, atol=1e-3)


@pytest.mark.parametrize(
    ("version", "operation", "data"),
    [
        (30, "UnpackSequence", b"\1\2\3"),
        (30, "Slice", pack("iqqii", 1, 0, 2, 1, 2)),  # with a stride
        (30, "Diagonal", b""),  # of what is no matrix
        (3, "TimeReverse", b""),
    ],
)
def test_a_node_that_is_not_needed_blocks_nothing(tmp_path, version, operation, data):
    f = File(version)
    f.node("odd", operation, f.input("x", 2), data=data)
    f.node("z", "Tanh", "odd")
    f.node("y", "Negate", "x")
    path = saved(tmp_path, f)
    with pytest.warns(UserWarning, match="only the nodes that the chosen outputs need are opened(.|\n)*`odd`"):
        assert brainc.load(path, backend="torch")(torch.ones(1, 2)).tolist() == [[-1, -1]]
    with pytest.raises(brainc.Error, match="`odd`"):
        brainc.load(path, outputs="z")


def test_a_table_for_single_words(tmp_path):
    check(tmp_path, *lookup(10, words=1))
    assert read_model(tmp_path / "m.dnn").find("y").op.name == "LookupTable"


@pytest.mark.parametrize("version", [4, 12, 13, 18, 20])
def test_running_statistics_are_kept_and_do_not_learn(tmp_path, version):
    net = brainc.load(saved(tmp_path, convolutional(version)[0]), backend="torch")
    assert sorted(dict(net.named_parameters())) == ["W", "n.bias", "n.scale"]
    assert net.state_dict()["n.run_sample_count"].item() == 160


def test_a_seed_of_four_bytes(tmp_path):
    f = File(16)
    f.dropout("y", f.dropout("d", f.input("x", 2), seed="I"), seed="I")
    check(tmp_path, f, np.ones((1, 2)), np.ones((1, 2)))


def test_the_first_stacks_had_their_inputs_the_other_way_round(tmp_path):
    f, x, weights = File(13), normal(0, 1, 2), normal(1, 5, 1)
    f.node("y", "RNN", f.input("x", 2), f.parameter("W", weights), data=pack("3Q", 0, 1, 1) + text("RNN_TANH"))
    check(tmp_path, f, x, np.tanh(x @ weights[:2] + weights[3:].sum()))


def test_axes_rates_and_statistics_without_a_value(tmp_path):
    f = File(14)
    f.node("t", "DynamicAxis")
    f.statistic("mean", "Mean", f.input("x", 2, axis="t", operation="SparseInputValue"))
    f.node("y", "SquareError", f.parameter("b", [1, 2], rate=0.1), "mean")
    network = read_model(saved(tmp_path, f, outputs=(), criteria=("y",)))
    x = network.find("x").type
    assert (x.axis.name, x.sparse, network.find("b").attrs["learningRateMultiplier"]) == ("t", True, 0.1)
    assert network.find("mean").attrs == {}
    assert network.groups["criterion"] == [network.find("y")]


def edited(change):
    f = recurrent(20)[0]
    change(f)
    return f.bytes()


GOOD = recurrent(20)[0].bytes()
WEIGHTS = pack("iQQ", 0, 2, 5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (edited(lambda f: f.node("h", "Shift", "x")), r"offset \d+, in the node `h`: its operation `Shift` is not"),
        (edited(lambda f: f.node("h", "Tanh", "y")), "depends on itself"),
        (edited(lambda f: f.node("h", "Tanh", "nobody")), "`h` refers to a node `nobody`"),
        (edited(lambda f: f.node("h", "Tanh", "x", "x")), r"`h` \(Tanh\) cannot take 2 inputs"),
        (edited(lambda f: f.parameter("W", np.ones((4, 2)))), "in `product`, `Times` cannot multiply"),
        (edited(lambda f: f.statistic("mean", "Mean", "x", [1, 2])), r"`mean` \(Mean\) has 2 values"),
        (edited(lambda f: f.node("h", "RowRepeat", "x", data=pack("Q", 2**60))), "`h`.* for `numRepeats`"),
        (GOOD.replace(WEIGHTS, pack("iQQ", 0, 2**62, 2**62)), r"offset \d+, in the node `W`: .* bytes are needed"),
        (GOOD.replace(pack("Q", 20), pack("Q", 99), 1), "its version is 99"),
        (GOOD.replace(pack("Q", 13) + text("BNodeList"), pack("Q", 2**50)), "number of nodes is 1,125"),
        (GOOD.replace(b"d" + text("BMAT"), b"s" + text("BMAT")), "`W`: sparse parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_placed(tmp_path, data, message):
    with pytest.raises(brainc.Error, match=message):
        read_model(saved(tmp_path, data))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(8, len(GOOD), 3):
        with pytest.raises(brainc.Error, match=r"at offset \d+(.|\n)*cut off"):
            read_model(saved(tmp_path, GOOD[:length]))


@pytest.mark.parametrize("make", [recurrent, convolutional, channels_first, lookup, rearranging, cropping])
def test_damage_gives_an_error_or_a_network_in_little_memory(tmp_path, make):
    generator, refused = random.Random(0), 0
    sizes = [pack("Q", 2**63), pack("q", -1), pack("I", 2**31 - 1), pack("I", 10**5), bytes(4), b"\x01", b"\x03"]
    files = [make(version)[0].bytes() for version in (2, 12, 30)]
    read_model(saved(tmp_path, files[0]))  # so that imports are not counted
    with memory_below(20e6):
        for _ in range(120):
            data = bytearray(generator.choice(files))
            at, patch = generator.randrange(8, len(data)), generator.choice([*sizes, generator.randbytes(1)])
            data[at : at + len(patch)] = patch
            try:
                read_model(saved(tmp_path, bytes(data)))
            except brainc.Error:
                refused += 1
    assert refused > 50
