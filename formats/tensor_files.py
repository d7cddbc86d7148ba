"""Writes the safetensors format from the arrays' own memory.

The library's `save` holds two copies of all arrays, and its `save_file` makes a file that only its owner can read.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

import numpy as np

_ALIGNMENT = 8


def safetensors_pieces(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> Iterator[bytes | memoryview]:
    """A file of floating-point arrays, piece by piece. The widest come first, so that each is aligned."""
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name in names:
        array = arrays[name]
        start, end = end, end + array.nbytes
        header[name] = {"dtype": f"F{8 * array.itemsize}", "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield np.ascontiguousarray(arrays[name], arrays[name].dtype.newbyteorder("<")).data
