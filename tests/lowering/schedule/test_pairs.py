"""The passes that reductions over pairs are scheduled as."""

import pytest
from support import plan

from brainc.cli.compile import _graph_of
from brainc.driver.selection import Selection
from brainc.dsl.reader import parse_network
from brainc.lowering.ir.graph import DType, in_order
from brainc.lowering.ir.primitives import is_on_pairs
from brainc.lowering.ir.text import show
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import schedule
from brainc.lowering.schedule.steps import pair_walk
from brainc.lowering.schedule.target import cpu_target

ATTENTION = """q = Input {(64:8)}; k = Input {(64:8)}; v = Input {(64:8)}
Seen (x) = Across (x, q, causal=true)
Sum (x) = ReduceSum (x, axis='across')
Scores (a, b) = ReduceSum (a .* Seen (b), axis=1) * 0.125
s = Scores (q, k); e = Exp (s - ReduceMax (s, axis='across'))
"""
SOFTMAXES = (
    "Sum (Softmax (s, axis='across') .* Seen (v))",
    "Sum (Seen (v) .* Exp (LogSoftmax (s, axis='across')))",
    "Sum (Exp (s - ReduceLogSum (s, axis='across')) .* Seen (v))",
    "Sum (Exp (Scores (q, k) - ReduceLogSum (Scores (q, k), axis='across')) .* Seen (v))",
    "Sum (e / Sum (e) .* Seen (v))",
    "Sum (e .* Reciprocal (Sum (e)) .* Seen (v))",
    "Sum (e .* Seen (v)) / Sum (e)",
)


def passes(made):
    return [pair_walk(step) for step in made.steps if step.group.form is Form.PAIRS]


def plan_for_cpu(text):
    network = parse_network(text)
    selection = Selection(network, {"y": network.find("y")}, DType.FLOAT, network.find("y"))
    target = cpu_target(32, 16)
    return schedule(_graph_of(selection.graphs(selection.declared_feeds()), target), target=target)


@pytest.mark.parametrize("y", SOFTMAXES)
def test_attention_is_one_launch_however_its_softmax_is_written(y):
    made = plan(f"{ATTENTION}y = {y}", precision="half")
    (walk,) = passes(made)
    assert len(made.steps) == 1 and walk.is_tiled and walk.heads == 8
    assert (len(walk.dots), len(walk.peaks)) == (1, 2)


@pytest.mark.parametrize("y", SOFTMAXES[::2])
def test_its_gradient_takes_three_more_launches_and_stores_no_pairs(y):
    made = plan(f"{ATTENTION}y = {y}", "y")
    assert [walk.sides for walk in passes(made)] == [{"query"}, {"query"}, {"key"}] and len(made.steps) <= 4
    assert not any(map(is_on_pairs, in_order(made.outputs.values())))


def test_a_cpu_finds_all_three_gradients_in_one_pass():
    _, backward = passes(plan_for_cpu(f"{ATTENTION}y = {SOFTMAXES[0]}"))
    assert (backward.sides, len(backward.dots), len(backward.reductions)) == ({"query", "key"}, 2, 3)


def test_what_needs_one_side_is_computed_before_the_pass():
    text = "x = Input {8}; y = ReduceSum (Sigmoid (x .* Tanh (ParameterTensor {(8:8)} * Across (x, x))), axis='across')"
    lines = show(plan(text).outputs).splitlines()
    on_pairs = [line.split(" = ")[1].split("(")[0] for line in lines if " on Across(*, *) = " in line]
    assert sorted(on_pairs) == ["Paired['key']", "Paired['query']", "Pairs", "mul", "sigmoid"]


def test_a_result_that_is_used_on_the_pairs_again_takes_a_second_pass():
    text = """x = Input {8}; d = Across (x, x) - ReduceMin (Across (x, x), axis='across')
        y = ReduceMax (d .* d, axis='across')"""
    assert [[y.op.reduction for y in walk.reductions] for walk in passes(plan(text))] == [["min"], ["max"]]


def test_the_gradient_of_large_weights_is_not_stored_for_each_query():
    made = plan_for_cpu(
        "x = Input {64}; y = ReduceSum (Tanh (ParameterTensor {(64:64)} * (x .* Across (x, x))), axis='across')"
    )
    assert max(y.type.size for step in made.steps for y in step.writes if y.axis and y.axis.name == "*") == 64


def test_two_axes_that_meet_suggest_across():
    (warning,) = parse_network("other = DynamicAxis (); a = Input {1}; y = a + Input {1, dynamicAxis=other}").warnings
    assert "Across (b, a)" in warning.help
