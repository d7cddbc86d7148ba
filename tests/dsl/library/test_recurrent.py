"""Recurrent cells, layers and stacks, against their formulas and torch.nn."""

import numpy as np
import pytest
import torch
from support import assert_back_ends_agree

LENGTHS = (4, 1, 3)
INPUTS = "x = Input {3}; a = Input {2}; Aux (input, state) = a\n"
GAIN = "beta.ElementTimesArgs[1]._.PlusArgs[1]._.ElementTimesArgs[1]"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Reader:
    """The parameters under one name. It records which were read, so that a test can show there are no others."""

    def __init__(self, p, prefix="", read=None):
        self.p, self.prefix, self.read = p, prefix, set() if read is None else read

    def __truediv__(self, name):
        return Reader(self.p, f"{self.prefix}{name}.", self.read)

    def __contains__(self, name):
        return self.prefix + name in self.p

    def __getitem__(self, name):
        self.read.add(self.prefix + name)
        return self.p[self.prefix + name]

    def get(self, name):
        self.read.add(self.prefix + name)
        return self.p.get(self.prefix + name, 0)

    def gain(self, name):
        return np.logaddexp(0, 4 * self[name]) / 4 if name in self else 1


def scan(step, x, aux, h, c, backwards=False):
    outputs = []
    for t in range(len(x))[:: -1 if backwards else 1]:
        h, c = step(x[t], None if aux is None else aux[t], h, c)
        outputs.append(h)
    return np.array(outputs[::-1] if backwards else outputs)


def block(p):
    def step(x, aux, h, c):
        total = p["B"] + p["W"] @ x + p["H"] @ (p.gain("Sdh.param") * h) + (0 if aux is None else p["A"] @ aux)
        i, g, f, o = np.split(total, 4)
        seen = p.gain("Sdc.param") * c
        c = sigmoid(f + p.get("Cf") * seen) * c + sigmoid(i + p.get("Ci") * seen) * np.tanh(g)
        m = sigmoid(o + p.get("Co") * p.gain("Sct.param") * c) * np.tanh(c)
        return p["Wmr"] @ (p.gain("Sht.param") * m) if "Wmr" in p else m, c

    return step


def affine(p, x, aux, h):
    """`B + W * x [+ A * aux] + H * h`, whose parameters are named by their places in that sum."""
    total, p = p["PlusArgs[1].TimesArgs[0]"] @ h, p / "PlusArgs[0]"
    if aux is not None:
        total, p = total + p["PlusArgs[1].TimesArgs[0]"] @ aux, p / "PlusArgs[0]"
    return total + p["PlusArgs[0]"] + p["PlusArgs[1].TimesArgs[0]"] @ x


def lstmp(p):
    p = p / "lstmState"

    def step(x, aux, h, c):
        def gate(name, cell):
            q = p / f"_.{name}._"
            return sigmoid(affine(q / "PlusArgs[0]", x, aux, h) + q["PlusArgs[1].ElementTimesArgs[0]"] * cell)

        h, seen = p.gain(f"_.dhs.{GAIN}") * h, p.gain(f"_.dcs.{GAIN}") * c
        c = gate("ft", seen) * c + gate("it", seen) * np.tanh(affine(p / "_.bit.ElementTimesArgs[1].z", x, aux, h))
        m = gate("ot", p.gain(f"_.ot._.PlusArgs[1].ElementTimesArgs[1].{GAIN}") * c) * np.tanh(c)
        return p["h.Wmr"] @ (p.gain(f"h.htp.TimesArgs[1].{GAIN}") * m) if "h.Wmr" in p else m, c

    return step


def gru(p):
    p = p / "gruState._"

    def step(x, aux, h, c):
        s = p.gain(f"dhs.{GAIN}") * h
        z, r = sigmoid(affine(p / "zt._", x, aux, s)), sigmoid(affine(p / "rt._", x, aux, s))
        c = np.tanh(affine(p / "ct.z", x, aux, r * s))
        return (1 - z) * c + z * s, c

    return step


def tenth(size):
    return np.full(size, 0.1)


@pytest.mark.parametrize(
    ("options", "cells", "names"),
    [
        ("", 4, ""),
        (", goBackwards=true", 4, ""),
        (", usePeepholes=true, allowOptimizedEngine=true", 4, "Ci Cf Co"),
        (", cellShape=5", 5, "Wmr"),
        (", enableSelfStabilization=true", 4, "Sdh.param"),
        (
            ", cellShape=2, usePeepholes=true, enableSelfStabilization=true",
            2,
            "Ci Cf Co Wmr Sdh.param Sdc.param Sct.param Sht.param",
        ),
    ],
)
def test_lstm_layer(run, same, draw, options, cells, names):
    x = draw(LENGTHS, 3)
    got = run(INPUTS + f"y = RecurrentLSTMLayer {{4{options}}} (x)", x=x)
    assert got.learned == {f"y.lstm.{name}" for name in f"B W H {names}".split()}
    step = block(Reader(got.p) / "y.lstm")
    same(got.y, [scan(step, s, None, tenth(4), tenth(cells), "Backwards" in options) for s in x])


