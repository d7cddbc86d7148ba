"""Deep networks work, and what is beyond the limits is refused."""

import re

import pytest

from brainc.dsl import limits
from brainc.dsl.diagnostics.render import render
from brainc.dsl.reader import parse_network

N = 5000
DEEP = {
    "sum": "y = x" + " + x" * N,
    "calls": "y = " + "Tanh (" * N + "x" + ")" * N,
    "negations": "y = " + "-(" * N + "x" + ")" * N,
    "members": "a0 = y1 " + " ".join(f"y{i} = -y{i + 1}" for i in range(1, N)) + f" y{N} = -x; y = -a0",
    "recursion": f"f(n) = if n == 0 then x else Tanh (f (n - 1)); y = f ({N})",
    "array": f"h[i:0..{N}] = if i == 0 then x else h[i - 1] + x; y = h[{N}]",
    "composition": "y = (" + " >> ".join(["Tanh"] * N) + ") (x)",
    "cycle": f"h[i:0..{N}] = if i == 0 then PastValue (0, y) else -h[i - 1]; y = x + h[{N}]",
    "delays": f"h[i:0..{N}] = PastValue (0, if i == 0 then y else h[i - 1]); y = x + h[{N}]",
}


@pytest.mark.parametrize("kind", DEEP)
def test_depth(kind):
    network = parse_network("x = Input {3}; " + DEEP[kind])
    assert len(network.by_name) == len(network.nodes) > N
    assert network.find("y").type == network.find("x").type
    assert max(map(len, network.by_name)) < limits.NAME_LENGTH + 50


def test_an_error_at_the_bottom_of_a_deep_network_is_short(fault):
    assert len(render(fault(DEEP["recursion"]))) < 500


def test_runaway_recursion_shows_its_chain(fault):
    found = fault("f(n) = g (n + 1)\ng(n) = f (n) + f (n)\ny = f (0)")
    assert "nested deeper than the limit of 25,000" in found.message
    assert {found.span.line, *(label.span.line for label in found.labels)} >= {1, 2}


def test_the_function_that_recurses_is_named_and_not_the_one_that_crosses_the_limit(fault, monkeypatch):
    monkeypatch.setattr(limits, "CALL_DEPTH", 200)
    assert fault("f (n) = if IsDouble (n) then f (n) else 0; y = f (1)").message.startswith("calls of `f`")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("y = array [0..1e12] (i => i)", "longer than the limit"),
        ("y = Repeat (1e9, 0)", "longer than the limit"),
        ("s[i:0..60] = if i == 0 then 'a' else s[i - 1] + s[i - 1]; y = s[60]", "string is longer"),
        ("f(s) = if Length (s) > 0 then f (Replace (s, 'a', 'aaaa')) else 0; y = f ('a')", "string is longer"),
        ("y = Input {(1e9 : 1e9)}", "more than the limit"),
        ("x = Input {1e8}; y = Times (x, x)", "more than the limit"),
        ("y = Input {Repeat (33, 1)}", "1 to 32 dimensions"),
        ("y = Splice (Input {1}, axis=1e9)", "from 1 to 32"),
        ("y = RowRepeat (Input {1}, 1e9)", "from 1 to"),
    ],
)
def test_sizes(fault, text, says):
    assert says in fault(text).message


@pytest.mark.parametrize(
    ("limit", "text", "says"),
    [
        ("EVALUATION_STEPS", "f(n) = if n < 2 then 1 else f (n - 1) + f (n - 2); y = f (99)", "takes more than"),
        ("EVALUATION_STEPS", f"t = '{' ' * 9999}1'; y = Splice (array [1..9] (i => ConstantFromString (t)))", "steps"),
        ("PENDING_EVALUATIONS", "h[i:0..99999] = h[i - 1]; y = h[99999]", "more deeply than"),
        ("NODES", "f() = PastValue (0, f ()); y = f ()", "more nodes than"),
        ("ARRAY_LENGTH", "a = (1 : a); y = Input {a}", "flattened"),
        ("SOURCE_CHARACTERS", "y = 1" + " " * 2000, "text is over"),
    ],
    ids=lambda value: value[:20],
)
def test_work(fault, monkeypatch, limit, text, says):
    monkeypatch.setattr(limits, limit, 2000)
    message = fault(text).message
    assert says in message and re.search(r"limit of 2,\d00", message)  # each node earns further steps


@pytest.mark.parametrize("body", ["unknown", "Input {2} + Input {3}"])
def test_errors_are_limited(faults, body):
    assert len(faults("\n".join(f"y{i} = {body}" for i in range(200)))) == limits.ERRORS


def test_warnings_are_limited_and_counted():
    sums = "".join(f"y{i} = x + w\n" for i in range(150))
    warnings = parse_network("x = Input {1}; w = Input {1, dynamicAxis='t'}\n" + sums).warnings
    assert len(warnings) == limits.WARNINGS and "150 in all" in warnings[-1].notes[-1]


def test_a_message_that_quotes_a_long_name_is_cut(fault):
    text = render(fault("y = " + "a" * 9000 + "z"))
    assert len(text) < limits.MESSAGE_CHARACTERS + 400 and "a ... a" in text and "az`" in text


def test_the_limit_on_waiting_values_allows_a_chain_of_50_000_nodes(monkeypatch):
    """At a hundredth of the scale."""
    monkeypatch.setattr(limits, "PENDING_EVALUATIONS", limits.PENDING_EVALUATIONS // 100)
    assert len(parse_network("h[i:0..500] = if i == 0 then Input {3} else Tanh (h[i - 1]); y = h[500]").nodes) == 501
