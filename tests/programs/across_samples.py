"""Moves along dynamic axes: reductions, selections, delays, recurrences, sparse values and criteria."""

from programs import images, within_samples
from programs.builder import SEQUENCE, Known, dims, resized


def dynamic_reduction(b, x):
    over, shape, axis = b.choose(("sequence", x.shape, SEQUENCE), ("batch", x.shape, None), ("all", [1], None))
    name, x, exact = within_samples.reduction(b, x, across_rows=True)
    text = f"{name} ({x}, axis='{over}')"
    b.define(f"Asinh ({text})" if name == "ReduceSum" else text, shape, axis, exact)


def attention(b, x):
    scores = b.reshaped(x, b.choose(x.shape, [1]))
    weights = b.define(f"Exp ({scores} - ReduceLogSum ({scores}, axis='sequence'))", scores.shape, x.axis)
    b.define(f"ReduceSum ({weights} .* {x}, axis='sequence')", x.shape, SEQUENCE)


def along_the_sequence(b, x):
    name = b.choose("Softmax", "LogSoftmax", "CumSum")
    reverse = f", reverse={b.choose('false', 'true')}" if name == "CumSum" else ""
    b.like(x, f"Asinh ({name} ({x}, axis='sequence'{reverse}))")


def mixer(b, x):
    x, backwards = b.reshaped(x, [b.choose(2, 4, 6)]), f"goBackwards={b.choose('false', 'true')}"
    layers = (
        f"CausalConvolutionLayer {{{b.between(1, 3)}, outDim={b.choose('None', x.size)}, {backwards}}}",
        f"MinGRULayer {{{x.size}, {backwards}}}",
        f"SelectiveStateSpaceLayer {{{x.size}, stateDim={b.between(1, 3)}, initStepBias=0, {backwards}}}",
        f"GatedLinearAttentionLayer {{{x.size}, numHeads={b.between(1, 2)}, {backwards}}}",
        f"DeltaRuleLayer {{{x.size}, headDim=3, numHeads={b.between(1, 2)}, {backwards}}}",
        f"(v => RotaryPositions (v, {b.choose(2, x.size)}, interleaved={b.choose('false', 'true')}))",
    )
    b.steps_through_time = True
    b.like(x, f"Tanh ({b.choose(*layers)} (Tanh ({x})))")


def random_field(b, x):
    x, b.steps_through_time = b.reshaped(x, [b.between(1, 5)]), True
    transitions, ends = b.weights(x.size, x.size), f"start={b.weights(x.size)}, end={b.weights(x.size)}"
    if b.precision == "double" and x.axis == "*" and b.one_in(2):
        b.like(x, f"Viterbi ({x} + {b.fresh(x.shape, x.axis, 'noise')}, {transitions}, {ends})", True)
    else:
        _total(b, f"CRFLoss (Hardmax ({b.steady(x)}), {x}, {transitions}, {ends})")


def _counts(b, x):
    """Weights for `Where` on x's axis, which select or repeat samples, or take every other one."""
    gate = b.leaf([1], "*") if x.axis == "*" and not b.one_in(3) else b.steady(b.reshaped(x, [1]))
    form = b.choose("{0} > 0", "{0} > 0", "({0} > 0) + ({0} > 1)", "0.5 .* ({0} > -1)")
    return b.aside(form.format(gate), [1], x.axis, True)


def selection(b, x):
    counts = _counts(b, x)
    if b.one_in(6):
        b.define(f"Where ({counts})", [1], counts.name, True)
        return
    y = b.define(f"BS.Sequences.Gather ({counts}, {x})", x.shape, counts.name, x.exact)
    if b.one_in(2):
        b.attempt(b.choose(*within_samples.MOVES), y)
        y = b.pick(lambda known: known.axis == y.axis)
        b.define(f"BS.Sequences.Scatter ({counts}, {y})", y.shape, x.axis)


