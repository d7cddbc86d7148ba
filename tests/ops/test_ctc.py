"""CTC, against torch's own and against lists of all paths."""

import math
import random
from itertools import groupby, product

import pytest
import torch
from fake_capture import replaying
from native import small_shares, threads
from support import DEVICE, module, plan
from torch.nn import functional

import brainc
from brainc import Packed
from brainc.lowering.schedule.groups import Form

from .comparing import randn


def network(classes, blank=-1, labels="SparseInput"):
    text = f"words = DynamicAxis (); z = Input {{{classes}}}; labels = {labels} {{{classes}, dynamicAxis=words}}\n"
    return text + f"y = CTC (z, labels, blank={blank})"


def transcribed(transcripts):
    tokens = torch.tensor([token for tokens in transcripts for token in tokens], dtype=torch.int64, device=DEVICE)
    return Packed(tokens, [len(tokens) for tokens in transcripts])


def with_gradient(loss_of, z):
    z = z.detach().requires_grad_()
    loss = loss_of(z).sum()
    return loss.detach(), torch.autograd.grad(3 * loss, z)[0] / 3


def ours(net, z, lengths, transcripts):
    return with_gradient(lambda z: net(z=Packed(z, lengths), labels=transcribed(transcripts))["y"], z)


def torchs(z, lengths, transcripts, blank=-1):
    def loss(z):
        padded = torch.nn.utils.rnn.pad_sequence(z.log_softmax(1).split(lengths))
        tokens, counts = transcribed(transcripts)
        return functional.ctc_loss(padded, tokens, lengths, counts, blank % z.shape[1], "sum", True)

    return with_gradient(loss, z.double())


