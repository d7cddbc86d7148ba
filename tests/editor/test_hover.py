import pytest

from brainc.dsl.reader import parse_network
from brainc.formats.models.opening import write_model

NET = """\
x = Input {4}
words = SparseInput {100}
keep = Input {1}
W = ParameterTensor {(3:Inferred)}
h = Tanh (W * x + PastValue (0, h))
"""
CONFIG = """\
dim = 4
shape = 2:3
command = train
train = {
    BrainScriptNetworkBuilder = {
        x = Input {$dim$}
        image = Input {($shape$)}
        y = DenseLayer {2} (x)
    }
    SGD = { maxEpochs = 1 }
}
idle = [ BrainScriptNetworkBuilder = (new ComputationNetwork { z = Input {1$dim$} }) ]
"""


def said(editor, document, text):
    found = editor.hover(document, text)
    return found and " ".join(found.contents.value.replace("```brainscript", "").replace("```", "").split())


def at(text, marked):
    """The text with the cursor put where it is in an excerpt."""
    assert marked.replace("‸", "") in text
    return text.replace(marked.replace("‸", ""), marked, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (at(NET, "‸x = "), "x: [4] per sample Operation `InputValue`"),
        (at(NET, "wor‸ds"), "words: sparse [100] per sample Operation `SparseInputValue`"),
        (at(NET, "W‸ * x"), "W: [3 x 4] Operation `LearnableParameter`; 12 learnable values"),
        (at(NET, "W ‸* x"), "[3] per sample Operation `Times`; depends on 12 learnable values in 1 parameter"),
        (at(NET, "(0, ‸h)"), "h: [3] per sample Operation `Tanh`; depends on 12 learnable values in 1 parameter"),
        (NET + "y = BS.Sequences.Last ‸(x)", "[4] per sequence Operation `SequenceLast`"),
        (NET + "y = BS.Sequences.Last‸(x)", "[4] per sequence Operation `SequenceLast`"),
        (NET + "y = keep‸+x", "[4] per sample Operation `Plus`"),
        (NET + "y = Exp(keep‸)+x", "keep: [1] per sample Operation `InputValue`"),
        (NET + "both = x : keep\ny = both‸[1]", "[1] per sample Operation `InputValue`"),
        (NET + "‸y = BS.Sequences.Gather (keep, x)", "y: [4] per sample of Where(keep) Operation `GatherPacked`"),
        (NET + "‸p = Across (x, x, causal=true)", "p: [4] per pair of Across(*, *, causal) Operation `Across`"),
        (NET + "r = { a = { ‸unused = x + x } }", "unused: [4] per sample Operation `Plus`"),
        (NET + "r = { a = x }\ny = r.‸a", "a: [4] per sample Operation `InputValue`"),
        (NET + "f (‸v) = -v\ny = f (x)", "v: [4] per sample Operation `InputValue`"),
        (NET + "f (v) = { ‸u = -v }.u\ny = f (x); z = f (-x)", "u: [4] per sample Operation `Negate`"),
        (NET + "y = (v => Exp (‸v)) (x)", "v: [4] per sample Operation `InputValue`"),
        ("n = 3\n‸m = n * 2.5", "m = 7.5"),
        ("‸s = 'a' + \"b\"", "s = 'ab'"),
        ("‸b = 1 < 2", "b = true"),
        ("‸v = 28:28:1", "v = (28 : 28 : 1)"),
        ("‸v[i:1..100] = i * i", "v = (1 : 4 : 9 : 16 : 25 : 36 : 49 : 64 : ...) # 100 items"),
        ("‸r = { a = 1; b = 2 }", "r: a record {a, b}"),
        ("f (a, k=2) = a * ‸k", "k = 2"),
        ("f (a, k=2) = a * k\ny = f (1, ‸k=2+3)", "k = 5"),
        ("# Adds.\nf (a, k=(1:2)) = a\ny = ‸f (1)", "f (a, k=(1:2)) Adds."),
        ("‸layer = DenseLayer {3}", "a function of (x) Made by `DenseLayer`"),
        ("f (a=None) = ‸a", "a = None"),
        ("f (a) = ‸a", None),
        ("x = 1 # a com‸ment", None),
        ("x = 1\n‸\ny = 2", None),
    ],
)
def test_types_and_values(editor, net, text, expected):
    assert said(editor, net, text) == expected


