"""Makes the models in `models.npz`, with CNTK's outputs and gradients. It needs CNTK 2.7, and so Python 3.6.

Usage: python make.py [OUT.npz]. For each case the archive holds `CASE/model` (the file's bytes), `CASE/in/NAME`,
`CASE/out/NAME`, and `CASE/grad/NAME` for the sum of the squares of the first output, halved.
"""

import os
import sys
import tempfile

import cntk as C
import numpy as np
from cntk import layers as L
from cntk import sequence as S

LENGTHS = [3, 1, 4]
RANDOM = np.random.RandomState(7)


def batch(shape, name="x", **options):
    return C.input_variable(shape, name=name, needs_gradient=True, **options)


def steps(shape, name="x", **options):
    return S.input_variable(shape, name=name, needs_gradient=not options.get("is_sparse"), **options)


def weights(*shape):
    return C.parameter(shape, init=RANDOM.randn(*shape).astype(np.float32))


def dense():
    layers = [L.Dense(5, activation=C.relu, name="hidden"), L.Dropout(0.3), L.LayerNormalization(), L.Stabilizer()]
    return [L.Sequential([*layers, L.Dense((2, 3), activation=C.elu), L.Dense(3), C.softmax])(batch(4))]


def convolutional():
    x = L.Convolution2D((3, 3), 3, pad=True, bias=False)(batch((2, 8, 7)))
    x = L.MaxPooling((3, 3), 2, pad=True)(C.relu(L.BatchNormalization(map_rank=1)(x)))
    x = L.Convolution2D((2, 2), 2, strides=(1, 2), activation=C.tanh)(x)
    return [L.BatchNormalization()(L.Dense(3)(L.GlobalAveragePooling()(x)))]


def bidirectional_lstm():
    x = L.Embedding(3, name="embed")(steps(6, is_sparse=True))
    forward = L.Recurrence(L.LSTM(2, use_peepholes=True))(x)
    backward = L.Recurrence(L.LSTM(2, cell_shape=3, enable_self_stabilization=True), go_backwards=True)(x)
    return [L.Dense(3)(C.splice(forward, backward))]


def gru():
    x = L.Recurrence(L.GRU(3), initial_state=weights(3))(steps(2))
    return [L.Fold(L.RNNStep(2), go_backwards=True)(x), L.Fold(L.GRU(2))(x), L.Fold(C.element_max)(x)]


def encoder_decoder():
    state = L.Fold(L.LSTM(2), return_full_state=True)(steps(2))
    other = steps(3, "z", sequence_axis=C.Axis("target"))
    return [L.RecurrenceFrom(L.LSTM(2))(state.outputs[0], state.outputs[1], other)]


def attention():
    encoded, other = steps(2), steps(3, "z", sequence_axis=C.Axis("target"))
    return [L.AttentionModel(3, attention_span=3, attention_axis=-3)(encoded, other)]


def mixed_inputs():
    x, state = steps(2), batch(2, "z")
    return [L.RecurrenceFrom(L.RNNStep(2))(state, x), S.last(x) + state]


def sequence_pooling():
    x = steps(3)
    pooled = S.reduce_sum(S.softmax(L.Dense(1)(x)) * x)
    return [pooled, S.reduce_max(x), S.first(x), S.last(x), x - S.broadcast_as(pooled, x), S.is_first(x), S.is_last(x)]


def delays():
    x = steps(2)
    moved = [
        L.Delay(2, initial_state=0.5)(x),
        L.Delay(-1)(x),
        S.past_value(x, weights(2)),
        S.future_value(x, S.last(x)),
    ]
    return [*moved, L.PastValueWindow(2, axis=-2)(x).outputs[0], S.slice(x, 0, 1) * 2]


def time_slices():
    x = steps(2)
    return [S.slice(x, 1, 0), S.slice(x, -3, -1), S.slice(x, 0, -1), S.slice(x, 1, 2), S.slice(x, 0, 2)]


