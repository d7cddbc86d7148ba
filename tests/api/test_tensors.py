"""The forms in which a module takes and gives samples."""

import numpy as np
import pytest
import torch
from support import DEVICE, as_lists, evaluate, module, packed
from torch.testing import assert_close

import brainc

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|CSC|invariant)")

SUM = "x = Input {2}; y = ReduceSum (x, axis='sequence')"
LOOKUP = "x = SparseInput {3}; y = ConstantFromString ('1 10 100') * x"


def tensor(values, **options):
    return torch.tensor(values, device=DEVICE, **options)


def ones(*shape):
    return torch.ones(shape, device=DEVICE)


def jagged(values, offsets, **options):
    return torch.nested.nested_tensor_from_jagged(values, tensor(offsets), **options)


def test_jagged_tensors_go_in_and_out_with_gradients(backend):
    text = """
    x = Input {2}
    y = x - ReduceMean (x, axis='sequence')
    kept = BS.Sequences.Gather (Slice (0, 1, x) > 2, x .* x)
    last = BS.Sequences.Last (x)
    """
    parts = [tensor(x, requires_grad=True) for x in ([[1.0, 2], [3, 6]], [[0.0, 1]], [[5.0, 5]])]
    x = torch.nested.as_nested_tensor(parts, layout=torch.jagged)
    results = module(text, backend, outputs=["y", "kept", "last"])(x=x)
    assert [part.tolist() for part in (x - results["y"]).unbind()] == [[[2, 4], [2, 4]], [[0, 1]], [[5, 5]]]
    assert [part.tolist() for part in results["kept"].unbind()] == [[[9, 36]], [], [[25, 25]]]
    assert results["last"].tolist() == [[3, 6], [0, 1], [5, 5]]
    (results["kept"].sum() + (results["y"] + x).values().sum()).backward()
    assert [part.grad.tolist() for part in parts] == [[[1, 1], [7, 13]], [[1, 1]], [[11, 11]]]


def test_a_jagged_result_can_be_padded_and_fed_on(backend):
    text = "x = Input {2}; y = BS.Sequences.Gather (ReduceSum (x) > 3, x)"
    y = module(text, backend)(x=jagged(torch.arange(8.0, device=DEVICE).view(4, 2), [0, 3, 4]))["y"]
    assert torch.nested.to_padded_tensor(y, -1).tolist() == [[[2, 3], [4, 5]], [[6, 7], [-1, -1]]]
    assert evaluate(SUM, backend, x=y) == [[6, 8], [6, 7]]


