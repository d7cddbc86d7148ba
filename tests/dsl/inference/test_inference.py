"""Inferred dimensions, cycles and dynamic axes."""

import pytest

from brainc.dsl.network.types import DEFAULT_AXIS, PER_SEQUENCE, NamedAxis, Type
from brainc.dsl.reader import parse_network

PRELUDE = """x = Input {3}; c = Input {1}; im = Input {(4:3:2)}; t = DynamicAxis (); other = Input {3, dynamicAxis=t}
P(dims) = ParameterTensor {dims}; Gather = BS.Sequences.Gather; Scatter = BS.Sequences.Scatter; Last = BS.Sequences.Last
"""


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("W = P (5:0); y = W * im", {"W": (5, 4), "y": (5, 3, 2)}),
        ("W = P (5:0); y = Times (W, im, inferInputRankToMap=0)", {"W": (5, 4, 3, 2), "y": (5,)}),
        ("W = P (5:0); y = Times (W, im, inferInputRankToMap=1)", {"W": (5, 4, 3), "y": (5, 2)}),
        ("W = P (0); y = Transpose (x) * W", {"W": (3,), "y": (1,)}),
        ("b = P (0); y = im + b", {"b": (4, 3, 2)}),
        ("b = P (1:0); y = b .* im", {"b": (1, 3, 2)}),
        ("b = P (0:1); y = x + b", {"b": (3, 1), "y": (3, 1)}),
        ("a = Transpose (W) * y; r = 2 .* W; W = P (5:0); y = W * x", {"a": (3,), "r": (5, 3)}),
        ("s = P (0); y = PastValue (0, x, initialState=s)", {"s": (3,)}),
        # Old-style matrices
        ("W = P (2:4); y = W * Input {(2:2:1)}", {"W": (2, 2, 2, 1), "y": (2,)}),
        ("W = P (5:12); y = W * im", {"W": (5, 4, 3), "y": (5, 2)}),
        ("W = P (5:24); y = W * im; z = W * Input {24}", {"W": (5, 24), "y": (5,), "z": (5,)}),
        ("y = Tanh (P (5:24)) * im", {"y": (5,)}),
        # Cycles
        ("h = x + PastValue (0, h)", {"h": (3,)}),
        ("H = P (5:0); W = P (5:0); b = P (0); h = b + H * PastValue (0, h) + W * x", {"H": (5, 5), "b": (5,)}),
        ("W = P (4:0); h = Tanh (W * Splice (x : PastValue (0, h)))", {"W": (4, 7), "h": (4,)}),
        ("H = P (3:0); h = x + H * (1 - PastValue (0, h))", {"H": (3, 3)}),
        ("h = Splice (c : Slice (0, 4, PastValue (5, h)))", {"h": (5,)}),
        ("h = x + PastValue (3, h) + Constant (1)", {"h": (3, 1)}),
        ("a = Transpose (W); h = x + W * PastValue (0, h); W = P (3:0)", {"a": (3, 3)}),
        ("h = x + Transpose (W) * PastValue (0, h); W = P (3:0); z = W * x", {"h": (3,)}),
    ],
)
def test_shapes(text, shapes):
    network = parse_network(PRELUDE + text)
    assert {name: network.find(name).type.shape for name in shapes} == shapes
    assert not network.warnings


def test_an_old_matrix_contracts_several_axes():
    assert parse_network(PRELUDE + "y = Tanh (P (5:12)) * im").find("y").attrs == {"outputRank": 1, "contracted": 2}


def test_a_cycle_is_closed_and_lies_on_its_inputs_axis():
    network = parse_network(PRELUDE + "p = PastValue (0, h, initialState=Last (x)); h = Tanh (p + 1) + other")
    assert network.find("p").inputs[0] is network.find("h")
    assert network.find("p").type == Type((3,), NamedAxis("t"))


def test_the_input_of_a_delay_decides_its_shape():
    network = parse_network(PRELUDE + "y = PastValue (7, x)")
    assert network.find("y").type.shape == (3,)
    assert "declared as [7], but delays [3]" in network.warnings[0].message


@pytest.mark.parametrize(
    ("expression", "axis", "warns"),
    [
        ("P (3) + 1", None, False),
        ("P (3) + Last (x)", PER_SEQUENCE, False),
        ("Last (x) + other", NamedAxis("t"), False),
        ("Input {3, dynamicAxis='t'} + other", NamedAxis("t"), False),
        ("x + other", DEFAULT_AXIS, True),
        ("Splice (Last (x) : other : x)", NamedAxis("t"), True),
        ("x + ReconcileDynamicAxis (other, x)", DEFAULT_AXIS, False),
        ("Gather (c, x) + Gather (c, 2 * x)", NamedAxis("Where(c)"), False),
        ("Gather (c > 0, x) + Gather (Greater (c, 0), x)", NamedAxis("Where(c > 0)"), False),
        ("Gather (c > 0, x) + Gather (c > 1, x)", NamedAxis("Where(c > 0)"), True),
        ("Last (Gather (BS.Loop.IsLast (x), x) + Gather (BS.Loop.IsLast (x), x))", PER_SEQUENCE, False),
        ("Scatter (c > 0, Gather (c > 0, x))", DEFAULT_AXIS, False),
        ("Scatter (c, Last (x))", DEFAULT_AXIS, False),
        ("Scatter (c, x)", DEFAULT_AXIS, True),
        ("Gather (c, other)", NamedAxis("Where(c)"), True),
        ("GatherPacked (PackedIndex (x, Where (c)), other)", NamedAxis("Where(c)"), True),
        ("Slice (1, 0, x, axis=-1) + Slice (1, 0, c, axis=-1)", NamedAxis("x[1:]"), False),
        ("Slice (1, 0, x, axis=-1) + Slice (0, -1, x, axis=-1)", NamedAxis("x[1:]"), True),
        ("PastValue (0, x, initialState=other)", DEFAULT_AXIS, False),
    ],
)
def test_axes(expression, axis, warns):
    network = parse_network(f"{PRELUDE} y = {expression}")
    assert network.find("y").type.axis == axis
    assert len(network.warnings) == warns


def test_conditions_that_only_look_alike_give_axes_with_different_names():
    network = parse_network(PRELUDE + "f(W) = Where (Tanh (Tanh (c + W))); a = f (P (1)); b = f (P (1))")
    assert network.find("b").type.axis.name == network.find("a").type.axis.name + "#2"


def test_the_warning_names_both_operands_and_the_gather():
    (warning,) = parse_network(PRELUDE + "k = Gather (c, x)\nu = Tanh (k)\ny = u + x").warnings
    assert (warning.severity, warning.span.line) == ("warning", 5)
    assert "`u` and `x`" in warning.message
    assert [label.span.line for label in warning.labels] == [4, 1, 3]
