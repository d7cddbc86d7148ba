"""Loads pickled modules of version 0, which name inner classes of the first release and hold their fields.

Importing this file gives each of those names that has since gone a stand-in, which only keeps what it is given.
`upgraded` reads the network out of the stand-ins. The names and fields here are that release's, and never change.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from importlib import import_module
from types import ModuleType
from typing import Any

from brainc import _pickling
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import Span
from brainc.dsl.diagnostics.source import Place, Site, Source
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import NamedAxis, Type
from brainc.dsl.ops import OPS
from brainc.lowering.ir.graph import DType

_CLASSES = {
    "_parameters": "Parameters",
    "dsl.diagnostics": "Diagnostic Label Span",
    "dsl.graph": "Network Node",
    "dsl.ops.convolution": "Convolution",
    "dsl.ops.criteria": "Classes ClassificationError CosDistance CosDistanceWithNegativeSamples Criterion Logistic "
    "OverBatch Ranking",
    "dsl.ops.crop": "Crop",
    "dsl.ops.elementwise": "Elementwise Trace",
    "dsl.ops.leaves": "DynamicAxis Input Parameter",
    "dsl.ops.normalization": "BatchNormalization Dropout Statistic",
    "dsl.ops.pooling": "MaxUnpooling OldPooling Pooling ROIPooling",
    "dsl.ops.products": "KhatriRaoProduct Times TransposeTimes",
    "dsl.ops.reductions": "ReduceElements Softmax",
    "dsl.ops.sequences": "Delay GatherPacked PackedIndex ReconcileDynamicAxis ScatterPacked SequenceEnd TimeSlice "
    "Where",
    "dsl.ops.stacks": "OptimizedRNNStack",
    "dsl.ops.views": "Reshape RowStack Slice TransposeDimensions",
    "dsl.ops.windows": "Window",
    "dsl.rebuilding": "_Binary",
    "dsl.source": "Call Place Replacement Site Source Spliced",
    "dsl.types": "Axis Type",
    "lowering.values": "DType",
    "training.selection": "Selection",
}
_MEMBERS = (
    *("_selection", "_backend_options", "_sparse_gradients", "_dropout_rate"),
    *("_inputs", "_has_modes", "_functions", "_stored", "_input_names"),
)


class _StandIn:
    """Pickle gives it an object's fields as attributes. A named tuple's items or an enum's value are in `items`."""

    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> _StandIn:
        made = super().__new__(cls)
        made.items = items
        return made


def _install_stand_ins() -> None:
    for path, classes in _CLASSES.items():
        name = f"brainc.{path}"
        try:
            module = import_module(name)
        except ModuleNotFoundError:
            module = sys.modules[name] = ModuleType(name)
        for old in classes.split():
            vars(module).setdefault(old, _StandIn)


_install_stand_ins()


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A state of version 0, as one of the current version."""
    old = state["_selection"]
    nodes = _nodes(old.network.nodes)
    groups = {group: [nodes[x] for x in listed] for group, listed in old.network.groups.items()}
    aliases = {name: nodes[x] for name, x in old.network.aliases.items()}
    network = Network(list(nodes.values()), {node.name: node for node in nodes.values()}, groups, aliases, [])
    selection = Selection(network, {name: nodes[x] for name, x in old.outputs.items()}, DType(*old.precision.items))
    settings = {
        "backend": state["_backend_options"],
        "sparse_gradients": state["_sparse_gradients"],
        "dropout_rate": state["_dropout_rate"],
    }
    others = {name: x for name, x in state.items() if name not in _MEMBERS}
    return others | {_pickling.KEY: _pickling.encode(selection, settings)}


def _nodes(olds: list[Any]) -> dict[Any, Node]:
    """Today's node for each old one: whole enough to be written in the model format, from which it is read again."""
    nodes, sources = {}, dict[Any, Source]()
    nowhere = Site(Place(Source("", ""), 0, 0))
    for old in olds:
        node = nodes[old] = Node(old.name, OPS.get(old.op.name, old.op), old.options, nowhere)
        node.attrs, node.symbol, node.top_level = old.attrs, old.symbol, old.top_level
        node.type = Type(old.type.shape, old.type.axis and NamedAxis(old.type.axis.name), old.type.sparse)
        place, call = old.site.items
        if call and call.users and place.items[0].library:
            _pickling.place_node(node, _span(sources, *call.users.place.items), call.users.function)
        else:
            _pickling.place_node(node, _span(sources, *place.items), old.symbol or old.op.name)
    for old, node in nodes.items():
        node.inputs = [nodes[x] for x in old.inputs]
    return nodes


def _span(sources: dict[Any, Source], source: Any, start: int, end: int) -> Span:
    if hasattr(source, "_pieces"):  # a config's network, joined from pieces of its files and its variables' values
        index = bisect_right(source._starts, start) - 1
        piece = source._pieces[index].items
        if isinstance(piece[0], str):
            return _span(sources, *piece[1].items)
        shift = piece[1] - source._starts[index]
        return _span(sources, piece[0], start + shift, min(end + shift, piece[2]))
    if not source.text:  # a saved model
        return Span(source.file)
    if source not in sources:
        sources[source] = Source(source.file, source.text)
    return sources[source].span(start, end)
