"""Finds a load and a store of one buffer that no barrier keeps in order, where threads of a GPU's program share it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from brainc.kernels.ir import gpu
from brainc.kernels.ir import statements as s
from brainc.kernels.ir.expressions import Expression, Load, Pointer
from brainc.kernels.ir.statements import Statement
from brainc.kernels.ir.traversal import expressions_in


@dataclass(frozen=True)
class _Access:
    pointer: Pointer
    offset: Expression
    stores: bool
    is_shared: bool = False  # a load of a partial result, whose slot is written only once


@dataclass
class _Accesses:
    """What some statements do to memory, as far as those before and after them can be affected."""

    first: set[_Access] = field(default_factory=set)  # with perhaps no barrier before them
    last: set[_Access] = field(default_factory=set)  # with perhaps no barrier after them
    has_barrier: bool = False  # on every way through


def races(statements: Iterable[Statement], delayed: frozenset[Pointer]) -> list[str]:
    found: list[str] = []
    _of_body(statements, delayed, found)
    return found


def _between(earlier: set[_Access], later: set[_Access], delayed: frozenset[Pointer], when: str) -> list[str]:
    """A lane may store to the very element that it has loaded: that is an update in place."""
    found, by_kind = set(), dict[tuple[Pointer, bool], list[_Access]]()
    for access in later:
        by_kind.setdefault((access.pointer, access.stores), []).append(access)
    for a in earlier:
        for b in by_kind.get((a.pointer, not a.stores), []) if a.pointer not in delayed else []:
            if a.stores:
                found.add(f"`{a.pointer.name}` is loaded after a store{when}, with no barrier between")
            elif a.offset != b.offset and not a.is_shared:
                found.add(f"`{a.pointer.name}` is stored after a load{when}, with no barrier between")
    return sorted(found)


def _of_body(statements: Iterable[Statement], delayed: frozenset[Pointer], found: list[str]) -> _Accesses:
    """What is stored through the `delayed` pointers is not loaded before an enclosing loop's next turn."""
    so_far = _Accesses()
    for statement in statements:
        own = _of_statement(statement, delayed, found)
        if own.first:
            found += _between(so_far.last, own.first, delayed, "")
        if not so_far.has_barrier:
            so_far.first |= own.first
        so_far.last = own.last if own.has_barrier else so_far.last | own.last
        so_far.has_barrier |= own.has_barrier
    return so_far


def _of_statement(statement: Statement, delayed: frozenset[Pointer], found: list[str]) -> _Accesses:
    expressions = [x for x in expressions_in(statement) if isinstance(x, Load)]
    loads = {_Access(x.pointer, x.offset, False, isinstance(x, gpu.SharedLoad)) for x in expressions}
    match statement:
        case s.Barrier():
            return _Accesses(has_barrier=True)
        case s.Store(pointer, offset):
            store = {_Access(pointer, offset, True)}
            found += _between(loads, store, delayed, "")
            return _Accesses(loads | store, loads | store)
        case s.If(_, body, otherwise):
            a, b = _of_body(body, delayed, found), _of_body(otherwise, delayed, found)
            found += _between(loads, a.first | b.first, delayed, "")
            has_barrier = a.has_barrier and b.has_barrier
            return _Accesses(
                loads | a.first | b.first, a.last | b.last | (set() if has_barrier else loads), has_barrier
            )
        case s.For(body=body) | s.While(body=body):  # it may have no turns, so its barriers count only inside it
            within = delayed.union(statement.delayed) if isinstance(statement, s.For) else delayed
            turn = _of_body(body, within, found)
            repeated = turn.first | loads if isinstance(statement, s.While) else turn.first
            found += _between(turn.last, repeated, delayed, " of the turn before")
            found += _between(loads, turn.first, delayed, "")
            return _Accesses(loads | turn.first, loads | turn.last)
    return _Accesses(loads, loads)
