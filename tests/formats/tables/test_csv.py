import numpy as np
import pytest

from brainc.formats import text
from brainc.formats.data import StreamSpec

from ..reading import X, Y, read, refusal, sequences, source, write


@pytest.fixture(params=[1, text.BLOCK_BYTES], ids=["a line a block", "one block"])
def csv(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)
    return lambda content: write(tmp_path / "d.csv", content)


@pytest.mark.parametrize(
    "content",
    [
        "1,2.5\n-3,40\n",
        "1,2.5\n-3,4e1",
        "\ufeff1,2.5\r\n-3,40\r\n",
        "1,2.5\r-3,40\r",
        "1\t2.5\n-3\t40\n",
        "1;2.5\n-3;40\n",
        "1 2.5\n  -3   40\n",
        " 1 ,\t2.5\n-3, +40 \n",
        "\n1,2.5\n\n  \n-3,40\n\n",
        '"1","2.5"\n"-3", "40"\n',
        "1,2.5,\n-3,40,\n",
        "a,b\n1,2.5\n-3,40\n",
        '"width, in cm";1st\n1;2.5\n-3;40\n',
        "sep=;\na;b\n1;2.5\n-3;40\n",
        "# from savetxt\n1 2.5\n-3 40\n",
        "größe,b\n1,2.5\n-3,40\n".encode("cp1252"),
        "a\tb\r\n1\t2.5\r\n-3\t40\r\n".encode("utf-16"),
    ],
)
def test_forms_of_one_table(csv, content):
    batch = read(csv(content), X)
    assert sequences(batch.streams["x"]) == [[[1, 2.5]], [[-3, 40]]]
    assert batch.streams["x"].data.dtype == np.float32
    assert batch.ids.tolist() == [0, 1]


def test_one_column_with_a_header_and_special_values(csv):
    values = read(csv("sale price\n1\nnan\n-inf\n"), Y).streams["y"].data
    np.testing.assert_array_equal(values, [[1], [np.nan], [-np.inf]])


@pytest.mark.parametrize(
    ("content", "line", "column", "says"),
    [
        ("1,2\n3\n", 2, 2, "1 value found, 2 expected"),
        ("1,2\n3,4,5\n", 2, 5, "3 values found, 2 expected"),
        ("1,5;2\n", 1, 1, "`1,5` is not a number"),
        ("1\t2,5\n", 1, 3, "`2,5` is not a number"),
        ('"1,234","2,345"\n1,2\n', 1, 1, "`1,234` is not a number"),
        ("1,2\n\n3,four\n", 3, 3, "`four` is not a number"),
        ("1,two\n3,4\n", 1, 3, "`two` is not a number"),
        ("one 2\n3 4\n", 1, 1, "`one` is not a number"),
        ("1,2,checked\n", 1, 5, "3 values found, 2 expected"),
        ("NA,NA\n3,4\n", 1, 1, "`NA` is not a number"),
        ("#N/A,#DIV/0!\n3,4\n", 1, 1, "`#N/A` is not a number"),
        ("$1,$2\n3,4\n", 1, 1, "`$1` is not a number"),
        ("1,2\n,4\n", 2, 1, "a cell is empty"),
        ("1,2\n3,\n", 2, 3, "a cell is empty"),
        ('1,"2\n', 1, 3, '`"2` is not a number'),
        ("1,2\n3;4\n", 2, 1, "`3;4` is not a number"),
        ("1,1e39\n", 1, 3, "too large for float32"),
        (",a\n0,1.5\n", 1, 1, "the first column has no name"),
        ("Results\n1,2\n", 1, 1, "as a header it has 1 name, not 2"),
        ("a,b\n1,2\na,b\n", 3, 1, "`a` is not a number"),
    ],
)
def test_a_refusal_gives_its_place_and_reason(csv, content, line, column, says):
    path = csv(content)
    fault = refusal(path, X)
    assert fault.message.startswith("`x`: ") and says in fault.message
    assert (fault.span.file, fault.span.line, fault.span.column) == (str(path), line, column)
    assert fault.help


def test_column_numbers_above_fractions_are_ambiguous(csv):
    three = StreamSpec("x", (3,))
    assert "header=False" in refusal(csv("0,1,2\n0.5,1.5,2.5\n"), three).help
    assert len(read(csv("0.0,1,2\n0.5,1.5,2.5\n"), three).ids) == 2
    assert len(read(csv("0,1,2\n3,4,5\n"), three).ids) == 2


def test_rows_of_empty_cells_are_skipped_with_one_warning(csv):
    warnings = []
    data = source(csv("1,2\n,\n3,4\n,\n"), X, warnings=warnings)
    for _ in range(2):
        assert next(data.minibatches(None)).streams["x"].data.tolist() == [[1, 2], [3, 4]]
    assert [warning.span.line for warning in warnings] == [2]


@pytest.mark.parametrize("content", ["", "\n", "a,b\n"])
def test_an_empty_file(csv, content):
    assert "holds no samples" in refusal(csv(content), X).message
