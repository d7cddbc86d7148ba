"""From a typed network to a graph of primitives, with the gradients that were asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from brainc.dsl.network.graph import Network, Node, require_steps
from brainc.dsl.network.ordering import components, is_cycle
from brainc.lowering import rules  # noqa: F401 (fills RULES)
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Value, label, storage
from brainc.lowering.ir.verify import verify_if_asked
from brainc.lowering.rules.context import RULES, Context, Feed, Mode, shape_of
from brainc.lowering.rules.cycles import lower_cycle
from brainc.lowering.rules.pairs import for_pairs
from brainc.lowering.sparse import Sparse

INPUTS = ("InputValue", "SparseInputValue")
PARAMETER = "LearnableParameter"
STATISTICS = ("Mean", "InvStdDev")  # found by a pass over the training data, and then supplied like parameters
INFERENCE = Mode()


@dataclass(frozen=True)
class Lowering:
    """A network as primitives."""

    outputs: dict[str, Value]
    exact: dict[str, Value]  # the outputs before they are rounded to a half type
    sources: dict[str, Value]  # the dense inputs and parameters that the outputs were made from
    updates: dict[str, Value]  # new values for parameters that hold state, by name
    pairs: dict[str, Value]  # the nodes on pair axes that are in no recurrence. They cannot be outputs
    ratios: dict[str, tuple[Value, ...]]  # for each error rate, the sums that it is made of


def needed_nodes(network: Network, outputs: Iterable[Node], given: Collection[str] = ()) -> list[Node]:
    """What the outputs are computed from, if the values of the `given` nodes are at hand."""
    stack = list(outputs)
    needed = set(stack)
    while stack:
        node = stack.pop()
        fresh = set() if node.name in given or node.op.name in STATISTICS else set(node.inputs) - needed
        needed |= fresh
        stack.extend(fresh)
    return [node for node in network.nodes if node in needed]


def lower(
    network: Network, outputs: Mapping[str, Node], precision: DType, feeds: Mapping[str, Feed], mode: Mode = INFERENCE
) -> Lowering:
    """`feeds` gives the form of what the caller supplies: inputs, parameters, and any node that has no axis."""
    require_steps(outputs.values())
    context = Context(precision, feeds, mode)
    nodes = needed_nodes(network, outputs.values(), feeds)
    for node in nodes:
        if node.type.axis:
            context.axis_nodes.setdefault(node.type.axis.name, node)

    def lower_node(node: Node) -> None:
        value = RULES[PARAMETER if node.name in feeds else node.op.name](context, node)
        if isinstance(value, Sparse):
            context.values[node] = replace(value, shape=shape_of(node))
        else:
            value = b.spread(b.reshape(value, shape_of(node)), context.axis(node))
            value = for_pairs(context, value) if p.is_on_pairs(value) else value
            context.values[node] = label(value, Origin(node.name, node.span))

    needed = set(nodes)
    parts = [part for part in components(nodes) if part[0] in needed]
    part_of = {node: number for number, part in enumerate(parts) for node in part}
    used = {x for node in nodes for x in node.inputs if part_of.get(x) != part_of[node]} | set(outputs.values())
    for part in parts:
        if is_cycle(part):
            lower_cycle(context, part, used, lower_node)
        else:
            lower_node(part[0])
    exact = {name: context.dense(node) for name, node in outputs.items()}
    results = {name: _result(context, node) for name, node in outputs.items()}
    for graph in (results, context.updates):
        verify_if_asked(graph, "lowering")
    pairs = {node.name: x for node, x in context.values.items() if isinstance(x, Value) and p.is_on_pairs(x)}
    return Lowering(results, exact, context.sources, context.updates, pairs, context.ratios)


def _result(context: Context, node: Node) -> Value:
    value = context.dense(node)
    held = storage(value)
    counts = held.op == p.Map("cast") and held.inputs[0].dtype is DType.INDEX  # half types cannot count far
    return value if counts else label(b.cast(value, context.stored), Origin(node.name, node.span))
