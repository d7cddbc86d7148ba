"""Makes a process import brainc from another checkout. Nothing here may import it first."""

from __future__ import annotations

import sys
import tomllib
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path


class _Finder:
    """Finds the packages that a checkout's `pyproject.toml` maps to folders."""

    def __init__(self, root: Path) -> None:
        settings = tomllib.loads((root / "pyproject.toml").read_text())
        self._folders = {name: root / folder for name, folder in settings["tool"]["setuptools"]["package-dir"].items()}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return spec_from_file_location(name, self._folders[name] / "__init__.py") if name in self._folders else None


def import_from(root: Path) -> None:
    assert "brainc" not in sys.modules
    sys.meta_path.insert(0, _Finder(root))
