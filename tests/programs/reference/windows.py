"""Convolution and pooling, from a table of the cells that each window covers."""

import math

import torch
from programs.reference.samples import flat, shaped, steps_of

from brainc.dsl.ops.windows import windows_of


def _cells(node):
    """(windows, cells of one): positions in the flat image. Padding has the position just past the image."""
    cells, inside, pitch = torch.zeros(1, 1, dtype=torch.int64), torch.ones(1, 1, dtype=torch.bool), 1
    for w in windows_of(node):
        along = w.start + torch.arange(w.number)[:, None] * w.stride + torch.arange(w.kernel) * w.dilation
        along, shape = along[:, None, :, None], (w.number * len(cells), w.kernel * cells.shape[1])
        cells = (along * pitch + cells[:, None, :]).reshape(shape)
        inside = ((along >= 0) & (along < w.size) & inside[:, None, :]).reshape(shape)
        pitch *= w.size
    return torch.where(inside, cells, pitch), inside


def _read(x, cells, padding):
    return torch.nn.functional.pad(flat(x), (0, 1), value=padding)[:, cells]


def _kernel_numbers(node):
    """For each window, which of a map's kernels it has."""
    numbers, count = torch.zeros(1, dtype=torch.int64), 1
    for axis, w in enumerate(windows_of(node)):
        own = axis in node.attrs["unshared"]
        numbers = (torch.arange(w.number)[:, None] * count * own + numbers).flatten()
        count *= w.number if own else 1
    return numbers, count


def convolution(node, weights, x):
    (cells, _), maps = _cells(node), node.attrs["maps"]
    if "unshared" in node.attrs:
        numbers, count = _kernel_numbers(node)
        kernels = shaped(weights, cells.shape[1], count, maps)[0][:, numbers]
        return shaped(torch.einsum("twc,cwm->twm", _read(x, cells, 0), kernels), *node.type.shape)
    kernels = shaped(weights, cells.shape[1], maps)[0]
    if not node.attrs["transpose"]:
        return shaped(_read(x, cells, 0) @ kernels, *node.type.shape)
    shares = shaped(x, len(cells), maps) @ kernels.T
    image = x.new_zeros(len(x), node.type.size + 1).index_add(1, cells.flatten(), shares.flatten(1))
    return shaped(image[:, :-1], *node.type.shape)


def pooling(node, x):
    cells, inside = _cells(node)
    if node.attrs["pool"] == "max":
        return shaped(_read(x, cells, -math.inf).max(2).values, *node.type.shape)
    count = cells.shape[1] if node.attrs["includePad"] else inside.sum(1)
    return shaped(_read(x, cells, 0).sum(2) / count, *node.type.shape)


def unpooling(node, values, x):
    cells, _ = _cells(node)
    steps, windows, x = steps_of(values, x), torch.arange(len(cells)), torch.where(x.isnan(), math.inf, x)
    winners = cells[windows, _read(x, cells, -math.inf).argmax(2)].expand(steps, -1)
    last = torch.full((steps, node.type.size + 1), -1).scatter_reduce(1, winners, windows.expand(steps, -1), "amax")
    image = torch.where(last >= 0, flat(values).expand(steps, -1).gather(1, last.clamp(min=0)), 0)
    return shaped(image[:, :-1], *node.type.shape)


def _bins(first, last, count, size):
    span = max(last - first + 1, 1)
    for number in range(count):
        bounds = first + number * span // count, first - (-(number + 1) * span // count)
        yield slice(*(min(max(bound, 0), size) for bound in bounds))


def _region(image, corners, across, down):
    left, top, right, bottom = corners
    maxima = []
    for columns in _bins(left, right, across, image.shape[0]):
        for rows in _bins(top, bottom, down, image.shape[1]):
            cells = image[columns, rows].transpose(0, 1).flatten(0, 1)
            maxima.append(cells.max(0).values if len(cells) else cells.sum(0))
    return torch.stack(maxima).unflatten(0, (across, down))


def region_pooling(node, x, regions):
    steps, (across, down, channels, count) = steps_of(x, regions), node.type.shape
    scaled = shaped(regions, 4, count).mT.detach().nan_to_num(-math.inf).clamp(-1e9, 1e9) * node.attrs["scale"]
    corners = (scaled.sign() * (scaled.abs() + 0.5).floor()).long().expand(steps, -1, -1).tolist()
    images = shaped(x, *x.shape[1:3], channels).expand(steps, -1, -1, -1)
    samples = [
        torch.stack([_region(image, each, across, down) for each in own], -1)
        for image, own in zip(images, corners, strict=True)
    ]
    return torch.stack(samples) if samples else x.new_zeros(0, *node.type.shape)


RULES = {
    **dict.fromkeys(("Pooling", "MaxPooling", "AveragePooling"), pooling),
    "Convolution": convolution,
    "MaxUnpooling": unpooling,
    "ROIPooling": region_pooling,
}
