"""What a name refers to, and so where it is defined."""

from __future__ import annotations

from brainc.dsl.diagnostics.errors import Span
from brainc.dsl.diagnostics.source import Place
from brainc.dsl.evaluate.assembly import NetworkValue
from brainc.dsl.network.graph import Node
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Function, Record
from brainc.editor.open_files import Cursor, OpenFiles, located
from brainc.editor.outline import Outline
from brainc.editor.probe import Probe


def definition(open_files: OpenFiles, cursor: Cursor) -> list[Span]:
    with open_files.entered():
        outline = Outline(open_files, cursor)
        spans = _outside_the_tree(outline)
        if not spans and (spot := outline.spot()):
            spans = _definitions(Probe(spot, thorough=False))
            if not spans and isinstance(spot.parent, syntax.Select | syntax.Apply):  # it may hang on an argument
                spans = _definitions(Probe(spot, thorough=True))
        return list(dict.fromkeys(filter(None, map(located, spans))))


def owners(probe: Probe) -> list[Record]:
    """The records in which the name at the probe's spot is looked up."""
    part, parent = probe.spot.part, probe.spot.parent
    if isinstance(parent, syntax.Select) and part is parent.member:
        return [value for _, value in probe.outcomes(parent.target) if isinstance(value, Record)]
    if isinstance(parent, syntax.New) and part is parent.kind:
        return []
    return probe.scopes


def callees(probe: Probe) -> list[Function]:
    """What the call around the probe's spot calls."""
    call = probe.spot.parent
    assert isinstance(call, syntax.Apply)
    return [value for _, value in probe.outcomes(call.callee) if isinstance(value, Function)]


def _outside_the_tree(outline: Outline) -> list[Span]:
    if outline.config and (variable := outline.config.variable_at(outline.offset)):
        return [variable[1]]
    included = outline.included_file() or (outline.config and outline.config.included_file(outline.offset))
    return [included] if included else []


def _definitions(probe: Probe) -> list[Span]:
    part = probe.spot.part
    if isinstance(part, syntax.Binding) and isinstance(probe.spot.parent, syntax.Apply):
        options = (option for function in callees(probe) for option in function.head.definition.optional)
        return [option.place.span for option in options if option.name == part.name]
    if isinstance(part, syntax.Binding):
        return [part.place.span]
    if isinstance(part, syntax.Name):
        return [span for record in owners(probe) if (span := _defined(part.name, record, probe))]
    return []


def _defined(name: str, record: Record | None, probe: Probe) -> Span | None:
    while record is not None and name not in record.members:
        record = record.outer
    if record is None or record is probe.outer:  # that one holds what the config passes in
        return None
    thunk = record.members[name]
    if isinstance(record, NetworkValue) and isinstance(thunk.value, Node):
        return thunk.value.span if thunk.value.span.line else None  # a saved model has no lines
    source, start, _ = place = record.place_of(name)
    if source.library and isinstance(thunk.value, Record) and isinstance(thunk.expression, syntax.Literal):
        return Span(source.file)  # the record is the whole file
    return (Place(source, start, start + len(name)) if source.library else place).span
