"""Many numbers at once, from the words `text[starts[i]:ends[i]]` of an array of bytes.

The words are in order, hold no blanks, and do not touch.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

_EXACT_WIDTH = 15  # so many digits fit a double exactly, and then one division rounds correctly
_INTEGER_WIDTH = 18  # so many digits always fit an int64
_EXACT_POWER = 22  # of ten, the last that a double holds exactly
_POWERS_OF_TEN = np.array([float(10**k) for k in range(_EXACT_POWER + 1)])
_EXPONENT_WIDTHS = (4, 5)  # `e-05` as C prints it, and `e-005` as it did on Windows
_ZERO, _BLANK = np.uint8(ord("0")), np.uint8(ord(" "))
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)


class BadWord(Exception):
    """Word number `index` is not a number of the kind that was asked for."""

    def __init__(self, index: int) -> None:
        self.index = index


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def number_advice(word: str) -> str:
    """How to write what `word` was probably meant to be."""
    if re.fullmatch(r"[-+]?[\d.]*\d,[\d,.]+([eE][-+]?\d+)?", word):
        return "a comma can be a decimal mark, a thousands mark or a separator; write numbers as 1234.5"
    return "write numbers in ASCII, as 12, -0.5 or 1.5e-3, and a missing value as `nan`"


def parse_reals(text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The float64 that `float` gives for each word, or `BadWord` for the first that `is_number` refuses."""
    widths = ends - starts
    digits = text.take(starts) - _ZERO
    values = digits.astype(np.float64)
    done = (widths == 1) & (digits < 10)
    exponents, mantissa_widths = _exponents(text, ends, widths)
    for width, group in _by_width(mantissa_widths, 2, _EXACT_WIDTH):
        mantissas, places, plain = _plain_decimals(text, starts[group], width)
        if exponents is None:
            values[group], done[group] = mantissas / _POWERS_OF_TEN.take(places), plain
        else:
            powers = exponents[group] - places
            scaled = mantissas * _POWERS_OF_TEN.take(powers, mode="clip") / _POWERS_OF_TEN.take(-powers, mode="clip")
            values[group], done[group] = scaled, plain & (np.abs(powers) <= _EXACT_POWER)
    if not done.all():
        rest = np.flatnonzero(~done)
        words = _words(text, starts[rest], ends[rest])
        try:
            if b"_" in b"".join(words):
                raise ValueError("Python's digit separator is no part of a data file")
            values[rest] = np.fromiter(map(float, words), np.float64, len(words))
        except ValueError:
            bad = next(i for i, word in enumerate(words) if not is_number(word.decode("latin-1")))
            raise BadWord(int(rest[bad])) from None
    return values


def parse_naturals(text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Words of digits alone as int64, or `BadWord` for the first other one."""
    widths = ends - starts
    values = np.zeros(len(starts), np.int64)
    done = np.zeros(len(starts), bool)
    for width, group in _by_width(widths, 1, _INTEGER_WIDTH):
        values[group], done[group] = _digits(text, starts[group], width)
    for index in np.flatnonzero(~done).tolist():
        word = text[starts[index] : ends[index]].tobytes()
        if not word.isdigit() or len(word) > 2 * _INTEGER_WIDTH or int(word) >= 2**63:
            raise BadWord(index)
        values[index] = int(word)
    return values


def _by_width(widths: np.ndarray, least: int, most: int) -> Iterator[tuple[int, np.ndarray]]:
    """Words of one width are read a column at a time, with no test for their ends."""
    chosen = np.flatnonzero((widths >= least) & (widths <= most))
    narrow = widths[chosen].astype(np.uint8)
    for width in range(least, int(narrow.max(initial=0)) + 1):
        if len(group := chosen[narrow == width]):
            yield width, group


def _exponents(text: np.ndarray, ends: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Each word's power of ten, or None if no word has one; and the widths of the words without them."""
    exponents = None
    for width in _EXPONENT_WIDTHS:
        if widths.max(initial=0) <= width:
            break
        marks = text.take(ends - width, mode="clip")
        group = np.flatnonzero(((marks == ord("e")) | (marks == ord("E"))) & (widths > width))
        if len(group):
            at = ends[group] - width
            signs = text.take(at + 1)
            sizes, valid = _digits(text, at + 2, width - 2)
            valid &= (signs == ord("+")) | (signs == ord("-"))
            if exponents is None:
                exponents, widths = np.zeros(len(ends), np.int64), widths.copy()
            exponents[group] = np.where(signs == ord("-"), -sizes, sizes)
            widths[group[valid]] -= width
    return exponents, widths


def _digits(text: np.ndarray, starts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The values of words such as `125`, and which of the words have that form."""
    total, valid = np.zeros(len(starts), np.int64), np.ones(len(starts), bool)
    for column in range(width):
        digits = text[column:].take(starts) - _ZERO
        total = total * 10 + digits
        valid &= digits < 10
    return total, valid


def _plain_decimals(text: np.ndarray, starts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a word such as `-12.5`: -125, its one decimal place, and that it has this form."""
    mantissa = np.zeros(len(starts))
    digit_count, point_count, places = np.zeros((3, len(starts)), np.uint8)
    for column in range(width):
        characters = text[column:].take(starts)
        digits = characters - _ZERO
        is_digit = (digits < 10).view(np.uint8)
        mantissa *= is_digit * np.uint8(9) + np.uint8(1)
        mantissa += digits * is_digit
        digit_count += is_digit
        places += point_count & is_digit
        point_count += (characters == ord(".")).view(np.uint8)
    negative = text.take(starts) == ord("-")
    plain = (digit_count > 0) & (point_count <= 1) & (digit_count + point_count + negative == width)
    return mantissa * (1 - 2 * negative.view(np.int8)), places, plain


def _words(text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
    """With all else blanked out, one `split` makes them."""
    lengths = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0)  # of a gap, a word, a gap and so on
    in_word = np.repeat(np.tile([False, True], len(starts)), lengths)
    return np.where(in_word, text[: len(in_word)], _BLANK).tobytes().split()
