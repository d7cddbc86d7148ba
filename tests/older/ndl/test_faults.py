"""Each fault in NDL or MEL is an error at its place, also past a limit, and whatever the text."""

import re
from pathlib import Path
from random import Random

import pytest

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.reader import parse_network
from brainc.editor.checking import check
from brainc.editor.open_files import OpenFiles
from brainc.formats.models.opening import open_networks
from brainc.older.builders import builders
from brainc.older.ndl.converting import write_described
from brainc.older.ndl.functions import functions

X = "x = Input(3)\n"
MODEL = "m = [ x = Input(3); W = Parameter(2, 3); z = Times(W, x); y = Tanh(z) ]\n"


def read(name, text, *arguments):
    Path(name).write_text(text, encoding="utf-8")
    return open_networks(name, arguments, builders=builders())


def faults(name, text, *arguments):
    with pytest.raises(Error) as caught:
        read(name, text, *arguments)
    return caught.value.diagnostics


def assert_points_at_the_mark(found, name, text):
    before, marked = re.match("(?s)(.*)«(.*)»", text).groups()
    place = name, before.count("\n") + 1, len(before.split("\n")[-1]) + 1, len(marked)
    assert (found.span.file, found.span.line, found.span.column, found.span.width) == place, str(Error(found))


NDL = {
    X + "y = «Sigmod»(x)": "did you mean `Sigmoid`?",
    X + "y = «BFF»(x, 1, 2)": "`ndlMacros`",
    X + "y = «TimeReverse»(x)": "is not supported",
    "features = Input(3)\ny = Tanh(«featurs»)": "did you mean `features`?",
    X + "y = Tanh(«x + x»)": "NDL has no operators",
    "n = «2 * 3»\nx = Input(n)": "NDL has no operators",
    "x = Input(«n»)\nn = 3": "must be defined before",
    "n = 3\nM(x) = Parameter(«n»)\ny = M(1)": "pass a number to it as an argument",
    X + "y = Scale(«2», x)": "`Constant(2)` is a node",
    X + "y = Input(«x»)": "needs a number here, not a node",
    "x = Input(«2.5»)": "a whole number",
    X + "y = RowSlice(0, «0», x)": "at least 1",
    X + "y = «Plus(x)»": "is given 1 node, and takes 2",
    X + "y = «RowSlice(x)»": "`RowSlice(start, count, x)`",
    "W = Parameter(2, init=«gausian»)": "did you mean `gaussian`?",
    "W = Parameter(2, needsGradient=«no»)": "`true` or `false`",
    "W = «Parameter(2, init=fromFile, initFromFilePath=w.txt)»": "cannot find the file `w.txt`",
    "x = Input(3, tag=«featur»)": "did you mean `feature`?",
    X + "«X» = Input(3)": "names ignore case",
    "M(a) = Tanh(a)\n«m»(a) = Exp(a)": "is defined twice",
    X + "M(a, b) = Plus(a, b)\ny = «M(x)»": "`b` is the first without a value",
    X + "«M»(a) = [ n = 1 ]\ny = M(x)": "has no value",
    X + "M(a) = [ out = Tanh(a) ]\nh = M(x)\ny = Exp(«h.outt»)": "did you mean `out`?",
    X + "a = «Plus(b, x)»\nb = Tanh(a)": "a loop must pass through `PastValue`",
    "a = b\nb = «a»\nx = Input(a)": "is defined by itself",
    X + "W = Parameter(2, 4)\ny = «Times(W, x)»": "`W` is [2 x 4]",
    "x = Input(«$dim$»)": "`dim` is not defined",
    X + "y «=»\nz = Tanh(x)": "expected a value after `=`",
    X + "Tanh(x«)»": "a call's result needs a name",
    X + "y = Tanh«(»x\nz = Exp(y)": "has no closing `)`",
    X + "y = Plus(Tanh(x) «x»)": "expected `,` or `)`",
    X + "«2» = Tanh(x)": "cannot be a name",
    X + "y = Tanh(x)«)»": "expected a statement",
    X + "«// the rest»\ny = Tanh(x)": "a comment starts with `#`",
    "n = 3 m «=» 4": "a statement ends with its line",
    "n = «3#rows»\nx = Input(n)": "a comment starts with `#`",
    "x = Input(3)«#rows»": "a comment starts with `#`",
    "W = «Param»(3)": "in full, as in `Parameter`",
    "net = «[» x = Input(3) ]": "`run = NAME`",
    "run = «nett»\nnet = [ x = Input(3) ]": "did you mean `net`?",
    "run = net\nnet = [\n  x = Input(«0.5»)\n]": "a whole number",
}
MEL = {
    MODEL + "«SetInptu»(y, 0, x)": "did you mean `SetInput`",
    "m = LoadModel(absent)\n«SetInput(y, x)»": "`SetInput(node, index, input)`",
    "m = LoadModel(absent, «fomrat»=cntk)": "did you mean `format`?",
    "m = LoadModel(«a.mel»)": "is not a saved model",
    "«x» = Input(3)": "no default model",
    MODEL + "SaveModel(«n», out)": "there is no model `n`",
    MODEL + "SetInput(y, «1», x)": "`y` has 1 input",
    MODEL + "SetInput(y, 0, «*»)": "matches 4",
    MODEL + "SetInput(y, 0, «Tanh(x)»)": "a statement of its own",
    MODEL + "Remove(«w*»)": "heeds case",
    MODEL + "Rename(z, «Y»)": "has a node `y` already",
    MODEL + "z = «Tanh(x)»": "has a node `z` already",
    MODEL + "SetInputs(«z», x)": "cannot take 1 input",
    MODEL + "SetProperty(y, «outptu», true)": "did you mean `output`?",
    MODEL + "SetProperty(W, learningRateMultiplier, «-1»)": "at least 0",
    MODEL + "Copy(z, «y»)": "cannot overwrite",
    MODEL + "n = CreateModel()\nCopy(x, n.x)\nSetInput(y, 0, «n.x»)": "different models",
    MODEL + "Remove(z)\nSaveModel(m, «out»)": "`z` is removed here",
    MODEL + "Copy(y, other)\nSaveModel(m, «out»)": "`SetInput(other, 0, ...)`",
    "m = [ M(a) = [ t = Tanh(a) ]; x = Input(3); h = M(x) ]\nRemove(«h»)": "it has h.t",
    "m = [ M(a) = [ t = Tanh(a) ]; x = Input(3); h = M(x) ]\ny = Exp(«h»)": "it has h.t",
    MODEL + "u = Exp(«m.z»)": "write `z`",
    MODEL + "M(a) «=» Tanh(a)": "a file of `ndlMacros`",
}


