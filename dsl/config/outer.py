"""A config in the outer format: its commands, and the BrainScript that is embedded in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from brainc.dsl import limits
from brainc.dsl.config import keys
from brainc.dsl.config.blocks import Block, Setting
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.files import join
from brainc.dsl.config.kinds import Nested, choice
from brainc.dsl.config.settings import TextSetting, top_level
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Exhausted, Span, error, suggest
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
    "adapt": "fine-tune with a `train` command whose network uses `BS.Network.Load`",
    "SVD": "factor the matrices in Python, and give them with `--params`",
    **dict.fromkeys(("convertdbn", "exportdbn"), "parameters go in and out as .npz or .safetensors files"),
    **dict.fromkeys(("createLabelMap", "writeWordAndClass"), "write the list of labels with a script of your own"),
    "devtest": "it tests CNTK itself; `brainc check` tests a network",
}
_UNBUILT_BUILDERS = {
    "SimpleNetworkBuilder": (
        "`SimpleNetworkBuilder` is not supported",
        "write the layers in a `BrainScriptNetworkBuilder`, as in `Sequential (DenseLayer {512, activation=Sigmoid} "
        ": LinearLayer {10})`",
    ),
    "NDLNetworkBuilder": (
        "`NDLNetworkBuilder` is not supported: brainc reads BrainScript, not NDL",
        "write the network in a `BrainScriptNetworkBuilder`, where most of NDL's functions have the same names",
    ),
}
_COMMAND_KEYS = {name.lower() for name in ("action", "SGD", "reader", *keys.BUILDERS)}


class OuterConfig(Config):
    """A config of `key = value` lines and blocks, as most `.cntk` files are."""

    def __init__(self, first: Source | None, arguments: Sequence[str], loader: Loader = no_loader) -> None:
        text, files, self.warnings = join(first, arguments)
        members, self.variables = top_level(text)
        self.variables_used = self.variables.used
        self.top = Block(
            "", Span(files.configs[0] if files.configs else text.source.file), members, keys.TOP_LEVEL, files
        )
        self._loader = loader
        self._networks: dict[tuple[object, ...], Network] = {}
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
        try:
            block = Nested((keys.command_section(),)).read(setting, self.top)
        except Exhausted:
            raise
        except Error as fault:  # nobody should define variables only to learn that the builder is refused
            raise Error(*_refusals(setting), *fault.diagnostics) from None
        written = block.find("action")
        actions: tuple[str, ...] = block.get("action", ("train",))
        if written and block.get("action"):
            if len(actions) > limits.COMMANDS:
                raise written.error(f"there are more actions than the limit of {limits.COMMANDS:,}")
            actions = tuple(_action(item, block) for item in written.items())
        return Command(setting.name, actions, replace(block, section=keys.command_section(*actions)))

    def network(self, command: Command) -> Network:
        block = command.block
        builder = next(filter(None, (block.find(name) for name in keys.BUILDERS if name in block.section.kinds)), None)
        if (
            "edit" in command.actions
            and not block.find("BrainScriptNetworkBuilder")
            and (script := block.find("editPath"))
        ):
            help = (
                "give the command a `BrainScriptNetworkBuilder` that uses `BS.Network.Edit`, and an `outputModelPath`"
            )
            raise error("`editPath` is not supported: brainc reads BrainScript, not MEL", script.key_span, help=help)
        for name, (message, help) in _UNBUILT_BUILDERS.items():
            if builder and builder is block.find(name):
                hidden = any(map(block.find, keys.BUILDERS[2:]))
                help = (
                    "remove it: as in CNTK, it outranks the BrainScript network that is also here" if hidden else help
                )
                raise error(message, builder.key_span, help=help)
        if builder is None and {"train", "edit"} & set(command.actions):
            raise error(f"{block.title} has no network", block.span, help="add `BrainScriptNetworkBuilder = {...}`")

        device = block.get("deviceId", "auto")
        names = {
            "deviceId": -1.0 if device == "auto" else float(device),
            "traceLevel": float(block.get("traceLevel", 0)),
            "precision": self.top.get("precision", "float"),
        }
        if builder is None:
            return self._build(_loading(block), names, block.span)
        assert isinstance(builder, TextSetting)
        text = builder.text
        identity = (text, *(value for name, value in names.items() if name in text or "include" in text))
        if identity not in self._networks:
            self._networks[identity] = self._build(self._expression(builder), names, builder.key_span)
        return self._networks[identity]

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

    def _build(self, expression: syntax.Expression, names: dict[str, Any], whole: Span) -> Network:
        evaluator = Evaluator(expression.place, names=names, loader=self._load)
        return build(evaluator, partial(assemble_expression, evaluator, expression), whole)

    def _load(self, path: str) -> Network:
        return self._loader(path.replace("\\", "/"))


def _refusals(command: Setting) -> list[Diagnostic]:
    written = command.written_keys() if isinstance(command, TextSetting) else {}
    return [
        Diagnostic(message, written[name.lower()].span, help=help)
        for name, (message, help) in _UNBUILT_BUILDERS.items()
        if name.lower() in written
    ]


def _action(item: Setting, block: Block) -> str:
    if item.text in _UNBUILT_ACTIONS:
        raise item.error(f"the action `{item.text}` is not supported", _UNBUILT_ACTIONS[item.text])
    action: str = _ACTION.read(item, block)
    return action


def _loading(block: Block) -> syntax.Expression:
    """`BS.Network.Load` of the model that a command with no builder works on."""
    setting = block.find("modelPath")
    if not isinstance(setting, TextSetting) or not block.get("modelPath"):
        help = "give it a `modelPath`"
        if keys.BUILDERS[0] in block.section.kinds:
            help += " or a `BrainScriptNetworkBuilder`"
        raise error(f"{block.title} has no network", block.span, help=help)
    place: Place = setting.written[-1]
    function: syntax.Expression = syntax.Name("BS", place)
    for member in ("Network", "Load"):
        function = syntax.Select(function, syntax.Name(member, place), place)
    return syntax.Apply(function, (syntax.Literal(setting.text, place),), (), place)
