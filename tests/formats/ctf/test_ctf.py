import numpy as np
import pytest
from support import DATA, needs_data

from brainc.formats import text
from brainc.formats.data import Csr, StreamSpec

from ..reading import X, Y, read, refusal, sequences, source, write

S = StreamSpec("s", (5,), sparse=True)


@pytest.fixture(params=[1, text.BLOCK_BYTES], ids=["a line a block", "one block"])
def ctf(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)
    return lambda content: write(tmp_path / "d.ctf", content)


@pytest.mark.parametrize(
    ("content", "x", "ids"),
    [
        ("|x 1 2 |y 0\n|x 3 4 |y 1", [[[1, 2]], [[3, 4]]], [0, 1]),
        ("|x 1 2 |y 0", [[[1, 2]]], [0]),
        ("\n|# note\n|x 1 2 |y 0\n \t\n|# note\n|x 3 4 |y 1\n\n", [[[1, 2]], [[3, 4]]], [0, 1]),
        ("|# title\n4 |x 1 2 |y 0\n4 |x 3 4\n", [[[1, 2], [3, 4]]], [4]),
        ("|x .5 -.25 |y 1", [[[0.5, -0.25]]], [0]),
        ("|y +1|# a |# bar, x:1 é|other ? ?|xx 9|x 1. -2E+003", [[[1, -2000]]], [0]),
        ("7 |x 1 2 |y 0\n|x 3 4\n3 |x 5 6 |y 1\n", [[[1, 2], [3, 4]], [[5, 6]]], [7, 3]),
        ("1 |x 1 2 |y 0\n2 |x 3 4 |y 0\n1 |x 5 6 |y 0\n", [[[1, 2]], [[3, 4]], [[5, 6]]], [1, 2, 1]),
        ("0 |x 1 2\n0 |unused 1\n0 |y 1\n", [[[1, 2]]], [0]),
        ("9223372036854775807 |x 1 2 |y 0", [[[1, 2]]], [2**63 - 1]),
    ],
)
def test_edges_of_a_file(ctf, content, x, ids):
    batch = read(ctf(content), X, Y)
    assert sequences(batch.streams["x"]) == x
    assert batch.ids.tolist() == ids


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_files_from_windows_editors(ctf, encoding, end):
    content = f"\ufeff5 |x 1 2 |y 0{end}5\t|x\t3\t4\t|y 1{end}6 |x 5 6 |y 1 {end}"
    assert sequences(read(ctf(content.encode(encoding)), X, Y).streams["x"]) == [[[1, 2], [3, 4]], [[5, 6]]]


def test_ids_are_ignored_when_the_first_line_has_none(ctf):
    warnings = []
    batch = read(ctf("|x 1 2\n5 |x 3 4\n5 |x 5 6\n"), X, warnings=warnings)
    assert sequences(batch.streams["x"]) == [[[1, 2]], [[3, 4]], [[5, 6]]]
    assert [warning.span.line for warning in warnings] == [2]


def test_short_samples_are_padded_with_one_warning_in_all_passes(ctf):
    warnings = []
    data = source(ctf("|x 1 |y 1\n|x |y 1\n"), X, Y, warnings=warnings)
    for _ in range(2):
        assert next(data.minibatches(None)).streams["x"].data.tolist() == [[1, 0], [0, 0]]
    (warning,) = warnings
    assert (warning.severity, warning.span.line) == ("warning", 1)
    assert "`x`: 1 value found, 2 expected" in warning.message


@pytest.mark.parametrize("declared", [True, False])
def test_a_stream_is_sparse_throughout_if_its_first_value_is(ctf, declared):
    data = source(ctf("|s\n|s 4:1 0:-2.5 4:3\n|s\n"), StreamSpec("s", (5,), declared))
    found = [sequences(batch.streams["s"]) for batch in data.minibatches(1)]
    assert found == [[[[]]], [[[(4, 1), (0, -2.5), (4, 3)]]], [[[]]]]


def test_sparse_data_is_never_made_dense(ctf):
    data = read(ctf("|w 999999999999:2\n"), StreamSpec("w", (10**12,))).streams["w"].data
    assert data.indices.tolist() == [999999999999]


def test_a_flat_sample_fills_a_tensor_in_memory_order(ctf):
    batch = read(ctf("|F 0 1 2 3 4 5\n"), StreamSpec("image", (2, 3)), aliases={"image": "F"}, dtype=np.float64)
    data = batch.streams["image"].data
    assert data.tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert data.dtype == np.float64 and data.flags.writeable and data.flags.c_contiguous


