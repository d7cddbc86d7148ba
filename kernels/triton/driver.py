"""Triton reaches a GPU through modules in C, which it builds on the machine when they are first needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from subprocess import CalledProcessError

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error

_HELP = "install gcc or clang and Python's headers, as with `apt-get install gcc python3-dev`; CC can name a compiler"


@contextmanager
def needing_a_compiler() -> Iterator[None]:
    """Around what may build such a module."""
    try:
        yield
    except CalledProcessError as fault:
        raise error(f"Triton cannot build its launcher, because `{fault.cmd[0]}` has failed", help=_HELP) from None
    except FileNotFoundError as fault:
        raise error(f"Triton cannot build its launcher, because `{fault.filename}` is missing", help=_HELP) from None
    except RuntimeError as fault:
        if "C compiler" not in str(fault):
            raise
        raise error("Triton needs a C compiler to run kernels on a GPU, and there is none", help=_HELP) from None


@cache
def launch_obstacle() -> Diagnostic | None:
    """Why Triton cannot launch kernels on this machine's GPU, if it cannot."""
    from triton.runtime import driver

    try:
        with needing_a_compiler():
            driver.active.get_current_target()
    except Error as fault:
        return fault.diagnostics[0]
    return None
