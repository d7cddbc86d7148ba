"""Networks as values: loading, editing and cloning."""

import math
from functools import partial

import numpy as np
import pytest

from brainc.dsl.diagnostics.errors import Error, Span
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.evaluate.assembly import assemble_expression
from brainc.dsl.evaluate.base import no_loader
from brainc.dsl.evaluate.building import build
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.evaluate.models import MissingModel
from brainc.dsl.reader import parse_network
from brainc.dsl.syntax.parser import parse

SAVED = """
    t = DynamicAxis (); x = Input {3, dynamicAxis=t}
    h = DenseLayer {4, activation=Tanh} (x); z = LinearLayer {2} (h); loss = ReduceSum (z)
    criterionNodes = loss; outputNodes = (z : loss)"""
INNER = "m = new ComputationNetwork { x = Input {3}; W = Parameter {3, 0}; h = W * x; z = Tanh (h) + 1 }\n"
CLONE = "x = Input {3}; u = Input {3}; W = Parameter {3, 3}; h = Tanh (W * x + PastValue (0, h)); "


def network(expression, loader=no_loader):
    source = Source("net.bs", f"it = {expression}")
    evaluator = Evaluator(Place(source, 0, 1), {"deviceId": -1.0}, loader)
    return build(evaluator, partial(assemble_expression, evaluator, parse(source)[0].value), Span("net.bs"))


def described(net):
    groups = {group: [node.name for node in nodes] for group, nodes in net.groups.items()}
    return {node.name: (node.op.name, node.type, [x.name for x in node.inputs]) for node in net.nodes}, groups


def test_a_record_after_new_is_the_same_network():
    assert described(network(f"new ComputationNetwork {{ {SAVED} }}")) == described(parse_network(SAVED))


def test_outer_names_are_visible_and_can_be_shadowed():
    assert network("new ComputationNetwork { x = Input {1 - deviceId} }").find("x").type.shape == (2,)
    assert network("new ComputationNetwork { x = Input {deviceId}; deviceId = 5 }").find("x").type.shape == (5,)


def test_an_expression_must_yield_a_network():
    with pytest.raises(Error, match="a network is needed here, not a record"):
        network("{ x = Input {3} }")


def test_a_loaded_network_is_the_saved_one():
    assert described(network("BS.Network.Load ('m')", lambda _: parse_network(SAVED))) == described(
        parse_network(SAVED)
    )


def test_a_network_builds_on_a_loaded_one_and_leaves_it_alone():
    saved = parse_network(SAVED)
    before = described(saved)
    text = """new ComputationNetwork {
        old = BS.Network.Load ('m'); first = old.h_arrayOfFunctions_0__W; kept = old.loss
        z = Parameter {5, old.h.dim} * old.h + old.z_b.dim }"""
    net = network(text, lambda _: saved)
    assert [net.find(name).type.shape for name in ("z", "_z", "first")] == [(5,), (2,), (4, 3)]
    assert net.find("z").type.axis.name == "t"
    assert described(net)[1] == before[1] | {"criterion": ["kept"], "output": ["kept", "_z"]}
    assert described(saved) == before


def test_a_missing_model_is_told_apart(tmp_path):
    with pytest.raises(MissingModel, match="does not exist") as caught:
        parse_network(f"\nm = BS.Network.Load ('{tmp_path / 'm'}'); y = m.z")
    assert (caught.value.path, caught.value.diagnostics[0].span.line) == (str(tmp_path / "m"), 2)


def test_a_missing_model_does_not_hide_an_earlier_error(tmp_path):
    with pytest.raises(Error, match="unknown name `oops`") as caught:
        parse_network(f"a = oops; m = BS.Network.Load ('{tmp_path / 'm'}')")
    assert not isinstance(caught.value, MissingModel)


def test_a_file_that_is_no_model_is_refused_at_the_call(tmp_path):
    (tmp_path / "m").write_text("something")
    with pytest.raises(Error) as caught:
        parse_network(f"\nm = BS.Network.Load ('{tmp_path / 'm'}'); y = m.z")
    assert not isinstance(caught.value, MissingModel)
    assert [found.span.line for found in caught.value.diagnostics] == [2]


