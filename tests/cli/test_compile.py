"""`compile` for the CPU, and its explanation."""

import json
import re
from pathlib import Path

import pytest
from llvmlite import binding
from support import cli

CENTRED = """\
x = Input {64}
W = ParameterTensor {(20000:64)}
e = Exp (x)
mean = ReduceMean (e, axis='sequence')
d = Tanh (x - mean)
y = W * d
outputNodes = (y)
"""
LOOP = "x = Input {4}\nh = Tanh (ParameterTensor {(4:4)} * PastValue (4, h) + x)\noutputNodes = (h)"


def explained(*flags):
    """The lines under each heading."""
    output = cli("compile", "net.bs", "-o", "out", "--explain", *flags).stdout
    return {title: text.splitlines() for title, text in re.findall(r"^== (.*)\n((?:  .*\n)*)", output, re.MULTILINE)}


def test_the_cpu_target_writes_each_kernel_as_text_llvm_and_assembly(files):
    files(net_bs=CENTRED.replace("64", "60"))  # weights so narrow are the library's on every processor
    cli("compile", "net.bs", "-o", "out", "--target", "cpu", "--grad", "y")
    plan = json.loads(Path("out/plan.json").read_text())
    names = [step["name"] for step in plan["steps"] if step["kind"] == "kernel"]
    assert plan["target"] == "cpu" and 0 < len(names) < len(plan["steps"])
    expected = {"plan.json", "kernels.txt", *(f"{name}.{suffix}" for name in names for suffix in ("ll", "s"))}
    assert {path.name for path in Path("out").iterdir()} == expected
    text = Path("out/kernels.txt").read_text()
    assert re.findall(r"^def (\w+)", text, re.MULTILINE) == names and "# net.bs:3  e = Exp (x)" in text
    for name in names:
        assert not binding.parse_assembly(Path(f"out/{name}.ll").read_text()).get_function(name).is_declaration
        assert f"{name}:" in Path(f"out/{name}.s").read_text()


def test_the_explanation_has_the_graph_after_each_pass_and_a_reason_for_each_launch(files):
    files(net_bs=CENTRED)
    sections = explained()
    assert "  e: float32[64] on * = exp(x)" in sections["as lowered"]
    assert len(sections["after simplify"]) < len(sections["as lowered"])
    assert sections["after pool in one pass"] == ["  no change"]
    assert sections["launches"] == [
        "  k0_mean (sequences)",
        "    mean%1 is kept on chip: every ReduceRows is computed once",
        "    mean is written: many rows read it, and an earlier kernel can finish it",
        "  k1_d (tiles)",
        "    not fused with mean%1: it reads elements that other programs of that kernel compute",
        "    d is written: a MatMul reads it from memory",
        "  matmul (library)",
        "    not fused with d: a MatMul runs by itself",
        "    y%2 is written: it is an output",
    ]


@pytest.mark.parametrize("flags", [(), ("--target", "cpu")])
def test_the_explanation_of_a_loop_has_its_phases_and_changes_no_file(files, flags):
    files(net_bs=LOOP)
    launches = explained("--grad", "h", *flags)["launches"]
    assert sum("strategy persistent" in line for line in launches) == 2
    assert launches.count("      phase 1 (tiles)") == (2 if flags else 0)  # a GPU keeps this cell in registers
    assert flags or any(line.startswith("      h") and "is kept on chip" in line for line in launches)
    plan = Path("out/plan.json").read_text()
    assert "==" not in cli("compile", "net.bs", "-o", "out", "--grad", "h", *flags).stdout
    assert Path("out/plan.json").read_text() == plan
