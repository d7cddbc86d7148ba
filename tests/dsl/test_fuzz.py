"""Any text gives a well-formed network or an `Error`."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.ops import OPS
from brainc.dsl.reader import parse_networks

from .fuzzing import FUNCTIONS, MAKERS, bare_node, library_call, nested

SEEDED = settings(max_examples=50, derandomize=True, deadline=None, database=None)


def check(text):
    """Whether the text is accepted."""
    try:
        findings = parse_networks(text)
    except Error as fault:
        assert fault.diagnostics and all(found.span.file == "<text>" for found in fault.diagnostics)
        assert str(fault).replace("\n", "").isprintable()
        return False
    assert str(Error(*findings.warnings)).replace("\n", "").isprintable()
    nodes = findings.first.nodes if findings.first else []
    position = {node: i for i, node in enumerate(nodes)}
    assert len({node.name for node in nodes}) == len(position)
    for node in nodes:
        assert node.type.shape and min(node.type.shape) >= 1 and json.dumps(node.attrs)
        assert node.op.late or all(position[operand] < position[node] for operand in node.inputs)
    return True


@SEEDED
@given(st.text())
def test_any_characters(text):
    for start in ("", "y = ", "command = a\na = "):
        check(start + text)


@pytest.mark.parametrize("name", MAKERS)
@SEEDED
@given(rng=st.randoms(use_true_random=True))
def test_random_texts(name, rng):
    check(MAKERS[name](rng))


def test_every_function_and_operation_with_random_arguments():
    rng = Random(0)
    texts = [*(library_call(rng, name) for name in FUNCTIONS), *(bare_node(rng, name) for name in OPS)]
    assert 0.15 < sum(map(check, texts)) / len(texts) < 0.85  # both outcomes are well represented


def test_some_nested_expressions_are_well_typed():
    assert 5 < sum(check(nested(Random(seed))) for seed in range(60)) < 55
