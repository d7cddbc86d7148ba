"""The variables of a script and of each macro call, and what a name stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from brainc.dsl.config.kinds import real
from brainc.dsl.diagnostics.errors import Error, Label, suggest
from brainc.dsl.diagnostics.source import Call, Place, Site
from brainc.dsl.network.graph import Node
from brainc.older.ndl import syntax
from brainc.older.ndl.draft import Draft

as_number = real().convert  # None for a text that is none
_OPERATOR = re.compile(r"[-+*/<>]")
_SUGGESTED_AMONG = 2000  # names; a network of 100,000 nodes can have a fault in each


class Reported(Exception):
    """A variable is used whose own statement has a fault."""


class Name(NamedTuple):
    """A word where it is written. It is looked up only when it is needed, since its node may come later."""

    word: syntax.Word
    scope: Scope

    @property
    def site(self) -> Site:
        return Site(self.word.place, self.scope.call)


class Items(NamedTuple):
    """An array."""

    values: tuple[Value, ...]


class Recipe(NamedTuple):
    """What a call of a function comes to. The options are the operation's."""

    operation: str
    inputs: Sequence[Value] = ()
    options: Mapping[str, Any] = {}


class Made(NamedTuple):
    """A call in a scope, as the node or the macro's scope that it made."""

    name: str  # within the scope
    is_named: bool  # by the user
    value: Node | Scope
    recipe: Recipe | None = None  # of a node


@dataclass(eq=False)
class Scope:
    """A script's top level, or one call of a macro."""

    prefix: str = ""  # of its nodes' names
    call: Call | None = None
    macro: syntax.Macro | None = None
    statements: Sequence[syntax.Assignment | syntax.Call] = ()
    variables: dict[str, Value | None] = field(default_factory=dict)  # in lower case; None after a fault
    words: dict[str, syntax.Word] = field(default_factory=dict)  # where each variable is defined
    made: list[Made] = field(default_factory=list)
    result: Value | None = None
    is_initialised: bool = True  # CNTK passes over the parameters in a macro that is called as an argument
    unnamed: int = 0  # the count of such calls

    def site(self, place: Place) -> Site:
        return Site(place, self.call)


Value = Name | Items | Node | Scope


def resolve(value: Value, draft: Draft) -> Value:
    """What a name stands for. A `Name` comes back only for a number, or for a word that nothing defines."""
    first, member = value, ""  # what is still to be selected from a macro call
    seen: set[tuple[Scope, str]] = set()
    while isinstance(value, Name) or (member and isinstance(value, Scope)):
        if isinstance(value, Scope):
            assert isinstance(first, Name)
            value, member = _member(value, member, first)
            continue
        word, scope = value
        draft.budget.spend(1, value.site)
        head, rest = _split(word.text, scope)
        if head not in scope.variables:
            whole = (draft.find(f"{word.text}.{member}") if member else None) or draft.find(word.text)
            return whole if whole and as_number(word.text) is None else value
        if (scope, word.key) in seen:
            raise Error(value.site.diagnostic(f"{word.quoted} is defined by itself"))
        seen.add((scope, word.key))
        value, member = _defined(scope.variables[head]), ".".join(filter(None, (rest, member)))
    return value  # as in CNTK, what follows the name of a plain node is dropped


def _split(name: str, scope: Scope) -> tuple[str, str]:
    head, _, rest = name.partition(".")
    return (name.lower(), "") if name.lower() in scope.variables else (head.lower(), rest)


def _defined(value: Value | None) -> Value:
    if value is None:
        raise Reported
    return value


def _member(scope: Scope, path: str, asker: Name) -> tuple[Value, str]:
    head, rest = _split(path, scope)
    if head not in scope.variables:
        assert scope.macro
        known, wanted = [word.text for word in scope.words.values()], path.partition(".")[0]
        help = suggest(wanted[:100], known) or f"it has {', '.join(known[:20])}"
        message = f"the macro {scope.macro.name.quoted} has no variable `{wanted[:100]}`"
        raise Error(asker.site.diagnostic(message, help=help))
    return _defined(scope.variables[head]), rest


def result_of(value: Value, draft: Draft) -> Value:
    """As `resolve`, but a macro call stands for its value."""
    found, seen = resolve(value, draft), set[Scope]()
    while isinstance(found, Scope):
        if found in seen:
            assert found.call
            raise Error(Site(found.call.place, found.call.caller).diagnostic("this call's value is the call itself"))
        seen.add(found)
        found = resolve(_defined(found.result), draft)
    return found


def node_of(value: Value, draft: Draft, user: Site) -> Node:
    found = result_of(value, draft)
    if isinstance(found, Node):
        return found
    site = value.site if isinstance(value, Name) else user
    if not isinstance(found, Name):
        raise Error(site.diagnostic("a node is needed here, not an array"))
    if as_number(found.word.text) is None:
        raise undefined(found, draft)
    help = f"`Constant({found.word.text[:30]})` is a node"
    raise Error(site.diagnostic(f"a node is needed here, not the number {found.word.quoted}", help=help))


def undefined(name: Name, draft: Draft) -> Error:
    word, scope = name
    later = next(
        (x.name for x in scope.statements if isinstance(x, syntax.Assignment) and x.name.key == word.key), None
    )
    if later:
        labels = (Label(later.place.span, "it is defined here"),)
        help = "a number must be defined before it is used; only nodes may come later"
        return Error(name.site.diagnostic(f"{word.quoted} is not defined yet", labels, help))
    known = [*(x.text for x in scope.words.values()), *draft.nodes][:_SUGGESTED_AMONG]
    help = syntax.COMMENTS if "#" in word.text else no_operators(word)
    help = help or draft.nodes_within(word.text) or suggest(word.text[:100], known)
    if not help and draft.find(rest := word.text.partition(".")[2]):
        help = f"NDL adds to the default model, and names its nodes without it: write `{rest}`"
    if not help and scope.macro:
        help = "a macro sees its own variables and the network's nodes; pass a number to it as an argument"
    return Error(name.site.diagnostic(f"{word.quoted} is not defined", help=help))


def no_operators(word: syntax.Word) -> str:
    """A help text, if the word looks like arithmetic."""
    has_operator = _OPERATOR.search(word.text)
    return "NDL has no operators: write a number out, or call `Plus`, `Times` and so on" if has_operator else ""


def is_arithmetic(name: Name, draft: Draft) -> bool:
    """Whether a word is variables, nodes and numbers with operators between them, and so no path or other text."""

    def is_known(text: str) -> bool:
        return (
            as_number(text) is not None or _split(text, name.scope)[0] in name.scope.variables or bool(draft.find(text))
        )

    text = name.word.text
    if not _OPERATOR.search(text) or name.word.place.text != text or draft.find(text):  # `W0*x` may be a node
        return False
    operands = [operand for piece in _OPERATOR.split(text) if (operand := piece.strip())]
    return as_number(text) is None and bool(operands) and all(map(is_known, operands))
