"""Files as editors save them, and `include`."""

import subprocess
import sys

import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.reader import read_network

TEXT = "# größe\nx = Input {3}\n\ty = Tanh (x)  # last line"


def refusal(path):
    with pytest.raises(Error) as caught:
        read_network(path)
    return caught.value.diagnostics[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    (tmp_path / "part.bs").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    (tmp_path / "net.bs").write_text("include 'part.bs'")
    for file in ("part.bs", "net.bs"):
        span = read_network(tmp_path / file).find("y").span
        assert (span.file, span.line, span.column) == (str(tmp_path / "part.bs"), 3, 6)


def test_include_stands_between_any_two_tokens(tmp_path):
    (tmp_path / "half.bs").write_text("4 : ")
    (tmp_path / "net.bs").write_text('x = Input {(include "half.bs" include "half.bs" 2)}')
    assert read_network(tmp_path / "net.bs").find("x").type.shape == (4, 4, 2)


def test_where_an_include_is_looked_for(tmp_path, monkeypatch):
    (tmp_path / "model" / "sub").mkdir(parents=True)
    for file, size in {"a.bs": 1, "model/a.bs": 9, "model/sub/b.bs": 2, "model/c.bs": 3}.items():
        (tmp_path / file).write_text(str(size))
    text = r"x = Input {(include 'a.bs' : include 'sub\b.bs' : include 'C:\gone\c.bs')}"
    (tmp_path / "model" / "net.bs").write_text(text)
    monkeypatch.chdir(tmp_path)
    assert read_network("model/net.bs").find("x").type.shape == (1, 2, 3)


def test_an_include_cycle_shows_its_chain(tmp_path):
    (tmp_path / "a.bs").write_text("include 'b.bs'")
    (tmp_path / "b.bs").write_text("\ninclude 'a.bs'")
    fault = refusal(tmp_path / "a.bs")
    assert fault.message == "`a.bs` includes itself"
    assert (fault.span.line, [label.span.file for label in fault.labels]) == (2, [str(tmp_path / "a.bs")])


@pytest.mark.parametrize(("levels", "copies", "message"), [(60, 1, "nested deeper"), (30, 2, "more includes")])
def test_includes_are_limited(tmp_path, levels, copies, message):
    for level in range(levels):
        (tmp_path / f"{level}.bs").write_text(f"include '{level + 1}.bs' " * copies)
    (tmp_path / f"{levels}.bs").write_text("")
    assert message in refusal(tmp_path / "0.bs").message


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "large.bs").write_text(" " * 4_000_001)
    assert "No such file" in refusal(tmp_path / "gone.bs").message
    assert "cannot read" in refusal(tmp_path).message
    assert "cannot read" in refusal("a\0b").message
    assert "larger than the limit" in refusal(tmp_path / "large.bs").message


def test_text_that_was_copied_from_a_terminal_is_named(fault):
    assert "colour codes" in fault("\x1b[32mx\x1b[0m = Input {3}").help


def test_reading_a_network_imports_no_heavy_package():
    code = (
        "import sys; from brainc.dsl.reader import parse_network; parse_network('y = Tanh (Input {3})');"
        "print(*{'llvmlite', 'numpy', 'rich', 'sympy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
