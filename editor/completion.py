"""The names that may stand at the cursor."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from brainc.dsl.evaluate.assembly import GROUP_MEMBERS
from brainc.dsl.network.graph import Node
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Record, Thunk
from brainc.editor import signatures
from brainc.editor.lenient_builder import MADE_UP
from brainc.editor.names import callees, owners
from brainc.editor.open_files import Cursor, OpenFiles, source_of
from brainc.editor.outline import Outline, Spot
from brainc.editor.probe import Probe
from brainc.editor.signatures import Description

_MARK = "_here_"  # typed at the cursor, so that there is a name to look for in the tree
_NUMBER = re.compile(r"(?<![\w.])[0-9][\w.]*$")

Kind = Literal["argument", "function", "record", "value"]


class Choice(NamedTuple):
    label: str
    kind: Kind
    description: Description | None = None


def complete(open_files: OpenFiles, cursor: Cursor) -> list[Choice]:
    """The nearest first. The editor narrows them down by what has been typed."""
    with open_files.entered():
        source = source_of(open_files.file)
    offset = cursor.offset_in(source)
    if _NUMBER.search(source.text[max(offset - 30, 0) : offset].rpartition("..")[2]):
        return []
    marked = source.text[:offset] + _MARK + source.text[offset:]
    open_files = open_files._replace(buffers={**open_files.buffers, os.path.realpath(open_files.file): marked})
    with open_files.entered():
        spot = Outline(open_files, cursor._replace(column=offset - source.text.rfind("\n", 0, offset) - 1)).spot()
        if spot is None or not isinstance(spot.part, syntax.Name | syntax.Binding):
            return []
        choices: dict[str, Choice] = {}
        for choice in _choices(spot):
            choices.setdefault(choice.label, choice)  # an inner name hides an outer one
    hidden = MADE_UP if spot.part.name.partition(_MARK)[0].startswith("_") else "_"
    return [choice for label, choice in choices.items() if _MARK not in label and not label.startswith(hidden)]


def _choices(spot: Spot) -> Iterator[Choice]:
    part, parent = spot.part, spot.parent
    if isinstance(parent, syntax.Select) and part is parent.member:
        yield from list(_members(Probe(spot, thorough=False))) or _members(Probe(spot, thorough=True))
        return
    probe = Probe(spot, thorough=False)
    if isinstance(parent, syntax.Apply) and part is not parent.callee:
        given = {argument.name for argument in parent.named}
        for function in callees(probe) or callees(Probe(spot, thorough=True)):
            for name in (name for name in function.head.defaults if name not in given):
                label = name if isinstance(part, syntax.Binding) else f"{name}="
                yield Choice(label, "argument", signatures.of_function(function))
    if isinstance(part, syntax.Name) and not spot.is_parameter:
        scope: Record | None = next(iter(owners(probe)), None)
        while scope is not None:
            yield from (_choice(name, thunk) for name, thunk in scope.members.items())
            scope = scope.outer
    defining = isinstance(parent, syntax.RecordLiteral) or (
        isinstance(parent, syntax.Binding) and parent.name.startswith(MADE_UP)
    )
    yield from (Choice(name, "value") for name in GROUP_MEMBERS if defining)


def _members(probe: Probe) -> Iterator[Choice]:
    select = probe.spot.parent
    assert isinstance(select, syntax.Select)
    for _, value in probe.outcomes(select.target)[:1]:
        if isinstance(value, Record):
            yield from (_choice(name, thunk) for name, thunk in value.members.items())
        elif isinstance(value, Node):
            yield from (Choice(name, "value") for name in ("dim", "inputs", "name", "operation"))


def _choice(name: str, thunk: Thunk) -> Choice:
    """Evaluates nothing."""
    if entry := signatures.of_member(thunk):
        is_function = entry.signature.endswith((")", "}"))
        return Choice(
            name, "record" if isinstance(thunk.value, Record) else "function" if is_function else "value", entry
        )
    if isinstance(thunk.expression, syntax.Lambda):
        return Choice(name, "function", signatures.of_definition(thunk.expression.place))
    return Choice(name, "record" if isinstance(thunk.expression, syntax.RecordLiteral) else "value")
