"""Each kind of fault gives one error, at the right place, in the user's terms."""

import pytest

from brainc.dsl.diagnostics.render import render

PRELUDE = "x = Input {3}; c = Input {1}; im = Input {(4:3:2)}; W = ParameterTensor {(2:5)}\n"

# A text with the marked characters between « and », then what the rendered error must say.
SYNTAX = {
    "y = 1 «^» 2": "no meaning|a ** b",
    "y = «“»a”": "straight quotes",
    "y = «'»abc": "no closing quote",
    "y = 1 «/»* abc": "no closing `*/`",
    "y = 1 «+»": "expected a value after `+`, found the end of the file",
    "y = f (1,«)»": "expected a value after `,`",
    "y = (1 + 2 «z» = 3": "expected `)`|still open",
    "y = f (1 «2»)": "expected `,` or `)`",
    "y = if true then 1 «z» = 2": "expected `else`",
    "y = 1«,» z = 2": "an array is written",
    "y = [«1»]": "encloses a record",
    "y = 1;«;»": "expected a definition",
    "y «z» = 1": "expected `=` after `y`",
    "«then» = 1": "is a keyword",
    "y = r.«(»a)": "expected a name after `.`",
    "y = array «3»": "expected a bracket",
    "«x» = 2": "`x` is defined twice|the first time",
    "y = f (k=1, «k»=2)": "`k` is given twice",
    "f(a, «a»=1) = 1": "a parameter twice",
    "f(«1») = 1": "must be a name",
    "y = 1 : v «=>» v": "in parentheses",
    "include «3»": "needs a file name",
    "«include 'absent.bs'»": "cannot find the included file `absent.bs`",
}
EVALUATION = {
    "y = «Tnah» (x)": "unknown name `Tnah`|did you mean `Tanh`?",
    "y = «Gather» (c, x)": "did you mean `BS.Sequences.Gather`?",
    "y = BS.Sequences.«Lsat» (x)": "no member `Lsat`|did you mean `Last`?",
    "r = { a = 1 }; y = r.«b»": "its members are a",
    "y = x.«dims»": "did you mean `dim`?",
    "y = Tanh (x).«dim»": "not known yet",
    "y = (1).«a»": "the number 1 has no member",
    "y = «TimeReverse» (x)": "`TimeReverse` is not supported",
    "y = ReduceSum (x, «axsi»=1)": "no optional parameter `axsi`|did you mean `axis`?",
    "y = Input {«dims»=3}": "by position",
    "y = «Tanh (x, x)»": "takes 1 positional argument, not 2|Tanh (z, tag=...)",
    "y = «x (1)»": "a node cannot be called",
    "y = «x[0]»": "Slice",
    "y = (1 : 2)[«-1»]": "runs from 0 to 1",
    "y = (1 : 2)[«0.5»]": "must be a whole number",
    "y = array [0..1] («3»)": "function of one parameter",
    "y = 'a' «+» 1": "the string 'a' and the number 1|Format",
    "y = {} «+» {}": "a record and a record",
    "y = {} «with» {}": "not supported",
    "y = (1 : 2) «==» (1 : 2)": "an array and an array",
    "y = (1 : 2) «<<» 3": "cannot drop 3",
    "y = Tanh «>>» Plus": "one positional argument",
    "y = x «+» true": "a node and the boolean",
    "y = x «||» x": "BS.Boolean.Or",
    "y = x «+» Tanh": "missing its arguments",
    "y = «-'a'»": "does not work on the string",
    "y = false && «unknown»": "unknown name",
    "y = if «1» then 2 else 3": "a boolean or a node",
    "y = if c then «'a'» else 3": "each branch must be a node or a number",
    "a = b + 1; b = «a»": "circular reference: `a` needs `b` needs `a`|PastValue",
    "y = { x = «x» }.x": "means the member itself",
    "y = «Fail ('too ' + 'bad')»": "error: too bad",
    "y = «IntDiv (1, 0)»": "not 0",
    "y = «Length (x)»": "x.dim",
    "y = «Format (1, '%s')»": "not a format",
    "y = new «Computationnode» {}": "did you mean `ComputationNode`?",
    "y = «new ComputationNode» (3)": "needs a record",
    "y = «new ComputationNode» { operation = 'Exp'; input = x }": "needs a member `inputs`|`input`",
    "y = new ComputationNode { operation = «'Sigmod'» }": "did you mean `Sigmoid`?",
    "y = new ComputationNode { operation = «'TimeReverse'» }": "not supported",
    "y = «new ComputationNode» { operation = 'Plus'; inputs = x }": "and takes 2",
    "y = Input {«'a'»}": "`Input` needs a whole number|for `dims`",
    "y = Input {(3 : 5 «/» 2)}": "the number 2.5|IntDiv",
    "y = Input {«Floor (2.5)»}": "make nodes even of numbers",
    "y = «Input {0}»": "cannot be inferred",
    "y = Input {3, dynamicAxis=«x»}": "DynamicAxis",
    "y = Tanh («'x'»)": "`Tanh` needs a node or a number",
    "y = PastValue (0, «'x'»)": "`PastValue` needs a node or a number",
    "y = PastValue (0, x, timeStep=«0»)": "at least 1 for `timeStep`",
    "y = BS.Loop.IsFirstN («0», x)": "`IsFirstN` needs a whole number of at least 1 for `N`",
    "y = Tanh (x, tag=«'ouptut'»)": "did you mean `output`?",
    "y = ReduceSum (x, axis=«'sequnce'»)": "did you mean `sequence`?",
    "y = ParameterTensor {3, init=«'heuniform'»}": "did you mean `heUniform`?",
    "y = «ConstantFromString ('1,5')»": "`1,5` in line 1",
    "y = «ConstantFromString ('1 2' + Chr (10) + '3')»": "in line 2",
    "y = «Parameter {2, 2, initFromLiteral='1 2'}»": "1 rows of 2",
    "y = «Parameter {2, 2, initFromFilePath='absent.txt'}»": "cannot find the file",
    "y = «NewReshape (im, (0:0))»": "only one dimension",
    "y = «Slice (0, 1, x, axis=0)»": "axes count from 1",
    "y = «Slice (2, 1, x, axis=-1)»": "takes no steps",
    "outputNodes = (x : «'c'»)": "without quotes",
}
INFERENCE = {
    "y = W «*» Input {(2:2:1)}": "in `y`|[2 x 5] by [2 x 2 x 1]|the 5 on axis 2|`W` is [2 x 5]",
    "y = W «*» Input {2}": "TransposeTimes",
    "y = Constant (2) «*» x": "the elementwise one is `.*`",
    "y = «Times (x, x, outputRank=2)»": "cannot keep 2 axes",
    "y = «TransposeTimes (W, x)»": "2 against 3",
    "y = «TransposeTimes (im, x)»": "a vector or a matrix",
    "y = Input {(3:2:2)} «+» Input {2}": "[3 x 2 x 2] with [2]|axis 1 is 3 against 2|`(1:1:2)`",
    "y = «if» x then im else 0": "[3] with [4 x 3 x 2]",
    "y = «Splice ((x : im), axis=2)»": "axis 1 is 3 against 4",
    "y = «Crop (im, Input {(2:2:1)}, xOffset=3, yOffset=1)»": "axis 1: 3 + 2 exceeds 4",
    "y = «Crop (im, x, xOffset=0, yOffset=0)»": "at least two axes",
    "y = «NewReshape (im, (5:5))»": "24 values against 25",
    "y = «SplitDimension (im, 2, 2)»": "3 is not a multiple of 2",
    "y = «FlattenDimensions (im, 3, 2)»": "cannot replace the axes",
    "y = «Reshape (x, 7)»": "restack time steps",
    "y = «RowSlice (2, 2, x)»": "`RowSlice` cannot take 2 up to 4",
    "y = «ReduceMax (x, axis=2)»": "has no axis 2",
    "y = «ReduceMax (W, axis='sequence')»": "needs a sequence|no dynamic axis",
    "y = «BS.Sequences.Gather (x, x)»": "in `y`, `Gather` needs one condition|`Gather` uses `Where`",
    "y = «GatherPacked (x, x)»": "needs one index",
    "y = «ReconcileDynamicAxis (x, W)»": "needs a sequence",
    "y = x «+» DynamicAxis ()": "only an axis",
    "y = «PastValue (0, c, initialState=W)»": "cannot start [1] from the initial state [2 x 5]",
    "y = «PastValue (0, x, initialState=x)»": "one initial state for each sequence",
    "y = «PastValue (0, x, initialState=BS.Sequences.Last (y))»": "depends on the recurrence itself",
    "y = «Across (W, x)»": "needs a sequence",
    "y = Across (x, x, window=«-1»)": "a whole number from 0",
    "y = «ReduceSum (x, axis='across')»": "cannot reduce across `x`|Across (x, like)",
    "y = «Across (x, x)»; outputNodes = (y)": "cannot be an output|axis='across'",
    "p = Across (x, x); y = «PastValue (0, p)»": "cannot take `p`|each pair of steps|axis='across'",
    "p = Across (x, x); y = «BS.Sequences.Gather (c, p)»": "cannot take `p`|axis='across'",
    "p = Across (x, x); y = «ReduceSum (p, axis='sequence')»": "cannot take `p`|axis='across'",
    "p = Across (x, x); y = «Across (p, x)»": "cannot take `p`",
    "y = Across (x, x) «+» Across (x, x, causal=true)": "the same `causal` and `window`",
    "k = BS.Sequences.Gather (c, x); y = Across (k, x) «+» k": "bring `k` onto the pairs",
    "y = x + ReduceSum («Across (PastValue (3, y), x)», axis='across')": "needs all steps of its input",
    "y = 1 + «PastValue (1, y)»": "needs a sequence",
    "y = x «+» PastValue (5, y)": "[3] with [5]",
    "y = Splice (x : «PastValue (3, y)»)": "changes at every step",
    "y = Splice (x : «PastValue (0, y)»)": "cannot be inferred|give its `dims`",
    "y = PastValue (0, x, initialState=«Parameter {3, 0}»)": "cannot be inferred",
    "y = Tanh («Parameter {3, 0}»)": "[3 x 0] of `y.z` cannot be inferred",
    "V = Parameter {2, 0}; a = V * x; y = V «*» im": "`V` got its shape here",
}


