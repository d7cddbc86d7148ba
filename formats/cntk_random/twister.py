"""The 64-bit Mersenne Twister, C++'s `mt19937_64`. NumPy has only the 32-bit one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

_WORDS, _MIDDLE = 312, 156
_LOW = np.uint64(2**31 - 1)
_TWIST = np.uint64(0xB5026F5AA96619E9)
_ONE = np.uint64(1)


class Twister:
    """The stream of numbers does not depend on how many are drawn at once."""

    def __init__(self, seed: int) -> None:
        words = [seed % 2**64]
        for place in range(1, _WORDS):
            words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + place) % 2**64)
        self._latest = np.array(words, np.uint64)

    def draw(self, count: int) -> np.ndarray:
        """The next numbers, as uint64."""
        words = np.empty(count + 2 * _WORDS, np.uint64)
        words[:_WORDS] = self._latest
        # A word comes from those 312, 311 and 156 places before it, so 311 are made at a time, in two halves.
        for start in range(0, count, _WORDS - 1):
            end, following = start + _WORDS, words[start + 1 : start + _WORDS]
            joined = words[start : end - 1] & ~_LOW | following & _LOW
            twisted = joined >> _ONE ^ (following & _ONE) * _TWIST
            np.bitwise_xor(twisted[:_MIDDLE], words[end - _MIDDLE : end], out=words[end : end + _MIDDLE])
            second = words[end + _MIDDLE : end + _WORDS - 1]
            np.bitwise_xor(twisted[_MIDDLE:], words[end : end + _MIDDLE - 1], out=second)
        self._latest = words[count : count + _WORDS].copy()
        return _tempered(words[_WORDS : _WORDS + count])

    def each(self) -> Iterator[int]:
        """All further numbers. It draws ahead, so nothing else may draw afterwards."""
        while True:
            yield from self.draw(8 * _WORDS).tolist()


def _tempered(x: np.ndarray) -> np.ndarray:
    x = x ^ x >> np.uint64(29) & np.uint64(0x5555555555555555)
    x ^= x << np.uint64(17) & np.uint64(0x71D67FFFEDA60000)
    x ^= x << np.uint64(37) & np.uint64(0xFFF7EEE000000000)
    x ^= x >> np.uint64(43)
    return x