def selection():
    x = steps(3)
    keep = C.greater(C.slice(x, 0, 0, 1) + S.is_first(x) * 9, 0)
    kept = S.gather(x, keep)
    return [S.scatter(C.tanh(kept), keep), kept, S.where(keep), S.reduce_sum(kept), S.slice(x, -2, 0)]


def to_sequence():
    x = batch((4, 2))
    lengths = C.stop_gradient(C.reduce_sum(C.greater(x[:3, 0], 0)) + 1)
    return [L.Recurrence(C.plus)(C.to_sequence(x)), S.last(C.to_sequence(x, lengths))]


def activations():
    x = batch((2, 3))
    plain = [C.elu, C.selu, C.softplus, C.softsign, C.leaky_relu, C.sigmoid, C.tanh, C.relu, C.exp, C.abs, C.sin, C.cos]
    plain += [C.sinh, C.cosh, C.asinh, C.atan, C.floor, C.ceil, C.round, C.negate, C.square, C.reciprocal, C.alias]
    small = C.tanh(x) * 0.9
    results = [f(x) for f in plain] + [f(small) for f in (C.asin, C.acos, C.atanh)]
    results += [C.log(x * x + 1), C.sqrt(x * x + 1), C.param_relu(weights(2, 3), x), C.hard_sigmoid(x, 0.2, 0.5)]
    results += [C.elu(x, 0.5), C.softplus(x, 2), C.stop_gradient(x) * x, C.zeros_like(x), C.ones_like(x)]
    return [C.splice(*results, axis=0), C.tan(small)]  # CNTK's gradient of `tan` is wrong


def elementwise():
    x, z = batch((2, 3)), batch(3, "z")
    pairs = [C.plus, C.minus, C.element_times, C.element_divide, C.log_add_exp, C.element_max, C.element_min]
    pairs += [C.equal, C.not_equal, C.less, C.less_equal, C.greater, C.greater_equal, C.mean, C.sum]
    results = [f(x, z) for f in pairs] + [f(C.greater(x, 0), C.less(z, 0)) for f in (C.element_and, C.element_xor)]
    results += [C.clip(x, -0.5, 0.7), C.element_select(C.greater(z, 0), x, -x * 2)]
    powers = [C.pow(C.abs(x), z), C.pow(x, 3), C.pow(x, 2), C.pow(2, x), C.pow(x, C.round(z))]
    return [C.splice(*results, axis=0), C.splice(*powers, axis=0)]  # CNTK's gradients of powers can be NaN


def views():
    x = batch((2, 3, 4))
    return [
        C.transpose(x, (1, 2, 0)) * weights(4, 2),
        C.swapaxes(x, 0, 2),
        C.reshape(x, (-1, 2)),
        C.reshape(x, (2, 2), 2, 3),
        C.flatten(x, 2),
        C.expand_dims(x, 1),
        C.squeeze(x[:, 1:2], [1]),
        C.squeeze(x[1:, :, -1:]),
        x[1, :-1],
        C.slice(x, 2, 0, 4, 2),
        C.slice(x, [1, 2], [0, 0], [3, 4], [-1, -2]),
        C.splice(x, x * 2, axis=C.Axis.new_leading_axis()),
        C.splice(x, weights(1, 4), axis=1),
        C.pad(x, [(0, 1), (0, 0), (2, 1)], constant_value=1.5),
        C.pad(x, [(0, 0), (2, 1), (1, 3)], mode=C.ops.REFLECT_PAD),
        C.pad(x, [(1, 2), (0, 1), (2, 0)], mode=C.ops.SYMMETRIC_PAD),
        C.space_to_depth(batch((1, 2, 4), "z"), 2),
        C.crop_manual(x, C.constant(0, (2, 2, 2)), 1, 1),
    ]


