"""The search for launch shapes. Without a GPU the kernels are interpreted; the clock is always a fake."""

import pytest
import torch

pytest.importorskip("triton")

from support import DEVICE, module, plan
from triton.runtime.errors import OutOfResources

from brainc._tensors import Packed, accept
from brainc.driver.feeding import bind
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.launchers import Compiled, Interpreted
from brainc.kernels.triton.tuned import candidates, record_path, recorded_shape
from brainc.runtime.plans import tuning
from brainc.runtime.plans.executor import Executor
from brainc.runtime.plans.steps import KernelStep

GPU = "a test's GPU"
NETWORKS = {
    "tiles and batch": "x = Input {200}; g = ParameterTensor {200}; y = Softmax (x .* g)",
    "long rows": "x = Input {65536}; y = ReduceLogSum (x)",
    "where": "x = Input {20}; y = ReduceSum (BS.Sequences.Gather (ReduceSum (x) > 0, x), axis='sequence')",
    "scatter": "x = Input {9, sparse=true}; E = ParameterTensor {(4:9)}; y = Tanh (E * x)",
    "scan": "x = Input {20}; y = Sigmoid (x) .* PastValue (20, y) + x",
    "loop": "x = Input {20}; H = ParameterTensor {(20:20)}; y = Tanh (x + H * PastValue (20, y))",
}


class InterpretedInShape(Interpreted):
    def __init__(self, kernel, shape=None):
        super().__init__(kernel, large_blocks=False)
        self._shape = shape or candidates(kernel)[0]

    def shape(self, rows, sequences):
        return self._shape


LAUNCHER = Compiled if DEVICE.type == "cuda" else InterpretedInShape


@pytest.fixture(autouse=True)
def launcher(monkeypatch):
    monkeypatch.setattr(tuning, "Compiled", LAUNCHER)


def prepared(text, lengths, grad="loss"):
    """An executor of the network with its gradients, and its arguments."""
    text += "; loss = Sin (y)"
    net, generator, rows = module(text, "torch"), torch.Generator().manual_seed(0), sum(lengths)
    (node,) = net._caller.selection.inputs
    x = torch.randn(rows, node.type.size, generator=generator)
    if node.type.sparse:
        x = x.relu().to_sparse()
    tensors, layouts = bind([node], {"x": accept(node, Packed(x.to(DEVICE), lengths), DEVICE, torch.float32)})
    return Executor(plan(text, grad), DEVICE, LAUNCHER), tensors | net.state_dict(), layouts


def kernel_steps(executor):
    return [step for step in executor.steps if isinstance(step, KernelStep) and not step.step.cached]


def clock(*times):
    """Runs each trial twice, and gives these times and then 1."""
    times = iter(times)
    return lambda launch: (launch(), launch(), next(times, 1))[-1]


@pytest.mark.parametrize("name", NETWORKS)
def test_every_candidate_gives_the_same_values(name):
    lengths = {"long rows": [1], "loop": [3, 0, 2]}.get(name, [37, 0, 4])
    executor, *arguments = prepared(NETWORKS[name], lengths, grad=None if name == "long rows" else "loss")
    want, steps = executor(*arguments), kernel_steps(executor)
    for number in range(1, max(len(candidates(step.kernel)) for step in steps)):
        for step in steps:
            shapes = candidates(step.kernel)
            step.launcher = LAUNCHER(step.kernel, shapes[number % len(shapes)])
        torch.testing.assert_close(executor(*arguments), want, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", ["scatter", "where", "loop"])
def test_the_fastest_shape_is_kept_and_not_searched_for_again(name):
    executor, *arguments = prepared(NETWORKS[name], [3, 4])
    want, steps = executor(*arguments), kernel_steps(executor)
    tuning.tune(executor, *arguments, GPU, clock(1, 0.5))
    chosen = [recorded_shape(step.kernel, GPU) for step in steps]
    assert chosen == [candidates(step.kernel)[step is steps[0]] for step in steps]
    assert chosen == [step.launcher.shape(0, 0) for step in steps]
    assert recorded_shape(steps[0].kernel, "another GPU") is None
    torch.testing.assert_close(executor(*arguments), want)
    tuning.tune(executor, *arguments, GPU, lambda _: pytest.fail("timed again"))


def test_a_gain_within_the_noise_is_ignored():
    executor, *arguments = prepared(NETWORKS["scatter"], [3])
    tuning.tune(executor, *arguments, GPU, clock(1, 0.99))
    assert all(recorded_shape(step.kernel, GPU) == candidates(step.kernel)[0] for step in kernel_steps(executor))


def test_a_shape_that_the_gpu_cannot_launch_is_passed_over(monkeypatch):
    class Choosy(LAUNCHER):
        def build(self):
            if self._shape != candidates(self._kernel)[0]:
                raise OutOfResources(2, 1, "shared memory")

    monkeypatch.setattr(tuning, "Compiled", Choosy)
    executor, *arguments = prepared(NETWORKS["scatter"], [3])
    tuning.tune(executor, *arguments, GPU, clock(1, 0.1))
    assert all(recorded_shape(step.kernel, GPU) == candidates(step.kernel)[0] for step in kernel_steps(executor))


def test_an_empty_minibatch_leaves_no_record():
    executor, *arguments = prepared(NETWORKS["scan"], [0])
    tuning.tune(executor, *arguments, GPU, clock())
    assert {recorded_shape(step.kernel, GPU) for step in kernel_steps(executor)} == {None}


@pytest.mark.parametrize("content", [b"", b'{"ROWS": ', b"[1]", b'{"rows": 1}', b'{"ROWS": 3}', b"\xff\xfe"])
def test_a_damaged_record_counts_as_none(content):
    (kernel,) = emit_plan(plan(NETWORKS["tiles and batch"])).values()
    record_path(kernel, GPU).parent.mkdir(parents=True)
    record_path(kernel, GPU).write_bytes(content)
    assert recorded_shape(kernel, GPU) is None


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_tuning_with_the_real_clock():
    x = torch.randn(500, 200, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    tuned, plain = (module(NETWORKS["tiles and batch"], "triton", tune=tune) for tune in (True, False))
    torch.testing.assert_close(tuned(x=x)["y"], plain(x=x)["y"])


def test_twins_are_timed_once_and_both_get_the_shape():
    text = "x = Input {200}; W = ParameterTensor {(200:200)}; y = Tanh (W * Tanh (W * x))"
    executor, *arguments = prepared(text + "; outputNodes = (y)", [3], grad=None)
    first, second = kernel_steps(executor)
    trials, timer = [], clock(1, 0.5)
    tuning.tune(executor, *arguments, GPU, lambda launch: trials.append(launch) or timer(launch))
    assert len(trials) == len(candidates(first.kernel))
    assert first.launcher.shape(0, 0) == second.launcher.shape(0, 0) == candidates(first.kernel)[1]