@pytest.mark.parametrize("backwards", [False, True])
def test_lstm_layer_with_a_learned_start_is_torchs_lstm(run, same, draw, backend, backwards):
    x = draw(LENGTHS, 3)
    text = f"y = RecurrentLSTMLayer {{4, trainInitialState=true, goBackwards={str(backwards).lower()}}} (x)"
    got = run(INPUTS + text, backend, x=x)
    lstm, order = torch.nn.LSTM(3, 4).double(), np.arange(16).reshape(4, 4)[[0, 2, 1, 3]].ravel()
    weights = {"weight_ih_l0": "W", "weight_hh_l0": "H", "bias_ih_l0": "B"}
    lstm.load_state_dict(
        {theirs: torch.tensor(got.p[f"y.lstm.{ours}"][order]) for theirs, ours in weights.items()}
        | {"bias_hh_l0": torch.zeros(16)}
    )
    start = tuple(torch.tensor(got.p[f"y.previousHook.initial{part}"][None]) for part in "HC")
    turn = -1 if backwards else 1
    same(got.y, [lstm(torch.tensor(s[::turn].copy()), start)[0].detach().numpy()[::turn] for s in x])


def test_lstm_layer_stack(run, same, draw):
    x = draw(LENGTHS, 3)
    got = run(INPUTS + "y = RecurrentLSTMLayerStack {(4:2), cellShapes=(5:2), usePeepholes=true} (x)", x=x)
    p = Reader(got.p)
    for i, (size, cells) in enumerate([(4, 5), (2, 2)]):
        x = [scan(block(p / f"y.arrayOfFunctions[{i}].lstm"), s, None, tenth(size), tenth(cells)) for s in x]
    same(got.y, x)
    assert p.read == got.learned


@pytest.mark.parametrize(("layer", "depth"), [("RecurrentLSTMLayer {4", 1), ("RecurrentLSTMLayerStack {(4:4)", 2)])
def test_the_optimized_engine_is_one_rnn_stack(run, same, draw, layer, depth):
    x = draw(LENGTHS, 3)
    got = run(INPUTS + f"y = {layer}, allowOptimizedEngine=true}} (x)", x=x)
    assert got.learned == {"y.W"}
    same(got.y, run(INPUTS + f"y = OptimizedRNNStack (ParameterTensor {{0:0}}, x, 4, numLayers={depth})", x=x).y)


@pytest.mark.parametrize("hook", ["BS.RNNs.PreviousHCWithTrainedInitialState", "BS.RNNs.NextHCWithTrainedInitialState"])
def test_lstm_block_with_a_second_input(run, same, draw, hook):
    x, a = draw(LENGTHS, 3), draw(LENGTHS, 2)
    text = f"cell = BS.RNNs.LSTMBlock {{4}}; hook = {hook} {{}}; s = cell (x, hook (s), aux=a); y = s.h"
    got = run(INPUTS + text, x=x, a=a)
    start = got.p["hook.initialH"], got.p["hook.initialC"]
    same(got.y, [scan(block(Reader(got.p) / "cell"), *s, *start, "Next" in hook) for s in zip(x, a, strict=True)])


@pytest.mark.parametrize(
    ("call", "cell", "name"),
    [("BS.RNNs.LSTMP", lstmp, "lstmState"), ("BS.RNNs.GRU", gru, "gruState")],
)
def test_one_step_from_a_given_state(run, same, draw, call, cell, name):
    x, a = draw(LENGTHS, 3), draw(LENGTHS, 2)
    got = run(INPUTS + f"{name} = {call} (2, x, {{ h = a; c = -a }}); y = Splice ({name}.h : {name}.c)", x=x, a=a)
    step = cell(Reader(got.p))
    same(got.y, [[np.hstack(step(v, None, h, -h)) for v, h in zip(*s, strict=True)] for s in zip(x, a, strict=True)])


