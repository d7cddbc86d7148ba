"""`brainc run`: reads minibatches, computes, and writes or prints the results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress

from brainc.cli.data import Report, given_values, open_source
from brainc.cli.run.nan_check import NanCheck
from brainc.cli.run.printing import ResultPrinter
from brainc.driver.bound import BoundNetwork
from brainc.driver.merging import Merger, Reducer
from brainc.driver.nans.search import Data, to_numpy
from brainc.driver.parameters import Arrays
from brainc.driver.selection import Graphs, Selection, is_learnable
from brainc.driver.splitting import passes, samples_for, summand, why_whole
from brainc.driver.statistics import find_statistics, rounds
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch, Samples
from brainc.formats.inputs import JoinedInputs
from brainc.formats.memory import within_available
from brainc.formats.outputs.encoders import SpooledNode as Stored
from brainc.formats.outputs.writer import Writer, open_output
from brainc.formats.packing import to_csr
from brainc.lowering.ir.graph import PER_SEQUENCE
from brainc.lowering.lower import needed_nodes
from brainc.runtime.backends import Backend, Function, default_device
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.notices import counting, with_count

_NOT_RANDOM = ("fixedValue", "values", "zero", "bilinear")


def run_network(
    selection: Selection,
    output: Path | None,
    *,
    inputs: Sequence[str],
    params: Path | None,
    aliases: Mapping[str, str],
    backend: str,
    minibatch_size: int | None,
    tune: bool,
    check_nan: bool,
    report: Report,
    note: Callable[[str], None],
) -> None:
    device = torch.device("cpu") if backend == "native" else default_device()
    chosen = Backend.choose(backend, device, report, tune=tune)
    with (
        within_available() if chosen.device.type == "cpu" else nullcontext(),
        open_output(output) if output else nullcontext(ResultPrinter(selection)) as writer,
    ):
        opener = partial(open_source, specs=inputs, aliases=aliases, report=cache(report))
        selection, source = opener(selection)
        given = given_values(selection, params, report)
        for nodes in rounds(selection.network, selection.nodes, given):
            listed = ", ".join(node.name for node in nodes)
            note(f"the statistics {listed} have no value, and are computed from the input; give others with --params")
            operands = Selection(selection.network, {node.name: node.inputs[0] for node in nodes}, selection.precision)
            given |= _statistics(nodes, *opener(operands), given, chosen, check_nan=check_nan)
        bound = BoundNetwork(selection, chosen, given)
        note(f"back end: {chosen}")
        if tune and (chosen.name, chosen.device.type) != ("triton", "cuda"):
            note("--tune is ignored: it needs the triton back end and a GPU")
        drawn = (node for node in selection.parameters() if node.name not in given)
        if names := [node.name for node in drawn if node.attrs["init"] not in _NOT_RANDOM]:
            listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            note(f"random initial values are used for {listed}; give others with --params")
        with torch.no_grad(), counting() as counts:
            _Run(bound, source, minibatch_size, note, check_nan=check_nan).write(writer)
        for notice, count in counts.items():
            report(with_count(notice, count))
    if isinstance(writer, ResultPrinter):
        writer.show()


def _statistics(
    nodes: Sequence[Node],
    operands: Selection,
    source: JoinedInputs,
    given: Arrays,
    backend: Backend,
    *,
    check_nan: bool,
) -> Arrays:
    bound, first = BoundNetwork(operands, backend, given), next(source.minibatches(1))
    size = samples_for(operands.graphs(bound.feeds(first)).roots)
    if check_nan:
        NanCheck(bound, first).nodes(operands.nodes, source.minibatches(size))
    return find_statistics(bound, nodes, source.minibatches(size))


def function_of(graphs: Graphs, backend: Backend) -> Function:
    if graphs.differentiated is None:
        return backend.function(graphs.outputs)
    return backend.function_with_gradients(graphs.outputs, graphs.differentiated, graphs.wanted)


class _Run:
    """Computes a selection a minibatch at a time, with the results of computing it for all the data at once."""

    def __init__(
        self,
        bound: BoundNetwork,
        source: JoinedInputs,
        size: int | None,
        note: Callable[[str], None],
        *,
        check_nan: bool,
    ) -> None:
        self.bound, self.source, self.first = bound, source, next(source.minibatches(1))
        self.selection, self.backend = bound.selection, bound.backend
        self.check = NanCheck(bound, self.first) if check_nan else None
        self.graphs = self.selection.graphs(bound.feeds(self.first))
        self.size: int | None = size or samples_for([*self.graphs.roots, *self.graphs.wanted.values()])
        self.split = len(list(islice(source.minibatches(self.size), 2))) > 1
        if self.split and (reason := why_whole(self.selection)):
            note(f"all data is run as one minibatch, because {reason}")
            self.size, self.split = None, False

    @contextmanager
    def _minibatches(self, title: str) -> Iterator[Iterator[Minibatch]]:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task(title, total=1)

            def tracked() -> Iterator[Minibatch]:
                for minibatch in self.source.minibatches(self.size):
                    yield minibatch
                    progress.update(task, completed=minibatch.progress)

            yield tracked()

    def _look_for_nan(self, nodes: Sequence[Node]) -> None:
        if self.check:
            with counting(), self._minibatches("looking for NaN") as minibatches:  # the run itself will warn
                self.check.nodes(nodes, minibatches)

    def _reduce_over_data(self, nodes: list[Node]) -> None:
        """Finds these reductions over the batch. Later graphs take them as given."""
        bound = self.bound
        self._look_for_nan(needed_nodes(self.selection.network, [node.inputs[0] for node in nodes]))
        reducer = Reducer(bound, nodes, bound.feeds(self.first))
        with self._minibatches("reducing over the batch") as minibatches:
            bound.tensors |= reducer(map(bound.supply, minibatches))

    def _widen_parameters(self) -> None:
        """A gradient has its parameter's type, and the minibatches' shares must not be rounded to a half type."""
        bound, wide = self.bound, self.selection.precision.computed_in
        for node in filter(is_learnable, self.selection.nodes):
            bound.tensors[node.name] = bound.tensors[node.name].to(TORCH_TYPES[wide])

    def write(self, writer: Writer | ResultPrinter) -> None:
        graphs, selection = self.graphs, self.selection
        sparse = {name for name, node in selection.outputs.items() if node.type.sparse and node.type.axis}
        values = graphs.outputs | graphs.wanted
        writer.expect({name: Stored(bool(value.axis), name in sparse) for name, value in values.items()})
        if self.split:
            for nodes in passes(selection):
                self._reduce_over_data(nodes)
            if selection.grad:
                self._widen_parameters()
            graphs = replace(selection, grad=selection.grad and summand(selection.grad)).graphs(
                self.bound.feeds(self.first)
            )
        self._look_for_nan(selection.nodes)
        function = function_of(graphs, self.backend)
        adds_up = self.split and graphs.differentiated and graphs.differentiated.axis
        totals = {name: Merger("sum") for name, value in graphs.wanted.items() if adds_up and not value.axis}
        with self._minibatches("running") as minibatches:
            for minibatch in minibatches:
                tensors, layouts = self.bound.supply(minibatch)
                results, singles = function(tensors, layouts), self._axes_without_lengths(minibatch)
                if self.check:
                    self.check.results(results, graphs, Data(tensors, layouts))
                for name, value in values.items():
                    if value.axis:
                        data = to_numpy(results[name])
                        lengths = None if value.axis.name in singles else layouts[value.axis].lengths
                        samples = Samples(to_csr(data) if name in sparse else data, lengths)
                        writer.append(name, samples, minibatch.ids)
                    elif name in totals:
                        totals[name].add(results[name])
                if not totals and not any(value.axis for value in values.values()):
                    break  # every minibatch would give the same
        for name, value in values.items():
            if not value.axis:
                tensor = totals[name].result() if name in totals else results[name]
                if self.check:
                    self.check.total(name, tensor)
                writer.put(name, to_numpy(tensor.to(TORCH_TYPES[value.dtype])))

    def _axes_without_lengths(self, minibatch: Minibatch) -> set[str]:
        """Results on these are written without lengths too."""
        axes = {node.name: node.type.axis.name for node in self.selection.inputs if node.type.axis}
        with_lengths = {axis for name, axis in axes.items() if minibatch.streams[name].lengths is not None}
        return {PER_SEQUENCE.name, *axes.values()} - with_lengths
