"""Bytes to text, for every file that a person may have written: networks, configs, data and image maps."""

from __future__ import annotations

import math

from charset_normalizer import CharsetMatch, from_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # the last has a character for every byte


def decode(data: bytes) -> str:
    """Without a byte order mark. UTF-16 needs one."""
    return str(_match(data))


def encoding_of(data: bytes) -> str:
    return _match(data).encoding


def _match(data: bytes) -> CharsetMatch:
    # Code and numbers are no prose. With no sample to judge by and no limit on oddness, any encoding that fits will do,
    # and UTF-8 comes first.
    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    )
    return matches[0]
