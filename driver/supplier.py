"""A command's input files and parameters, as tensors on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from brainc.driver.feeding import Arrays, bind, from_samples, host_type, parameter_tensor, stored_parameters
from brainc.driver.selection import Selection
from brainc.driver.splitting import samples_for
from brainc.driver.statistics import MomentFinder, Moments, rounds, statistic
from brainc.dsl.diagnostics.errors import Diagnostic, Error, error, suggest
from brainc.formats.data import Csr, Minibatch, StreamSpec
from brainc.formats.inputs import JoinedInputs, open_inputs
from brainc.lowering.ir.graph import DType
from brainc.lowering.lower import INPUTS
from brainc.lowering.rules.context import Feed, shape_of
from brainc.runtime.backends import Backend
from brainc.runtime.layout import Layouts

Report = Callable[[Diagnostic], None]
_NOT_RANDOM = ("fixedValue", "values", "zero", "bilinear")


def open_source(
    selection: Selection, specs: Sequence[str], aliases: Mapping[str, str], report: Report
) -> tuple[Selection, JoinedInputs]:
    """Inputs that would only get a gradient of zeros are dropped from the selection if the files lack them."""
    names = selection.network.named(*INPUTS)
    for name in aliases:
        if name not in names:
            raise error(f"--alias names `{name}`, which is no input of the network", help=suggest(name, names))

    aliases = {names[name].name: stream for name, stream in aliases.items()}
    warn = cache(report)  # a second attempt meets the same things to warn of

    def opened(selection: Selection) -> JoinedInputs:
        if selection.inputs and not specs:
            raise error(f"no data was given for `{selection.inputs[0].name}`", help="name a file with --input")
        streams = [
            StreamSpec(
                node.name, shape_of(node), node.type.sparse, tuple(name for name in names if names[name] is node)
            )
            for node in selection.inputs
        ]
        source = open_inputs(specs, streams, aliases=aliases, dtype=host_type(selection.precision), warn=warn)
        next(source.minibatches(1))
        return source

    fewer = replace(selection, unused_inputs=False)
    try:
        return selection, opened(selection)
    except Error:
        if fewer.inputs == selection.inputs:
            raise
    return fewer, opened(fewer)


def _read(selection: Selection, params: Path | Arrays | None, report: Report) -> Arrays:
    if params is None or isinstance(params, dict):
        return params or {}
    return stored_parameters(selection.network, params, selection.precision, report)


def given_values(
    selection: Selection,
    params: Path | None,
    opener: Callable[[Selection], tuple[Selection, JoinedInputs]],
    backend: Backend,
    report: Report,
    note: Callable[[str], None],
    check: Callable[[Selection, Supplier, Backend, Iterable[Minibatch]], None] | None = None,
) -> Arrays:
    """Those of the file `params`, and the statistics that still lack one, found from the input.

    `check` is shown what each round of statistics is computed from.
    """
    network, precision = selection.network, selection.precision
    given = _read(selection, params, report)
    for nodes in rounds(network, selection.nodes, given):
        listed = ", ".join(node.name for node in nodes)
        note(f"the statistics {listed} have no value, and are computed from the input; give others with --params")
        operands, source = opener(Selection(network, {node.name: node.inputs[0] for node in nodes}, precision))
        supplier = Supplier(operands, next(source.minibatches(1)), given, backend.device, report)
        find = MomentFinder(network, nodes, precision, supplier.feeds, backend)
        moments = {node.name: Moments() for node in nodes}
        size = samples_for(operands.graphs(supplier.feeds).roots)
        if check:
            check(operands, supplier, backend, source.minibatches(size))
        for minibatch in source.minibatches(size):
            moments = {name: moments[name] + part for name, part in find(*supplier.supply(minibatch)).items()}
        given |= {node.name: statistic(node, moments[node.name]) for node in nodes}
    return given


def with_stand_ins(selection: Selection, params: Path | None, report: Report) -> Arrays:
    """The values of the file `params`, and those of standardised data for the statistics that still lack one."""
    given, dtype = _read(selection, params, report), host_type(selection.precision)
    lacking = [node for nodes in rounds(selection.network, selection.nodes, given) for node in nodes]
    return given | {node.name: np.full(shape_of(node), node.op.name == "InvStdDev", dtype) for node in lacking}


class Supplier:
    """Holds the parameters, and adds a minibatch's inputs to them. `first` shows which inputs come sparse."""

    def __init__(
        self, selection: Selection, first: Minibatch, params: Path | Arrays | None, device: torch.device, report: Report
    ) -> None:
        self._inputs, self._device, precision = selection.inputs, device, selection.precision
        given = _read(selection, params, report)
        for name, array in given.items():
            _check_range(name, array, precision)
        nodes = selection.parameters(given)
        self.tensors = {node.name: parameter_tensor(node, given, precision, device) for node in nodes}
        self.random = [n.name for n in nodes if n.name not in given and n.attrs["init"] not in _NOT_RANDOM]
        self.feeds = {name: Feed(precision) for name in self.tensors}
        for name, feed in selection.declared_feeds().items():
            self.feeds[name] = replace(feed, sparse=isinstance(first.streams[name].data, Csr))

    def supply(self, minibatch: Minibatch) -> tuple[dict[str, Tensor], Layouts]:
        for name, x in minibatch.streams.items():
            _check_range(name, x.data.values if isinstance(x.data, Csr) else x.data, self.feeds[name].dtype)
        fed = {name: from_samples(x, self.feeds[name].dtype, self._device) for name, x in minibatch.streams.items()}
        tensors, layouts = bind(self._inputs, fed, minibatch.ids)
        return tensors | self.tensors, layouts


def _check_range(name: str, values: np.ndarray, dtype: DType) -> None:
    """Files are read as float32, which holds more than half precision does."""
    if dtype is DType.HALF:
        with np.errstate(over="ignore"):
            lost = values[np.isinf(values.astype(np.float16)) & np.isfinite(values)]
        if lost.size:
            message = f"`{name}` holds {lost[0]:g}, and half precision ends at 65504"
            raise error(message, help="use --precision bfloat16 or float")
