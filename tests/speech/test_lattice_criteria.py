"""The values and gradients of the lattice criteria, on every back end."""

import math

import numpy as np
import pytest
import torch
from native import threads
from speech.lattice_calls import MMI, SMBR, computed, fed, network
from speech.lattice_corpus import criterion, utterance
from support import COMPILED, cli, device_of, module

import brainc
from brainc.dsl.reader import parse_network
from brainc.lowering.ir.lattice_words import Header

SMALL = [utterance(seed) for seed in range(6)]


def expected(utterances, inputs, options):
    each = [criterion(*x, **options) for x in zip(utterances, inputs["z"], inputs["ll"], strict=True)]
    return sum(value for value, _ in each), np.concatenate([gradient for _, gradient in each])


@pytest.mark.parametrize("options", [MMI, SMBR], ids=["MMI", "sMBR"])
def test_the_result_is_that_of_going_through_every_path(tmp_path, backend, options):
    """With both versions, HMMs of any shape, units that cannot be spoken, and an `sp` whose state is not 0."""
    inputs, net = fed(tmp_path, SMALL), module(network(options), backend, precision="double")
    value, gradient = expected(SMALL, inputs, options)
    dropped = (gradient == 0).all(1)
    assert not dropped.any() if options is SMBR else 0 < dropped.sum() < len(dropped)
    for sequences in inputs.values():  # an utterance with no frames adds nothing
        sequences.insert(2, sequences[0][:0])
    found = computed(net, backend, inputs)
    np.testing.assert_allclose(found[0], value, rtol=1e-12)
    np.testing.assert_allclose(found[1], gradient, atol=1e-12)
    assert not found[2].any()
    assert computed(net, backend, {name: [x[0][:0]] for name, x in inputs.items()})[0] == 0


@pytest.mark.parametrize("smbr", [False, True], ids=["MMI", "sMBR"])
def test_the_gradient_agrees_with_finite_differences(tmp_path, backend, smbr):
    """Unsmoothed, it is `-amf` times the derivative of MMI's value, or of the expected number of correct frames."""
    options = MMI | {"seqGammarUsesMBR": smbr, "hSmoothingWeight": 1, "frameDropThresh": 1e-10 if smbr else 0}
    inputs, net = fed(tmp_path, SMALL[:4]), module(network(options), backend, precision="double")
    rng, step, amf = np.random.default_rng(0), 1e-5, options["seqGammarAMF"]
    direction = [rng.normal(size=x.shape) for x in inputs["ll"]]

    def objective(distance):
        moved = [x + distance * d for x, d in zip(inputs["ll"], direction, strict=True)]
        value = computed(net, backend, inputs | {"ll": moved})[0]
        return (np.concatenate(moved) * np.concatenate(inputs["labels"])).sum() / amf - value if smbr else value

    along = (computed(net, backend, inputs)[1] * np.concatenate(direction)).sum()
    assert abs(along) > 0.01
    assert along == pytest.approx(-amf * (objective(step) - objective(-step)) / (2 * step), rel=1e-6)


@pytest.mark.parametrize("compiled", COMPILED)
def test_a_lattice_that_is_wider_than_a_program(tmp_path, compiled):
    """More nodes are ready at once than a wave takes, and there are several programs' worth of segments and frames."""
    wide, long = utterance(1, steps=4, width=20, rivals=11, longest=6), utterance(2, steps=30, width=1, longest=8)
    inputs = fed(tmp_path, [wide, long])
    assert len(long.reference) > 128
    found, plain = (computed(module(network(SMBR), x, precision="double"), x, inputs) for x in (compiled, "torch"))
    np.testing.assert_allclose(found[0], plain[0], rtol=1e-12)
    np.testing.assert_allclose(found[1], plain[1], atol=1e-10)


def test_threads_change_no_bit(tmp_path):
    inputs = fed(tmp_path, [utterance(seed, steps=20, width=10, rivals=10, longest=6) for seed in range(2)])
    net, results = module(network(MMI), "native"), []
    for count in (1, 3):
        with threads(count):
            results.append(computed(net, "native", inputs, torch.float32))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(("precision", "dtype"), [("half", torch.float16), ("bfloat16", torch.bfloat16)])
def test_half_types_leave_the_lattice_exact(tmp_path, backend, precision, dtype):
    options, inputs = MMI | {"frameDropThresh": 0}, fed(tmp_path, SMALL[:2])
    inputs |= {name: [torch.tensor(x).to(dtype).double().numpy() for x in inputs[name]] for name in ("z", "ll")}
    found = computed(module(network(options), backend, precision=precision), backend, inputs, dtype)
    value, gradient = expected(SMALL[:2], inputs, options)
    np.testing.assert_allclose(found[0], value, rtol=torch.finfo(dtype).eps)
    np.testing.assert_allclose(found[1], gradient, atol=torch.finfo(dtype).eps)


