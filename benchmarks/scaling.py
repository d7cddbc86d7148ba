"""How the time to check and to plan grows with the size of a network: `python -m benchmarks.scaling`."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator

import click

from benchmarks.options import SETTINGS
from benchmarks.report import markdown
from brainc.cli.compile import plan_of
from brainc.driver.selection import Selection
from brainc.dsl.evaluate.building import without_collection
from brainc.dsl.reader import parse_network
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.kernel import module_source
from brainc.lowering.ir.graph import DType

WEIGHTS = "ParameterTensor {(8:8)}"


def _stacked(layer: str) -> Callable[[int], Iterator[str]]:
    """In `layer`, X is the layer below and Y is the layer itself."""
    return lambda n: (f"h{i + 1} = " + layer.replace("X", f"h{i}").replace("Y", f"h{i + 1}") for i in range(n))


def _branches(n: int) -> Iterator[str]:
    yield from (f"b{i} = Tanh (h0 .* ParameterTensor {{8}})" for i in range(n))
    yield f"h{n} = Splice (({' : '.join(f'b{i}' for i in range(n))}))"


def _slices(n: int) -> Iterator[str]:
    yield f"wide = ParameterTensor {{({8 * n}:8)}} * h0"
    yield from (f"h{i + 1} = Tanh (h{i} + RowSlice ({8 * i}, 8, wide))" for i in range(n))


def _one_cell(n: int) -> Iterator[str]:
    yield f"h1 = h0 + PastValue (8, h{n})"
    yield from (f"h{i + 1} = Tanh ({WEIGHTS} * h{i})" for i in range(1, n))


# Each gives the lines that lead from h0 to hN.
NETWORKS: dict[str, Callable[[int], Iterator[str]]] = {
    "elementwise chain": _stacked("Tanh (X) + Sin (X)"),
    "residual layers": _stacked(f"X + Softmax ({WEIGHTS} * X + ParameterTensor {{8}})"),
    "parallel branches": _branches,
    "slices of one value": _slices,
    "stacked recurrences": _stacked(f"Tanh (X + {WEIGHTS} * PastValue (8, Y))"),
    "stacked scans": _stacked("Sigmoid (X) .* PastValue (8, Y) + X"),
    "gathers and scatters": _stacked("BS.Sequences.Scatter (keep, Tanh (BS.Sequences.Gather (keep, X)))"),
    "one large cell": _one_cell,
}


def text_of(kind: str, nodes: int) -> str:
    """A network of about that many nodes, whose output is `y`."""

    def text(n: int) -> str:
        return "\n".join(["h0 = Input {8}; keep = Input {1}", *NETWORKS[kind](n), f"y = SumElements (h{n})"])

    each = len(parse_network(text(3)).nodes) - len(parse_network(text(2)).nodes)
    return text(nodes // each)


@without_collection()  # as in `brainc compile`
def planned(text: str, lap: Callable[[], None] = lambda: None) -> None:
    """Checks the network, plans it with its gradient, and writes the kernels; `lap` is called after each."""
    network = parse_network(text)
    lap()
    selection = Selection(network, {"y": network.find("y")}, DType.FLOAT, network.find("y"))
    plan = plan_of(selection.graphs(selection.declared_feeds()))
    lap()
    module_source(emit_plan(plan).values())
    lap()


def _seconds(text: str) -> list[float]:
    gc.collect()
    times = [time.process_time()]
    planned(text, lambda: times.append(time.process_time()))
    return [times[i + 1] - times[i] for i in range(3)]


@click.command(context_settings=SETTINGS)
@click.option("--nodes", default=1000, type=click.IntRange(20), help="The smaller size; the larger is ten times that.")
@click.argument("kinds", nargs=-1, type=click.Choice(list(NETWORKS)))
def main(nodes: int, kinds: tuple[str, ...]) -> None:
    """Processor seconds for two sizes of each kind of network, as a Markdown table."""
    rows = []
    for kind in kinds or NETWORKS:
        planned(text_of(kind, 20))  # reads the library, and warms caches
        small, large = (_seconds(text_of(kind, n)) for n in (nodes, 10 * nodes))
        cells = [f"{a:.2f}, {b:.1f}" for a, b in zip(small, large, strict=True)]
        rows.append([kind, *cells, f"{sum(large) / sum(small):.1f}"])
    click.echo(
        markdown(["Network", "Check", "Plan, with gradients", "Write kernels", "All, larger over smaller"], rows)
    )


if __name__ == "__main__":
    main()
