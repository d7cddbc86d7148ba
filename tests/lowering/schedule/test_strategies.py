import numpy as np
import pytest
import torch
from support import (
    COMPILED,
    DEVICE,
    GOLDEN,
    as_lists,
    assert_back_ends_agree,
    device_of,
    golden_record,
    gpu_launch_shapes,
    module,
    packed,
    plan,
    random_inputs,
    samples_of,
    values_and_gradients,
)

import brainc
from brainc.lowering.ir import primitives as p
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.strategies import STRATEGIES

pytest.importorskip("triton")
LOOPS = [case for case in GOLDEN if case.stem.startswith("loop-")]
LINEAR = {"loop-backwards", "loop-gated-linear", "loop-running-sum"}
LSTM = """
x = Input {5}; W = ParameterTensor {(4 * n : 5)}; H = ParameterTensor {(4 * n : n)}; b = ParameterTensor {4 * n}
z = W * x + H * PastValue (n, y, defaultHiddenActivation=0) + b
gate (k) = Slice (n * k, n * (k + 1), z)
c = Sigmoid (gate (1)) .* PastValue (n, c, defaultHiddenActivation=0) + Sigmoid (gate (0)) .* Tanh (gate (2))
y = Sigmoid (gate (3)) .* Tanh (c)
"""


def strategies(text, grad=None):
    stages = plan(text, grad).stages
    return [stage.strategy[0] for stage in stages if stage.strategy and stage.group.form is not Form.CHUNKS]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("case", LOOPS, ids=lambda case: case.stem)
@pytest.mark.parametrize("backend", COMPILED)
def test_each_strategy_gives_cntks_values_and_gradients(backend, case, strategy):
    text, record = golden_record(case)
    net = module(text, backend, outputs=["y", record["grad"]], loop_strategy=strategy)
    leaves = {
        name: torch.tensor(x, device=device_of(backend), requires_grad=True)
        for name, x in record["inputs"].items()
        if "." not in name
    }
    inputs = {name: brainc.Packed(x, record["inputs"][f"{name}.lengths"]) for name, x in leaves.items()}
    net.load_state_dict({name: torch.tensor(x) for name, x in record["params"].items()})
    if strategy == "scan" and case.stem not in LINEAR:
        with pytest.raises(brainc.Error, match="not elementwise and linear"):
            net(**inputs)
        return
    results = {name: samples_of(y) for name, y in net(**inputs).items()}
    results[record["grad"]].sum().backward()
    results |= {f"grad.{name}": x.grad for name, x in (*leaves.items(), *net.named_parameters())}
    for name, want in record["expected"].items():
        if not name.endswith(".lengths"):
            have = 0 if results[name] is None else results[name].detach().cpu().squeeze()
            np.testing.assert_allclose(have, np.squeeze(want), rtol=1e-4, atol=1e-4, err_msg=name)


def test_the_strategy_follows_from_the_graph():
    assert strategies("x = Input {4}; y = (x - PastValue (4, y) / 3) .* Sigmoid (x)", "y") == ["scan", "scan"]
    assert strategies("x = Input {4}; y = BS.Boolean.If (BS.Loop.IsFirst (y), x, PastValue (4, y))") == ["scan"]
    assert strategies("x = Input {4}; p = PastValue (4, y); y = x + p .* p") == ["persistent"]
    assert strategies(f"n = 128 {LSTM}", "y") == ["persistent", "persistent"]
    [repeated] = [step for step in plan(f"n = 256 {LSTM}").steps if step.loop]
    assert repeated.strategy[0] == "tiled" and "too much for one program" in repeated.strategy[1]
    convolved = "x = Input {(4:4:2)}; y = Tanh (x + ConvolutionalLayer {2, (3:3), pad=true} (PastValue ((4:4:2), y)))"
    assert strategies(convolved) == ["steps"]


@pytest.mark.parametrize("strategy", [None, "steps"])
def test_an_lstm_equals_torchs_own(strategy, backend):
    net = module(f"n = 6 {LSTM}", backend, precision="double", loop_strategy=strategy)
    peer = torch.nn.LSTM(5, 6, dtype=torch.float64, device=DEVICE)
    weights = {"weight_ih_l0": net.W.T, "weight_hh_l0": net.H.T, "bias_ih_l0": net.b, "bias_hh_l0": 0 * net.b}
    x = random_inputs(net, [3, 7, 1, 7])["x"]
    ours = net(x=x)["y"].values
    theirs = torch.cat([torch.func.functional_call(peer, weights, piece)[0] for piece in x.values.split(x.lengths)])
    torch.testing.assert_close(ours, theirs)
    leaves = [x.values, *net.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (ours, theirs)))


@pytest.mark.parametrize(
    "cell",
    [
        "Tanh (W * Splice ((x : p : Sin (x))))",
        "Tanh (TransposeTimes (Transpose (W), Splice ((x : x : p))))",
        "Tanh (V * x + H * p + V * Sin (x) - Exp (x))",
    ],
)
def test_only_what_needs_the_state_stays_in_the_loop(cell):
    text = "x = Input {4}; W = ParameterTensor {(4:12)}; V = ParameterTensor {(4:4)}; H = ParameterTensor {(4:4)}"
    text += f"\np = PastValue (4, y); y = {cell}"
    [loop] = [stage for stage in plan(text).stages if stage.recurrence]
    tasks = [task for step in loop.recurrence.plan.steps for task in step.group.tasks]
    assert [task.domain.size for task in tasks if isinstance(task.value.op, p.Reduce)] == [16]
    assert [x.type.size for x in loop.reads if x.axis] == [4]
    assert_back_ends_agree(text, [3, 0, 5], precision="double")