def test_calls_that_give_different_types_are_listed(editor, net):
    text = NET + "f (v) = Exp (‸v)\na = f (x)\nb = f (h)\nc = f (x)\n"
    expected = "`v` differs from call to call: [4] per sample # in a, line 7 [3] per sample # in b, line 8"
    assert said(editor, net, text) == expected


def test_the_library_describes_itself(editor, net):
    assert said(editor, net, "y = BS.Sequences.Gat‸her (c, x)") == (
        "BS.Sequences.Gather (cond, x) The steps of x at which `cond` is set, on a new sequence axis."
    )
    assert said(editor, net, "y = BS.Seq‸uences") == "BS.Sequences Whole sequences."
    assert said(editor, net, "f (x) = Dense‸Layer").startswith("DenseLayer {outDim, bias=true, activation=Identity,")
    assert said(editor, net, "y = ‸RectifiedLinear").startswith("RectifiedLinear = ReLU ReLU (_, tag='')")
    assert said(editor, net, "Tanh = 3\ny = ‸Tanh") == "Tanh = 3"


@pytest.mark.parametrize(
    "fault",
    [
        "a = bad",
        "a = x + Input {5}",
        "a = Tanh (x",
        "a = DenseLayer {10,",
        "a = x +",
        "a =",
        "a = BS.",
        "a = 'unclosed",
        "a = x @ ) ]",
        "a = {\n    b = (",
        "a = if x then",
        "Tan",
        "x = 3",
        "include 'missing.bs'",
        "a = BS.Network.Load ('missing.model')",
        "f (n) = f (n + 1); a = f (0)",
    ],
)
def test_a_fault_elsewhere_does_not_matter(editor, net, fault):
    text = f"{NET}{fault}\ns = 'text'\n‸y = Exp (h)\n"
    assert said(editor, net, text).startswith("y: [3] per sample")


def test_a_definition_that_is_half_understood_has_no_type(editor, net):
    assert said(editor, net, NET + "‸y = x @ h") is None
    assert (
        said(editor, net, NET + "‸y = x + h")
        == "y: a node whose type is not known Operation `Plus`; depends on 12 learnable values in 1 parameter"
    )


def test_the_range_is_the_name_in_utf16_units(editor, net):
    found = editor.hover(net, "\ufeffs = '😀😀';\tlo‸ng = 1\r\n").range
    assert (found.start.line, found.start.character, found.end.character) == (0, 13, 17)


def test_in_a_config(editor, config):
    assert said(editor, config, at(CONFIG, "‸y =")).startswith("y: [2] per sample Operation `Plus`; depends on 10 ")
    assert said(editor, config, at(CONFIG, "‸image")).startswith("image: [2 x 3] per sample")
    assert said(editor, config, at(CONFIG, "‸z =")).startswith("z: [14] per sample")
    assert said(editor, config, at(CONFIG, "$d‸im$")) == "$dim$ = 4"
    assert said(editor, config, at(CONFIG, "max‸Epochs")) is None
    assert said(editor, config, at(CONFIG, "‸y =").replace("{($shape$)}", "{(")).startswith("y: [2] per sample")


def test_in_a_config_that_is_all_brainscript(editor, config):
    text = """actions = new TrainAction { createNetwork () = new ComputationNetwork {
        x = Input {4}; ‸W = ParameterTensor {(3:0)}; y = W * x } }"""
    assert said(editor, config, text).startswith("W: [3 x 4]")


def test_an_included_function_has_the_types_of_its_open_includers_calls(editor, net, tmp_path):
    part = tmp_path / "part.bs"
    part.write_text("F (v) = -v\n")
    editor.check(net, "include 'part.bs'\ny = F (Input {7})\n")
    assert said(editor, part, "\n\nF (v) = Exp (‸v)\n").startswith("v: [7] per sample")


def test_a_saved_models_nodes_have_types_and_a_new_file_is_read_again(editor, net, tmp_path):
    for size in (3, 50):
        write_model(tmp_path / "model", parse_network(f"x = Input {{{size}}}"), {})
        text = f"m = BS.Network.Load ('{tmp_path}/model')\ny = m.‸x"
        assert said(editor, net, text).startswith(f"x: [{size}] per sample")
