"""Triton's real launch path, under a driver that stands in for the GPU, and its cache on disk."""

import ast
import json
import linecache
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")

import benchmarking  # noqa: F401
from support import ROOT, cli, plan, samples_of

import brainc
from benchmarks.gpu.standin import stand_in_gpu
from brainc.cli.compile import build_all
from brainc.kernels.triton import launchers
from brainc.kernels.triton.build import compile_for
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.interpreter import interpret
from brainc.kernels.triton.shapes import gpu_shape, grid
from brainc.kernels.triton.tables import KERNELS

POOL = """x = Input {12}; keep = Input {1}; w = ParameterTensor {(1:12)}
kept = BS.Sequences.Gather (keep > 0, x)
y = ReduceSum (Exp (w * kept - ReduceLogSum (w * kept, axis='sequence')) .* kept, axis='sequence')
outputNodes = (y)"""
CELL = """x = Input {12}; keep = Input {1}; H = ParameterTensor {(12:12)}
h = Tanh (x + H * PastValue (12, h)); y = Sigmoid (keep) .* PastValue (12, y) + h
outputNodes = (y)"""
SMALL = "x = Input {8}; y = Tanh (x) + 1; outputNodes = (y)"
LENGTHS = [[3, 5], [1], [16], [1] * 16, [32], [7, 0, 2], [1, 1], [1, 17], [2, 14], [0]]
_TYPES = {"*fp32": torch.float32, "*i64": torch.int64, "*i32": torch.int32}


def interpreted(source, grid, arguments):
    """A compiled kernel checks nothing, so this checks what it was built for, and then interprets it."""
    buffers = [x for x in arguments if isinstance(x, torch.Tensor)]
    assert [x.dtype for x in buffers] == [_TYPES[t] for t in source.signature.values() if t != "constexpr"]
    assert all(x.data_ptr() % 16 == 0 and x.is_contiguous() for x in buffers)
    assert list(arguments[len(buffers) :]) == list(source.constants.values())
    text = "".join(linecache.getlines(source.fn.fn.__code__.co_filename))
    kernel = SimpleNamespace(name=source.name, built_as=SimpleNamespace(name=source.name, module=text))
    interpret(kernel, grid, buffers, arguments[len(buffers) :], checked=True)


def first_call(text):
    net = brainc.compile(text, backend="triton")
    with stand_in_gpu(interpreted) as built, torch.no_grad():
        y = net(**{x.name: torch.zeros(2, x.type.size) for x in net._caller.selection.inputs})["y"]
    return y, built


@pytest.mark.parametrize("text", [POOL, CELL], ids=["pool", "loops"])
def test_ten_minibatches_build_nothing_after_the_first(text):
    ours, reference = (brainc.compile(text, backend=backend) for backend in ("triton", "torch"))
    generator, counts = torch.Generator().manual_seed(0), []
    with stand_in_gpu(interpreted) as built:
        for number, lengths in enumerate(LENGTHS):
            rows, skipped = sum(lengths), number % 4  # slices that start off a 16-byte boundary
            x = torch.randn(skipped + rows * 12, generator=generator)[skipped:].view(rows, 12).requires_grad_()
            keep = torch.randn(skipped + rows, 1, generator=generator)[skipped:]
            results = []
            for net in (ours, reference):
                y = net(x=brainc.Packed(x, lengths), keep=brainc.Packed(keep, lengths))["y"]
                y = samples_of(y)
                results.append([y, *torch.autograd.grad(y.sin().sum(), [x, *net.parameters()])])
            torch.testing.assert_close(*results, rtol=1e-4, atol=2e-5)
            counts.append(len(built))
    assert counts[0] >= 4 and set(counts) == {counts[0]}


@pytest.mark.parametrize("text", [POOL, CELL], ids=["pool", "loops"])
def test_compile_writes_the_cubins_that_a_launch_would_load(text, tmp_path):
    (net := tmp_path / "net.bs").write_text(text)
    cli("compile", net, "-o", tmp_path, "--target", "sm_90")
    module = brainc.compile(net, backend="triton")
    with stand_in_gpu(interpreted) as built, torch.no_grad():
        module(x=brainc.Packed(torch.ones(3, 12), [3]), keep=brainc.Packed(torch.ones(3, 1), [3]))
    written = {path.stem: path.read_bytes() for path in tmp_path.glob("*.cubin")}
    assert written and written == {kernel.name: kernel.asm["cubin"] for kernel in built if kernel.name not in KERNELS}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return tmp_path / "triton"


