"""What a command adds to a network with a lattice criterion: the options of `SGD`, and what its reader must know."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import NamedAxis, Type
from brainc.dsl.ops import OPS
from brainc.dsl.ops.base import Fault
from brainc.dsl.ops.lattices import DEFAULTS, FILES, FROM_READER, LATTICE, WITH_INPUT, check_option
from brainc.formats.data import HmmFiles, LatticeUse
from brainc.training.log import Log

_HIDDEN = "the reader's lattices"  # an input and its axis; no user's node has a blank in its name


def take_options(network: Network, sgd: Block, log: Log) -> None:
    """Gives each `SequenceWithSoftmax` the options of `SGD`. Saved models keep them, for `test`."""
    for node in network.named(FROM_READER).values():
        for name, default in DEFAULTS.items():
            node.options[name] = sgd.get(name, default)
            try:
                check_option(name, node.options[name])
            except Fault as fault:
                raise error(f"`{FROM_READER}` {fault.message}", sgd.span_of(name), help=fault.help) from None
    if not network.named(FROM_READER):
        for node in dict.fromkeys(network.named(WITH_INPUT).values()):
            _warn_of_ignored_options(node, sgd, log)


def _warn_of_ignored_options(node: Node, sgd: Block, log: Log) -> None:
    for name in DEFAULTS:
        if sgd.get(name) not in (None, node.options[name]):
            message = f"`{name}` in `SGD` has no effect on `{node.name}`"
            log.warn(message, sgd.span_of(name), help=f"as in CNTK, `{WITH_INPUT}` takes it as an argument")


def warn_of_adjusting(criterion: Node, sgd: Block, log: Log) -> None:
    if criterion.op.name in (WITH_INPUT, FROM_READER) and (adjusting := sgd.get("AutoAdjust")):
        mode = adjusting.get("autoAdjustLR", "none")
        if mode == "searchBeforeEpoch" or (mode != "none" and not adjusting.get("UseEvalCriterionControlLR")):
            message = f"`autoAdjustLR` takes a lower `{criterion.name}` for a better one, but this criterion rises"
            help = "give the rates, or use `adjustAfterEpoch` with `UseEvalCriterionControlLR = true`"
            log.warn(message, adjusting.span_of("autoAdjustLR"), help=help)


def with_lattice_input(network: Network) -> Network:
    """A copy in which each `SequenceWithSoftmax` reads its lattices as an input, which no saved model has.

    They are then a stream like any other, and go with their utterances into every part of a minibatch.
    """
    if not (criteria := list(dict.fromkeys(network.named(FROM_READER).values()))):
        return network
    lattices = Node(_HIDDEN, OPS["InputValue"], {}, criteria[0].site)
    lattices.type = Type((1,), NamedAxis(_HIDDEN))
    copies = {node: copy(node) for node in network.nodes}
    for node, twin in copies.items():
        twin.inputs = [copies[x] for x in node.inputs] + [lattices] * (node in criteria)
    nodes = list(copies.values())
    nodes.insert(min(map(network.nodes.index, criteria)), lattices)
    return replace(
        network,
        nodes=nodes,
        by_name={node.name: node for node in nodes},
        groups={group: [copies[x] for x in listed] for group, listed in network.groups.items()},
        aliases={name: copies[x] for name, x in network.aliases.items()},
    )


def lattice_inputs(network: Network) -> dict[Node, LatticeUse]:
    uses: dict[Node, LatticeUse] = {}
    for node in network.named(WITH_INPUT, FROM_READER).values():
        if len(node.inputs) > LATTICE:
            files = HmmFiles(*(node.options[name] for name in FILES)) if node.op.name == WITH_INPUT else None
            use = LatticeUse(node.name, node.inputs[1].type.size, files)
            first = uses.setdefault(node.inputs[LATTICE], use)
            if (first.states, first.files) != (use.states, use.files):
                message = (
                    f"`{first.criterion}` and `{node.name}` share their lattices, but not their HMM files and states"
                )
                raise error(message, node.span, help="give each an input of its own")
    for node in network.nodes if uses else ():
        for x in node.inputs[:LATTICE] if node.op.name in (WITH_INPUT, FROM_READER) else node.inputs:
            if x in uses:
                message = f"`{node.name}` reads `{x.name}`, which holds the lattices of `{uses[x].criterion}`"
                raise error(message, node.span, help="no other node can read them")
    return uses
