"""Kernels as functions to call. Their machine code is built once for each machine, and kept on disk."""

from __future__ import annotations

import ctypes
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import llvmlite
import torch

from brainc.dsl.diagnostics.errors import Error
from brainc.formats.atomic import write_atomically
from brainc.kernels.cpu.llvm.build import define_symbol, entry_point, object_code
from brainc.kernels.cpu.llvm.team import PARALLEL_FOR
from brainc.kernels.cpu.machine import host
from brainc.kernels.kernel import cache_folder

_TORCH_LIBRARIES = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}


@cache
def _lend_threads() -> None:
    """Kernels run on torch's own pool, so they follow `torch.set_num_threads` and never compete with library calls."""
    path = Path(torch.__file__).parent / "lib" / _TORCH_LIBRARIES.get(sys.platform, "libtorch_cpu.so")
    library = ctypes.CDLL(str(path) if path.exists() else path.name)  # a distribution may keep it with its others
    define_symbol(PARALLEL_FOR, ctypes.cast(library[PARALLEL_FOR], ctypes.c_void_p).value or 0)


@lru_cache(maxsize=2048)
def function_of(text: str) -> Callable[[bytes], None]:
    """Of a module of LLVM IR. An entry that is damaged is built again, and one that cannot be written is not kept."""
    key = hashlib.sha256(f"{llvmlite.__version__} {host()}\n{text}".encode())
    path = cache_folder() / "native" / f"{key.hexdigest()[:40]}.bin"
    code = _stored(path)
    if code is None:
        code = object_code(text, host())
        with suppress(Error):
            write_atomically(path, hashlib.sha256(code).digest() + code)
    _lend_threads()
    return entry_point(code)


def _stored(path: Path) -> bytes | None:
    """An entry is its code's SHA-256 digest, and then the code."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    digest, code = entry[:32], entry[32:]
    return code if hashlib.sha256(code).digest() == digest else None
