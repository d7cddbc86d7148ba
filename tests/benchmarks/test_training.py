"""The training benchmark measures the same work on every side."""

import runpy

import pytest
from click.testing import CliRunner

pytest.importorskip("resource")

import benchmarking  # noqa: F401
from support import ROOT

from benchmarks.training import __main__ as training
from benchmarks.training import jobs, lattices, speech


def test_both_sides_train_on_every_word_and_the_reader_gives_them_all(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "make_data.py"))["make"](tmp_path)
    path = tmp_path / "atis.train.ctf"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:300]))
    assert jobs.reading(str(path), {"S0": 943}, "sparse", 70, "")["samples"] == 300
    ours = jobs.epoch(str(tmp_path), str(tmp_path))
    packed, padded = (jobs.torch_epoch(str(tmp_path), "", padded) for padded in (False, True))
    assert ours["samples"] == packed["samples"] == padded["samples"] == 300
    assert packed["loss"] == pytest.approx(padded["loss"], rel=1e-3)
    assert ours["loss"] == pytest.approx(packed["loss"], rel=0.2)  # they start from other random weights


def test_a_step_on_an_embedding_learns_the_words_that_come_again(tmp_path):
    training.write_words(tmp_path / "words.ctf", 20, 2 * 40 * 64)
    found = jobs.vocabulary(str(tmp_path / "words.ctf"), str(tmp_path), 20, 40)
    assert found["loss"] < 0.5 and found["seconds"] > 0 and found["memory"] > 20 * 64 * 4


def test_the_command_writes_its_table(tmp_path):
    options = "--section", "scaling", "--repeats", "1", "-o", str(tmp_path)
    result = CliRunner().invoke(training.main, options, catch_exceptions=False)
    table = (tmp_path / "training.md").read_text()
    assert result.exit_code == 0 and table.strip() == result.output.strip()
    assert [line.split("|")[1].strip() for line in table.splitlines()[-2:]] == list(training.FILES)


def test_the_speech_reader_gives_every_frame_of_every_copy(tmp_path):
    job = speech.copied(speech.make_up(tmp_path / "data", utterances=4, frames=10), tmp_path / "copies", 3)
    assert speech.frames(**job, size=16, window=0)["samples"] == 3 * 4 * 10


def test_every_criterion_of_the_lattice_benchmark_is_timed_on_all_frames(tmp_path):
    result = CliRunner().invoke(lattices.main, ["--repeats", "1", "-o", str(tmp_path)], catch_exceptions=False)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in result.output.strip().splitlines()[-4:]]
    assert [row[0] for row in rows] == list(lattices.KINDS) and len({row[1] for row in rows}) == 1
    assert (
        rows[0][3] == rows[1][4] == "1.00" and (tmp_path / "lattices.md").read_text().strip() == result.output.strip()
    )
