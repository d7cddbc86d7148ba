"""Moves that keep to one sample, and so may stand inside a recurrence. Each adds nodes that depend on `x`."""

import math

from programs.builder import common_shape, dims, resized, widest

SMOOTH = ("ReduceSum", "ReduceLogSum", "ReduceMean", "ReduceProd")
STEPPED = ("ReduceMax", "ReduceMin", "Argmax", "Argmin")


def smooth_function(b, x):
    form = b.choose(
        *(f"{name} ({{}})" for name in ("Tanh", "Sigmoid", "Sin", "Cosine", "Asinh", "Atan", "Erf", "Erfc")),
        *(f"Asinh ({name} ({{}}))" for name in ("Softplus", "GELU", "SiLU")),
        *(f"{name} (Sin ({{}}))" for name in ("Exp", "Expm1", "Sinh", "Cosh")),
        *(f"{name} (0.75 .* Tanh ({{}}))" for name in ("Asin", "Acos", "Atanh", "Log1p")),
        *(f"{name} (1.5 + Tanh ({{}}))" for name in ("Log", "Sqrt", "Reciprocal")),
        *(f"(1.5 + Tanh ({{}})) ** {power}" for power in (2, 3, -1, 0.5, -0.5, 1.25)),
    )
    b.like(x, form.format(x))


def plain_function(b, x):
    b.like(x, f"{b.choose('Negate', 'Pass', 'StopGradient', 'Trace')} ({x})", x.exact)


def step_function(b, x):
    x, name = b.steady(x), b.choose("ReLU", "Abs", "Floor", "Ceil", "Round")
    b.like(x, f"{name} ({x})", x.exact)


def unbounded_function(b, x):
    """At its poles and outside its domain too. Only a tamed copy is computed with."""
    name = b.choose("Log", "Sqrt", "Reciprocal", "Exp", "Sinh", "Cosh", "Asin", "Acos", "Atanh", "Log1p", "Expm1")
    if x.exact:
        b.like(x, f"Tanh ({b.aside(f'{name} ({x})', x.shape, x.axis)})")


def arithmetic(b, x):
    x, y = (x, b.partner(x))[:: b.choose(1, -1)]
    products = (f"Tanh ({name} ({{}}, {{}}))" for name in ("Scale", "DiagTimes", "ColumnElementTimes"))
    form = b.choose(
        *("{} + {}", "{} - {}", "Tanh ({} .* {})", "LogPlus ({}, {})", "{} .* Sigmoid ({})", "{} / (2 + Sin ({}))") * 2,
        *products,
        "(1.5 + Tanh ({})) ** Sin ({})",
    )
    b.define(form.format(x, y), common_shape(x, y), widest(x, y))


def comparison(b, x):
    x = b.steady(x)
    y, name = b.steady(b.partner(x)), b.choose("Less", "Greater", "Equal", "NotEqual", "LessEqual", "GreaterEqual")
    b.define(f"{name} ({x}, {y})", common_shape(x, y), widest(x, y), True)


def stepped_pair(b, x):
    x = b.steady(x)
    y, form = b.steady(b.partner(x)), b.choose("ElementMax ({}, {})", "ElementMin ({}, {})", "{} % (1 + Abs ({}))")
    b.define(form.format(x, y), common_shape(x, y), widest(x, y), x.exact and y.exact)


def quotient(b, x):
    """The divisor may be 0. Only a tamed copy is computed with."""
    x = b.steady(x)
    y = b.steady(b.partner(x))
    text = b.choose("{} / {}", "ElementDivide ({}, {})").format(x, y)
    y = b.aside(text, common_shape(x, y), widest(x, y))
    b.like(y, f"Tanh ({y})")


def choice(b, x):
    y = b.partner(x)
    test = b.steady(b.partner(x, y))
    condition = b.choose(f"{test} > 0", f"Floor ({test})")
    operands = x, y, test
    b.define(f"BS.Boolean.If ({condition}, {x}, {y})", common_shape(*operands), widest(*operands), x.exact and y.exact)


def clip(b, x):
    x = b.steady(x)
    low = b.steady(b.partner(x))
    b.define(f"Clip ({low}, 1, {x})", common_shape(x, low), widest(x, low), x.exact and low.exact)


