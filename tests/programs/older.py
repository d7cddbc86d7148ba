"""Moves for the operations of CNTK's older networks."""

from programs import across_samples


def _whole_number(b, x, count):
    """From 0 to count - 1, on x's axis."""
    return f"ReconcileDynamicAxis (Argmax ({b.fresh([count], x.axis)}), {x})"


def lookup_table(b, x):
    words, count, width = b.size(), b.between(1, 3), b.between(1, 5)
    if x.axis == "*" and b.one_in(2):
        x = across_samples.sparse_input(b, [words * count], b.between(0, 2))
    x = b.reshaped(x, [words * count])
    b.define(f"LookupTable ({b.weights(width, words)}, {x})", [width * count], x.axis)


def class_based(b, x):
    """Class c has the words from c * c up to (c + 1) * (c + 1)."""
    hidden, classes = b.reshaped(x, [b.size()]), b.between(1, 4)
    word = b.aside(_whole_number(b, x, classes**2), [1], x.axis, True)
    c = b.aside(f"Floor (Sqrt ({word} + 0.5))", [1], x.axis, True)
    labels = f"Splice (({word} : {c} : {c} .* {c} : ({c} + 1) .* ({c} + 1)))"
    operands = f"{labels}, Tanh ({hidden}), {b.weights(hidden.size, classes**2)}, {b.reshaped(x, [classes])}"
    b.define(f"Asinh (ClassBasedCrossEntropyWithSoftmax ({operands}))", [1], None)


def noise_contrastive(b, x):
    hidden, words = b.reshaped(x, [b.size()]), b.size()
    drawn = [f"{_whole_number(b, x, words)} : {b.fresh([1], x.axis)}" for _ in range(b.between(2, 4))]
    labels = b.choose(f"Splice (({' : '.join(drawn)}))", f"{b.choose('', '-')}{_whole_number(b, x, words)}")
    operands = f"{labels}, Tanh ({hidden}), {b.weights(hidden.size, words)}, {b.weights(1, words)}"
    b.define(f"Asinh (NCEBasedCrossEntropyWithSoftmax ({operands}))", [1], None)


def dummy_criterion(b, x):
    b.define(f"Asinh (DummyCriterion ({b.reshaped(x, [1])}, {b.twin(x)}, {x}))", [1], None)


def restacked(b, x):
    """Samples are cut into steps, and perhaps stacked again in another way."""
    size, count = b.size(), b.between(1, 3)
    x = b.reshaped(x, [size * count * 2])
    y = b.define(f"Reshape ({x}, {size})", [size], f"{x.axis}*{count * 2}", x.exact)
    if b.one_in(2):
        b.define(f"Reshape ({y}, {size * 2})", [size * 2], f"{y.axis}/2", y.exact)


def diagonal(b, x):
    size = b.between(1, 5)
    x = b.reshaped(x, [size, size])
    b.define(f"Diagonal ({x}) + EnvironmentInput ('isTraining')", [1, size], x.axis)


def gaussian_mixture(b, x):
    x, count = b.reshaped(x, [b.size()]), b.between(1, 3)
    prior, means, deviations = (b.fresh([size], b.choose(None, x.axis)) for size in (count, count * x.size, count))
    b.define(f"Asinh (GMMLogLikelihood ({prior}, {means}, Tanh ({deviations}), Tanh ({x})))", [1], x.axis)


def quantized_product(b, x):
    """A sample's largest value would be rounded from exactly half a step, were any bit spared."""
    x, size = b.steady(b.reshaped(x, [b.size()])), b.size()
    b.define(f"QuantizedTimes ({b.weights(size, x.size)}, {x}, bitSmoothingA=0, bitSmoothingB=0)", [size], x.axis)


def sampling(b, x):
    """Only one class has any weight, so the draw is certain."""
    x, repeats = b.reshaped(x, [b.choose(4, 5, 17, 33)]), b.one_in(2)
    count = b.between(1, 3) if repeats else 1
    text = f"CNTK2.GetRandomSample (Hardmax ({b.weights(x.size)}), {count}, {str(repeats).lower()})"
    sample = b.aside(text, [x.size, count], None, True)
    finite = f"BS.Boolean.If ({x} == {x}, Tanh ({x}), 0)"  # the reference is dense, so any NaN would reach its sums
    b.define(f"TransposeTimes ({sample}, {finite})", [count], x.axis)
    b.define(f"Transpose ({finite}) * {sample}", [1, count], x.axis)
    weights = b.leaf([x.size], None, "positive")
    frequency = f"CNTK2.GetInclusionFrequency ({weights}, {b.between(1, 3)}, {str(repeats).lower()})"
    b.define(f"{x} .* {frequency} + {sample}", [x.size, count], x.axis)


ACROSS_SAMPLES = (lookup_table, class_based, noise_contrastive, restacked)
MOVES = (*ACROSS_SAMPLES, dummy_criterion, diagonal, gaussian_mixture, quantized_product, sampling)
