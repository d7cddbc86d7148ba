"""Ways to run a network from a test. Everything runs on the GPU where there is one."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import brainc
from brainc.cli.compile import plan_of
from brainc.cli.main import main
from brainc.driver.selection import Selection, choose_outputs
from brainc.dsl.reader import parse_network
from brainc.kernels.triton.build import has_triton
from brainc.kernels.triton.launchers import Interpreted
from brainc.lowering.ir.graph import PRECISIONS
from brainc.runtime.backends import Backend, default_device

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
DEVICE = default_device()
# The back ends that are compared with `torch`.
COMPILED = os.environ.get("BRAINC_TEST_BACKENDS", "native,triton" if has_triton() else "native").split(",")
GOLDEN = sorted((ROOT / "tests" / "golden").glob("*.json"))
FUSION = sorted((ROOT / "tests/lowering/schedule/fusion").glob("*.bs"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not in ../shared/data")


def cli(*args, code=0):
    result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_files(folder, text, inputs, *flags, params=None):
    """`brainc run` on arrays laid out as in an .npz."""
    (folder / "net.bs").write_text(text)
    for flag, arrays in (("--input", inputs), ("--params", params)):
        if arrays:
            np.savez(folder / f"{flag[2:]}.npz", **{name: np.asarray(x) for name, x in arrays.items()})
            flags += (flag, folder / f"{flag[2:]}.npz")
    cli("run", folder / "net.bs", "--output", folder / "out.npz", *flags)
    with np.load(folder / "out.npz") as results:
        return dict(results)


def golden_record(case):
    return case.with_suffix(".bs").read_text(), json.loads(case.read_text())


def device_of(backend):
    return torch.device("cpu") if backend == "native" else DEVICE


def module(text, backend, **options):
    return brainc.compile(text, backend=backend, device=device_of(backend), **{"outputs": "y", **options})


def packed(*sequences, dtype=torch.float32):
    """Sequences of numbers, or of lists of numbers."""
    rows = [x if isinstance(x, list) else [x] for sequence in sequences for x in sequence]
    values = torch.tensor(rows, dtype=dtype, device=DEVICE).reshape(len(rows), len(rows[0]) if rows else 1)
    return brainc.Packed(values, [len(sequence) for sequence in sequences])


def samples_of(result):
    return result.values if isinstance(result, brainc.Packed) else result


def as_lists(result):
    """The reverse of `packed`; a result that is not a sequence gives its samples."""
    values = samples_of(result)
    samples = [sample.flatten().tolist() for sample in values.detach()]
    rows = [x[0] if len(x) == 1 else x for x in samples]
    if not isinstance(result, brainc.Packed):
        return rows
    ends = np.cumsum(np.asarray(result.lengths))
    return [rows[end - length : end] for end, length in zip(ends, result.lengths.tolist(), strict=True)]


def evaluate(text, backend, **inputs):
    with torch.no_grad():
        return as_lists(module(text, backend)(**inputs)["y"])


def plan(text, grad=None, precision="float"):
    network = parse_network(text)
    outputs = choose_outputs(network, [] if network.groups["output"] else ["y"], "")
    selection = Selection(network, outputs, PRECISIONS[precision], grad and network.find(grad))
    return plan_of(selection.graphs(selection.declared_feeds()))


@contextmanager
def gpu_launch_shapes(observer=None):
    """Makes the interpreter use a GPU's small blocks and large grids, so that programs must cooperate."""
    if DEVICE.type == "cuda":
        yield
        return
    with mock.patch.object(Backend, "launcher", lambda _, k: Interpreted(k, large_blocks=False, observer=observer)):
        yield


def random_inputs(net, lengths, seed=0):
    """Normal values for each dense input of a module, and one index a sample for each sparse one."""
    generator, rows = torch.Generator().manual_seed(seed), sum(lengths)
    inputs, device = {}, net._brainc_like.device
    for node in net._caller.selection.inputs:
        if node.type.sparse:
            values = torch.randint(node.type.size, (rows,), generator=generator).to(device)
        else:
            values = torch.randn(rows, *node.type.shape[::-1], generator=generator, dtype=torch.float64)
            values = values.to(device, net._brainc_like.dtype).requires_grad_()
        inputs[node.name] = brainc.Packed(values, lengths)
    return inputs


def values_and_gradients(net, inputs):
    """The outputs, and the gradients of a fixed random weighting of them."""
    outputs = {name: samples_of(y) for name, y in net(**inputs).items()}
    leaves = {name: x.values for name, x in inputs.items() if x.values.requires_grad} | dict(net.named_parameters())
    flowing = [y for y in outputs.values() if y.requires_grad]
    weights = [torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y) for y in flowing]
    found = (
        torch.autograd.grad(flowing, list(leaves.values()), weights, allow_unused=True)
        if flowing
        else [None] * len(leaves)
    )
    gradients = {
        f"grad.{name}": torch.zeros_like(x) if dx is None else dx
        for (name, x), dx in zip(leaves.items(), found, strict=True)
    }
    return {name: y.detach() for name, y in outputs.items()} | gradients


def assert_back_ends_agree(text, lengths, *, precision="float", inputs=None, backends=COMPILED, **options):
    """Each compiled back end against the torch back end in double precision."""
    reference = module(text, "torch", precision="double", **options)
    nets = {backend: module(text, backend, precision=precision, **options) for backend in backends}
    first = nets[backends[0]]
    reference.load_state_dict(first.state_dict())
    given = random_inputs(first, lengths) | (inputs or {})
    want = values_and_gradients(reference, _moved(given, DEVICE, torch.float64))
    for backend, net in nets.items():
        net.load_state_dict(first.state_dict())
        _assert_close(values_and_gradients(net, _moved(given, device_of(backend))), want, precision, backend)


def _moved(inputs, device, real=None):
    def move(x):
        return x.detach().to(device, real if x.is_floating_point() else None).requires_grad_(x.requires_grad)

    return {name: x._replace(values=move(x.values)) for name, x in inputs.items()}


def _assert_close(got, want, precision, backend):
    assert got.keys() == want.keys()
    # Some tens of roundings in the precision; in double, room for long sums too.
    tolerance = {"double": 1e-11, "float": 2e-5, "half": 4e-3, "bfloat16": 4e-2}[precision]
    for name, y in want.items():
        finite = y[y.isfinite()]
        scale = max(finite.abs().max().item(), 1) if finite.numel() else 1
        torch.testing.assert_close(
            got[name].to(y.device, torch.float64),
            y,
            rtol=tolerance,
            atol=tolerance * scale,
            equal_nan=True,
            msg=lambda m, name=name: f"{name} on {backend}: {m}",
        )