def reductions():
    x = batch((2, 3, 4))
    kinds = [C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_min, C.reduce_prod, C.reduce_log_sum_exp]
    return [
        C.splice(*[f(x, axis=1) for f in kinds], axis=1),
        C.reduce_sum(x),
        C.reduce_max(x, axis=[0, -1], keepdims=False),
        C.reduce_mean(x, axis=C.Axis.all_axes()),
        C.reduce_sum(x, axis=C.Axis.default_batch_axis()),
        C.splice(C.reduce_sum(x), C.reduce_sum(x * x, axis=[0, 1, 2], keepdims=False)),
        C.argmax(x, 1),
        C.argmin(x, -1),
        C.softmax(x),
        C.softmax(x, axis=1),
        C.log_softmax(x),
        C.hardmax(x),
        C.reduce_l2(x, axis=1),
    ]


def products():
    x, z = batch((2, 3)), batch(3, "z")
    return [
        C.times(x, weights(3, 4)),
        C.times(x, weights(2, 3, 2, 2), output_rank=2),
        C.times(x, z),
        C.times(weights(4, 2), x),
        C.times(z, z),
        C.times_transpose(x, weights(4, 3)),
        C.times_transpose(z, z),
        L.Dense(2, map_rank=1)(x),
        L.Dense(2, input_rank=1)(x),
        C.cosine_distance(z, z * z),
    ]


def lookups():
    x = batch((2, 3))
    index = C.argmax(x, 1)
    return [
        C.gather(weights(3, 2), index) * x[:, :2],
        C.gather(weights(3, 2), C.reduce_max(index)),
        C.one_hot(index, 4),
        C.one_hot(index, 4, axis=0),
        C.times(C.one_hot(index, 3, sparse_output=True), weights(3, 2)),
        C.eye_like(weights(2, 3), sparse_output=False) * x,
        C.top_k(x, 2).outputs[0],
        C.top_k(x, 2).outputs[1],
    ]


def windows():
    x = batch((2, 5, 6))
    pooled = C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2))
    return [
        L.ConvolutionTranspose2D((3, 3), 2, strides=2, pad=True)(x),
        L.ConvolutionTranspose2D((2, 3), 3, strides=(2, 1))(x),
        L.ConvolutionTranspose2D((3, 3), 1, strides=2, pad=True, output_shape=(10, 12))(x),
        L.Convolution2D((2, 4), 3, strides=2, pad=True)(x),
        L.Convolution2D((3, 3), 2, pad=(True, False))(x),
        L.Convolution2D((1, 1), 2, strides=2)(x),
        L.Convolution3D((2, 2, 2), 2, reduction_rank=0)(x),
        L.Convolution1D(2, 3)(C.reshape(x, (10, 6))),
        L.AveragePooling((3, 3), 2, pad=True)(x),
        C.pooling(x, C.AVG_POOLING, (3, 3), (2, 2), auto_padding=[False, True, True], include_pad=True),
        C.pooling(x, C.MAX_POOLING, (2, 3), (2, 2), ceil_out_dim=True),
        L.GlobalMaxPooling()(x),
        L.MaxUnpooling((2, 2), 2)(pooled, x),
        C.local_response_normalization(x, 1, 1.0, 0.5, 0.75),
    ]


def groups():
    return [C.convolution(weights(6, 2, 2, 2), batch((4, 3, 3)), auto_padding=[False], groups=2)]


def sequential_convolution():
    x = steps(4)
    return [
        L.SequentialConvolution(3, 2, pad=True)(x),
        L.SequentialConvolution(4, 3, pad=True)(x),
        L.SequentialConvolution(2, 2)(x),
        L.SequentialConvolution((3, 2), 2, pad=True)(C.reshape(x, (2, 2))),
        L.SequentialConvolution((2, 3), 2, reduction_rank=0, pad=True)(x),
        L.Convolution(3, 2, sequential=True, pad=True)(x),
        L.Convolution(2, 2, sequential=True, pad=True)(x),
        C.to_sequence_like(S.unpack(x, 0, no_mask_output=True), x),
    ]


