"""The machine code that goes over a call's lengths and indices."""

import ctypes

import numpy as np
import pytest
import torch

from brainc.runtime.native.inputs import are_below, measured


@pytest.mark.parametrize("lengths", [[], [0], [3, 0, 2], list(range(300))])
def test_a_measured_layout_has_numpys_tables(lengths):
    layout = measured(np.array(lengths, np.int32))
    offsets = (ctypes.c_int64 * (len(lengths) + 1)).from_address(layout.address("offsets"))
    assert layout.is_sound and (layout.sequences, layout.count) == (len(lengths), sum(lengths))
    assert list(offsets) == [0, *np.cumsum(lengths, dtype=int)] and layout.lengths.tolist() == lengths
    sequences = (ctypes.c_int64 * layout.count).from_address(layout.address("sequence"))
    assert list(sequences) == [number for number, length in enumerate(lengths) for _ in range(length)]


@pytest.mark.parametrize("lengths", [[-1], [5, -2, 1], [2**62] * 4 + [3], [2**63 - 1, 2**63 - 1, 5]])
def test_negative_lengths_and_sums_that_wrap_are_not_sound(lengths):
    assert not measured(np.array(lengths)).is_sound


def test_lengths_that_change_in_place_are_measured_again():
    lengths = np.array([1, 2])
    first = measured(lengths)
    lengths[0] = 4
    assert (first.count, first.lengths.tolist(), measured(lengths).count) == (3, [1, 2], 6)


@pytest.mark.parametrize("wrong", [-1, 7, 2**40, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("count", [1, 16, 67])
def test_an_index_out_of_range_is_found_wherever_it_is(count, wrong):
    indices = torch.arange(count) % 7
    assert are_below(indices, 7) and are_below(indices[:0], 7)
    for place in range(count):
        changed = indices.clone()
        changed[place] = wrong
        assert not are_below(changed, 7)
        assert are_below(changed[::2], 7) == bool(place % 2)
