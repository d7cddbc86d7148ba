"""Each folder of `cases` is a config `net.cntk` with its files, and in `expected.json` what running it must give.

The values are CNTK 2.7's or a plain reference's, as each check's `source` says.
"""

import json
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from support import cli

CASES = sorted(path.parent for path in Path(__file__).parent.glob("cases/*/expected.json"))


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def rows_of_numbers(text):
    lines = (line for line in text.splitlines() if re.fullmatch(r"[-+.e\d ]*\d[-+.e\d ]*", line))
    return [[float(word) for word in line.split()] for line in lines]


def written(check, log):
    """Text from `write`, with an empty line after each sequence."""
    sequences = re.split(r"\n\s*\n", Path(check["file"]).read_text().strip())
    for text, expected in zip(sequences, check["sequences"], strict=True):
        assert_close(rows_of_numbers(text), expected)


def dumped(check, log):
    assert_close(rows_of_numbers(Path(check["file"]).read_text()), check["rows"])


def htk(check, log):
    data, (frames, dim) = Path(check["file"]).read_bytes(), np.shape(check["rows"])
    assert struct.unpack(">iiHH", data[:12]) == (frames, check["period"], 4 * dim, check["code"])
    assert_close(np.frombuffer(data[12:], ">f4").reshape(-1, dim), check["rows"])


def logged(check, log):
    """`node = average * samples`, on the last line that holds some words."""
    *_, line = (line for line in log.splitlines() if check["line"].replace(" ", "") in line.replace(" ", ""))
    average, samples = re.search(rf"(?<![\w.]){re.escape(check['node'])} = (\S+) \* (\d+)", line).groups()
    assert int(samples) == check["samples"]
    assert_close(float(average), check["average"])


CHECKS = {"written": written, "dumped": dumped, "htk": htk, "logged": logged}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, backend, tmp_path, monkeypatch, thorough):
    if backend == "triton" and case.name.startswith("lattice-") and case.name != "lattice-mmi" and not thorough:
        pytest.skip("needs --thorough")
    checks = json.loads((case / "expected.json").read_text())["checks"]
    monkeypatch.chdir(shutil.copytree(case, tmp_path / "case"))
    log = cli("exec", "net.cntk", "--backend", backend).output
    assert checks
    for check in checks:
        CHECKS[check["kind"]](check, log)