def test_a_jagged_view_of_a_padded_batch(backend):
    padded = torch.arange(12.0, device=DEVICE).view(2, 3, 2).requires_grad_()
    x = torch.nested.narrow(padded, 1, tensor([0, 1]), tensor([1, 2]), layout=torch.jagged)
    y = module(SUM, backend)(x=x)["y"]
    assert y.tolist() == [[0, 1], [18, 20]]
    y.sum().backward()
    assert padded.grad[..., 0].tolist() == [[1, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize("lengths", [[2, 0, 1], (2, 0, 1), np.array([2, 0, 1], np.uint8), torch.tensor([2, 0, 1])])
def test_packed_in_gives_packed_out(backend, lengths):
    y = module("x = Input {1}; y = PastValue (0, x, defaultHiddenActivation=0)", backend)(
        x=brainc.Packed(tensor([1.0, 2, 3]), lengths)
    )["y"]
    assert y.values.tolist() == [[0], [1], [0]] and y.lengths.tolist() == [2, 0, 1]


def test_a_plain_tensor_is_a_sequence_for_each_sample(backend):
    net = module("x = Input {1}; y = -x; some = BS.Sequences.Gather (x > 1, x)", backend, outputs=["y", "some"])
    results = net(x=tensor([[1.0], [2]]))
    assert results["y"].tolist() == [[-1], [-2]]
    assert [part.tolist() for part in results["some"].unbind()] == [[], [[2]]]


@pytest.mark.parametrize(
    "x",
    [
        lambda: [[1, 0], [1, 1]],
        lambda: np.array([[1, 1], [1, 0]], np.float64)[::-1],
        lambda: np.array([[1, 0], [1, 1]], np.uint16),
        lambda: tensor([[1, 0], [1, 1]], dtype=torch.bool),
        lambda: tensor([[1, 0], [1, 1]], dtype=torch.float16),
        lambda: tensor([[1.0, 0], [1, 1]]).to(torch.float8_e4m3fn),
        lambda: tensor([[1.0, 0], [1, 1]]).view(2, 1, 2, 1),
        lambda: tensor([9.0, 1, 0, 1, 1])[1:].view(2, 2),
        lambda: tensor([[1.0, 0], [1, 1]]).to_sparse(),
    ],
)
def test_any_array_of_numbers_is_taken(backend, x):
    y = module("x = Input {2}; y = x - 2 * x", backend)(x=x())["y"]
    assert_close(y, tensor([[-1.0, 0], [-1, -1]]))


def test_an_input_of_another_precision_gets_its_gradient_in_that(backend):
    x = tensor([[1, 2]], dtype=torch.float64, requires_grad=True)
    module("x = Input {2}; y = x .* x", backend)(x=x)["y"].sum().backward()
    assert_close(x.grad, 2 * x)


def test_shapes_are_reversed_and_flat_samples_fit(backend):
    net, x = module("x = Input {(4:3:2)}; y = ReduceSum (x, axis=1)", backend), torch.arange(48.0, device=DEVICE)
    for shape in ((2, 2, 3, 4), (2, 24)):
        assert_close(net(x=x.view(shape))["y"], x.view(2, 2, 3, 4).sum(3, keepdim=True))


@pytest.mark.parametrize("form", ["to_dense", "to_sparse_coo", "to_sparse_csr", "to_sparse_csc"])
def test_sparse_inputs_in_any_layout(backend, form):
    x = getattr(tensor([[2.0, 0, 3], [0, 0, 0], [0, -1, 0]]), form)()
    assert evaluate(LOOKUP, backend, x=brainc.Packed(x, [2, 1])) == [[302, 0], [-10]]


def test_indices_stand_for_one_hot_samples(backend):
    assert evaluate(LOOKUP, backend, x=[2, 0]) == [100, 1]
    assert evaluate(LOOKUP, backend, x=tensor([2, 9, 0], dtype=torch.int32)[::2]) == [100, 1]
    y = module(LOOKUP, backend)(x=jagged(tensor([1, 2, 0]), [0, 1, 3]))["y"]
    assert [part.tolist() for part in y.unbind()] == [[[10]], [[100], [1]]]


@pytest.mark.parametrize("precision", ["float", "bfloat16"])
def test_integers_index_a_table_exactly(backend, precision):
    net = module("i = Input {1}; T = ParameterTensor {(1:3000)}; y = GatherPacked (i, T)", backend, precision=precision)
    net.load_state_dict({"T": (torch.arange(3000.0) % 7)[:, None]})
    assert as_lists(net(i=[2999, 2049])["y"]) == [2999 % 7, 2049 % 7]


def test_no_samples(backend):
    assert evaluate(SUM, backend, x=brainc.Packed([], [0, 0])) == [[0, 0], [0, 0]]
    assert evaluate(LOOKUP, backend, x=brainc.Packed([], [0])) == [[]]
    assert module(SUM, backend)(x=ones(0, 2))["y"].shape == (0, 2)


def csr(ends, indices):
    parts = tensor(ends), tensor(indices), ones(len(indices))
    return torch.sparse_csr_tensor(*parts, (len(ends) - 1, 3), check_invariants=False)


@pytest.mark.parametrize(
    ("text", "x", "message"),
    [
        (SUM, lambda: None, "is a NoneType"),
        (SUM, lambda: "1 2", "is a str"),
        (SUM, lambda: [[[1, 2]], [[3, 4], [5, 6]]], "brainc.Packed"),
        (SUM, lambda: brainc.Packed([ones(1, 2), ones(1, 2)], [2]), "no array of numbers"),
        (SUM, lambda: tensor(1.0), "a first dimension for its samples"),
        (SUM, lambda: ones(1, 2) * 1j, "must be real"),
        (SUM, lambda: ones(4, 3), r"has the shape \(4, 3\), and needs \(samples, 2\)"),
        (SUM, lambda: ones(2), "for a single sample"),
        (SUM, lambda: ones(4, 5, 2), "for sequences of one length"),
        ("x = Input {(2:3)}; y = -x", lambda: ones(4, 2, 3), "in reverse"),
        (SUM, lambda: ones(1, 2).to("meta"), "is on meta"),
        (SUM, lambda: brainc.Packed(ones(3, 2), [1, 1]), "3 samples, but its lengths add up to 2"),
        (SUM, lambda: brainc.Packed(ones(3, 2), [4, -1]), "whole numbers"),
        (SUM, lambda: brainc.Packed(ones(3, 2), [1.5, 1.5]), "whole numbers"),
        (SUM, lambda: brainc.Packed(ones(3, 2), [[1], [1, 1]]), "whole numbers"),
        (SUM, lambda: brainc.Packed(ones(3, 2), 3), "whole numbers"),
        (SUM, lambda: brainc.Packed(ones(3, 2), [2**62] * 4 + [3]), "whole numbers"),
        (SUM, lambda: brainc.Packed(jagged(ones(3, 2), [0, 3]), [3]), "nested tensor alone"),
        (SUM, lambda: jagged(ones(3, 2), [0, 3]).transpose(1, 2), "jagged in its second dimension"),
        (SUM, lambda: jagged(ones(3, 2), [0, 9, 3]), "offsets that do not rise from 0"),
        (SUM, lambda: jagged(ones(3, 2), [0, 2]), "offsets end at 2"),
        (LOOKUP, lambda: [0, 3], "has the index 3, and allows 0 to 2"),
        (LOOKUP, lambda: [-1], "has the index -1"),
        (LOOKUP, lambda: [[1], [2]], "one index for each sample"),
        (LOOKUP, lambda: ones(2, 4).to_sparse(), r"when sparse needs \(samples, 3\)"),
        (LOOKUP, lambda: csr([0, 1], [3]), "has the index 3"),
        (LOOKUP, lambda: csr([0, 5], [1]), "offsets end at 5"),
    ],
)
def test_refusals_name_the_input(backend, text, x, message):
    with pytest.raises(brainc.Error, match=f"(?s)the input `x` .*{message}"):
        module(text, backend)(x=x())


def test_inputs_must_agree_on_their_sequences(backend):
    net = module("a = Input {1}; b = Input {1}; y = a + b", backend)
    with pytest.raises(brainc.Error, match="different numbers of sequences: 1 and 2"):
        net(a=packed([1, 2]), b=[1, 2])
    with pytest.raises(brainc.Error, match="in sequence 1 the lengths are 1 and 2"):
        net(a=packed([1], [2], [3, 4]), b=packed([1], [2, 3], [4]))
