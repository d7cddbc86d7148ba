"""What the tests of the readers share."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
import pytest

from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.inputs import JoinedInputs, open_inputs

X, Y = StreamSpec("x", (2,)), StreamSpec("y", (1,))


def source(specs, *streams: StreamSpec, aliases=None, dtype=np.float32, warnings=None) -> JoinedInputs:
    """Unless a list is given for them, warnings fail the test."""
    specs = specs if isinstance(specs, list) else [specs]
    warn = warnings.append if warnings is not None else lambda warning: pytest.fail(warning.message)
    return open_inputs([str(spec) for spec in specs], streams, aliases=aliases or {}, dtype=np.dtype(dtype), warn=warn)


def read(specs, *streams: StreamSpec, **options) -> Minibatch:
    (batch,) = source(specs, *streams, **options).minibatches(None)
    return batch


def refusal(specs, *streams: StreamSpec, **options) -> Diagnostic:
    with pytest.raises(Error) as caught:
        read(specs, *streams, **{"warnings": []} | options)
    return caught.value.diagnostics[0]


def sequences(samples: Samples) -> list:
    """Nested lists. A sparse sample is a list of (index, value)."""
    data = samples.data
    if isinstance(data, Csr):
        pairs = list(zip(data.indices.tolist(), data.values.tolist(), strict=True))
        rows = [pairs[start:end] for start, end in zip(data.indptr[:-1], data.indptr[1:], strict=True)]
    else:
        rows = data.tolist()
    lengths = [1] * len(rows) if samples.lengths is None else samples.lengths.tolist()
    assert sum(lengths) == len(rows)
    remaining = iter(rows)
    return [[next(remaining) for _ in range(length)] for length in lengths]


def write(path: Path, content: str | bytes) -> Path:
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save(path: Path, arrays: dict, compressed: bool = False) -> Path:
    (np.savez_compressed if compressed else np.savez)(path, **arrays)
    return path


def npy_bytes(array) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def values_in(dictionary):
    """Each key and value of a protobuf model's dictionary, at any depth."""
    stack = [(entry.key, entry.value) for entry in reversed(dictionary.entries)]
    while stack:
        key, value = stack.pop()
        yield key, value
        stack += [(key, item) for item in reversed(value.list.items)]
        stack += [(entry.key, entry.value) for entry in reversed(value.dictionary.entries)]
