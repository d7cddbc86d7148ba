"""Planning is linear in the size of a network. Work is counted in calls, since times vary."""

import cProfile
import pstats

import benchmarking  # noqa: F401
import pytest

from benchmarks import scaling


def calls(kind, nodes):
    text = scaling.text_of(kind, nodes)
    with cProfile.Profile() as profile:
        scaling.planned(text)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", scaling.NETWORKS)
def test_four_times_the_nodes_take_about_four_times_the_work(kind):
    scaling.planned(scaling.text_of(kind, 20))
    large, small = calls(kind, 320), calls(kind, 80)
    assert large < 5 * small
