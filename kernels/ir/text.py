"""The kernel IR as Python-like text. A target whose language is Python overrides what it spells differently."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from enum import IntEnum
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import statements as s
from brainc.kernels.ir.expressions import Expression, Pointer, Variable
from brainc.kernels.ir.naming import Names, readable_names
from brainc.kernels.ir.statements import Statement
from brainc.kernels.ir.traversal import bodies_of
from brainc.lowering.ir.build import as_float32
from brainc.lowering.ir.graph import DType, Origin

LONGEST_LINE = 120
INDENT = "    "
_LONGEST_QUOTE = 100


class Precedence(IntEnum):
    """How tightly Python binds an operator."""

    COMPARISON = 1
    OR = 2
    XOR = 3
    AND = 4
    SUM = 5
    PRODUCT = 6
    PREFIX = 7
    ATOM = 8


OPERATORS = {
    "add": ("+", Precedence.SUM),
    "sub": ("-", Precedence.SUM),
    "mul": ("*", Precedence.PRODUCT),
    "div": ("/", Precedence.PRODUCT),
    "quotient": ("//", Precedence.PRODUCT),
    "remainder": ("%", Precedence.PRODUCT),
    "eq": ("==", Precedence.COMPARISON),
    "ne": ("!=", Precedence.COMPARISON),
    "lt": ("<", Precedence.COMPARISON),
    "le": ("<=", Precedence.COMPARISON),
    "gt": (">", Precedence.COMPARISON),
    "ge": (">=", Precedence.COMPARISON),
    "and": ("&", Precedence.AND),
    "or": ("|", Precedence.OR),
    "xor": ("^", Precedence.XOR),
    "neg": ("-", Precedence.PREFIX),
    "not": ("~", Precedence.PREFIX),
}


class Phrase(NamedTuple):
    """An expression's text, and how tightly its outermost operator binds."""

    text: str
    binding: Precedence = Precedence.ATOM
    opening: int = 0  # if it is one call: where the arguments begin

    def after(self, prefix: str) -> Phrase:
        return Phrase(prefix + self.text, self.binding, self.opening and len(prefix) + self.opening)

    def lines(self, indent: str) -> list[str]:
        """The arguments of a call that is too long get a line of their own."""
        if not self.opening or len(indent + self.text) <= LONGEST_LINE:
            return [indent + self.text]
        return [indent + self.text[: self.opening], indent + INDENT + self.text[self.opening : -1], indent + ")"]

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def applied(function: str, *arguments: object) -> Phrase:
    return Phrase(f"{function}({', '.join(map(str, arguments))})", opening=len(function) + 1)


def digits(number: e.Number) -> str:
    value = number.value
    if not number.dtype.is_real:
        return str(int(value))
    if not math.isfinite(value):
        return f'float("{value}")'
    return _shortest_float32(value) if value and number.dtype is DType.FLOAT else repr(float(value))


@lru_cache(maxsize=1024)
def _shortest_float32(value: float) -> str:
    shorter = (float(f"{value:.{places}g}") for places in range(1, 10))
    return repr(next((x for x in shorter if abs(x) < 3.4e38 and as_float32(x) == value), float(value)))


def signature(name: str, parameters: Sequence[str]) -> list[str]:
    line = f"def {name}({', '.join(parameters)}):"
    return [line] if len(line) <= LONGEST_LINE else [f"def {name}(", *(f"{INDENT}{x}," for x in parameters), "):"]


def quote(origin: Origin | None) -> str | None:
    """The user's line, fit for a comment above the code that it became."""
    if origin is None or origin.span is None or not origin.span.line:
        return None
    span, prefix = origin.span, "gradient of " if origin.gradient else ""
    return f"{prefix}{_printable(PurePath(span.file).name)}:{span.line}  {_printable(span.text)}".rstrip()


@lru_cache(maxsize=1024)
def _printable(text: str) -> str:
    text = " ".join(text[: 20 * _LONGEST_QUOTE].split())  # one very long line may be quoted by every kernel
    shown = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_QUOTE])
    return shown + "..." if len(text) > _LONGEST_QUOTE else shown


