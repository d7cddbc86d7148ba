"""The operations of CNTK's older networks."""

import math

import torch
from programs.reference.samples import divide, flat, shaped, with_gradient_of

logsigmoid = torch.nn.functional.logsigmoid


def lookup_table(node, table, x):
    matrix = shaped(table, table.shape[1], -1)[0]
    return flat(matrix @ shaped(x, matrix.shape[1], node.type.size // len(matrix)))


def class_based(node, labels, hidden, weights, of_classes):
    loss = hidden[:0].sum()
    for (word, group, first, end), h, matrix, z in zip(
        labels.long(), flat(hidden), weights, flat(of_classes), strict=True
    ):
        loss = loss - z.log_softmax(0)[group] - (h @ matrix[:, first:end]).log_softmax(0)[word - first]
    return loss


def noise_contrastive(node, labels, hidden, weights, bias):
    loss = hidden[:0].sum()
    for label, h, matrix, offsets in zip(flat(labels).detach(), flat(hidden), weights, flat(bias), strict=True):
        scores = h @ matrix + offsets
        if len(label) == 1:
            loss = loss - (scores if label < 0 else scores.log_softmax(0))[int(label.abs())]
            continue
        scores = scores[label[::2].long()] - math.log(len(label) // 2 - 1)
        loss = loss - logsigmoid(scores[0] - label[1]) - logsigmoid(-(scores[1:] + label[3::2])).sum()
    return loss


def dummy_criterion(node, objective, derivative, prediction):
    return with_gradient_of((flat(derivative).detach() * flat(prediction)).sum(), objective.sum())


def gaussian_mixture(node, prior, means, log_deviations, x):
    deviations = flat(log_deviations).exp()[:, None]
    offsets = (flat(x)[:, :, None] - shaped(means, node.inputs[3].type.size, node.inputs[0].type.size)) / deviations
    densities = -offsets.square() / 2 - (deviations * math.sqrt(2 * math.pi)).log()
    return (flat(prior).log_softmax(1) + densities.sum(1)).logsumexp(1)


def _quantized(x, shift):
    scale = divide(32767 / 2**shift, flat(x).abs().amax(1)).reshape(-1, *[1] * (x.dim() - 1))
    return with_gradient_of(x, x.sign() * divide((x.abs() * scale + 0.5).floor(), scale))


def quantized_product(node, a, b):
    a, b = map(_quantized, (a, b), node.attrs["shifts"])
    return a @ b[:, :, None]


def certain_sample(node, weights):
    assert weights.count_nonzero() == 1
    return (flat(weights) > 0).double()[:, :, None].expand(1, *node.type.shape)


def inclusion_frequency(node, weights):
    chances, count = weights.detach() / weights.sum().item(), node.attrs["sizeOfSampledSet"]
    if node.attrs["allowDuplicates"]:
        return chances * count
    few, many = 0, 1e4
    for _ in range(70):
        draws = (few + many) / 2
        few, many = (draws, many) if (1 - (1 - chances) ** draws).sum() < count else (few, draws)
    return 1 - (1 - chances) ** draws


WITHIN_SAMPLES = {
    "LookupTable": lookup_table,
    "Diagonal": lambda node, x: shaped(x, node.type.size, node.type.size).diagonal(0, 1, 2),
    "GMMLogLikelihood": gaussian_mixture,
    "QuantizedTimes": quantized_product,
    "RandomSample": certain_sample,
    "RandomSampleInclusionFrequency": inclusion_frequency,
}
OF_SEQUENCES = {
    "LegacyReshape": lambda node, x: shaped(
        flat(x).reshape(x.numel() // node.type.size, node.type.size), *node.type.shape
    )
}
OF_MINIBATCHES = {
    "ClassBasedCrossEntropyWithSoftmax": class_based,
    "NCEBasedCrossEntropyWithSoftmax": noise_contrastive,
    "DummyCriterion": dummy_criterion,
}
