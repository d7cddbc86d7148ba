"""The form of a config that is all BrainScript: `actions = new TrainAction {...}`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from brainc.dsl import limits
from brainc.dsl.config import keys
from brainc.dsl.config.blocks import Block, Members, Setting
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.files import Files, join, split_arguments
from brainc.dsl.config.overrides import names_read, override
from brainc.dsl.config.seeding import with_chosen_numbers
from brainc.dsl.diagnostics.errors import Span, error
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.evaluate import actions
from brainc.dsl.evaluate.base import Loader, no_loader
from brainc.dsl.evaluate.building import build
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.network.graph import Network
from brainc.dsl.syntax.parser import parse
from brainc.dsl.values import kind_of

_OUTER_ONLY = {
    "command": "list the actions in `actions`",
    "type": "write `precision` instead",
    "DoneFile": "write `doneFile` instead",
}


class ScriptSetting(Setting):
    """A member of a BrainScript record, seen as a config's setting."""

    def __init__(self, record: actions.Settings, name: str) -> None:
        self.name = name
        self._record = record

    @cached_property
    def value(self) -> Any:
        return self._record.get(self.name)

    @property
    def span(self) -> Span:
        return self._record.span_of(self.name)

    @property
    def key_span(self) -> Span:
        return self.span

    @property
    def text(self) -> str:
        return ":".join(map(_text, self.value)) if isinstance(self.value, tuple) else _text(self.value)

    @property
    def is_block(self) -> bool:
        return isinstance(self.value, actions.Settings)

    def items(self) -> list[Setting]:
        found: list[Setting] = []
        for value in self.value if isinstance(self.value, tuple) else [self.value]:
            item = ScriptSetting(self._record, self.name)
            item.value = value
            found.append(item)
        return found

    def members(self) -> Members:
        if not self.is_block:
            raise self.error(f"`{self.name}` must be a record, not {kind_of(self.value)}")
        return _members(self.value)


def _members(record: actions.Settings) -> Members:
    return Members({name: ScriptSetting(record, name) for name in record.names}, fold=str)


def _text(value: Any) -> str:
    if isinstance(value, bool | float):
        return repr(value).lower().removesuffix(".0")
    return value if isinstance(value, str) else "a record" if isinstance(value, actions.Settings) else kind_of(value)


class ScriptConfig(Config):
    """Each argument replaces or adds a top-level member."""

    def __init__(self, source: Source, arguments: Sequence[str], loader: Loader = no_loader) -> None:
        moves = [argument for argument in arguments if argument.lower().startswith("currentdirectory=")]
        files = join(None, moves)[1] if moves else Files()
        source = Source(os.path.abspath(source.file), source.text) if moves else source
        files.configs.append(source.file)
        members = {member.name: member for member in parse(source)}
        members |= {member.name: member for text in split_arguments(arguments) for member in override(text)}
        for name, help in _OUTER_ONLY.items():
            if name in members:
                message = f"`{name}` has no meaning in a config that is all BrainScript"
                raise error(message, members[name].place.span, help=help)
        self._loader = loader
        self._evaluator = Evaluator(Place(source, 0, 1), loader=loader)
        self._record = actions.top_level(self._evaluator, tuple(members.values()))
        self.top = Block("", Span(source.file), _members(self._record), keys.TOP_LEVEL, files)
        self.warnings = []
        self.variables_used = names_read(source) | {"actions"}

    @cached_property
    def _actions(self) -> dict[str, ScriptSetting]:
        found = actions.actions(self._record)
        if len(found) > limits.COMMANDS:
            raise error(
                f"there are more actions than the limit of {limits.COMMANDS:,}", self._record.span_of("actions")
            )
        names = ["actions"] if len(found) == 1 else [f"actions[{index}]" for index in range(len(found))]
        settings = {name: ScriptSetting(self._record, "actions") for name in names}
        for setting, action in zip(settings.values(), found, strict=True):
            setting.value = action
        return settings

    def command_names(self) -> list[str]:
        return list(self._actions)

    def command(self, name: str) -> Command:
        record = self._actions[name].value
        block = Block(name, record.span, _members(record), keys.TRAIN_ACTION, self.top.files, self.top)
        return Command(name, ("train",), block)

    def network(self, command: Command) -> Network:
        network = build(self._evaluator, self._actions[command.name].value.network, command.block.span)
        return with_chosen_numbers(network, self.top, in_script=True)
