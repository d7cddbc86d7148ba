"""Spooled results as the bytes of each kind of output file."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest
from typing import IO

import numpy as np
import safetensors.numpy
from numpy.lib import format as npy_format

from brainc.formats.outputs.spool import Spool
from brainc.formats.packing import flatten

IDS = "sequence ids"  # spooled for CNTK Text Format, whose names have no blank


@dataclass
class SpooledNode:
    """How one node's value is laid out among the spooled arrays."""

    dynamic: bool
    sparse: bool = False
    has_lengths: bool = False
    sequences: int = 0
    entries: int = 0  # of a sparse value

    def arrays(self, name: str) -> list[str]:
        parts = [f"{name}.{part}" for part in ("indptr", "indices", "values")] if self.sparse else [name]
        return [*parts, f"{name}.lengths"] if self.has_lengths else parts


def write_npz(file: IO[bytes], spool: Spool, values: Mapping[str, SpooledNode]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name in spool.arrays:
            info = zipfile.ZipInfo(f"{name}.npy")  # its date is fixed, so equal results give equal files
            info.external_attr = 0o644 << 16
            with archive.open(info, "w", force_zip64=True) as member:
                _write_array(member, spool, name)


def write_npy(file: IO[bytes], spool: Spool, values: Mapping[str, SpooledNode]) -> None:
    (name,) = values
    _write_array(file, spool, name)


def write_safetensors(file: IO[bytes], spool: Spool, values: Mapping[str, SpooledNode]) -> None:
    arrays = {
        name: np.concatenate([*spool.parts(name)] or [np.zeros(0, stored.dtype)]).reshape(stored.shape)
        for name, stored in spool.arrays.items()
    }
    file.write(safetensors.numpy.save(arrays))


def write_csv(file: IO[bytes], spool: Spool, values: Mapping[str, SpooledNode]) -> None:
    (name,) = values
    rows = _dense_words(spool, name)
    if not values[name].dynamic and len(spool.arrays[name].shape) < 2:  # a vector is one sample, so one line
        rows = iter([list(chain.from_iterable(rows))])
    file.writelines(f"{','.join(row)}\n".encode() for row in rows)


def write_ctf(file: IO[bytes], spool: Spool, values: Mapping[str, SpooledNode]) -> None:
    sequences = [_ctf_sequences(spool, name, value) for name, value in values.items()]
    for number, *streams in zip(_integers(spool, IDS) if values else (), *sequences, strict=True):
        for fields in zip_longest(*streams, fillvalue=""):
            file.write(f"{number}{''.join(fields)}\n".encode())


def _write_array(file: IO[bytes], spool: Spool, name: str) -> None:
    stored = spool.arrays[name]
    header = {"descr": npy_format.dtype_to_descr(stored.dtype), "fortran_order": False, "shape": stored.shape}
    npy_format.write_array_header_1_0(file, header)
    for part in spool.parts(name):
        file.write(part.tobytes())


def _ctf_sequences(spool: Spool, name: str, value: SpooledNode) -> Iterator[Iterator[str]]:
    """The fields of each sequence, which must be used up before the next one is taken."""
    rows = _sparse_words(spool, name) if value.sparse else _dense_words(spool, name)
    fields = (" ".join([f" |{name}", *row]) for row in rows)
    for length in _integers(spool, f"{name}.lengths") if value.has_lengths else repeat(1, value.sequences):
        yield islice(fields, length)


def _dense_words(spool: Spool, name: str) -> Iterator[list[str]]:
    for part in spool.parts(name):
        yield from _spell(flatten(part)).tolist()


def _sparse_words(spool: Spool, name: str) -> Iterator[list[str]]:
    weights = chain.from_iterable(_spell(part).tolist() for part in spool.parts(f"{name}.values"))
    pairs = map("{}:{}".format, _integers(spool, f"{name}.indices"), weights)
    done = 0
    for end in islice(_integers(spool, f"{name}.indptr"), 1, None):
        yield list(islice(pairs, end - done))
        done = end


def _integers(spool: Spool, name: str) -> Iterator[int]:
    return chain.from_iterable(part.tolist() for part in spool.parts(name))


def _spell(values: np.ndarray) -> np.ndarray:
    """The shortest text that reads back to each value."""
    if values.dtype.kind != "f":
        return values.astype(np.int64).astype(str)
    words = values.astype("U32")
    if values.itemsize < 8:
        # Readers round twice, to float64 and then to float32, which moves a very few short forms by one step.
        moved = (words.astype(np.float64).astype(values.dtype) != values) & np.isfinite(values)
        words[moved] = values[moved].astype(np.float64).astype(str)
    return words
