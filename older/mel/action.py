"""The action `edit` with an `editPath`: runs the script, and then writes what it has saved and dumped."""

from __future__ import annotations

import sys

from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.keys import precision_of_weights
from brainc.dsl.config.outer import network_key
from brainc.dsl.diagnostics.render import printable, render
from brainc.formats.atomic import write_atomically
from brainc.formats.models.opening import write_model
from brainc.older.mel.script import EditedNetwork, Saved
from brainc.training.actions import inspection
from brainc.training.actions.dumping import dumped
from brainc.training.locking import holding


def edit(config: Config, command: Command, backend: str) -> None:
    """A script always runs, whatever `makeMode` says."""
    if network_key(command) != "editPath":
        inspection.edit(config, command, backend)
        return
    network, precision = config.network(command), precision_of_weights(config.top)
    assert isinstance(network, EditedNetwork)
    for warning in network.warnings:
        print(render(config.explain(warning)), file=sys.stderr)
    for result in network.results:
        if isinstance(result, Saved):
            with holding(result.path):
                write_model(result.path, result.network, {}, precision)
            print(printable(f"Model with {len(result.network.nodes)} nodes saved as '{result.path}'."), file=sys.stderr)
        else:
            pieces = dumped(result.nodes, precision, result.with_values, metadata=True)
            write_atomically(result.path, (piece.encode() for piece in pieces))
