"""Finding and opening a user's file, with the system's refusals turned into errors."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO

from brainc.dsl.diagnostics.errors import Span, error, suggest
from brainc.dsl.diagnostics.includes import in_any_case

_LISTED_NAMES = 12


class Damaged(Exception):
    """What is wrong with a binary file. The caller knows the file's name, and what was wanted of it."""


def locate(name: str, list_path: str) -> str:
    """A file that a list names. `...` is the list's folder.

    Another relative path starts at the working directory, or else in that folder. As on Windows, a backslash parts
    folders, and case is ignored if nothing matches exactly.
    """
    name, folder = name.replace("\\", "/"), os.path.dirname(list_path) or "."
    paths = [folder + name[3:]] if name.startswith("...") else [name, os.path.join(folder, name)]
    return next(filter(os.path.exists, chain(paths, map(in_any_case, paths))), paths[0])


@contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    """The file's bytes. Pipes are refused, since readers go over a file more than once."""
    try:
        if not stat.S_ISREG(mode := os.stat(path).st_mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise error(f"cannot read {path}: it is {kind}", Span(path), help="give the name of an ordinary file")
        with open(path, "rb") as file:
            yield file
    except FileNotFoundError:
        raise error(f"cannot read {path}: no such file", Span(path), help=_similar_file(path)) from None
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror or cause}", Span(path)) from None


def _similar_file(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        hint = suggest(name, os.listdir(folder or "."))
    except OSError:
        return f"there is no folder {folder}"
    return hint or ("" if os.path.isabs(path) else f"relative paths start from {os.getcwd()}")


def extension(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def listing(names: Iterable[str]) -> str:
    """Names for a message, cut short if there are many."""
    quoted = [f"`{name}`" for name in names]
    rest = len(quoted) - _LISTED_NAMES
    return ", ".join(quoted[:_LISTED_NAMES]) + (f" and {rest} more" if rest > 0 else "") or "nothing"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
