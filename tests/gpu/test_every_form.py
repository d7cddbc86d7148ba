"""Every form of kernel and every loop strategy, compiled and at sizes that fill a GPU, against the torch back end.

With BRAINC_TINY set, a few samples run in Triton's interpreter instead.
"""

import os

import numpy as np
import pytest
from ops.test_pairs import EXPRESSIONS, PRELUDE, attention
from state_models import KEPT, slstm, text
from support import DEVICE, FUSION, assert_back_ends_agree

import brainc
from brainc.driver.selection import Selection
from brainc.dsl.reader import parse_network
from brainc.kernels.cpu.machine import host
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import DType
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import schedule
from brainc.lowering.schedule.strategies import STRATEGIES

pytest.importorskip("triton")
TINY = bool(os.environ.get("BRAINC_TINY"))
runs = pytest.mark.skipif(DEVICE.type != "cuda" and not TINY, reason="needs a GPU")

NETWORKS = {path.stem: path.read_text() for path in FUSION}
NETWORKS["loop-lstm-1024"] = NETWORKS["loop-lstm-300"].replace("1200", "4096").replace("300", "1024")
NETWORKS["loop-wide-linear"] = NETWORKS["loop-gated-linear"].replace("256", "2048")
LOOPS = [name for name, source in NETWORKS.items() if "PastValue" in source]
for size, names in ((64, ("gated", "scalar decay", "gated delta", "selective", "mlstm")), (128, ("rwkv 6", "delta"))):
    NETWORKS |= {f"state-{name.replace(' ', '-')}": text(KEPT[name], size, size, 4) for name in names}
NETWORKS["state-odd-sizes"] = text(KEPT["backwards, from a learnt state"], 40, 21, 3)
NETWORKS["state-strong-decay"] = text(KEPT["gated"], 64, 64, 2).replace("Sigmoid (g)", "Sigmoid (2 * g)")
NETWORKS["heads-slstm"] = slstm("side by side", 128, 16)
NETWORKS |= {f"pairs-{name.replace(' ', '-')}": f"{PRELUDE}y = {source}" for name, source in EXPRESSIONS.items()}
NETWORKS |= {f"ragged-attention-{size}": attention(size, size, 1, causal=True) for size in (64, 128)}
NETWORKS["ragged-attention-odd-sizes"] = attention(40, 21, 3, window=100, cross=True)
NETWORKS["ragged-transcripts"] = """z = Input {200}; labels = SparseInput {200}; mark = Input {1}
    graph = LabelsToGraph (labels .* (1 + (mark > 0.5)))
    y = ForwardBackward (graph, z, 199, delayConstraint=9) + EditDistanceError (labels, z, squashInputs=true)"""
RAGGED = [0, 1, 48, *np.random.default_rng(0).integers(3, 30, 130).tolist()]
LONG = [1500, 0, 333]
MOST_VALUES = 2**24  # of one input


def check(name, lengths, **options):
    source = NETWORKS[name]
    width = max(node.type.size for node in parse_network(source).nodes if node.type.axis and not node.type.sparse)
    lengths = [n for n, end in zip(lengths, np.cumsum(lengths), strict=True) if end * width <= MOST_VALUES]
    try:
        assert_back_ends_agree(source, [2, 0, 3] if TINY else lengths, backends=["triton"], **options)
    except brainc.Error as fault:
        if "cannot use the strategy" not in str(fault):
            raise
        pytest.skip("the strategy does not apply")


@runs
@pytest.mark.parametrize("name", NETWORKS)
def test_as_brainc_chooses(name):
    check(name, RAGGED)


@runs
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", LOOPS)
def test_with_each_strategy(name, strategy):
    check(name, RAGGED, loop_strategy=strategy)


@runs
@pytest.mark.parametrize("name", [name for name in NETWORKS if name.startswith("ragged") or "linear" in name])
def test_with_long_sequences_that_programs_share(name):
    check(name, LONG)


@runs
@pytest.mark.parametrize("precision", ["double", "bfloat16"])
@pytest.mark.parametrize(
    "name",
    [
        "dense-layer-norm",
        "ragged-attention-64",
        "ragged-attention-128",
        "loop-gated-linear",
        "loop-lstm",
        "loop-lstm-300",
        "state-gated",
    ],
)
def test_in_other_precisions(name, precision):
    check(name, RAGGED[:20], precision=precision)


def steps_of(name, **options):
    """With those inside loops and sweeps."""
    network = parse_network(NETWORKS[name])
    selection = Selection(network, {"y": network.find("y")}, DType.FLOAT, network.find("y"))
    graphs = selection.graphs(selection.declared_feeds())
    stages = schedule(graphs.outputs | gradients_of_sum(graphs.differentiated, graphs.wanted), **options).stages
    inner = (stage.recurrence.plan.steps if stage.recurrence else stage.phases for stage in stages)
    return [*stages, *(step for steps in inner for step in steps)]


def test_the_networks_have_every_form_and_strategy(thorough):
    """So a new one needs a network here. A form that only a CPU has does not."""
    if not thorough and DEVICE.type != "cuda":
        pytest.skip("schedules every network")
    steps = [step for name in NETWORKS for step in steps_of(name)]
    for strategy in set(STRATEGIES) - {step.strategy[0] for step in steps if step.strategy}:
        assert any(
            step.strategy[0] == strategy for step in steps_of("loop-lstm", loop_strategy=strategy) if step.strategy
        )
    on_a_cpu = steps_of("loop-lstm", target=host().target) + steps_of("ragged-attention-pool", target=host().target)
    assert {step.group.form for step in steps + on_a_cpu} == set(Form)