@pytest.mark.parametrize(("marked", "says"), (SYNTAX | EVALUATION | INFERENCE).items())
def test_error(fault, marked, says):
    found = fault(PRELUDE + marked.replace("«", "").replace("»", ""))
    start, end = marked.index("«"), marked.index("»") - 1
    assert (found.span.file, found.span.line, found.span.column, found.span.width) == (
        "net.bs",
        2,
        start + 1,
        end - start,
    )
    for words in says.split("|"):
        assert words in render(found)


def test_an_error_in_full(fault):
    text = "x = Input {3}\nW = ParameterTensor {(2:5)}\nLayer(v) = W * v\ny = Layer (x)"
    assert render(fault(text)) == (
        "error: in `y`, `*` cannot multiply [2 x 5] by [3]: the 5 on axis 2 does not fit the 3\n"
        " --> net.bs:3:14\n"
        "3 | Layer(v) = W * v\n"
        "  |              ^\n"
        "2 | W = ParameterTensor {(2:5)}\n"
        "  |     ----------------------- `W` is [2 x 5]\n"
        "1 | x = Input {3}\n"
        "  |     --------- `x` is [3]\n"
        "4 | y = Layer (x)\n"
        "  |     --------- in this call of `Layer`\n"
        "help: the matrix's second dimension must be 3; a 0 has it inferred"
    )


