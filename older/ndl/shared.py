"""The macros, the count of seeds and the warnings of one command."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label
from brainc.older.ndl import syntax
from brainc.older.ndl.functions import functions


@dataclass
class Shared:
    """What all the NDL of one command has in common."""

    seed: int  # of the next random parameter
    seed_offset: int = 0
    macros: dict[str, syntax.Macro] = field(default_factory=dict)
    warnings: dict[object, Diagnostic] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def define(self, macros: Iterable[syntax.Macro]) -> None:
        for macro in macros:
            first = self.macros.setdefault(macro.name.key, macro)
            if first is not macro:
                labels = (Label(first.name.place.span, "first defined here"),)
                raise Error(
                    Diagnostic(f"the macro {macro.name.quoted} is defined twice", macro.name.place.span, labels)
                )

    def warn(self, diagnostic: Diagnostic) -> None:
        self.warnings.setdefault((diagnostic.message, diagnostic.span), replace(diagnostic, severity="warning"))

    def least_nodes(self, written: syntax.Expression, depth: int = 0) -> int:
        """What a call makes. NDL has no conditions, so this is known before the slow work of making them."""
        if not isinstance(written, syntax.Call) or depth == limits.NDL_DEPTH:
            return 0
        key, nested = written.function.key, sum(self.least_nodes(x, depth + 1) for x in written.arguments)
        if key not in self.macros:
            return nested + (key in functions())
        if key not in self._sizes:
            self._sizes[key] = 0  # for a macro that calls itself
            body = (x if isinstance(x, syntax.Call) else x.value for x in self.macros[key].body)
            self._sizes[key] = sum(self.least_nodes(x, depth + 1) for x in body)
        return nested + self._sizes[key]
