"""Bytes moved, worked out by hand, and against the addresses that the kernels touch."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import module

from brainc._tensors import Packed, accept
from brainc.driver.feeding import bind, feeds_of
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.schedule.plan import schedule
from brainc.lowering.schedule.target import cpu_target
from brainc.lowering.schedule.traffic import Traffic
from brainc.lowering.schedule.traffic import traffic as formula
from brainc.runtime.layout import Layout
from brainc.runtime.traffic import measure_traffic

CPU = torch.device("cpu")
X = Packed(torch.ones(6, 8), [4, 0, 2])
KEEP = Packed(torch.tensor([[1.0], [0], [0], [1], [0], [1]]), [4, 0, 2])
WORDS = Packed(torch.tensor([3, 3, 7, 3, 0, 7]), [4, 0, 2])
SELECT = "x = Input {8}; keep = Input {1}; y = BS.Sequences.Gather (keep, x .* Tanh (x))"
EMBED = "w = Input {100, sparse=true}; E = ParameterTensor {(8:100)}; y = E * w"


def prepared(text, grad=None, **options):
    net, given = module(text, "torch").cpu(), {"x": X, "keep": KEEP, "w": WORDS}
    selection = net._caller.selection
    fed = {node.name: accept(node, given[node.name], CPU, torch.float32) for node in selection.inputs}
    tensors, layouts = bind(selection.inputs, fed)
    graphs = replace(selection, grad=grad and selection.network.find(grad)).graphs(feeds_of({}, fed))
    gradients = gradients_of_sum(graphs.differentiated, graphs.wanted) if grad else {}
    return schedule({**graphs.outputs, **gradients}, **options), tensors | net.state_dict(), layouts


def traffic(text, grad=None):
    return measure_traffic(*prepared(text, grad), CPU)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("x = Input {8}; y = x .* Tanh (x)", 48 + 48),
        ("x = Input {8}; y = Slice (2, 5, Tanh (x))", 18 + 18),
        ("x = Input {8}; y = Slice (0, 3, x) + Slice (1, 4, x)", 24 + 18),
        ("x = Input {8}; y = BS.Sequences.Last (Tanh (x))", 2 * 8 + 3 * 8),
        ("x = Input {8}; y = PastValue (8, x)", 4 * 8 + 48),
        (EMBED, 6 * 2 + 3 * 8 + 48),  # an index has twice a number's size; three words occur
    ],
)
def test_one_launch_moves_the_least_possible(text, numbers):
    found = traffic(text)
    assert found.total() == found.least() == 4 * numbers


def test_a_gather_reads_only_the_rows_that_it_keeps():
    found = traffic(SELECT)
    assert found.least() == 4 * (6 + 3 * 8 + 3 * 8) < found.total() < 2 * found.least()


def test_a_scatter_writes_only_the_rows_that_it_adds_to():
    found = traffic(EMBED, "y")
    assert [found.moved(step) for step in found.plan.steps[-2:]] == [4 * 800, 4 * (6 * 2 + 3 * 8)]


def test_launches_that_wait_for_a_parameter_to_change_are_left_out():
    found = traffic("x = Input {8}; W = ParameterTensor {(2:8)}; y = Tanh (W) * x")
    assert (found.total(), found.peak()) == (4 * (48 + 16 + 12), 4 * (16 + 12))


@pytest.mark.parametrize("text", [SELECT, EMBED, "x = Input {8}; y = ReduceMax (Slice (1, 4, x), axis='sequence')"])
def test_the_count_equals_what_the_kernels_touch(text):
    pytest.importorskip("triton")
    from brainc.kernels.kernel import Buffer
    from brainc.kernels.triton.launchers import Interpreted
    from brainc.runtime.plans.executor import Executor

    touched = defaultdict(set)

    def launcher(kernel):
        def observe(program, kind, number, addresses):
            if isinstance(argument := kernel.arguments[number], Buffer):
                touched[kernel.name].update(
                    (addresses[:, None] + np.arange(argument.value.dtype.bytes, dtype="u8")).flat
                )

        return Interpreted(kernel, observer=observe)

    steps, tensors, layouts = prepared(text, "y")
    executor = Executor(steps, CPU, launcher)
    executor(tensors, layouts)
    found = measure_traffic(steps, tensors, layouts, CPU)
    for runnable in executor.steps:
        if all(value.dtype.is_real for value in runnable.step.writes):  # a search is counted as reading everything
            assert found.moved(runnable.step) == len(touched[runnable.kernel.name])


@pytest.mark.parametrize(
    ("size", "options", "readings"),
    [
        (8, {}, 1),  # they stay on chip
        (304, {}, 6),  # each sequence's program reads them at each of its steps
        (304, {"loop_strategy": "steps"}, 4),  # a launch for each step of the longest sequence
        (400, {}, 4),  # the same, since all sequences fit one tile
        (304, {"target": cpu_target(32, 16)}, 4),
    ],
)
def test_a_loop_counts_its_weights_each_time_that_it_reads_them(size, options, readings):
    text = f"x = Input {{8}}; y = Tanh (ParameterTensor {{({size}:{size})}} * PastValue ({size}, y) + ReduceSum (x))"
    found = measure_traffic(*prepared(text, **options), CPU)
    in_loop = [step for step in found.plan.steps if step.strategy]
    moved, weights = sum(map(found.moved, in_loop)), 4 * size * size
    assert moved == sum(map(formula, in_loop)).subs({"samples": 6, "steps": 4, "tiles": 4})
    assert 0 < moved - readings * weights <= 6 * 8 * 4 * size  # the rest: each sample's state, a few times


@pytest.mark.parametrize(("lengths", "twice"), [([4, 0, 2], 0), ([70, 32, 33], 64 + 32)])
def test_a_scan_reads_twice_only_the_chunks_that_others_follow(lengths, twice):
    plan, *_ = prepared("x = Input {8}; y = x + PastValue (8, y)")
    layout = Layout.of(lengths)
    assert Traffic(plan, lambda _: layout, {}).moved(plan.steps[0]) == twice * 8 * 4


def test_each_tile_of_sequences_reads_a_cells_weights():
    plan, *_ = prepared(
        "x = Input {8}; y = Tanh (x + ParameterTensor {(8:8)} * PastValue (8, y))", loop_strategy="tiled"
    )
    layout = Layout.of([3] * 16 + [1, 2])
    samples, tiles = 3 * 16 + 3, 3 + 2
    assert Traffic(plan, lambda _: layout, {}).moved(plan.steps[0]) == 4 * (3 * 8 * samples + 64 * tiles)
