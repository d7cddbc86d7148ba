"""The typed graph that a network's text becomes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from brainc.dsl.diagnostics.errors import Diagnostic, Span, error, suggest
from brainc.dsl.diagnostics.source import Call, Site
from brainc.dsl.network.types import Type

if TYPE_CHECKING:
    from brainc.dsl.ops.base import Op

GROUPS = ("feature", "label", "criterion", "evaluation", "output")
UNTYPED = Type(())  # no node has this type once inference has ended


class Node:
    __slots__ = ("attrs", "inputs", "name", "op", "options", "site", "symbol", "tag", "top_level", "type")

    def __init__(self, name: str, op: Op, options: dict[str, Any], site: Site) -> None:
        self.name = name
        self.op = op
        self.inputs: list[Node] = []
        self.options = options  # as the user gave them; the type rule reads these
        self.attrs: dict[str, Any] = {}  # what they come to for the inputs' types; the type rule writes these
        self.type = UNTYPED
        self.site = site
        self.tag = ""
        self.symbol = ""  # the operator that made it, if one did
        self.top_level = False  # whether its name is a member of the network's record

    @property
    def span(self) -> Span:
        """The innermost place in the user's files that made this node."""
        return self.site.span

    @property
    def calls(self) -> list[Call]:
        """The calls that made this node, innermost first."""
        return list(self.site.call or ())

    @property
    def title(self) -> str:
        """The operator or function that the user wrote to make this node."""
        return self.site.entry.function if self.site.entry else self.symbol or self.op.name

    def describe(self, depth: int = 2) -> str:
        """A short way to refer to this node in the user's own names, such as `x` or `keep > 0`."""
        if self.options.get("literal"):
            return f"{self.options['value']:g}"
        if self.top_level or not self.inputs:
            return self.name
        if depth == 0 or len(self.inputs) > 3:
            return f"{self.op.name}(...)"
        operands = [x.describe(depth - 1) for x in self.inputs]
        if len(operands) != 2 or self.symbol in ("", "/", "!"):
            return f"{self.op.name}({', '.join(operands)})"
        wrapped = (f"({text})" if " " in text and text[-1] != ")" else text for text in operands)
        return f" {self.symbol} ".join(wrapped)

    def __repr__(self) -> str:
        return f"<{self.name} = {self.op.name}>"


@dataclass(eq=False, repr=False)
class Network:
    nodes: list[Node]  # inputs before their users, except for the input of a delay in a cycle
    by_name: dict[str, Node]
    groups: dict[str, list[Node]]  # for each of GROUPS
    aliases: dict[str, Node]  # top-level names whose node took another name
    warnings: list[Diagnostic]
    precision: str = "float"  # of the saved model that it was read from

    @property
    def learnable_count(self) -> int:
        """In a network with a criterion, a parameter that nothing reads can learn nothing, and CNTK leaves it out."""
        used = {x for node in self.nodes for x in node.inputs} if self.groups["criterion"] else self.nodes
        return sum(node.type.size for node in used if node.attrs.get("learningRateMultiplier"))

    def named(self, *operations: str) -> dict[str, Node]:
        """The nodes of these operations, under each of their names."""
        return {name: node for name, node in (self.by_name | self.aliases).items() if node.op.name in operations}

    def find(self, name: str) -> Node:
        node = self.by_name.get(name) or self.aliases.get(name)
        if node is None:
            raise error(f"the network has no node `{name}`", help=suggest(name, [*self.by_name, *self.aliases]))
        return node