@pytest.mark.parametrize(
    ("line", "column", "says"),
    [
        ("| x 1 2 | y 0", 1, "must follow the bar directly, but a blank stands before `x`"),
        ("|x 1 2 |y 0 |", 13, "must follow the bar directly"),
        ("|x 1 2 3 |y 1", 8, "`x`: 3 values found, 2 expected"),
        ("|x 1,5 2 |y 1", 4, "`x`: `1,5` is not a number"),
        ("|# é |x 1_0 2", 9, "`x`: `1_0` is not a number"),
        ("|x 1\xa02", 4, r"`x`: `1\xa02` is not a number"),
        ("|x 1 -", 6, "`x`: `-` is not a number"),
        ("|x 0:1", 4, "`x`: `0:1` is not a number"),
        ("|x 1 1e39", 6, "`x`: `1e39` is too large for float32"),
        ("|x 1 2 |x 3 4 |y 0", 9, "`x` appears twice on one line"),
        ("|s 0.5 0.25 1", 4, "`s`: `index:value` expected, found `0.5`; the stream may be dense"),
        ("|s 1: 2", 4, "`s`: `index:value` expected, found `1:`"),
        ("|s 0:1 5:1", 8, "`s`: `5` is not an index from 0 to 4"),
        ("|s -1:1", 4, "`s`: `-1` is not an index"),
        ("|s 1:2:3", 6, "`s`: `2:3` is not a number"),
        ("one |x 1 2", 1, "`one` is not a sequence id"),
        ("9223372036854775808 |x 1 2", 1, "is not a sequence id"),
        ("0 x 1 2 |y 0", 3, "`x` stands before the first `|`"),
        ("1 2 3", 1, "no `|name` field"),
        ("8 |x 1 2 |s 0:1", 1, "`y` has no sample in the sequence with id 8"),
        ("8 |x 1 2 |s 0:1\n8 |x 1 2\n9 |x 1 2 |y 0 |s", 1, "`y` has no sample in the sequence with id 8"),
    ],
)
def test_a_refusal_gives_its_place_and_reason(ctf, line, column, says):
    path = ctf(f"0 |x 1 2 |y 0 |s 1:1\n\n{line}\n")
    fault = refusal(path, X, Y, S)
    assert says in fault.message
    assert (fault.span.file, fault.span.line, fault.span.column) == (str(path), 3, column)
    assert fault.span.text == line.split("\n")[0]
    assert fault.help


def test_dense_text_for_a_sparse_input_is_refused_from_the_first_line(ctf):
    assert "declared sparse" in refusal(ctf("|s 0.5 0.25 1"), S).help


def test_the_earliest_bad_value_is_the_one_reported(ctf):
    assert refusal(ctf("|x 1 2 |y 0\n|x 1 2 |y ?\n|x ? 2 |y 0\n"), X, Y).span.line == 2


def test_without_ids_every_line_needs_every_stream(ctf):
    fault = refusal(ctf("|x 1 2 |y 0\n|x 1 2\n|x 1 2 |y 0\n"), X, Y)
    assert (fault.message, fault.span.line) == ("stream `y` has no sample on this line", 2)


@pytest.mark.parametrize("content", ["", "\ufeff", "\n\n", "|# nothing\n"])
def test_an_empty_file(ctf, content):
    path = ctf(content)
    assert refusal(path, X).message == f"{path} holds no samples"


@pytest.mark.parametrize(("content", "says"), [(b"\x1f\x8b\x08", "gzip"), ("|x 1".encode("utf-16-le"), "zero byte")])
def test_a_file_that_is_not_text(ctf, content, says):
    assert says in refusal(ctf(content), X).message


@needs_data
@pytest.mark.parametrize(
    ("file", "count", "streams"),
    [
        ("100x1_dense", 100, [("F", False, 100, 100, 529845), ("L", False, 100, 100, 4927.86)]),
        ("10x10_dense", 10, [("F0", False, 5, 100, 1.28132e20)]),
        ("10x10_sparse", 10, [("F0", True, 100, 100, 8.28916e22)]),
        ("1x10_sparse", 1, [("F0", True, 100, 10, 1.72907e22)]),
        (
            "3x5_MI_sparse",
            3,
            [("F0", True, 2, 15, 2.58104e7), ("F1", True, 19, 15, 2.33851e9), ("F2", True, 200, 15, 1.45805e12)],
        ),
        ("5x10_and_5x5_jagged", 5, [("F0", False, 10, 25, 1.67638e10), ("F1", False, 5, 30, 3.09863e15)]),
        ("empty_samples", 3, [("F0", False, 10, 6, 6.4265e20), ("F1", True, 10, 5, 11.086)]),
        ("missing_trailing_newline", 1, [("features", False, 1, 2, 3)]),
        ("ref_data_with_escape_sequences", 3, [("F0", True, 93, 9, 1.0791e8), ("F1", False, 3, 4, 116.746)]),
        (
            "space_separated",
            1,
            [("F1", False, 15, 2, 1.69161), ("F2", False, 12, 2, 1.87501), ("F3", False, 1, 2, 1910.97)],
        ),
    ],
)
def test_the_inputs_of_cntks_reader_tests(file, count, streams):
    inputs = [StreamSpec(name, (size,)) for name, _, size, _, _ in streams]
    batch = read(DATA / "ctf" / f"{file}.txt", *inputs, warnings=[])
    assert len(batch.ids) == count
    for name, sparse, _, samples, total in streams:
        data = batch.streams[name].data
        assert isinstance(data, Csr) == sparse
        assert sum(map(len, sequences(batch.streams[name]))) == samples
        assert np.abs(data.values if sparse else data).sum(dtype=np.float64) == pytest.approx(total, rel=1e-5)


@needs_data
def test_atis_and_mnist():
    atis = read(
        DATA / "atis" / "atis.test.ctf", StreamSpec("S0", (943,)), StreamSpec("S1", (26,)), StreamSpec("S2", (129,))
    )
    assert atis.streams["S1"].lengths.tolist() == [1] * 893
    assert atis.streams["S0"].lengths.tolist() == atis.streams["S2"].lengths.tolist()
    path = DATA / "mnist" / "test.ctf"
    pixels = [line.split("|features")[1].split() for line in path.read_text().splitlines()]
    digits = read(path, StreamSpec("features", (28, 28))).streams["features"].data
    np.testing.assert_array_equal(digits, np.array(pixels, np.float32).reshape(1000, 28, 28))