def test_special_values_stay_in_their_utterance(tmp_path, backend):
    inputs, net = fed(tmp_path, SMALL[:2]), module(network(MMI), backend, precision="double")
    first, clean = len(SMALL[0].reference), expected(SMALL[:2], inputs, MMI)[1]
    inputs["ll"][0][1] = math.nan
    value, gradient, _ = computed(net, backend, inputs)
    assert math.isnan(value) and np.isnan(gradient[:first]).any()
    np.testing.assert_allclose(gradient[first:], clean[first:], atol=1e-12)
    inputs["ll"][0][1] = -math.inf  # no path is left, so every frame is dropped
    _, gradient, _ = computed(net, backend, inputs)
    np.testing.assert_allclose(gradient, clean * (np.arange(len(clean)) >= first)[:, None], atol=1e-12)


def test_no_words_make_a_kernel_leave_its_buffers(tmp_path, backend):
    """The tests' builds check every access. Only the last lattice is sound, and it must come out right."""
    spoken, rng = [SMALL[0]] * (5 if backend == "triton" else 40), np.random.default_rng(0)
    inputs = fed(tmp_path, spoken)
    for number, words in enumerate(inputs["lattice"][:-1]):
        edges = [math.nan, math.inf, -1, 2.0**31, 1e30, 0, *range(len(words) - 18, len(words) + 2)]
        places = rng.integers(Header.SEGMENTS, len(words) if number % 2 else 40, 1 + number * 7 % 60)
        words[places, 0] = rng.choice([*edges, *rng.integers(len(words), size=len(edges))], len(places))
    gradient = computed(module(network(MMI), backend, precision="double"), backend, inputs)[1]
    clean = criterion(spoken[-1], inputs["z"][-1], inputs["ll"][-1], **MMI)[1]
    np.testing.assert_allclose(gradient[-len(clean) :], clean, atol=1e-12)


def test_other_numbers_are_not_taken_for_a_lattice(tmp_path, backend):
    inputs, net = fed(tmp_path, SMALL[:1]), module(network(MMI), backend, precision="double")
    shorter = {name: [inputs[name][0][1:]] for name in ("labels", "z", "ll")}
    for changed in {"lattice": [np.ones((100, 1))]}, {"lattice": [np.ones((3, 1))]}, shorter:
        with pytest.raises(brainc.Error, match="`y` needs `lattice` to hold a lattice for each sequence of `z`"):
            computed(net, backend, inputs | changed)


def test_labels_get_the_gradient_of_cross_entropy(tmp_path):
    inputs = {name: torch.tensor(x[0]) for name, x in fed(tmp_path, SMALL[:1]).items()}
    labels, net = inputs["labels"].requires_grad_(), module(network(MMI), "native", precision="double")
    net(**{name: brainc.Packed(x, [len(x)]) for name, x in inputs.items()})["y"].backward()
    torch.testing.assert_close(labels.grad, -inputs["z"].log_softmax(1))


def test_a_second_derivative_is_refused(tmp_path, backend):
    inputs = {name: torch.tensor(x[0], device=device_of(backend)) for name, x in fed(tmp_path, SMALL[:1]).items()}
    scores, net = inputs["z"].requires_grad_(), module(network(MMI), backend, precision="double")
    value = net(**{name: brainc.Packed(x, [len(x)]) for name, x in inputs.items()})["y"]
    with pytest.raises(brainc.Error, match="first derivatives only"):
        torch.autograd.grad(value, scores, create_graph=True)[0].square().sum().backward()


def test_one_graph_serves_lattices_of_other_sizes(tmp_path):
    from fake_capture import replaying

    with replaying(always=True):
        net = module(network(MMI), "triton", precision="double")
        for spoken in SMALL[:3], SMALL[3:], SMALL[1:4]:
            inputs = fed(tmp_path, spoken)
            value, gradient = expected(spoken, inputs, MMI)
            found = computed(net, "triton", inputs)
            np.testing.assert_allclose(found[0], value, rtol=1e-12)
            np.testing.assert_allclose(found[1], gradient, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (network({"doReferenceAlign": True}), "does not support `doReferenceAlign`"),
        (network({"seqGammarAMF": 0}), "needs a `seqGammarAMF` above 0"),
        (network({"hSmoothingWeight": 1.5}), "needs an `hSmoothingWeight` from 0 to 1"),
        (network({}).replace(", dynamicAxis=axis", ""), "needs the lattices on a dynamic axis of their own"),
        (network({}).replace("Input {1,", "Input {2,"), r"needs the shape \[1\] for the lattices"),
        (network({}).replace("ll, lattice", "ll, -lattice"), "needs a dense `Input` for the lattices"),
        (network({}).replace("ll = Input {8}", "ll = Input {7}"), r"cannot compare \[8\] with \[7\]"),
    ],
    ids=lambda x: x if "\n" not in x else "",
)
def test_mistakes_in_the_network(text, message):
    with pytest.raises(brainc.Error, match=message):
        parse_network(text)


def test_the_network_survives_the_tools(files):
    files(net_bs=network(SMBR) + "outputNodes = (y)")
    cli("convert", "net.bs", "-o", "net.model")
    cli("convert", "net.model", "-o", "again.bs")
    cli("plot", "net.model", "-o", "net.dot")
    with open("again.bs") as again:
        assert parse_network(again.read()).find("y").options == parse_network(network(SMBR)).find("y").options
    pytest.importorskip("onnx")
    assert "`y` cannot be exported" in cli("convert", "net.bs", "-o", "net.onnx", code=1).output
