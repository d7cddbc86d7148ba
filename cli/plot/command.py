"""`brainc plot`: chooses what to draw of a network, and in how much detail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from brainc.cli.compile import plan_of
from brainc.cli.plot.drawing import Drawing, boxless
from brainc.cli.plot.folding import Part, crossings, runs
from brainc.cli.plot.launches import NodeLaunches
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.network.graph import Node
from brainc.dsl.network.ordering import components, is_cycle
from brainc.formats.atomic import write_atomically
from brainc.formats.dot import PICTURES, draw
from brainc.lowering.lower import INPUTS, needed_nodes

MOST_BOXES_IN_SVG, MOST_BOXES = 1500, 150  # an SVG can be searched and zoomed; other pictures must fit a canvas
MOST_CROSSINGS = 10_000
RUNS = 24
MOST_ALONE = 8  # inputs, outputs, or loops that are not folded into a run


def plot_network(
    selection: Selection,
    path: Path,
    *,
    title: str,
    whole: bool,
    report: Callable[[Diagnostic], None],
    note: Callable[[str], None],
) -> None:
    """With `whole`, the nodes that the selection does not need are drawn too."""
    network = selection.network
    if not selection.outputs and not selection.grad:
        read = {x for node in network.nodes for x in node.inputs}
        ends = [node for node in network.nodes if node.inputs and node not in read]
        ends = ends or [node for node in network.nodes if node.inputs][-1:]  # a loop that nothing reads
        selection = replace(selection, outputs={node.name: node for node in ends})
    kind, placed = path.suffix.lower()[1:], _placed(selection, report)
    write_atomically(path, picture(selection, kind, placed, title=title, whole=whole, note=note))


def picture(
    selection: Selection, kind: str, placed: NodeLaunches, *, title: str, whole: bool, note: Callable[[str], None]
) -> bytes:
    """Graphviz's text, if `kind` is none of the `PICTURES`."""
    network, roots = selection.network, selection.roots
    computed = set(needed_nodes(network, roots))
    shown = [node for node in network.nodes if node.op.has_value and (whole or node in computed)]
    within = boxless(shown, set(roots))
    drawn = set(shown) - within
    parts = [part for part in components(network.nodes) if part[0] in drawn]

    drawing = Drawing(selection, placed, computed, within)
    fits_svg = len(drawn) <= MOST_BOXES_IN_SVG and crossings(parts) <= MOST_CROSSINGS
    if kind in PICTURES and not (fits_svg and (kind == "svg" or len(drawn) <= MOST_BOXES)):
        for run in runs(parts, RUNS, _alone(parts, roots)):
            drawing.add_run(run)
        others = ".svg or .dot" if fits_svg else ".dot"
        note(f"the {len(shown):,} nodes are too many to draw one by one, so they share boxes; {others} has them all")
    else:
        for part in parts:
            drawing.add_part(part)
    text = drawing.text(title)
    return draw(text, kind) if kind in PICTURES else text.encode()


def _placed(selection: Selection, report: Callable[[Diagnostic], None]) -> NodeLaunches:
    """A picture helps most when something is wrong, so a network that cannot be compiled is still drawn."""
    try:
        return NodeLaunches(plan_of(selection.graphs(selection.declared_feeds())))
    except Error as fault:
        first = fault.diagnostics[0]
        report(replace(first, severity="warning", notes=(*first.notes, "so the picture shows no kernels")))
        return NodeLaunches(None)


def _alone(parts: Sequence[Part], roots: Sequence[Node]) -> list[Node]:
    inputs = [part[0] for part in parts if part[0].op.name in INPUTS]
    loops = [part[0] for part in parts if is_cycle(part)]
    kinds = (inputs, [node for node in roots if node.op.has_value], loops)
    return list(dict.fromkeys(node for nodes in kinds if len(nodes) <= MOST_ALONE for node in nodes))
