"""A config as its users see it: blocks of settings, from which typed values are read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from brainc.dsl.config.files import Files
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error


class Setting(ABC):
    """One key's value, or one item of it. It has no type until a `Kind` reads it."""

    name: str  # as the user spelt it

    @property
    @abstractmethod
    def key_span(self) -> Span: ...

    @property
    @abstractmethod
    def span(self) -> Span:
        """Where the value is written."""

    @property
    @abstractmethod
    def text(self) -> str: ...

    @property
    @abstractmethod
    def is_block(self) -> bool: ...

    @abstractmethod
    def items(self) -> list[Setting]:
        """The value as an array; a single value is an array of one."""

    @abstractmethod
    def members(self) -> Members:
        """The value as a block."""

    def error(self, message: str, help: str = "") -> Error:
        return error(message, self.span, help=help)


@dataclass
class Members:
    """The settings written in one block, by key, and the warnings from reading them."""

    settings: dict[str, Setting]  # by `fold` of the name
    fold: Callable[[str], str] = str.lower
    warnings: list[Diagnostic] = field(default_factory=list)


class Kind(Protocol):
    """What a key may hold, and what Python value that comes to."""

    @property
    def inherited(self) -> bool:
        """Whether a block that lacks the key takes it from the blocks around it."""

    @property
    def sections(self) -> tuple[Section, ...]:
        """For a key that holds blocks, the sorts that they may be of."""

    def read(self, setting: Setting, block: Block) -> Any: ...


@dataclass(frozen=True, eq=False)
class Section:
    """The keys of one sort of block."""

    title: str
    kinds: Mapping[str, Kind]
    others: Kind | None = None  # of blocks that the user names, such as a reader's streams
    built: bool = True  # if not, its keys are not known

    @cached_property
    def reachable(self) -> dict[str, Kind]:
        """The keys that mean something here: its own, and those that its blocks inherit."""
        inner = (section for kind in (*self.kinds.values(), self.others) if kind for section in kind.sections)
        passed_on = {name: kind for section in inner for name, kind in section.reachable.items() if kind.inherited}
        return passed_on | dict(self.kinds)


@dataclass(eq=False)
class Block:
    """One block of a config. It reads each key as the kind of value that its section expects."""

    path: str  # such as `train.SGD`; empty at the top level
    span: Span
    members: Members
    section: Section
    files: Files
    outer: Block | None = None

    def __iter__(self) -> Iterator[Setting]:
        return iter(self.members.settings.values())

    def own(self, name: str) -> Setting | None:
        return self.members.settings.get(self.members.fold(name))

    def find(self, name: str) -> Setting | None:
        """The innermost setting of a key, not yet read."""
        kind, setting = self.section.kinds.get(name), self.own(name)
        if setting is None and self.outer and (kind is None or kind.inherited):
            return self.outer._inherited(name)
        return setting

    def _inherited(self, name: str) -> Setting | None:
        return self.own(name) or (self.outer._inherited(name) if self.outer else None)

    def get(self, name: str, default: Any = None) -> Any:
        """A value of the type that the section gives the key; `default` if there is none, or it is `default`."""
        kind, setting = self.section.kinds[name], self.find(name)
        if setting is None or (not setting.is_block and setting.text == "default"):
            return default
        return kind.read(setting, self)

    def require(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise error(f"{self.title} needs the key `{name}`", self.span)
        return value

    def span_of(self, name: str) -> Span:
        """Where a key's value is written, or else where the block is."""
        setting = self.find(name)
        return setting.span if setting else self.span

    def named_blocks(self) -> dict[str, Block]:
        """The blocks whose names the user chose, such as a reader's streams."""
        kind, known = self.section.others, set(map(self.members.fold, self.section.kinds))
        chosen = (s for key, s in self.members.settings.items() if key not in known and s.is_block)
        return {setting.name: kind.read(setting, self) for setting in chosen} if kind else {}

    def enter(self, setting: Setting, section: Section) -> Block:
        """A setting as a block. As in CNTK it inherits from the block that reads it, wherever it is written."""
        path = f"{self.path}.{setting.name}" if self.path else setting.name
        return Block(path, setting.key_span, setting.members(), section, self.files, self)

    @property
    def title(self) -> str:
        return f"`{self.path}`" if self.path else "the config"