def computed_index(b, x):
    """Some steps name themselves, and the others name the first."""
    steps = f"(BS.Loop.Iteration ({x}) - 1) .* ({_counts(b, x)} > 0)"
    index = b.aside(f"PackedIndex ({x}, {steps})", [1], x.axis, True)
    if b.one_in(2):
        b.like(x, f"GatherPacked ({index}, {x})", x.exact)
    else:
        b.like(x, f"ScatterPacked ({x}, {index}, {x})")


def end(b, x):
    b.define(f"BS.Sequences.{b.choose('First', 'Last')} ({x})", x.shape, SEQUENCE, x.exact)


def time_slice(b, x):
    begin, end = b.choose((1, 0), (0, -1), (-3, 0), (1, 3), (-4, 2))
    b.define(f"Slice ({begin}, {end}, {x}, axis=-1)", x.shape, f"{x.axis}[{begin}:{end}]", x.exact)


def reconciled(b, x):
    y = b.pick(lambda known: known.axis in (None, SEQUENCE))
    b.define(f"ReconcileDynamicAxis ({y}, {x})", y.shape, x.axis, y.exact)


def other_axis(b, x):
    axis = b.name("axis")
    b.lines[axis] = "DynamicAxis ()"
    b.known.append(b.leaf(x.shape, axis, options=f", dynamicAxis={axis}"))


def _delayed(b, shape, axis, operand, direction, start=None):
    options = start or b.choose("", ", defaultHiddenActivation=0", "of weights", "of each sequence")
    if options == "of weights":
        stretched = [b.choose(size, size, size, 1) for size in shape[: b.between(1, len(shape))]]
        options = f", initialState={b.weights(*stretched)}"
    elif options == "of each sequence":
        options = f", initialState=BS.Sequences.Last ({b.leaf(shape, '*')})" * (axis != SEQUENCE)
    return f"{direction} ({dims(shape)}, {operand}, timeStep={b.choose(1, 1, 1, 2, 3)}{options})"


def delay(b, x):
    b.like(x, _delayed(b, x.shape, x.axis, x, b.choose("PastValue", "FutureValue")), x.exact)


def linear_recurrence(b, x):
    state, direction = b.name("h"), b.choose("PastValue", "FutureValue")
    text = _delayed(b, x.shape, x.axis, state, direction)
    previous, other = b.aside(text, x.shape, x.axis), b.twin(x)
    b.steps_through_time |= "timeStep=1" not in text
    form = b.choose("Sigmoid ({y}) .* {p} + {x}", "{x} - 0.5 .* {p}", "({p} + {x}) / (2.5 + Sin ({y}))", None)
    form = form or f"BS.Boolean.If ({b.steady(other)} > 0, {{x}}, 0.5 .* {{p}} - {{x}})"
    b.define(form.format(x=x, y=other, p=previous), x.shape, x.axis, name=state)


def recurrence(b, x):
    """A cell of random moves, with one state or two."""
    x = x if x.size <= 300 else b.reshaped(x, [b.size()])
    direction, b.steps_through_time = b.choose("PastValue", "FutureValue"), True
    states = [Known(b.name("h"), b.choose(x.shape, (b.size(),)), x.axis) for _ in range(b.choose(1, 1, 2))]
    for state in states:
        b.like(state, _delayed(b, state.shape, x.axis, state, direction))
    for _ in range(b.between(0, 3)):
        move = b.choose(*within_samples.MOVES, *images.MOVES[:3])
        b.attempt(move, b.pick(lambda known: known.axis == x.axis))
    for state in states:
        inner = b.pick(lambda known: known.axis == x.axis)
        if inner.size == inner.shape[0] and x.size == x.shape[0] and b.one_in(2):
            both = b.aside(f"Splice ((NewReshape ({inner}, 0) : NewReshape ({x}, 0)))", [inner.size + x.size], x.axis)
            text = f"Pass ({b.reshaped(both, state.shape)})"
        else:
            text = f"Tanh ({b.reshaped(inner, state.shape)} {b.choose('+', '-', '.*')} {b.reshaped(x, state.shape)})"
        b.define(text, state.shape, x.axis, name=state.name)