def build_small():
    (kernel,) = emit_plan(plan(SMALL)).values()
    return compile_for(kernel, gpu_shape(kernel.geometry), "sm_90")


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.filterwarnings("ignore:.*CompiledKernel.__del__")  # Triton's, for the object that it failed to read
@pytest.mark.parametrize("launching", [False, True], ids=["compile", "launch"])
def test_a_damaged_entry_is_built_again(launching, cache):
    def cubin():
        return first_call(SMALL)[1][-1].asm["cubin"] if launching else build_small().cubin

    want = cubin()
    cases = [("k*.cubin", damage) for damage in DAMAGE] + [("k*.json", "empty"), ("k*.json", "missing")]
    for files, damage in [*cases, ("k*.ptx", "zeroed"), ("__grp__*", "cut short")]:
        (path,) = cache.glob(f"*/{files}")
        DAMAGE[damage](path)
        assert cubin() == want
        assert path.read_bytes().strip(b"\0")


def test_threads_that_build_take_turns_to_parse(cache, monkeypatch):
    parse, inside, most = ast.parse, [], []

    def watched(*args, **kwargs):
        inside.append(None)
        time.sleep(0.02)
        most.append(len(inside))
        inside.pop()
        return parse(*args, **kwargs)

    kernels = {n: emit_plan(plan(f"x = Input {{{n}}}; y = Tanh (x)"))[0] for n in (101, 102)}
    monkeypatch.setattr(ast, "parse", watched)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    assert len(build_all(kernels, "sm_90")) == 2 and set(most) == {1}


def test_a_cache_that_cannot_be_written_is_a_clear_error(cache):
    cache.write_text("a file, not a folder")
    with pytest.raises(brainc.Error, match="TRITON_CACHE_DIR"):
        build_small()


# The process ends itself with SIGKILL, just before it would rename a file of that kind into place.
COMPILE = """import os, sys
from brainc.cli.main import main
rename, fatal = os.replace, sys.argv.pop(1)
os.replace = lambda old, new: os.kill(os.getpid(), 9) if str(new).endswith(fatal) else rename(old, new)
main()"""


def test_processes_share_the_cache_and_may_be_killed(cache, tmp_path):
    (net := tmp_path / "net.bs").write_text(SMALL)

    def start(folder, fatal="never"):
        command = [sys.executable, "-c", COMPILE, fatal, "compile", net, "-o", tmp_path / folder, "--target", "sm_90"]
        return subprocess.Popen(command, cwd=ROOT / "tests", stdout=subprocess.DEVNULL)

    assert start("killed", ".json").wait() == -signal.SIGKILL
    assert list(cache.glob("*/tmp.*")) and not (tmp_path / "killed").exists()
    processes = [start(folder) for folder in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    plans = [json.loads((tmp_path / folder / "plan.json").read_text()) for folder in "ab"]
    cubins = {next((tmp_path / folder).glob("*.cubin")).read_bytes() for folder in "ab"}
    assert plans[0] == plans[1] and len(cubins) == 1
    y, built = first_call(SMALL)
    assert y.eq(1).all() and built[0].asm["cubin"].startswith(b"\x7fELF")


@pytest.mark.parametrize(("registers", "processors", "programs"), [(40, 132, 528), (80, 132, 396), (128, 40, 80)])
def test_a_reduction_is_shared_among_the_programs_that_run_at_once(registers, processors, programs, monkeypatch):
    (kernel,) = emit_plan(plan("y = ReduceSum (Input {128}, axis='batch')")).values()
    monkeypatch.setattr(launchers, "load", lambda *_: SimpleNamespace(n_regs=registers))
    monkeypatch.setattr(launchers, "processors", lambda: processors)
    shape = launchers.Compiled(kernel).shape(10**6, 0)
    assert (shape.warps, grid(kernel.geometry, shape, 10**6, 10**6)) == (8, (1, programs, 1))
