import os

import numpy as np
import pytest
from measuring import memory_below

from brainc.formats import text
from brainc.formats.data import StreamSpec
from brainc.formats.tables import readers as tables

from .reading import X, Y, read, refusal, save, sequences, source, write


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "d.ctf", "7 |features 1 2 |y 0\n7 |features 3 4\n9 |features 5 6 |y 1\n")
    write(tmp_path / "x.csv", "1,2\n3,4\n5,6\n")
    write(tmp_path / "n.csv", "length\n2\n1\n")
    np.save("x.npy", [[1, 2], [3, 4], [5, 6]])
    np.save("n.npy", [2, 1])
    save(tmp_path / "d.npz", {"features": [[1, 2], [3, 4], [5, 6]], "features.lengths": [2, 1]})


@pytest.mark.parametrize(
    "specs",
    [
        ["d.ctf"],
        ["d.npz"],
        ["x.csv", "x.lengths=n.npy"],
        ["x.lengths=n.csv", "x=x.npy"],
        ["features=x.csv", "features.lengths=n.csv"],
    ],
)
def test_every_format_gives_the_same_sequences(specs):
    batch = read(specs, X, aliases={"x": "features"})
    assert sequences(batch.streams["x"]) == [[[1, 2], [3, 4]], [[5, 6]]]
    assert batch.streams["x"].lengths.dtype == batch.ids.dtype == np.int64


def test_files_are_joined_by_position_and_keep_their_ids():
    batch = read(["x=x.csv", "x.lengths=n.csv", "d.ctf"], X, Y)
    assert batch.ids.tolist() == [7, 9]
    assert sequences(batch.streams["y"]) == [[[0]], [[1]]]


def test_two_inputs_may_share_a_stream():
    batch = read("d.ctf", Y, StreamSpec("z", (1,)), aliases={"z": "y"})
    assert sequences(batch.streams["y"]) == sequences(batch.streams["z"]) == [[[0]], [[1]]]


def test_a_path_with_an_equals_sign():
    os.rename("x.npy", "rate=0.1.npy")
    assert len(read("rate=0.1.npy", X).ids) == len(read("x=rate=0.1.npy", X).ids) == 3


def test_a_network_with_no_inputs_gets_one_empty_minibatch():
    assert read([]).streams == {}


def test_an_unused_file_draws_a_warning():
    read(["x=x.npy", "d.npz"], X, warnings=(warnings := []))
    assert [warning.span.file for warning in warnings] == ["d.npz"]


def test_a_missing_input_lists_what_there_is():
    fault = refusal("d.ctf", StreamSpec("feature", (2,)))
    assert fault.message == "no data for the input `feature`: d.ctf has `features`, `y`"
    assert "did you mean `features`?" in fault.help and "--alias feature=STREAM" in fault.help


@pytest.mark.parametrize(
    ("specs", "says"),
    [
        ([], "`x` has no data"),
        ([""], "empty value"),
        (["x="], "lacks a file"),
        (["e.ctf"], "no such file"),
        (["."], "it is a folder"),
        (["x.npy"], "the network has 2 inputs"),
        (["x=d.ctf"], "only with an .npy, .csv, .scp or .ark"),
        (["x=x.npy", "x=x.csv", "d.ctf"], "`x` is given twice"),
        (["x=x.npy", "x.lengths=n.npy", "x.lengths=n.csv"], "`x.lengths` is given twice"),
        (["d.ctf", "y.lengths=n.npy"], "`y` does not come from an .npy"),
        (["x=x.csv", "d.ctf"], "2 sequences of `y` in d.ctf, but 3 of `x` in x.csv"),
        (["x=x.npy", "y=n.npy"], "3 sequences of `x` in x.npy, but 2 of `y` in n.npy"),
        (["x=x.npy", "x.lengths=n.npy", "y=n.csv", "y.lengths=n.csv"], "adds up to 3, but n.csv has 2 samples"),
    ],
)
def test_bad_arguments(specs, says):
    assert says in refusal(specs, X, Y).message


@pytest.mark.parametrize("max_samples", [1, 2, 5, 17, 1000])
@pytest.mark.parametrize("piece", [1, 24, 1 << 18])
def test_results_do_not_depend_on_how_the_input_is_split(tmp_path, monkeypatch, max_samples, piece):
    monkeypatch.setattr(text, "BLOCK_BYTES", piece)
    monkeypatch.setattr(tables, "PIECE_VALUES", piece)
    random = np.random.default_rng(0)
    lengths = random.integers(0, 7, (3, 40)) + np.array([[1], [0], [0]])
    x, y, s = (np.split(random.integers(0, 9, each.sum()), each.cumsum()[:-1]) for each in lengths)
    write(tmp_path / "d.ctf", "".join(f"{i} |x {value} 1\n" for i, values in enumerate(x) for value in values))
    np.savetxt("y.csv", np.concatenate(y))
    np.save("n.npy", lengths[1])
    entries = np.concatenate(s)
    parts = {"indptr": np.arange(len(entries) + 1), "indices": entries, "values": entries, "lengths": lengths[2]}
    save(tmp_path / "d.npz", {f"s.{part}": array for part, array in parts.items()})

    data = source(["d.ctf", "y=y.csv", "y.lengths=n.npy", "d.npz"], X, Y, StreamSpec("s", (9,)))
    for _ in range(2):
        batches = list(data.minibatches(max_samples))
        found = {name: [each for batch in batches for each in sequences(batch.streams[name])] for name in "xys"}
        assert found["x"] == [[[value, 1] for value in values] for values in x]
        assert found["y"] == [[[value] for value in values] for values in y]
        assert found["s"] == [[[(value, value)] for value in values] for values in s]

    sizes = lengths.max(axis=0)
    for batch in batches:
        assert len(batch.ids) == 1 or 0 < sizes[batch.ids].sum() <= max_samples
        assert batch is batches[-1] or sizes[batch.ids].sum() + sizes[batch.ids[-1] + 1] > max_samples
    progress = [batch.progress for batch in batches]
    assert progress == sorted(progress) and progress[-1] == 1


@pytest.mark.parametrize("name", ["big.ctf", "big.csv", "big.npy", "big.npz"])
def test_memory_is_bounded_by_the_minibatch(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(tables, "PIECE_VALUES", 4096)
    array = np.ones((4000, 200), np.float32)
    np.save("big.npy", array)
    save(tmp_path / "big.npz", {"x": array}, compressed=True)
    write(tmp_path / "big.ctf", f"|x{' 1' * 200}\n" * 4000)
    write(tmp_path / "big.csv", f"1{',1' * 199}\n" * 4000)
    with memory_below(array.nbytes / 4):
        total = sum(batch.streams["x"].data.sum() for batch in source(name, StreamSpec("x", (200,))).minibatches(50))
    assert total == array.size
