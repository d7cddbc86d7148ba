"""Clean-up passes, which make a kernel read as a person's. None changes a result, not even in its last bit."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence

from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Call, Expression, Load, Number, Pointer, Variable, number
from brainc.kernels.ir.statements import Assign, Define, Statement, Store
from brainc.kernels.ir.text import OPERATORS, digits
from brainc.kernels.ir.traversal import (
    all_statements,
    bodies_of,
    expressions_in,
    variables_in,
    with_operands,
)
from brainc.lowering.ir.graph import Origin

LINE_LIMIT = 104  # characters of a statement, by estimate and without its indentation
_WITH_VALUES = (Define, Assign, Store, gpu.DefineSeveral, gpu.AssignSeveral)


def cleaned(statements: Sequence[Statement]) -> list[Statement]:
    """The first pass makes a copy, which the others change in place."""
    stored = {s.pointer for s in all_statements(statements) if isinstance(s, Store | gpu.TakeTicket)}
    result = _Repeats(stored).removed(statements, ChainMap())
    uses: Counter[Variable] = Counter()
    _remove_dead_code(result, uses)
    for body in [result, *(body for s in all_statements(result) for body in bodies_of(s).values())]:
        _fold_temporaries(body, uses)
        _credit_users(body)
    return result


def loads_first(body: Sequence[Statement], pending: Iterable[Variable]) -> tuple[list[Statement], list[Statement]]:
    """The loads, with their addresses, that can start before all the rest; and that rest.

    No load may need what the body stores. Those that need a `pending` variable stay where they are.
    """
    waiting, free = set(pending), list[Define]()
    for statement in body:
        if (
            isinstance(statement, Define)
            and not statement.variable.mutable
            and waiting.isdisjoint(variables_in(statement))
        ):
            free.append(statement)
        else:
            waiting.update(statement.defines)
    early: dict[Statement, None] = {}
    needed: set[Variable] = set()
    for define in reversed(free):
        if isinstance(define.value, Load) or define.variable in needed:
            early[define] = None
            needed.update(variables_in(define))
    return list(reversed(early)), [statement for statement in body if statement not in early]


def invariants_first(body: list[Statement]) -> list[Statement]:
    """Takes from a body, at any depth, the definitions that need nothing else of it. It may load nothing it stores."""
    early: list[Statement] = []
    changing: set[Variable] = set()

    def sift(statements: list[Statement]) -> None:
        for statement in list(statements):
            variables = (*statement.defines, *variables_in(statement))
            if isinstance(statement, Define) and not any(x.mutable or x in changing for x in variables):
                statements.remove(statement)
                early.append(statement)
            else:
                changing.update(statement.defines, statement.counters)
                for inner in bodies_of(statement).values():
                    sift(inner)

    sift(body)
    return early


def _is_users(define: Define) -> bool:
    return define.origin is not None and not define.variable.temporary


def _plainer(call: Call) -> Expression:
    """`1 * x` is `x`, and `row - -1` is `row + 1`."""
    if call.function not in ("add", "sub", "mul"):
        return call
    a, b = call.operands
    if call.function == "mul":
        other = b if a == number(1, call.dtype) else a if b == number(1, call.dtype) else call
        return other if other.dtype is call.dtype else call
    if isinstance(b, Number) and b.value < 0 and not call.dtype.is_real:
        return Call(call.dtype, call.lanes, "sub" if call.function == "add" else "add", (a, number(-b.value, b.dtype)))
    return call


class _Repeats:
    """Finds variables that only repeat another: copies, and indices and masks that are computed twice."""

    def __init__(self, stored: set[Pointer]) -> None:
        self._stored = stored
        self._originals: dict[Variable, Expression] = {}

    def removed(self, statements: Sequence[Statement], known: ChainMap[Expression, Variable]) -> list[Statement]:
        kept = []
        for original in statements:
            statement = with_operands(original, self._rewritten)
            for name, body in bodies_of(statement).items():
                setattr(statement, name, self.removed(body, known.new_child()))
            if isinstance(statement, Define) and (same := self._same_as(statement, known)) is not None:
                self._originals[statement.variable] = same
            else:
                kept.append(statement)
        return kept

    def _rewritten(self, x: Expression) -> Expression:
        if isinstance(x, Variable):
            return self._originals.get(x, x)
        if isinstance(x, Number):
            return x
        x = with_operands(x, self._rewritten)
        return _plainer(x) if isinstance(x, Call) else x

    def _same_as(self, define: Define, known: ChainMap[Expression, Variable]) -> Expression | None:
        variable, value = define.variable, define.value
        if variable.mutable or _is_users(define):
            return None
        if isinstance(value, Number) or (isinstance(value, Variable) and not value.mutable):
            return value
        if value.dtype.is_real or any(map(self._may_change, expressions_in(value))):
            return None
        first = known.setdefault(value, variable)
        return None if first is variable else first

    def _may_change(self, x: Expression) -> bool:
        return (isinstance(x, Variable) and x.mutable) or (isinstance(x, Load) and x.pointer in self._stored)


def _remove_dead_code(statements: list[Statement], uses: Counter[Variable]) -> None:
    """Also counts the uses of each variable."""
    kept = []
    for statement in reversed(statements):
        if isinstance(statement, Define | gpu.DefineSeveral) and uses.keys().isdisjoint(statement.defines):
            continue
        for body in bodies_of(statement).values():
            _remove_dead_code(body, uses)
        uses.update([*variables_in(statement), *statement.assigns])
        kept.append(statement)
    statements[:] = reversed(kept)


def _line_of(origin: Origin | None) -> object:
    if origin is None or origin.span is None:
        return None
    return origin.span.file, origin.span.line, origin.gradient


def _width(node: Expression | Statement) -> int:
    """About how many characters a target prints for it."""
    width = 0
    if isinstance(node, Store):
        width = len(node.pointer.name) + 24
    elif isinstance(node, Statement):
        width = sum(len(variable.name) + 3 for variable in (*node.defines, *node.assigns))
    for x in expressions_in(node):
        if isinstance(x, Variable):
            width += len(x.name)
        elif isinstance(x, Number):
            width += len(digits(x))
        elif isinstance(x, Call):
            width += 4 if x.function in OPERATORS else len(x.function) + 2 * len(x.operands) + 5
        else:
            width += 32
    return width


def _substituted(x: Expression, values: dict[Variable, Expression]) -> Expression:
    if isinstance(x, Variable):
        return values.get(x, x)
    return x if isinstance(x, Number) else with_operands(x, lambda operand: _substituted(operand, values))


def _fold_temporaries(statements: list[Statement], uses: Counter[Variable]) -> None:
    """Moves a value that is used once into its user. Only definitions may stand between the two."""
    movable: dict[Variable, Define] = {}
    folded: set[Statement] = set()
    for statement in statements:
        if isinstance(statement, _WITH_VALUES) and (chosen := _foldable(statement, statement.value, movable)):
            statement.value = _substituted(statement.value, {define.variable: define.value for define in chosen})
            folded.update(chosen)
        if not isinstance(statement, Define | gpu.DefineSeveral):
            movable.clear()
        elif isinstance(statement, Define) and uses[statement.variable] == 1 and not _is_users(statement):
            movable[statement.variable] = statement
    statements[:] = [statement for statement in statements if statement not in folded]


def _foldable(user: Statement, value: Expression, movable: dict[Variable, Define]) -> list[Define]:
    """Temporaries of the user's own line, as many as fit. Addresses and reductions keep their names."""
    line = _line_of(user.origin)
    if isinstance(user, Define) and isinstance(value, Variable) and value in movable:  # it only gives a better name
        source = movable[value]
        return [source] if source.origin is None or _line_of(source.origin) == line else []
    if isinstance(value, Load):
        return []
    defines = [movable[x] for x in variables_in(value) if x.temporary and x in movable]
    if not isinstance(value, Variable):
        defines = [define for define in defines if not isinstance(define.value, gpu.Combination)]
    growth = {d: _width(d.value) - len(d.variable.name) for d in defines if _line_of(d.origin) == line}
    chosen, width = [], _width(user) if growth else 0
    for define in sorted(growth, key=growth.__getitem__):
        width += growth[define]
        if width <= LINE_LIMIT:
            chosen.append(define)
    return chosen


def _credit_users(statements: list[Statement]) -> None:
    """Loads and addresses belong to no node. Those just before a line that needs them are counted as part of it."""
    origin: Origin | None = None
    needed: set[Variable] = set()
    for statement in reversed(statements):
        fetches = isinstance(statement, Define) and (statement.variable.temporary or isinstance(statement.value, Load))
        if fetches and statement.origin is None and needed.issuperset(statement.defines):
            statement.origin = origin
        if _line_of(statement.origin) != _line_of(origin):
            origin, needed = statement.origin, set()
        if origin is not None:
            needed.update(variables_in(statement))
