"""Runs a form, and checks its result and gradients against double precision."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import brainc
from benchmarks.workloads.workload import Data, Form, Tensors, Workload

TOLERANCE = 2e-4  # of the largest value of each result
Step = Callable[[], Sequence[Tensor]]  # gives the result, then the gradients


class WrongValues(Exception):
    pass


@dataclass(frozen=True)
class Minibatch:
    """One set of lengths: its data, a gradient for its result, and the right values."""

    data: Data
    given: Tensors
    dy: Tensor
    expected: dict[str, Tensor]


def minibatches_of(workload: Workload, device: torch.device) -> list[Minibatch]:
    """All have the first one's parameters, and each has inputs of its own."""
    parameters = dict(brainc.compile(workload.text, outputs="y").named_parameters())
    minibatches: list[Minibatch] = []
    for lengths in workload.minibatches:
        data = Data(lengths, device)
        if minibatches:
            data.built, data.random = minibatches[0].data.built, minibatches[0].data.random
        given = dict(workload.tensors(data))
        given |= {name: minibatches[0].given[name] for name in parameters if minibatches}
        minibatches.append(Minibatch(data, given, *reference(workload, data, given)))
    return minibatches


def reference(workload: Workload, data: Data, given: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
    """A random gradient for the result; the result, and the gradients that follow."""
    wide = {name: x.detach().double().requires_grad_() if x.requires_grad else x for name, x in given.items()}
    form = next(iter(workload.peers.values()))(data, wide)
    y = form.unpack(form.function(*form.operands))
    dy = data.normal(*y.shape).detach()
    leaves = {name: x for name, x in wide.items() if x.requires_grad}
    results = dict(zip(leaves, torch.autograd.grad(y, list(leaves.values()), dy.double()), strict=True))
    return dy, {name: x.detach().float() for name, x in (results | {"y": y}).items()}


def step_of(form: Form, dy: Tensor | None) -> Step:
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


def check(form: Form, results: Sequence[Tensor], given: Tensors, expected: dict[str, Tensor]) -> float:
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