def criteria():
    z, y = steps(4), steps(4, "labels", is_sparse=True)
    p, t = C.sigmoid(z), C.hardmax(z * z)
    return [
        C.cross_entropy_with_softmax(z, y),
        C.classification_error(z, y),
        C.classification_error(z, t, topN=2),
        C.squared_error(z, t),
        C.binary_cross_entropy(p, t),
        C.cross_entropy_with_softmax(C.reshape(z, (2, 2)), C.reshape(t, (2, 2)), axis=0),
    ]


def double():
    with L.default_options(dtype=np.float64):
        return [L.Dense(2, activation=C.sigmoid)(batch(3, dtype=np.float64))]


def free_dimension():
    return [C.reduce_sum(C.times(batch((C.FreeDimension, 3)), weights(3, 2)), axis=0)]


def unpacked():
    return [C.tanh(S.unpack(steps(2), 0, no_mask_output=True), name="padded")]


def unsupported():
    return [batch(2) + C.random.normal((2,), name="noise")]


CASES = [
    dense,
    convolutional,
    bidirectional_lstm,
    gru,
    encoder_decoder,
    attention,
    mixed_inputs,
    sequence_pooling,
    delays,
    time_slices,
    selection,
]
CASES += [activations, elementwise, views, reductions, products, lookups, windows, groups, sequential_convolution]
CASES += [criteria, double, free_dimension, to_sequence, unpacked, unsupported]


def feed(x, lengths):
    shape = tuple(2 if size < 0 else size for size in x.shape)
    lengths = [1] * len(lengths) if len(x.dynamic_axes) == 1 else lengths[:: -1 if x.name == "z" else 1]
    rows = RANDOM.randn(sum(lengths), *shape).astype(x.dtype)
    if x.is_sparse:
        rows = np.eye(shape[0], dtype=x.dtype)[rows.argmax(1)]
    return rows, lengths


def record(case):
    outputs = [C.alias(y, name=f"y{i}") for i, y in enumerate(case())]
    model, arrays, given = C.combine(outputs), {}, {}
    for x in (*model.parameters, *(x for x in model.constants if x.name.startswith("aggregate"))):
        positive = x.name in ("aggregate_variance", "aggregate_count")
        x.value = np.asarray(RANDOM.uniform(0.5 if positive else -1, 1, x.shape), x.dtype)
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model"))
        arrays["model"] = np.fromfile(os.path.join(folder, "model"), np.uint8)
    shortens = case in (time_slices, sequential_convolution)  # CNTK has no empty sequences
    for x in model.arguments:
        rows, lengths = feed(x, [2, 5, 3] if shortens else LENGTHS)
        arrays["in/" + x.name], arrays["in/" + x.name + ".lengths"] = rows, np.array(lengths)
        given[x] = np.split(rows, np.cumsum(lengths)[:-1]) if len(x.dynamic_axes) == 2 else rows
        if x.is_sparse:
            given[x] = C.Value.one_hot([list(map(int, part.argmax(1))) for part in given[x]], x.shape[0])

    def joined(value):
        return np.concatenate(value) if isinstance(value, list) else value

    for y in outputs:
        arrays["out/" + y.name] = joined(y.eval({x: given[x] for x in y.arguments}))
    first = outputs[0]
    wanted = [x for x in first.arguments if x.needs_gradient]
    if wanted and case not in (
        dense,
        convolutional,
        unpacked,
        unsupported,
    ):  # CNTK differentiates in training mode only
        found = (first * first * 0.5).grad({x: given[x] for x in first.arguments}, wanted)
        for x in wanted:
            arrays["grad/" + x.name] = joined(found[x] if isinstance(found, dict) else found)
    return {case.__name__ + "/" + name: array for name, array in arrays.items()}


if __name__ == "__main__":
    everything = {}
    for case in CASES:
        everything.update(record(case))
    np.savez_compressed((sys.argv[1:] or [os.path.join(os.path.dirname(__file__), "models.npz")])[0], **everything)
