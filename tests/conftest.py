"""Fixtures for all tests."""

import os
from contextlib import suppress

import pytest

os.environ["BRAINC_CHECK_BOUNDS"] = "1"  # set here, so that fixtures of any scope and child processes have it
os.environ["BRAINC_VERIFY"] = "1"


@pytest.fixture(params=["torch", "triton", "native"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.fixture(scope="session")
def analysed_grammars(tmp_path_factory):
    return tmp_path_factory.mktemp("grammars")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch, analysed_grammars):
    """Empty for each test, but for the grammars, which every child process would otherwise analyse again."""
    folder = tmp_path.with_name(f"{tmp_path.name}-cache")
    folder.mkdir()
    with suppress(OSError):  # on Windows, links need a privilege
        (folder / "grammars").symlink_to(analysed_grammars)
    monkeypatch.setenv("BRAINC_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def compiler():
    pytest.importorskip("triton")
    from compiling import Compiler

    compiler = Compiler()
    yield compiler
    compiler.close()


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Works in an empty folder, and writes text files there: `files(net_bs=...)` makes `net.bs`."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(**texts):
        for name, text in texts.items():
            (folder / name.replace("_", ".")).write_text(text)

    return write
