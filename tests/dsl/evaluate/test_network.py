"""From a record to a network: names, groups, order and parameters."""

import json

import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.reader import parse_network, read_network

X = "x = Input {3}\n"
P = "ParameterTensor {3}"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"y = x + {P}", "y.PlusArgs[1]"),
        (f"y = {P} >= x", "y.GTArgs[0]"),
        (f"y = x / {P}", "y.DivArgs[1]"),
        (f"y = Tanh ({P})", "y.z"),
        (f"y = Sigmoid (-{P})", "y._._negate"),
        (f"y = !{P}", "y._not"),
        (f"y = if x then {P} else 0", "y.then"),
        (f"y = if true then x + {P} else 0", "y.PlusArgs[1]"),
        (f"Layer() = {{ W = {P}; apply(v) = W + v }}.apply; y = Layer () (x)", "y.W"),
        (f"model = {{ layers[i:0..2] = {{ W = {P} }} }}; y = x + model.layers[2].W", "model.layers[2].W"),
        (f"y = Splice (x : {P})", "y._[1]"),
        (f"y = Exp ((x : {P})[1])", "y._._vector[1]"),
        (f"f(v) = v + {P}; y = (f >> Tanh) (x)", "y.arg.PlusArgs[1]"),
        (f"f(v, W={P}) = v + W; y = f (x)", "f.W"),
        (f"y = new ComputationNode {{ operation = 'Plus'; inputs = (x : {P}) }}", "inputs[1]"),
    ],
)
def test_a_node_is_named_by_the_path_to_it(text, name):
    assert [node.name for node in parse_network(X + text).nodes if node.attrs.get("init") == "uniform"] == [name]


def test_a_literal_yields_its_name():
    network = parse_network(X + "y = x + 1; _z = x + 2; z = x + 3")
    assert {name: node.attrs["value"] for name, node in network.by_name.items() if node.attrs} == {
        "_y": 1,
        "__z": 2,
        "___z": 3,
    }


def test_the_last_alias_names_a_node_and_the_others_still_find_it():
    network = parse_network(X + "c = a; a = x + 1; b = a")
    assert list(network.by_name) == ["x", "_a", "c"]
    assert network.find("a") is network.find("b") is network.by_name["c"]


def test_find_suggests():
    with pytest.raises(Error, match="did you mean `words`"):
        parse_network("words = Input {1}").find("wrods")


def test_only_top_level_nodes_are_roots():
    network = parse_network(
        X + "t = DynamicAxis (); r = { y = Tanh (x, tag='output'); z = unknown }; a = (x : unknown)"
    )
    assert list(network.by_name) == ["x"]


def test_groups_come_from_members_and_tags():
    network = parse_network(
        X + "l = Input {3, tag='label'}; a = Tanh (x, tag='criteria'); b = Exp (x, tag='eval')\n"
        "c = Pass (x, tag='output'); outputNodes = (b : (a : b)); criterionNodes = (a)"
    )
    assert {group: [node.name for node in nodes] for group, nodes in network.groups.items()} == {
        "feature": ["x"],
        "label": ["l"],
        "criterion": ["a"],
        "evaluation": ["b"],
        "output": ["b", "a", "c"],
    }


def test_a_misspelt_group_draws_a_warning():
    (warning,) = parse_network(X + "outputNode = (Tanh (x))").warnings
    assert (warning.severity, warning.help) == ("warning", "did you mean `outputNodes`?")


def test_inputs_come_first_except_into_the_delay_of_a_cycle():
    network = parse_network(X + "a = PastValue (0, Tanh (h)); h = Tanh (x + p); p = PastValue (0, g); g = Exp (h)")
    position = {node: i for i, node in enumerate(network.nodes)}
    late = [(x.name, node.name) for node in network.nodes for x in node.inputs if position[x] >= position[node]]
    assert late == [("g", "p")]


def test_a_node_keeps_the_users_place_and_its_calls():
    node = parse_network(X + "f(v) = BS.Loop.Count (v)\ny = f (x)", "net.bs").find("y")
    assert (node.span.file, node.span.line, node.span.column) == ("net.bs", 2, 8)
    assert [call.function for call in node.calls] == ["ReduceSum", "Count", "f"]


def test_a_node_of_the_library_has_the_place_of_its_first_use():
    span = parse_network(X + "y = x + BS.Constants.One", "net.bs").find("BS.Constants.One").span
    assert (span.file, span.line, span.column) == ("net.bs", 2, 9)


@pytest.mark.parametrize(
    ("arguments", "shape", "attrs"),
    [
        ("3", (3,), {"init": "uniform", "seed": 1, "learningRateMultiplier": 1, "literal": False}),
        (
            "3, init='heNormal', randomSeed=7, initValueScale=2",
            (3,),
            {"init": "heNormal", "seed": 7, "initValueScale": 2},
        ),
        ("(2:2:1:1), init='bilinear', initFilterRank=2", (2, 2, 1, 1), {"init": "bilinear", "initFilterRank": 2}),
        ("3, initValue=4", (3,), {"init": "fixedValue", "value": 4}),
        ("3, init='zero'", (3,), {"init": "fixedValue", "value": 0}),
        ("3, init='fixedValue', value=5", (3,), {"init": "fixedValue", "value": 5}),
        ("0, initFromLiteral='1 2 3\n 4 5 6\n'", (2, 3), {"init": "values", "values": [1, 4, 2, 5, 3, 6]}),
        ("0, initFromLiteral='1\n2'", (2,), {"values": [1, 2]}),
        ("(1:2:0), init='fromLiteral', initFromLiteral='1 2 3 4'", (1, 2, 2), {"values": [1, 2, 3, 4]}),
    ],
)
def test_initial_values(arguments, shape, attrs):
    node = parse_network(f"W = ParameterTensor {{{arguments}}}").find("W")
    assert node.type.shape == shape
    assert attrs.items() <= json.loads(json.dumps(node.attrs)).items()


def test_a_matrix_file_is_found_beside_the_network(tmp_path):
    (tmp_path / "w.txt").write_bytes(b"\xef\xbb\xbf1 2\r\n3\t4\r\n\r\n")
    (tmp_path / "net.bs").write_text("W = Parameter {0, 0, initFromFilePath='w.txt'}")
    assert read_network(tmp_path / "net.bs").find("W").attrs["values"] == [1, 3, 2, 4]


def test_seeds_count_from_one_in_each_network_in_the_order_of_evaluation():
    for _ in range(2):
        network = parse_network(f"c = {P}; b = Constant (1); a = {P}")
        assert [network.find(name).attrs["seed"] for name in "ac"] == [1, 2]
        assert network.learnable_count == 6
