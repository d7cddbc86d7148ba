"""The way in: a network's text, or a config that holds some, to typed networks."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.dsl.diagnostics.source import Place, Source, read_text
from brainc.dsl.evaluate.assembly import assemble
from brainc.dsl.evaluate.base import Loader, no_loader
from brainc.dsl.evaluate.building import build, without_collection
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.network.findings import Entry, Findings
from brainc.dsl.network.graph import Network
from brainc.dsl.syntax.parser import parse

if TYPE_CHECKING:
    from brainc.dsl.config.config import Config

_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#.*|//.*|/\*(?s:.*?)(?:\*/|\Z)""")
_OUTER_FORMAT = re.compile(
    r"""\b(BrainScript|Experimental|NDL|Simple)NetworkBuilder\b[ \t]*([=\[{(]|$)|^[ \t]*(include|configFile)[ \t]*=""",
    re.IGNORECASE | re.MULTILINE,
)
# These could be a network's members too, but then it would have inputs.
_COMMANDS = re.compile(r"""\b(command|action)[ \t]*=([ \t]*")?[\w$:. \t-]++"?([\n;,\]}]|\Z)""", re.IGNORECASE)
_INPUTS = re.compile(r"Input\s*[({]")
_ALL_BRAINSCRIPT = re.compile(r"\bnew\s+TrainAction\b")


def read_network(path: str | os.PathLike[str]) -> Network:
    """The network of a file; of a config, that of its first command which has one."""
    return _first(read_networks(path, first_only=True))


def parse_network(text: str, file: str = "<text>", loader: Loader = no_loader) -> Network:
    """As `read_network`, for a text. Raises `Error` with every fault that it finds."""
    return _first(parse_networks(text, file, loader))


def parse_networks(text: str, file: str = "<text>", loader: Loader = no_loader) -> Findings:
    """Up to the first network of a text."""
    return _findings(Source(file, text), (), loader, first_only=True)


def read_networks(
    path: str | os.PathLike[str] | None,
    arguments: Sequence[str] = (),
    *,
    first_only: bool = False,
    loader: Loader = no_loader,
) -> Findings:
    """All networks of a file. `arguments` are a config's `name=value`s; with no `path`, one is `configFile=`."""
    return _findings(_source(path), arguments, loader, first_only=first_only)


def read_config(
    path: str | os.PathLike[str] | None, arguments: Sequence[str] = (), loader: Loader = no_loader
) -> Config:
    """A config of either form, with none of its values read or checked yet."""
    source = _source(path)
    return _config(source, arguments, loader) or _outer(source, arguments, loader)


def _source(path: str | os.PathLike[str] | None) -> Source | None:
    return None if path is None else Source(os.fspath(path), read_text(os.fspath(path), limits.SOURCE_CHARACTERS))


def _first(findings: Findings) -> Network:
    return replace(findings.require_first(), warnings=list(findings.warnings))


def _findings(source: Source | None, arguments: Sequence[str], loader: Loader, *, first_only: bool) -> Findings:
    with without_collection():
        config = _config(source, arguments, loader)
        if config is None:
            assert source
            if arguments:
                help = (
                    "only a config has keys to set; to use `$name$`, put the network in a `BrainScriptNetworkBuilder`"
                )
                raise error(f"`{arguments[0]}` cannot be applied to a bare network", Span(source.file), help=help)
            evaluator = Evaluator(Place(source, 0, 1), loader=loader)
            network = build(evaluator, partial(assemble, evaluator, parse(source)), Span(source.file))
            return Findings([Entry("", (), network)], network.warnings)
        from brainc.dsl.config.survey import survey

        return survey(config, first_only=first_only)


def _config(source: Source | None, arguments: Sequence[str], loader: Loader) -> Config | None:
    """None for a bare network. The content decides; a file's name only says how to word a syntax error."""
    if source is None:
        return _outer(source, arguments, loader)
    text = _COMMENT.sub(lambda match: match[1] or "", source.text)
    everything = "\n".join([text, *arguments])
    if _OUTER_FORMAT.search(re.sub(r""""[^"\n]*"|'[^'\n]*'""", '""', everything)):
        return _outer(source, arguments, loader)
    if _ALL_BRAINSCRIPT.search(text):
        from brainc.dsl.config.script import ScriptConfig

        return ScriptConfig(source, arguments, loader)
    if _INPUTS.search(text):
        return None
    if arguments or _COMMANDS.search(text):
        return _outer(source, arguments, loader)
    if source.file.lower().endswith((".cntk", ".config")):
        try:
            parse(source)
        except Error:
            return _outer(source, arguments, loader)
    return None


def _outer(source: Source | None, arguments: Sequence[str], loader: Loader) -> Config:
    from brainc.dsl.config.outer import OuterConfig  # a bare network is checked sooner without the tables of keys

    return OuterConfig(source, arguments, loader)
