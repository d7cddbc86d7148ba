"""The way in: a network's text, or a config that holds some, to typed networks."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, Span
from brainc.dsl.diagnostics.source import Place, Source, read_text
from brainc.dsl.evaluate.assembly import assemble
from brainc.dsl.evaluate.base import Loader, no_loader
from brainc.dsl.evaluate.building import build, without_collection
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.network.findings import Entry, Findings
from brainc.dsl.network.graph import Network
from brainc.dsl.syntax.parser import parse
from brainc.dsl.syntax.tree import Binding

if TYPE_CHECKING:
    from brainc.dsl.config.config import Builders, Config

TEXT = "<text>"  # the name of a text that is in no file

_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#.*|//.*|/\*(?s:.*?)(?:\*/|\Z)""")
_OUTER_FORMAT = re.compile(
    r"""\b(BrainScript|Experimental|NDL|Simple)NetworkBuilder\b[ \t]*([=\[{(]|$)|^[ \t]*(include|configFile)[ \t]*=""",
    re.IGNORECASE | re.MULTILINE,
)
# These could be a network's members too, but then it would have inputs.
_COMMANDS = re.compile(r"""\b(command|action)[ \t]*=([ \t]*")?[\w$:. \t-]++"?([\n;,\]}]|\Z)""", re.IGNORECASE)
_INPUTS = re.compile(r"Input\s*[({]")
_ALL_BRAINSCRIPT = re.compile(r"\bnew\s+TrainAction\b")
# The least config for a file of NDL or MEL that is given by itself.
_AROUND = {
    ".ndl": 'NDLNetworkBuilder=[networkDescription="{}"]',
    ".mel": 'command=edit; edit=[action=edit; editPath="{}"]',
}


def read_network(path: str | os.PathLike[str]) -> Network:
    """The network of a file; of a config, that of its first command which has one."""
    return _first(read_networks(path, first_only=True))


def parse_network(text: str, file: str = TEXT, loader: Loader = no_loader) -> Network:
    """As `read_network`, for a text. Raises `Error` with every fault that it finds."""
    return _first(parse_networks(text, file, loader))


def parse_networks(
    text: str,
    file: str = TEXT,
    loader: Loader = no_loader,
    arguments: Sequence[str] = (),
    builders: Builders | None = None,
) -> Findings:
    """Up to the first network of a text."""
    return _findings(Source(file, text), arguments, loader, builders, first_only=True)


def read_networks(
    path: str | os.PathLike[str] | None,
    arguments: Sequence[str] = (),
    *,
    first_only: bool = False,
    loader: Loader = no_loader,
    builders: Builders | None = None,
) -> Findings:
    """All networks of a file. `arguments` are `name=value`s; with no `path`, one is `configFile=`."""
    return _findings(_source(path), arguments, loader, builders, first_only=first_only)


def read_config(
    path: str | os.PathLike[str] | None,
    arguments: Sequence[str] = (),
    loader: Loader = no_loader,
    builders: Builders | None = None,
) -> Config:
    """A config of either form, with none of its values read or checked yet."""
    source = _source(path)
    return _config(source, arguments, loader, builders) or _outer(source, arguments, loader, builders)


def _source(path: str | os.PathLike[str] | None) -> Source | None:
    return None if path is None else Source(os.fspath(path), read_text(os.fspath(path), limits.SOURCE_CHARACTERS))


def _first(findings: Findings) -> Network:
    return replace(findings.require_first(), warnings=list(findings.warnings))


def _findings(
    source: Source | None, arguments: Sequence[str], loader: Loader, builders: Builders | None, *, first_only: bool
) -> Findings:
    with without_collection():
        config = _config(source, arguments, loader, builders)
        if config is None:
            assert source
            evaluator = Evaluator(Place(source, 0, 1), loader=loader)
            network = build(evaluator, partial(assemble, evaluator, _members(source, arguments)), Span(source.file))
            return Findings([Entry("", (), network)], network.warnings)
        from brainc.dsl.config.survey import survey

        return survey(config, first_only=first_only)


def _members(source: Source, arguments: Sequence[str]) -> tuple[Binding, ...]:
    if not arguments:
        return parse(source)
    from brainc.dsl.config.overrides import with_overrides

    return with_overrides(source, arguments)


def _config(
    source: Source | None, arguments: Sequence[str], loader: Loader, builders: Builders | None
) -> Config | None:
    """None for a bare network. The content decides; a file's name counts only where that leaves it open."""
    if source is None:
        return _outer(source, arguments, loader, builders)
    if builders and (around := _AROUND.get(os.path.splitext(source.file)[1].lower())):
        return _outer(None, [around.format(source.file), *arguments], loader, builders)
    text = _COMMENT.sub(lambda match: match[1] or "", source.text)
    everything = "\n".join([text, *arguments])
    if _OUTER_FORMAT.search(re.sub(r""""[^"\n]*"|'[^'\n]*'""", '""', everything)):
        return _outer(source, arguments, loader, builders)
    if _ALL_BRAINSCRIPT.search(text):
        from brainc.dsl.config.script import ScriptConfig

        return ScriptConfig(source, arguments, loader)
    if _INPUTS.search(text):
        return None
    if _COMMANDS.search(text) or (arguments and not source.file.lower().endswith((".bs", TEXT))):
        return _outer(source, arguments, loader, builders)
    if source.file.lower().endswith((".cntk", ".config")):
        try:
            parse(source)
        except Error:
            return _outer(source, arguments, loader, builders)
    return None


def _outer(source: Source | None, arguments: Sequence[str], loader: Loader, builders: Builders | None) -> Config:
    from brainc.dsl.config.outer import OuterConfig  # a bare network is checked sooner without the tables of keys

    return OuterConfig(source, arguments, loader, builders)
