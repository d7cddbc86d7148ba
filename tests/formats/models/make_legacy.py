"""Makes `legacy.npz`: small models in CNTK's binary format, each with an input and CNTK's output.

Run it with CNTK 2.7's Python, from this folder. Weights are random.
"""

import os
import tempfile

import cntk as C
import numpy as np
from cntk import layers as L

random = np.random.RandomState(1)


def single(*shape):
    return C.input_variable(shape, name="x")


def sequence(size, **options):
    return C.sequence.input_variable(size, name="x", **options)


def convolutional():
    first = [L.Convolution2D((3, 2), 3, pad=True), L.BatchNormalization(map_rank=1), C.relu, L.MaxPooling((2, 2), 2)]
    second = [L.Convolution2D((2, 2), 2, strides=2, pad=True), L.AveragePooling((2, 2), 1, pad=True), L.Dense(3)]
    return L.Sequential(first + second)(single(2, 8, 10))


def bidirectional():
    x = sequence(4)
    return L.Dense(3)(C.splice(L.Recurrence(L.LSTM(3))(x), L.Recurrence(L.LSTM(2), go_backwards=True)(x)))


def ends():
    h = L.Recurrence(L.GRU(3))(sequence(4))
    return L.Dense(2)(C.splice(C.sequence.first(h), C.sequence.last(h)))


def double():
    with L.default_options(dtype=np.float64):
        return L.Recurrence(L.RNNStep(3), initial_state=0.3)(sequence(4, dtype=np.float64))


def up_and_down():
    x = single(2, 6, 6)
    peaks = C.unpooling(C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2)), x, C.MAX_UNPOOLING, (2, 2), (2, 2))
    return C.crop_manual(L.ConvolutionTranspose2D((3, 3), 2, strides=2)(peaks), x, 2, 1)


def views():
    part = C.slice(C.transpose(single(3, 4, 5), (1, 2, 0)), [0, 1], [1, -3], [3, 0])
    return C.times(C.reshape(C.reduce_mean(part, axis=[0, 2]), (), 0, 1), C.parameter((3, 1, 2)))


MODELS = {
    "dense": lambda: L.Sequential([L.Dense(5, C.relu), L.Dropout(0.5), L.Dense(3, C.softmax)])(single(4)),
    "gru": lambda: L.Recurrence(L.GRU(3))(L.Embedding(4)(sequence(7))),
}
MODELS.update({make.__name__: make for make in (convolutional, bidirectional, ends, double, up_and_down, views)})


def case(model):
    y = C.plus(model, 0, name="y")
    for held in list(y.parameters) + [c for c in y.constants if c.name.startswith("aggregate")]:
        values = random.randn(*held.shape) * 0.6
        held.value = np.asarray(np.abs(values) + 0.5 if held.is_constant else values, held.dtype)
    with tempfile.TemporaryDirectory() as folder:
        C.debugging.save_as_legacy_model(y, os.path.join(folder, "model"))
        data = np.fromfile(os.path.join(folder, "model"), np.uint8)
    (x,) = y.arguments
    lengths = [4, 1, 3] if len(x.dynamic_axes) > 1 else [1, 1]
    given = [random.randn(length, *x.shape).astype(x.dtype) for length in lengths]
    result = y.eval({x: given if len(x.dynamic_axes) > 1 else np.concatenate(given)})
    return {
        "model": data,
        "x": np.concatenate(given),
        "lengths": lengths,
        "y": np.concatenate(list(map(np.ravel, result))),
    }


if __name__ == "__main__":
    arrays = {name + "/" + key: x for name in sorted(MODELS) for key, x in case(MODELS[name]()).items()}
    np.savez_compressed("legacy.npz", **arrays)
