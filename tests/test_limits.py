"""The page of limits is true, and what lies beyond them is refused within a cap on memory and processor time."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, cli

from brainc.dsl import limits

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")

# In the order of the page.
STATED = """SOURCE_CHARACTERS INCLUDES INCLUDE_DEPTH BRACKET_DEPTH IDENTIFIER_LENGTH
    CALL_DEPTH PENDING_EVALUATIONS EVALUATION_STEPS STEPS_PER_NODE ARRAY_LENGTH STRING_LENGTH
    NODES RANK TENSOR_SIZE NAME_LENGTH
    NDL_DEPTH NDL_NAME_LENGTH
    NEGATIVE_SAMPLES STACK_LAYERS STREAM_DELAY WINDOWS_ON_AN_AXIS WINDOWS_ON_A_VALUE PADDING
    SOURCE_CHARACTERS VARIABLE_DEPTH CONFIG_BRACKET_DEPTH BLOCK_ENTRIES COMMANDS IMAGE_SIDE ESTIMATION_MINIBATCHES
    LINE_BYTES MATRIX_FILE_BYTES LATTICE_NUMBERS
    MODEL_LINKS MODEL_NAME_BYTES PROTOBUF_BYTES PROTOBUF_ENTRIES PROTOBUF_TABLE_VALUES
    ERRORS WARNINGS MESSAGE_CHARACTERS"""


def test_the_page_states_every_limit_as_the_code_has_it():
    cells = re.findall(r"\| (2\^)?([\d,]+) \|$", (ROOT / "docs" / "limits.md").read_text(), re.MULTILINE)
    stated = [2 ** int(number) if power else int(number.replace(",", "")) for power, number in cells]
    assert stated == [getattr(limits, name) for name in STATED.split()]
    assert set(STATED.split()) == {name for name in vars(limits) if name.isupper()}


def numbered(template, count):
    return "".join(template.format(i, i + 1) + "\n" for i in range(count))


def including(line, count):
    """Each file has the line, with the number of the next."""
    return {str(i): line.format(i + 1) for i in range(count)} | {str(count): ""}


def config(keys="", top="", network="x = Input {2}"):
    return f"{top}\ntrain = {{ BrainScriptNetworkBuilder = {{ {network} }}\n{keys} }}"


FORKING = "f (n) = if n < 2 then 1 else f (n - 1) + f (n - 2); y = f (99)"
# The text or the files, of which `0` is checked, and a pattern of the refusal.
BEYOND = {
    "size": (" " * 4_000_001, "larger than the limit of 4,000,000"),
    "size with includes": ({"0": "include '1' " * 5, "1": " " * 10**6}, "over the limit of 4,000,000"),
    "includes that double": (including("include '{0}' include '{0}'", 30), "more includes than the limit of 1,000"),
    "include depth": (including("include '{}'", 60), r"limit of 50.*`0` -> `1` -> `2` -> `3` -> \.\.\. -> .*`51`"),
    "include cycle": ({"0": "include '1'", "1": "include '2'", "2": "include '0'"}, "`0` -> `1` -> `2` -> `0`"),
    "brackets": ("y = " + "(" * 10**6, "deeper than the limit of 100,000"),
    "name": ("a" * 10**6 + " = 1", "name is longer than the limit of 10,000"),
    "number": ("y = Input {" + "9" * 10**6 + "}", "needs a whole number"),
    "recursion": ("f (n) = g (n + 1); g (n) = f (n); y = f (0)", r"limit of 25,000.*`f` -> `g` -> \.\.\. -> `f`"),
    "waiting values": ("h[i:0..999999] = -(-(-h[i - 1])); y = h[999999]", "more deeply than the limit of 650,000"),
    "an endless array": ("a = (1 : a); y = Input {a}", "longer than the limit of 1,000,000"),
    "strings that double": (
        "f (s) = if s == '' then 0 else f (s + s); y = f ('a')",
        "longer than the limit of 4,000,000",
    ),
    "nodes": (
        "x = Input {1}; y = Splice (array [1..1e5] (i => x + 1 + 1 + 1 + 1))",
        "more nodes than the limit of 100,000",
    ),
    "tensor": ("y = ParameterTensor {(1e9 : 1e9)}", "more than the limit of 1,099,511,627,776"),
    "steps, in each of many commands": (
        config(network=FORKING, top=numbered(f"c{{0}} = [ BrainScriptNetworkBuilder = [ n = {{0}}; {FORKING} ] ]", 50))
        + "\ncommand = "
        + ":".join(f"c{i}" for i in range(50)),
        "more than the limit of 1,000,000 steps.*the chain of",
    ),
    "variables that double": (
        config("modelPath = $a40$", "a0 = x\n" + numbered("a{1} = $a{0}$$a{0}$", 40)),
        "over the limit",
    ),
    "variable depth": (config("modelPath = $a0$", numbered("a{} = $a{}$", 200)), "deeper than the limit of 100"),
    "variable cycle": (
        config("modelPath = $a0$", numbered("a{} = $a{}$", 50) + "a50 = $a0$"),
        r"`a3` needs \.\.\. needs",
    ),
    "repeats": (config("SGD = { minibatchSize = 1*100000000 }"), "longer than the limit of 1,000,000"),
    "a config's brackets": (config("a = " + "[" * 10**6), "deeper than the limit of 10,000"),
    "entries": (config(top="[]" * 500_000), "more entries than the limit of 100,000"),
    "commands": (config(top="command = train*2000"), "more commands than the limit of 1,000"),
    "a config's include depth": (including("include={}", 60), r"limit of 50.*`0` -> `1` -> `2` -> `3` -> \.\.\."),
    "a config's files": ({"0": "include=1\n" * 10**5, "1": ""}, "more config files than the limit of 1,000"),
}


def capped(folder, *arguments):
    """The standard error of a Python that has 1.5 GB and 30 s. Each case needs a small part of either."""

    def cap():
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (1500 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command, env = [sys.executable, *arguments], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=env, preexec_fn=cap, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr[-2000:]
    return done.stderr


@linux
@pytest.mark.parametrize("name", BEYOND)
def test_a_text_beyond_a_limit_is_refused_briefly(name, tmp_path):
    files, says = BEYOND[name]
    for file, text in (files if isinstance(files, dict) else {"0": files}).items():
        (tmp_path / file).write_text(text)
    refusal = capped(tmp_path, "-m", "brainc", "check", "0")
    assert re.search(says, refusal, re.DOTALL) and len(refusal) < 3000, refusal[:3000]


def test_a_cycle_of_configs_shows_its_chain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.cntk").write_text(config(top="include=b.cntk"))
    (tmp_path / "b.cntk").write_text("include=a.cntk")
    assert "`a.cntk` -> `b.cntk` -> `a.cntk`" in cli("check", "a.cntk").stderr


@linux
@pytest.mark.parametrize("text", ["include 'other'", "include=other"])
@pytest.mark.parametrize(("make", "kind"), [("mkdir", "a folder"), ("mkfifo", "a pipe")])
def test_only_ordinary_files_are_included(tmp_path, text, make, kind):
    getattr(os, make)(tmp_path / "other")
    (tmp_path / "net").write_text(text)
    assert f"`other`: it is {kind}" in cli("check", tmp_path / "net", code=1).stderr
