"""A typed network as plain records, and back. A record says what `new ComputationNode {...}` would say."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.dsl.diagnostics.source import Place, Site, Source
from brainc.dsl.evaluate.assembly import Assembly
from brainc.dsl.evaluate.building import typed_network, without_collection
from brainc.dsl.network.graph import GROUPS, REQUIRED, Network, Node
from brainc.dsl.network.ordering import depending_on_itself
from brainc.dsl.network.types import DEFAULT_AXIS, show_shape
from brainc.dsl.ops import OPS, kinds
from brainc.dsl.ops.base import Fault, is_parameter
from brainc.dsl.ops.leaves import Input, literal_options
from brainc.dsl.ops.normalization import Statistic

_NOTHING: Mapping[str, Any] = MappingProxyType({})
# A parameter's other options would draw values, or read them from another file.
_PARAMETER_OPTIONS = ("shape", "learningRateMultiplier", "initValue", "literal")


class NodeRecord(NamedTuple):
    """Shapes are in BrainScript's order. A parameter has either `values` or the option `initValue`."""

    name: str
    operation: str  # a key of `OPS`
    options: Mapping[str, Any] = _NOTHING  # some of the operation's `fields`: numbers, flags, strings, lists of them
    inputs: Sequence[str] = ()  # they may come later; every cycle must pass through a delay
    tags: Sequence[str] = ()  # some of `GROUPS`
    values: Any = None  # a flat array, for a parameter, `Mean` or `InvStdDev`


class _Binary(Source):
    """A file without lines."""

    def span(self, start: int, end: int) -> Span:
        return Span(self.file)


def rebuild(
    file: str,
    records: Iterable[NodeRecord],
    *,
    groups: Mapping[str, Sequence[str]] = _NOTHING,
    aliases: Mapping[str, str] = _NOTHING,
    precision: str = "float",
) -> Network:
    """Trusts nothing in the records: a fault raises `Error` about `file`. Tags add to `groups`."""
    site, whole = Site(Place(_Binary(file, ""), 0, 0)), Span(file)
    nodes: dict[str, Node] = {}
    made: list[tuple[Node, NodeRecord]] = []

    def find(name: str, user: str) -> Node:
        if name not in nodes:
            raise error(f"{user} refers to a node `{name[:100]}`, which the model does not have", whole)
        return nodes[name]

    with without_collection():
        for record in records:
            if len(nodes) == limits.NODES:
                raise error(f"the model has more nodes than the limit of {limits.NODES:,}", whole)
            if not record.name or record.name in nodes:
                raise error(f"the model has two nodes named `{record.name[:100]}`, or one without a name", whole)
            nodes[record.name] = _node(record, site)
            made.append((nodes[record.name], record))
        listed = {group: [find(name, f"`{group}Nodes`") for name in groups.get(group, ())] for group in GROUPS}
        links = 0
        for node, record in made:
            node.inputs = [find(name, f"`{node.name[:100]}`") for name in record.inputs]
            _prepare(node, record)
            if (links := links + len(node.inputs)) > limits.MODEL_LINKS:
                raise _faulty(node, f"brings the links between nodes beyond the limit of {limits.MODEL_LINKS:,}")
            for tag in record.tags:
                listed[tag].append(node)
        if circular := depending_on_itself(nodes.values()):
            raise error(f"the node `{circular.name[:100]}` depends on itself, with no `PastValue` in between", whole)
        others = {alias: find(name, f"`{alias[:100]}`") for alias, name in aliases.items() if alias not in nodes}
        network = typed_network(Assembly(list(nodes.values()), listed, others, []), [], whole)
    for node, record in made:
        if record.values is not None and len(record.values) != node.type.size:
            raise _faulty(node, f"has {len(record.values)} values for the shape {show_shape(node.type.shape)}")
    network.precision = precision
    return network


def _faulty(node: Node, message: str, help: str = "") -> Error:
    return error(f"the node `{node.name[:100]}` ({node.op.name}) {message}", node.span, help=help)


def _node(record: NodeRecord, site: Site) -> Node:
    if record.operation not in OPS:
        message = f"the node `{record.name[:100]}` has the operation `{record.operation[:100]}`, which is not supported"
        raise error(message, site.span)
    node = Node(record.name, OPS[record.operation], {}, site)
    node.top_level = record.name.isidentifier() and not record.name.startswith("_")
    least, most = node.op.arity
    if not least <= len(record.inputs) <= most:
        raise _faulty(node, f"cannot take {len(record.inputs)} inputs")
    for name in record.options:
        if name not in (_PARAMETER_OPTIONS if is_parameter(node) else node.op.fields):
            raise _faulty(node, f"has an unknown option `{name[:100]}`")
    for name, field in node.op.fields.items():
        if (value := record.options.get(name)) is None and field.default is REQUIRED:
            raise _faulty(node, f"lacks the option `{name}`")
        try:
            node.options[name] = field.default if value is None else field.kind(as_in_script(value))
        except kinds.Unsuitable as fault:
            raise _faulty(node, f"needs {fault.wanted} for `{name}`, not {str(value)[:60]}") from None
        except OverflowError:
            raise _faulty(node, f"has too large a number for `{name}`") from None
    return node


def as_in_script(value: Any) -> Any:
    """An option as the evaluator would give it to its kind: numbers are floats, and arrays tuples."""

    def single(item: Any) -> Any:
        return float(item) if isinstance(item, int | float) and not isinstance(item, bool) else item

    return tuple(map(single, value)) if isinstance(value, list | tuple) else single(value)


def _prepare(node: Node, record: NodeRecord) -> None:
    if is_parameter(node):
        if isinstance(node.options["initValue"], float) == (record.values is not None):
            raise _faulty(node, "has no values" if record.values is None else "has two sets of values")
        if record.values is not None:
            node.options["init"] = "zero"
    elif record.values is not None and not isinstance(node.op, Statistic):
        raise _faulty(node, "has values, which only parameters and statistics keep")
    try:
        node.op.prepare(node)
    except Fault as fault:
        raise _faulty(node, fault.message, fault.help) from None
    if record.values is not None:
        node.options.pop("value", None)
        node.options |= {"init": "values", "values": record.values}
    elif record.options.get("literal") and math.prod(node.options["shape"]) == 1:
        node.options = literal_options(node.options["value"]) | {"shape": node.options["shape"]}


def record_of(node: Node) -> NodeRecord:
    """What rebuilds a typed node, apart from its groups and from values other than a constant's."""
    operation, options = node.op.name, {name: node.options.get(name) for name in node.op.fields}
    if isinstance(node.op, Input):
        assert node.type.axis
        options = {
            "shape": node.type.shape,
            "dynamicAxis": "" if node.type.axis == DEFAULT_AXIS else node.type.axis.name,
        }
    elif is_parameter(node):
        options = {"shape": node.type.shape, "learningRateMultiplier": node.options["learningRateMultiplier"]}
        if node.options["init"] == "fixedValue" and not node.options["learningRateMultiplier"]:
            options |= {"initValue": node.options["value"], "literal": node.options["literal"] or None}
    elif operation == "Reshape":
        options["shape"] = node.type.shape if "numRows" in node.options else node.options["dims"]
    elif operation == "TimeSlice":
        operation, options["axis"] = "Slice", -1
    elif operation == "RowStack":
        options["axis"] = node.attrs["axis"] + 1
    elif operation == "ReduceElements" and options["axis"] == "static":
        options["axis"] = 0
    elif node.op.late:
        options["shape"] = node.type.shape
    given = {name: value for name, value in options.items() if value is not None}
    return NodeRecord(node.name, operation, given, [x.name for x in node.inputs])
