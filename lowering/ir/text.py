"""The printed form of a graph: one typed equation a line, inputs first.

A value has the name of the user's node that it is. The steps towards node `y` are `y%1`, `y%2` and so on, and those
of its gradient `grad.y%1`, so an edit in one place renames nothing elsewhere.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Graph, Value, in_order


def show(graph: Graph) -> str:
    return "\n".join(_lines(graph))


def names_of(values: Sequence[Value]) -> dict[Value, str]:
    """A name for each of the values, which come inputs first. A single number stands for itself."""
    named = [value for value in values if not _is_number(value)]
    whole = {_stem(value): value for value in named if _is_named_by_user(value)}  # the last one counts
    names = {value: _number(value) for value in values if _is_number(value)}
    steps: Counter[str] = Counter()
    for value in named:
        stem = _stem(value)
        if whole.get(stem) is value:
            names[value] = stem
        else:
            steps[stem] += 1
            names[value] = f"{stem}%{steps[stem]}"
    return names


def equation(value: Value, names: Mapping[Value, str]) -> str:
    op = value.op
    if isinstance(op, p.Map):
        head = op.function
    else:
        head = type(op).__name__ + (f"[{', '.join(op.options())}]" if op.options() else "")
    operands = f"({', '.join(names[x] for x in value.inputs)})" if value.inputs else ""
    typed = "" if isinstance(op, p.SeveralResults) else f": {value.type}"
    return f"{names[value]}{typed} = {head}{operands}"


def _lines(graph: Graph) -> Iterator[str]:
    values = in_order(graph.values())
    names = names_of(values)
    for value in values:
        if not _is_number(value):
            yield equation(value, names)
        if body := value.op.body():
            yield from (f"    {line}" for line in _lines(body))
    for name, value in graph.items():
        yield f"output {name!r} = {names[value]}"


def _stem(value: Value) -> str:
    if value.origin is None:
        return ""
    node = value.origin.users_name
    node = node if node.isprintable() else repr(node)
    return f"grad.{node}" if value.origin.gradient else node


def _is_named_by_user(value: Value) -> bool:
    return value.origin is not None and value.origin.whole and value.origin.users_name == value.origin.node


def _is_number(value: Value) -> bool:
    return isinstance(value.op, p.Constant) and not value.shape


def _number(value: Value) -> str:
    assert isinstance(value.op, p.Constant)
    if value.dtype is DType.BOOL:
        return str(bool(value.op.value))
    if value.dtype is DType.FLOAT:
        return repr(float(f"{value.op.value:.7g}"))
    return repr(value.op.value)