@pytest.mark.parametrize(
    ("edits", "reference"),
    [
        ("None", lambda x, w: np.tanh(x @ w.T) + 1),
        ("BS.Network.Editing.ReplaceLinksToNode (m.h, m.x)", lambda x, w: np.tanh(x) + 1),
        ("BS.Network.Editing.ReplaceLinksToNamedNode ('h', -m.x)", lambda x, w: np.tanh(-x) + 1),
        ("BS.Network.Editing.ReplaceLinksToNode (m.x, 2 * Exp (m.x))", lambda x, w: np.tanh(2 * np.exp(x) @ w.T) + 1),
        ("BS.Network.Editing.ReplaceLinksToNode (m.z, -m.z)", lambda x, w: -np.tanh(x @ w.T) - 1),
        ("n => if n.operation == 'Tanh' then Exp (n.inputs[0]) else n", lambda x, w: np.exp(x @ w.T) + 1),
        ("R (m.h, Abs (m.x)) : R (m.h, m.x) : R (m.x, m.x - 3)", lambda x, w: np.tanh(np.abs(x - 3)) + 1),
    ],
)
def test_edit(run, same, draw, edits, reference):
    x = draw((2, 1), 3)
    text = f"R = BS.Network.Editing.ReplaceLinksToNode; e = BS.Network.Edit (m, {edits}, None); y = e.z"
    got = run(INNER + text, x=x)
    same(got.y, [reference(s, got.p.get("W")) for s in x])


def test_an_edit_leaves_the_original_and_shares_its_parameters(run, same, draw):
    x = draw((2, 1), 3)
    text = "e = BS.Network.Edit (m, BS.Network.Editing.ReplaceLinksToNode (m.x, -m.x), None); y = e.z - m.z"
    got = run(INNER + text, x=x)
    assert got.learned == {"W"}
    same(got.y, [-2 * np.tanh(s @ got.p["W"].T) for s in x])


def test_an_edited_network_keeps_its_groups_and_gains_roots():
    text = """{ m = BS.Network.Load ('m'); more = Exp (m.z, tag='output')
                e = BS.Network.Edit (m, BS.Network.Editing.ReplaceLinksToNode (m.h, -m.h), more) }.e"""
    net = network(text, lambda _: parse_network(SAVED))
    assert described(net)[1]["output"] == ["z", "loss", "network.more"]
    assert net.find("more").inputs == [net.find("z")]
    assert net.find("z.PlusArgs[0]").inputs[1].op.name == "Negate"


@pytest.mark.parametrize(
    ("parameters", "learned", "weights"),
    [("learnable", {"W", "y.W"}, "y.W"), ("constant", {"W"}, "y.W"), ("shared", {"W"}, "W")],
)
def test_clone_of_a_recurrence(run, same, draw, parameters, learned, weights):
    u = draw((2,), 3)
    got = run(CLONE + f"y = BS.Network.CloneFunction (x, h, parameters='{parameters}') (u)", u=u)
    first = np.tanh(got.p[weights] @ u[0][0] + 0.1)
    assert got.learned == learned
    same(got.y, [[first, np.tanh(got.p[weights] @ u[0][1] + first)]])


def test_a_clone_starts_with_the_originals_values(run, draw):
    got = run(CLONE + "y = BS.Network.CloneFunction (x, h) (u)", fresh=True, u=draw((2,), 3))
    assert got.p["W"].tolist() == got.p["y.W"].tolist()


def test_a_clone_takes_several_inputs_and_gives_a_record(run, same):
    text = """a = Input {1}; b = Input {1}; d = a - b
              f = BS.Network.CloneFunction ((a : b), { diff = d; twice = 2 * d })
              r = f (b, 10 * a); y = Splice (r.diff : r.twice : d)"""
    same(run(text, a=[[[1]]], b=[[[3]]]).y, [[-7, -14, -2]])


def test_a_constant_clone_freezes_batch_normalization():
    text = """x = Input {3}; z = BatchNormalizationLayer {} (x)
              y = BS.Network.CloneFunction (x, z, parameters='constant') (x)"""
    net = parse_network(text)
    constants = [[net.find(x).attrs[f"{kind}TimeConstant"] for kind in ("normalization", "blend")] for x in "zy"]
    assert (constants, net.learnable_count) == ([[5000, 0], [math.inf, math.inf]], 6)


def test_a_parameter_that_nothing_reads_is_not_counted_for_training():
    text = "x = Input {3}; spare = Parameter {5, 5}; loss = ReduceSum (Parameter {2, 3} * x)"
    assert [parse_network(text + more).learnable_count for more in ("", "; criterionNodes = loss")] == [31, 6]