def test_a_bias_needs_no_launch_and_a_scan_saves_no_gate():
    assert [step.is_library for step in plan(f"n = 8 {LSTM}").steps] == [True, False]
    net = module("x = Input {4}; g = Input {4}; a = Sigmoid (g); y = a .* PastValue (4, y) + (1 - a) .* x", "triton")
    inputs, saved = random_inputs(net, [5]), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        y = net(**inputs)["y"]
    given = {x.values.data_ptr() for x in inputs.values()}
    (computed,) = [x for x in saved if x.data_ptr() not in given]
    assert torch.equal(computed, y.values)


def test_weight_gradients_are_products_after_the_backward_loop():
    stages = plan(f"n = 8 {LSTM}", "y").stages
    last_loop = max(i for i, stage in enumerate(stages) if stage.recurrence)
    assert sorted(s.writes[0].shape for s in stages[last_loop:] if s.is_library and not s.writes[0].axis) == [
        (5, 32),
        (8, 32),
    ]


@pytest.mark.parametrize("strategy", [None, "persistent", "steps"])
@pytest.mark.parametrize("lengths", [[], [0, 0], [1], [70, 0, 2]])
def test_empty_short_and_long_sequences(lengths, strategy):
    text = "x = Input {20}; s = ParameterTensor {20}; y = Sigmoid (x) .* FutureValue (20, y, initialState=s) + x"
    with gpu_launch_shapes():
        assert_back_ends_agree(text, lengths, precision="double", loop_strategy=strategy)


def test_a_scan_stays_finite_where_the_recurrence_does(backend):
    grow = module("x = Input {1}; y = 1000 .* PastValue (1, y, defaultHiddenActivation=0) + x", backend)
    assert as_lists(grow(x=packed([0] * 40 + [1, 1]))["y"]) == [[0] * 40 + [1, 1001]]
    forget = module("x = Input {1}; a = Input {1}; y = a .* PastValue (1, y, defaultHiddenActivation=0) + x", backend)
    found = forget(x=packed([0] * 64 + [1] * 64), a=packed([10] * 64 + [0] + [0.5] * 63))["y"]
    assert as_lists(found)[0] == pytest.approx([0] * 64 + [2 - 0.5**i for i in range(64)])
    latch = module("x = Input {1}; y = BS.Boolean.If (x == 0, PastValue (1, y), x)", backend)
    assert as_lists(latch(x=packed([float("inf"), 0, 2, 0]))["y"]) == [[float("inf")] * 2 + [2, 2]]


CELLS = {
    "wide": "y = Tanh (x + ParameterTensor {(3:1100)} * Tanh (ParameterTensor {(1100:3)} * p))",
    "attention": "e = BS.Sequences.Last (x .* Transpose (Sin (x)))\ny = Tanh (x + e * Softmax (TransposeTimes (e, p)))",
    "lookup": "y = x + GatherPacked (Argmax (p), ParameterTensor {(3:3), init='uniform1'}) .* p",
    "two states": "q = PastValue (3, u, timeStep=3); u = Sin (p + q); y = x + u .* Tanh (p)",
    "other axis": "y = Tanh (BS.Sequences.Gather (Slice (0, 1, x) < 99, x) + p + x)",
    "sparse": "s = Input {3, sparse=true}; y = Tanh (x .* TransposeTimes (s, p) + x)",
    "stacked": "f = Tanh (x + PastValue (3, f)); g = Tanh (f + FutureValue (3, g)); y = Tanh (g .* p + f)",
}


@pytest.mark.filterwarnings("ignore:.*axis")
@pytest.mark.parametrize("strategy", [None, "tiled", "steps"])
@pytest.mark.parametrize("name", CELLS)
def test_home_made_cells(name, strategy):
    assert_back_ends_agree(
        f"x = Input {{3}}; p = PastValue (3, y)\n{CELLS[name]}", [5, 1, 4], precision="double", loop_strategy=strategy
    )


@pytest.mark.filterwarnings("ignore:.*axis")
@pytest.mark.parametrize("name", CELLS)
def test_the_torch_back_end_stays_right_when_lengths_repeat(name):
    text = f"x = Input {{3}}; p = PastValue (3, y, initialState=BS.Sequences.Last (x))\n{CELLS[name]}"
    reused = module(text, "torch", precision="double")
    for seed in range(4):
        with torch.no_grad():
            for parameter in reused.parameters():
                parameter *= 1.5
        fresh, inputs = module(text, "torch", precision="double"), random_inputs(reused, [4, 4], seed)
        fresh.load_state_dict(reused.state_dict())
        torch.testing.assert_close(values_and_gradients(reused, inputs), values_and_gradients(fresh, inputs))


def test_values_inside_a_loop_can_be_outputs(backend):
    net = module(f"n = 2 {LSTM}", backend, outputs=["z", "c", "y"])
    found = values_and_gradients(net, random_inputs(net, [3, 2]))
    torch.testing.assert_close(found["y"], found["z"][:, 6:].sigmoid() * found["c"].tanh())
