"""Tokens, operators, records, arrays, functions, laziness and scope."""

import math

import pytest

from brainc.dsl.reader import parse_network

TOKENS = {
    "1e-3": 0.001,
    ".5": 0.5,
    "2.": 2.0,
    "0x1F": 31.0,
    "2.*3": 6.0,
    "array[1..3](i => i)": [1, 2, 3],
    r"'a\b'": "a\\b",
    '"it\'s"': "it's",
    "'a\nb'": "a\nb",
    "'# // /*'": "# // /*",
    "1 # no\n + 2 // no\n /* + 4\n **/ + 8": 11.0,
    "_ + in + from + to + iffy _ = 1 in = 2 from = 4; to = 8; iffy = 16;": 31.0,
    "a + A a = 1 A = 2": 3.0,
    "5\n- 1": 4.0,
    "f\n(2) f(x) = x": 2.0,
}
OPERATORS = {
    "1 + 2 * 3": 7.0,
    "8 - 4 - 2": 2.0,
    "7 / 2": 3.5,
    "2 * 3 ** 2": 36.0,
    "-2 ** 2": 4.0,
    "-7 % 4": -3.0,
    "2 .* 3": 6.0,
    "+2": 2.0,
    "1 / 0": math.inf,
    "-1 / 0": -math.inf,
    "10 ** 400": math.inf,
    "0 / 0 == 0 / 0 || 1 % 0 == 1 % 0 || (-1) ** 0.5 < 1": False,
    "'a' + 'b'": "ab",
    "'B' < 'a'": True,
    "1 + 1 == 2": True,
    "false < true": True,
    "true || true && false": True,
    "!true || !false": True,
    "1 < 2 && 2 <= 2 && 3 > 2 && 3 >= 3 && 1 != 2": True,
    "1 + 1 : 2 * 2": [2, 4],
    "((x => x + 1) >> (x => x * 10) >> (x => -x)) (1)": -20.0,
    "(f >> g) (1, 2, k=4) f(a, b, k=0) = a + b + k g(x, m=2) = x * m": 14.0,
    "(1 : 2 : 3 : 4) << 1 << 1": [3, 4],
    "(a => b => a - b) (5) (3)": 2.0,
    "if 1 < 2 then 'yes' else unknown": "yes",
    "if false then 0 else 1 : 2": [1, 2],
    "1 + if true then 1 else 2 + 3": 2.0,
    "-r.a[1] r = { a = 1 : 2 }": -2.0,
    "new TensorShape { dims = 2 : 3 }": [2, 3],
    "new IntVector [ items = -1 : 3 ]": [-1, 3],
    "f(5) f(dims) = new TensorShape ({})": 5.0,
}
STRUCTURES = {
    "{ a = b; b = 1 }.a": 1.0,
    "[ a = 1 ].a": 1.0,
    "f {1} + g (2) f(x) = x g{x} = x": 3.0,
    "f () f() = 7": 7.0,
    "f (k=1, 5, 3) f(a, k=0, b) = (a - b) * 10 + k": 21.0,
    "(1 : 2) : 3": [1, 2, 3],
    "1 : (2 : 3)": [1, [2, 3]],
    "v : 3 v = 1 : 2": [[1, 2], 3],
    "(5)": 5.0,
    "[| 1 |]": [1],
    "[||]": [],
    "[| 1 : 2; 3 |]": [[1, 2], 3],
    "array [3..2] (i => i)": [],
    "(array [-1..1] (f))[-1] f(i) = 10 * i": -10.0,
    "h[5] h[i:0..5] = if i == 0 then 1 else 2 * h[i - 1]": 32.0,
    "h[2](10) h[i:0..2](x) = x + i": 12.0,
}
LAZINESS = {
    "f (1, unknown) f(a, b) = a": 1.0,
    "{ a = 1; b = unknown }.a": 1.0,
    "(1 : unknown)[0]": 1.0,
    "h[90] > 0 h[i:0..90] = if i < 2 then 1 else h[i - 1] + h[i - 2]": True,
    "f (k=k) k = 2 f(k=0) = k": 2.0,
    "f (1) x = 5 f(x, k=x) = k": 5.0,
    "r.outer r = {} outer = 3": 3.0,
    "f (1) n = 2 f(x) = g () g() = n": 2.0,
    "Max (1, 2) Max(a, b) = 'mine'": "mine",
    "Repeat (0, 1) None = 'mine'": [],
}


@pytest.mark.parametrize(("text", "expected"), (TOKENS | OPERATORS | STRUCTURES | LAZINESS).items())
def test_value(value, text, expected):
    result = value(text)
    assert result == expected
    assert type(result) is type(expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("W * x", "Times(W x)"),
        ("2 * x", "ElementTimes(2 x)"),
        ("x * 2", "ElementTimes(x 2)"),
        ("x .* x", "ElementTimes(x x)"),
        ("x && x", "ElementTimes(x x)"),
        ("Pass (true && x)", "Pass(x)"),
        ("Pass (x || false)", "Pass(x)"),
        ("1 / x", "Reciprocal(x)"),
        ("x / 4", "ElementDivide(x 4)"),
        ("2 / x", "ElementDivide(2 x)"),
        ("x / x", "ElementDivide(x x)"),
        ("-x + +x", "Plus(Negate(x) x)"),
        ("!x", "Minus(1 x)"),
        ("x == 1 != x", "NotEqual(Equal(x 1) x)"),
        ("x < 1 <= 2 > 3 >= 4", "GreaterEqual(Greater(LessEqual(Less(x 1) 2) 3) 4)"),
        ("if x then 1 else x", "If(x 1 x)"),
        ("Plus (true, x)", "Plus(1 x)"),
        ("Ceil (x)", "Negate(Floor(Negate(x)))"),
        ("Round (x)", "Floor(Plus(x 0.5))"),
        ("Clip (0, 1, x)", "Clip(0 1 x)"),
    ],
)
def test_operators_on_nodes(expression, expected):
    def spelt(node):
        if node.attrs.get("literal"):
            assert node.type.shape == (1,)
            return f"{node.attrs['value']:g}"
        return f"{node.op.name}({' '.join(map(spelt, node.inputs))})" if node.inputs else node.name

    network = parse_network(f"x = Input {{3}}; W = ParameterTensor {{(2:3)}}; y = {expression}")
    assert spelt(network.find("y")) == expected


@pytest.mark.parametrize(
    ("definition", "use", "count"),
    [
        ("W = ParameterTensor {3}", "W + W", 3),
        ("W() = ParameterTensor {3}", "W () + W ()", 6),
        ("f(W=ParameterTensor {3}) = W", "f () + f ()", 3),
        ("a = Repeat (2, ParameterTensor {3})", "a[0] + a[1]", 3),
        ("a[i:0..1] = ParameterTensor {3}", "a[0] + a[1] + (a << 1)[0]", 6),
    ],
)
def test_what_is_evaluated_once_is_one_parameter(definition, use, count):
    assert parse_network(f"{definition}; y = {use}").learnable_count == count


def test_members_of_a_node(value):
    members = "(x.dim : x.name : y.operation : y.inputs[0].dim : Length (y.PlusArgs) : p.inputs[0].operation)"
    assert value(f"{members} x = Input {{(2:3)}} y = x + 1 p = PastValue (0, y)") == [6, "x", "Plus", 6, 2, "Plus"]


@pytest.mark.parametrize("wrapped", ["{ x = Input {1} }", "[ x = Input {1}; ]"])
def test_the_top_level_may_be_one_record(wrapped):
    assert list(parse_network(wrapped).by_name) == ["x"]
