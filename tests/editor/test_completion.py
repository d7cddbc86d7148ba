import pytest
from lsprotocol import types

CONFIG = """\
train = {
    BrainScriptNetworkBuilder = {
        x = Input {$dim$}
        y = TYPED
        later = 1
    }
    SGD = { maxEpochs = 1 }
}
"""


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        ("‸", "Input BS outputNodes", "_AsArray"),
        ("x = 1\ny = Den‸", "DenseLayer x", "Gather outputNodes"),
        ("x = 1\nDen‸\nz = 2", "DenseLayer x z outputNodes", ""),
        ("y = _As‸", "_AsArray", ""),
        ("y = BS.‸", "Sequences RNNs", "Tanh y"),
        ("BS.‸", "Sequences", "Tanh"),
        ("y = Tanh (BS.Sequences.‸\nz = 1", "Gather Last", "_Positions Tanh Sequences"),
        ("y = BS.Sequences.Ga‸ther (c, x)", "Gather", "Tanh"),
        ("r = { a = 1; b = { c = 2 } }\ny = r.b.‸", "c", "a r"),
        ("f (state) = state.‸\ny = f ({ h = 1 })", "h", "f"),
        ("x = Input {3}\ny = x.‸", "dim", "x"),
        ("f (a, k=1) = {\n    inner = ‸\n    next = 2\n}\ng (b) = b", "a k inner next f g", "b"),
        ("f (a) = {\n    inner = Tanh (‸\ng (b) = { other = 1 }", "a inner g", "b other"),
        ("f (a) = {\n    inner = Tanh (\ng (b) = ‸", "b f", "a inner"),
        ("y = Tanh (x +\nf = a => ‸", "a y f", ""),
        ("v[i:0..3] = ‸", "i", ""),
        ("y = DenseLayer {10, ‸", "activation= bias= ReLU", "outDim="),
        ("y = DenseLayer {10, bias=false,\n        act‸\nz = 1", "activation= z", "bias="),
        ("y = DenseLayer {10, act‸=ReLU}", "activation", "activation= ReLU"),
        ("y = DenseLayer {10, activation=‸}", "ReLU", "bias="),
        ("y = Tanh (ReduceSum (x, ‸))", "axis=", ""),
        ("y = Tanh (ReduceSum (x), ‸)", "tag=", "axis="),
        ("y = BS.Sequences.PastValueWindow (3, x, ‸", "axis=", ""),
        ("f (a, scale=2) = a\ny = f (1, ‸\nz = 1", "scale= z", ""),
        ("s = 'unclosed\nx = 1\nt = 'a'\ny = ‸", "x t", ""),
        ("\ufeffs = '😀'; y = BS.‸\r\n", "Sequences", "Tanh"),
    ],
)
def test_names(editor, net, text, wanted, unwanted):
    labels = editor.completions(net, text).keys()
    assert set(wanted.split()) <= labels
    assert not set(unwanted.split()) & labels
    assert all(label.removesuffix("=").isidentifier() and "here" not in label.split("_") for label in labels)


@pytest.mark.parametrize("text", ["# BS.‸", "s = 'BS.‸'", "s = 'BS.‸", "x = 1.‸", "y = bad.‸", "f (a‸) = 1"])
def test_where_no_name_fits(editor, net, text):
    assert editor.completions(net, text) == {}


def test_items_are_described_and_the_nearest_come_first(editor, net):
    items = editor.completions(net, "Tanh = 1\nf (a) = DenseLayer {3, ‸")
    assert items["DenseLayer"].kind == types.CompletionItemKind.Function
    assert items["DenseLayer"].detail.startswith("DenseLayer {outDim, bias=true")
    assert items["DenseLayer"].documentation.value.startswith("A `LinearLayer` and an activation.")
    assert items["Tanh"].kind == types.CompletionItemKind.Variable
    assert items["bias="].sort_text < items["a"].sort_text < items["f"].sort_text < items["Exp"].sort_text


def test_names_of_an_included_file(editor, net, tmp_path):
    (tmp_path / "part.bs").write_text("Block (v, depth=2) = v\n")
    assert {"Block", "depth="} <= editor.completions(net, "include 'part.bs'\ny = Block (1, ‸").keys()


def test_in_a_config(editor, config):
    labels = editor.completions(config, CONFIG.replace("TYPED", "DenseLayer {10, ‸")).keys()
    assert {"x", "later", "activation=", "Tanh", "precision"} <= labels and "SGD" not in labels
    assert "Gather" in editor.completions(config, CONFIG.replace("TYPED", "(BS.Sequences.‸"))
    assert "Gather" in editor.completions(config, CONFIG.partition("TYPED")[0] + "BS.Sequences.‸")
    assert editor.completions(config, CONFIG.replace("maxEpochs", "‸")) == {}
