"""The norms and the layers that mix steps, against torch's functions or a loop over their equations."""

import pytest
import torch
from support import DEVICE, module, random_inputs, values_and_gradients
from torch.nn import functional

import brainc

from .comparing import assert_computes, by_sequence, randn

LENGTHS = [5, 0, 1, 3]


def linear(x, p, name):
    return x @ p[f"{name}.W"] + p.get(f"{name}.b", 0)


def convolution(x, p, dilation):
    kernel = torch.stack([p[f"W[{i}]"] for i in (2, 1, 0)], -1)
    kernel, groups = (kernel[:, None], 4) if kernel.dim() == 2 else (kernel.transpose(0, 1), 1)
    return functional.conv1d(functional.pad(x.T, (2 * dilation, 0)), kernel, p["b"], dilation=dilation, groups=groups).T


def rotated(x, half, interleaved, position, base=100):
    pairs = x.view(len(x), -1, half, 2) if interleaved else x.view(len(x), -1, 2, half).mT
    angle = position.view(-1, 1, 1) * base ** (-torch.arange(half).to(x) / half)
    turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * torch.exp(1j * angle))
    return (turned if interleaved else turned.mT).flatten(1)


def min_gru(x, p):
    h = [0]
    for z, candidate in zip(linear(x, p, "gate").sigmoid(), linear(x, p, "candidate"), strict=True):
        h.append((1 - z) * h[-1] + z * candidate)
    return torch.stack(h[1:])


def state_space(x, p):
    rates, state, y = -torch.arange(1, 4).to(x) * p["logA"].exp(), 0, []
    for u in x:
        step = functional.softplus(linear(u, p, "step"))[:, None]
        state = (step * rates).exp() * state + step * torch.outer(u, linear(u, p, "B"))
        y.append(state @ linear(u, p, "C") + p["D"] * u)
    return torch.stack(y)


def gated_attention(x, p):
    """As attention over all earlier steps, with no state."""
    q, k, v, gate = (linear(x, p, name).view(len(x), 2, 3) for name in ("query", "key", "value", "gate"))
    logs = (functional.logsigmoid(gate) / 16).cumsum(0)
    scores = torch.einsum("thk,shk->hts", q * logs.exp(), k / logs.exp()).tril() / 3**0.5
    return linear(torch.einsum("hts,shv->thv", scores, v).flatten(1), p, "output")


def delta_steps(queries, keys, values, rates, decays):
    state, y = keys.new_zeros(*keys.shape[1:], values.shape[2]), []
    for q, k, v, rate, decay in zip(queries, keys, values, rates[..., None, None], decays[..., None], strict=True):
        erased = torch.eye(k.shape[1]).to(k) - rate * k[:, :, None] * k[:, None]
        state = erased @ (decay * state) + rate * k[:, :, None] * v[:, None]
        y.append(q[:, None] @ state)
    return torch.stack(y).flatten(1)


def delta_rule(x, p):
    q, k, v = (linear(x, p, name).view(len(x), 2, 2) for name in ("query", "key", "value"))
    q, k = (z / (z.square().sum(2, keepdim=True) + 1e-6).sqrt() for z in (q, k))
    return linear(delta_steps(q, k, v, linear(x, p, "rate").sigmoid(), torch.ones_like(k)), p, "output")


def steps_of(x):
    return torch.arange(len(x)).to(x)


# Those that look at other steps end in `}`, and take `goBackwards`.
LAYERS = {
    "RMSNormLayer ()": lambda x, p: functional.rms_norm(x, [4], p["gain"], 1e-6),
    "LayerNormLayer ()": lambda x, p: functional.layer_norm(x, [4], p["gain"], p["b"]),
    "(v => RotaryPositions (v, 4, base=100))": lambda x, p: rotated(x, 2, False, steps_of(x)),
    "(v => CumSum (v, axis='sequence'))": lambda x, p: x.cumsum(0),
    "CausalConvolutionLayer {3, activation=SiLU}": lambda x, p: functional.silu(convolution(x, p, 1)),
    "CausalConvolutionLayer {3, outDim=5, dilation=2}": lambda x, p: convolution(x, p, 2),
    "MinGRULayer {3}": min_gru,
    "SelectiveStateSpaceLayer {4, stateDim=3}": state_space,
    "GatedLinearAttentionLayer {5, numHeads=2, headDim=3}": gated_attention,
    "DeltaRuleLayer {4, numHeads=2}": delta_rule,
}


def with_random_parameters(layer, backend):
    net = module(f"x = Input {{4}}; f = {layer}; y = f (x)", backend, precision="double")
    with torch.no_grad():
        for seed, parameter in enumerate(net.parameters()):
            parameter.copy_(0.7 * randn(*parameter.shape, seed=seed))
    return net