def recurrent_stack(b, x):
    x = b.reshaped(x, [min(x.size, 17)])
    hidden, layers, directions = b.choose(2, 1, 3, 5), b.choose(1, 1, 1, 2), b.choose(1, 1, 2)
    cell, gates = b.choose(("rnnTanh", 1), ("lstm", 4), ("gru", 3))
    columns = gates * directions * (x.size + (layers - 1) * directions * hidden + layers * (hidden + 2))
    options = f"numLayers={layers}, bidirectional={str(directions == 2).lower()}, recurrentOp='{cell}'"
    b.steps_through_time = True
    b.define(
        f"OptimizedRNNStack ({b.weights(hidden, columns)}, {x}, {hidden}, {options})", [hidden * directions], x.axis
    )


def sparse_input(b, shape, moves):
    """A sparse input after moves that leave it sparse."""
    words = b.leaf(shape, "*", options=", sparse=true")
    before, views = len(b.known), (within_samples.reshape, within_samples.plain_function, _delayed_view, _delayed_view)
    for _ in range(moves):
        b.choose(delay, delay, end, time_slice, computed_index, _sparse_selection, _repeated, *views)(b, words)
        words = b.known[-1]
    del b.known[before:]
    return words


def _delayed_view(b, words):
    """The initial state broadcasts against one shape, and is read in another."""
    text = _delayed(b, words.shape, words.axis, words, "PastValue", "of weights")
    within_samples.reshape(b, b.aside(text, words.shape, words.axis, words.exact))


def _repeated(b, words):
    y = b.pick(lambda known: known.axis) if words.axis == SEQUENCE else words
    b.define(f"ReconcileDynamicAxis ({words}, {y})", words.shape, y.axis, words.exact)


def _sparse_selection(b, words):
    counts = _counts(b, words)
    kept = b.define(f"BS.Sequences.Gather ({counts}, {words})", words.shape, counts.name, words.exact)
    if b.one_in(3):
        b.like(words, f"BS.Sequences.Scatter ({counts}, {kept})")


def embedding(b, x):
    words, size = sparse_input(b, [b.size()], b.between(0, 2)), b.choose(b.size(), x.shape[0])
    words = b.reshaped(words, [words.size])
    form = b.choose("{0} * {2}", "{0} * {2}", "TransposeTimes ({1}, {2})")
    b.define(form.format(b.weights(size, words.size), b.weights(words.size, size), words), [size], words.axis)


def sparse_operand(b, x):
    """Of the operations that read it entry by entry, or of any other."""
    words = sparse_input(b, [b.choose(1, 2, 3, 4) for _ in range(b.between(1, 3))], b.between(0, 5))
    products = within_samples.product, within_samples.product_from_the_left, within_samples.square
    b.choose(*products, _as_labels, _as_labels, recurrence, recurrent_stack, b.choose(*within_samples.MOVES))(b, words)


def _as_labels(b, words):
    like = b.aside(f"ReconcileDynamicAxis ({b.fresh(words.shape, words.axis)}, {words})", words.shape, words.axis, True)
    if b.one_in(3):
        d = b.between(0, len(words.shape) - 1)
        b.define(f"CrossEntropyWithSoftmax ({words}, {like}, axis={d + 1})", resized(words.shape, d, 1), words.axis)
    else:
        forms = "CrossEntropyWithSoftmax ({}, {})", "CrossEntropy ({}, Sigmoid ({}))", "ClassificationError ({}, {})"
        _total(b, b.choose(*forms).format(words, like))


def _total(b, text):
    b.define(f"Asinh ({text})", [1], None)


def classification(b, x):
    x = b.reshaped(x, [x.size])
    sparse = x.axis == "*" and b.one_in(2)
    labels = sparse_input(b, [x.size], 0) if sparse else f"Hardmax ({b.steady(b.twin(x))})"
    labels = f"PastValue (0, {labels}, defaultHiddenActivation=0)" if sparse and b.one_in(3) else labels
    form = b.choose("CrossEntropyWithSoftmax ({}, {})", "CrossEntropy ({}, 0.1 + Sigmoid ({}))", None)
    if b.one_in(4):
        mask = b.choose("None", f"{b.steady(b.reshaped(x, [1]))} > 0")
        form = f"MaskedCrossEntropyWithSoftmax ({{}}, {{}}, mask={mask})"
    elif form is None:
        form, x = f"ClassificationError ({{}}, {{}}, topN={b.between(1, min(x.size, 3))})", b.steady(x)
    _total(b, form.format(labels, x))


