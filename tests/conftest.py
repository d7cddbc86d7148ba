"""Fixtures for all tests."""

import gc
import os
import tomllib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

os.environ["BRAINC_CHECK_BOUNDS"] = "1"  # set here, so that fixtures of any scope and child processes have it
os.environ["BRAINC_VERIFY"] = "1"

# Tests of what LLVM makes of a kernel. Others' checked builds skip its optimiser, which is most of their time.
OPTIMIZED = ("kernels/cpu/", "kernels/test_functions", "lowering/test_special_values", "ops/test_division")
OPTIMIZED += ("programs/", "runtime/native/")
# A test that imports one of these is skipped if it is missing.
OPTIONAL = ("build", "hypothesis", "lsprotocol", "markdown_it", "matplotlib", "onnx", "onnxruntime", "PIL", "pygls")
OPTIONAL += ("kaldiio", "tensorboard", "triton")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every case of the slow tests too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("thorough"):
        return
    sampled, seen = tomllib.loads(Path(__file__).with_name("sampled.toml").read_text()), Counter()
    for item in items:
        file, name = item.nodeid.removeprefix("tests/").partition("::")[0], item.originalname
        period = sampled.get(file, {}).get(name, 1)
        if not period or seen[file, name] % period:
            item.add_marker(pytest.mark.skip(reason="needs --thorough"))
        seen[file, name] += 1


def pytest_configure():
    gc.set_threshold(50_000)  # the default, 700, has the collector search the same young objects again and again


def pytest_collection_finish():
    gc.freeze()  # or every full collection would search torch and thousands of tests


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports what is left as leaks


def _skipped_if_optional(report, call, path):
    fault = call.excinfo and call.excinfo.value
    while fault and not isinstance(fault, ModuleNotFoundError):
        fault = fault.__cause__ or fault.__context__
    if report.failed and fault and fault.name in OPTIONAL:
        report.outcome, report.longrepr = "skipped", (str(path), 0, f"needs {fault.name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skipped_if_optional(report, report.call, collector.path) if report.failed else report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skipped_if_optional((yield), call, item.path)


@pytest.fixture(scope="session")
def thorough(request):
    return request.config.getoption("thorough")


@pytest.fixture(autouse=True)
def quick_builds(request, monkeypatch):
    quick = not request.node.nodeid.removeprefix("tests/").startswith(OPTIMIZED)
    if quick:
        from native import quick_function_of

        monkeypatch.setattr("brainc.runtime.native.steps.function_of", quick_function_of)
    return quick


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
    base = tmp_path_factory.getbasetemp()
    run = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base  # the folder that holds all workers' own
    folders = {name: run / f"shared-{name}" for name in ("grammars", "optimized", "quick")}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    return folders


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch, shared_caches, quick_builds):
    """Empty for each test, but for the grammars and machine code, which every child process would make again."""
    folder = tmp_path.with_name(f"{tmp_path.name}-cache")
    folder.mkdir()
    with suppress(OSError):  # on Windows, links need a privilege
        (folder / "grammars").symlink_to(shared_caches["grammars"])
        (folder / "native").symlink_to(shared_caches["quick" if quick_builds else "optimized"])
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