def assert_layer(layer, reference, backend):
    net = with_random_parameters(layer, backend)
    inputs, parameters = random_inputs(net, LENGTHS), dict(net.named_parameters())
    x, short = inputs["x"].values, {name.removeprefix("f."): value for name, value in parameters.items()}
    y = torch.cat([reference(each, short) for each in x.split(LENGTHS) if len(each)])
    leaves = {"grad.x": x} | {f"grad.{name}": value for name, value in parameters.items()}
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    torch.testing.assert_close(values_and_gradients(net, inputs), {"y": y} | torch.autograd.grad(y, leaves, weights))


@pytest.mark.parametrize("layer", LAYERS)
def test_values_and_gradients(layer, backend, thorough):
    if backend != "torch" and not thorough and not layer.startswith("SelectiveStateSpaceLayer"):
        pytest.skip("building the kernels of every layer needs --thorough")
    assert_layer(layer, LAYERS[layer], backend)


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer.endswith("}")])
def test_backwards(layer):
    assert_layer(layer[:-1] + ", goBackwards=true}", lambda x, p: LAYERS[layer](x.flip(0), p).flip(0), "torch")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_stream_gives_what_whole_sequences_give(layer):
    net, x = with_random_parameters(layer, "torch"), randn(7, 4)
    stream = net.stream()
    pieces = [stream(x=brainc.Packed(piece, [len(piece)]))["y"].values for piece in x.split([1, 3, 0, 1, 2])]
    torch.testing.assert_close(torch.cat(pieces), net(x=brainc.Packed(x, [7]))["y"].values)


def test_layers_within_a_recurrence(backend):
    def reference(x, p):
        y = x[:0]
        for now in range(1, len(x) + 1):
            z = x[:now] + functional.pad(y, (0, 0, 1, 0))
            z = functional.layer_norm(convolution(z, p, 1), [4], p["gain"])
            y = torch.cat([y, rotated(z, 2, False, steps_of(z))[-1:]])
        return y

    cell = "RotaryPositions (norm (mix (v + DelayLayer {} (h))), 4, base=100)"
    layers = "mix = CausalConvolutionLayer {3}; norm = LayerNormLayer {bias=false}"

    def unprefixed(x, p):
        return reference(x, {name.partition(".")[2]: value for name, value in p.items()})

    assert_layer(f"{{ {layers}; layer (v) = {{ h = {cell} }}.h }}.layer", unprefixed, backend)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_positions_of_several_heads_at_given_positions(interleaved):
    call = f"RotaryPositions (x, 6, base=100, interleaved={str(interleaved).lower()}, position=t)"
    inputs = {"x": randn(3, 2, 12), "t": 9 * randn(3, 1)}
    assert_computes(call, lambda x, t: rotated(x, 3, interleaved, t).view_as(x), inputs=inputs)


def test_the_delta_rule_with_a_decay():
    shapes = {"q": (2, 3), "k": (2, 3), "v": (2, 4), "rate": (2, 1), "decay": (2, 3)}
    inputs = {name: randn(9, *shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}

    def reference(q, k, v, rate, decay):
        return by_sequence(delta_steps, [5, 4])(q, k, v, rate[..., 0], decay).view_as(v)

    assert_computes("DeltaRule (q, k, v, rate, decay=decay)", reference, inputs=inputs, lengths=[5, 4])


def test_without_decay_the_scans_are_running_sums():
    def reference(q, k, v):
        return 2 * torch.einsum("tk,tkv->tv", q, (k[:, :, None] * v[:, None]).cumsum(0))

    inputs = {"q": randn(4, 3), "k": randn(4, 3, seed=1), "v": randn(4, 2, seed=2)}
    both = "GatedLinearAttention (q, k, v, 1) + SelectiveScan (v, 1, 0, k, q)"
    assert_computes(both, reference, inputs=inputs, lengths=[4])


def test_norms_of_each_head_and_of_equal_values():
    x = randn(3, 2, 4)
    x[0] = 0
    text = "x = Input {(4:2)}; y = RMSNormLayer {axis=1} (x) + LayerNormLayer {axis=1, bias=false} (x + 5)"
    want = functional.rms_norm(x, [4], eps=1e-6) + functional.layer_norm(x, [4])
    torch.testing.assert_close(module(text, "torch", precision="double")(x=x)["y"], want)


def test_late_rotary_positions_keep_their_digits_in_a_half_type():
    x = torch.ones(3000, 8, device=DEVICE)
    net = module("x = Input {8}; y = RotaryPositions (x, 8, base=100)", "auto", precision="bfloat16")
    got = net(x=brainc.Packed(x.bfloat16(), [3000]))["y"].values
    torch.testing.assert_close(got.float(), rotated(x, 4, False, steps_of(x)), rtol=0, atol=0.01)
