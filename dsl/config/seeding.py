"""The top-level key `randomNumbers`, and what it means for a network's parameters."""

from __future__ import annotations

from brainc.dsl.config.blocks import Block
from brainc.dsl.network.graph import Network
from brainc.dsl.ops.base import is_parameter


def wants_cntk_numbers(block: Block) -> bool:
    """Whether the config that holds this block does."""
    while block.outer:
        block = block.outer
    return "randomNumbers" in block.section.kinds and block.get("randomNumbers") == "CNTK"


def with_chosen_numbers(network: Network, top: Block, *, in_script: bool) -> Network:
    """Tells the parameters whose generator draws their values. CNTK reads BrainScript's scales as 32-bit floats."""
    if wants_cntk_numbers(top):
        chosen: dict[str, object] = {"generator": "CNTK", "singleScale": in_script}
        if top.get("forceConstantRandomSeed"):
            chosen["seed"] = 1
        for node in filter(is_parameter, network.nodes):
            if node.options["init"] not in ("values", "fixedValue"):
                node.options |= chosen
                node.attrs |= chosen
    return network
