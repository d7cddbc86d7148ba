"""The actions `write`, `edit`, `dumpNode` and `plot`."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import cli

from brainc import Error
from brainc.dsl.reader import parse_network
from brainc.formats.dot import to_dot
from brainc.formats.models.opening import read_model
from brainc.training.execute import execute

CONFIG = """
modelPath = "out/model"
build = {
    action = "edit"
    outputModelPath = $modelPath$
    BrainScriptNetworkBuilder = {
        x = Input {3}
        unread = Input {7}
        W = ParameterTensor {(2:3), initFromLiteral="1 0 0.1
                                                     0 -1 0"}
        y = W * x
        last = BS.Sequences.Last (y)
        grid = NewReshape (x, (1:3))
        outputNodes = (y)
    }
}
write = {
    action = "write"
    outputPath = "deep/results"
    reader = { file = "d.ctf"; randomize = true; input = { x = { dim = 3; format = "dense" } } }
}
dump = { action = "dumpNode" }
plot = { action = "plot" }
"""
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.cntk").write_text(CONFIG)
    Path("d.ctf").write_text("7 |x 1 0 0\n7 |x 2 -2 0\n3 |x 0 3 0\n")
    Path("labels.txt").write_bytes(b"\xef\xbb\xbfyes\r\n\r\n no \r\n")


def run(command, keys="", backend="torch"):
    execute(Path("c.cntk"), [f"command=build:{command}", f"{command}=[{keys}]"], backend)


def test_write_gives_a_line_a_sample_in_the_files_order(backend, capsys):
    run("write", "outputNodeNames = y:last:W", backend)
    assert Path("deep/results.y").read_text() == "1.000000 0.000000\n2.000000 2.000000\n0.000000 -3.000000\n"
    assert Path("deep/results.last").read_text() == "2.000000 2.000000\n0.000000 -3.000000\n"
    assert Path("deep/results.W").read_text() == "1.000000 0.000000\n0.000000 -1.000000\n0.100000 0.000000\n"
    assert "Written to deep/results*\nTotal Samples Evaluated = 3\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("format = { type = category }", "0\n1\n0\n"),
        ("format = { type = category; labelMappingFile = labels.txt; transpose = false }", "yes no\nyes\n"),
        ('format = { type = sparse; precisionFormat = ".1" }', "[0;0]\n2.0[0;1]\n2.0[1;1]\n-3.0[1]\n"),
        (
            'format = { type = sparse; precisionFormat = ".0"; transpose = false; labelMappingFile = labels.txt }',
            "[0=yes;0] 2[0=yes;1] 2[1=no;1]\n-3[1=no]\n",
        ),
        ('format = { precisionFormat = ".0"; transpose = false; elementSeparator = "%" }', "1%2\n0%2\n0\n-3\n"),
        (
            r'writeSequenceKey = true; format = { type = category; prologue = "<\n"; epilogue = ">"; '
            r'sequencePrologue = "%k\t|%s (%x)\s"; sampleSeparator = "\s%d\s"; sequenceSeparator = "-" }',
            "<\\n7\t|y (2 2) 0 7 1\n-3\t|y (2 1) 0\n>",
        ),
        (
            'minibatchSize = 1; format = { type = category; sequenceSeparator = "-"; sequenceEpilogue = "(%n)" }',
            "0\n1(0)0(1)",
        ),
        ("epochSize = 1; format = { type = category }", "0\n1\n"),
    ],
)
def test_formats(keys, expected):
    run("write", keys)
    assert Path("deep/results.y").read_text() == expected


def test_a_tensor_across_time_is_indexed_on_standard_output(capsys):
    run("write", 'outputPath = "-"; outputNodeNames = grid; format = { transpose = false; precisionFormat = ".0" }')
    assert capsys.readouterr().out == "[0,0]\t1 2\n[0,1]\t0 -2\n[0,2]\t0 0\n[0,0]\t0\n[0,1]\t3\n[0,2]\t0\n\n"


def test_labels_that_do_not_fit_are_not_used(capsys):
    run("write", "outputNodeNames = x; format = { type = category; labelMappingFile = labels.txt }")
    assert Path("deep/results.x").read_text() == "0\n0\n1\n"
    assert "3 classes and `labelMappingFile` 2 labels" in capsys.readouterr().err


def test_a_fault_in_the_data_keeps_the_old_results():
    run("write")
    before = Path("deep/results.y").read_text()
    Path("d.ctf").write_text("|x 1 2 3\n" * 5 + "|x a\n")
    with pytest.raises(Error, match="`a` is not a number"):
        run("write", "minibatchSize = 1; chunkSizeInBytes = 1")
    assert [path.read_text() for path in Path("deep").iterdir()] == [before]


@pytest.mark.parametrize(
    ("command", "keys", "message"),
    [
        ("write", 'format = { precisionFormat = "n%" }', "`precisionFormat` must be"),
        ("write", "writer = { writerType = BinaryWriter }", "the writer `BinaryWriter` is not supported"),
        ("write", "outputNodeNames = z", "has no nodes to write"),
        ("write", "outputNodeNames = unread", "no stream for the input `unread`"),
        ("dump", 'nodeNameRegex = "*x"', "not a regular expression"),
        ("dump", "outputFile = out/model", "would replace the model"),
        ("plot", "outputFile = picture.exe", "`exe` is not a kind of picture"),
    ],
)
def test_faults_are_explained(command, keys, message):
    with pytest.raises(Error, match=message):
        run(command, keys)


def test_edit_saves_a_changed_model_unless_it_is_there(capsys):
    builder = 'BrainScriptNetworkBuilder = {{ old = BS.Network.Load ("out/model"); z = {}; outputNodes = (z) }}'
    for keys, operation in [("Exp", "Exp"), ("Tanh", "Exp"), ("Tanh", "Tanh")]:
        forced = f"makeMode = {operation != 'Tanh'}"
        run("change", f"action = edit; outputModelPath = new; {forced}; {builder.format(keys + ' (old.y)')}")
        assert read_model("new").find("z").op.name == operation
    assert "'new' exists, skipping" in capsys.readouterr().err


def test_dump_node_writes_matrices_by_rows():
    rows = " 1 0 0.100000001\n 0 -1 0\n"
    entry = f"\nW=LearnableParameter [2,3]   learningRateMultiplier=1.000000  NeedsGradient=true \n{rows}{'#' * 68}"
    run("dump")
    text = Path("out/model.__AllNodes__.txt").read_text()
    assert text.endswith(f"{entry}\nx=InputValue [ 3 ] \ny=Times(W,x)")
    assert cli("dump", "out/model", "--values").stdout.startswith(text.lstrip("\n") + "\n")
    run("dump", "nodeName = W; printMetadata = false")
    assert Path("out/model.W.txt").read_text() == rows
    run("dump", 'nodeNameRegex = "W|y"; printValues = false; outputFile = some.txt')
    assert Path("some.txt").read_text() == "\n".join([*entry.split("\n")[:2], "y=Times(W,x)"])


def test_plot_writes_dot_and_runs_no_command(capsys):
    run("plot", 'renderCmd = "touch ran"')
    text = Path("out/model.dot").read_text()
    assert '"y" [ label = "y [2 x *]\\nTimes"' in text and '"W" -> "y" ;' in text
    assert "`renderCmd` is not run" in capsys.readouterr().err and not Path("ran").exists()


@needs_graphviz
def test_the_kind_of_picture_comes_from_the_command_or_the_extension():
    run("plot", r'outputFile = picture; renderCmd = "d:\tools\dot.exe -Tpng <IN> -o<OUT>"')
    assert Path("picture").read_bytes().startswith(b"\x89PNG")
    run("plot", "outputFile = picture.svg")
    assert "<svg" in Path("picture.svg").read_text()


@needs_graphviz
@pytest.mark.parametrize("name", ['a" -> "b', "ends\\", r"\N \G", "&lt;b&gt; <b>", "größe"])
def test_a_name_stays_text(name):
    network = parse_network("x = Input {1}; y = x + PastValue (1, y); outputNodes = (y)")
    network.find("x").name = name
    svg = subprocess.run(["dot", "-Tsvg"], input=to_dot(network).encode(), capture_output=True, check=True).stdout
    picture = ElementTree.fromstring(svg)
    assert f"{name} [1 x *]" in [text.text for text in picture.findall(".//{*}text")]
    assert len(picture.findall(".//{*}g[@class='node']")) == len(network.nodes)
