"""The scripts of a checkout, mostly with a stand-in for Python that installs nothing."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from functools import partial
from importlib import metadata
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")

# As `python -m venv DIR` it copies itself there, under both names that the scripts call.
PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/brainc"; fi
if [ "$2" = -c ]; then exit "${TOO_OLD:-0}"; fi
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


BORROWER = """
import sys, brainc, lark, only_lent
print(brainc.__file__, lark.__file__, sys.pycache_prefix)
"""


def test_an_existing_python_lends_its_packages_and_stays_as_it_is(tmp_path, thorough):
    """The lender has all that this Python has but lark, of which there is a wheel."""
    if not thorough:
        pytest.skip("runs pip")
    lender, wheels = tmp_path / "lender", tmp_path / "wheels"
    venv.create(lender, symlinks=True)
    (lent,) = lender.glob("lib/*/site-packages")
    for folder in reversed([Path(entry) for entry in sys.path if entry.endswith("-packages")]):
        for path in folder.iterdir():
            if not re.match(r"lark|brainc|__|.*\.pth$", path.name) and not (lent / path.name).exists():
                (lent / path.name).symlink_to(path)
    (lent / "only_lent.py").touch()
    before = sorted(lent.iterdir())
    variables = {"BRAINC_PYTHON": lender / "bin/python", "BRAINC_VENV": tmp_path / "venv", "BRAINC_WHEELS": wheels}
    run = partial(subprocess.run, env=os.environ | variables, cwd=tmp_path, capture_output=True, text=True)

    lacking = run([ROOT / "scripts/setup"])
    assert lacking.returncode == 1 and "pip download -d wheels 'lark" in lacking.stderr
    wheels.mkdir()
    lark = metadata.distribution("lark")
    with zipfile.ZipFile(wheels / f"lark-{lark.version}-py3-none-any.whl", "w") as wheel:
        for file in lark.files:
            if file.suffix != ".pyc":
                wheel.write(file.locate(), file.as_posix())
    assert "lark" in run([ROOT / "scripts/setup"], check=True).stderr
    package, lark_file, bytecode = run([tmp_path / "venv/bin/python", "-c", BORROWER], check=True).stdout.split()
    assert Path(package) == ROOT / "api/__init__.py" and Path(lark_file).is_relative_to(tmp_path / "venv")
    assert sorted(lent.iterdir()) == before and bytecode != "None"
    assert "--seconds" in run([ROOT / "scripts/gpu-check", "--help"], check=True).stdout


def test_the_sampled_tests_exist():
    for file, names in tomllib.loads((ROOT / "tests" / "sampled.toml").read_text()).items():
        assert set(names) <= set(re.findall(r"^def (\w+)", (ROOT / "tests" / file).read_text(), re.M)), file
