import errno
import os

import numpy as np
import pytest
import safetensors.numpy
from measuring import memory_below

from brainc.dsl.diagnostics.errors import Error
from brainc.formats.atomic import write_atomically
from brainc.formats.data import Csr, Samples, StreamSpec
from brainc.formats.outputs.writer import open_output

from ..reading import X, read, sequences, write

DENSE = Samples(np.arange(6, dtype=np.float32).reshape(3, 2), np.array([2, 1]))
SPARSE = Samples(Csr(np.array([0, 2, 2, 3]), np.array([4, 4, 0]), np.float32([1, 0.5, -2])), np.array([1, 2]))
NOTHING = Samples(np.zeros((0, 2), np.float32), np.zeros(0, np.int64))
EXTENSIONS = ["npz", "safetensors", "npy", "csv", "ctf"]


@pytest.mark.parametrize("extension", ["npz", "safetensors"])
def test_arrays_by_name(tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    with open_output(path) as output:
        for _ in range(2):
            output.append("file", DENSE)
            output.append("a/b", SPARSE)
            output.append("z.PlusArgs[0]", Samples(DENSE.data[:1]))
            output.append("none", NOTHING)
        output.put("größe", DENSE.data.T)
        output.put("scalar", np.array(2.5))
    found = dict(np.load(path)) if extension == "npz" else safetensors.numpy.load_file(path)
    assert {name: array.tolist() for name, array in found.items()} == {
        "file": DENSE.data.tolist() * 2,
        "file.lengths": [2, 1, 2, 1],
        "a/b.indptr": [0, 2, 2, 3, 5, 5, 6],
        "a/b.indices": [4, 4, 0] * 2,
        "a/b.values": [1, 0.5, -2] * 2,
        "a/b.lengths": [1, 2, 1, 2],
        "z.PlusArgs[0]": [[0, 1], [0, 1]],
        "none": [],
        "none.lengths": [],
        "größe": [[0, 2, 4], [1, 3, 5]],
        "scalar": 2.5,
    }
    assert (found["none"].shape, found["file"].dtype) == ((0, 2), np.float32)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("extension", ["npz", "ctf", "txt"])
def test_sequences_read_back(tmp_path, extension):
    values = {"x": DENSE, "s": SPARSE, "one": Samples(DENSE.data[1:])}
    with open_output(path := tmp_path / f"out.{extension}") as output:
        for name in [*values, *values]:
            output.append(name, values[name])
    batch = read(path, X, StreamSpec("s", (5,)), StreamSpec("one", (2,)))
    for name, samples in values.items():
        assert sequences(batch.streams[name]) == sequences(samples) * 2


@pytest.mark.parametrize("extension", ["npy", "csv", "ctf"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_bit_of_a_value_reads_back(tmp_path, extension, dtype):
    noise = np.frombuffer(np.random.default_rng(0).bytes(4800), dtype)
    special = np.array([np.nan, np.inf, -np.inf, 0.1, np.finfo(dtype).max, 7.038531e-26], dtype)
    values = np.concatenate([special, np.nextafter(special, dtype(0)), np.nan_to_num(noise)]).reshape(-1, 2, 3)
    with open_output(path := tmp_path / f"out.{extension}") as output:
        output.append("x", Samples(values))
    np.testing.assert_array_equal(read(path, StreamSpec("x", (2, 3)), dtype=dtype).streams["x"].data, values)


@pytest.mark.parametrize(("array", "text"), [([0.1, 2], "0.1,2.0\n"), ([[1], [2]], "1.0\n2.0\n"), (3, "3.0\n")])
def test_csv_of_a_value_with_no_dynamic_axis(tmp_path, array, text):
    with open_output(tmp_path / "out.csv") as output:
        output.put("w", np.array(array, np.float32))
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.parametrize(
    ("extension", "values", "says"),
    [
        ("npy", {"a": DENSE, "b": DENSE}, "can hold one value"),
        ("csv", {"a": SPARSE}, "which is sparse"),
        ("npy", {}, "no value to write"),
        ("ctf", {"a": DENSE.data}, "has no dynamic axis"),
        ("ctf", {"a b": DENSE}, "has a blank"),
        ("ctf", {"a": Samples(DENSE.data, np.array([3, 0]))}, "sequence 1 of `a`, which is empty"),
        ("ctf", {"a": DENSE, "b": Samples(DENSE.data)}, "different numbers of sequences"),
        ("npz", {"a": DENSE, "a.lengths": DENSE}, "stored as `a.lengths`"),
        ("safetensors", {"__metadata__": DENSE}, "reserves"),
    ],
)
def test_what_a_format_cannot_hold(tmp_path, extension, values, says):
    with pytest.raises(Error, match=says), open_output(tmp_path / f"out.{extension}") as output:
        for name, value in values.items():
            (output.append if isinstance(value, Samples) else output.put)(name, value)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "says"), [("out.json", "extension"), ("absent/out.npz", "create its folder"), ("folder.npz", "a folder")]
)
def test_a_bad_place_fails_on_opening(tmp_path, name, says):
    (tmp_path / "folder.npz").mkdir()
    with pytest.raises(Error, match=says):
        open_output(tmp_path / name)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_an_interrupted_run_keeps_the_older_file(tmp_path, extension):
    path = write(tmp_path / f"out.{extension}", "older")
    with pytest.raises(KeyboardInterrupt), open_output(path) as output:
        output.append("x", DENSE)
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "older")


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    ("cause", "raised"), [(OSError(errno.ENOSPC, "No space"), Error), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_at_the_last_moment_keeps_the_older_file(tmp_path, monkeypatch, extension, cause, raised):
    def fail(_):
        raise cause

    monkeypatch.setattr(os, "fsync", fail)
    path = write(tmp_path / f"out.{extension}", "older")
    with pytest.raises(raised), open_output(path) as output:
        output.append("x", DENSE)
    with pytest.raises(raised):
        write_atomically(path, b"newer")
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "older")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_files_follow_the_umask_and_links(tmp_path):
    (tmp_path / "link.npz").symlink_to("out.npz")
    before = os.umask(0o027)
    try:
        with open_output(tmp_path / "link.npz") as output:
            output.append("x", DENSE)
    finally:
        os.umask(before)
    assert (tmp_path / "link.npz").is_symlink()
    assert (tmp_path / "out.npz").stat().st_mode & 0o777 == 0o640


def test_an_npz_is_written_in_bounded_memory(tmp_path):
    part = Samples(np.ones((100, 1000), np.float32))
    with memory_below(10 * part.data.nbytes), open_output(tmp_path / "out.npz") as output:
        for _ in range(40):
            output.append("x", part)
    assert np.load(tmp_path / "out.npz")["x"].shape == (4000, 1000)


def test_write_atomically_makes_folders(tmp_path):
    write_atomically(tmp_path / "a" / "b" / "plan.json", b"{}")
    assert (tmp_path / "a" / "b" / "plan.json").read_bytes() == b"{}"
    with pytest.raises(Error, match="cannot write"):
        write_atomically(tmp_path / "a" / "b" / "plan.json" / "c", b"")
