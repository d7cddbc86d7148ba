"""`NDLNetworkBuilder`: a command's block to a typed network."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from brainc.dsl.config.blocks import Block, Setting
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.keys import NDL_BUILDER
from brainc.dsl.config.kinds import Nested
from brainc.dsl.config.settings import TextSetting
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error, suggest
from brainc.dsl.evaluate.building import without_collection
from brainc.dsl.evaluate.models import MissingModel
from brainc.dsl.network.graph import Network
from brainc.older.ndl.draft import Budget, Draft
from brainc.older.ndl.expansion import Expansion
from brainc.older.ndl.shared import Shared
from brainc.older.ndl.syntax import parse_ndl
from brainc.older.ndl.texts import Script, Texts, named, ndl_script


@dataclass(eq=False, repr=False)
class DescribedNetwork(Network):
    """A network with the macro calls that made it, from which it can be written as BrainScript."""

    expansion: Expansion | None = None


def described(config: Config, command: Command, shared: Shared) -> Network:
    setting = command.block.find("NDLNetworkBuilder")
    assert setting
    block = Nested((NDL_BUILDER,)).read(setting, command.block)
    texts, description = Texts(config, block), block.get("networkDescription")
    if description and not texts.find(description) and (start := _starting_model(config, command)):
        try:
            return config.load(start)
        except FileNotFoundError:
            message = f"there is neither the file `{description}` nor the model `{start}`"
            raise MissingModel(start, Diagnostic(message, block.span_of("networkDescription"))) from None
    with without_collection():
        shared.seed_offset = block.get("randomSeedOffset", 0)
        shared.define(texts.macro_files(texts.substituted))
        expansion = Expansion(Draft(Budget()), shared)
        expansion.run(_script(config, block, texts))
        expansion.link()
        if not expansion.draft.nodes:
            raise error(
                "the network has no nodes", _whole(block), help="define some, as in `x = Input(3, tag=feature)`"
            )
        network = expansion.draft.finish(
            _whole(block), [*shared.warnings.values(), *_idle_keys(config, block, setting)]
        )
    return DescribedNetwork(**vars(network), expansion=expansion)


def _whole(block: Block) -> Span:
    """A file that is checked by itself has no config to point at."""
    return block.span if block.files.configs else Span(block.get("networkDescription", block.span.file))


def _script(config: Config, block: Block, texts: Texts) -> Script:
    chosen = {key: setting for key in ("load", "run") if block.get(key) and (setting := block.find(key))}
    description = block.find("networkDescription")
    if isinstance(description, TextSetting) and (name := block.get("networkDescription")):
        if "+" in name and not texts.find(name):
            raise description.error("`networkDescription` names one file", "files of macros are named in `ndlMacros`")
        return ndl_script(texts.substituted(texts.read(name, description.written[-1])), chosen)
    if "run" not in chosen:
        help = "name a file with `networkDescription = FILE`, or a block of the config with `run = NAME`"
        raise error(f"{block.title} has no network", block.span, help=help)
    config.variables_used.update(name.lower() for key in chosen for name in block.get(key))
    blocks = texts.visible()
    return [statement for names in chosen.values() for part in named(names, blocks) for statement in parse_ndl(part)]


def _starting_model(config: Config, command: Command) -> str | None:
    """Training goes on from `<modelPath>.0` and never opens the description, if that model is or will be there."""
    if "train" not in command.actions or not (path := command.block.get("modelPath")):
        return None
    names, start = config.command_names(), f"{path}.0"
    earlier = map(config.command, names[: names.index(command.name)] if command.name in names else ())
    written = (other.block.files.path(x.text) for other in earlier for x in other.block if not x.is_block)
    return start if os.path.exists(start) or start in written else None


def _idle_keys(config: Config, block: Block, builder: Setting) -> Iterator[Diagnostic]:
    if block.get("dumpFileName"):
        help = "`brainc dump` lists the nodes"
        yield Diagnostic("`dumpFileName` has no effect", block.span_of("dumpFileName"), help=help, severity="warning")
    if builder.name.lower() in config.variables_used:
        return  # the block is itself the script
    known = {name.lower() for name in NDL_BUILDER.kinds} | config.variables_used
    for setting in block:
        if setting.name.lower() not in known and (help := suggest(setting.name[:100], NDL_BUILDER.kinds)):
            message = f"`{setting.name}` is not a key of {NDL_BUILDER.title}, and has no effect"
            yield Diagnostic(message, setting.key_span, help=help, severity="warning")
