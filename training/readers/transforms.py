"""An image reader's transforms. Each takes pixels (height, width, channels), random numbers and the view's number."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error
from brainc.formats.images.maps import read_matrices
from brainc.formats.images.pixels import resize

Random = np.random.Generator
Transform = Callable[[np.ndarray, Random, int], np.ndarray]
VIEWS = 10  # the corners and the centre, and then their mirror images
_ATTEMPTS = 10


class Crop:
    def __init__(self, keys: Block) -> None:
        self._kind = keys.get("cropType", "Center")
        self._size = _pair(keys, "cropSize", 0)
        self._side, self._area = _range(keys, "sideRatio", 0, most=1), _range(keys, "areaRatio", 0, most=1)
        self._aspect = _range(keys, "aspectRatio", 1)
        self._jitters = keys.get("jitterType") == "UniRatio"
        self._flips = keys.get("hflip") if keys.own("hflip") else self._kind.startswith("Random")
        if self._side[0] and self._area[0]:
            raise _wrong(keys, "areaRatio", "cannot be given together with `sideRatio`")

    def __call__(self, pixels: np.ndarray, random: Random, view: int) -> np.ndarray:
        width, height = self._window(pixels.shape[1], pixels.shape[0], random)
        spare_x, spare_y = pixels.shape[1] - width, pixels.shape[0] - height
        x, y = spare_x // 2, spare_y // 2
        if self._kind == "MultiView10":
            x, y = [(0, 0), (spare_x, 0), (0, spare_y), (spare_x, spare_y), (x, y)][view % 5]
        elif self._kind != "Center":
            x, y = int(random.integers(spare_x + 1)), int(random.integers(spare_y + 1))
        mirrored = view >= 5 if self._kind == "MultiView10" else self._flips and random.random() < 0.5
        return pixels[y : y + height, x : x + width][:, :: -1 if mirrored else 1]

    def _window(self, width: int, height: int, random: Random) -> tuple[int, int]:
        if all(self._size):
            return min(int(self._size[0]), width), min(int(self._size[1]), height)
        for _ in range(_ATTEMPTS):
            side, area, aspect = (
                random.uniform(*bounds) if self._jitters else bounds[0]
                for bounds in (self._side, self._area, self._aspect)
            )
            across, down = width, height
            if side or area:
                across = down = _rounded(side * min(width, height) if side else math.sqrt(area * width * height))
            if aspect != 1:
                long, short = (int(math.sqrt(across * down * ratio)) for ratio in (aspect, 1 / aspect))
                across, down = (long, short) if random.random() < 0.5 else (short, long)
            if 0 < across <= width and 0 < down <= height:
                return across, down
        return width, height


class Scale:
    def __init__(self, keys: Block) -> None:
        self.width, self.height, self.channels = (keys.require(key) for key in ("width", "height", "channels"))
        self._mode, self._pad = keys.get("scaleMode", "fill"), min(keys.get("padValue", -1), 255)
        self._interpolation = keys.get("interpolations", ("linear",))[0]

    def __call__(self, pixels: np.ndarray, random: Random, view: int) -> np.ndarray:
        if self._mode == "fill":
            return resize(pixels, self.width, self.height, self._interpolation)
        height, width = pixels.shape[:2]
        factor = (max if self._mode == "crop" else min)(self.width / width, self.height / height)
        width, height = _rounded(width * factor), _rounded(height * factor)
        pixels = resize(pixels, width, height, self._interpolation)
        x, y = abs(width - self.width) // 2, abs(height - self.height) // 2
        if self._mode == "crop":
            return pixels[y : y + self.height, x : x + self.width]
        margins = (y, self.height - height - y), (x, self.width - width - x), (0, 0)
        return np.pad(pixels, margins, "edge") if self._pad < 0 else np.pad(pixels, margins, constant_values=self._pad)


class Color:
    def __init__(self, keys: Block) -> None:
        names = ("brightnessRadius", "contrastRadius", "saturationRadius")
        self._radii = np.array([keys.get(name, 0.0) for name in names])
        for name, radius in zip(names, self._radii, strict=True):
            if radius > 1:
                raise _wrong(keys, name, "must be from 0 to 1")

    def __call__(self, pixels: np.ndarray, random: Random, view: int) -> np.ndarray:
        brightness, contrast, saturation = random.uniform(-self._radii, self._radii).tolist()
        if brightness or contrast:
            pixels = np.clip(pixels * (1 + contrast) + brightness * pixels.mean(), 0, 255)
        if saturation and pixels.shape[2] == 3:
            # With hue and value kept, each channel's distance below the largest grows with the saturation.
            value = pixels.max(2, keepdims=True).astype(np.float64)
            below = value - pixels
            fullest = value / np.maximum(below.max(2, keepdims=True), 1e-12)
            pixels = value - below * np.minimum(1 + saturation, fullest)
        return pixels


class Intensity:
    """Noise along the principal components of the colours, which the file gives in red, green, blue."""

    def __init__(self, keys: Block) -> None:
        self._deviation, self._components = keys.get("intensityStdDev", 0.0), None
        if path := keys.get("intensityFile"):
            values, vectors = read_matrices(path, "EigVal", "EigVec")
            if (values.size, vectors.size) != (3, 9):
                raise error(f"{path} must have 3 numbers in `EigVal` and 9 in `EigVec`", Span(path))
            self._components = vectors.reshape(3, 3) * values

    def __call__(self, pixels: np.ndarray, random: Random, view: int) -> np.ndarray:
        if self._components is None or not self._deviation:
            return pixels
        shifts = self._components @ random.normal(0, self._deviation, 3)
        return np.clip(pixels + shifts[: pixels.shape[2]][::-1], 0, 255)


class Mean:
    def __init__(self, keys: Block) -> None:
        self._path, self._mean = keys.get("meanFile"), None
        self.misfit: Diagnostic | None = None  # a warning, once an image of another size has been left as it is
        if self._path:
            values, *sizes = read_matrices(self._path, "MeanImg", "Row", "Col", "Channel")
            shape = [max(int(size[0]), 0) for size in sizes]
            if values.size != math.prod(shape):
                message = f"{self._path} has {values.size} numbers in `MeanImg`, but is said to be {described(shape)}"
                raise error(message, Span(self._path))
            self._mean = values.reshape(shape)

    def __call__(self, pixels: np.ndarray, random: Random, view: int) -> np.ndarray:
        if self._mean is None:
            return pixels
        if pixels.shape == self._mean.shape:
            return pixels - self._mean
        message = (
            f"the mean in {self._path} is {described(self._mean.shape)}, but an image is {described(pixels.shape)}"
        )
        if pixels.shape[:2] == self._mean.shape[:2]:
            raise error(message, Span(self._path), help="see that `grayscale` and `channels` agree with the mean")
        help = "put `Mean` after a `Scale` to the mean's size, or remove it"
        self.misfit = Diagnostic(f"{message}, so it is not subtracted", Span(self._path), help=help, severity="warning")
        return pixels


TRANSFORMS: dict[str, Callable[[Block], Transform]] = {
    kind.__name__: kind for kind in (Crop, Scale, Color, Intensity, Mean)
}


def described(shape: tuple[int, ...] | list[int]) -> str:
    return f"{shape[1]} x {shape[0]} x {shape[2]}"


def _rounded(size: float) -> int:
    return max(int(size + 0.5), 1)


def _pair(keys: Block, name: str, default: float) -> tuple[float, float]:
    values = keys.get(name, (default,))
    return values[0], values[min(len(values) - 1, 1)]


def _range(keys: Block, name: str, default: float, most: float = 1e6) -> tuple[float, float]:
    low, high = _pair(keys, name, default)
    if not (0 < low <= high <= most or low == high == default):
        raise _wrong(keys, name, f"must be above 0 and at most {most:g}, as one number or as `least:most`")
    return low, high


def _wrong(keys: Block, name: str, rule: str) -> Error:
    return error(f"`{name}` {rule}", keys.span_of(name))