@pytest.mark.parametrize(
    ("name", "text", "words"), [*(("a.ndl", *x) for x in NDL.items()), *(("a.mel", *x) for x in MEL.items())]
)
def test_an_error_has_a_place_and_a_cause(files, name, text, words):
    (found,) = faults(name, re.sub("[«»]", "", text))
    assert words in str(Error(found))
    assert_points_at_the_mark(found, name, text)


def test_an_error_shows_the_calls_that_led_to_it_once(files):
    files(m_ndl="Inner(a) = Tanh(b)\nOuter(a) = [\n  i = Inner(a)\n]")
    found, other = faults("a.ndl", X + "y = Outer(x)\nz = Outer(y)\nw = Exp(z, z)", "ndlMacros=m.ndl")[::-1]
    assert (found.span.file, found.span.line, other.span.line) == ("m.ndl", 1, 4)
    calls = [(label.span.file, label.span.line, label.message) for label in found.labels]
    assert calls == [("m.ndl", 3, "in this call of `Inner`"), ("a.ndl", 2, "in this call of `Outer`")]


def test_only_an_option_that_is_nearly_known_draws_a_warning(files):
    (found,) = read("a.ndl", "W = Parameter(2, initValueScal=3, initOnCPUOnly=true)").warnings
    assert (found.span.column, found.help) == (18, "did you mean `initValueScale`?")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ndl", X + "y = «x + x»"),
        ("a.ndl", X + "y = «-x»"),
        ("a.ndl", X + "M(a) = [ b = Tanh(a); c = «2 * b» ]\ny = M(x)\nz = M(y)"),
        ("a.mel", MODEL + "u = «y*z»"),
    ],
)
def test_arithmetic_that_nothing_uses_draws_a_warning(files, name, text):
    (found,) = read(name, re.sub("[«»]", "", text)).warnings
    assert "NDL has no operators" in found.help
    assert_points_at_the_mark(found, name, text)


def test_numbers_and_paths_are_no_arithmetic(files):
    assert not read("a.ndl", X + 'a = -1; b = 1e-5; c = data/x; d = "x/x"; e = x/w-1.txt').warnings


def test_the_editor_shows_a_fault_of_the_description_in_the_config(files):
    files(a_ndl=X + "y = Sigmod(x)", c_cntk="train = [\n NDLNetworkBuilder = [ networkDescription = a.ndl ] ]")
    config = str(Path("c.cntk").resolve())
    checked = check(OpenFiles(config, {}, "."))
    (echo,) = (found for found in checked.diagnostics if found.span.file == config)
    assert (echo.span.line, echo.message) == (2, "in a.ndl:2: there is no function or macro `Sigmod`")
    assert checked.read == {str(Path("a.ndl").resolve())}


