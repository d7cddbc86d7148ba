"""Arguments `name=value` that set the top-level members of a BrainScript text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from brainc.dsl.config.files import split_arguments
from brainc.dsl.diagnostics.errors import Error, error, suggest
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.parser import parse
from brainc.dsl.syntax.tokens import Tokens


def override(argument: Place) -> tuple[syntax.Binding, ...]:
    """What is not BrainScript, such as most paths, is a string."""
    try:
        return parse(*argument)
    except Error:
        name, _, text = argument.text.partition("=")
        if not name.isidentifier() or not text or name.lower() == "configfile":
            raise
        return (syntax.Binding(name, syntax.Literal(text, argument), argument),)


def names_read(source: Source) -> set[str]:
    """And perhaps some more: every word of the text that does not stand before `=`."""
    tokens = [token.value for token in Tokens().of(Place(source, 0, len(source.text)))]
    return {name for name, after in pairwise([*tokens, ""]) if after != "="}


def with_overrides(source: Source, arguments: Sequence[str]) -> tuple[syntax.Binding, ...]:
    """A network's members. An argument replaces one, or defines a name that the text reads."""
    members = parse(source)
    written = {member.name: member for member in members}
    known, given = written.keys() | names_read(source), {}
    for argument in split_arguments(arguments):
        for member in override(argument):
            if member.name not in known:
                message = f"the network neither defines nor reads `{member.name}`"
                raise error(message, member.place.span, help=suggest(member.name, filter(str.isidentifier, known)))
            is_word = isinstance(member.value, syntax.Name)
            if is_word and _is_string(written.get(member.name)):  # the shell has taken its quotes
                member = member._replace(value=syntax.Literal(member.value.place.text, member.value.place))
            given[member.name] = member
    added = (member for name, member in given.items() if name not in written)
    return (*added, *(given.get(member.name, member) for member in members))


def _is_string(member: syntax.Binding | None) -> bool:
    return member is not None and isinstance(member.value, syntax.Literal) and isinstance(member.value.value, str)
