"""A Python function, written line by line."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class FunctionSource:
    """A function's lines, under construction, and the constants that they name."""

    def __init__(self, parameters: str, constants: Mapping[str, Any]) -> None:
        self._lines, self._constants = [f"def run({parameters}):"], dict(constants)
        self._names: dict[tuple[str, Hashable], str] = {}
        self._depth = 1

    def add(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head}:")
        self._depth += 1
        yield
        self._depth -= 1

    def name(self, kind: str, owner: Hashable) -> str:
        """A variable, which is the same each time for one kind and owner."""
        return self._names.setdefault((kind, owner), f"{kind}{len(self._names)}")

    def constant(self, kind: str, value: object) -> str:
        name = f"{kind}_{len(self._constants)}"
        self._constants[name] = value
        return name

    def function(self) -> Callable[..., Any]:
        namespace = dict(self._constants)
        exec(compile("\n".join(self._lines), "<brainc plan>", "exec"), namespace)
        return namespace.pop("run")
