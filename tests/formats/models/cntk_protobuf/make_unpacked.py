"""Makes `unpacked.npz` as `make.py` makes its archive: models that unpack sequences, or have free dimensions."""

import os
import sys

import cntk as C
import numpy as np
from cntk import layers as L
from cntk import sequence as S
from make import batch, record, steps, weights


def target(shape):
    return steps(shape, "z", sequence_axis=C.Axis("target"))


def default_attention():
    """Alone, and inside a decoder's recurrence."""
    encoded, other, attend, cell = steps(2), target(3), L.AttentionModel(3), L.RNNStep(3)
    state = L.ForwardDeclaration()
    before = S.past_value(state)
    h = cell(before, C.splice(other, attend(encoded, before)))
    state.resolve_to(h)
    return [h, L.AttentionModel(2)(encoded, other)]


def own_attention():
    keys, queries = steps(3), target(3)
    padded, mask = S.unpack(keys, 0).outputs
    scores = C.times_transpose(queries, S.broadcast_as(padded, queries)) + S.broadcast_as(mask - 1, queries) * 1e9
    return [C.times(C.softmax(scores), S.broadcast_as(padded, queries))]


def masked_pooling():
    padded, mask = S.unpack(steps(3), 0).outputs
    mask, h = C.expand_dims(mask, -1), C.tanh(C.times(padded, weights(3, 2)) + 1)
    mean = C.reduce_sum(h * mask, axis=0) / C.reduce_sum(mask, axis=0)
    return [mean, C.reduce_max(C.element_select(mask, h, -1e30), axis=0), padded[0], C.reduce_sum(padded * padded)]


def gated_layer(x, size, mask=None, backwards=False):
    """As Keras ran a recurrent layer on a batch whose steps are a static axis. Gives all states, and the last."""
    start = C.splice(*[C.reshape(C.reduce_sum(x * 0), (1,))] * size)
    if backwards:
        x, mask = (v and C.slice(v, 0, 0, 0, -1) for v in (x, mask))
    sequence = C.to_sequence(x)
    state = C.placeholder(dynamic_axes=sequence.dynamic_axes)
    before = S.past_value(state, start)
    both = C.times(sequence, weights(x.shape[-1], 2 * size)) + C.times(before, weights(size, 2 * size))
    gate = C.sigmoid(both[:size])
    h = gate * before + (1 - gate) * C.tanh(both[size:])
    if mask:
        h = C.element_select(C.to_sequence_like(mask, sequence), h, before)
    h = h.replace_placeholders({state: h.output})
    states = S.unpack(h, 0, no_mask_output=True)
    return C.reshape(states, (x.shape[0], size)) if x.shape[0] > 0 else states, S.last(h)


def keras():
    x = batch((4, 3))
    mask = C.greater(x[:, :1], -0.5)
    forward, backward = (gated_layer(x * mask, 2, mask, backwards)[0] for backwards in (False, True))
    both = C.splice(forward, C.slice(backward, 0, 0, 0, -1))
    return [gated_layer(both, 3, mask)[1], C.times(both, weights(4, 2))]


def keras_of_any_length():
    states, _ = gated_layer(batch((C.FreeDimension, 3)), 2)
    return [gated_layer(states, 2)[1], states]


def steps_by_another_input():
    x, z = batch((4, 2)), target(1)
    return [C.to_sequence_like(x, z) * z, L.SequentialConvolution(2, 3, strides=2, pad=True)(C.to_sequence(x))]


def images_of_any_size():
    x = L.Convolution2D((2, 2), 3, pad=True)(batch((2, C.FreeDimension, C.FreeDimension)))
    return [C.reduce_mean(x, axis=[1, 2]), C.one_hot(C.argmax(x, 0), 3)]


def partly_supported():
    hidden = L.Dense(2, name="hidden")(batch(3))
    return [hidden, hidden + C.random.normal((2,), name="noise"), C.reduce_sum(batch((C.FreeDimension, 2), "z"))]


def sampled_softmax():
    chances = C.constant(np.array([0, 0, 3, 0], np.float32))
    drawn, often = C.random_sample(chances, 2, True), C.random_sample_inclusion_frequency(chances, 2, True)
    return [C.times_transpose(batch(3), C.times(drawn, weights(4, 3))) - C.times_transpose(often, drawn)]


CASES = [default_attention, own_attention, masked_pooling, keras, keras_of_any_length, steps_by_another_input]
CASES += [images_of_any_size, partly_supported, sampled_softmax]

if __name__ == "__main__":
    everything = {}
    for case in CASES:
        everything.update(record(case))
    np.savez_compressed((sys.argv[1:] or [os.path.join(os.path.dirname(__file__), "unpacked.npz")])[0], **everything)
