"""The example configs learn, from the data that the project ships or makes."""

import re
import runpy
from pathlib import Path

import pytest
from support import ROOT, cli

from brainc.training.execute import execute

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    runpy.run_path(str(EXAMPLES / "make_data.py"))["make"](folder)
    return folder


def error_of(name, capsys, *arguments):
    execute(EXAMPLES / name, list(arguments), "torch")
    log = capsys.readouterr().err
    assert "warning" not in log
    return float(re.search(r"Final Results: .*errors = ([\d.]+)%", log)[1])


def test_spirals_runs_from_any_folder_and_writes_the_answers_that_it_was_tested_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    error = error_of("spirals.cntk", capsys)
    arms = re.findall(r"\|arm (\d)", (EXAMPLES / "spirals.test.ctf").read_text())
    wrong = [a != b for a, b in zip(arms, Path("out/spirals.scores").read_text().split(), strict=True)]
    assert error <= 2 and error == pytest.approx(100 * sum(wrong) / len(wrong), abs=1e-3)


@pytest.mark.parametrize("name", ["tagger.cntk", "convnet.cntk"])
def test_the_larger_examples_learn_made_up_data(name, made, tmp_path, capsys):
    assert error_of(name, capsys, f"DataDir={made}", f"OutputDir={tmp_path}") <= 5


@pytest.mark.parametrize("name", ["tagger-crf.cntk", "tagger-ssm.cntk", "tagger-transformer.cntk"])
def test_the_other_taggers_learn_made_up_data(name, made, tmp_path, capsys, thorough):
    """By default they are only checked."""
    if thorough:
        assert error_of(name, capsys, f"DataDir={made}", f"OutputDir={tmp_path}") <= 5
    else:
        assert "warning" not in cli("check", EXAMPLES / name).output
