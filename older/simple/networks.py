"""The networks that `rnnType` chooses among."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from brainc.dsl import limits
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.settings import TextSetting
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate.assembly import Assembly, name_uniquely
from brainc.dsl.evaluate.building import typed_network
from brainc.dsl.network.graph import Network, Node
from brainc.older.simple.layers import Layers, renamed

Sizes = Sequence[int]
_BY_CLASS, _BY_NOISE = "classCrossEntropyWithSoftmax", "noiseContrastiveEstimation"
_ON_SCORES = {
    "crossEntropyWithSoftmax": "CrossEntropyWithSoftmax",
    "squareError": "SquareError",
    "logistic": "Logistic",
    "classificationError": "ClassificationError",
}


def build(config: Config, command: Command) -> Network:
    setting, block = command.block.find("SimpleNetworkBuilder"), command.block.get("SimpleNetworkBuilder")
    assert isinstance(setting, TextSetting)
    kind, sizes = block.get("rnnType", "SIMPLENET"), block.require("layerSizes")
    if kind not in _NETWORKS:
        help = f"use one of {', '.join(_NETWORKS)}, or write the network in a `BrainScriptNetworkBuilder`"
        raise error(f"`rnnType = {kind}` is not supported", block.span_of("rnnType"), help=help)
    if len(sizes) < 2:
        message = "`layerSizes` needs at least the sizes of the input and of the output"
        raise error(message, block.span_of("layerSizes"), help="write it as in `784:200:10`")
    if len(sizes) > limits.STACK_LAYERS:
        raise error(f"there are more layers than the limit of {limits.STACK_LAYERS:,}", block.span_of("layerSizes"))
    layers = Layers(block, Site(setting.key))
    _NETWORKS[kind](layers, sizes)
    name_uniquely(layers.nodes, {})
    return typed_network(Assembly(layers.nodes, layers.groups, {}, []), [], setting.key_span)


def _feed_forward(layers: Layers, sizes: Sizes) -> None:
    x, last = layers.features(sizes[0], sparse=False), len(sizes) - 2
    for i in range(last + 1):
        operand = f"H{i - 1}" if i == last else f"H{i}" if i else "features"  # CNTK misnames the last product so
        product = layers.times(layers.weights(f"W{i}", sizes[i + 1], sizes[i]), x, f"W{i}*{operand}")
        x = layers.sum(product, layers.bias(f"B{i}", sizes[i + 1]))
        x = renamed(x, "HLast") if i == last else layers.dropped(layers.activated(x, i, f"H{i + 1}"))
    _posterior(layers, x, _scored(layers, x, sizes[-1]))


def _simple_rnn(layers: Layers, sizes: Sizes) -> None:
    scores = _scores(layers, sizes, _plain_layers(layers, sizes))
    _scored(layers, scores, sizes[-1], "criterion", "eval")
    layers.groups["output"].append(scores)


def _lstm(layers: Layers, sizes: Sizes) -> None:
    scores = _scores(layers, sizes, _cells(layers, sizes, sparse=layers.block.get("sparseInput", False)))
    _posterior(layers, scores, _scored(layers, scores, sizes[-1]))


def _class_rnn(layers: Layers, sizes: Sizes) -> None:
    if (words := layers.block.get("vocabSize", sizes[-1])) != sizes[-1]:
        message = f"`vocabSize` is {words}, but the last of `layerSizes` is {sizes[-1]}"
        raise error(message, layers.block.span_of("vocabSize"), help="both are the number of words")
    _by_class(layers, sizes, _plain_layers(layers, sizes))
    layers.groups["output"] += layers.groups["criterion"]


def _class_lstm(layers: Layers, sizes: Sizes) -> None:
    if not layers.block.get("lookupTableOrder"):
        help = "add `lookupTableOrder = 1`, and the embedding's size as the second of `layerSizes`"
        raise error("this `rnnType` needs a look-up table", layers.block.span_of("rnnType"), help=help)
    h = _cells(layers, sizes, sparse=True, only_cells=True)
    if layers.block.get("rnnType") == "CLSTM":
        size = layers.block.get("auxFeatDim", 20)
        condition = layers.input("binaryFeature", "feature", size)
        shift = layers.times(layers.weights("AuxTrans0", sizes[-2], size), condition)
        h = layers.node("Plus", "PlusGlobalBias", h, layers.activated(shift, len(sizes) - 2, "TimesToGetGlobalBias"))
    scores = layers.node("TransposeTimes", "outputs", _by_class(layers, sizes, h), h)
    layers.groups["output"].append(scores)
    layers.node("Softmax", "PosteriorProb", scores)


def _noise_lstm(layers: Layers, sizes: Sizes) -> None:
    block = layers.block
    if block.get("directConnect"):
        help = "write the network in a `BrainScriptNetworkBuilder`"
        raise error("`directConnect` is not supported", block.span_of("directConnect"), help=help)
    _require_criteria(layers, [_BY_NOISE])
    h = _cells(layers, sizes, sparse=True)
    words = layers.weights(f"W{len(sizes) - 2}", sizes[-2], sizes[-1])
    labels = layers.input("labels", "label", 2 * (block.require("noise_number") + 1))
    bias = layers.bias("BiasVector", 1, -math.log(sizes[-1]), columns=sizes[-1])
    criterion = layers.node("NCEBasedCrossEntropyWithSoftmax", "TrainNodeNCEBasedCrossEntropy", labels, h, words, bias)
    for group in "criterion", "evaluation", "output":
        layers.groups[group].append(criterion)


def _plain_layers(layers: Layers, sizes: Sizes) -> Node:
    """Here `recurrentLayer` counts from 1."""
    x, recurrent = layers.features(sizes[0], sparse=True), list(layers.block.get("recurrentLayer", ()))
    for i in range(len(sizes) - 2):
        size = sizes[i + 1]
        product = layers.times(layers.weights(f"U{i}", size, sizes[i]), x)
        if recurrent[:1] == [i + 1]:
            recurrent.pop(0)
            past = layers.past(f"pastH{i + 1}", size)
            fed_back = layers.times(layers.weights(f"W{i}", size, size), past)
            x = layers.activated(layers.sum(product, fed_back), 0, f"H{i + 1}")
            past.inputs = [x]
        else:
            bias = layers.bias(f"B{i}", size) if i else layers.weights("B0", size, 1)
            x = layers.activated(layers.sum(product, bias), i, f"H{i + 1}")
        x = layers.dropped(x)
    return x


def _cells(layers: Layers, sizes: Sizes, *, sparse: bool, only_cells: bool = False) -> Node:
    """A look-up table counts as a hidden layer. The layer after it is always a cell, and has the number 0."""
    block, x = layers.block, layers.features(sizes[0], sparse=sparse)
    order, recurrent = block.get("lookupTableOrder", 0), list(block.get("recurrentLayer", ()))
    if order:
        if sizes[0] % order:
            message = f"the input's size {sizes[0]} cannot be cut into {order} words of equal size"
            raise error(message, block.span_of("lookupTableOrder"), help="it must be a multiple of `lookupTableOrder`")
        if len(sizes) < 4:
            message = (
                "with a look-up table, `layerSizes` needs the sizes of the input, an embedding, a cell and the output"
            )
            raise error(message, block.span_of("layerSizes"))
        table = layers.weights("E0", sizes[1], sizes[0] // order)
        x = layers.cell(
            0, layers.dropped(layers.node("LookupTable", "LookupTable", table, x)), order * sizes[1], sizes[2]
        )
    elif len(sizes) > 2:
        x = layers.cell(0, x, sizes[0], sizes[1])
    for i in range(2 if order else 1, len(sizes) - 2):
        if only_cells or recurrent[:1] == [i]:
            del recurrent[:1]
            x = layers.cell(i, x, sizes[i], sizes[i + 1])
        else:
            product = layers.times(layers.weights(f"U{i}", sizes[i + 1], sizes[i]), x)
            x = layers.activated(layers.sum(product, layers.bias(f"B{i}", sizes[i + 1])), i, f"H{i + 1}")
        x = layers.dropped(x)  # as in CNTK, a cell's result is then dropped twice
    return x


def _scores(layers: Layers, sizes: Sizes, h: Node) -> Node:
    return layers.times(layers.weights(f"W{len(sizes) - 2}", sizes[-1], sizes[-2]), h, "outputs")


def _scored(layers: Layers, scores: Node, size: int, criterion_name: str = "", metric_name: str = "") -> Node:
    """Adds the criterion and the metric, and gives the labels."""
    trained, reported = (_ON_SCORES[name] for name in _require_criteria(layers, list(_ON_SCORES)))
    labels = layers.input("labels", "label", size)
    criterion = metric = layers.node(trained, criterion_name or trained, labels, scores)
    if reported != trained:
        name = metric_name or ("EvalClassificationError" if reported == "ClassificationError" else reported)
        metric = layers.node(reported, name, labels, scores)
    layers.groups["criterion"].append(criterion)
    layers.groups["evaluation"].append(metric)
    return labels


def _posterior(layers: Layers, scores: Node, labels: Node) -> None:
    output = scores
    if layers.block.get("needPrior"):
        log_prior = layers.node("Log", "LogOfPrior", layers.node("Mean", "Prior", labels))
        output = layers.node("Minus", "ScaledLogLikelihood", scores, log_prior)
    layers.groups["output"].append(output)
    layers.node("Softmax", "PosteriorProb", scores)


def _by_class(layers: Layers, sizes: Sizes, h: Node) -> Node:
    """Adds the criterion, and gives the matrix with a column for each word."""
    _require_criteria(layers, [_BY_CLASS])
    if not (classes := layers.block.require("nbrClass")):
        raise error("`nbrClass` must be at least 1", layers.block.span_of("nbrClass"))
    words = layers.weights(f"W{len(sizes) - 2}", sizes[-2], sizes[-1])
    labels = layers.input("labels", "label", 4)
    scores = layers.times(layers.weights("WeightForClassPostProb", classes, sizes[-2]), h, "ClassPostProb")
    name = "TrainNodeClassBasedCrossEntropy"
    criterion = layers.node("ClassBasedCrossEntropyWithSoftmax", name, labels, h, words, scores)
    for group in "criterion", "evaluation":
        layers.groups[group].append(criterion)
    return words


def _require_criteria(layers: Layers, allowed: list[str]) -> list[str]:
    block = layers.block
    chosen = {key: block.require(key) for key in ("trainingCriterion", "evalCriterion")}
    for key, name in chosen.items():
        if name not in allowed:
            message = f"`{name}` does not fit a network with `rnnType = {block.get('rnnType', 'SIMPLENET')}`"
            raise error(message, block.span_of(key), help=f"use {' or '.join(f'`{each}`' for each in allowed)}")
    return list(chosen.values())


_NETWORKS: dict[str, Callable[[Layers, Sizes], None]] = {
    "SIMPLENET": _feed_forward,
    "SIMPLERNN": _simple_rnn,
    "LSTM": _lstm,
    "CLASSLM": _class_rnn,
    "CLASSLSTM": _class_lstm,
    "CLSTM": _class_lstm,
    "NCELSTM": _noise_lstm,
}
