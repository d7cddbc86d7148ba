"""Any text gives a well-formed network or an `Error`."""

import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from brainc.dsl import stdlib, syntax
from brainc.dsl.diagnostics import Error
from brainc.dsl.parser import parse
from brainc.dsl.reader import parse_network

SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PRELUDE = """x = Input {3}; c = Input {1}; m = Input {(3:3), dynamicAxis='t'}; s = Input {3, sparse=true}
W = Parameter {3, 0}; V = Parameter {3, 3}; b = ParameterTensor {0}; keep = W * x + b
"""
NODES = ["x", "x", "c", "m", "s", "W", "V", "b", "1", "PastValue (0, y)", "FutureValue (3, z)"]
NUMBERS = ["0", "1", "1", "2", "3", "-1", "(0:3)", "(3:1)"]
ODD = ["0.5", "1e999", "(0/0)", "''", "'all'", "'sequence'", "true", "None", "{a=1}", "Tanh", "y", "DynamicAxis ()"]
NUMERIC = ("dims", "axis", "Axis", "Index", "num", "N", "Rank", "Offset", "Step", "Dim", "Shape")
FUNCTIONS = {
    name: definition.value
    for name, place in stdlib.definitions().items()
    for definition in parse(*place)
    if isinstance(definition.value, syntax.Lambda) and name not in ("Print", "Fac")
}


def expression(rng, depth, role=""):
    if rng.random() < 0.03:
        return rng.choice(ODD + NUMBERS + NODES)
    if any(word in role for word in NUMERIC):
        return rng.choice(NUMBERS)
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(NODES)
    if rng.random() < 0.4:
        operator = rng.choice([*syntax.BINDING, *["+", "*", ".*"] * 12])
        return f"({expression(rng, depth - 1)} {operator} {expression(rng, depth - 1)})"
    name = rng.choice(list(FUNCTIONS))
    arguments = [expression(rng, depth - 1, parameter) for parameter in FUNCTIONS[name].required]
    options = [option.name for option in FUNCTIONS[name].optional if option.name != "tag" and rng.random() < 0.3]
    return f"{name} ({', '.join(arguments + [f'{option}={expression(rng, 0, option)}' for option in options])})"


def program(seed):
    rng = random.Random(seed)
    return f"{PRELUDE}y = x + {expression(rng, 3)}\nz = {expression(rng, 2)}"


def check(text):
    try:
        network = parse_network(text)
    except Error as fault:
        assert fault.diagnostics and all(found.span.file == "<text>" for found in fault.diagnostics)
        assert str(fault).replace("\n", "").isprintable()
        return False
    position = {node: i for i, node in enumerate(network.nodes)}
    assert len(network.by_name) == len(position)
    for node in network.nodes:
        assert node.type.shape and min(node.type.shape) >= 1 and json.dumps(node.attrs)
        assert node.op.late or all(position[operand] < position[node] for operand in node.inputs)
    return True


@SEEDED
@given(st.text())
def test_any_characters(text):
    check(text)
    check("y = " + text)


@SEEDED
@given(st.integers(0, 2**32), st.integers(0, 120), st.integers(0, 4), st.text("()[]{}|:;,.=>'-1x ", max_size=2))
def test_damaged_programs(seed, start, length, insertion):
    text, start = program(seed), len(PRELUDE) + start
    check(text[:start] + insertion + text[start + length :])


def test_random_programs():
    assert 30 < sum(check(program(seed)) for seed in range(400)) < 370  # both outcomes are well represented
