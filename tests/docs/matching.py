"""Compares the output that a page shows with the real one.

`...` stands for any text in a line, alone for any lines, and after a decimal for its further digits. Blank lines and
the width of blanks do not count.
"""

import math
import re
from functools import cache

GAP = "..."
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_PIECES = re.compile(rf"(\.\.\.|(?<!\w)-?\d+\.\d+\.\.\.|(?<!\w){_NUMBER}(?!\w))")


def _same_number(shown, real):
    if shown.endswith(GAP):
        shown = shown.removesuffix(GAP)
        return abs(float(shown) - float(real)) <= 1.5 * 10.0 ** -len(shown.partition(".")[2])
    if "." not in shown + real and "e" not in shown + real:
        return shown == real
    decimals = [len(number.partition(".")[2]) for number in (shown, real)]
    # Two roundings of nearly the same value can differ by one in their last place.
    last_place = 1.5 * 10.0 ** -decimals[0] if decimals[0] == decimals[1] > 2 and "e" not in shown else 0
    return math.isclose(float(shown), float(real), rel_tol=1e-5, abs_tol=max(last_place, 1e-7))


def _same_line(shown, real):
    pieces = _PIECES.split(shown)
    pattern = "".join(
        ".*?" if piece == GAP else rf"(?<!\d)({_NUMBER})(?!\d)" if k % 2 else re.escape(piece)
        for k, piece in enumerate(pieces)
    )
    numbers = [piece for piece in pieces[1::2] if piece != GAP]
    found = re.fullmatch(pattern, real)
    return shown == real or (bool(found) and all(map(_same_number, numbers, found.groups())))


def matches(shown, real):
    wanted, got = ([" ".join(line.split()) for line in text.splitlines() if line.strip()] for text in (shown, real))

    @cache
    def match_from(i, j):
        while i < len(wanted) and wanted[i] != GAP:
            if j == len(got) or not _same_line(wanted[i], got[j]):
                return False
            i, j = i + 1, j + 1
        if i == len(wanted):
            return j == len(got)
        return any(match_from(i + 1, k) for k in range(j, len(got) + 1))

    return match_from(0, 0)


def assert_matches(shown, real):
    if not matches(shown, real):
        raise AssertionError(f"the page shows\n\n{shown}\nbut it is\n\n{real}")
