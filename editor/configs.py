"""Finds the BrainScript in a config, and the config's variables, even while a network's brackets do not pair up."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from brainc.dsl.config.blocks import Members
from brainc.dsl.config.files import join
from brainc.dsl.config.settings import top_level
from brainc.dsl.config.variables import Variables, uses
from brainc.dsl.diagnostics.errors import Error, Span
from brainc.dsl.diagnostics.includes import find_file
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax.grammars import CLOSER_OF, OPENER_OF
from brainc.editor.lexing import scan
from brainc.editor.recovery import indentation

_BUILDER = re.compile(r"^[^#\n]*?\b(?:BrainScript|Experimental)NetworkBuilder[ \t]*=?[ \t]*(?=[\[{(])", re.I | re.M)
_INCLUDE = re.compile(r'[ \t]*include[ \t]*=[ \t]*"?([^"#]+)', re.IGNORECASE)
_SCRIPT = re.compile(r"\bnew\s+TrainAction\b|Input\s*[({]")


def stand_ins(config: str) -> dict[str, str]:
    """CNTK's scripts pass these variables on the command line, so many configs use them and give them no value."""
    return dict.fromkeys(("rundir", "datadir", "configdir", "outputdir"), os.path.dirname(config)) | {
        "deviceid": "auto"
    }


def embedding_of(source: Source) -> Embedding | None:
    """None if the whole text is BrainScript."""
    if _BUILDER.search(source.text):
        return Embedding(source)
    named_so = source.file.lower().endswith((".cntk", ".config"))
    return Embedding(source) if named_so and not _SCRIPT.search(source.text) else None


class Embedding:
    """The networks that stand in one config, and the variables that they may use."""

    def __init__(self, source: Source) -> None:
        self._source = source
        top = _top_level(source)
        self.networks: list[Place] = []  # each with its brackets
        for match in _BUILDER.finditer(source.text):
            if not self.networks or match.end() >= self.networks[-1].end:
                rest = Place(source, match.end(), len(source.text))
                self.networks.append(_bracketed(rest) if top else _indented(rest))
        top = top or _top_level(self._without_networks())
        self._keys = top[0] if top else Members({})
        self._variables = top[1] if top else None
        precision = self._keys.settings.get("precision")
        self.names: dict[str, float | bool | str] = {"deviceId": -1.0, "traceLevel": 0.0, "precision": "float"}
        with suppress(Error):
            self.names |= {"precision": precision.text} if precision else {}

    def value_of(self, text: Place) -> str | None:
        """A text with its variables substituted, if they are all defined."""
        with suppress(Error):
            return self._variables.substitute(text).text if self._variables else None
        values = stand_ins(self._source.file)
        assumed = re.sub(r"\$(\w+)\$", lambda use: values.get(use[1].lower(), use[0]), text.text)
        return None if "$" in assumed else assumed

    def variable_at(self, offset: int) -> tuple[Place, Span] | None:
        """A `$name$`, and where its key is."""
        for name, use in uses(Place(self._source, 0, len(self._source.text))):
            if use.start <= offset < use.end and name.lower() in self._keys.settings:
                return use, self._keys.settings[name.lower()].key_span
        return None

    def included_file(self, offset: int) -> Span | None:
        """The file that an `include = FILE` at an offset names."""
        line = _INCLUDE.match(Place(self._source, offset, offset).span.text)
        path = line and find_file(line[1].strip(), [self._source.file])
        return Span(path) if path else None

    def _without_networks(self) -> Source:
        """All else keeps its place."""
        text = self._source.text
        for network in self.networks:
            blank = re.sub(r"[^\n]", " ", network.text)
            text = text[: network.start] + "0" + blank[1:] + text[network.end :]
        return Source(self._source.file, text)


def _top_level(source: Source) -> tuple[Members, Variables] | None:
    with suppress(Error):
        return top_level(join(source, ())[0])
    return None


def _bracketed(rest: Place) -> Place:
    depth = 0
    for token in scan(rest):
        if token.type in CLOSER_OF:
            depth += 1
        elif token.type in OPENER_OF:
            depth -= 1
        if depth == 0:
            return rest._replace(end=token.place.end)
    return rest


def _indented(rest: Place) -> Place:
    """Up to the first line that is indented no further than the block's own, with the brackets that start it."""
    own = indentation(rest)[0]
    lines = re.compile(r"\n[ \t]*(?=[^\s#])([)\]}]*)").finditer(rest.source.text, rest.start)
    for count, line in enumerate(lines):
        if indentation(Place(rest.source, line.start(1), line.end(1)))[0] <= own:
            return rest._replace(end=line.end() if line[1] else line.start()) if count else _bracketed(rest)
    return _bracketed(rest)
