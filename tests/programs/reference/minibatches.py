"""Operations that are defined on a whole minibatch. Each operand is all its samples, one sequence after another."""

import math
from itertools import groupby

import torch
from programs.reference import older
from programs.reference.samples import cosine, divide, flat, log, reduced, shaped, sqrt, weighted, with_gradient_of


def reduction(node, x):
    return reduced(node.attrs["reduction"], flat(x).flatten() if node.attrs["axes"] else x.movedim(0, -1))


def cross_entropy_with_softmax(node, labels, z):
    labels, z = flat(labels), flat(z)
    z = z - z.amax(1, keepdim=True).detach()
    normaliser = z.exp().sum(1).log()
    value = -weighted(labels, z - normaliser[:, None]).sum()
    # The scores' gradient takes the labels to sum to 1.
    return with_gradient_of(value + (normaliser * (1 - labels.sum(1).detach())).sum(), value)


def classification_error(node, labels, z, *_):
    best = flat(z).sort(dim=1, descending=True, stable=True).indices[:, : node.attrs["topN"]]
    return (best != flat(labels).argmax(1, keepdim=True)).all(1).sum().double()


def logistic(node, labels, p, weights=None):
    labels, p = flat(labels), flat(p)
    terms = -log(labels * p + (1 - labels) * (1 - p))
    if weights is None:
        return terms.sum()
    weights = flat(weights).detach()
    loss = (weights * terms).sum()
    return with_gradient_of(loss, divide(loss * len(terms), weights.sum()))


def negative_samples(node, x, y, *_):
    shifts = [0, *range(node.attrs["shift"], node.attrs["shift"] + node.type.size - 1)]
    return torch.stack([cosine(x, y.roll(-shift, 0)) for shift in shifts], 1)


def _query(gains, scores):
    """Its NDCG at rank 1, its NDCG, and the loss of its pairs, whose gradient is LambdaRank's."""
    in_a_tie = gains.argsort(stable=True).argsort()  # the lesser gain ranks first
    ahead = (scores > scores[:, None]) | (~(scores < scores[:, None]) & (in_a_tie < in_a_tie[:, None]))
    ranks, discounts = ahead.sum(1), 1 / torch.arange(2, len(gains) + 2).double().log()
    ideal, own = gains @ discounts, discounts[ranks]
    swaps = divide((gains[:, None] - gains) * (own[:, None] - own), ideal).abs().triu()
    pairs = swaps * -torch.nn.functional.logsigmoid(scores[:, None] - scores)
    return torch.stack([divide(gains[ranks == 0].sum(), gains[0]), divide(gains @ own, ideal), pairs.sum()])


def ranking(node, gains, scores, ids):
    sizes = [len(list(run)) for _, run in groupby(ids.flatten().tolist())]
    if not sizes:
        return scores.sum()
    queries = map(_query, gains.detach().flatten().split(sizes), scores.flatten().split(sizes))
    at_first, whole, pairs = torch.stack(list(queries)).T
    if node.op.name == "NDCG1Eval":
        return 100 * len(ids) * at_first.mean().detach()
    return with_gradient_of(pairs.sum(), 100 * len(ids) * (1 - whole.mean()))


def _mixed(old, new, share):
    return (1 - share) * old + share * new


def batch_normalisation(node, x, scale, bias, *running, training):
    """The result, and the running mean, variance and count after it."""
    features, samples, epsilon = node.inputs[1].type.size, len(x), node.attrs["epsilon"]
    x = shaped(x, node.type.size // features, features)
    mean, variance, seen = running = [value.detach().flatten() for value in running]
    inverse = (variance + epsilon).rsqrt()
    if training and samples:
        values, time, blend = x.flatten(0, 1), node.attrs["normalizationTimeConstant"], node.attrs["blendTimeConstant"]
        share = 1 if time == 0 else 1 - math.exp(-samples / time) if time > 0 else samples / (samples + seen.item())
        new_mean = _mixed(mean, values.mean(0), share).detach()
        new_variance = _mixed(variance, values.var(0), share).detach() if len(values) > 1 else variance
        running, own = [new_mean, new_variance, seen + samples], samples / (samples + blend)
        mean = _mixed(new_mean, values.mean(0), own)
        inverses = [(each.detach() + epsilon).rsqrt() for each in (new_variance, values.var(0, correction=0))]
        inverse = _mixed(*inverses, own)
        # CNTK differentiates as if the blended statistics were the minibatch's own, and scales their part.
        inverse = with_gradient_of(-own / 2 * inverse**3 * (values - mean.detach()).square().mean(0), inverse)
    return shaped((x - mean) * inverse * scale.flatten() + bias.flatten(), *node.type.shape), running


RULES = {
    **older.OF_MINIBATCHES,
    **dict.fromkeys(("LambdaRank", "NDCG1Eval"), ranking),
    "ReduceElements": reduction,
    "CrossEntropyWithSoftmax": cross_entropy_with_softmax,
    "ClassificationError": classification_error,
    "CrossEntropy": lambda node, labels, p: -(flat(labels) * log(flat(p))).sum(),
    "SquareError": lambda node, x, y: (flat(x) - flat(y)).square().sum(),
    "Logistic": logistic,
    "MatrixL1Reg": lambda node, x: x.abs().sum(),
    "MatrixL2Reg": lambda node, x: sqrt(x.square().sum()),
    "EpochAccumulator": lambda node, x: x.detach().sum(0) / max(len(x), 1),
    "CosDistanceWithNegativeSamples": negative_samples,
}
