"""Each of CNTK's names either exists or is refused by name, with advice. None is called unknown."""

import re
from pathlib import Path

import brainc
from brainc.dsl.reader import parse_network

_, LIBRARY, OPERATIONS = re.split(r"Names .*:", Path(__file__).with_name("cntk_names.txt").read_text())


def faults(text):
    try:
        parse_network(f"x = Input {{1}}; {text}")
    except brainc.Error as error:
        return error.diagnostics
    return []


def test_the_library():
    for name in LIBRARY.split():
        for fault in faults(f"y = if IsDouble ({name}) then x else x"):
            assert fault.message == f"CNTK's `{name}` is not supported" and fault.help


def test_the_operations():
    for name in OPERATIONS.split():
        for fault in faults(f"y = new ComputationNode {{ operation = '{name}'; inputs = x }}"):
            assert "unknown" not in fault.message and (fault.help or "not supported" not in fault.message)


def test_other_names_are_unknown():
    assert faults("y = new ComputationNode { operation = 'Delays'; inputs = x }")[0].message.startswith("unknown")
