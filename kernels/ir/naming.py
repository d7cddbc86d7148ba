"""Turns the names that variables and pointers wish for into names that do not clash."""

from __future__ import annotations

import keyword
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count

from brainc.kernels.ir.expressions import Load, Pointer, Variable
from brainc.kernels.ir.statements import Define, Statement
from brainc.kernels.ir.traversal import all_statements, bodies_of, variables_in

Names = dict[Variable | Pointer, str]


def _candidates(wish: str) -> Iterable[str]:
    return chain([wish], (f"{wish}_{number}" for number in count(2)))


def readable_names(pointers: Iterable[Pointer], statements: Sequence[Statement], reserved: Collection[str]) -> Names:
    """A name is used again once its variable is no longer needed, as in `x = x - mean`.

    That happens only in the body that bound it. In an inner one, Triton would take it for a loop-carried value.
    """
    names: Names = {}
    taken = {*keyword.kwlist, *reserved}
    for pointer in pointers:
        names[pointer] = next(f"{name}_ptr" for name in _candidates(pointer.name) if f"{name}_ptr" not in taken)
        taken.add(names[pointer])
    position = {statement: number for number, statement in enumerate(all_statements(statements))}
    last_use = {x: number for s, number in position.items() for x in (*s.defines, *s.assigns, *variables_in(s))}

    def name_body(body: Sequence[Statement], outer: set[str]) -> None:
        needed_until: dict[str, int] = {}
        for statement in body:
            now = position[statement]
            for variable in statement.defines:
                wish = variable.name
                if (
                    isinstance(statement, Define)
                    and isinstance(load := statement.value, Load)
                    and wish == load.pointer.name
                ):
                    wish = names[load.pointer].removesuffix("_ptr")
                free = (x for x in _candidates(wish) if x not in outer and needed_until.get(x, now) <= now)
                names[variable] = next(free)
                needed_until[names[variable]] = max(last_use[variable], now + 1)
            for inner in bodies_of(statement).values():
                visible = outer | needed_until.keys()
                for counter in statement.counters:
                    names[counter] = next(name for name in _candidates(counter.name) if name not in visible)
                    visible.add(names[counter])
                name_body(inner, visible)

    name_body(statements, taken)
    return names


def numbered_names(pointers: Iterable[Pointer], statements: Sequence[Statement]) -> Names:
    """Names that say nothing, with which kernels that differ only in names have the same text."""
    variables = (x for statement in all_statements(statements) for x in (*statement.counters, *statement.defines))
    named: list[Variable | Pointer] = [*pointers, *variables]
    return {x: f"v{number}" for number, x in enumerate(named)}
