"""The attention layers, against torch's own with the same weights."""

import pytest
import torch
from support import DEVICE, device_of, module
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import brainc

from .comparing import randn
from .test_mixers import rotated, steps_of

LENGTHS, MEMORY_LENGTHS = [5, 0, 1, 3], [2, 3, 4, 1]
INPUTS = "source = DynamicAxis (); x = Input {8}; memory = Input {8, dynamicAxis=source}"


def linear(name, layer):
    return {f"{name}.W": layer.weight.T, f"{name}.b": layer.bias}


def norm(name, layer):
    return {f"{name}.gain": layer.weight, f"{name}.b": layer.bias}


def attention(name, layer):
    found = linear(f"{name}.output", layer.out_proj)
    parts = zip(("query", "key", "value"), layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True)
    for part, weight, bias in parts:
        found |= {f"{name}.{part}.W": weight.T, f"{name}.{part}.b": bias}
    return found


def block(layer):
    found = attention("f.attention", layer.self_attn) | norm("f.attentionNorm", layer.norm1)
    found |= linear("f.hidden", layer.linear1) | linear("f.output", layer.linear2)
    if isinstance(layer, nn.TransformerEncoderLayer):
        return found | norm("f.hiddenNorm", layer.norm2)
    found |= attention("f.cross", layer.multihead_attn)
    return found | norm("f.crossNorm", layer.norm2) | norm("f.hiddenNorm", layer.norm3)


def hidden_from(x, causal=False, window=0):
    """A mask as torch's layers take it."""
    distance = steps_of(x)[:, None] - steps_of(x)
    return (distance.abs() >= (window or len(x))) | ((distance < 0) & causal)


def assert_like(definitions, theirs, parameters_of, call, backend="torch"):
    """`call` takes one sequence of x and of the memory. `parameters_of` arranges torch's parameters as ours."""
    theirs.to(DEVICE, torch.float64)
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = 0.5 * randn(*parameter.shape, seed=seed)
    net = module(f"{INPUTS}; {definitions}", backend, precision="double")
    net.load_state_dict(parameters_of(theirs), strict=False)
    x, memory = randn(sum(LENGTHS), 8).requires_grad_(), randn(sum(MEMORY_LENGTHS), 8, seed=1).requires_grad_()
    pairs = zip(x.split(LENGTHS), memory.split(MEMORY_LENGTHS), strict=True)
    want = torch.cat([call(*pair) for pair in pairs if len(pair[0])])
    inputs = {"x": (x, LENGTHS), "memory": (memory, MEMORY_LENGTHS)}
    got = net(**{name: brainc.Packed(z.to(device_of(backend)), n) for name, (z, n) in inputs.items()})["y"].values
    torch.testing.assert_close(got.to(DEVICE), want)
    gradients = []
    for y, layer in ((got, net), (want, theirs)):
        leaves = [x, memory, *layer.parameters()]
        gradients.append(torch.autograd.grad(y, leaves, randn(*y.shape, seed=2).to(y), materialize_grads=True))
        for parameter, gradient in zip(layer.parameters(), gradients[-1][2:], strict=True):
            parameter.data = gradient
    torch.testing.assert_close(gradients[0][:2], gradients[1][:2])
    torch.testing.assert_close(dict(net.named_parameters()), parameters_of(theirs), check_device=False)


@pytest.mark.parametrize(("causal", "window"), [(False, 0), (True, 0), (False, 2), (True, 3)])
def test_self_attention(causal, window):
    theirs = nn.MultiheadAttention(8, 2)
    text = f"f = MultiHeadAttentionLayer {{8, numHeads=2, causal={str(causal).lower()}, window={window}}}; y = f (x)"

    def call(x, _):
        return theirs(x, x, x, attn_mask=hidden_from(x, causal, window))[0]

    assert_like(text, theirs, lambda layer: attention("f", layer), call)


def test_attention_to_a_memory():
    theirs, text = nn.MultiheadAttention(8, 4), "f = MultiHeadAttentionLayer {8, numHeads=4}; y = f (x, memory=memory)"
    assert_like(text, theirs, lambda layer: attention("f", layer), lambda x, memory: theirs(x, memory, memory)[0])


def test_rotary_positions_and_heads_of_another_size():
    theirs = nn.ModuleDict({name: nn.Linear(8, 12, bias=False) for name in ("query", "key", "value")})
    theirs["output"] = nn.Linear(12, 5, bias=False)

    def call(x, _):
        q, k = (rotated(theirs[name](x), 3, False, steps_of(x), base=10000) for name in ("query", "key"))
        heads = (z.view(len(x), 2, 6).transpose(0, 1) for z in (q, k, theirs["value"](x)))
        return theirs["output"](scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1))

    text = "f = MultiHeadAttentionLayer {5, numHeads=2, headDim=6, rotary=true, bias=false}; y = f (x)"
    assert_like(text, theirs, lambda layer: {f"f.{name}.W": part.weight.T for name, part in layer.items()}, call)


def test_an_encoder_block_with_the_norms_last():
    theirs = nn.TransformerEncoderLayer(8, 2, 6, dropout=0)
    text = "f = TransformerLayer {8, numHeads=2, hiddenDim=6, activation=ReLU, normFirst=false}; y = f (x)"
    assert_like(text, theirs, block, lambda x, _: theirs(x))


def test_a_decoder_block(backend, thorough):
    if backend != "torch" and not thorough:
        pytest.skip("building the kernels of a whole block needs --thorough")
    theirs = nn.TransformerDecoderLayer(8, 2, 32, dropout=0, activation="gelu", norm_first=True)
    text = "f = TransformerLayer {8, numHeads=2, causal=true}; y = f (x, memory=memory)"
    assert_like(text, theirs, block, lambda x, memory: theirs(x, memory, hidden_from(x, causal=True)), backend)


def test_a_block_drops_only_in_training():
    x = brainc.Packed(randn(6, 8), [6])
    plain, dropping = (
        module(f"x = Input {{8}}; y = TransformerLayer {{8, dropoutRate={rate}}} (x)", "torch", precision="double")
        for rate in (0, 0.5)
    )
    dropping.load_state_dict(dict(zip(dropping.state_dict(), plain.state_dict().values(), strict=True)))
    torch.testing.assert_close(dropping.eval()(x).values, plain(x).values)
    assert not torch.allclose(dropping.train()(x).values, plain(x).values)


@pytest.mark.parametrize("name", ["Across", "ScaledDotProductAttention", "MultiHeadAttentionLayer", "TransformerLayer"])
def test_a_users_own_definition_wins_and_leaves_the_library_alone(name):
    other = "MultiHeadAttentionLayer" if name == "TransformerLayer" else "TransformerLayer"
    x, theirs = brainc.Packed(randn(3, 8), [3]), f"x = Input {{8}}; theirs = {other} {{8}} (x)"
    got = module(f"{theirs}; {name} (z) = 2 * z; y = {name} (x)", "torch", outputs=["y", "theirs"], precision="double")(
        x
    )
    torch.testing.assert_close(got["y"].values, 2 * x.values)
    torch.testing.assert_close(
        got["theirs"].values, module(theirs, "torch", outputs="theirs", precision="double")(x).values
    )
