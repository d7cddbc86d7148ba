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

from brainc.cli.run.nan_check import NanCheck, check_selection
from brainc.cli.run.printing import Printer
from brainc.driver.nans.search import Data, to_numpy
from brainc.driver.selection import Graphs, Selection, is_learnable
from brainc.driver.splitting import Merger, passes, samples_for, summand, why_whole
from brainc.driver.supplier import Report, Supplier, given_values, open_source
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch, Samples
from brainc.formats.inputs import JoinedInputs
from brainc.formats.memory import within_available
from brainc.formats.outputs.encoders import Value as Stored
from brainc.formats.outputs.writer import Writer, open_output
from brainc.formats.packing import to_csr
from brainc.lowering.ir.graph import PER_SEQUENCE
from brainc.lowering.lower import lower, needed_nodes
from brainc.lowering.rules.context import Feed
from brainc.runtime.backends import Backend, Function, default_device
from brainc.runtime.dtypes import TORCH_TYPES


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
    chosen = Backend.choose(backend, default_device(), tune=tune)
    with (
        within_available() if chosen.device.type == "cpu" else nullcontext(),
        open_output(output) if output else nullcontext(Printer(selection)) as writer,
    ):
        opener = partial(open_source, specs=inputs, aliases=aliases, report=cache(report))
        selection, source = opener(selection)
        given = given_values(selection, params, opener, chosen, report, note, check_selection if check_nan else None)
        supplier = Supplier(selection, next(source.minibatches(1)), given, chosen.device, report)
        note(f"back end: {chosen}")
        if tune and (chosen.name, chosen.device.type) != ("triton", "cuda"):
            note("--tune is ignored: it needs the triton back end and a GPU")
        if names := supplier.random:
            listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            note(f"random initial values are used for {listed}; give others with --params")
        with torch.no_grad():
            check = NanCheck(selection, supplier, chosen) if check_nan else None
            _Run(selection, source, supplier, chosen, minibatch_size, check, note).write(writer)
    if isinstance(writer, Printer):
        writer.show()


def function_of(graphs: Graphs, backend: Backend) -> Function:
    if graphs.differentiated is None:
        return backend.function(graphs.outputs)
    return backend.function_with_gradients(graphs.outputs, graphs.differentiated, graphs.wanted)


class _Run:
    """Its results do not depend on the size of the minibatches; `_splitting` has the means."""

    def __init__(
        self,
        selection: Selection,
        source: JoinedInputs,
        supplier: Supplier,
        backend: Backend,
        size: int | None,
        check: NanCheck | None,
        note: Callable[[str], None],
    ) -> None:
        self.selection, self.source, self.supplier, self.backend = selection, source, supplier, backend
        self.check, self.graphs = check, selection.graphs(supplier.feeds)
        self.size: int | None = size or samples_for([*self.graphs.roots, *self.graphs.wanted.values()])
        self.split = len(list(islice(source.minibatches(self.size), 2))) > 1
        if self.split and (reason := why_whole(selection)):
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
            with self._minibatches("looking for NaN") as minibatches:
                self.check.nodes(nodes, minibatches)

    def _reduce_over_data(self, nodes: list[Node]) -> None:
        """Finds these reductions over the batch. Later graphs take them as given."""
        supplier, precision = self.supplier, self.selection.precision
        results = {node.name: node for node in nodes}
        operands = {f"operand of {node.name}": node.inputs[0] for node in nodes}
        self._look_for_nan(needed_nodes(self.selection.network, operands.values()))
        values = lower(self.selection.network, results | operands, precision, supplier.feeds).exact
        function = self.backend.function({name: values[name] for name in results})
        mergers = {
            node.name: Merger(node.attrs["reduction"], zero_if_empty=node.op.name == "EpochAccumulator")
            for node in nodes
        }
        with self._minibatches("reducing over the batch") as minibatches:
            for minibatch in minibatches:
                tensors, layouts = supplier.supply(minibatch)
                for name, part in function(tensors, layouts).items():
                    axis = values[f"operand of {name}"].axis
                    mergers[name].add(part, layouts[axis].count if axis else 1)
        for name, merger in mergers.items():
            supplier.tensors[name] = merger.result().to(TORCH_TYPES[precision.computed_in])
            supplier.feeds[name] = Feed(precision.computed_in)

    def _widen_parameters(self) -> None:
        """A gradient has its parameter's type, and the minibatches' shares must not be rounded to a half type."""
        supplier, wide = self.supplier, self.selection.precision.computed_in
        for node in filter(is_learnable, self.selection.nodes):
            supplier.tensors[node.name] = supplier.tensors[node.name].to(TORCH_TYPES[wide])
            supplier.feeds[node.name] = Feed(wide)

    def write(self, writer: Writer | Printer) -> None:
        graphs, selection = self.graphs, self.selection
        sparse = {name for name, node in selection.outputs.items() if node.type.sparse and node.type.axis}
        values = graphs.outputs | graphs.wanted
        writer.expect({name: Stored(bool(value.axis), name in sparse) for name, value in values.items()})
        if self.split:
            for nodes in passes(selection):
                self._reduce_over_data(nodes)
            if selection.grad:
                self._widen_parameters()
            graphs = replace(selection, grad=selection.grad and summand(selection.grad)).graphs(self.supplier.feeds)
        self._look_for_nan(selection.nodes)
        function = function_of(graphs, self.backend)
        adds_up = self.split and graphs.differentiated and graphs.differentiated.axis
        totals = {name: Merger("sum") for name, value in graphs.wanted.items() if adds_up and not value.axis}
        with self._minibatches("running") as minibatches:
            for minibatch in minibatches:
                tensors, layouts = self.supplier.supply(minibatch)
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
