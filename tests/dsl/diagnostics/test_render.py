"""Diagnostics as text, and suggestions."""

import pickle

import pytest

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, Span, error, suggest
from brainc.dsl.diagnostics.render import render


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        (None, ""),
        (Span("d.npz"), "\n --> d.npz"),
        (Span("d.csv", 7), "\n --> d.csv:7"),
        (Span("d.csv", 7, 2), "\n --> d.csv:7:2"),
        (Span("d.csv", 12, text="1,2\r\n"), "\n  --> d.csv:12\n12 | 1,2"),
        (Span("n.bs", 1, 4, 2, "\ta=bc"), "\n --> n.bs:1:4\n1 |     a=bc\n  |       ^^"),
        (Span("n.bs", 1, 3, 1, "字=b"), "\n --> n.bs:1:3\n1 | 字=b\n  |    ^"),
    ],
)
def test_spans(span, expected):
    assert render(Diagnostic("bad", span)) == "error: bad" + expected


def test_labels_notes_and_help():
    label = Label(Span("b.bs", 3, 1, 1, "x"), "made here")
    warning = Diagnostic("odd", Span("a.bs", 1, 1, 1, "y"), (label,), ("why",), "do this", "warning")
    assert render(warning).splitlines() == [
        *("warning: odd", " --> a.bs:1:1", "1 | y", "  | ^"),
        *(" --> b.bs:3:1", "3 | x", "  | - made here"),
        *("note: why", "help: do this"),
    ]


def test_control_characters_are_spelt_out_everywhere():
    evil = "\x1b[2J\x9b\u202e\r\ud800"
    span = Span(evil, 1, len(evil) + 1, 1, evil + "X")
    lines = render(Diagnostic(evil, span, (Label(span, evil),), (evil,), evil)).split("\n")
    assert all(line.isprintable() for line in lines)
    assert lines[2].index("X") == lines[3].index("^")


def test_a_long_line_is_cut_around_the_caret():
    _, _, quoted, caret = render(Diagnostic("bad", Span("f", 1, 5001, 9000, "a" * 5000 + "X" + "b" * 5000))).split("\n")
    assert len(quoted) < 140 and len(caret) < 140
    assert quoted.index("X") == caret.index("^")
    assert quoted.startswith("1 | ...a") and quoted.endswith("b...")


def test_an_error_prints_all_its_diagnostics_and_can_cross_processes():
    both = Error(*error("one").diagnostics, *error("two", help="fix").diagnostics)
    assert str(pickle.loads(pickle.dumps(both))) == "error: one\n\nerror: two\nhelp: fix"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Tnah", "did you mean `Tanh`?"),
        ("relu", "did you mean `ReLU`?"),
        ("ReduceMix", "did you mean `ReduceMax` or `ReduceMin`?"),
        ("X", "did you mean `x`?"),
        ("y", ""),
        ("Softplus", ""),
    ],
)
def test_suggest(name, expected):
    assert suggest(name, ["Tanh", "ReLU", "ReduceMin", "ReduceMax", "Softmax", "x"]) == expected