def reduction(b, x, across_rows=False):
    """The function's name, its operand, and whether the result is exact."""
    name = b.choose(*SMOOTH[:3], *SMOOTH, *STEPPED)
    if name in STEPPED:
        x = b.steady(x, across_rows)
        return name, x, x.exact or name.startswith("Arg")
    return name, b.aside(f"Tanh ({x})", x.shape, x.axis) if name == "ReduceProd" else x, False


def static_reduction(b, x):
    name, x, exact = reduction(b, x)
    axes = {b.between(0, len(x.shape) - 1) for _ in range(b.between(1, 3))}
    keep = not b.one_in(4)
    shape = [1 if d in axes else size for d, size in enumerate(x.shape) if keep or d not in axes] or [1]
    text = f"{name} ({x}, axis={dims(d + 1 for d in sorted(axes))}{'' if keep else ', keepDimensions=false'})"
    b.define(text if exact or x.size < 100 else f"0.01 .* {text}", shape, x.axis, exact)


def column_sum(b, x):
    b.define(f"Asinh (SumColumnElements ({x}))", [1], x.axis)


def centred(b, x):
    name, axis = b.choose("ReduceMean", "ReduceLogSum"), b.between(0, len(x.shape))
    b.like(x, f"{x} - {name} ({x}, axis={axis})")


def layer_norm(b, x):
    d = b.aside(f"{x} - ReduceMean ({x})", x.shape, x.axis)
    b.like(x, f"{d} .* Reciprocal (Sqrt (ReduceMean ({d} .* {d}) + 0.25))")


def norm_layer(b, x):
    b.like(x, f"{b.choose('RMSNormLayer', 'LayerNormLayer')} {{epsilon=0.25, axis={b.between(0, len(x.shape))}}} ({x})")


def softmax(b, x):
    name = b.choose("Softmax", "LogSoftmax", "Hardmax")
    axis = f", axis={b.choose(*range(len(x.shape) + 1), dims({1, len(x.shape)}))}" if name != "Hardmax" else ""
    b.like(x, f"{name} ({b.steady(x) if name == 'Hardmax' else x}{axis})", name == "Hardmax")


def running_sum(b, x):
    b.like(x, f"Asinh (CumSum ({x}, axis={b.between(1, len(x.shape))}, reverse={b.choose('false', 'true')}))")


def ordered(b, x):
    x, d = b.steady(x), b.between(0, len(x.shape) - 1)
    name, count = b.choose("Sort", "Argsort", "TopK", "ArgTopK"), x.shape[d]
    if name.endswith("TopK"):
        count = option = b.between(1, min(count, 12))
    else:
        option = f"descending={b.choose('false', 'true')}"
    b.define(f"{name} ({x}, {option}, axis={d + 1})", resized(x.shape, d, count), x.axis, x.exact or "Arg" in name)


def one_hot(b, x):
    """Some of the indices are no class."""
    x, classes = b.steady(b.reshaped(x, [1]) if b.one_in(2) else x), b.size()
    text = f"OneHot (Floor (4 .* {x}) .* {b.choose(1, 0.5)}, {classes})"
    b.define(text, (classes, *x.shape * (x.size > 1)), x.axis, True)


def slice_(b, x):
    d = b.between(0, len(x.shape) - 1)
    begin = b.between(0, x.shape[d] - 1)
    end = b.between(begin + 1, x.shape[d])
    b.define(f"Slice ({begin}, {end}, {x}, axis={d + 1})", resized(x.shape, d, end - begin), x.axis, x.exact)


def transpose(b, x):
    shape = [*x.shape, 1][: max(len(x.shape), 2)]
    first = b.between(0, len(shape) - 2)
    second = b.between(first + 1, len(shape) - 1)
    shape[first], shape[second] = shape[second], shape[first]
    b.define(f"TransposeDimensions ({x}, {first + 1}, {second + 1})", shape, x.axis, x.exact)


