import pytest
import torch
from safetensors.torch import load_file, save_file
from support import as_lists, module, packed, random_inputs

import brainc

X = "x = Input {3}; H = ParameterTensor {(3:3), init='uniform1'}; s = ParameterTensor {3, init='uniform1'}\n"
SUM = "x = Input {1}; y = x + PastValue (1, y, defaultHiddenActivation=100)"


@pytest.mark.parametrize(
    "definition",
    [
        "y = Tanh (x + H * PastValue (3, y, initialState=s))",
        "y = Sigmoid (x) .* PastValue (3, y) + x",
        "y = Tanh (x + PastValue (3, y, timeStep=3) - PastValue (3, y))",
        "y = PastValue (3, Sin (x), timeStep=4) + PastValue (3, PastValue (3, x)) + BS.Loop.IsFirst (x)",
        "k = BS.Sequences.Gather (Slice (0, 1, x) > 0, x); y = Tanh (k + H * PastValue (3, y))",
    ],
)
def test_pieces_give_what_the_whole_gives(definition, backend):
    net = module(X + definition, backend, precision="double")
    x = random_inputs(net, [9, 6])["x"]
    first, second = x.values.detach().split(x.lengths)
    stream, found = net.stream(), [[], []]
    with torch.no_grad():
        whole = as_lists(net(x=x)["y"])
        for pieces in zip(first.split([1, 2, 0, 6]), second.split([0, 4, 1, 1]), strict=True):
            result = stream(x=brainc.Packed(torch.cat(pieces), [len(piece) for piece in pieces]))
            found = [so_far + new for so_far, new in zip(found, as_lists(result["y"]), strict=True)]
    torch.testing.assert_close(found, whole)


def test_a_delay_so_long_that_its_history_takes_several_kernels():
    stream = module("x = Input {1}; y = PastValue (1, x, timeStep=260, defaultHiddenActivation=-1)", "native").stream()
    pieces = torch.arange(400.0).view(400, 1).split([150, 7, 243])
    with torch.no_grad():
        found = torch.cat([stream(x=brainc.Packed(x, [len(x)]))["y"].values for x in pieces])
    assert found.flatten().tolist() == [-1] * 260 + list(range(140))


def test_state_can_be_saved_restored_and_reset(backend, tmp_path):
    net = module(SUM, backend)
    stream, other = net.stream(), net.stream()
    assert as_lists(stream(x=packed([1, 2], [3]))["y"]) == [[101, 103], [103]]
    save_file(stream.state_dict(), tmp_path / "state.safetensors")
    other.load_state_dict(load_file(tmp_path / "state.safetensors"))
    stream.reset([1])
    assert as_lists(stream(x=packed([1], [1]))["y"]) == [[104], [101]]
    assert as_lists(other(x=packed([1], [1]))["y"]) == [[104], [104]]
    with pytest.raises(brainc.Error, match="has 2 sequences, and this call 1"):
        stream(x=packed([1]))
    with pytest.raises(brainc.Error, match="unknown entry `other`"):
        stream.load_state_dict({"other": torch.zeros(1)})
    stream.reset()
    assert as_lists(stream(x=packed([1]))["y"]) == [[101]]


def test_gradients_stop_at_the_cut(backend):
    stream = module(SUM, backend).stream()
    before, after = packed([1, 2]), packed([3, 4])
    stream(x=before._replace(values=before.values.requires_grad_()))
    stream(x=after._replace(values=after.values.requires_grad_()))["y"].values.sum().backward()
    assert before.values.grad is None
    assert as_lists(after.values.grad) == [2, 1]


@pytest.mark.parametrize(
    "expression",
    [
        "FutureValue (3, x)",
        "x + FutureValue (3, y)",
        "BS.Sequences.Last (x)",
        "ReduceSum (x, axis='sequence')",
        "Slice (1, 0, x, axis=-1)",
        "GatherPacked (0 .* Slice (0, 1, x), x)",
        "BS.Sequences.Gather (Slice (0, 1, x), x)",
    ],
)
def test_what_needs_whole_sequences_is_refused_at_its_line(expression):
    with pytest.raises(brainc.Error, match="needs whole sequences") as refusal:
        module(f"{X}y = {expression}", "torch").stream()
    assert refusal.value.diagnostics[0].span.line == 2
