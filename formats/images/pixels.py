"""Image files as arrays (height, width, channels) in blue, green, red, and resizing them as OpenCV does."""

from __future__ import annotations

import io
import os
import re
import threading
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.files import locate, reading
from brainc.formats.images.maps import ImageMap

# Some of Pillow's other decoders start programs, such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
_IN_ARCHIVE = re.compile(r"(.+?)@/(.+)")
_RADII = {"linear": 1, "cubic": 2, "lanczos": 4}


class ImageFiles:
    """The images of a map, which may be read from several threads at once."""

    def __init__(self, listed: ImageMap, *, gray: bool) -> None:
        require_pillow()
        self._map, self._gray = listed, gray
        self._archive = lru_cache(64)(zipfile.ZipFile)
        self._opening = threading.Lock()

    def read(self, row: int) -> np.ndarray:
        name = self._map.images[row]
        return decoded(lambda: self._bytes(name), name, self._map.span(row), gray=self._gray)

    def _bytes(self, name: str) -> bytes:
        path = locate(name, self._map.path)
        if not os.path.exists(path) and (inside := _IN_ARCHIVE.fullmatch(name)):
            with self._opening:
                return self._archive(locate(inside[1], self._map.path)).read(inside[2])
        os.stat(path)  # so that a missing file is reported at its line of the map
        with reading(path) as file:
            return file.read()


_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def require_pillow() -> None:
    try:
        import PIL.Image  # noqa: F401
    except ImportError:
        raise error("reading images needs Pillow", help="install it with `pip install 'brainc[images]'`") from None


def decoded(fetch: Callable[[], bytes], name: str, span: Span, *, gray: bool) -> np.ndarray:
    """The pixels of the image file that `fetch` gives. Its faults too are reported at `span`."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(fetch()), formats=_FORMATS) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.asarray(image.convert("L" if gray else "RGB"))
    except Image.UnidentifiedImageError:
        raise error(f"{name} is not an image", span, help=f"use {', '.join(_FORMATS)}") from None
    except KeyError:
        raise error(f"cannot read {name}: the archive has no such file", span) from None
    except (*_DAMAGE, Image.DecompressionBombError) as cause:
        reason = getattr(cause, "strerror", None) or cause
        missing = isinstance(cause, FileNotFoundError)
        help = "a path starts at the working directory or beside the map" if missing else ""
        raise error(f"cannot read {name}: {reason}", span, help=help) from None
    return pixels[:, :, None] if gray else pixels[:, :, ::-1]


def resize(pixels: np.ndarray, width: int, height: int, interpolation: str) -> np.ndarray:
    """Pillow's own `resize` blurs what it shrinks, which networks that CNTK trained have not seen."""
    result = pixels
    for axis, size in enumerate((height, width)):
        if size != result.shape[axis]:
            places, weights = _terms(result.shape[axis], size, interpolation)
            shape = (-1, 1, 1) if axis == 0 else (-1, 1)
            result = np.sum([result.take(p, axis) * w.reshape(shape) for p, w in zip(places, weights, strict=True)], 0)
    if pixels.dtype == np.uint8 and result is not pixels:
        return np.clip(result + 0.5, 0, 255).astype(np.uint8)
    return result


@lru_cache(1024)
def _terms(before: int, after: int, interpolation: str) -> tuple[np.ndarray, np.ndarray]:
    """For each term of the interpolation and each new pixel, the old pixel and its weight."""
    if interpolation == "nearest":
        return (np.arange(after) * before // after)[None], np.ones((1, after), np.float32)
    centres, radius = (np.arange(after) + 0.5) * before / after - 0.5, _RADII[interpolation]
    places = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
    d = np.abs(places - centres)
    if interpolation == "linear":
        weights = 1 - d
    elif interpolation == "cubic":  # Keys' kernel with a = -3/4
        weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    else:
        weights = np.sinc(d) * np.sinc(d / radius)
    return places.clip(0, before - 1), (weights / weights.sum(0)).astype(np.float32)
