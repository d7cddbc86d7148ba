"""Sequences come back in the form in which they were given, and forms convert to each other."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_packed_sequence, pad_sequence
from torch.testing import assert_close
from torch.utils.data import DataLoader

import brainc

TEXT = """
x = Input {1}
sums = x + PastValue (1, sums, defaultHiddenActivation=0)
odd = BS.Sequences.Gather (x - 2 .* Floor (x .* 0.5), x)
last = BS.Sequences.Last (sums)
outputNodes = (sums : odd : last)
"""
SEQUENCES = [[1, 2], [3], [4, 5, 7]]


def parts_of(sequences=SEQUENCES):
    return [torch.tensor(part, dtype=torch.float32).view(-1, 1).requires_grad_() for part in sequences]


def lengths_of(parts):
    return [len(part) for part in parts]


def cut(values, lengths):
    return [part[:length] for part, length in zip(values, lengths, strict=True)]


def widely_padded(parts):
    return pad_sequence([*parts, torch.zeros(5, 1)], batch_first=True, padding_value=torch.nan)[:-1]


# How torch alone makes each form of a list of tensors, the class of a result, and how that becomes a list again.
FORMS = {
    "list": (list, list, list),
    "tuple": (tuple, list, list),
    "PackedSequence": (
        lambda parts: pack_sequence(parts, enforce_sorted=False),
        PackedSequence,
        lambda y: cut(*pad_packed_sequence(y, batch_first=True)),
    ),
    "Padded": (lambda parts: brainc.Padded(widely_padded(parts), lengths_of(parts)), brainc.Padded, lambda y: cut(*y)),
    "pair": (lambda parts: (widely_padded(parts), torch.tensor(lengths_of(parts))), brainc.Padded, lambda y: cut(*y)),
    "Jagged": (
        lambda parts: brainc.Jagged(torch.cat(parts), np.cumsum([0, *lengths_of(parts)])),
        brainc.Jagged,
        lambda y: y.values.tensor_split(y.offsets[1:-1]),
    ),
    "Packed": (
        lambda parts: brainc.Packed(torch.cat(parts), lengths_of(parts)),
        brainc.Packed,
        lambda y: y.values.split(y.lengths.tolist()),
    ),
    "nested": (
        lambda parts: torch.nested.as_nested_tensor(parts, layout=torch.jagged),
        torch.Tensor,
        lambda y: y.values().tensor_split(y.offsets()[1:-1]),
    ),
}


def listed(parts):
    return [part.flatten().tolist() for part in parts]


@pytest.fixture(scope="module")
def net():
    return brainc.compile(TEXT)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("traced", [False, True])
def test_sequences_come_back_as_they_went_in(net, form, traced):
    (make, kind, read), parts = FORMS[form], parts_of()
    with torch.autograd.forward_ad.dual_level() if traced else torch.enable_grad():
        results = net(x=make(parts))
    assert isinstance(results["sums"], kind) and isinstance(results["odd"], kind)
    assert listed(read(results["sums"])) == [[1, 3], [3], [4, 9, 16]]
    assert listed(read(results["odd"])) == [[1], [3], [5, 7]]
    assert results["last"].tolist() == [[3], [3], [16]]
    (torch.cat(read(results["sums"])).sum() + 10 * torch.cat(read(results["odd"])).sum()).backward()
    assert listed(part.grad for part in parts) == [[12, 1], [11], [3, 12, 11]]


def test_a_result_is_laid_out_as_its_input_was(net):
    padded = net(x=FORMS["Padded"][0](parts_of()))["sums"].values
    assert padded[..., 0].tolist() == [[1, 3, 0, 0, 0], [3, 0, 0, 0, 0], [4, 9, 16, 0, 0]]
    x = pack_sequence(parts_of([[1, 1, 1], [3, 2], [5]]))
    y = net(x=x)["sums"]
    assert y.data.flatten().tolist() == [1, 3, 5, 2, 5, 3] and y.batch_sizes is x.batch_sizes
    assert nn.GRU(1, 2)(y)[0].data.shape == (6, 2)


@pytest.mark.parametrize("form", ["list", "Padded", "Jagged"])
def test_sequences_may_be_empty(net, form):
    make, _, read = FORMS[form]
    assert listed(read(net(x=make(parts_of([[], [2, 3], []])))["odd"])) == [[], [3], []]


def test_lengths_may_be_a_reversed_array():
    padded = brainc.Padded(torch.tensor([[1, 2], [3, 0]]), np.array([1, 2])[::-1])
    assert brainc.Packed.of(padded).values.tolist() == [1, 2, 3]


def test_each_axis_keeps_the_form_of_its_input():
    text = "t = DynamicAxis (); w = SparseInput {3, dynamicAxis=t}; x = Input {1}; a = ConstantFromString ('1 2 3') * w"
    net = brainc.compile(f"{text}; b = x + BS.Sequences.Last (a)", outputs=["a", "b"])
    results = net(w=brainc.Padded(torch.tensor([[2, -1], [0, 1]]), [1, 2]), x=parts_of([[10, 20], [30]]))
    assert results["a"].values[..., 0].tolist() == [[3, 0], [1, 2]] and listed(results["b"]) == [[13, 23], [32]]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([torch.ones(2, 1), torch.ones(2, 3)], "items 0 and 1 differ"),
        ([torch.ones(2, 1), [[1.0]]], "item 1 is no tensor"),
        (brainc.Padded(torch.ones(2, 3, 1), [3, 4]), "padded to 3 steps, and has the length 4"),
        (brainc.Padded(torch.ones(2, 3, 1), [3, -1]), "has the length -1"),
        (brainc.Padded(torch.ones(3, 2, 1), [3, 1]), "sequences must come first"),
        (brainc.Padded(torch.ones(2), [1, 1]), "must be a dense tensor"),
        (brainc.Padded(torch.ones(2, 3, 1), [1.5, 1]), "whole numbers"),
        (brainc.Jagged(torch.ones(3, 1), [1, 4]), "do not rise from 0"),
        (brainc.Jagged(torch.ones(3, 1), []), "do not rise from 0"),
        (brainc.Jagged(torch.ones(3, 1), [0, 2]), "add up to 2"),
    ],
)
def test_refusals_name_the_input(net, x, message):
    with pytest.raises(brainc.Error, match=f"the input `x` .*{message}"):
        net(x=x)


def test_a_packed_sequence_cannot_come_back_with_an_empty_one(net):
    with pytest.raises(brainc.Error, match="cannot hold an empty sequence"):
        net(x=pack_sequence(parts_of([[1], [2]])))


@pytest.mark.parametrize("form", FORMS)
def test_any_form_becomes_a_packed(form):
    values, lengths = brainc.Packed.of(FORMS[form][0](parts_of()))
    assert values.flatten().tolist() == [1, 2, 3, 4, 5, 7] and lengths.tolist() == [2, 1, 3]


def test_a_packed_becomes_any_form():
    x = brainc.Packed(torch.cat(parts_of()).detach(), [2, 1, 3])
    converted = [x.to_list(), x.to_packed_sequence(), x.to_padded(), x.to_jagged(), x.to_nested(), x.to("cpu")]
    for form, y in zip(["list", "PackedSequence", "Padded", "Jagged", "nested"], converted, strict=False):
        assert listed(FORMS[form][2](pickle.loads(pickle.dumps(y)))) == SEQUENCES
    assert x.to_padded(-1).values[1].tolist() == [[3], [-1], [-1]]
    moved = x.to("meta", torch.float64)
    assert moved.values.is_meta and moved.values.dtype == torch.float64 and moved.lengths == [2, 1, 3]
    with pytest.raises(brainc.Error, match="do not add up"):
        brainc.Packed(x.values, [2, 1]).to_padded()


def test_a_loader_joins_packed_items():
    items = [{"x": brainc.Packed(part.detach(), [len(part)]), "label": i} for i, part in enumerate(parts_of())]
    (batch,) = DataLoader(items, 3)
    assert listed(batch["x"].to_list()) == SEQUENCES and batch["label"].tolist() == [0, 1, 2]
    assert [listed(x.to_list()) for x in DataLoader(parts_of(), 2, collate_fn=brainc.Packed.of)] == [
        SEQUENCES[:2],
        SEQUENCES[2:],
    ]


def test_networks_with_one_input_chain_by_position(net):
    doubling, last = brainc.compile("x = Input {1}; y = 2 .* x", outputs="y"), brainc.compile(TEXT, outputs="last")
    assert_close(nn.Sequential(doubling, last, nn.Flatten(0))(parts_of()), torch.tensor([6.0, 6, 32]))
    assert list(net(parts_of())) == ["sums", "odd", "last"]
    stream = brainc.compile(TEXT, outputs="sums").stream()
    assert [listed(stream(parts_of([[1, 2]]))) for _ in range(2)] == [[[1, 3]], [[4, 6]]]
    with pytest.raises(brainc.Error, match=r"by name: net\(a=..., b=...\)"):
        brainc.compile("a = Input {1}; b = Input {1}; y = a - b", outputs="y")(torch.ones(1, 1))


def test_a_plain_matrix_for_a_recurrence_draws_one_warning():
    net, x = brainc.compile(TEXT, outputs="sums", backend="torch"), torch.ones(3, 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net([x]), net(brainc.Packed(x, [1, 1, 1])), net.stream()(x)
        brainc.compile("x = Input {1}; y = -x", outputs="y", backend="torch")(x)
        assert not caught
        assert net(x).equal(x) and net(x).equal(x)
    (warning,) = caught
    assert "`x` has no lengths" in str(warning.message) and "<text>:3" in str(warning.message)
    assert warning.filename == __file__
