"""A GPU on a machine whose C compiler is missing or broken."""

from types import SimpleNamespace

import pytest
import torch

from brainc import Error
from brainc.kernels.triton.driver import launch_obstacle
from brainc.runtime.backends import Backend

GPU = torch.device("cuda", 0)


@pytest.fixture
def building_driver(monkeypatch, tmp_path):
    """In place of Triton's driver, one that has Triton build a module as the real one does."""
    pytest.importorskip("triton")
    from triton.runtime import build, driver

    def target():
        build.compile_module_from_src("#include <Python.h>", "probe")

    monkeypatch.setattr(driver, "_active", SimpleNamespace(get_current_target=target))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if hasattr(build, "_find_compiler"):  # which remembers its answer
        monkeypatch.setattr(build, "_find_compiler", build._find_compiler.__wrapped__)
    launch_obstacle.cache_clear()
    yield
    launch_obstacle.cache_clear()


@pytest.mark.parametrize(
    ("compiler", "message"), [(None, "needs a C compiler"), ("gone", "`gone` is missing"), ("false", "has failed")]
)
def test_auto_falls_back_with_a_warning_and_triton_is_refused(compiler, message, building_driver, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(*(("CC", compiler) if compiler else ("PATH", "")))
    with pytest.warns(UserWarning, match=f"{message}.*torch back end.*install gcc"):
        assert Backend.choose("auto", GPU).name == "torch"
    with pytest.raises(Error, match=message):
        Backend.choose("triton", GPU)
    assert Backend.choose("triton", torch.device("cpu")).name == "triton"
