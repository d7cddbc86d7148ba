"""Moves that slide windows over a sample. Their shapes are worked out here, by the rules in docs/operations.md."""

from typing import NamedTuple

from programs.builder import dims


class Windows(NamedTuple):
    kernel: tuple
    options: str
    counts: tuple
    least: tuple  # the smallest image that has as many


def _image(b, x):
    """(width : height : channels), with one or three axes of space now and then."""
    if len(x.shape) > 1 and x.size < 1500 and not b.one_in(3):
        return x
    return b.reshaped(x, [b.choose(5, 1, 2, 3, 7, 8) for _ in range(b.choose(2, 2, 2, 1, 3))] + [b.between(1, 3)])


def _windows(b, x, padded=None, dilation=1):
    padded = b.one_in(2) if padded is None else padded
    space = x.shape[:-1]
    kernel = tuple(b.between(1, 4 if padded else min((size - 1) // dilation + 1, 4)) for size in space)
    strides = [b.between(1, 3) for _ in space]
    reaches = [1 if padded else (k - 1) * dilation + 1 for k in kernel]
    counts = tuple((size - reach) // s + 1 for size, reach, s in zip(space, reaches, strides, strict=True))
    least = tuple((n - 1) * s + reach for n, reach, s in zip(counts, reaches, strides, strict=True))
    return Windows(kernel, f"stride={dims(strides)}, autoPadding={str(padded).lower()}", counts, least)


def convolution(b, x):
    x, maps, dilation = _image(b, x), b.between(1, 3), b.choose(1, 1, 2)
    w = _windows(b, x, dilation=dilation)
    weights = b.weights(*w.kernel, x.shape[-1], maps)
    text = f"Convolution ({weights}, {x}, {dims(w.kernel)}, mapDims={maps}, dilation={dilation}, {w.options})"
    y = b.define(f"Tanh ({text})", (*w.counts, maps), x.axis)
    if b.one_in(2):
        kernel = (*w.kernel, b.between(1, 3))
        text = f"{b.weights(*kernel, maps)}, {y}, {dims(kernel)}, mapDims={maps}, dilation={dilation}"
        stride, padding = w.options.split("), ")
        b.define(
            f"Tanh (ConvolutionTranspose ({text}, {stride}:{kernel[-1]}), {padding}))", (*w.least, kernel[-1]), x.axis
        )


def unshared_convolution(b, x):
    x, maps = _image(b, x), b.between(1, 2)
    w = _windows(b, x)
    sharing = [b.one_in(3) for _ in w.counts]
    weights = b.weights(
        *w.kernel, x.shape[-1], *(n for n, shared in zip(w.counts, sharing, strict=True) if not shared), maps
    )
    text = f"Convolution ({weights}, {x}, {dims(w.kernel)}, mapDims={maps}, sharing={dims(sharing)}, {w.options})"
    b.define(f"Tanh ({text})", (*w.counts, maps), x.axis)


def average_pooling(b, x):
    x = _image(b, x)
    w, padding_counts = _windows(b, x), b.choose("false", "true")
    text = f"Pooling ({x}, 'average', {dims(w.kernel)}, {w.options}, includePad={padding_counts})"
    b.define(text, (*w.counts, x.shape[-1]), x.axis)


def max_pooling(b, x):
    x = b.steady(_image(b, x))
    w = _windows(b, x)
    y = b.define(f"Pooling ({x}, 'max', {dims(w.kernel)}, {w.options})", (*w.counts, x.shape[-1]), x.axis, x.exact)
    if b.one_in(2):
        b.like(x, f"MaxUnpooling (Sin ({y}), {x}, {dims(w.kernel)}, {w.options})")


def old_pooling(b, x):
    x, name = _image(b, x), b.choose("MaxPooling", "AveragePooling")
    if len(x.shape) == 3:
        kernel, strides = [b.between(1, min(size, 4)) for size in x.shape[:2]], (b.between(1, 3), b.between(1, 3))
        counts = [(size - k) // s + 1 for size, k, s in zip(x.shape, kernel, strides, strict=False)]
        arguments = ", ".join(map(str, (b.steady(x) if name == "MaxPooling" else x, *kernel, *strides)))
        b.define(f"{name} ({arguments})", (*counts, x.shape[2]), x.axis)


def region_pooling(b, x):
    x = b.steady(b.reshaped(x, (b.choose(3, 1, 6), b.choose(2, 5), b.between(1, 2))))
    bins, count = (b.between(1, 3), b.between(1, 2)), b.between(1, 2)
    regions = b.fresh((4, count), x.axis)
    b.define(f"ROIPooling ({x}, {regions}, {dims(bins)}, spatialScale=4)", (*bins, x.shape[2], count), x.axis, x.exact)


MOVES = (convolution, average_pooling, max_pooling, old_pooling, region_pooling, unshared_convolution)
