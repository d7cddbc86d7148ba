from pathlib import Path

import pytest
from pygls.uris import to_fs_path


def targets(editor, document, text):
    return [(x.uri, x.range.start.line, x.range.start.character) for x in editor.definitions(document, text)]


@pytest.mark.parametrize(
    "text",  # `→` stands before the definition
    [
        "y = ‸x\n→x = 1",
        "→x = 1\ny = x‸",
        "x = 1\nr = { y = ‸x; →x = 2 }",
        "→x = 1\nr = { y = ‸x }\ns = { x = 2 }",
        "x = 1\nf (a, →x) = ‸x",
        "x = 1\nf (a, →x=3) = ‸x",
        "→x = 1\nf (x, k=‸x) = x",
        "→x = 1\nf (k=0) = ‸x\ny = { x = 2; z = f () }.z",
        "x = 1\ng = →x => y => ‸x",
        "i = 1\nv[→i:0..3] = ‸i",
        "i = 1\nv[i:0..3] (→a) = ‸a",
        "→i = 1\nv[i:0..‸i] = i",
        "a = { b = { →c = 1 } }\nc = 2\ny = a.b.‸c",
        "a = { →b = { c = 1 } }\ny = a.‸b.c",
        "y = { →r = 1 }.‸r",
        "f (x) = { →h = x }\ny = f (bad).‸h",
        "v[i:0..3] = { →h = i }\ny = v[1].‸h",
        "f (state) = state.‸h\ny = f ({ →h = 1 })",
        "→outer = 1\nr = { a = 2 }\ny = r.‸outer",
        "f (a, →k=1) = a\nk = 2\ny = f (1, ‸k=k)",
        "→Tanh (x) = x\ny = ‸Tanh (1)",
        "→x = 1\nbroken = Tanh (\ny = ‸x +",
        "s = '😀'; →x = 1\r\ns2 = '😀'; y = ‸x",
    ],
)
def test_scoping(editor, net, text):
    *lines, last = text.replace("‸", "").partition("→")[0].split("\n")
    expected = net.as_uri(), len(lines), len(last.encode("utf-16-le")) // 2
    assert targets(editor, net, text.replace("→", "")) == [expected]


@pytest.mark.parametrize(
    "text", ["y = ‸bad", "r = { a = 1 }\ny = ‸a", "f (a) = a\ny = ‸a", "x = 1\n# ‸x", "x = 1; y = '‸x'"]
)
def test_what_is_not_defined_leads_nowhere(editor, net, text):
    assert targets(editor, net, text) == []


@pytest.mark.parametrize(
    ("text", "file", "name"),
    [
        ("y = BS.Sequences.‸Gather (c, x)", "BS.Sequences.bs", "Gather"),
        ("y = BS.‸Sequences.Gather (c, x)", "BS.Sequences.bs", ""),
        ("y = ‸DenseLayer {3}", "layers.bs", "DenseLayer"),
        ("y = DenseLayer {3, ‸activation=Tanh}", "layers.bs", "activation"),
        ("S = BS.Sequences\ny = S.‸Last (x)", "BS.Sequences.bs", "Last"),
        ("y = CNTK2.‸Exp (x)", "elementwise.bs", "Exp"),
    ],
)
def test_into_the_library(editor, net, text, file, name):
    (found,) = editor.definitions(net, text)
    path, start, end = Path(to_fs_path(found.uri)), found.range.start, found.range.end
    assert (path.name, path.read_text().split("\n")[start.line][start.character : end.character]) == (file, name)


def test_on_through_the_library(editor, net):
    (found,) = editor.definitions(net, "y = BS.Sequences.‸FoldL")
    text = Path(to_fs_path(found.uri)).read_text()
    assert editor.check(found.uri, text) == []
    (found,) = editor.definitions(found.uri, text.replace("Boolean.If", "Boolean.‸If"))
    assert found.uri.endswith("/BS.Boolean.bs")


def test_into_and_out_of_an_included_file(editor, net, tmp_path):
    part = tmp_path / "my part.bs"
    part.write_text("F (v) = v\n")
    text = "dim = 2\ninclude 'my part.bs'\ny = ‸F (1)"
    assert targets(editor, net, text) == [(part.as_uri(), 0, 0)]
    assert targets(editor, net, "include 'my ‸part.bs'") == [(part.as_uri(), 0, 0)]
    editor.check(net, text)
    assert targets(editor, part, "\n\n F (v) = ‸dim\n") == [(net.as_uri(), 0, 0)]
    assert targets(editor, net, text) == [(part.as_uri(), 2, 1)]


def test_in_a_config(editor, config, tmp_path):
    common = tmp_path / "common.cntk"
    common.write_text("\nDim = 3\n")
    text = (
        "include = common.cntk\nx = 1\ntrain = {\n BrainScriptNetworkBuilder = {\n  x = Input {$dim$}\n  y = -x\n }\n}"
    )
    assert targets(editor, config, text.replace("-x", "-‸x")) == [(config.as_uri(), 4, 2)]
    assert targets(editor, config, text.replace("$dim", "$‸dim")) == [(common.as_uri(), 1, 0)]
    assert targets(editor, config, text.replace("common", "‸common")) == [(common.as_uri(), 0, 0)]