def transcription(b, x):
    """Some transcripts are too long for their frames."""
    x, b.steps_through_time = b.reshaped(x, [b.between(2, 5)]), True
    other, form = b.pick(lambda known: known.axis), b.choose("CTC", "ForwardBackward", "EditDistanceError")
    if form == "CTC":
        operands = f"{x}, Hardmax ({b.steady(b.reshaped(other, [x.size - 1]))})"
    elif form == "ForwardBackward":
        labels = f"Hardmax ({b.steady(x)}) .* (1 + ({b.steady(b.reshaped(x, [1]))} > 0))"
        labels = sparse_input(b, x.shape, 0) if x.axis == "*" and b.one_in(3) else labels
        operands = f"LabelsToGraph ({labels}), {x}, {b.between(0, x.size - 1)}, delayConstraint={b.between(-1, 1)}"
    else:
        options = f"subPen={b.between(1, 3)}, squashInputs={b.choose('false', 'true')}"
        operands = f"{b.steady(x)}, {b.steady(other)}, {options}, tokensToIgnore={b.choose('None', 0, '(1:2)')}"
    _total(b, f"{form} ({operands})")


def criterion(b, x):
    y, chance = b.twin(x), f"0.1 + 0.8 .* Sigmoid ({x})"
    forms = (f"SquareError ({x}, {y})", f"SumElements ({x})", f"MatrixL2Reg (2 + Sin ({x}))", None)
    logistic = f"Logistic (Sigmoid ({y}), {chance})", f"WeightedLogistic (Sigmoid ({y}), {chance}, 2 + Sin ({y}))"
    _total(b, b.choose(*forms, *logistic) or f"MatrixL1Reg ({b.steady(x)})")


def accumulator(b, x):
    b.define(f"new ComputationNode {{ operation = 'EpochAccumulator'; inputs = {x} }}", x.shape, None)


def negative_samples(b, x):
    shift, negatives = b.between(0, 3), b.between(0, 3)
    text = f"2 + Sin ({x}), 2 + Cosine ({x}), Constant ({shift}), Constant ({negatives})"
    b.define(f"CosDistanceWithNegativeSamples ({text})", [negatives + 1], x.axis)


def ranking(b, x):
    if x.axis == "*":
        scores, gains, queries = b.steady(b.reshaped(x, [1]), True), b.leaf([1], "*", "positive"), b.leaf([1], "*")
        _total(b, f"{b.choose('LambdaRank', 'NDCG1Eval')} ({gains}, {scores}, {queries} > 0)")


def batch_norm(b, x):
    spatial = b.one_in(2)
    size, fixed = x.shape[-1] if spatial else x.size, ", learningRateMultiplier=0"
    state = [b.leaf([n, 1], None, role, fixed) for n, role in ((size, "w"), (size, "positive"), (1, "positive"))]
    operands = ", ".join(map(str, (x, b.weights(size, 1), b.weights(size, 1), *state[:2]))) + f", runCount={state[2]}"
    times = f"normalizationTimeConstant={b.choose(0, 50, -1)}, blendTimeConstant={b.choose(0, 0, 5)}"
    b.like(x, f"BatchNormalization ({operands}, spatial={str(spatial).lower()}, {times}, epsilon=0.125)")


MOVES = (
    *(dynamic_reduction, selection) * 3,
    *(recurrence, embedding, sparse_operand) * 2,
    *(attention, computed_index, end, time_slice, reconciled, other_axis, delay, linear_recurrence, recurrent_stack),
    *(sparse_operand, classification, criterion, accumulator, negative_samples, ranking, batch_norm),
    *(along_the_sequence, mixer, random_field, transcription),
)