def _factors(b, size, count):
    if count == 1:
        return (size,)
    first = b.choose(*[n for n in range(1, size + 1) if size % n == 0])
    return (first, *_factors(b, size // first, count - 1))


def reshape(b, x):
    if x.axis and b.one_in(5):
        b.define(f"Reshape ({x}, {x.size})", [x.size], x.axis, x.exact)
    else:
        shape = _factors(b, x.size, b.between(1, 4))
        b.define(f"NewReshape ({x}, {dims(shape)})", shape, x.axis, x.exact)


def splice(b, x):
    d = b.between(0, min(len(x.shape), 3))
    pieces = [x, *(b.twin(x) for _ in range(b.between(1, 2)))][:: b.choose(1, -1)] * b.choose(1, 1, 1, 1, 9)
    shape = (*x.shape, 1)[: max(len(x.shape), d + 1)]
    exact = all(piece.exact for piece in pieces)
    b.define(f"Splice ({dims(pieces)}, axis={d + 1})", resized(shape, d, shape[d] * len(pieces)), x.axis, exact)


def repeat(b, x):
    count = b.between(1, 3)
    b.define(f"RowRepeat ({x}, {count})", (*x.shape[:-1], x.shape[-1] * count), x.axis, x.exact)


def crop(b, x):
    if len(x.shape) > 1:
        sizes = [b.between(1, size) for size in x.shape[:2]]
        across, down = (b.between(0, room - size) for room, size in zip(x.shape, sizes, strict=False))
        text = f"Crop ({x}, ConstantTensor (0, {dims(sizes)}), xOffset={across}, yOffset={down})"
        b.define(text, (*sizes, *x.shape[2:]), x.axis, x.exact)


def product(b, x):
    kept, contracted = [b.size() for _ in range(b.choose(1, 1, 2))], b.between(1, len(x.shape))
    if b.one_in(3):
        text, kept, contracted = f"TransposeTimes ({b.weights(x.shape[0], kept[0])}, {x})", kept[:1], 1
    else:
        matrix = b.fresh((*kept, *x.shape[:contracted]), b.choose(None, None, None, x.axis))
        text = f"Times ({matrix}, {x}, outputRank={len(kept)})"
    b.define(f"Tanh ({text})", (*kept, *x.shape[contracted:]), x.axis)


def product_from_the_left(b, x):
    m = b.size()
    b.define(f"Tanh ({x} * {b.fresh((*x.shape[1:], m), b.choose(None, x.axis))})", (x.shape[0], m), x.axis)


def square(b, x):
    if len(x.shape) <= 2:
        b.define(f"Tanh (TransposeTimes ({x}, {b.twin(x)}))", (math.prod(x.shape[1:]), *x.shape[1:]), x.axis)


def outer_product(b, x):
    size = b.size()
    b.define(f"Tanh (KhatriRaoProduct ({x}, {b.fresh([size], x.axis)}))", [x.size * size], x.axis)


def lookup(b, x):
    if x.axis in (None, "*"):
        table = x if x.axis is None and len(x.shape) > 1 else b.weights(b.size(), b.size())
        shape = b.choose((1,), (1,), (3,), (2, 2))
        index = b.steady(b.reshaped(x, shape)) if x.axis else b.leaf(shape, "*")
        text = f"GatherPacked (({index} > 0) .* {table.shape[-1] - 1}, {table})"
        b.define(text, table.shape[:-1] + shape * (shape != (1,)), "*", table.exact)


def cosine_distance(b, x):
    b.define(f"CosDistance (2 + Sin ({x}), 2 + Sin ({b.twin(x)}))", [1], x.axis)


def classes_along_an_axis(b, x):
    d = b.between(0, len(x.shape) - 1)
    if b.one_in(2):
        labels = f"Softmax ({b.twin(x)}, axis={d + 1})"
        b.define(f"CrossEntropyWithSoftmax ({labels}, {x}, axis={d + 1})", resized(x.shape, d, 1), x.axis)
    else:
        b.define(f"ClassificationError ({b.steady(b.twin(x))} > 0, {b.steady(x)}, axis={d + 1})", [1], x.axis)


def normalisation(b, x):
    source = b.leaf(x.shape, "*")
    mean = b.aside(f"Mean ({source})", x.shape, None, name=b.name("w"))
    inverse = b.aside(f"InvStdDev ({source})", x.shape, None, name=b.name("positive"))
    b.like(x, f"PerDimMeanVar{b.choose('', 'De')}Normalization ({x}, {mean}, {inverse})")


def dropout(b, x):
    b.like(x, f"Dropout ({x}{b.choose('', '', ', rate=0')})")


MOVES = (
    *(smooth_function, arithmetic, arithmetic, static_reduction, product) * 2,
    *(plain_function, step_function, unbounded_function, comparison, quotient, choice, clip),
    *(column_sum, centred, layer_norm, softmax, slice_, transpose, reshape, splice, repeat, crop),
    *(product_from_the_left, square, outer_product, lookup, cosine_distance, classes_along_an_axis),
    *(normalisation, dropout, stepped_pair, running_sum, ordered, one_hot, norm_layer),
)
