"""`brainc dump`: a network's nodes as CNTK's `dumpNode` writes them, which scripts read, and then its sizes."""

from __future__ import annotations

from collections.abc import Iterator

from brainc.cli.listing import table
from brainc.driver.selection import is_learnable
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import show_shape
from brainc.lowering.lower import PARAMETER, STATISTICS
from brainc.training.actions.dumping import dumped, has_values


def dump_network(network: Network, precision: str, *, values: bool) -> Iterator[str]:
    """The text in pieces, so that only one parameter's values are in memory, and none of them whole as text."""
    pieces = dumped(network.nodes, precision, values, metadata=True)
    yield next(pieces, "").lstrip("\n")
    yield from pieces
    yield "\n\n"
    stored = [node for node in network.nodes if node.op.name in (PARAMETER, *STATISTICS) and not _is_literal(node)]
    if stored:
        rows = [(node.name, show_shape(node.type.shape), node.type.size, _kind(node)) for node in stored]
        yield table([("parameter", "shape", "values", "kind"), *rows]) + "\n\n"
    yield _summary(network, stored) + "\n"


def _is_literal(node: Node) -> bool:
    """A mere number in an expression."""
    return bool(node.options.get("literal")) and not node.top_level


def _kind(node: Node) -> str:
    if node.op.name in STATISTICS:
        return "statistic, " + ("stored values" if has_values(node) else "not computed yet")
    init, rate = node.attrs["init"], node.attrs["learningRateMultiplier"]
    start = f"all {node.attrs['value']:g}" if init == "fixedValue" else f"init={init}"
    role = "constant" if not rate else "learnable" if rate == 1 else f"learnable at {rate:g} times the rate"
    return f"{role}, {'stored values' if init == 'values' else start}"


def _summary(network: Network, stored: list[Node]) -> str:
    learnable = sum(node.type.size for node in stored if is_learnable(node))
    parts = [f"{len(network.nodes):,} nodes", f"{network.learnable_count:,} learnable values"]
    if unread := learnable - network.learnable_count:
        parts.append(f"{unread:,} more that nothing reads")
    if others := sum(node.type.size for node in stored) - learnable:
        parts.append(f"{others:,} in constants and statistics")
    return ", ".join(parts)
