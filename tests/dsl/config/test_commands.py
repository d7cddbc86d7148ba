"""Each command's network, in both forms of a config."""

import os

import pytest

from brainc.dsl.config.outer import OuterConfig
from brainc.dsl.config.survey import survey as survey_config
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Source
from brainc.dsl.reader import parse_network, read_config, read_network, read_networks

BODY = "x = Input {2}; W = ParameterTensor {($n$:2)}; y = W * x"
TRAIN = f"n = 3\ntrain = {{ BrainScriptNetworkBuilder = {{ {BODY} }} }}\n"
SCRIPT = """
n = 3
precision = 'double'
actions = new TrainAction {
    modelPath = 'out/' + 'm'
    createNetwork () = new ComputationNetwork { x = Input {2}; y = ParameterTensor {(n:2)} * x; outputNodes = (y) }
    optimizer = new SGDOptimizer { maxEpochs = 2 * n; momentumPerMB = 0:0.9; useNAG = true }
    reader = new DataReaderPlugin { file = 'd.ctf'; input = { x = { dim = 2; format = 'dense' } } }
}
"""


def counts(findings):
    return {entry.name: entry.network and entry.network.learnable_count for entry in findings.entries}


@pytest.mark.parametrize(
    "builder",
    [
        f"BrainScriptNetworkBuilder = {{ {BODY} }}",
        f"brainscriptnetworkbuilder [ {BODY} ]",
        f"ExperimentalNetworkBuilder = [ {BODY} ]",
        f"BrainScriptNetworkBuilder = (if $n$ > 0 then new ComputationNetwork {{ {BODY} }} else 0)",
    ],
)
@pytest.mark.parametrize("layout", ["train = {{ {} }}", "{}; train = {{ action = train }}", "{}"])
def test_a_builder_is_found_in_its_command_or_around_it(survey, builder, layout):
    findings = survey("n = 3\n" + layout.format(builder))
    assert findings.first.find("y").type.shape == (3,)
    assert not findings.warnings


def test_arguments_change_variables_and_members(survey):
    assert counts(survey(TRAIN, "N=5")) == {"train": 10}
    assert counts(survey(TRAIN, "train=[BrainScriptNetworkBuilder=[W=ParameterTensor{(7:2)}]]")) == {"train": 14}


def test_the_network_sees_the_device_the_trace_level_and_the_precision(survey):
    body = "x = Input {(deviceId + 2 : traceLevel + 1 : Length (precision))}"
    text = "command = a:b; a = { action = train }; b = { deviceId = 1; traceLevel = 4 }\n"
    text += f"BrainScriptNetworkBuilder = {{ {body} }}"
    shapes = [entry.network.find("x").type.shape for entry in survey(text, "precision=double").entries]
    assert shapes == [(1, 1, 6), (3, 5, 6)]


def test_a_missing_model_is_passed_over_with_a_note(survey):
    text = TRAIN + "command = test:train:again; modelPath = out/m; test = { action = eval }\n"
    text += 'again = { BrainScriptNetworkBuilder = (BS.Network.Load ("$modelPath$.0")) }; spare = { action = plot }'
    findings = survey(text)
    assert counts(findings) == {"test": None, "train": 6, "again": None}
    assert [note.message for note in findings.notes] == [
        "`test` is passed over: its model `out/m` is not there yet",
        "`again` is passed over: its model `out/m.0` is not there yet",
        "not in `command`, and so not checked: spare",
    ]
    assert read_network("a.cntk").learnable_count == 6


def test_a_model_that_is_there_is_loaded():
    asked = []

    def loader(path):
        asked.append(path)
        return parse_network(BODY.replace("$n$", "4"))

    text = r"command = test; test = { action = test; modelPath = out\m }"
    assert counts(survey_config(OuterConfig(Source("a", text), [], loader))) == {"test": 8}
    assert asked == ["out/m"]


def test_outputs_fall_back_on_the_criteria(survey):
    body = "x = Input {2}; c = ReduceSum (x); e = -c; criterionNodes = (c); evaluationNodes = (e)"
    text = f"command = train:w; BrainScriptNetworkBuilder = {{ {body} }}; train = {{ action = train }}\n"
    findings = survey(text + "w = { action = write; outputNodeNames = x:z }")
    assert [[node.name for node in entry.network.groups["output"]] for entry in findings.entries] == [["c", "e"], ["x"]]
    assert [w.message for w in findings.warnings] == ["the network has no node `z`, so `outputNodeNames` leaves it out"]


def test_the_first_network_is_read_whatever_follows_it(write):
    write("a.cntk", TRAIN + "command = train:edit; edit = { action = edit; editPath = a.mel }")
    assert read_network("a.cntk").learnable_count == 6


def test_includes_and_matrices_are_found_from_anywhere(write, tmp_path):
    write("configs/layers.bs", "Layer (x) = ParameterTensor {(0:0), initFromFilePath='w.txt'} * x")
    write("configs/w.txt", "1 2\n3 4\n5 6")
    write("data/w.txt", "1 2")
    write(
        "configs/a.cntk", 'BrainScriptNetworkBuilder = {\ninclude "$dir$\\layers.bs"\ny = Layer (Input {2}) }; dir = .'
    )
    assert read_network("configs/a.cntk").learnable_count == 6
    assert read_networks("configs/a.cntk", ["currentDirectory=data"]).first.learnable_count == 2
    assert os.path.samefile(".", tmp_path)


@pytest.mark.parametrize("name", ["a.bs", "a.cntk", "a"])
@pytest.mark.parametrize(
    ("text", "is_config"),
    [
        (TRAIN, True),
        (SCRIPT, True),
        ("command = Input {2}\naction = command\n# BrainScriptNetworkBuilder = {", False),
        ("x = Input {2}; s = 'NDLNetworkBuilder = [' /* new TrainAction */", False),
    ],
)
def test_the_content_tells_a_config_from_a_network(write, name, text, is_config):
    assert read_networks(write(name, text)).is_config == is_config


def test_a_config_that_is_all_brainscript(write):
    findings = read_networks(write("a.bs", SCRIPT), ["n=4"])
    assert (counts(findings), findings.precision, list(findings.warnings)) == ({"actions": 8}, "double", [])
    block = read_config("a.bs").command("actions").block
    optimizer = block.get("optimizer")
    assert [optimizer.get(key) for key in ("maxEpochs", "momentumPerMB", "useNAG")] == [6, (0, 0.9), True]
    assert optimizer.get("modelPath") == "out/m"
    assert block.get("reader").get("input").named_blocks()["x"].get("dim") == 2


def test_its_keys_are_checked_too(write):
    (warning,) = read_networks(write("a.bs", SCRIPT.replace("useNAG", "usenag"))).warnings
    assert (warning.span.line, warning.help) == (7, "did you mean `useNAG`?")
    with pytest.raises(Error, match=r"`maxEpochs` must be a whole number of at least 0, not `1\.5`\n --> a\.bs:7"):
        read_networks(write("a.bs", SCRIPT.replace("2 * n", "n / 2")))
    with pytest.raises(Error, match="`command` has no meaning"):
        read_networks(write("a.bs", SCRIPT + "command = 'a'"))
