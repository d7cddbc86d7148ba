"""The pool's blocks."""

import sys

import pytest

from brainc.runtime.native.memory import CACHE_LINE, HUGE_PAGE, Pool


@pytest.mark.parametrize("size", [0, 1000, HUGE_PAGE - 1, HUGE_PAGE, 3 * HUGE_PAGE + 5])
def test_a_block_has_its_size_and_starts_a_cache_line(size):
    block = Pool().take(size)
    assert len(block.bytes) >= size and (not size or block.address % CACHE_LINE == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives huge pages on request")
def test_a_large_block_starts_a_huge_page():
    assert Pool().take(2 * HUGE_PAGE + 1).address % HUGE_PAGE == 0
