import io
import zipfile

import numpy as np
import pytest

from brainc.formats.data import StreamSpec
from brainc.formats.tables import npy
from brainc.formats.tables import readers as tables

from ..reading import X, npy_bytes, read, refusal, save, sequences, write

IMAGE = StreamSpec("x", (1, 2, 3))
SPARSE = {"x.indptr": [0, 2, 2, 3], "x.indices": [1, 1, 0], "x.values": [0.5, 2, 3]}


def header(shape) -> bytes:
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), dict(descr="<f4", fortran_order=False, shape=shape))
    return buffer.getvalue()


@pytest.mark.parametrize("shape", [(2, 1, 2, 3), (2, 6), (2, 2, 3), (2, 2, 3, 1), (2, 1, 6)])
@pytest.mark.parametrize("stored", ["<f8", ">f4", "u1", "f2"])
def test_flat_samples_and_axes_of_size_one(tmp_path, shape, stored):
    path = save(tmp_path / "d.npz", {"x": np.arange(12).astype(stored).reshape(shape)})
    data = read(path, IMAGE).streams["x"].data
    assert data.tolist() == np.arange(12).reshape(2, 1, 2, 3).tolist()
    assert data.dtype == np.float32 and data.flags.writeable and data.flags.c_contiguous


def test_a_single_sample_needs_no_sample_axis(tmp_path):
    assert read(save(tmp_path / "d.npz", {"x": [1, 2]}), X).streams["x"].data.tolist() == [[1, 2]]


@pytest.mark.parametrize("read_bytes", [8, 1 << 20])
def test_column_major_arrays(tmp_path, monkeypatch, read_bytes):
    monkeypatch.setattr(npy, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(tables, "PIECE_VALUES", 12)
    array = np.asfortranarray(np.arange(30.0).reshape(5, 1, 2, 3))
    for path in write(tmp_path / "d.npy", npy_bytes(array)), save(tmp_path / "d.npz", {"x": array}, compressed=True):
        assert read(path, IMAGE).streams["x"].data.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((4, 3, 2), "(3:2:1) is stored as (samples, 1, 2, 3)"),
        ((4, 7), "dimension 6"),
        ((6, 4), "transpose"),
        ((4, 5, 6), "`x.lengths`"),
    ],
)
def test_a_wrong_shape(tmp_path, shape, advice):
    fault = refusal(save(tmp_path / "d.npz", {"x": np.zeros(shape)}), IMAGE)
    assert fault.message == f"`x` has shape {shape}, but (samples, 1, 2, 3) is expected"
    assert advice in fault.help


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"x": []}, []),
        ({"x": np.zeros((0, 2)), "x.lengths": []}, []),
        ({"x": [], "x.lengths": [0, 0]}, [[], []]),
        ({"x": [[1, 2]], "x.lengths": [0.0, 1.0, 0.0]}, [[], [[1, 2]], []]),
        ({"x.indptr": [0], "x.indices": [], "x.values": []}, []),
        (SPARSE | {"x.lengths": [2, 0, 1]}, [[[(1, 0.5), (1, 2)], []], [], [[(0, 3)]]]),
    ],
)
def test_empty_and_sparse_sequences(tmp_path, arrays, expected):
    batch = read(save(tmp_path / "d.npz", arrays), X)
    assert sequences(batch.streams["x"]) == expected
    assert batch.ids.tolist() == list(range(len(expected)))


def test_a_dense_array_for_a_sparse_input_is_converted(tmp_path):
    batch = read(save(tmp_path / "d.npz", {"x": [[0, 4], [0, 0], [5, 6]]}), StreamSpec("x", (2,), sparse=True))
    assert sequences(batch.streams["x"]) == [[[(1, 4)]], [[]], [[(0, 5), (1, 6)]]]


def test_lengths_under_a_near_name_draw_a_warning(tmp_path):
    read(save(tmp_path / "d.npz", {"x": np.ones((2, 2)), "x.length": [2]}), X, warnings=(warnings := []))
    assert [warning.help for warning in warnings] == ["name it `x.lengths`"]


@pytest.mark.parametrize(
    ("arrays", "says"),
    [
        ({"x": np.array([[1], [2, 3]], object)}, "pickled"),
        ({"x": [["a", "b"]]}, "not real numbers"),
        ({"x": [[1j, 2]]}, "not real numbers"),
        ({"x": [[1e300, 2]]}, "1e+300, which is too large for float32"),
        ({"x": [[1, 2]], "x.lengths": [2]}, "adds up to 2, but"),
        ({"x": [[1, 2]], "x.lengths": [2, -1]}, "`x.lengths` holds -1"),
        ({"x": [[1, 2]], "x.lengths": [0.5, 0.5]}, "`x.lengths` holds 0.5"),
        ({"x": [[1, 2]], "x.lengths": [np.nan]}, "`x.lengths` holds nan"),
        ({"x": [[1, 2]], "x.lengths": [2**62] * 4 + [1]}, "impossible length"),
        ({"x": [[1, 2]], "x.lengths": [[1, 0], [0, 0]]}, "`x.lengths` has shape (2, 2)"),
        (SPARSE | {"x": [[1, 2]]}, "dense and sparse"),
        ({"x.indptr": [0], "x.indices": []}, "lacks `x.values`"),
        (SPARSE | {"x.indptr": []}, "must start at 0"),
        (SPARSE | {"x.indptr": [1, 2, 3]}, "must start at 0"),
        (SPARSE | {"x.indptr": [0, 2, 1, 3]}, "never decrease"),
        (SPARSE | {"x.indptr": [0, 2]}, "end at 3"),
        (SPARSE | {"x.indptr": [0, 4]}, "end at 3"),
        (SPARSE | {"x.indices": [0, 2, 1]}, "holds 2, which is not an index from 0 to 1"),
        (SPARSE | {"x.indices": [0, -1, 1]}, "`x.indices` holds -1"),
        (SPARSE | {"x.values": [1]}, "has 3 elements, but `x.values` has 1"),
    ],
)
def test_bad_contents(tmp_path, arrays, says):
    path = save(tmp_path / "d.npz", arrays)
    fault = refusal(path, X)
    assert says in fault.message
    assert fault.span.file == str(path)


def test_arrays_that_are_not_asked_for_may_hold_anything(tmp_path):
    assert len(read(save(tmp_path / "d.npz", {"x": [[1, 2]], "notes": np.array([{}], object)}), X).ids) == 1


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "not in NumPy's .npy format"),
        (npy_bytes(np.ones((3, 2)))[:-1], "47 bytes of data, but its shape (3, 2) needs 48"),
        (npy_bytes(np.ones((3, 2))).replace(b"(3, 2)", b"(3, 2("), "header of `x` is damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header of `x` is damaged"),
        (header((10**12, 2)), "0 bytes of data"),
        (header((-1, 2)), "impossible shape"),
    ],
    ids=["empty", "cut", "syntax", "long header", "huge", "negative"],
)
def test_damaged_arrays(tmp_path, content, says):
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("x.npy", content)
    assert says in refusal(tmp_path / "d.npz", X).message
    assert says in refusal(write(tmp_path / "d.npy", content), X).message


def test_damaged_archives(tmp_path):
    whole = save(tmp_path / "d.npz", {"x": np.ones((5000, 2))}).read_bytes()
    flipped = whole[:50000] + b"\x01" + whole[50001:]
    for content in b"", whole[:-30], flipped:
        assert "not a readable .npz archive" in refusal(write(tmp_path / "d.npz", content), X).message
