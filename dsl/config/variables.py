"""`$name$`: the text of a top-level key, put in the place of its name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, Span, abbreviated, error, suggest
from brainc.dsl.diagnostics.source import Place, Replacement, Spliced

_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]++)[ \t]*=")
_USE = re.compile(r"""\$([A-Za-z_][^$,/<>?;':"\[\]{}\\|!@#%^&*()+=~`\s]*)\$|\$\$""")
_LABELS = 4

Definition = tuple[Place, Sequence[Place]]  # the key, and the parts of its value


def uses(text: Place) -> Iterator[tuple[str, Place]]:
    for match in _USE.finditer(text.source.text, text.start, text.end):
        if match[1]:
            yield match[1], Place(text.source, *match.span())


class Variables:
    """A config's top-level keys as values for `$name$`. Each is worked out once, on first use."""

    def __init__(self, text: Place, definitions: Mapping[str, Definition]) -> None:
        self._text = text
        self._definitions = definitions
        self._values: dict[str, str] = {}
        self._pending: list[str] = []
        self._characters = 0
        self.used = {name.lower() for name, _ in uses(text)}

    def substitute(self, text: Place) -> Place:
        pieces: list[Place | Replacement] = []
        faults: dict[str, Diagnostic] = {}
        position = text.start
        for name, use in uses(text):
            if name.lower() not in self._definitions:
                if name.lower() not in faults and len(faults) < limits.ERRORS:
                    faults[name.lower()] = self._undefined(name, use)
                continue
            value = self._value(name, use)
            self._characters += len(value)
            if self._characters > limits.SOURCE_CHARACTERS:
                raise error(f"substitutions are over the limit of {limits.SOURCE_CHARACTERS:,} characters", use.span)
            pieces += [Place(text.source, position, use.start), Replacement(value, use)]
            position = use.end
        if faults:
            raise Error(*faults.values())
        return Spliced([*pieces, Place(text.source, position, text.end)]).whole if pieces else text

    def _value(self, name: str, use: Place) -> str:
        key = name.lower()
        if key in self._pending:
            cycle = [f"`{self._definitions[other][0].text}`" for other in self._pending[self._pending.index(key) :]]
            chain = " needs ".join(abbreviated([*cycle, cycle[0]]))
            help = f"names are the same in any case; a value on the command line, `{name}=...`, replaces this one"
            raise error(f"`${name}$` is defined by itself: {chain}", use.span, help=help)
        if len(self._pending) >= limits.VARIABLE_DEPTH:
            raise error(f"variables are nested deeper than the limit of {limits.VARIABLE_DEPTH}", use.span)
        if key not in self._values:
            self._pending.append(key)
            try:
                parts = self._definitions[key][1]
                self._values[key] = " ".join(self.substitute(part).text for part in parts)
            finally:
                self._pending.pop()
        return self._values[key]

    def _undefined(self, name: str, use: Place) -> Diagnostic:
        help = suggest(name, [key.text for key, _ in self._definitions.values()])
        if name.lower() in self._keys_anywhere:
            help = f"only top-level keys are variables: move `{name}` out of its block"
        help = help or f"define it at the top level, or add `{name}=VALUE` to the command line"
        return Diagnostic(f"`${name}$` is used, but `{name}` is not defined", use.span, help=help)

    @cached_property
    def _keys_anywhere(self) -> set[str]:
        return set(_ASSIGNED.findall(self._text.text.lower()))

    def explain(self, diagnostic: Diagnostic) -> Diagnostic:
        """Adds the definitions of the variables on the line that it points at, and of those that they use."""
        labels: dict[str, Label] = {}
        spans: list[Span] = [diagnostic.span] if diagnostic.span else []
        for span in spans:
            first = span.column - 1
            marked = [m for m in _USE.finditer(span.text) if m.end() > first and m.start() < first + span.width]
            for match in marked or _USE.finditer(span.text.partition(" #")[0]):
                key = (match[1] or "").lower()
                if key in self._values and key not in labels and len(labels) < _LABELS:
                    spans.append(self._definitions[key][1][-1].span)
                    labels[key] = Label(spans[-1], f"`{match[0]}` is `{shortened(self._values[key])}`")
        return replace(diagnostic, labels=(*diagnostic.labels, *labels.values()))


def shortened(text: str) -> str:
    text = " ".join(text[:200].split())
    return text if len(text) <= 60 else text[:57] + "..."
