"""What does not fit in memory is refused before the system has to end the process."""

import re
import sys

import numpy as np
import pytest
from support import DEVICE, cli

import brainc
from brainc.dsl import limits
from brainc.formats import memory

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports its free memory")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The refusal of `brainc run` on a machine with half a gigabyte free. If none came, the test would take 2 GB."""
    monkeypatch.setattr(memory, "available", lambda: 500 * 10**6)

    def refusal(text, data=None):
        (tmp_path / "net.bs").write_text(text)
        (tmp_path / "d.ctf").write_text("|x 1")
        return cli("run", tmp_path / "net.bs", "--input", data or tmp_path / "d.ctf", "--node", "y", code=1).stderr

    return refusal


def test_a_parameter_or_a_sample_that_is_larger_than_memory(run):
    text = "x = Input {1}\nW = ParameterTensor {(2e8 : 1)}\ny = ReduceSum (W * x)"
    assert re.search(r"memory for a parameter \[200000000 x 1\]: 0.8 GB .* 0.5 GB are free\n.*:2:5", run(text))
    assert "memory for samples of 200,000,000 values in stream `x`" in run("x = Input {2e8}; y = ReduceSum (x)")
    with pytest.raises(brainc.Error, match="not enough memory for a parameter"):
        brainc.compile(text, outputs="y")


def test_a_small_archive_that_unpacks_to_more_than_memory(run, tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "d.npz", **{"x": np.ones(1), "x.lengths": np.zeros(5 * 10**6, np.int64)})
    monkeypatch.setattr(memory, "available", lambda: 70 * 10**6)
    assert "not enough memory for `x.lengths`" in run("x = Input {1}; y = -x", tmp_path / "d.npz")


@linux
@pytest.mark.skipif(DEVICE.type != "cpu", reason="the value would be on the GPU")
def test_a_computed_value_that_is_larger_than_memory(run):
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    assert "not enough memory" in run("x = Input {1}; y = Splice (Repeat (400, x + ParameterTensor {1e6}))")
    assert resource.getrlimit(resource.RLIMIT_DATA) == before


@linux
def test_the_free_memory_is_known():
    assert 0 < memory.available() < 2**50


@pytest.mark.parametrize("name", ["d.ctf", "d.csv"])
def test_a_line_of_data_without_an_end(run, tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    (path := tmp_path / f"long-{name}").write_text("1 " * 10**6)
    assert "a line that is longer than the limit of 1,000 bytes" in run("x = Input {1}; y = -x", path)
