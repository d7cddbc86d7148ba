"""How a network and its plan look: boxes, loops, edges and a legend, in Graphviz's language.

Every text that comes from a user's files passes through `_font` or `identifier`, which make it harmless.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from brainc.cli.listing import show_type
from brainc.cli.plot.folding import Part
from brainc.cli.plot.launches import Launch, NodeLaunches
from brainc.driver.selection import Selection, is_learnable
from brainc.dsl.network.graph import Node
from brainc.dsl.network.ordering import is_cycle
from brainc.formats.dot import escaped, identifier, shortened
from brainc.formats.files import counted
from brainc.lowering.lower import INPUTS, PARAMETER, STATISTICS
from brainc.lowering.rules.delays import delay_of
from brainc.lowering.rules.sources import is_constant

INK, SOFT, FAINT, DELAY, LOOP = "#1f2933", "#52606d", "#9aa5b1", "#c8372d", "#fdf8ee"
LIBRARY = "#6b7a8a"
KERNEL_COLOURS = ("#fde3a7", "#d9d0f0", "#bfe5df", "#f8cfd0", "#dfe8b0", "#ecd5bc", "#f1cfe9")
LONGEST_NAME = 60
MOST_ROWS, MOST_ROWS_IN_RUN = 16, 3  # launches or parameters that a box names one by one
MOST_OPERANDS = 3  # of an operation that is written out with its numbers
STRATEGIES = {
    "scan": "columns and chunks in parallel",
    "persistent": "one kernel runs all steps",
    "tiled": "fused launches for each step",
    "steps": "launches for each step",
}


class Look(NamedTuple):
    """A kind of box."""

    meaning: str
    fill: str = "white"
    border: str = SOFT
    width: int = 1
    ink: str = INK


OPERATION = Look("")
INPUT = Look("input", "#dbeafe", "#3b6fb6")
STORED = Look("parameter or constant", "#eef0f3", FAINT)
OUTPUT = Look("output", "#e3f5e1", "#2f7d32", 2)
UNUSED = Look("not needed for the outputs", "white", "#cbd2d9", ink=FAINT)
RUN = Look("many nodes in one box", "white", SOFT, 3)


def boxless(nodes: Sequence[Node], roots: Collection[Node]) -> set[Node]:
    """The parameters without a name of their own that are written into the boxes that read them.

    These are plain numbers, and a layer's weights if only one node reads them.
    """
    readers = Counter(x for node in nodes for x in set(node.inputs))
    unnamed = (x for x in readers if x.op.name == PARAMETER and not x.top_level and x not in roots)
    return {x for x in unnamed if readers[x] == 1 or _is_number(x)}


def _is_operation(node: Node) -> bool:
    """A statistic has an operand, but a plan only loads it."""
    return bool(node.inputs) and node.op.name not in STATISTICS


def _is_number(node: Node) -> bool:
    return is_constant(node) and node.type.size == 1


def _font(text: str, colour: str = INK, size: int = 10, *, bold: bool = False) -> str:
    inner = escaped(text) or " "  # Graphviz refuses an empty element
    return f'<FONT COLOR="{colour}" POINT-SIZE="{size}">{f"<B>{inner}</B>" if bold else inner}</FONT>'


def _cell(content: str, attributes: str = "") -> str:
    return f"<TD {attributes}>{content}</TD>"


def _table(rows: Sequence[str], attributes: str) -> str:
    return f"<TABLE {attributes}>{''.join(f'<TR>{row}</TR>' for row in rows)}</TABLE>"


def _filled(look: Look) -> str:
    return f'BORDER="{look.width}" COLOR="{look.border}" BGCOLOR="{look.fill}"'


def _kernel_tag(text: str, number: int = 0) -> str:
    return _cell(_font(text, size=9), f'BGCOLOR="{KERNEL_COLOURS[number % len(KERNEL_COLOURS)]}"')


def _library_tag(text: str) -> str:
    return _cell(_font(text, "white", 9), f'BGCOLOR="{LIBRARY}"')


class Drawing:
    """Collects a network's boxes and edges, as Graphviz's text."""

    def __init__(
        self, selection: Selection, placed: NodeLaunches, computed: Collection[Node], boxless: Collection[Node]
    ) -> None:
        self._selection, self._placed, self._computed, self._boxless = selection, placed, computed, boxless
        self._outputs = set(selection.outputs.values())
        self._numbers = {node: number for number, node in enumerate(selection.network.nodes)}
        self._colours = {x: i for i, x in enumerate(x for x in placed.launches if not x.is_library)}
        self._lines: list[str] = []
        self._box: dict[Node, str] = {}  # the identifier of the box that stands for it
        self._cycle: dict[Node, Node] = {}  # the first node of its cycle, if that is drawn node by node
        self._used: set[Look | str] = set()  # what the legend must explain

    def add_part(self, part: Part) -> None:
        if not is_cycle(part):
            self._add_node(part[0], self._loop_rows(part))
            return
        self._cycle |= dict.fromkeys(part, part[0])
        heading = _table(
            self._loop_rows(part) or [_cell(_font("loop", DELAY, bold=True))], 'BORDER="0" CELLSPACING="0"'
        )
        self._lines += [
            f"subgraph cluster_{self._numbers[part[0]]} {{",
            f'graph [label=<{heading}>, labeljust=l, style="rounded,filled", color="{DELAY}", fillcolor="{LOOP}"];',
        ]
        for node in part:
            self._add_node(node, [])
        self._lines.append("}")

    def add_run(self, run: Sequence[Part]) -> None:
        nodes = [node for part in run for node in part]
        if len(nodes) == 1:
            self.add_part(nodes)
            return
        last = next((node for node in nodes if node in self._outputs), nodes[-1])
        commonest = Counter(node.op.name for node in nodes if node.inputs).most_common()
        operations = ", ".join(f"{count:,} {name}" for name, count in commonest[:3])
        if len(commonest) > 3:
            operations += ", ..."
        rows = [
            _cell(_font(f"{len(nodes):,} nodes", size=13, bold=True)),
            _cell(_font(operations)),
            _cell(_font(f"up to {shortened(last.name, LONGEST_NAME)}", SOFT, 8)),
            _cell(_font(show_type(last.type))),
        ]
        held = {x for node in nodes for x in node.inputs if x in self._boxless}.union(nodes)
        if learnable := sum(node.type.size for node in held if is_learnable(node)):
            rows.append(_cell(_font(f"{learnable:,} learnable values", SOFT)))
        look = OUTPUT if last in self._outputs else RUN if any(n in self._computed for n in nodes) else UNUSED
        self._add_box(f'"run {self._numbers[nodes[0]]}"', nodes, look, [*rows, *self._loop_rows(nodes)])

    def _add_node(self, node: Node, loop_rows: Sequence[str]) -> None:
        look = self._look(node)
        name, soft = shortened(node.name, LONGEST_NAME), SOFT if look.ink == INK else look.ink
        within = [x for x in dict.fromkeys(node.inputs) if x in self._boxless]
        numbers = [x for x in within if _is_number(x) and len(node.inputs) <= MOST_OPERANDS]
        operation = _operation(node, numbers)
        if node.top_level or not node.inputs:
            texts = [_font(name, look.ink, 13, bold=True)]
            if node.inputs:
                texts.append(_font(operation, look.ink))
        else:  # a name that was made up says less than the operation
            texts = [_font(operation, look.ink, 11), _font(name, soft, 8)]
        texts.append(_font(shortened(show_type(node.type), 2 * LONGEST_NAME), look.ink))
        rows = [*self._parameter_rows([x for x in within if x not in numbers], look), *map(_cell, texts)]
        if node.op.name in STATISTICS:
            rows.append(_cell(_font("computed before training", soft, 9)))
        if node is self._selection.grad:
            rows.append(_cell(_font("gradients start here", OUTPUT.border, bold=True)))
        self._add_box(identifier(node, self._numbers[node]), [node], look, [*rows, *loop_rows])

    def _parameter_rows(self, parameters: Sequence[Node], look: Look) -> Iterator[str]:
        self._used |= {STORED} if parameters else set()
        for x in parameters[:MOST_ROWS]:
            text = f"{shortened(x.name, LONGEST_NAME)}  {show_type(x.type)}"
            yield _cell(_font(text, look.ink, 8), f'BGCOLOR="{STORED.fill}"')
            yield from self._tags([x])
        if more := parameters[MOST_ROWS:]:
            yield _cell(_font(f"and {len(more):,} more", look.ink, 8), f'BGCOLOR="{STORED.fill}"')

    def _look(self, node: Node) -> Look:
        if node in self._outputs or node is self._selection.grad:
            return OUTPUT
        if node not in self._computed:
            return UNUSED
        return INPUT if node.op.name in INPUTS else OPERATION if _is_operation(node) else STORED

    def _add_box(self, name: str, nodes: Sequence[Node], look: Look, rows: Sequence[str]) -> None:
        self._box |= dict.fromkeys(nodes, name)
        self._used.add(look)
        tags = list(self._tags(nodes))
        if not tags and self._placed.launches and look is not UNUSED and any(map(_is_operation, nodes)):
            self._used.add("folded")
            tags = [_cell(_font("folded away", FAINT, 9))]
        label = _table([*rows, *tags], f'{_filled(look)} CELLBORDER="0" CELLSPACING="0" CELLPADDING="2"')
        self._lines.append(f"{name} [label=<{label}>];")

    def _tags(self, nodes: Sequence[Node]) -> Iterator[str]:
        values, gradients = (self._placed.of(nodes, gradient=gradient) for gradient in (False, True))
        launches = sorted(values | gradients)
        if len(launches) > (MOST_ROWS if len(nodes) == 1 else MOST_ROWS_IN_RUN):
            first, *_, last = map(_launch_text, launches)
            yield _cell(_font(f"{len(launches):,} launches, {first} to {last}", SOFT, 9))
            return
        for launch in launches:
            text = _launch_text(launch)
            if launch in gradients:
                self._used.add("gradient")
                text = f"value, grad: {text}" if launch in values else f"grad: {text}"
            self._used.add("library" if launch.is_library else "kernel")
            yield _library_tag(text) if launch.is_library else _kernel_tag(text, self._colours[launch])

    def _loop_rows(self, nodes: Sequence[Node]) -> list[str]:
        return [
            _cell(_font(f"{what}: {strategy} ({STRATEGIES[strategy]})", DELAY, bold=True), 'ALIGN="LEFT"')
            for what, gradient in (("loop", False), ("its gradient", True))
            for strategy in self._placed.strategies(nodes, gradient=gradient)
        ]

    def _edges(self) -> list[str]:
        edges: dict[str, None] = {}
        for node, box in self._box.items():
            for position, x in enumerate(node.inputs):
                delayed, style = node.op.late and position == 0, ""
                if x not in self._box or (self._box[x] == box and not delayed):
                    continue
                if delayed:
                    self._used.add("delay")
                    style = f'label=" t{-delay_of(node):+} ", color="{DELAY}", style=dashed, penwidth=2'
                    if node in self._cycle and self._cycle.get(x) is self._cycle[node]:
                        style += ", constraint=false"
                elif self._look(node) is UNUSED:
                    style = f'color="{UNUSED.border}"'
                edge = f"{self._box[x]} -> {box}"
                edges[f"{edge} [{style}];" if style else f"{edge};"] = None
        return list(edges)

    def _legend(self, title: str) -> str:
        keys = [
            _cell(_font(look.meaning, look.ink, 9), _filled(look))
            for look in (INPUT, STORED, OUTPUT, UNUSED, RUN)
            if look in self._used
        ]
        meanings = {
            "kernel": (_kernel_tag("k0_name"), "a kernel that computes the node, or part of it"),
            "library": (_library_tag("name (0)"), "a library call, with its place among the launches"),
            "gradient": (_cell(_font("grad:", size=9)), "a launch that works on the node's gradient"),
            "folded": (
                _cell(_font("folded away", FAINT, 9)),
                "needs no work of its own, or was merged with another node",
            ),
            "delay": (_cell(_font("- - t-1 - -", DELAY, 9, bold=True)), "a delay: the value of another time step"),
        }
        rows = [
            key + _cell(_font(text, SOFT, 9), 'ALIGN="LEFT"')
            for name, (key, text) in meanings.items()
            if name in self._used
        ]
        launches = self._placed.launches
        calls = sum(launch.is_library for launch in launches)
        counts = f"{counted(len(launches) - calls, 'kernel')}, {counted(calls, 'library call')}"
        heading = shortened(title, 2 * LONGEST_NAME)
        if launches:
            heading += f": {counts}, {self._selection.precision}"
        tables = [_table(part, 'BORDER="0" CELLSPACING="3"') for part in (["".join(keys)], rows) if any(part)]
        return _table([_cell(x) for x in (_font(heading, size=12, bold=True), *tables)], 'BORDER="0" CELLSPACING="0"')

    def text(self, title: str) -> str:
        edges = self._edges()  # before the legend, which explains only what is drawn
        lines = [
            "digraph network {",
            f'graph [label=<{self._legend(title)}>, labelloc=t, fontname="Helvetica", pad=0.15];',
            "graph [nodesep=0.25, ranksep=0.28];",
            'node [shape=none, margin=0, fontname="Helvetica"];',
            f'edge [color="{SOFT}", arrowsize=0.7, fontname="Helvetica", fontsize=12, fontcolor="{DELAY}"];',
        ]
        return "\n".join([*lines, *self._lines, *edges, "}", ""])


def _launch_text(launch: Launch) -> str:
    """Library calls share their names."""
    return f"{launch.name} ({launch.number})" if launch.is_library else launch.name


def _operation(node: Node, numbers: Collection[Node]) -> str:
    """With the numbers among its operands, and a dot for each other operand."""
    name = node.op.name
    if kind := node.attrs.get("reduction") if name == "ReduceElements" else node.attrs.get("pool"):
        name += f": {kind}"
    if not numbers:
        return name
    operands = ", ".join(f"{x.attrs['value']:g}" if x in numbers else "\N{BULLET}" for x in node.inputs)
    return shortened(f"{name} ({operands})", LONGEST_NAME)
