"""`brainc plot`. Pictures are judged by parsing the SVG that Graphviz gives back."""

import json
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT, cli

from brainc.cli.plot import command as _plot
from brainc.cli.plot.folding import runs
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.ordering import components
from brainc.dsl.reader import parse_network
from brainc.formats.dot import draw, to_dot
from brainc.formats.models.opening import write_model

BOTH_WAYS = """x = Input {4}; W = ParameterTensor {(3:4)}; U = ParameterTensor {(3:3)}
ahead = Tanh (W * x + U * PastValue (3, ahead, timeStep=2))
back = 0.9 * FutureValue (3, back) + ahead
y = DenseLayer {2} (Splice (ahead : back))
spare = Exp (y)
outputNodes = (y)"""
ODD_NAMES = [
    'a" -> "b',
    "ends\\",
    r"\N \G \l \\",
    "&lt;b&gt; &amp; &#60; &nope;",
    '<script>alert("x")</script>',
    '</FONT><IMG SRC="x"/>>',
    "--> ]]> {a|b}",
    "größe \U0001d54f",
]
SPELT_OUT = {"a\nb\r": r"a\nb\r", "\x1b[2J\x07": r"\x1b[2J\x07", "\u202e\ufffe": r"\u202e\ufffe"}
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def groups(svg, kind):
    """The lines of text in each node, edge or cluster, by its title."""
    found = ElementTree.fromstring(svg).findall(f".//{{*}}g[@class='{kind}']")
    return {g.find("{*}title").text: [text.text for text in g.findall(".//{*}text")] for g in found}


def plotted(*arguments):
    cli("plot", *arguments, "-o", "out.svg")
    return Path("out.svg").read_bytes()


def chain(blocks):
    lines = [f"h{i + 1} = h{i} + Tanh (Exp (h{i}))" for i in range(blocks)]
    return "\n".join(["h0 = Input {2}", *lines, f"outputNodes = (h{blocks})"])


@needs_graphviz
@pytest.mark.parametrize("flags", [(), ("--grad", "y"), ("--precision", "half", "--node", "back")])
def test_each_node_names_the_launches_that_the_plan_gives_it(flags, files):
    files(net_bs=BOTH_WAYS)
    cli("compile", "net.bs", "-o", "built", *flags)
    steps = json.loads(Path("built/plan.json").read_text())["steps"]
    boxes = groups(plotted("net.bs", *flags), "node")
    assert {"x", "W", "ahead", "back"} <= boxes.keys()
    for name, lines in boxes.items():
        expected = []
        for number, step in enumerate(steps):
            value, gradient = name in step["nodes"], f"grad.{name}" in step["nodes"]
            prefix = "value, " * (value and gradient) + "grad: " * gradient
            expected += [prefix + step["name"] + f" ({number})" * (step["kind"] == "library")] * (value or gradient)
        own = lines[lines.index(name) :]  # a layer's weights come first
        assert [line for line in own if re.match(r"(value, )?(grad: )?(k\d|matmul)", line)] == expected, name


@needs_graphviz
def test_shapes_axes_and_what_was_folded_away(files):
    boxes = groups(plotted(ROOT / "examples" / "pool.bs"), "node")
    assert boxes["x"] == ["x", "[2] per sample"] and boxes["w"] == ["w", "[1 x 2]"]
    assert boxes["kept"][:3] == ["kept", "GatherPacked", "[2] per sample of Where(keep)"]
    assert boxes["pooled"][:3] == ["pooled", "ReduceElements: sum", "[2] per sequence"]
    assert boxes["kept.indexSequence"][-1] == "folded away"


@needs_graphviz
def test_loops_have_their_strategy_and_delays_their_step(files):
    files(net_bs=BOTH_WAYS)
    svg = plotted("net.bs", "--grad", "y")
    loops = [[line.split(" (")[0] for line in lines] for lines in groups(svg, "cluster").values()]
    assert sorted(loops) == [["loop: persistent", "its gradient: persistent"], ["loop: scan", "its gradient: scan"]]
    marked = {edge.split("->")[0]: "".join(lines).strip() for edge, lines in groups(svg, "edge").items() if lines}
    assert marked == {"ahead": "t-2", "back": "t+1"}


