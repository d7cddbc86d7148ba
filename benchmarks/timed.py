"""Checks each form of a workload against double precision, then times it. The same code runs on any device."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks.catalogue import brainc_form
from benchmarks.report import Record
from benchmarks.static import traffic_of
from benchmarks.workload import PASSES, Data, Form, Peer, Tensors, Workload
from brainc.runtime.plans.timing import WARM_UPS, seconds_per_call, synchronize

TOLERANCE = 2e-4  # of the largest value of each result
Step = Callable[[], Sequence[Tensor]]  # gives the result, then the gradients


class WrongValues(Exception):
    pass


def forms_of(workload: Workload, tune: bool = False) -> dict[str, Peer]:
    return {
        "brainc": partial(brainc_form, workload, tune=tune),
        **workload.peers,
        "brainc, torch back end": partial(brainc_form, workload, backend="torch"),
    }


def measure(workload: Workload, forms: dict[str, Peer], device: torch.device, budget: float | None) -> Iterator[Record]:
    """A record for each form and pass. Without a `budget` of seconds for each, they are only built and checked."""
    torch.backends.cudnn.allow_tf32 = False  # float means float, for all
    torch.compiler.reset()  # or a function that many workloads share would run out of recompilations
    data = Data(workload.lengths, device)
    given = workload.tensors(data)
    dy, expected = _reference(workload, data, given)
    for name, make in forms.items():
        form = None
        for which in PASSES:
            record: Record = {"workload": workload.name, "form": name, "pass": which}
            try:
                form = form or make(data, given)
                step = _step(form, dy if which != "forward" else None)
                for _ in range(WARM_UPS if name == "brainc" else 1):  # launched one by one, recorded and replayed
                    record["error"] = _check(form, step(), given, expected)
                if budget is not None:
                    record["seconds"] = seconds_per_call(step, device, budget, warm_ups=0)
            except Exception as fault:  # one form's failure must not cost the others their turn
                record["failure"] = f"{type(fault).__name__}: {fault}".strip()[:400]
                synchronize(device)  # raises if the GPU is now unusable, and the process is then replaced
            yield record
    if budget is not None:
        yield from _copies(workload, data, given, budget)


def measure_in_turns(workload: Workload, names: Sequence[str], budget: float = 1) -> Iterator[Record]:
    """Each form's best CPU time on one core. They take turns, so that a slow spell of the host hits them alike."""
    data = Data(workload.lengths, torch.device("cpu"))
    given = workload.tensors(data)
    dy, expected = _reference(workload, data, given)
    forms = {name: forms_of(workload)[name](data, given) for name in names}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for which in PASSES:
            steps = {name: _step(form, dy if which != "forward" else None) for name, form in forms.items()}
            errors = {name: _check(forms[name], step(), given, expected) for name, step in steps.items()}
            times: dict[str, list[float]] = {name: [] for name in names}
            while len(times[names[0]]) < (6 if which == "forward" else 2) or sum(map(sum, times.values())) < budget:
                for name, step in steps.items():
                    start = time.process_time()
                    step()
                    times[name].append(time.process_time() - start)
            for name in names:
                record = {"workload": workload.name, "family": workload.family, "form": name, "pass": which}
                yield record | {"error": errors[name], "seconds": min(times[name])}
    finally:
        torch.set_num_threads(threads)


def _reference(workload: Workload, data: Data, given: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
    """A random gradient for the result; the result, and the gradients that follow."""
    wide = {name: x.detach().double().requires_grad_() if x.requires_grad else x for name, x in given.items()}
    form = next(iter(workload.peers.values()))(data, wide)
    y = form.unpack(form.function(*form.operands))
    dy = data.normal(*y.shape).detach()
    leaves = {name: x for name, x in wide.items() if x.requires_grad}
    results = dict(zip(leaves, torch.autograd.grad(y, list(leaves.values()), dy.double()), strict=True))
    return dy, {name: x.detach().float() for name, x in (results | {"y": y}).items()}


def _step(form: Form, dy: Tensor | None) -> Step:
    """Operands are cut off from how they were made, so that the backward pass ends at them."""
    operands = [x.detach().requires_grad_(x.requires_grad) for x in form.operands]
    leaves = [x for x in (*operands, *form.weights.values()) if x.requires_grad]

    def forward() -> Sequence[Tensor]:
        with torch.no_grad():
            return (form.function(*operands),)

    def both() -> Sequence[Tensor]:
        y = form.function(*operands)
        return y.detach(), *torch.autograd.grad(y, leaves, seed)

    if dy is not None:
        like = torch.empty_like(forward()[0]).requires_grad_()
        unpacked = form.unpack(like)
        (seed,) = torch.autograd.grad(unpacked, like, dy.view(unpacked.shape))
    step = forward if dy is None else both
    return _graphed(step, operands[0].device) if form.graphed else step


def _graphed(step: Step, device: torch.device) -> Step:
    if device.type != "cuda":
        return step
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        results = step()

    def replay(kept: Step = step) -> Sequence[Tensor]:  # the graph reads the tensors that `step` holds
        graph.replay()
        return results

    return replay


def _check(form: Form, results: Sequence[Tensor], given: Tensors, expected: dict[str, Tensor]) -> float:
    """Gives the largest error. The gradients of a library's own weights, which have other names, are left out."""
    y, *gradients = results
    found = {"y": form.unpack(y)}
    if gradients:
        operands = [x for x in form.operands if x.requires_grad]
        found |= dict(zip(form.weights, gradients[len(operands) :], strict=True))
        leaves = {name: x for name, x in given.items() if x.requires_grad}
        if operands:
            carried = torch.autograd.grad(
                operands, list(leaves.values()), gradients[: len(operands)], retain_graph=True, allow_unused=True
            )
            found |= {name: dx for name, dx in zip(leaves, carried, strict=True) if dx is not None}
    errors = {
        name: float((found[name].reshape(want.shape) - want).abs().max() / want.abs().max())
        for name, want in expected.items()
        if name in found
    }
    for name, error in errors.items():
        if not error <= TOLERANCE:
            raise WrongValues(f"{name if name == 'y' else 'the gradient of ' + name} is off by {error:.1e}")
    return max(errors.values())


def _copies(workload: Workload, data: Data, given: Tensors, budget: float) -> Iterator[Record]:
    """A copy that moves the least bytes that the workload could: half of them read, and half written."""
    for which, cost in zip(PASSES, traffic_of(workload, data, given), strict=True):
        source = torch.zeros(cost.least // 8, device=data.device)
        seconds = seconds_per_call(partial(torch.empty_like(source).copy_, source), data.device, budget)
        yield {"workload": workload.name, "form": "copy", "pass": which, "seconds": seconds, "bytes": cost.least}