@pytest.mark.parametrize(
    ("call", "cell", "cells"),
    [
        ("BS.RNNs.RecurrentLSTMP (4, x, augmentInputHook=BS.RNNs.NoAuxInputHook)", lstmp, 4),
        ("BS.RNNs.RecurrentLSTMP (4, x, cellDim=5, previousHook=BS.RNNs.NextHC)", lstmp, 5),
        ("BS.RNNs.RecurrentGRU (4, x, previousHook=BS.RNNs.PreviousHC)", gru, 4),
        ("BS.RNNs.RecurrentGRU (4, x, inputDim=3, previousHook=BS.RNNs.NextHC)", gru, 4),
    ],
)
def test_recurrent_layers(run, same, draw, backend, call, cell, cells):
    x = draw(LENGTHS, 3)
    got = run(INPUTS + f"y = {call}.h", backend, x=x)
    p = Reader(got.p)
    same(got.y, [scan(cell(p / "y"), s, None, tenth(4), tenth(cells), "Next" in call) for s in x])
    assert p.read == got.learned


@pytest.mark.parametrize("stabilized", ["false", "true"])
@pytest.mark.parametrize(
    ("stack", "cell"), [("BS.RNNs.RecurrentLSTMPStack", lstmp), ("BS.RNNs.RecurrentGRUStack", gru)]
)
def test_stacks_give_a_second_input_to_their_first_layer(run, same, draw, stack, cell, stabilized):
    x, a = draw(LENGTHS, 3), draw(LENGTHS, 2)
    text = f"s = {stack} ((4:2), x, cellDims=(5:2), augmentInputHook=Aux, enableSelfStabilization={stabilized})"
    got = run(INPUTS + text + "; y = s[1].h", x=x, a=a)
    p = Reader(got.p)
    first, second = p / "s.layers[0]", p / "s.layers[1]"
    below = [scan(cell(first), *s, tenth(4), tenth(5)) for s in zip(x, a, strict=True)]
    same(got.y, [scan(cell(second), second.gain(f"x.{GAIN}") * s, None, tenth(2), tenth(2)) for s in below])
    assert p.read == got.learned
    assert (f"x.{GAIN}" in second) == (stabilized == "true")


@pytest.mark.parametrize(
    ("stack", "cell"),
    [("BS.RNNs.RecurrentBidirectionalLSTMPStack", lstmp), ("BS.RNNs.RecurrentBidirectionalGRUStack", gru)],
)
def test_bidirectional_stacks(run, same, draw, stack, cell):
    x = draw(LENGTHS, 3)
    got = run(INPUTS + f"s = {stack} ((4:2), x, enableSelfStabilization=true); y = s[1].h + s[1].dim", x=x)
    p = Reader(got.p)
    for i, size in enumerate([4, 2]):
        layer = p / f"s.layers[{i}]"
        x = [layer.gain(f"v.{GAIN}") * s for s in x]
        start = tenth(size), tenth(size)
        x = [np.hstack([scan(cell(layer / way), s, None, *start, way == "bwd") for way in ("fwd", "bwd")]) for s in x]
    same(got.y, [s + 4 for s in x])
    assert p.read == got.learned


@pytest.mark.parametrize("stabilized", ["false", "true"])
def test_attention_looks_at_the_last_steps_that_exist(run, same, draw, stabilized):
    text = f"""
        x = Input {{3}}; a = Input {{2, dynamicAxis='source'}}
        hook = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (5, 3, x, {{ h = a; dim = 2 }},
                                                                     enableSelfStabilization={stabilized})
        y = BS.RNNs.RecurrentLSTMP (4, x, augmentInputHook=hook, augmentInputDim=2).h"""
    x, a = draw(LENGTHS, 3), draw((2, 5, 3), 2)
    got = run(text, x=x, a=a)
    p = Reader(got.p)
    keys, query = p / "hook.projectedAttentionWindowBroadcast", p / "y.auxInput"

    def decoder(memory):
        def step(x, _, h, c):
            projected = memory @ keys["W"].T * keys.gain(f"projectedValue.data1.node.TimesArgs[1].{GAIN}")
            hidden = np.tanh(projected + query["W"] @ h * query.gain(f"projectedH.TimesArgs[1].{GAIN}"))
            weights = np.exp(hidden @ query["v.h"][0] * query.gain(f"u.TimesArgs[1].{GAIN}"))
            context = weights @ memory / weights.sum() * query.gain(f"weightedAttentionAverage.{GAIN}")
            return lstmp(p / "y")(x, context, h, c)

        return step

    same(got.y, [scan(decoder(e[-3:]), s, None, tenth(4), tenth(4)) for s, e in zip(x, a, strict=True)])
    assert p.read == got.learned


@pytest.mark.parametrize(
    "expression",
    [
        "RecurrentLSTMLayer {4, cellShape=3, usePeepholes=true, trainInitialState=true} (x)",
        "BS.RNNs.RecurrentBidirectionalGRUStack (2, x, enableSelfStabilization=true)[0].h",
    ],
)
def test_gradients_agree_between_the_back_ends(expression):
    pytest.importorskip("triton")
    assert_back_ends_agree(f"x = Input {{3}}; y = {expression}", list(LENGTHS), precision="double")