@needs_graphviz
def test_the_manuals_picture_is_current(files):
    """To renew it, run the page's command and copy the result into docs/."""
    page = (ROOT / "docs" / "seeing.md").read_text()
    files(smooth_bs=re.search(r"file=smooth.bs\n(.*?)```", page, re.DOTALL)[1])
    fresh, shown = plotted("smooth.bs"), (ROOT / "docs" / "smooth.svg").read_bytes()
    assert all(groups(fresh, kind) == groups(shown, kind) for kind in ("node", "edge"))


def test_a_loop_within_one_node_has_its_strategy_too(files):
    files(net_bs="x = Input {2}; y = OptimizedRNNStack (ParameterTensor {(0:0)}, x, 3); outputNodes = (y)")
    cli("plot", "net.bs", "-o", "out.dot")
    assert re.search(r'^"y" \[.*loop: persistent', Path("out.dot").read_text(), re.MULTILINE)


@needs_graphviz
def test_numbers_and_a_layers_weights_get_no_boxes(files):
    files(net_bs=BOTH_WAYS)
    boxes = groups(plotted("net.bs"), "node")
    assert boxes["back.PlusArgs[0]"][0] == "ElementTimes (0.9, \N{BULLET})"
    assert re.fullmatch(r"y\..*b\s+\[2\]", boxes["y"][0])
    sources = [name for name, lines in boxes.items() if len(lines) == 2]
    assert sorted(sources) == ["U", "W", "x"]


@needs_graphviz
def test_what_is_not_needed_is_faint_or_with_node_left_out(files):
    files(net_bs=BOTH_WAYS)
    svg = plotted("net.bs")
    assert groups(svg, "node")["spare"] == ["spare", "Exp", "[2] per sample"] and b"not needed for the outputs" in svg
    assert not {"spare", "y", "back"} & groups(plotted("net.bs", "--node", "ahead"), "node").keys()


@needs_graphviz
@pytest.mark.parametrize(
    "text",
    [
        "x = Input {1}; y = Tanh (x)",
        "x = Input {1}; y = x + PastValue (1, y)",
        "x = Input {1}; outputNodes = (x)",
        "t = DynamicAxis (); x = Input {1, dynamicAxis=t}; y = PastValue (1, y) + x; outputNodes = (y : Constant (1))",
    ],
)
def test_small_and_unfinished_networks(text, files):
    files(net_bs=text)
    svg = plotted("net.bs")
    assert "x" in groups(svg, "node") and re.search(rb"net.bs: \d kernel", svg)


def test_a_network_that_cannot_be_compiled_is_drawn_without_kernels(files, monkeypatch):
    def refuse(graphs):
        raise error("it has no rule")

    files(net_bs=BOTH_WAYS)
    monkeypatch.setattr(_plot, "plan_of", refuse)
    assert "warning: it has no rule" in cli("plot", "net.bs", "-o", "out.dot").stderr
    assert '"ahead" [' in Path("out.dot").read_text() and "kernel" not in Path("out.dot").read_text()


def test_a_config_and_a_model_need_neither_triton_nor_torch(files):
    config = ROOT / "examples" / "tagger.cntk"
    cli("convert", config, "-o", "tagger.model")
    code = (
        "import sys; sys.modules.update(triton=None, torch=None); from brainc.cli.main import main\n"
        "for i, net in enumerate(sys.argv[1:]): main(['plot', net, '-o', f'{i}.dot'], standalone_mode=False)"
    )
    subprocess.run([sys.executable, "-c", code, config, "tagger.model"], check=True)
    for name in ("0.dot", "1.dot"):
        assert "loop: tiled" in Path(name).read_text() and "_context<" in Path(name).read_text()


@needs_graphviz
def test_a_large_picture_is_folded_between_blocks_and_the_text_is_whole(files):
    files(net_bs=chain(60))
    assert "181 nodes are too many" in cli("plot", "net.bs", "-o", "out.png").stderr
    width, height = struct.unpack(">II", Path("out.png").read_bytes()[16:24])
    assert width < 1000 and height < 5000
    assert len(groups(plotted("net.bs"), "node")) == 181


@needs_graphviz
def test_long_edges_are_folded_too(files):
    lines = [f"h{i + 1} = Tanh (h{i} .* w)" for i in range(120)]
    files(net_bs="\n".join(["h0 = Input {2}; w = ParameterTensor {2}", *lines, "outputNodes = (h120)"]))
    boxes = groups(plotted("net.bs"), "node")
    sizes = [int(lines[0].split()[0]) if name.startswith("run") else 1 for name, lines in boxes.items()]
    assert sum(sizes) == 242 and len(boxes) < 40 and {"h0", "h120"} <= boxes.keys()


