"""A stream keeps the keys of causal pairs."""

import pickle

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import as_lists, module, packed, random_inputs

import brainc

X = """x = Input {4}; H = ParameterTensor {(4:4), init='uniform1'}
Seen (z, n) = Across (z, x, causal=true, window=n)
Attend (q, k, v, n) = ScaledDotProductAttention (q, k, v, 4, causal=true, window=n)
"""
MEAN = "x = Input {1}; seen = Across (x, x, causal=true, window=%d); y = ReduceMean (seen, axis='across')"
DEFINITIONS = {
    "attention": "y = Attend (x, H * x, Sin (x), 0)",
    "windows": "y = ReduceLogSum (x .* Seen (x, 3), axis='across') + ReduceSum (Seen (x, 1), axis='across')",
    "positions": "y = Argmax (x .* Seen (x, 3), axis='across') + 10 * Argmin (Seen (x, 0), axis='across')",
    "distance": "t = BS.Loop.Iteration (x); y = ReduceMean (Seen (x, 4) / (1 + t - Seen (t, 4)) + t, axis='across')",
    "blocks": "y = LayerStack {2, i => TransformerLayer {4, numHeads=2, causal=true, window=3 * i, rotary=true}} (x)",
    "in a loop": "h = PastValue (4, y); y = Tanh (x + H * h + Attend (h, x, x, 4))",
    "selected": "k = BS.Sequences.Gather (Slice (0, 1, x) > 0, x); y = Attend (k, k, k, 0)",
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_pieces_give_what_the_whole_gives(name, backend, thorough):
    if backend != "torch" and name != "attention" and not thorough:
        pytest.skip("building the kernels of every network needs --thorough")
    whole, net = (module(X + DEFINITIONS[name], each, precision="double") for each in ("torch", backend))
    x = random_inputs(net, [9, 6, 0])["x"]
    first, second, none = x.values.detach().split(x.lengths)
    stream, found = net.stream(), [[], [], []]
    with torch.no_grad():
        for pieces in zip(first.split([0, 1, 2, 0, 6]), second.split([0, 0, 4, 1, 1]), [none] * 5, strict=True):
            result = stream(x=brainc.Packed(torch.cat(pieces), [len(piece) for piece in pieces]))
            found = [so_far + new for so_far, new in zip(found, as_lists(result["y"]), strict=True)]
        torch.testing.assert_close(found, as_lists(whole(**random_inputs(whole, x.lengths))["y"]))


def test_only_the_window_is_kept():
    stream = module(MEAN % 3, "torch").stream()
    stream(x=packed([1, 2, 3, 4], [5]))
    stream(x=packed([6], []))
    state = {name: tensor.flatten().tolist() for name, tensor in stream.state_dict().items()}
    assert state == {"seen.keys": [4, 6, 5], "seen.keys.lengths": [2, 1]}


def test_keys_can_be_saved_restored_and_reset(tmp_path):
    net = module(MEAN % 0, "torch")
    stream, other = net.stream(), net.stream()
    stream(x=packed([1, 2], [3], [4, 5]))
    save_file(stream.state_dict(), tmp_path / "state.safetensors")
    other.load_state_dict(load_file(tmp_path / "state.safetensors"))
    pickled = pickle.loads(pickle.dumps(stream))
    stream.reset([0])
    assert as_lists(stream(x=packed([6], [7], [9]))["y"]) == [[6], [5], [6]]
    for restored in (other, pickled):
        assert as_lists(restored(x=packed([6], [7], [9]))["y"]) == [[3], [5], [6]]
    with pytest.raises(brainc.Error, match="has 3 sequences, and this call 1"):
        stream(x=packed([1]))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"k.keys": torch.zeros(2, 1)}, r"`k.keys` has the shape \(2, 1\), and needs \(3, 1\)"),
        ({"k.keys.lengths": torch.tensor([4, -1])}, "must be counts of steps"),
        ({"k.keys.lengths": torch.tensor([2.0, 1.0])}, "must be counts of steps"),
        ({"k.keys.lengths": torch.tensor([1, 2])}, "count the same steps, but differ"),
        ({"v.keys.lengths": torch.tensor(3)}, r"has the shape \(\), and needs \(2,\)"),
    ],
)
def test_a_state_that_does_not_add_up_is_refused(change, complaint):
    text = "x = Input {1}; k = Across (x, x, causal=true); v = Across (-x, x, causal=true)"
    stream = module(text + "; y = ReduceSum (k .* v, axis='across')", "torch").stream()
    stream(x=packed([1, 2], [3]))
    with pytest.raises(brainc.Error, match=complaint):
        stream.load_state_dict(stream.state_dict() | change)


def test_gradients_reach_only_the_keys_of_the_piece(backend):
    stream = module(MEAN % 0, backend).stream()
    before, after = packed([1, 2], []), packed([3, 4], [5])
    stream(x=before._replace(values=before.values.requires_grad_()))
    stream(x=after._replace(values=after.values.requires_grad_()))["y"].values.sum().backward()
    assert before.values.grad is None
    assert as_lists(after.values.grad) == pytest.approx([1 / 3 + 1 / 4, 1 / 4, 1])


@pytest.mark.parametrize("pairs", ["Across (x, x)", "Across (x, x, window=2)", "Across (other, x, causal=true)"])
def test_pairs_that_need_steps_to_come_are_refused_at_their_line(pairs):
    text = f"x = Input {{1}}; other = Input {{1, dynamicAxis=DynamicAxis ()}}\ny = ReduceSum ({pairs}, axis='across')"
    with pytest.raises(brainc.Error, match="needs whole sequences") as refusal:
        module(text, "torch").stream()
    (fault,) = refusal.value.diagnostics
    assert fault.span.line == 2 and "`causal=true`" in fault.help
