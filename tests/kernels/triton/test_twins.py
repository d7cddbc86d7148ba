"""Kernels that differ only in names and comments are built once."""

import json
import re
import subprocess

import pytest
import torch

pytest.importorskip("triton")

import benchmarking  # noqa: F401
import triton
from support import cli, module, plan

import brainc
from benchmarks.gpu.standin import stand_in_gpu
from brainc.kernels.kernel import OutOfBounds
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.interpreter import interpret
from brainc.kernels.triton.tuned import record_path

# The second layer's name is too long for its line to be folded like the first's. The third has another function.
LAYERS = """x = Input {8}
W = ParameterTensor {(8:8)}
a = Tanh (W * x) .* 3 + 1
the_second_layer_with_a_very_long_name = Tanh (W * a) .* 3 + 1
y = Sigmoid (W * the_second_layer_with_a_very_long_name) .* 3 + 1
outputNodes = (y)"""


def test_twins_are_found_and_share_their_tuning():
    first, second, third = emit_plan(plan(LAYERS)).values()
    assert (first.twin, second.twin, third.twin) == (None, first, None)
    assert f"def {second.name}(" in second.function
    assert record_path(first, "a GPU") == record_path(second, "a GPU") != record_path(third, "a GPU")


@pytest.mark.parametrize(
    ("text", "precision"),
    [
        ("y = Input {8} .* 0.25 + 1", "float"),
        ("y = Input {16} .* 0.5 + 1", "float"),
        ("y = 1 - Input {8} .* 0.5", "float"),
        ("y = Input {8} .* 0.5 + 1", "half"),
    ],
)
def test_any_other_difference_counts(text, precision):
    assert (
        emit_plan(plan(text, None, precision))[0].fingerprint
        != emit_plan(plan("y = Input {8} .* 0.5 + 1"))[0].fingerprint
    )


def test_a_run_builds_them_once():
    with stand_in_gpu() as built, torch.no_grad():
        brainc.compile(LAYERS, backend="triton")(x=torch.ones(2, 8))
    assert [kernel.name for kernel in built] == ["k1_a", "k5_y"]


def test_each_runs_on_its_own_buffers():
    x = torch.linspace(-1, 1, 16).view(2, 8)
    ours, reference = module(LAYERS, "triton"), module(LAYERS, "torch")
    x = x.to(next(ours.parameters()).device)
    torch.testing.assert_close(ours(x=x)["y"], reference(x=x)["y"])


def test_the_interpreter_names_the_kernel_that_was_launched():
    second = emit_plan(plan(LAYERS))[3]
    with pytest.raises(OutOfBounds, match=f"^{second.name}: a load"):
        interpret(second, (1, 1, 1), [torch.ones(1, 8), torch.ones(1, 8), torch.tensor([2])], [2, 8], checked=True)


@pytest.mark.parametrize(("target", "text", "code"), [("sm_90", "ptx", "cubin"), ("gfx942", "amdgcn", "hsaco")])
def test_compile_builds_them_once_and_writes_each_under_its_name(target, text, code, tmp_path, monkeypatch):
    compile, compiled = triton.compile, []
    monkeypatch.setattr(
        triton, "compile", lambda source, **options: compiled.append(source.name) or compile(source, **options)
    )
    (tmp_path / "net.bs").write_text(LAYERS)
    cli("compile", tmp_path / "net.bs", "-o", tmp_path, "--target", target)
    steps = [step for step in json.loads((tmp_path / "plan.json").read_text())["steps"] if step["kind"] == "kernel"]
    first, _, third = names = [step["name"] for step in steps]
    assert sorted(compiled) == [first, third] and [step.get("same_code_as") for step in steps] == [None, first, None]
    for name in names:
        assert f"def {name}(" in (tmp_path / "kernels.py").read_text()
        assert re.search(rf"\.(entry|amdhsa_kernel) {name}\b", (tmp_path / f"{name}.{text}").read_text())
        assert name.encode() + b"\0" in (tmp_path / f"{name}.{code}").read_bytes()
    if code == "cubin":
        commands = ([triton.knobs.nvidia.cuobjdump.path, "-elf", tmp_path / f"{name}.cubin"] for name in names[:2])
        listings = [subprocess.run(command, capture_output=True, text=True, check=True).stdout for command in commands]
        machine_code = [
            re.search(rf"\n\.text\.{name}\n(.+?)\n\n", x, re.S)[1] for name, x in zip(names, listings, strict=False)
        ]
        assert len(machine_code[0]) > 1000 and machine_code[0] == machine_code[1]
