"""The lazy evaluation of expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import suggest
from brainc.dsl.evaluate import calls, objects, operators, rates, stdlib
from brainc.dsl.evaluate.assembly import NetworkValue
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.factory import node_member
from brainc.dsl.evaluate.models import settle
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.network.graph import Node
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import (
    Array,
    Closure,
    Function,
    Record,
    Thunk,
    Value,
    is_whole,
    item_path,
    kind_of,
    member_path,
)


class Evaluator(BaseEvaluator):
    """Evaluates an expression by the rule for its kind, which `_RULES` names."""

    def evaluate(self, expression: syntax.Expression, scope: Record, path: str) -> Any:
        return _RULES[type(expression)](self, expression, scope, path)

    def _name(self, name: syntax.Name, scope: Record, path: str) -> Any:
        if not name.place.source.library:
            self.latest = (name.name, name.place, scope.call)
        self.steps += scope.depth // rates.SCOPES
        thunk = scope.lookup(name.name)
        return self._unknown(name, scope, None) if thunk is None else self.force(thunk)

    def _unknown(self, name: syntax.Name, scope: Record, record: Record | None) -> Computation:
        yield  # makes this a computation: only a computation may fail
        qualified = member_path(record.path, name.name) if record else name.name
        if advice := stdlib.instead_of(qualified):
            raise self.fail(f"CNTK's `{qualified}` is not supported", self.at(name, scope), help=advice)
        message = f"`{record.path}` has no member `{name.name}`" if record else f"unknown name `{name.name}`"
        if self.has_failed(message, self.at(name, scope)):
            raise Failed  # the search for a similar name takes as long as there are names
        known = [other for other in (record.members if record else scope.visible()) if other[0] != "_"]
        respelt = suggest(name.name, [other for other in known if other.casefold() == name.name.casefold()])
        help = respelt or stdlib.elsewhere(name.name) or suggest(name.name, known)
        if record and known and not help:
            help = "its members are " + ", ".join(known if len(known) <= 12 else [*known[:12], "..."])
        raise self.fail(message, self.at(name, scope), help=help)

    def _select(self, select: syntax.Select, scope: Record, path: str) -> Computation:
        target = yield self.evaluate(select.target, scope, path)
        member = select.member
        if isinstance(target, Node):
            return (yield node_member(self, target, member, scope))
        if not isinstance(target, Record):
            raise self.fail(f"{kind_of(target)} has no member `{member.name}`", self.at(member, scope))
        if type(target) is NetworkValue:
            settle(self, target)
        if not select.place.source.library:
            self.latest = (member.name, select.place, scope.call)
        if member.name not in target.members:
            self.steps += target.depth // rates.SCOPES
        thunk = target.lookup(member.name)
        return (yield self._unknown(member, scope, target) if thunk is None else self.force(thunk))

    def _index(self, index: syntax.Index, scope: Record, path: str) -> Computation:
        array = yield self.evaluate(index.target, scope, member_path(path, "_vector"))
        if not isinstance(array, Array):
            help = "part of a node is `Slice (begin, end, x)`" if isinstance(array, Node) else ""
            raise self.fail(f"only an array can be indexed, not {kind_of(array)}", self.at(index, scope), help=help)
        position = yield self._whole(index.position, scope, member_path(path, "_index"), "an index")
        if position not in array.indices:
            bounds = f"runs from {array.indices[0]} to {array.indices[-1]}" if array.indices else "is empty"
            raise self.fail(f"index {position} is outside the array, which {bounds}", self.at(index.position, scope))
        return (yield self.force(array.item(position)))

    def _whole(self, expression: syntax.Expression, scope: Record, path: str, role: str) -> Computation:
        value = yield self.evaluate(expression, scope, path)
        if not is_whole(value):
            raise self.fail(f"{role} must be a whole number, not {kind_of(value)}", self.at(expression, scope))
        return int(value)

    def _lambda(self, definition: syntax.Lambda, scope: Record, path: str) -> Closure:
        self.steps += len(definition.optional)
        defaults = {name: Thunk(value, scope, member_path(path, name), name) for name, value, _ in definition.optional}
        return Closure(definition, scope, defaults)

    def _record(self, record: syntax.RecordLiteral, scope: Record, path: str) -> Record:
        self.steps += len(record.members)
        return Record({}, scope, scope.call, path).define(record.members)

    def _array(self, array: syntax.ArrayLiteral, scope: Record, path: str) -> Array:
        return Array(range(len(array.items)), lambda i: Thunk(array.items[i], scope, item_path(path, i)))

    def _tabulate(self, tabulate: syntax.Tabulate, scope: Record, path: str) -> Computation:
        first = yield self._whole(tabulate.first, scope, member_path(path, "array_first"), "an array's bound")
        last = yield self._whole(tabulate.last, scope, member_path(path, "array_last"), "an array's bound")
        if last - first >= limits.ARRAY_LENGTH:
            message = f"an array of {last - first + 1:,} items is longer than the limit of {limits.ARRAY_LENGTH:,}"
            raise self.fail(message, self.at(tabulate, scope))
        function = yield self.evaluate(tabulate.function, scope, path)
        if not isinstance(function, Function) or len(function.head.definition.required) != 1:
            message = "an array's items come from a function of one parameter, such as `(i => 2 * i)`"
            raise self.fail(message, self.at(tabulate.function, scope))

        def item(index: int) -> Thunk:
            place = tabulate.place
            apply = syntax.Apply(syntax.Literal(function, place), (syntax.Literal(float(index), place),), (), place)
            return Thunk(apply, scope, item_path(path, index))

        return Array(range(first, last + 1), item)


_RULES: dict[type, Callable[[Evaluator, Any, Record, str], Value]] = {
    syntax.Literal: lambda evaluator, literal, scope, path: literal.value,
    syntax.Deferred: lambda evaluator, deferred, scope, path: deferred.start(),
    syntax.Name: Evaluator._name,
    syntax.Select: Evaluator._select,
    syntax.Index: Evaluator._index,
    syntax.Apply: calls.applied,
    syntax.Lambda: Evaluator._lambda,
    syntax.RecordLiteral: Evaluator._record,
    syntax.ArrayLiteral: Evaluator._array,
    syntax.Tabulate: Evaluator._tabulate,
    syntax.Prefix: operators.prefix,
    syntax.Binary: operators.binary,
    syntax.Conditional: operators.conditional,
    syntax.New: objects.new,
}
