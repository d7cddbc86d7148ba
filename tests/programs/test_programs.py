"""Random networks. BRAINC_PROGRAMS sets how many run; each hundred has a seed of its own."""

import ast
import os
import random
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from programs.cases import Case, cases, made_with
from programs.comparing import assert_agreement, assert_builds
from programs.holding import assert_right
from programs.sweep import sweep
from support import COMPILED

from brainc.dsl.reader import parse_network
from brainc.lowering.lower import needed_nodes
from brainc.lowering.rules.context import RULES

PROGRAMS = int(os.environ.get("BRAINC_PROGRAMS", 10))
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
    assert_right(Case.read(path), ["torch"])
    assert_agreement(Case.read(path))


def test_programs_give_what_the_reference_gives():
    counts = sweep(range(1, 71), {"torch": 1})
    assert counts["failed"] == 0 and counts["all finite"] > 40


def test_the_reference_reads_only_the_typed_graph():
    paths = Path(__file__).with_name("reference").glob("*.py")
    imports = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    names = {node.module for node in imports if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in imports if isinstance(node, ast.Import) for alias in node.names}
    foreign = {name for name in names if not name.startswith(("programs.reference", "brainc.dsl."))}
    assert foreign - sys.stdlib_module_names == {"torch"}


def test_every_operation_is_among_the_moves():
    # Random numbers are no lattices. tests/speech holds these two to a reference on random ones.
    unseen = set(RULES) - {"LatticeSequenceWithSoftmax", "SequenceWithSoftmax"}
    for number in range(5000):
        case = made_with(random.Random(number))
        network = parse_network(case.text)
        unseen.difference_update(node.op.name for node in needed_nodes(network, map(network.find, case.outputs)))
        if not unseen:
            break
    assert not unseen
