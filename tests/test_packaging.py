"""brainc installs whole, and runs away from its checkout. Nothing here uses the network."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from support import ROOT

FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"
# An editable install of the checkout would otherwise supply whatever this one lacks.
RUN = """
import atexit, runpy, sys
target = sys.argv.pop(1)
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
sys.path[:] = [target, *(entry for entry in sys.path if "__editable__" not in entry)]
atexit.register(lambda: print(sys.modules["brainc"].__file__))
runpy.run_path(f"{target}/bin/brainc", run_name="__main__")
"""


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, since a build leaves files behind, and picks up those that an earlier one left."""
    copy = tmp_path_factory.mktemp("checkout")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def assert_runs(requirement, folder, backend):
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", "site", requirement, cwd=folder)
    example = "run", ROOT / "examples" / "pool.bs", "--input", ROOT / "examples" / "pool.ctf", "--node", "pooled"
    printed = call(sys.executable, "-c", RUN, folder / "site", *example, "--backend", backend, cwd=folder)
    assert "     1  5 2\n" in printed
    assert printed.splitlines()[-1] == str(folder / "site" / "brainc" / "__init__.py")


def test_the_wheel_holds_every_file_and_runs(checkout, tmp_path):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ".", cwd=checkout)
    (wheel,) = tmp_path.glob("*.whl")
    wanted = {
        f"{package.replace('.', '/')}/{path.relative_to(checkout / folder).as_posix()}"
        for package, folder in FOLDERS.items()
        for path in (checkout / folder).rglob("*")
        if path.is_file()
    }
    assert {".py", ".lark", ".bs", ".triton", ".typed"} <= {os.path.splitext(name)[1] for name in wanted}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted
    assert_runs(wheel, tmp_path, "triton" if sys.platform == "linux" else "torch")


def test_every_folder_of_source_is_packaged():
    sources = [*ROOT.glob("*/__init__.py"), *ROOT.glob("*/*.lark")]
    assert {path.parent.name for path in sources} - {"benchmarks"} == set(FOLDERS.values())


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_it_installs_from_a_git_url(checkout, tmp_path):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-verify", "-m", "All"]):
        call("git", *command, cwd=checkout)
    assert_runs(f"git+{checkout.as_uri()}", tmp_path, "torch")
