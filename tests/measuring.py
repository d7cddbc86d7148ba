"""Measures of work that, unlike times, do not vary."""

import cProfile
import tracemalloc
from contextlib import contextmanager

from brainc.dsl.evaluate.building import without_collection


def calls_of(function, *arguments):
    with without_collection(), cProfile.Profile() as profile:  # or it would count others' finalizers
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@contextmanager
def memory_below(limit):
    """Asserts that Python and NumPy never hold this many more bytes than on entry."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit, f"{peak:,} bytes at the peak"
