"""Planning is linear in the size of a network. Work is counted in calls, since times vary."""

import benchmarking  # noqa: F401
import pytest
from measuring import calls_of

from benchmarks import scaling


@pytest.mark.parametrize("kind", scaling.NETWORKS)
def test_four_times_the_nodes_take_about_four_times_the_work(kind, monkeypatch):
    monkeypatch.delenv("BRAINC_VERIFY")  # the work that is done for users
    monkeypatch.delenv("BRAINC_CHECK_BOUNDS")
    scaling.planned(scaling.text_of(kind, 20))
    large, small = (calls_of(scaling.planned, scaling.text_of(kind, nodes)) for nodes in (200, 50))
    assert large < 5 * small
