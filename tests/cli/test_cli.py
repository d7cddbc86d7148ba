"""`check`, `compile`, and what all commands share."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support import cli

from brainc.cli.main import main

NET = """\
x = Input {3}
W = ParameterTensor {(2:Inferred)}
h = W * x
y = ReduceSum (h, axis='sequence')
outputNodes = (y)
"""
BAD = "x = Input {3}\na = Sigmod (x)\nb = x + Input {2}\noutputNodes = (a : b)\n"
TWO_AXES = "x = Input {1}\nc = Input {1}\ny = BS.Sequences.Gather (c, x) + x\noutputNodes = (y)\n"
SCRIPT = """
import atexit, sys
from brainc.cli.main import main
sys.modules.update(dict.fromkeys({absent!r}))
atexit.register(lambda: print(*(name for name, module in sys.modules.items() if module)))
main()
"""


def in_a_new_process(*args, absent=()):
    """The last line of its output lists the modules that it imported."""
    command = [sys.executable, "-c", SCRIPT.format(absent=absent), *args]
    return subprocess.run(command, capture_output=True, text=True)


def test_check_lists_every_node_with_its_type(files):
    files(net_bs=NET)
    result = cli("check", "net.bs")
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        "x InputValue [3] per sample",
        "W LearnableParameter [2 x 3]",
        "h Times [2] per sample",
        "y ReduceElements [2] per sequence",
        "4 nodes, 6 learnable values",
    ]
    assert not result.stderr


def test_check_reports_independent_errors_together(files):
    files(net_bs=BAD)
    result = cli("check", "net.bs", code=1)
    assert not result.stdout
    for part in ("net.bs:2:5", "did you mean `Sigmoid`?", "net.bs:3:7", "[3]", "[2]"):
        assert part in result.stderr


def test_json_describes_the_nodes(files):
    files(net_bs=NET)
    record = json.loads(cli("check", "net.bs", "--json").stdout)
    nodes = {node["name"]: node for node in record["nodes"]}
    assert nodes["W"] == {"name": "W", "op": "LearnableParameter", "shape": [2, 3], "axis": None}
    assert nodes["x"]["axis"] == nodes["h"]["axis"] != nodes["y"]["axis"] is not None
    assert (record["parameters"], record["diagnostics"]) == (6, [])


@pytest.mark.parametrize(
    ("text", "code", "places"),
    [(BAD, 1, [("error", 2, 5), ("error", 3, 7)]), (TWO_AXES, 0, [("warning", 3, 32)])],
    ids=["errors", "warning"],
)
def test_json_places_diagnostics(files, text, code, places):
    files(net_bs=text)
    found = json.loads(cli("check", "net.bs", "--json", code=code).stdout)["diagnostics"]
    assert [(d["severity"], d["line"], d["column"]) for d in found] == places
    assert all(d["file"] == "net.bs" and d["message"] for d in found)


def test_json_stays_json_when_the_file_is_missing_or_prints(files):
    (missing,) = json.loads(cli("check", "net.bs", "--json", code=1).stdout)["diagnostics"]
    assert "net.bs" in missing["message"] and missing["line"] is None
    files(net_bs="y = Input {Length (Print ('hello'))}\noutputNodes = (y)")
    result = cli("check", "net.bs", "--json")
    assert json.loads(result.stdout)["nodes"] and "hello" in result.stderr


@pytest.mark.parametrize(
    "args",
    [
        "",
        "chekc net.bs",
        "check",
        "check net.bs --jsno",
        "compile net.bs",
        "compile net.bs -o out --target sm_9",
        "run net.bs --backend gpu",
        "run net.bs --precision quad",
        "run net.bs --minibatch-size 0",
        "run net.bs --alias x",
        "run net.bs --alias =x",
    ],
)
def test_wrong_usage_exits_with_2(files, args):
    files(net_bs=NET)
    assert "Usage:" in cli(*args.split(), code=2).stderr


@pytest.mark.parametrize(
    ("args", "hint"),
    [("run net.bs x.csv", "--input FILE"), ("train net.bs", "brainc exec CONFIG"), ("net.bs", "brainc check FILE")],
)
def test_likely_first_tries_get_a_hint(files, args, hint):
    files(net_bs=NET)
    assert hint in cli(*args.split(), code=2).stderr


def test_help_describes_every_option_and_cuts_no_summary():
    assert "..." not in cli("--help").stdout.partition("Commands:")[2]
    options = [x for command in main.commands.values() for x in command.params if isinstance(x, click.Option)]
    assert all(option.help[0] not in "[ " for option in options)


def test_the_language_server_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    assert "brainc[lsp]" in cli("lsp", "--stdio", code=1).stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("check nte.bs", "nte.bs"),
        ("check .", "cannot read"),
        ("compile net.bs -o out --node yy", "`yy`"),
        ("compile net.bs -o out --grad nothing", "`nothing`"),
        ("compile net.bs -o net.bs", "cannot write"),
        ("compile quiet.bs -o out", "names no outputs"),
        ("compile bad.bs -o out", "Sigmod"),
    ],
)
def test_faults_in_files_exit_with_1_and_write_nothing(files, args, message):
    files(net_bs=NET, bad_bs=BAD, quiet_bs="x = Input {1}")
    assert message in cli(*args.split(), code=1).stderr
    assert not Path("out").exists() and Path("net.bs").read_text() == NET


def test_compile_writes_the_kernels_that_the_plan_names(files):
    files(net_bs=NET.replace("{3}", "{300}").replace("(2:", "(200:"))
    summary = cli("compile", "net.bs", "-o", "new/folder", "--grad", "y").stdout
    folder = Path("new/folder")
    assert sorted(path.name for path in folder.iterdir()) == ["kernels.py", "plan.json"]
    steps = json.loads((folder / "plan.json").read_text())["steps"]
    defined = [f.name for f in ast.parse((folder / "kernels.py").read_text()).body if isinstance(f, ast.FunctionDef)]
    kernels = [step["name"] for step in steps if step["kind"] == "kernel"]
    assert kernels and set(kernels) <= set(defined) and len(set(kernels)) == len(kernels)
    assert any(step["kind"] == "library" and "h" in step["nodes"] for step in steps)
    assert all(step["name"] in summary for step in steps)


def test_compiling_for_the_cpu_imports_neither_torch_nor_triton(files):
    files(net_bs=NET)
    done = in_a_new_process("compile", "net.bs", "-o", "out", "--target", "cpu", absent=["torch", "triton"])
    assert done.returncode == 0 and list(Path("out").glob("*.s")), done.stderr


def test_a_target_adds_binaries_without_importing_torch(files):
    pytest.importorskip("triton")
    files(net_bs="x = Input {8}\ny = Exp (x)\nz = -x\noutputNodes = (z)")
    done = in_a_new_process("compile", "net.bs", "-o", "out", "--target", "sm_90", "--node", "y")
    assert done.returncode == 0, done.stderr
    assert "registers" in done.stdout and "torch" not in done.stdout.splitlines()[-1].split()
    (step,) = json.loads(Path("out/plan.json").read_text())["steps"]
    assert step["nodes"] == ["y"] and step["registers"] > 0 and step["spill_bytes"] == step["shared_bytes"] == 0
    assert ".target sm_90" in Path(f"out/{step['name']}.ptx").read_text()
    assert Path(f"out/{step['name']}.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("args", ["--help", "run --help", "check net.bs", "check net.bs --json", "check bad.bs"])
def test_help_and_check_import_nothing_heavy(files, args):
    files(net_bs=NET, bad_bs=BAD)
    done = in_a_new_process(*args.split())
    assert done.returncode == ("bad" in args) and "Traceback" not in done.stderr
    imported = set(done.stdout.splitlines()[-1].split())
    assert "click" in imported and not imported & {"torch", "triton", "sympy", "numpy"}


def test_compiling_imports_neither_training_nor_torch(files):
    files(net_bs=NET)
    done = in_a_new_process("compile", "net.bs", "-o", "out", "--grad", "y")
    imported = set(done.stdout.splitlines()[-1].split())
    assert "brainc.driver.selection" in imported and not imported & {"brainc.training", "torch"}


def test_running_and_generating_source_need_no_triton(files):
    files(net_bs="x = Input {2}\ny = ReduceSum (x .* x)\noutputNodes = (y)", x_csv="3,4")
    done = in_a_new_process("run", "net.bs", "--input", "x.csv", "--grad", "y", absent=["triton"])
    assert done.returncode == 0 and "back end: native" in done.stderr, done.stderr
    assert "0  25\n" in done.stdout and "0  6 8\n" in done.stdout
    assert in_a_new_process("compile", "net.bs", "-o", "out", absent=["triton"]).returncode == 0


@pytest.mark.parametrize("args", ["run net.bs --input x.csv --backend triton", "compile net.bs -o out --target sm_90"])
def test_what_needs_triton_says_so(files, monkeypatch, args):
    files(net_bs=NET, x_csv="1,2,3")
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "Triton, which is not installed" in cli(*args.split(), code=1).stderr


@pytest.mark.parametrize(("command", "hint"), [("run", "--minibatch-size"), ("bench", "--sequences"), ("dump", None)])
def test_a_lack_of_memory_suggests_only_the_commands_own_options(command, hint, monkeypatch):
    def exhausted(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr("brainc.cli.arguments.read", exhausted)
    message = cli(command, "net.bs", code=1).stderr
    assert "not enough memory" in message and (hint in message if hint else "help" not in message)


def test_version():
    assert cli("--version").stdout.split()[-1][0].isdigit()
