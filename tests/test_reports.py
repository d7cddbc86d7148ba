"""Small cases of CNTK's files that once failed, run as a user would. Each `expected.npy` is from CNTK 2.7."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli

TORCH = ("--backend", "torch")


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda case: monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "reports" / case, tmp_path / case))


def only_output(*arguments):
    cli("run", *arguments, *TORCH, "-o", "out.npy")
    return np.load("out.npy").ravel()


@pytest.mark.parametrize("case", ["attention-model", "free-dimension", "onnx-where"])
def test_a_model_gives_what_cntk_gives(enter, case):
    enter(case)
    np.testing.assert_allclose(only_output("m.model", "--input", "in.npz"), np.load("expected.npy"), atol=1e-6)


def test_where_in_onnxruntime(enter):
    onnxruntime = pytest.importorskip("onnxruntime")
    enter("onnx-where")
    cli("convert", "m.model", "-o", "m.onnx")
    values, lengths = onnxruntime.InferenceSession("m.onnx").run(None, dict(np.load("in.npz")))
    assert values.ravel().tolist() == np.load("expected.npy").tolist() and lengths.tolist() == [2]


def test_a_random_sample(enter):
    enter("random-sample")
    assert only_output("n.bs", "--input", "d.ctf").tolist() == [7, 7]


@pytest.mark.parametrize("use", ["", "; u = old.t; w = Input {1, dynamicAxis=u} + old.y"])
def test_a_loaded_model_has_its_axes_as_members(enter, use):
    enter("axis-member")
    config = Path("c.cntk")
    config.write_text(config.read_text().replace("t = old.t", "t = old.t" + use))
    assert "warning" not in cli("exec", config, *TORCH).stderr
    assert list(map(float, Path("out/o.v").read_text().split())) == [2, 0]


def test_an_image_is_found_in_any_case(enter):
    pytest.importorskip("PIL")
    enter("map-case")
    found = cli("exec", "c.cntk", *TORCH).stdout
    Path("map.txt").write_text("a.png\t0\n")
    assert len(found.split()) == 12 and found == cli("exec", "c.cntk", *TORCH).stdout


def test_a_mean_of_another_size_is_left_out(enter):
    pytest.importorskip("PIL")
    enter("mean-size")
    result = cli("exec", "c.cntk", *TORCH)
    assert list(map(float, result.stdout.split())) == [10, 20, 30, 40]
    assert result.stderr.count("warning: the mean in mean.xml is 3 x 3 x 1, but an image is 2 x 2 x 1") == 1
