"""What every action is given."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from brainc.driver.parameters import host_type
from brainc.driver.selection import is_learnable
from brainc.dsl.config.blocks import Block, Section
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.survey import left_out
from brainc.dsl.diagnostics.errors import Span
from brainc.dsl.network.graph import Network, Node
from brainc.formats.data import StreamSpec
from brainc.formats.models.opening import load_network
from brainc.lowering.ir.graph import PRECISIONS, DType
from brainc.lowering.rules.context import shape_of
from brainc.runtime.backends import Backend
from brainc.training.lattices import lattice_inputs
from brainc.training.log import Log
from brainc.training.readers.reader import Reader, open_reader
from brainc.training.workers import ALONE, Workers


def load_for(top: Block, log: Log, path: str) -> Network:
    """A saved model, for a config that may compute in less than its precision without having said so."""
    network = load_network(path)
    if network.precision == "double" and not top.find("precision"):
        message = f"{path} is in double precision, and a config without the key `precision` rounds it to float"
        log.warn(message, Span(path), help="set `precision` to `double`, or to `float` if that is meant")
    return network


@dataclass(frozen=True)
class Job:
    """One action of one of a config's commands."""

    config: Config
    command: Command
    backend: Backend
    workers: Workers
    log: Log
    readers: Mapping[Section, Callable[..., Reader]] = field(default_factory=dict)  # in place of `open_reader`

    @property
    def block(self) -> Block:
        return self.command.block

    @property
    def precision(self) -> DType:
        return PRECISIONS[self.config.top.get("precision", "float")]

    def network(self) -> Network:
        network = self.config.network(self.command)
        for warning in network.warnings:
            self.log.report(self.config.explain(warning))
        return network

    def model(self, path: str) -> Network:
        return load_for(self.config.top, self.log, path)

    def named_nodes(self, key: str, network: Network) -> list[Node] | None:
        """Those that a key lists, or None without the key. The network may have been loaded since it was checked."""
        setting = self.block.find(key)
        if setting is None or not self.block.get(key):
            return None
        known = network.meant_by(self.block.get(key))
        for item in setting.items():
            if item.text not in known:
                self.log.report(left_out(item.text, item.span, key, known))
        return list(dict.fromkeys(known[item.text] for item in setting.items() if item.text in known))

    def reader(
        self,
        key: str,
        network: Network,
        inputs: Sequence[Node],
        *,
        randomize: bool,
        in_order: bool = False,
        splitting: Workers = ALONE,
    ) -> Reader:
        """`randomize` is the default of that key. The other options are those of `open_reader`."""
        lattices = lattice_inputs(network)
        transcripts, marked = network.operands("CTC", 1), network.operands("LabelsToGraph", 0)
        streams = [
            StreamSpec(
                node.name,
                shape_of(node),
                node.type.sparse,
                tuple(name for name, named in network.aliases.items() if named is node),
                node.type.axis.name if node.type.axis else "",
                lattices.get(node),
                may_be_empty=node in transcripts,
                needs_marks=node in marked,
            )
            for node in inputs
        ]
        block, dtype = self.block.require(key), host_type(self.precision)
        reader = self.readers.get(block.section, open_reader)(
            block,
            streams,
            dtype,
            randomize_by_default=randomize,
            warn=self.log.report,
            in_order=in_order,
            workers=self.workers,
            splitting=splitting,
        )
        reader.has_spare_core = self.backend.device.type != "cpu" or torch.get_num_threads() < (os.cpu_count() or 1)
        return reader

    def warn_if_untrained(self, network: Network, verb: str) -> None:
        """If all the learnable parameters still have their initial values."""
        learnable = list(filter(is_learnable, network.nodes))
        if learnable and not any("values" in node.attrs for node in learnable):
            help = (
                "as in CNTK, a network that the command can see outranks `modelPath`; move it into the training command"
            )
            self.log.warn(f"{self.block.title} {verb} a network that has not been trained", self.block.span, help=help)

    def warn_of_unbuilt(self, block: Block, **reasons: str) -> None:
        """Names those of the keys that ask for something."""
        for key, reason in reasons.items():
            if (setting := block.find(key)) and block.get(key):
                self.log.warn(f"`{setting.name}` is not supported, and has no effect", setting.key_span, help=reason)
