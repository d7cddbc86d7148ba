"""The types of a config's values."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from brainc.dsl.config.blocks import Block, Kind, Section, Setting
from brainc.dsl.config.variables import shortened
from brainc.dsl.diagnostics.errors import suggest

T = TypeVar("T")
_REAL = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
_INFINITY = re.compile(r"([-+]?)[0-9.]*#inf(\s+#.*)?", re.IGNORECASE)  # its `#` hides a comment after it
_BOOLEANS = {**dict.fromkeys(("true", "t", "1"), True), **dict.fromkeys(("false", "f", "0", ""), False)}


@dataclass(frozen=True)
class Scalar:
    allowed: str
    convert: Callable[[str], Any]  # gives None for a text that is not allowed
    words: tuple[str, ...] = ()  # to suggest
    inherited: bool = True
    sections: tuple[Section, ...] = ()

    def read(self, setting: Setting, block: Block) -> Any:
        text = setting.text
        value = self.convert(text.strip())
        if value is None:
            found = f"`{shortened(text)}`" if text.strip() else "empty"
            raise setting.error(f"`{setting.name}` must be {self.allowed}, not {found}", self._help(text))
        return value

    def _help(self, text: str) -> str:
        if "//" in text or "#" in text:
            return "a config's comments start with a blank and `#`"
        if text[:1] in ("'", "\u2018", "\u201c"):
            return "a config's strings are between straight double quotes, \", or none"
        if "=" in text:
            return "blanks do not separate keys: start a new line, or write `;`"
        if "number" in self.allowed and re.search(r"[0-9)]\s*[-+*/]\s*[0-9(]", text):
            return "there is no arithmetic outside the network's block"
        return suggest(text[:60], self.words)


@dataclass(frozen=True)
class Path:
    """A file's name, from the working directory. One that is read may also lie beside the config."""

    existing: bool
    inherited: bool = True
    sections: tuple[Section, ...] = ()

    def read(self, setting: Setting, block: Block) -> str:
        name = setting.text
        if "\n" in name:
            raise setting.error(f"`{setting.name}` must be a file's name, not several lines")
        if name in ("", "-"):
            return name
        return block.files.existing(name) if self.existing else block.files.path(name)


@dataclass(frozen=True)
class Several:
    """`a:b*2`, as a tuple."""

    kind: Kind
    may_be_empty: bool = False
    inherited: bool = True

    @property
    def sections(self) -> tuple[Section, ...]:
        return self.kind.sections

    def read(self, setting: Setting, block: Block) -> tuple[Any, ...]:
        items = setting.items()
        if not items and not self.may_be_empty:
            raise setting.error(f"`{setting.name}` needs at least one value")
        values = {item: self.kind.read(item, block) for item in dict.fromkeys(items)}
        return tuple(values[item] for item in items)


@dataclass(frozen=True)
class Nested:
    """A `Block`, of the first of `sections` unless `choose` tells another from its contents."""

    sections: tuple[Section, ...]
    choose: Callable[[Block], Section] | None = None
    otherwise: Kind | None = None  # of a value that is no block
    inherited: bool = True

    def read(self, setting: Setting, block: Block) -> Any:
        if self.otherwise and not setting.is_block:
            return self.otherwise.read(setting, block)
        if not setting.is_block and "=" not in setting.text:
            help = "its bracket must open on the same line" if setting.text == "true" else ""
            raise setting.error(f"`{setting.name}` must be a block in `{{ }}` or `[ ]`", help)
        inner = block.enter(setting, self.sections[0])
        return replace(inner, section=self.choose(inner)) if self.choose else inner


@dataclass(frozen=True)
class Unread:
    """The `Setting` itself, for a key that has a reader of its own."""

    inherited: bool = True
    sections: tuple[Section, ...] = ()

    def read(self, setting: Setting, block: Block) -> Setting:
        return setting


def whole(least: int | None = 0) -> Scalar:
    def convert(text: str) -> int | None:
        value = int(text) if re.fullmatch(r"[-+]?[0-9]{1,20}", text) else _whole_real(text)
        return None if value is None or (least is not None and value < least) else value

    return Scalar("a whole number" if least is None else f"a whole number of at least {least}", convert)


def count(limit: int) -> Scalar:
    """Of something that sizes work."""

    def convert(text: str) -> int | None:
        value = _whole_real(text)
        return value if value is not None and 1 <= value <= limit else None

    return Scalar(f"a whole number from 1 to the limit of {limit:,}", convert)


def _whole_real(text: str) -> int | None:
    value = _real(text)
    return int(value) if value is not None and value.is_integer() and abs(value) < 2**64 else None


def _real(text: str) -> float | None:
    if infinity := _INFINITY.fullmatch(text):
        return -math.inf if infinity[1] == "-" else math.inf
    return float(text) if _REAL.fullmatch(text) else None


def real(least: float = -math.inf, below: float | None = None) -> Scalar:
    def convert(text: str) -> float | None:
        value = _real(text)
        return value if value is not None and least <= value and (below is None or value < below) else None

    bounds = f" of at least {least:g}" if least > -math.inf else ""
    if below:
        bounds += f" and below {below:g}"
    return Scalar(f"a number{bounds}", convert)


def choice(*words: str, any_case: bool = True, **aliases: str) -> Scalar:
    """One of the words, in the spelling given here."""
    fold: Callable[[str], str] = str.lower if any_case else str
    meanings = {fold(word): meaning for word, meaning in (dict(zip(words, words, strict=True)) | aliases).items()}
    listed = ", ".join(f"`{word}`" for word in words[:-1]) + f" or `{words[-1]}`"
    return Scalar(listed, lambda text: meanings.get(fold(text)), words)


def keys(kind: Kind, names: str) -> dict[str, Kind]:
    return dict.fromkeys(names.split(), kind)


def local(kind: Any) -> Kind:
    """`kind`, for a key that is not looked for in the enclosing blocks."""
    confined: Kind = replace(kind, inherited=False)
    return confined


def of_epoch(values: Sequence[T], epoch: int) -> T:
    """A schedule's last value holds for all later epochs."""
    return values[min(epoch, len(values) - 1)]


def _device(text: str) -> int | str | None:
    words: dict[str, int | str] = {"auto": "auto", "cpu": -1}
    return words.get(text.lower(), whole(-1).convert(text))


TEXT = Scalar("a text", str)
NAMES = Several(TEXT, may_be_empty=True)
BOOLEAN = Scalar("`true` or `false`", lambda text: _BOOLEANS.get(text.lower()), ("true", "false"))
RANDOMIZE = Scalar(
    "`true`, `false`, `auto` (true) or `none` (false)",
    lambda text: {**_BOOLEANS, "auto": True, "none": False}.get(text.lower()),
    ("true", "false", "auto", "none"),
)
RANDOMIZE_OR_WINDOW = Scalar(
    "`auto`, `none` or the number of samples that are shuffled together",
    lambda text: flag if (flag := RANDOMIZE.convert(text)) is not None else whole().convert(text),
    RANDOMIZE.words,
)
DEVICE = Scalar("`auto`, `cpu`, -1 or a GPU's number", _device, ("auto", "cpu"))
READ_PATH, WRITTEN_PATH = Path(existing=True), Path(existing=False)
