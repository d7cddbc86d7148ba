"""Runs a case on each back end, fused and unfused, and compares the values and the gradients."""

import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from compiling import TARGETS
from fake_capture import replaying
from native import small_shares, threads, vectors_of
from support import COMPILED, device_of, gpu_launch_shapes, module, plan, run_files, values_and_gradients

import brainc
from brainc.dsl.reader import parse_network
from brainc.runtime import backends

TOLERANCE = {
    "double": 1e-9,
    "float": 2e-4,
    "half": 1e-2,
    "bfloat16": 8e-2,
}  # of the largest number in a result, or of 1


@contextmanager
def _deterministic():
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _by_module(case, way):
    training = case.route == "training"
    options = {"precision": case.precision, "loop_strategy": case.loop_strategy, "dropout_rate": 0.25}
    net = module(case.text, way, outputs=case.outputs, **options).train(training)
    net.load_state_dict({name: torch.from_numpy(x) for name, x in case.arrays()[1].items()}, strict=False)
    torch.manual_seed(case.seed)
    if case.launches == "graphs":  # one call launches plainly, and the next records graphs for other data
        for lengths in ([2], [1, *case.lengths[::-1]]):
            values_and_gradients(net, _inputs(net, replace(case, lengths=lengths), way))
    results = values_and_gradients(net, _inputs(net, case, way)) | dict(net.named_buffers())
    return {name: x.cpu().double().numpy() for name, x in results.items()}


def _inputs(net, case, backend):
    arrays, real, inputs = case.arrays()[0], net._brainc_like.dtype, {}
    device = device_of(backend)
    for node in net._caller.selection.inputs:
        if node.type.sparse and case.one_hot and backend != "torch":
            values = torch.from_numpy(arrays[f"{node.name}.indices"]).to(device)
        elif node.type.sparse:
            parts = [torch.from_numpy(arrays[f"{node.name}.{part}"]) for part in ("indptr", "indices", "values")]
            values = torch.sparse_csr_tensor(*parts, (len(parts[0]) - 1, node.type.size)).to(device, real)
        else:
            values = torch.from_numpy(arrays[node.name]).to(device, real).requires_grad_()
        inputs[node.name] = brainc.Packed(values, arrays[f"{node.name}.lengths"])
    return inputs


def _by_command(case, way, split):
    inputs, parameters = case.arrays()
    flags = ["--backend", way, "--precision", case.precision, "--grad", case.outputs[0]]
    flags += [word for name in case.outputs for word in ("--node", name)]
    flags += ["--minibatch-size", max(sum(case.lengths) // 2, 1)] * split
    with tempfile.TemporaryDirectory() as folder:
        return run_files(Path(folder), case.text, inputs, *flags, params=parameters)


def _circumstances(case, backend):
    """Of the fused run."""
    if backend == "native":
        if case.vector_bytes:
            yield vectors_of(case.vector_bytes)
        if case.threads > 1:
            yield from (small_shares(), threads(case.threads))
        return
    if case.launches == "gpu":
        yield gpu_launch_shapes()
    if case.launches == "graphs":
        yield replaying(always=True)
    if case.deterministic:
        yield _deterministic()


def results(case, backend, fused=False):
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if fused:
            for circumstance in _circumstances(case, backend):
                stack.enter_context(circumstance)
        else:
            stack.enter_context(mock.patch.object(backends, "schedule", partial(backends.schedule, fused=False)))
        return _by_command(case, backend, fused) if case.route == "command" else _by_module(case, backend)


def assert_close(got, want, tolerance, what):
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=what, strict=True)


def assert_agreement(case, unfused=COMPILED):
    """`unfused` names the back ends that run it that way too."""
    network = parse_network(case.text)
    assert {name: network.find(name).type.shape for name in case.shapes} == case.shapes
    reference = results(case, "torch")
    for backend, fused in (*product(unfused, [False]), *product(COMPILED, [True])):
        found, way = results(case, backend, fused), f"{backend}, {'fused' if fused else 'unfused'},"
        assert found.keys() == reference.keys()
        for name in sorted(reference, key=lambda name: name.startswith("grad.")):
            assert_close(found[name], reference[name], TOLERANCE[case.precision], f"{name}: {way} against torch")


def assert_builds(case, compiler):
    """The kernels of the outputs and their gradients, for each target."""
    loss = " + ".join(f"SumElements (Sin ({name}))" for name in case.outputs)
    whole = plan(f"{case.text}loss = {loss}\noutputNodes = ({' : '.join(case.outputs)})", "loss", case.precision)
    for target in TARGETS:
        compiler.assert_builds(whole, target)
