"""The files that `--input` and `--params` name, for `run` and `bench`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from brainc.driver.parameters import Arrays, host_type, stored_parameters
from brainc.driver.selection import Selection
from brainc.driver.statistics import rounds
from brainc.dsl.diagnostics.errors import Diagnostic, Error, error, suggest
from brainc.dsl.ops.lattices import FROM_READER, WITH_INPUT
from brainc.formats.data import StreamSpec
from brainc.formats.inputs import JoinedInputs, open_inputs
from brainc.lowering.lower import INPUTS
from brainc.lowering.rules.context import shape_of

Report = Callable[[Diagnostic], None]


def refuse_lattices(selection: Selection) -> None:
    for node in selection.nodes:
        if node.op.name in (WITH_INPUT, FROM_READER):
            help = "choose outputs that do not depend on it with `--node`, or compute it in a config's `test` command"
            raise error(f"`{node.name}` needs lattices, which only a config's reader gives", node.span, help=help)


def open_source(
    selection: Selection, specs: Sequence[str], aliases: Mapping[str, str], report: Report
) -> tuple[Selection, JoinedInputs]:
    """Inputs that would only get a gradient of zeros are dropped from the selection if the files lack them."""
    refuse_lattices(selection)
    names = selection.network.named(*INPUTS)
    for name in aliases:
        if name not in names:
            raise error(f"--alias names `{name}`, which is no input of the network", help=suggest(name, names))

    aliases = {names[name].name: stream for name, stream in aliases.items()}
    transcripts = selection.network.operands("CTC", 1)
    warn = cache(report)  # a second attempt meets the same things to warn of

    def opened(selection: Selection) -> JoinedInputs:
        if selection.inputs and not specs:
            raise error(f"no data was given for `{selection.inputs[0].name}`", help="name a file with --input")
        streams = [
            StreamSpec(
                node.name,
                shape_of(node),
                node.type.sparse,
                tuple(name for name in names if names[name] is node),
                may_be_empty=node in transcripts,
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


def given_values(selection: Selection, params: Path | None, report: Report) -> Arrays:
    return stored_parameters(selection.network, params, selection.precision, report) if params else {}


def with_stand_ins(selection: Selection, params: Path | None, report: Report) -> Arrays:
    """The values of the file `params`, and those of standardised data for the statistics that still lack one."""
    given, dtype = given_values(selection, params, report), host_type(selection.precision)
    for nodes in rounds(selection.network, selection.nodes, given):
        given |= {node.name: np.full(shape_of(node), 0 if node.op.name == "Mean" else 1, dtype) for node in nodes}
    return given
