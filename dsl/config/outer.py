"""A config in the outer format: its commands, and the BrainScript that is embedded in them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from brainc.dsl import limits
from brainc.dsl.config import keys
from brainc.dsl.config.blocks import Block, Setting
from brainc.dsl.config.config import Builders, Command, Config
from brainc.dsl.config.files import join
from brainc.dsl.config.kinds import Nested, choice
from brainc.dsl.config.seeding import wants_cntk_numbers, with_chosen_numbers
from brainc.dsl.config.settings import TextSetting, top_level
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error, suggest
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.evaluate.assembly import assemble_expression
from brainc.dsl.evaluate.base import Loader, no_loader
from brainc.dsl.evaluate.building import build
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.network.graph import Network
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.parser import parse_expression

NETWORK_ONLY = "network"  # the name of the one command of a config that has none

_ACTION = choice(*keys.ACTIONS, any_case=False, **keys.ACTION_ALIASES)
_UNBUILT_ACTIONS = {
    **dict.fromkeys(("convertdbn", "exportdbn"), "parameters go in and out as .npz or .safetensors files"),
    "devtest": "it tests CNTK itself; `brainc check` tests a network",
}
_COMMAND_KEYS = {name.lower() for name in ("action", "SGD", "reader", *keys.BUILDERS)}


class OuterConfig(Config):
    """A config of `key = value` lines and blocks, as most `.cntk` files are."""

    def __init__(
        self,
        first: Source | None,
        arguments: Sequence[str],
        loader: Loader = no_loader,
        builders: Builders | None = None,
    ) -> None:
        text, files, self.warnings = join(first, arguments)
        members, self.variables = top_level(text)
        self.variables_used = self.variables.used
        self.top = Block(
            "", Span(files.configs[0] if files.configs else text.source.file), members, keys.TOP_LEVEL, files
        )
        self._loader, self._builders = loader, builders or {}
        self._networks: dict[tuple[object, ...], tuple[Network, int]] = {}
        self._seeds_after: dict[str, int] = {}  # by command
        if setting := self.top.own("type"):
            raise error("`type` is no longer a top-level key", setting.key_span, help="write `precision` instead")

    def explain(self, diagnostic: Diagnostic) -> Diagnostic:
        return self.variables.explain(diagnostic)

    def command_names(self) -> list[str]:
        if names := self.top.get("command"):
            if len(names) > limits.COMMANDS:
                raise error(f"there are more commands than the limit of {limits.COMMANDS:,}", self.top.span)
            return list(names)
        if self.top.own("train"):
            return ["train"]
        blocks = self.defined_commands()
        if not blocks and any(map(self.top.own, keys.BUILDERS)):
            return [NETWORK_ONLY]
        help = (
            f"write `command = {':'.join(blocks[:5])}`"
            if blocks
            else "write `train = { BrainScriptNetworkBuilder = {...} }`"
        )
        raise error("the config has no `command`, and no block `train` to run in its place", self.top.span, help=help)

    def defined_commands(self) -> list[str]:
        return self._defined_commands

    @cached_property
    def _defined_commands(self) -> list[str]:
        taken = {name.lower() for name in keys.command_section(*keys.ACTIONS).reachable} | self.variables.used
        return [
            setting.name
            for setting in self.top
            if isinstance(setting, TextSetting) and setting.name.lower() not in taken
            if setting.written[0].text.startswith(("[", "{")) and setting.written_keys().keys() & _COMMAND_KEYS
        ]

    def command(self, name: str) -> Command:
        setting, listing = self.top.own(name), self.top.own("command")
        if setting is None and listing is None:
            return Command(name, (), replace(self.top, section=keys.command_section("edit")))
        if setting is None:
            assert listing
            blocks = self.defined_commands()
            help = suggest(name[:100], blocks) or (f"its commands are {', '.join(blocks[:10])}" if blocks else "")
            named = next(item for item in listing.items() if item.text.strip() == name)
            raise named.error(f"the config has no block `{name[:100]}` to run", help)
        block = Nested((keys.command_section(),)).read(setting, self.top)
        written = block.find("action")
        actions: tuple[str, ...] = block.get("action", ("train",))
        if written and block.get("action"):
            if len(actions) > limits.COMMANDS:
                raise written.error(f"there are more actions than the limit of {limits.COMMANDS:,}")
            actions = tuple(_action(item, block) for item in written.items())
        return Command(setting.name, actions, replace(block, section=keys.command_section(*actions)))

    def network(self, command: Command) -> Network:
        block = command.block
        key = network_key(command)
        builder = block.find(key) if key else None
        if builder and key not in keys.BUILDERS[2:]:
            if key not in self._builders:
                help = "write the network in a `BrainScriptNetworkBuilder`"
                raise error(f"`{key}` is not supported", builder.key_span, help=help)
            return with_chosen_numbers(self._builders[key](self, command), self.top, in_script=False)
        if builder is None and {"train", "edit"} & set(command.actions):
            raise error(f"{block.title} has no network", block.span, help="add `BrainScriptNetworkBuilder = {...}`")

        device = block.get("deviceId", "auto")
        names = {
            "deviceId": -1.0 if device == "auto" else float(device),
            "traceLevel": float(block.get("traceLevel", 0)),
            "precision": self.top.get("precision", "float"),
        }
        if builder is None:
            return self._build(
                _loading(block, "origModelFileName" if "adapt" in command.actions else "modelPath"), names, block.span
            )[0]
        assert isinstance(builder, TextSetting)
        text, seeds = builder.text, self._seeds_before(command) if wants_cntk_numbers(self.top) else 0
        identity = (text, seeds, *(value for name, value in names.items() if name in text or "include" in text))
        if identity not in self._networks:
            self._networks[identity] = self._build(self._expression(builder), names, builder.key_span, seeds)
        network, self._seeds_after[command.name.lower()] = self._networks[identity]
        return with_chosen_numbers(network, self.top, in_script=True)

    def _seeds_before(self, command: Command) -> int:
        """CNTK counts BrainScript's seeds on from one command to the next. A resumed run must count the same."""
        seeds, written = 0, set()
        for name in takewhile(command.name.lower().__ne__, map(str.lower, self.command_names())):
            with suppress(Error):  # it is reported for that command
                earlier = self.command(name)
                is_given_model = f"{earlier.block.get('modelPath')}.0" in written  # and so makes no network
                if name not in self._seeds_after and network_key(earlier) in keys.BUILDERS[2:] and not is_given_model:
                    self.network(earlier)
                if "outputModelPath" in earlier.block.section.kinds:
                    written.add(earlier.block.get("outputModelPath"))
                seeds = seeds if is_given_model else self._seeds_after.get(name, seeds)
            self._seeds_after[name] = seeds
        return seeds

    def _expression(self, builder: TextSetting) -> syntax.Expression:
        if not builder.text.startswith(("{", "[", "(")):
            help = "its bracket must open on the same line" if builder.text == "true" else ""
            raise builder.error(f"`{builder.name}` must be a record in `{{ }}` or an expression in `( )`", help)
        parts = [parse_expression(part, self.top.files.configs) for part in builder.parts]
        if builder.text[0] == "(" and len(parts) == 1:
            return parts[0]
        members: dict[str, syntax.Binding] = {}
        for part in parts:
            if not isinstance(part, syntax.RecordLiteral):
                help = "a `[ ]` adds its members to an earlier record; a `{ }` replaces the whole network"
                raise builder.error(f"`{builder.name}` must be a record of definitions here", help)
            members |= {member.name: member for member in part.members}
        record = syntax.RecordLiteral(tuple(members.values()), builder.key)
        return syntax.New(syntax.Name("ComputationNetwork", builder.key), record, builder.key)

    def _build(
        self, expression: syntax.Expression, names: dict[str, Any], whole: Span, seeds: int = 0
    ) -> tuple[Network, int]:
        """And the seeds that have been used then, of which `seeds` were used before."""
        evaluator = Evaluator(expression.place, names=names, loader=self.load)
        evaluator.nodes.seeds = seeds
        return build(evaluator, partial(assemble_expression, evaluator, expression), whole), evaluator.nodes.seeds


