"""Machine code is built once."""

from functools import lru_cache
from unittest import mock

import pytest
import torch
from native import launches, native

from brainc.runtime.native import cache, steps

X = torch.arange(6.0).view(2, 3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def builds_of_a_new_process():
    with (
        mock.patch.object(steps, "function_of", lru_cache(cache.function_of.__wrapped__)),
        mock.patch.object(cache, "object_code", wraps=cache.object_code) as build,
    ):
        assert torch.equal(native("x = Input {3}; y = 3 .* x")(x=X)["y"], 3 * X)
    return build.call_count


def test_kernels_that_differ_only_in_names_are_one_function(monkeypatch):
    monkeypatch.delenv("BRAINC_CHECK_BOUNDS")
    with launches() as launched:
        native("x = Input {3}; y = 3 .* x")(x=X)
        native("# another\nwords = Input {3}\nthrice = 3 .* words", outputs="thrice")(words=X)
    first, second = launched
    assert first.kernel.name != second.kernel.name and first.run is second.run


def test_a_second_process_builds_nothing(folder):
    assert [builds_of_a_new_process() for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:200], lambda x: x[:150] + bytes([x[150] ^ 1]) + x[151:]]
)
def test_a_damaged_entry_is_built_again(folder, damage):
    builds_of_a_new_process()
    [entry] = (folder / "native").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [builds_of_a_new_process() for _ in range(2)] == [1, 0]


def test_a_folder_that_cannot_be_written_does_no_harm(folder):
    folder.write_text("a file, which stops even the superuser")
    assert [builds_of_a_new_process() for _ in range(2)] == [1, 1]