def assert_is_torchs(net, z, lengths, transcripts, blank=-1):
    """A float's gradient is held to what torch gives in double, which torch's own float misses by far."""
    (loss, gradient), (wanted, wanted_gradient) = (
        ours(net, z, lengths, transcripts),
        torchs(z, lengths, transcripts, blank),
    )
    tolerance = 1e-9 if z.dtype is torch.float64 else 1e-6 * math.sqrt(max(lengths))
    torch.testing.assert_close(loss.double(), wanted, rtol=1e-6, atol=tolerance)
    torch.testing.assert_close(gradient.double(), wanted_gradient, rtol=0, atol=tolerance)


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(("classes", "blank", "precision"), [(3, 0, "double"), (29, -1, "float"), (1001, 7, "float")])
def test_random_batches_give_torchs_values_and_gradients(backend, classes, blank, precision):
    net, draw = module(network(classes, blank), backend, precision=precision), random.Random(classes)
    tokens = [token for token in range(classes) if token != blank % classes]
    for trial in range({"triton": 1, "torch": 4}.get(backend, 20)):
        options = (0, 1, 2, 5) if backend == "triton" else (0, 1, 2, 15, 16, 17, 33, 90)
        lengths = [draw.choice(options[1:]), *draw.choices(options, k=draw.randint(1, 3))]
        pool = draw.choice([tokens, draw.sample(tokens, 2)])  # of two, half are repeats
        transcripts = [draw.choices(pool, k=draw.choice([0, n // 3, n // 2, n // 2, n, n + 1])) for n in lengths]
        z = randn(sum(lengths), classes, seed=trial) * draw.choice([0.1, 1, 5, 100])
        assert_is_torchs(net, z.to(net._brainc_like.dtype), lengths, transcripts, blank)


@pytest.mark.parametrize("backend", ["native"], indirect=True)
@pytest.mark.parametrize("scale", [1, 300])
def test_long_sequences_neither_underflow_nor_drift(backend, scale):
    """At the larger scale one frame's probabilities differ by more than a double can hold."""
    draw, lengths = random.Random(0), [2500, 700]
    transcripts = [draw.choices(range(28), k=300), draw.choices(range(28), k=450)]
    assert_is_torchs(module(network(29), backend), randn(3200, 29).float() * scale, lengths, transcripts)


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_more_labels_and_frames_than_a_program_has_lanes(backend):
    assert_is_torchs(module(network(29), backend), randn(134, 29).float(), [134], [[i % 28 for i in range(130)]])


def test_a_transcript_that_cannot_fit_is_counted_and_adds_nothing(backend):
    net, z = module(network(3, 0), backend, precision="double"), randn(8, 3)
    z[6:, 1] = -math.inf
    with pytest.warns(UserWarning, match="4 sequences left out of `y`: the transcript is too long") as caught:
        loss, gradient = ours(net, z, [2, 3, 0, 1, 2], [[1, 1], [1, 1], [2], [1, 2], [1]])
    assert [warning.filename for warning in caught] == [__file__]
    wanted, wanted_gradient = torchs(z[2:5], [3], [[1, 1]], 0)
    torch.testing.assert_close((loss, gradient), (wanted, functional.pad(wanted_gradient, (0, 0, 2, 3))))


def test_barred_classes_huge_offsets_nan_and_no_sequences(backend):
    net, z = module(network(3, 0), backend, precision="double"), torch.zeros(2, 3, dtype=torch.float64, device=DEVICE)
    z[0, 0] = z[1, 2] = -math.inf  # the paths are (1, 1) and (1, blank)
    loss, gradient = ours(net, z + 1e30, [2], [[1]])
    assert loss.item() == pytest.approx(math.log(2))
    torch.testing.assert_close(gradient, z.new_tensor([[0, -0.5, 0.5], [0, 0, 0]]))
    assert ours(net, z[:0], [], [])[0] == 0
    z[1, 0] = math.nan
    loss, gradient = ours(net, z, [1, 1], [[1], [1]])
    assert loss.isnan() and gradient[0].isfinite().all()


@pytest.mark.parametrize("precision", ["half", "bfloat16"])
def test_half_types_and_dense_labels_without_the_blank(precision, backend):
    text = "words = DynamicAxis (); z = Input {4}; labels = Input {3, dynamicAxis=words}; y = CTC (z, labels)"
    net = module(text, backend, precision=precision)
    z, labels = randn(4, 4).to(net._brainc_like.dtype), Packed(torch.eye(3, device=DEVICE)[[2, 0]], [2])
    found = with_gradient(lambda z: net(z=Packed(z, [4]), labels=labels)["y"], z)
    torch.testing.assert_close(found, torchs(z, [4], [[2, 0]]), rtol=2e-2, atol=1e-2, check_dtype=False)


def _places(path, blank):
    """Each frame's label, or for a blank the next label, by its number in the transcript."""
    begun = 0
    for token, run in groupby(path):
        yield from [begun] * len(list(run))
        begun += token != blank


def _over_all_paths(z, marks, delay):
    labels, ends = list(marks.values()), [*list(marks)[1:], len(z)]

    def is_allowed(path):
        if [token for token, _ in groupby(path) if token != 2] != labels:
            return False
        steps = enumerate(zip(path, _places(path, 2), strict=True))
        return delay < 0 or all(i == len(labels) or t <= ends[i] + delay - (token == 2) for t, (token, i) in steps)

    paths = torch.tensor(list(filter(is_allowed, product(range(3), repeat=len(z)))), device=DEVICE)
    return -z.log_softmax(1)[torch.arange(len(z)), paths].sum(1).logsumexp(0)


@pytest.mark.parametrize(("delay", "sparse"), [(-1, False), (0, True), (1, False)])
def test_forward_backward_keeps_its_deadlines_and_the_closing_blank_has_none(backend, delay, sparse):
    lengths, marks = [6, 2, 5], [{0: 1, 1: 0, 3: 0}, {}, {1: 0, 2: 1}]
    labels = torch.eye(3, dtype=torch.float64, device=DEVICE)[[1] * 13]
    for sequence, marked in zip(labels.split(lengths), marks, strict=True):
        for time, token in marked.items():
            sequence[time, token] = 2
    text = "z = Input {3}; labels = Input {3}\n"
    text += f"y = ForwardBackward (LabelsToGraph (labels), z, 2, delayConstraint={delay})"
    net, given = module(text, backend, precision="double"), Packed(labels.to_sparse() if sparse else labels, lengths)
    found = with_gradient(lambda z: net(z=Packed(z, lengths), labels=given)["y"], z := randn(13, 3))
    wanted = with_gradient(lambda z: sum(map(_over_all_paths, z.split(lengths), marks, [delay] * 3)), z)
    torch.testing.assert_close(found, wanted)
    if delay == 1:  # without the gradient, the kernel keeps no table
        with torch.no_grad():
            torch.testing.assert_close(net(z=Packed(z, lengths), labels=given)["y"].sum(), wanted[0])


@pytest.mark.parametrize("backend", ["native"], indirect=True)
def test_any_number_of_threads_gives_the_same_bits(backend):
    lengths, draw = [40, 3, 0, 77, 20, 51], random.Random(1)
    batch = randn(191, 5).float(), lengths, [draw.choices(range(4), k=n // 3) for n in lengths]
    with small_shares():
        net, found = module(network(5), backend), []
        for count in (1, 2, 5):
            with threads(count):
                found.append(ours(net, *batch))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_a_replayed_graph_has_room_for_longer_transcripts_and_still_counts(backend):
    """All these have the same capacities of rows and sequences, but the last has a longer transcript than 16."""
    with replaying(always=True):
        net = module(network(3, 0), backend, precision="double")
        for lengths in ([1], [2, 1], [1, 0, 3]):
            assert_is_torchs(net, randn(sum(lengths), 3), lengths, [[1, 2][: n - 1] if n else [] for n in lengths], 0)
        for transcripts in ([[1] * 9, [1], [2] * 9], [[1] * 17, [1], [2] * 2]):
            with pytest.warns(UserWarning, match="2 sequences left out"):
                assert_is_torchs(net, randn(4, 3), [1, 2, 1], transcripts, 0)


@pytest.mark.parametrize("precision", ["float", "double"])
def test_the_kernels_do_not_spill(compiler, precision):
    from brainc.kernels.triton.emit import emit_plan

    text = "x = Input {40}; z = Tanh (x); labels = SparseInput {40}\n"
    text += "y = ForwardBackward (LabelsToGraph (labels), z, 0, delayConstraint=2) + EditDistanceError (labels, z)"
    kernels = [
        kernel for kernel in emit_plan(plan(text, "y", precision)).values() if kernel.geometry.form is Form.ALGORITHM
    ]
    assert [compiler(kernel, "sm_90").spill_bytes for kernel in kernels] == [0, 0]


def test_labels_that_are_the_blank_or_nothing_are_refused(backend):
    net = module(network(3, 0, "Input"), backend)
    for label in ([1.0, 0, 0], [0.0, 0, 0]):
        with pytest.raises(brainc.Error, match="a label that is the blank, class 0, or has no class"):
            net(z=Packed(randn(2, 3), [2]), labels=Packed(torch.tensor([label], device=DEVICE), [1]))


def test_second_derivatives_are_refused(backend):
    z = randn(2, 3).requires_grad_()
    loss = module(network(3, 0), backend, precision="double")(z=Packed(z, [2]), labels=transcribed([[1]]))["y"]
    with pytest.raises(brainc.Error, match="first derivatives only"):
        torch.autograd.grad(loss, z, create_graph=True)[0].square().sum().backward()


@pytest.mark.parametrize(
    "node", ["CTC (z, l)", "ForwardBackward (LabelsToGraph (l), z, 0)", "EditDistanceError (l, z)"]
)
def test_streams_are_refused(node):
    net = module(f"z = Input {{3}}; l = Input {{3}}; y = {node}", "torch")
    with pytest.raises(brainc.Error, match=r"`y` \(\w+\) needs whole sequences"):
        net.stream()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("CTC (z, z, blank=3)", "`blank` = 3, but only 3 classes"),
        ("CTC (z, z, blank=-4)", "`blank` = -4, but only 3 classes"),
        ("CTC (z, Input {2}, blank=0)", r"cannot compare \[2\] with \[3\]"),
        ("CTC (z, ParameterTensor {3})", "needs a sequence"),
        ("CTC (Across (z, z), z)", "pair"),
        ("ForwardBackward (z, z, 0)", "needs a `LabelsToGraph`"),
        ("ForwardBackward (LabelsToGraph (z), z, 3)", "`blankTokenId` = 3"),
        ("ForwardBackward (LabelsToGraph (z), z, 0, delayConstraint=-2)", "a whole number from -1"),
        ("EditDistanceError (z, z, subPen=-1)", "a number of at least 0"),
        ("z + CTC (PastValue (3, y), z)", "recurrence"),
    ],
)
def test_faults_in_the_network(node, message):
    with pytest.raises(brainc.Error, match=message):
        brainc.compile(f"z = Input {{3}}; y = {node}", outputs="y")


def test_an_empty_transcript_may_be_a_tensor_of_floats():
    net, scores = module(network(3), "torch"), [torch.zeros(1, 3, device=DEVICE)] * 2
    labels = [torch.tensor(tokens, device=DEVICE) for tokens in ([], [1])]
    assert net(z=scores, labels=labels)["y"].item() == pytest.approx(2 * math.log(3))
