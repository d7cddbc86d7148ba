"""Fixtures for all tests."""

import gc
import os
from contextlib import suppress

import pytest

os.environ["BRAINC_CHECK_BOUNDS"] = "1"  # set here, so that fixtures of any scope and child processes have it
os.environ["BRAINC_VERIFY"] = "1"


def pytest_collection_finish():
    gc.freeze()  # or every full collection would search torch and thousands of tests


@pytest.fixture(params=["torch", "triton", "native"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    if request.param == "native":
        from native import skip_beside_a_gpu

        skip_beside_a_gpu()
    return request.param


@pytest.fixture(scope="session")
def shared_caches(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in ("grammars", "native")}


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch, shared_caches):
    """Empty for each test, but for the grammars and machine code, which every child process would make again."""
    folder = tmp_path.with_name(f"{tmp_path.name}-cache")
    folder.mkdir()
    with suppress(OSError):  # on Windows, links need a privilege
        for name, shared in shared_caches.items():
            (folder / name).symlink_to(shared)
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
