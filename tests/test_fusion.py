"""Holds the scheduler to the first line of each network in fusion/, and sequence reductions to an even load."""

import json
import re
from collections import Counter

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from support import FUSION, assert_back_ends_agree, cli, module, random_inputs

import brainc
from brainc.kernels.launchers import Compiled, Interpreted
from brainc.runtime.backends import Backend
from brainc.runtime.layout import Layout
from brainc.runtime.steps import LibraryStep

each_network = pytest.mark.parametrize("net", FUSION, ids=lambda net: net.stem)
each_pass = pytest.mark.parametrize("flags", [(), ("--grad", "loss")], ids=["forward", "gradients"])


def lengths_for(net):
    return [1, 1] if net.stem in ("dense-crop-add", "dense-long-rows") else [3, 0, 4, 1]


@each_pass
@each_network
def test_launches_spills_and_loads(net, flags, tmp_path):
    head = net.read_text().splitlines()[0]
    cli("compile", net, "-o", tmp_path, "--target", "sm_90", *flags)
    steps = json.loads((tmp_path / "plan.json").read_text())["steps"]
    kernels = [step for step in steps if step["kind"] == "kernel"]
    assert kernels and len(steps) <= int(re.findall(r"\d+", head)[bool(flags)])
    assert not any(step.get("per_time_step") for step in steps)
    assert {step["spill_bytes"] for step in kernels} == {0}
    if "wide" in head:
        assert any(step["widest_load_bits"] == 128 for step in kernels)


@each_network
def test_values_and_gradients_equal_the_torch_back_end_s(net):
    assert_back_ends_agree(net.read_text(), lengths_for(net))


@each_pass
@each_network
def test_a_run_makes_the_launches_of_its_plan(net, flags, tmp_path, monkeypatch):
    launches = []

    def count(owner, method, name_of):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda self, *args: (launches.append(name_of(self)), original(self, *args)))

    count(Compiled, "launch", lambda launcher: launcher._kernel.name)
    count(Interpreted, "launch", lambda launcher: launcher._kernel.name)
    count(LibraryStep, "run", lambda _: "library")
    lengths = lengths_for(net)
    inputs = random_inputs(module(net.read_text(), "torch"), lengths)
    arrays = {f"{name}.lengths": lengths for name in inputs}
    for name, x in inputs.items():
        values = x.values.detach().cpu().numpy()
        if x.values.is_floating_point():
            arrays[name] = values
        else:
            arrays |= {f"{name}.indices": values, f"{name}.indptr": np.arange(len(values) + 1)}
            arrays[f"{name}.values"] = np.ones(len(values))
    np.savez(tmp_path / "in.npz", **arrays)
    cli("run", net, "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--backend", "triton", *flags)
    cli("compile", net, "-o", tmp_path, *flags)
    steps = json.loads((tmp_path / "plan.json").read_text())["steps"]
    assert Counter(launches) == Counter(step["name"] if step["kind"] == "kernel" else "library" for step in steps)


MIXES = {
    "first": [1000] + [1] * 40,
    "among pairs": [2] * 30 + [2000] + [2] * 31,
    "two, and empty ones": [1000, 0, 0, 1] * 2 + [1, 0] * 50,
    "last of many": [1] * 200 + [1000],
}


@pytest.mark.parametrize("gpu_shapes", [True, False], ids=["a GPU's blocks", "large blocks"])
@pytest.mark.parametrize("mix", MIXES)
def test_no_program_reads_over_four_times_the_mean(mix, gpu_shapes, monkeypatch):
    """Every load counts, of layout tables and partial results too."""
    read, lengths = Counter(), MIXES[mix]

    def observe(program, kind, argument, addresses):
        read[program] += addresses.size * (kind == "load")

    launcher = lambda _, kernel: Interpreted(kernel, large_blocks=not gpu_shapes, observer=observe)  # noqa: E731
    monkeypatch.setattr(Backend, "launcher", launcher)
    net = brainc.compile("x = Input {32}; y = ReduceLogSum (x, axis='sequence')", outputs="y", backend="triton")
    x = torch.randn(sum(lengths), 32, generator=torch.Generator().manual_seed(0))
    y = net(x=brainc.Packed(x, lengths))["y"]
    torch.testing.assert_close(y, torch.stack([part.logsumexp(0) for part in x.split(lengths)]))
    assert len(read) >= (16 if gpu_shapes else 2)
    assert max(read.values()) <= 4 * read.total() / len(read)


@pytest.mark.parametrize("others", [1, 100, 10_000, 500_000])
@pytest.mark.parametrize("short", [1, 7, 300])
def test_rows_are_shared_out_evenly_at_sizes_too_large_to_interpret(short, others):
    lengths = np.insert(np.full(others, short), others // 3, 1000 * short)
    programs = Layout(lengths).programs(large_blocks=False)
    rows = programs[:, 3] - programs[:, 2]
    assert rows.sum() == lengths.sum() and len(rows) >= 30
    assert rows.max() <= 4 * rows.mean()
