"""What a pickled or exported module holds of its network: the graph in brainc's model format, and other plain data.

The tensors are not here, since torch pickles them as those of any module. What any release wrote must load for ever.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import Span, error
from brainc.dsl.diagnostics.source import Call, Place, Site, Source
from brainc.dsl.network.graph import Node
from brainc.dsl.ops.base import is_parameter
from brainc.formats.models import own
from brainc.lowering.ir.graph import PRECISIONS
from brainc.lowering.rules.sources import is_constant

KEY = "_brainc_saved"  # in the state of a module
VERSION = 1


def encode(selection: Selection, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` must be plain data, and come back from `decode` as they are."""
    network = selection.network
    precision = next(name for name, dtype in PRECISIONS.items() if dtype is selection.precision)
    sizes = {node.name: node.type.size for node in network.nodes if is_parameter(node) and not is_constant(node)}
    # A type rule may read a single number, such as a count of samples.
    numbers = {
        n.name: float(n.attrs["values"][0]) for n in network.nodes if sizes.get(n.name) == 1 and "values" in n.attrs
    }
    return {
        "version": VERSION,
        "format": own.FORMAT,
        "graph": own.encode_graph(network, sizes, precision),
        "sizes": sizes,
        "numbers": numbers,
        "initial": {n.name: n.attrs for n in network.nodes if n.name in sizes and "values" not in n.attrs},
        "origins": {node.name: _origin(node) for node in network.nodes},
        "outputs": {name: node.name for name, node in selection.outputs.items()},
        "settings": settings,
    }


def _origin(node: Node) -> tuple[Any, ...]:
    span = node.span
    return (span.file, span.line, span.column, span.width, span.text), node.title, node.symbol, node.top_level


def to_json(saved: dict[str, Any]) -> str:
    """Without the initial values' seeds, and with each line of the source only once."""
    lines: dict[str, int] = {}
    origins = {
        name: [[*span[:-1], lines.setdefault(span[-1], len(lines))], *others]
        for name, (span, *others) in saved["origins"].items()
    }
    return json.dumps(saved | {"initial": {}, "origins": origins, "lines": list(lines)}, separators=(",", ":"))


def from_json(text: str) -> dict[str, Any]:
    saved: dict[str, Any] = json.loads(text)
    for span, *_ in saved["origins"].values():
        span[-1] = saved["lines"][span[-1]]
    return saved


def decode(saved: dict[str, Any]) -> tuple[Selection, dict[str, Any]]:
    if saved["version"] > VERSION or saved["format"] > own.FORMAT:
        raise error("the module was pickled by a newer brainc", help="upgrade")
    values = {name: np.broadcast_to(saved["numbers"].get(name, np.nan), size) for name, size in saved["sizes"].items()}
    network = own.decode_graph("in the pickle", saved["graph"], values)
    for node in network.nodes:
        span, title, node.symbol, node.top_level = saved["origins"][node.name]
        place_node(node, Span(*span), title)
        node.attrs = saved.get("initial", {}).get(node.name, node.attrs)  # for `reset_parameters`
    outputs = {name: network.by_name[node] for name, node in saved["outputs"].items()}
    return Selection(network, outputs, PRECISIONS[network.precision]), saved["settings"]


class _Excerpt(Source):
    """A file of which only one span is remembered."""

    def __init__(self, span: Span, *, library: bool) -> None:
        super().__init__(span.file, "", library=library)
        self._span = span

    def span(self, start: int, end: int) -> Span:
        return self._span


def place_node(node: Node, span: Span, title: str) -> None:
    """Makes errors about the node point at `span`, where the user called the function `title`."""
    call = Call(title, Place(_Excerpt(span, library=False), 0, 0), None)
    node.site = Site(Place(_Excerpt(span, library=True), 0, 0), call)