def network_key(command: Command) -> str:
    """The key that gives a command its network, if one does. As in CNTK, the older builders outrank BrainScript."""
    block = command.block
    if "edit" in command.actions and block.find("editPath") and not block.find("BrainScriptNetworkBuilder"):
        return "editPath"
    return next((name for name in keys.BUILDERS if name in block.section.kinds and block.find(name)), "")


def _action(item: Setting, block: Block) -> str:
    if item.text in _UNBUILT_ACTIONS:
        raise item.error(f"the action `{item.text}` is not supported", _UNBUILT_ACTIONS[item.text])
    action: str = _ACTION.read(item, block)
    return action


def _loading(block: Block, key: str) -> syntax.Expression:
    """`BS.Network.Load` of the model that a command with no builder works on."""
    setting = block.find(key)
    if not isinstance(setting, TextSetting) or not block.get(key):
        help = f"give it {'a' if key == 'modelPath' else 'an'} `{key}`"
        if keys.BUILDERS[0] in block.section.kinds:
            help += " or a `BrainScriptNetworkBuilder`"
        raise error(f"{block.title} has no network", block.span, help=help)
    place: Place = setting.written[-1]
    function: syntax.Expression = syntax.Name("BS", place)
    for member in ("Network", "Load"):
        function = syntax.Select(function, syntax.Name(member, place), place)
    return syntax.Apply(function, (syntax.Literal(setting.text, place),), (), place)