def test_independent_errors_come_together_in_the_order_of_the_text(faults):
    found = faults(PRELUDE + "z = one + two\ny = x + im\nb = Splice (three : four)\na = W * x")
    assert [(d.span.line, d.span.column) for d in found] == [(2, 5), (2, 11), (3, 7), (4, 13), (4, 21), (5, 7)]


@pytest.mark.parametrize("root", ["unknown", "x + im"])
def test_what_depends_on_an_error_is_silent(fault, root):
    users = "b = Tanh (a) + a; V = Parameter {2, 0}; d = V * a; h = x + PastValue (0, h + a); outputNodes = (b : d)"
    assert fault(f"{PRELUDE}a = {root}\n{users}").span.line == 2


@pytest.mark.parametrize("body", ["unknown", "x + im"])
def test_a_line_that_runs_many_times_is_reported_once(fault, body):
    assert fault(f"{PRELUDE}y = Splice (array [0..9] (i => {body}))").span.line == 2


def test_a_file_with_no_nodes(fault):
    assert "no nodes" in fault("# nothing yet\nn = 3").message


@pytest.mark.parametrize(
    ("text", "help"),
    [
        ("y = Relu (1)", "did you mean `ReLU`?"),
        ("y = DenseLayer {3, activation='relu'} (Input {1})", "with no quotes; did you mean `ReLU`?"),
        ("y = Input {2, 3}", "written `(2:3)`"),
        ("".join(f"name{i} = 1\n" for i in range(3000)) + "y = nmae2718", "did you mean `name2718`?"),
    ],
    ids=["case", "quotes", "shape", "among thousands"],
)
def test_help_for_a_slip(fault, text, help):
    assert help in fault(text).help
