"""Random networks. BRAINC_PROGRAMS sets how many run; each hundred has a seed of its own."""

import os
import random
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from programs.cases import Case, cases, made_with
from programs.comparing import assert_agreement, assert_builds
from support import COMPILED

from brainc.dsl.reader import parse_network
from brainc.lowering.lower import needed_nodes
from brainc.lowering.rules.context import RULES

PROGRAMS = int(os.environ.get("BRAINC_PROGRAMS", 20))
SHRUNK = sorted(Path(__file__).with_name("shrunk").glob("*.bs"))
SEEDED = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck), report_multiple_bugs=False)


@pytest.mark.parametrize("first", range(0, PROGRAMS, 100))
def test_plans_and_back_ends_agree_and_one_in_twenty_compiles(first, request):
    compiler = request.getfixturevalue("compiler") if "triton" in COMPILED else None

    @seed(first)
    @settings(SEEDED, max_examples=min(PROGRAMS - first, 100))
    @given(cases())
    def check(case):
        assert_agreement(case, unfused=[COMPILED[case.seed % len(COMPILED)]])
        if compiler and zlib.crc32(case.text.encode()) % 20 == 0:
            assert_builds(case, compiler)

    check()


@pytest.mark.parametrize("path", SHRUNK, ids=lambda path: path.stem)
def test_a_case_that_once_failed(path):
    assert_agreement(Case.read(path))


def test_every_operation_is_among_the_moves():
    unseen = set(RULES)
    for number in range(5000):
        case = made_with(random.Random(number))
        network = parse_network(case.text)
        unseen.difference_update(node.op.name for node in needed_nodes(network, map(network.find, case.outputs)))
        if not unseen:
            break
    assert not unseen
