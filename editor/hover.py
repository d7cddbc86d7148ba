"""What the name or expression under the cursor comes to."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from brainc.dsl.config.variables import shortened
from brainc.dsl.diagnostics.errors import Span
from brainc.dsl.network.graph import UNTYPED, Node
from brainc.dsl.network.ordering import components
from brainc.dsl.network.types import show_type
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import FAILED, Array, Function, Record, Value, show_number
from brainc.editor import signatures
from brainc.editor.lenient_builder import MADE_UP
from brainc.editor.names import owners
from brainc.editor.open_files import Cursor, OpenFiles, located
from brainc.editor.outline import Outline
from brainc.editor.probe import Outcome, Probe
from brainc.editor.signatures import code

_SHOWN = 8  # items of an array, members of a record, different results of a function's calls


class Hover(NamedTuple):
    markdown: str
    span: Span


def hover(open_files: OpenFiles, cursor: Cursor) -> Hover | None:
    with open_files.entered():
        outline = Outline(open_files, cursor)
        if outline.config and (variable := outline.config.variable_at(outline.offset)):
            place, value = variable[0], outline.config.value_of(variable[0])
            text = "" if value is None else code(f"{place.text} = {shortened(value)}")
        elif spot := outline.spot(operators=True):
            place = spot.part.place
            text = _library_entry(Probe(spot, thorough=False)) or _evaluated(Probe(spot, thorough=True))
        else:
            return None
        span = located(place.span)
        return Hover(text, span) if text and span else None


def _library_entry(probe: Probe) -> str:
    part = probe.spot.part
    thunk = next((record.lookup(part.name) for record in owners(probe)), None) if type(part) is syntax.Name else None
    entry = thunk and signatures.of_member(thunk)
    if not thunk or not entry:
        return ""
    value = probe.attempt(probe.force(thunk))
    if isinstance(value, Function) and (meant := signatures.of_function(value)) != entry:  # another name for it
        return f"{code(entry.signature)}\n\n{meant.markdown}"
    return entry.markdown


def _evaluated(probe: Probe) -> str:
    part, parent = probe.spot.part, probe.spot.parent
    name = part.name if isinstance(part, syntax.Name | syntax.Binding) and not part.name.startswith(MADE_UP) else ""
    expression: syntax.Expression
    if isinstance(part, syntax.Binding):
        expression = syntax.Name(name, part.place) if name and not isinstance(parent, syntax.Apply) else part.value
    elif isinstance(parent, syntax.Select) and part is parent.member:
        expression = parent
    elif isinstance(parent, syntax.New) and part is parent.kind:
        name, expression = "", parent
    else:
        expression = part
    outcomes = probe.outcomes(expression)
    items = {id(value): _items(probe, value) for _, value in outcomes[:1000] if isinstance(value, Array)}
    probe.infer([*(value for _, value in outcomes), *(item for row in items.values() for item in row)])

    first_of: dict[str, Outcome] = {}
    for outcome in outcomes:
        if not isinstance(outcome.value, Array) or id(outcome.value) in items:
            first_of.setdefault(_summary(outcome.value, items.get(id(outcome.value), ())), outcome)
    if len(first_of) > 1:
        rows = [f"{summary}{_caller(outcome.scope)}" for summary, outcome in islice(first_of.items(), _SHOWN)]
        more = f"\n\nand {len(first_of) - _SHOWN:,} more" if len(first_of) > _SHOWN else ""
        return f"{f'`{name}`' if name else 'This'} differs from call to call:\n\n" + code("\n".join(rows)) + more
    return "".join(_in_full(name, summary, outcome.value, len(outcomes)) for summary, outcome in first_of.items())


def _items(probe: Probe, array: Array) -> list[Value]:
    return [probe.attempt(probe.force(array.item(index))) for index in array.indices[:_SHOWN]]


def _in_full(name: str, summary: str, value: Value, count: int) -> str:
    if isinstance(value, Function):
        return signatures.of_function(value).markdown
    heading = code(f"{name}{': ' if isinstance(value, Node | Record) else ' = '}{summary}" if name else summary)
    if not isinstance(value, Node):
        return heading
    facts = [f"Operation `{value.op.name}`"]
    learnable = [x for nodes in components([value]) for x in nodes if x.attrs.get("learningRateMultiplier")]
    if size := sum(node.type.size for node in learnable):
        values = _counted(size, "learnable value")
        if learnable == [value]:
            facts.append(values)
        elif count == 1:  # another call may give the same type from other parameters
            facts.append(f"depends on {values} in {_counted(len(learnable), 'parameter')}")
    return f"{heading}\n\n{'; '.join(facts)}"


def _summary(value: Value, items: Sequence[Value] = ()) -> str:
    if isinstance(value, Node):
        if not value.op.has_value:
            return "a dynamic axis"
        return "a node whose type is not known" if value.type is UNTYPED else show_type(value.type)
    if isinstance(value, Array) and not value.indices:
        return "None"
    if isinstance(value, Array):
        shown = [_summary(item) for item in items]
        if len(value.indices) > len(items):
            shown.append("...")
        count = f"  # {len(value.indices):,} items" if items and len(value.indices) > len(items) else ""
        return f"({' : '.join(shown)}){count}"
    if isinstance(value, Record):
        names = [name for name in value.members if not name.startswith("_")]
        shown = names if len(names) <= _SHOWN else [*names[:_SHOWN], "..."]
        return f"a record {{{', '.join(shown)}}}"
    if isinstance(value, Function):
        return signatures.of_function(value).signature
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return show_number(value)
    return "?" if value is FAILED else repr(value if len(value) <= 200 else value[:200] + "...")


def _caller(scope: Record) -> str:
    call = scope.call and scope.call.users
    return f"  # in {call.path or call.function}, line {call.place.span.line}" if call else ""


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
