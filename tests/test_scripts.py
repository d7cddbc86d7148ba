"""The scripts of a checkout, with a stand-in for Python that installs nothing."""

import os
import shutil
import subprocess

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")

# As `python -m venv DIR` it copies itself there, under both names that the scripts call.
PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/brainc"; fi
if [ "$1" = -c ]; then exit "${TOO_OLD:-0}"; fi
if [ "$2" = pip ]; then echo installing; exit "${PIP_STATUS:-0}"; fi
echo "$(basename "$0") $* in $(pwd -P)"
"""


@pytest.fixture
def script(tmp_path):
    checkout = tmp_path / "a checkout"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    (checkout / "pyproject.toml").touch()
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(name, *arguments, **variables):
        environment = {"PATH": os.environ["PATH"], "PYTHON": str(tmp_path / "python"), **variables}
        command = [checkout / "scripts" / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_the_environment_is_made_once_and_again_after_a_change(script, tmp_path):
    first, second = script("brainc", "check", "net.bs"), script("brainc", "check", "net.bs")
    assert first.stdout == second.stdout == f"brainc check net.bs in {tmp_path.resolve()}\n"
    assert "installing" in first.stderr and second.stderr == ""
    (tmp_path / "a checkout" / "pyproject.toml").write_text("changed")
    assert "installing" in script("brainc").stderr


def test_the_tests_run_in_the_checkout(script, tmp_path):
    printed = script("test", "-k", "docs").stdout
    assert printed.startswith("python -m pytest ")
    assert printed.endswith(f" -k docs in {(tmp_path / 'a checkout').resolve()}\n")


def test_a_set_up_that_fails_runs_nothing_and_is_taken_up_again(script):
    old, broken = script("brainc", TOO_OLD="1"), script("brainc", PIP_STATUS="1")
    assert (old.returncode, old.stdout, broken.returncode, broken.stdout) == (1, "", 1, "")
    assert "needs Python 3.11" in old.stderr
    assert "installing" in script("brainc").stderr
