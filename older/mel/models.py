"""The models that a script has open, and the nodes that a name or a pattern means."""

from __future__ import annotations

from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Error, error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.network.graph import Node
from brainc.older.ndl.draft import Draft
from brainc.older.ndl.expansion import Expansion
from brainc.older.ndl.functions import constant
from brainc.older.ndl.scopes import Name, as_number, result_of
from brainc.older.ndl.syntax import Word
from brainc.older.nodes import make_node


class Pattern(NamedTuple):
    """A node's name in one model. One `*` in it stands for any text."""

    model: Expansion
    text: str
    word: Word

    @property
    def draft(self) -> Draft:
        return self.model.draft

    @property
    def is_wild(self) -> bool:
        """The simple builder's names have a `*` of their own."""
        return "*" in self.text and not self.draft.find(self.text)

    def matches(self) -> dict[Node, str]:
        """Each node, with the text that the `*` stands for. There is at least one."""
        if not self.is_wild:
            return {self._named(): ""}
        start, _, end = self.text.partition("*")
        self.draft.budget.spend(len(self.draft.nodes) // 10, Site(self.word.place))
        found = {
            node: name[len(start) : len(name) - len(end)]
            for name, node in self.draft.nodes.items()
            if name.startswith(start) and name[len(start) :].endswith(end)
        }
        if not found:
            help = "a pattern has one `*`, and heeds case"
            raise error(f"no node of the model matches {self.word.quoted}", self.word.place.span, help=help)
        self.draft.budget.spend(len(found), Site(self.word.place))
        return found

    def only(self) -> Node:
        first, *others = self.matches()
        if others:
            message = f"one node is needed here, and {self.word.quoted} matches {len(others) + 1}"
            raise error(message, self.word.place.span, help=f"among them are `{first.name}` and `{others[0].name}`")
        return first

    def _named(self) -> Node:
        if node := self.draft.find(self.text):
            return node
        if self.text.lower().partition(".")[0] in self.model.top.variables:  # of the script's own NDL
            value = result_of(Name(Word(self.text, self.word.place), self.model.top), self.draft)
            if isinstance(value, Node) and value not in self.draft.absent:
                return value
            if isinstance(value, Name) and (number := as_number(value.word.text)) is not None:
                site = Site(self.word.place)
                node = make_node("LearnableParameter", self.text, (), site, **constant(number).options)
                self.draft.add(node, site)
                return node
        raise self._missing()

    def _missing(self) -> Error:
        help = self.draft.nodes_within(self.text) or suggest(self.text[:200], self.draft.nodes)
        help = help or "`brainc check MODEL` lists its nodes"
        return error(f"the model has no node {self.word.quoted}", self.word.place.span, help=help)


class Models:
    """By name. The first is the default until another is chosen."""

    def __init__(self) -> None:
        self.default: Expansion | None = None
        self.open: dict[str, Expansion] = {}

    def add(self, name: str, model: Expansion) -> None:
        self.close(name)
        self.open[name.lower()] = model
        self.default = self.default or model

    def close(self, name: str) -> None:
        if self.open.pop(name.lower(), None) is self.default:
            self.default = None

    def named(self, word: Word) -> Expansion:
        if word.key not in self.open:
            help = suggest(word.text[:100], self.open) or f"load one first: `{word.text[:60]} = LoadModel(PATH)`"
            raise error(f"there is no model {word.quoted}", word.place.span, help=help)
        model = self.open[word.key]
        model.link()
        return model

    def require_default(self, word: Word) -> Expansion:
        if self.default is None:
            help = "load one first, as in `m = LoadModel(PATH)`, or choose one with `SetDefaultModel(m)`"
            raise error(f"there is no default model for {word.quoted}", word.place.span, help=help)
        return self.default

    def pattern(self, word: Word) -> Pattern:
        """A name may start with that of its model, which by itself means all its nodes."""
        first, _, rest = word.text.partition(".")
        model, text = self.open.get(first.lower()), rest or "*"
        if model is None:
            model, text = self.require_default(word), word.text
        model.link()
        return Pattern(model, text, word)


def paired(source: Pattern, target: Pattern) -> list[tuple[Node, str]]:
    """The name in the target's model for each node of the source, as `Copy` and `Rename` form it."""
    if not target.is_wild:
        return [(source.only(), target.text)]
    if source.is_wild:
        return [(node, target.text.replace("*", middle, 1)) for node, middle in source.matches().items()]
    return [(source.only(), node.name) for node in target.matches()]