def doubling(first):
    return "\n".join([first, *(f"M{i + 1}(a) = [ l = M{i}(a); r = M{i}(l) ]" for i in range(60)), X + "y = M60(x)"])


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.ndl", X + "y = " + "Tanh(" * 101 + "x" + ")" * 101, "brackets are nested deeper than the limit of 100"),
        ("a.ndl", X + "M(a) = Tanh(M(a))\ny = M(x)", "calls are nested deeper than the limit of 100"),
        ("a.ndl", "n" * 1001 + " = Input(3)", "over the limit of 1,000 characters"),
        ("a.ndl", doubling("M0(a) = Tanh(a)"), "more nodes than the limit"),
        ("a.ndl", doubling("M0(a) = [ M0 = a ]"), "more steps than the limit"),
        ("a.ndl", doubling("M0(a) = Nothing(a)"), "no function or macro `Nothing`"),
        ("a.mel", MODEL + "".join(f"Copy(*, c{i}.*)\n" for i in range(60)), "more nodes than the limit"),
        ("a.mel", MODEL + "Dump(m, out)\n" * 400, "more steps than the limit"),
    ],
    ids=range(8),
)
def test_limits(files, monkeypatch, name, text, words):
    monkeypatch.setattr(limits, "NODES", 500)
    monkeypatch.setattr(limits, "STEPS_PER_NODE", 20)
    monkeypatch.setattr(limits, "EVALUATION_STEPS", 5000)
    assert words in faults(name, text)[0].message


def test_a_call_that_would_make_too_many_nodes_is_refused_before_it_makes_any(files):
    text = doubling("M0(a) = Tanh(a)")
    (found,) = faults("a.ndl", text)
    assert "more nodes than the limit" in found.message and found.span.line == len(text.split("\n"))


def test_the_deepest_calls_and_a_long_chain_are_read_and_translated(files):
    macros = ["M0(a) = Tanh(a)", *(f"M{i + 1}(a) = [ m = M{i}(a) ]" for i in range(limits.NDL_DEPTH - 2))]
    chain = [f"h{i + 1} = Tanh(h{i})" for i in range(1200)]
    text = "\n".join([*macros, X, *chain, f"h0 = M{limits.NDL_DEPTH - 2}(x)", "y = " + "Exp(" * 99 + "x" + ")" * 99])
    network = read("a.ndl", text).first
    assert len(parse_network(write_described(network, ()).text).nodes) == len(network.nodes) == 1301


SEEDS = {
    "a.ndl": """\
Cell(x, n) = [ W = Parameter(n, 0, init=gaussian); old = PastValue(n, h, timeStep=1); h = Tanh(Plus(Times(W, x), old)) ]
Same(x) =
    Pass(x)
Both(x, c) { l = Cell(x, 2); r = Times(c.W, x); Both = RowStack(l, r) }
n = 2; x = Input(3, tag=feature); image = ImageInput(4, 4, n); K = Parameter(n, 8); k2 = n
c = Cell(x, k2); b = Both(x, c); same = b; s = RowSlice(1, n, same)
v = Convolution(K, image, 2, 2, n, 1, 1, zeroPadding=true); p = Pooling(v, "max", {1, 2, 2}, stride={1, 2, 2})
e = SE(RowSlice(0, 2, b), Scale(Const(2), c), tag=criterion); OutputNodes = (p, b.l.h)
""",
    "a.mel": MODEL
    + """n = CreateModel(); CopySubTree(y, n, c.); k = 2; u = Plus(y, Const(k), tag=output); Copy(W, V, copy=value)
Copy(z, t); SetInputs(t, V, x); CopyInputs(t, z); Rename(n.c.*, n.d.*); SetInput(u, 1, k); Remove(t)
SetProperty(m, needsGradient, false); SetPropertyForSubTree(u, learningRateMultiplier, 2); DumpNode(u, d.txt)
SaveModel(n, one); o = LoadModel(one); UnloadModel(n); SetDefaultModel(o); Dump(m, e.txt); SaveDefaultModel(two)
""",
}
ODD = [
    "0",
    "-1",
    "1e400",
    "2.5",
    "1#INF",
    '""',
    "$a$",
    "*",
    ".",
    "é",
    "\0",
    "{",
    "]",
    '"',
    "#",
    "{}",
    "(x, c)",
    "tag",
    ":",
]


def mutated(text, rng):
    tokens = re.findall(r"[\w.*]+|\W", text)
    words = [i for i, token in enumerate(tokens) if re.match(r"[\w*]", token)]
    for _ in range(rng.randint(1, 2)):
        place, kind = rng.choice(words), rng.randrange(6)
        if kind == 0:
            tokens[rng.randrange(len(tokens))] = rng.choice(["", *ODD])
        elif tokens[place + 1] == "(" and kind < 4:
            tokens[place] = rng.choice(sorted(functions()))
        else:
            tokens[place] = rng.choice(ODD) if kind == 1 else tokens[rng.choice(words)]
    return "".join(tokens)


def is_accepted(name, text):
    try:
        network = read(name, text).first
    except Error as fault:
        assert all(found.span for found in fault.diagnostics) and str(fault).replace("\n", "").isprintable()
        return False
    if network and name == "a.ndl":
        script = write_described(network, ())
        translated = parse_network(script.text)
        for node in network.groups["output"]:
            assert translated.groups["output"][network.groups["output"].index(node)].type.shape == node.type.shape
    return True


@pytest.mark.parametrize("name", SEEDS)
def test_any_text_gives_a_network_or_an_error(files, name):
    assert is_accepted(name, SEEDS[name])
    assert 3 < sum(is_accepted(name, mutated(SEEDS[name], Random(seed))) for seed in range(80)) < 70
