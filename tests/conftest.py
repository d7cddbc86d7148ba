"""Fixtures for all tests."""

import os

import pytest

os.environ["BRAINC_CHECK_BOUNDS"] = "1"  # set here, so that fixtures of any scope and child processes have it


@pytest.fixture(params=["torch", "triton"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINC_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def compiler():
    pytest.importorskip("triton")
    from compiling import Compiler

    compiler = Compiler()
    yield compiler
    compiler.close()
