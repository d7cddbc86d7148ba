"""The sizes of an input's free dimensions, from a look at the data that it will be given."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence

from brainc.formats.ctf.lines import Lines
from brainc.formats.files import extension
from brainc.formats.models.request import Pattern, Sizes
from brainc.formats.tables.npy import Npz, open_npy
from brainc.formats.text import read_blocks


def sizes_in_data(specs: Sequence[str], aliases: Mapping[str, str], name: str, pattern: Pattern) -> Sizes | None:
    """`specs` are the values of `--input`. Flat samples tell the size of only one free dimension."""
    stream = aliases.get(name, name)
    for spec in specs:
        given, _, path = ("", "", spec) if os.path.exists(spec) else spec.partition("=")
        path = os.path.expanduser(path)
        if given in ("", name, stream) and os.path.isfile(path) and (sizes := _first_sample(path, stream)):
            missing, rest = divmod(sizes[0], math.prod(filter(None, pattern)))
            if len(sizes) == 1 and pattern.count(None) == 1 and not rest:
                return tuple(size or missing for size in pattern)
            return None if len(sizes) == 1 else sizes
    return None


def _first_sample(path: str, stream: str) -> Sizes | None:
    match extension(path):
        case ".npy":
            return open_npy(path, stream).shape[1:]
        case ".npz":
            archive = Npz(path)
            return archive.array(stream).shape[1:] if stream in archive.members else None
        case ".csv" | ".scp":
            return None
    for lines in map(Lines, read_blocks(path)):
        fields = lines.fields(stream)
        is_dense = len(fields.words) and ":" not in lines.word(fields.words[0])
        return (int(fields.indptr[1] - fields.indptr[0]),) if is_dense else None
    return None