class Printer:
    """Prints with as few parentheses as keep the order of operations, and the user's lines as comments."""

    def __init__(self, names: Names, *, comments: bool = True) -> None:
        self.names, self._comments = names, comments

    def lines(self, statements: Sequence[Statement], depth: int = 1, outer: str | None = None) -> Iterator[str]:
        """A comment holds for the lines below it, up to the next comment, empty line or end of a loop or branch.

        `outer` is the comment over the loop or branch that holds the statements.
        """
        indent, heading = INDENT * depth, outer
        for statement in statements:
            if isinstance(statement, s.Comment):
                if self._comments:
                    yield f"{indent}# {statement.text}"
                heading = None
                continue
            line = quote(statement.origin) or outer if self._comments else None
            if not isinstance(statement, s.Barrier) and line != heading:
                if line and not _only_stores(statement):
                    yield f"{indent}# {line}"
                    heading = line
                elif heading:
                    yield ""
                    heading = None
            bodies = bodies_of(statement)
            phrase = self.statement(statement)
            yield from [f"{indent}{phrase.text}:"] if bodies else phrase.lines(indent)
            if bodies:
                yield from list(self.lines(bodies["body"], depth + 1, heading)) or [f"{indent}{INDENT}pass"]
                heading = None
            if bodies.get("otherwise"):
                yield f"{indent}else:"
                yield from self.lines(bodies["otherwise"], depth + 1)

    def statement(self, statement: Statement) -> Phrase:
        match statement:
            case s.Assign(variable, e.Call(function="add", operands=(first, other))) if first is variable:
                return self.operands((first, other))[1].after(f"{self.names[variable]} += ")
            case s.Define(variable, value) | s.Assign(variable, value):
                return self.phrase(value).after(f"{self.names[variable]} = ")
            case s.Store():
                return self.store(statement)
            case s.For(variable):
                return Phrase(f"for {self.names[variable]} in {self.range(statement)}")
            case s.While(condition):
                return Phrase(f"while {self.text(condition)}")
            case s.If(condition):
                return Phrase(f"if {self.text(condition)}")
            case s.Parallel(worker, workers):
                return Phrase(f"for {self.names[worker]} in parallel({self.text(workers)})")
            case s.Team(members):
                return Phrase(f"with team({self.text(members)})")
        return self._by_fields(statement)

    def store(self, store: s.Store) -> Phrase:
        address = self.address(store.pointer, store.offset)
        return applied("add_to" if store.adds else "store", address, self.text(store.value), *self.mask(store.mask))

    def range(self, loop: s.For) -> str:
        return applied("range", *self.short_bounds(*map(self.text, (loop.begin, loop.end, loop.step)))).text

    @staticmethod
    def short_bounds(begin: str, end: str, step: str) -> list[str]:
        if step != "1":
            return [begin, end, step]
        return [end] if begin == "0" else [begin, end]

    def mask(self, mask: Expression | None) -> list[str]:
        return [] if mask is None else [f"mask={self.text(mask)}"]

    def address(self, pointer: Pointer, offset: Expression) -> str:
        terms = (self.term(x).within(Precedence.PRODUCT) for x in _terms(offset))
        return " + ".join([self.names[pointer], *terms])

    def term(self, x: Expression) -> Phrase:
        """Of an address."""
        return self.phrase(x)

    def text(self, x: Expression) -> str:
        return self.phrase(x).text

    def phrase(self, x: Expression) -> Phrase:
        if isinstance(x, Variable):
            return Phrase(self.names[x])
        if isinstance(x, e.Number):
            return self.number(x)
        if isinstance(x, e.Call):
            return self._operation(x) if x.function in OPERATORS else self.call(x)
        return self.other(x)

    def number(self, x: e.Number) -> Phrase:
        return bare(x)

    def operands(self, operands: Sequence[Expression]) -> list[Phrase]:
        """Of an operator."""
        return [self.phrase(x) for x in operands]

    def call(self, x: e.Call) -> Phrase:
        return applied(x.dtype if x.function == "cast" else x.function, *map(self.text, x.operands))

    def other(self, x: Expression) -> Phrase:
        sizes = [size for _, size in sorted(x.lanes)]
        match x:
            case e.Load():
                return applied("load", self.address(x.pointer, x.offset), *self.mask(x.mask))
            case e.LaneNumbers():
                return applied("lanes", *sizes)
            case e.Broadcast():
                return applied("broadcast", self.text(x.operand), *sizes)
        return self._by_fields(x)

    def _operation(self, x: e.Call) -> Phrase:
        symbol, binding = OPERATORS[x.function]
        if binding is Precedence.PREFIX:
            return Phrase(symbol + self.phrase(x.operands[0]).within(Precedence.ATOM), binding)
        left, right = self.operands(x.operands)
        # Python would chain two comparisons, and a + (b + c) rounds otherwise than a + b + c.
        on_left = binding + 1 if binding is Precedence.COMPARISON else binding
        return Phrase(f"{left.within(on_left)} {symbol} {right.within(binding + 1)}", binding)

    def _by_fields(self, node: Expression | Statement) -> Phrase:
        """Any other node, as a call that is named after its class."""
        hidden = ("dtype", "lanes", "origin", *(bodies_of(node) if isinstance(node, Statement) else ()))
        held = (getattr(node, field.name) for field in fields(node) if field.name not in hidden)
        name = re.sub("(?<=.)(?=[A-Z])", "_", type(node).__name__).lower()
        return applied(name, *map(self._field, held))

    def _field(self, held: object) -> str:
        if isinstance(held, tuple | list):
            return f"[{', '.join(map(self._field, held))}]"
        if isinstance(held, Pointer):
            return self.names[held]
        return self.text(held) if isinstance(held, Expression) else repr(held)


def bare(number: e.Number) -> Phrase:
    text = digits(number)
    return Phrase(text, Precedence.PREFIX if text.startswith("-") else Precedence.ATOM)


def _only_stores(statement: Statement) -> bool:
    """Such a statement computes nothing, so a line is not quoted again for it."""
    return isinstance(statement, s.Store) and isinstance(statement.value, Variable) and not statement.adds


def _terms(offset: Expression) -> list[Expression]:
    if isinstance(offset, e.Call) and offset.function == "add":
        return [term for operand in offset.operands for term in _terms(operand)]
    return [] if isinstance(offset, e.Number) and not offset.value else [offset]


def function_text(name: str, pointers: Iterable[Pointer], statements: Sequence[Statement]) -> str:
    """For a person to read, whatever the target. It ends with a line break."""
    pointers = list(pointers)
    names = readable_names(pointers, statements, ("load", "store", "add_to", "range", "lanes", "broadcast", "where"))
    parameters = [f"{names[pointer]}: {pointer.dtype}" for pointer in pointers]
    body = list(Printer(names).lines(statements)) or [f"{INDENT}pass"]
    return "\n".join([*signature(name, parameters), *body, ""])
