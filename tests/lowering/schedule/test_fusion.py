"""Holds the scheduler to the first line of each network in fusion/."""

import json
import re
from collections import Counter

import numpy as np
import pytest

pytest.importorskip("triton")

from support import FUSION, assert_back_ends_agree, cli, module, random_inputs

from brainc.kernels.triton.launchers import Compiled, Interpreted
from brainc.kernels.triton.tables import KERNELS
from brainc.runtime.plans.steps import LibraryStep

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
    assert sum(step.get("per_time_step", 0) for step in steps) == ("stepped" in head) * (2 if flags else 1)
    assert {step["spill_bytes"] for step in kernels} == {0}
    if "wide" in head:
        assert any(step["widest_load_bits"] == 128 for step in kernels)


@each_network
def test_values_and_gradients_equal_those_of_the_torch_back_end(net):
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
    planned = Counter()
    for step in steps:
        name = step["name"] if step["kind"] == "kernel" else "library"
        planned[name] += max(lengths) if "per_time_step" in step else 1
    assert Counter(name for name in launches if name not in KERNELS) == planned  # a layout is no part of the plan
