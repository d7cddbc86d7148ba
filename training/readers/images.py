"""An image reader or deserializer. Rows of the map are shuffled, and an image is decoded only for its minibatch."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import error
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.files import listing
from brainc.formats.images.embedded import EmbeddedImages
from brainc.formats.images.maps import KeyReader, read_image_map
from brainc.formats.images.pixels import ImageFiles
from brainc.training.readers.sources import Request
from brainc.training.readers.text import require_size
from brainc.training.readers.transforms import TRANSFORMS, VIEWS, Mean, Scale, described
from brainc.training.workers import Workers

_THREADS = 8


class Images:
    """An image reader's chunks. Pixels are read later, a minibatch at a time, by `decode`."""

    def __init__(
        self,
        block: Block,
        declared: Mapping[str, Block],
        wanted: Mapping[str, StreamSpec],
        request: Request,
        *,
        joined: bool,
    ) -> None:
        image, label = _roles(block, declared)
        keys, is_old_form = declared[image], block.section is reader_keys.IMAGE_READER
        self._image, self._label = wanted.get(image), wanted.get(label)
        self._dtype, self._seed = request.dtype, request.block.get("randomizationSeed", 0)
        steps = [(kind, keys) for kind in TRANSFORMS] if is_old_form else _listed(keys)
        self._transforms = [TRANSFORMS[kind](step) for kind, step in steps if kind in TRANSFORMS]
        self._warn, self._unreported = request.warn, [each for each in self._transforms if isinstance(each, Mean)]
        self._planar = keys.get("mbFormat", "nchw") == "nchw" if is_old_form else "Transpose" in dict(steps)
        scales = [each for each in self._transforms if isinstance(each, Scale)]
        if self._image and scales and self._image.shape:
            self._require_fit((scales[-1].height, scales[-1].width, scales[-1].channels), dict(steps)["Scale"])

        classes = declared[label].require("labelDim") if label else None
        if label and declared[label].get("labelType") == "regression":
            help = "give the targets with a `CNTKTextFormatDeserializer` beside the `ImageDeserializer`"
            raise error("`labelType = regression` is not supported", declared[label].span, help=help)
        if self._label and self._label.shape and classes:
            require_size(self._label, classes, declared[label], "labelDim")
        gray, id_of = (
            block.get("grayscale", bool(scales) and scales[-1].channels == 1),
            KeyReader(request.names, joined),
        )
        self._files: ImageFiles | EmbeddedImages
        if block.section is reader_keys.BASE64_DESERIALIZER:
            self._files = EmbeddedImages(block.require("file"), classes, id_of, gray=gray)
            if most := block.get("maxErrors"):
                self._files.leave_out_faulty(most, request.warn)
            self._map = self._files.listed
        else:
            self._map = read_image_map(block.require("file"), classes, id_of)
            self._files = ImageFiles(self._map, gray=gray)
        many = keys.get("cropType") == "MultiView10" if is_old_form else block.get("multiViewCrop", False)
        self._views = VIEWS if many else 1
        self.path, self.chunk_samples = self._map.path, [len(self._map.ids) * self._views]

    def load(self, number: int) -> Minibatch:
        """In place of each view of each image stands its number, until `decode`."""
        views = np.arange(self.chunk_samples[0])
        streams = {self._image.name: Samples(views)} if self._image else {}
        if self._label:
            classes = self._map.classes.repeat(self._views)
            streams[self._label.name] = Samples(
                Csr(np.arange(len(views) + 1), classes, np.ones(len(views), self._dtype))
            )
        return Minibatch(streams, self._map.ids.repeat(self._views), 0.0)

    def decode(self, minibatch: Minibatch, sweep: int, splitting: Workers) -> Minibatch:
        """Reads the images of this worker's share."""
        streams = dict(minibatch.streams)
        if self._image and self._image.shape:
            views = streams[self._image.name]
            assert isinstance(views.data, np.ndarray)
            numbers = views.data.tolist()
            pixels = np.zeros((len(numbers), *self._image.shape), self._dtype)

            def fill(rows: range) -> None:
                for row in rows:
                    pixels[row] = self._sample(numbers[row], sweep).reshape(pixels.shape[1:])

            own = range(*splitting.share(len(numbers)))
            threads = min(os.cpu_count() or 1, _THREADS)
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(fill, [own[k::threads] for k in range(threads)]))
            streams[self._image.name] = replace(views, data=pixels)
            self._report_means()
        if self._label and self._label.shape and not self._label.sparse:
            labels = streams[self._label.name]
            assert isinstance(labels.data, Csr)
            dense = np.zeros((len(labels.data.indices), math.prod(self._label.shape)), self._dtype)
            dense[np.arange(len(dense)), labels.data.indices] = 1
            streams[self._label.name] = replace(labels, data=dense.reshape(len(dense), *self._label.shape))
        return replace(minibatch, streams=streams)

    def _report_means(self) -> None:
        for mean in list(self._unreported):
            if mean.misfit:
                self._warn(mean.misfit)
                self._unreported.remove(mean)

    def _sample(self, number: int, sweep: int) -> np.ndarray:
        """The random numbers depend only on the seed, the pass and the image, so that resumed runs agree."""
        assert self._image
        row, view = divmod(number, self._views)
        pixels, random = self._files.read(row), np.random.default_rng([self._seed, sweep, number])
        for transform in self._transforms:
            pixels = transform(pixels, random, view)
        if not self._fits(pixels.shape):
            help = "add a `Scale` transform with the input's size, and see that `grayscale` agrees with `channels`"
            raise error(self._misfit(pixels.shape), self._map.span(row), help=help)
        return pixels.transpose(2, 0, 1) if self._planar else pixels

    def _fits(self, shape: tuple[int, ...]) -> bool:
        assert self._image
        return math.prod(shape) == math.prod(self._image.shape)

    def _require_fit(self, shape: tuple[int, ...], keys: Block) -> None:
        if not self._fits(shape):
            raise error(self._misfit(shape), keys.span, help="make the reader and the network agree")

    def _misfit(self, shape: tuple[int, ...]) -> str:
        assert self._image
        declared = " x ".join(map(str, self._image.shape[::-1]))
        return f"the image is {described(shape)} after its transforms, but the input `{self._image.name}` is {declared}"


def _roles(block: Block, declared: Mapping[str, Block]) -> tuple[str, str]:
    """The names of the image's stream and of the label's, which may be none."""
    labels = [name for name, keys in declared.items() if keys.own("labelDim")]
    images = [name for name in declared if name not in labels]
    if len(images) != 1 or len(labels) > 1:
        message = f"{block.title} needs one stream of images and at most one of labels, but has {listing(declared)}"
        raise error(message, block.span, help="the stream of labels is the one with `labelDim`")
    return images[0], labels[0] if labels else ""


def _listed(keys: Block) -> list[tuple[str, Block]]:
    return [(step.require("type"), step) for step in keys.get("transforms", ())]