def test_runs_hold_every_node_once_and_end_between_blocks():
    network = parse_network(chain(3333))
    ends = [network.find("h0"), network.find("h3333")]
    found = [[node for part in run for node in part] for run in runs(components(network.nodes), 24, ends)]
    assert [node for run in found for node in run] == network.nodes and 20 < len(found) < 30
    assert all(run[-1].top_level for run in found[:-2]) and [found[0], found[-1]] == [ends[:1], ends[1:]]


def test_a_wide_network_gets_no_more_runs_than_a_deep_one():
    network = parse_network("x = Input {2}; arms[i:1..500] = Tanh (Exp (x)); y = Splice (arms)")
    assert 20 < len(runs(components(network.nodes), 24, [])) <= 24


@needs_graphviz
def test_a_statistic_is_stored_and_not_folded_away(files):
    files(net_bs="x = Input {2}; centre = Mean (x); y = x - centre; outputNodes = (y)")
    assert groups(plotted("net.bs"), "node")["centre"] == ["centre", "Mean", "[2]", "computed before training"]


def test_a_pooling_says_its_kind(files):
    files(net_bs="x = Input {(4:4:1)}; y = AveragePoolingLayer {(2:2)} (MaxPoolingLayer {(2:2)} (x))")
    cli("plot", "net.bs", "-o", "out.dot")
    assert re.findall(r"Pooling: (\w+)", Path("out.dot").read_text()) == ["max", "average"]


@needs_graphviz
def test_names_from_a_model_and_its_file_stay_text(files):
    names = [*ODD_NAMES, *SPELT_OUT, "long" * 20_000]
    lines = [f"x{i} = Input {{1, dynamicAxis='<t&>'}}" for i in range(len(names))]
    total = " + ".join(f"x{i}" for i in range(len(names)))
    network = parse_network("\n".join([*lines, f"y = {total}; outputNodes = (y)"]))
    for i, name in enumerate(names):
        network.find(f"x{i}").name = name
    path = '<a href="b">\\N&amp;\x1b.model'
    write_model(path, network, {})
    for svg in (plotted(path), draw(to_dot(network), "svg")):
        picture = ElementTree.fromstring(svg)
        assert {e.tag.split("}")[1] for e in picture.iter()} <= {
            "svg",
            "g",
            "title",
            "text",
            "polygon",
            "path",
            "ellipse",
        }
        texts = [text.text.removesuffix(" [1 x *]") for text in picture.findall(".//{*}text")]
        assert {*ODD_NAMES, *SPELT_OUT.values()} <= set(texts) and max(map(len, texts)) < 500
        assert len(groups(svg, "edge")) >= 2 * len(names) - 2
    texts = [text.text for text in ElementTree.parse("out.svg").findall(".//{*}text")]
    assert texts[0].startswith('<a href="b">\\N&amp;\\x1b.model: ') and any("per sample of <t&>" in x for x in texts)
    assert len(groups(Path("out.svg").read_bytes(), "node")) == 2 * len(names) - 1


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for Graphviz is a shell script")
@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "needs Graphviz's program `dot`"),
        ("echo half; printf 'no \\033[31mlayout' >&2; exit 1", r"could not draw the network: no \x1b[31mlayout"),
        ("exit 0", "could not draw the network: it ended with status 0"),
    ],
)
def test_a_missing_or_failing_graphviz_leaves_the_old_picture(script, message, files, monkeypatch):
    files(net_bs=BOTH_WAYS, out_svg="old")
    if script:
        files(dot=f"#!/bin/sh\n{script}\n")
        Path("dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert message in cli("plot", "net.bs", "-o", "out.svg", code=1).stderr
    assert Path("out.svg").read_text() == "old" and not list(Path().glob(".*"))
    cli("plot", "net.bs", "-o", "out.dot")


def test_the_network_is_not_written_over(files):
    files(net_bs=BOTH_WAYS)
    assert "would replace net.bs" in cli("plot", "net.bs", "-o", "./net.bs", code=1).stderr
    assert Path("net.bs").read_text() == BOTH_WAYS
    assert "it is a folder" in cli("plot", "net.bs", "-o", ".", code=1).stderr
