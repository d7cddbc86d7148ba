"""The settings of the outer format: texts that are substituted and taken apart only when they are read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from brainc.dsl import limits
from brainc.dsl.config.blocks import Members, Setting
from brainc.dsl.config.items import CLOSER_OF, Item, contents_of, items_of, unquoted
from brainc.dsl.config.variables import Variables, shortened
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error
from brainc.dsl.diagnostics.source import Place, Replacement, Spliced

_CONDITION = re.compile(r"if\b[^\n]*\s*\bthen\b")
_REPEAT = re.compile(r"([^*]*?)\s*\*\s*([0-9]{1,18})")


class TextSetting(Setting):
    """A key of the outer format, with the text of its value."""

    def __init__(self, key: Place, value: Place) -> None:
        self.key = key
        self.name = key.text
        self.written = [value]  # and the blocks that were merged into it
        self.variables: Variables | None = None  # only the top level's texts are not substituted yet

    @cached_property
    def parts(self) -> list[Place]:
        return [self.variables.substitute(part) for part in self.written] if self.variables else self.written

    @property
    def key_span(self) -> Span:
        return self.key.span

    @property
    def span(self) -> Span:
        return self.written[-1].span

    @property
    def text(self) -> str:
        return " ".join(part.text for part in self.parts)

    @property
    def is_block(self) -> bool:
        return _opener(self.written[-1]) in ("[", "{") or _opener(self.parts[-1]) in ("[", "{")

    def items(self) -> list[Setting]:
        found: list[Setting] = []
        for part in self.parts:
            items = contents_of(part, array=True)
            for value in [part] if any(item.assigned for item in items) else (unquoted(item.whole) for item in items):
                repeat = None if _opener(value) in CLOSER_OF else _REPEAT.fullmatch(value.text[:1000])
                count = int(repeat[2]) if repeat else 1
                if len(found) + count > limits.ARRAY_LENGTH:
                    raise error(f"`{self.name}` is longer than the limit of {limits.ARRAY_LENGTH:,} items", value.span)
                once = value._replace(end=value.start + repeat.end(1)) if repeat else value
                found += [TextSetting(self.key, once)] * count
        return found

    def members(self) -> Members:
        return members_of([item for part in self.parts for item in contents_of(part)])

    def written_keys(self) -> dict[str, Place]:
        """The keys of a block that may never be read, and so may use variables that are not defined."""
        return {item.key.text.lower(): item.key for part in self.written for item in contents_of(part) if item.key}


def top_level(text: Place) -> tuple[Members, Variables]:
    items = []
    for item in items_of(text):
        wraps_the_file = not item.key and not item.assigned and _opener(item.whole) in ("[", "{")
        items += contents_of(item.whole) if wraps_the_file else [item]
    members = members_of(items)
    settings = {key: setting for key, setting in members.settings.items() if isinstance(setting, TextSetting)}
    variables = Variables(text, {key: (setting.key, setting.written) for key, setting in settings.items()})
    for setting in settings.values():
        setting.variables = variables
    return members, variables


def members_of(items: Sequence[Item]) -> Members:
    settings: dict[str, TextSetting] = {}
    warnings: list[Diagnostic] = []
    for item in items:
        _refuse_condition(item)
        if item.assigned and item.key and not item.value:
            help = 'a value, or its opening bracket, starts on the line of its `=`; an empty text is `""`'
            raise error(f"`{shortened(item.key.text)}` has no value", item.whole.span, help=help)
        if item.key is None:
            if len(warnings) < limits.WARNINGS:
                warnings.append(stray(item.whole.span, item.whole.text))
            continue
        value = unquoted(item.value) if item.value else Spliced([Replacement("true", item.key)]).whole
        key = item.key.text.lower()
        if key in settings and _opener(value) == "[" and _opener(settings[key].written[0]) in ("[", "{", "(", "$"):
            settings[key].written.append(value)
        else:
            settings[key] = TextSetting(item.key, value)
    return Members(dict(settings), warnings=warnings)


def stray(span: Span, text: str) -> Diagnostic:
    """A warning about a text that is no `key = value`."""
    if mark := _foreign_comment(span):
        span = Span(span.file, span.line, mark.start() + 1, 2, span.text)
        message = f"`{mark[0]}` is no comment outside a network's block, and what follows it is read as keys"
        return Diagnostic(message, span, help="a config's comments start with `#`", severity="warning")
    help = "a value ends with its first closing bracket or quote; an array is written `a:b` or `(a:b)`"
    if text[:1] in CLOSER_OF.values():
        help = "no bracket is open here"
    elif span.text.lstrip()[:1] in CLOSER_OF:
        help = "a block's bracket opens on the line of its key"
    return Diagnostic(
        f"`{shortened(text)}` is no `key = value`, and has no effect", span, help=help, severity="warning"
    )


def _foreign_comment(span: Span) -> re.Match[str] | None:
    return re.search(r"(?<![:\w])(//|/\*|\*/)", span.text[: span.column + 1])


def in_foreign_comment(span: Span) -> bool:
    return _foreign_comment(span) is not None


def _refuse_condition(item: Item) -> None:
    source, start, _ = item.whole
    if _CONDITION.match(source.text, start, start + 400) and item.key and not (item.key.text == "if" and item.assigned):
        span = Place(source, start, start + 2).span
        if not in_foreign_comment(span):
            help = "choose among blocks with a variable, as in `command = $mode$`"
            raise error("conditions work only inside the network's block, BrainScriptNetworkBuilder", span, help=help)


def _opener(text: Place) -> str:
    return text.source.text[text.start : min(text.start + 1, text.end)]
