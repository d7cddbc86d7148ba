"""A checked network, for people and for programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.network.findings import Entry, Findings
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import show_type

_WIDEST = 64  # a longer entry pushes the rest of its own row aside


def _cell(x: object) -> str:
    return f"{x:,}" if isinstance(x, int) else f"{x:,.1f}" if isinstance(x, float) else printable(str(x))


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns: numbers to the right, text to the left."""
    cells = [[_cell(x) for x in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(x, int | float) for x in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            x.rjust(w) if right else x.ljust(w) for x, w, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )


def as_table(network: Network, untrained: int = 0) -> str:
    rows = [(node.name, node.op.name, show_type(node.type)) for node in network.nodes]
    summary = f"{len(network.nodes):,} nodes, {network.learnable_count - untrained:,} learnable values"
    if untrained:
        summary += f", and {untrained:,} more that the criterion does not depend on"
    return f"{table(rows)}\n{summary}".lstrip("\n")


def as_text(findings: Findings) -> str:
    if not findings.is_config:
        return as_table(findings.require_first())
    parts, shown = [], dict[Node, str]()
    for name, actions, network, untrained in findings.entries:
        heading = printable(f"{name} ({':'.join(actions)})" if actions else name)
        if network is None:
            parts.append(f"{heading}: passed over")
        elif network.nodes[0] in shown:
            parts.append(f"{heading}: the network of {shown[network.nodes[0]]}")
        else:
            shown[network.nodes[0]] = printable(name)
            parts.append(f"{heading}:\n{as_table(network, untrained)}")
    return "\n\n".join(parts)


def as_record(findings: Findings) -> dict[str, Any]:
    notes = [{**_diagnostic(Diagnostic(*note)), "severity": "note"} for note in findings.notes]
    first = next((entry for entry in findings.entries if entry.network), Entry("", (), None))
    record = {**_network(first), "diagnostics": [*map(_diagnostic, findings.warnings), *notes]}
    if findings.is_config:
        record["commands"] = [
            {"name": entry.name, "actions": list(entry.actions), "passed_over": not entry.network, **_network(entry)}
            for entry in findings.entries
        ]
    return record


def _network(entry: Entry) -> dict[str, Any]:
    return {
        "nodes": [
            {"name": n.name, "op": n.op.name, "shape": list(n.type.shape), "axis": n.type.axis and n.type.axis.name}
            for n in (entry.network.nodes if entry.network else ())
        ],
        "parameters": entry.learnable_count,
    }


def _diagnostic(d: Diagnostic) -> dict[str, Any]:
    return {
        "severity": d.severity,
        "message": d.message,
        "file": d.span and d.span.file,
        "line": (d.span and d.span.line) or None,
        "column": (d.span and d.span.column) or None,
        "notes": [*(label.message for label in d.labels), *d.notes],
        "help": d.help,
    }
