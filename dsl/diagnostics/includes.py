"""Finding the file that a text names, and showing the includes through which it was reached."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from functools import lru_cache

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, abbreviated, error
from brainc.dsl.diagnostics.source import Place

_LABELS = 5


def find_file(name: str, beside: Sequence[str], directory: str = "") -> str | None:
    """The regular file that `name` means: from `directory`, else from the folder of one of `beside`, else in it.

    Names written on Windows work anywhere: `\\` separates folders, and case is ignored if nothing matches exactly.
    """
    paths = _candidates(name, beside, directory)
    return next(filter(os.path.isfile, itertools.chain(paths, map(in_any_case, paths))), None)


def _candidates(name: str, beside: Sequence[str], directory: str) -> list[str]:
    name = name.replace("\\", "/")
    folders = dict.fromkeys(map(os.path.dirname, beside))
    nearby = (os.path.join(folder, tail) for tail in (name, os.path.basename(name)) for folder in folders)
    return list(dict.fromkeys([os.path.join(directory, name), *nearby]))


def in_any_case(path: str) -> str:
    """`path` as it is spelt on the disk, or "" unless exactly one spelling is there."""
    found = "/" if path.startswith("/") else ""
    for part in filter(None, path.split("/")):
        if not os.path.exists(os.path.join(found, part)):
            try:
                folder = os.path.abspath(found)
                (part,) = _spellings(folder, os.stat(folder).st_mtime_ns).get(part.casefold(), [])
            except (OSError, ValueError):
                return ""
        found = os.path.join(found, part)
    return found


@lru_cache(maxsize=4096)
def _spellings(folder: str, changed: int) -> dict[str, list[str]]:
    """A list of images may name a million files of one folder. `changed` keeps an old listing from being used."""
    found: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        found.setdefault(name.casefold(), []).append(name)
    return found


def not_found(what: str, name: str, beside: Sequence[str], place: Place, help: str, directory: str = "") -> Error:
    """For a name for which `find_file` has nothing."""
    if name and (other := next(filter(os.path.exists, _candidates(name, beside, directory)[:2]), None)):
        kind = "a folder" if os.path.isdir(other) else "a pipe or a device"
        return error(f"cannot read {what} `{name}`: it is {kind}", place.span, help="give the name of an ordinary file")
    return error(f"cannot find {what} `{name}`", place.span, help=help)


def with_chain(message: str, includes: Sequence[Place], name: str) -> Diagnostic:
    """A fault at the last of `includes`, each of which is in the file that the one before names. It names `name`."""
    *outer, last = includes
    labels = tuple(Label(place.span, "reached through this include") for place in outer[::-1][:_LABELS])
    files = [f"`{file}`" for file in (*(place.span.file for place in includes), name)]
    return Diagnostic(message, last.span, labels, ("the chain of includes is " + " -> ".join(abbreviated(files)),))
