"""Makes a node from Python values, as `new ComputationNode {...}` makes one from a record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.export.rebuilding import as_in_script
from brainc.dsl.network.graph import Node
from brainc.dsl.ops import OPS
from brainc.dsl.ops.base import Fault


def make_node(operation: str, name: str, inputs: Sequence[Node], site: Site, **options: Any) -> Node:
    """`options` are some of the operation's fields. Raises `kinds.Unsuitable` for one that is not of its kind."""
    node = unlinked_node(operation, name, site, **options)
    link(node, inputs)
    return node


def unlinked_node(operation: str, name: str, site: Site, **options: Any) -> Node:
    """A node whose inputs are not made yet. It is not complete until `link` gives it those."""
    op = OPS[operation]
    given = {key: op.fields[key].kind(as_in_script(value)) for key, value in options.items()}
    node = Node(name, op, {key: field.default for key, field in op.fields.items()} | given, site)
    node.top_level = name.isidentifier()
    return node


def link(node: Node, inputs: Sequence[Node]) -> None:
    node.inputs = list(inputs)
    try:
        node.op.prepare(node)
    except Fault as fault:
        raise Error(fault.diagnostic(node, [])) from None
