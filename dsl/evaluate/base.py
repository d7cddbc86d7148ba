"""The state of one evaluation, and the forcing of lazy values."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Label, error
from brainc.dsl.diagnostics.source import Place, Site
from brainc.dsl.evaluate import rates, stdlib
from brainc.dsl.evaluate.nodes import NodeFactory
from brainc.dsl.evaluate.trampoline import Computation, Failed, Trampoline
from brainc.dsl.network.graph import Network
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import (
    FAILED,
    RUNNING,
    UNEVALUATED,
    Array,
    Record,
    Thunk,
)

# Gives the network in a file. Raises `FileNotFoundError` if there is no such file, and `Error` if it is no model.
Loader = Callable[[str], Network]


def no_loader(path: str) -> Network:
    if not os.path.exists(path):
        raise FileNotFoundError(path)
    raise error(f"`{path}` cannot be loaded: saved models are not read here")


class BaseEvaluator(Trampoline):
    """What the rules for the kinds of expression work with. `Evaluator` adds the choice of the rule.

    Each method that evaluates gives a value, or a computation for it; either may be yielded.
    """

    def __init__(
        self, start: Place, names: Mapping[str, float | bool | str] | None = None, loader: Loader = no_loader
    ) -> None:
        """`names` are visible to the whole text, as the library is. `loader` serves `BS.Network.Load`."""
        super().__init__(start)
        self.loader = loader
        self.caveats: dict[Diagnostic, None] = {}  # of the models that it has loaded
        self.nodes = NodeFactory(self)
        self.library = stdlib.scope(self.evaluate)
        given = (syntax.Binding(name, syntax.Literal(value, start), start) for name, value in (names or {}).items())
        self.outer = Record({}, self.library, None).define(tuple(given))
        self._running: list[Thunk] = []

    def evaluate(self, expression: syntax.Expression, scope: Record, path: str) -> Any:
        raise NotImplementedError

    def at(self, expression: syntax.Expression | syntax.Binding, scope: Record) -> Site:
        return self.site(expression.place, scope.call)

    def force(self, thunk: Thunk) -> Any:
        value = thunk.value
        return self._compute(thunk) if value is UNEVALUATED or value is RUNNING or value is FAILED else value

    def _compute(self, thunk: Thunk) -> Computation:
        if thunk.value is RUNNING:
            raise self._circular(thunk)
        if thunk.value is FAILED:
            raise Failed
        if thunk.value is UNEVALUATED:
            thunk.value = RUNNING
            self._running.append(thunk)
            try:
                thunk.value = yield self.evaluate(thunk.expression, thunk.scope, thunk.path)
            except Failed:
                thunk.value = FAILED
                self._running.pop()
                raise
            self._running.pop()
        return thunk.value

    def _circular(self, thunk: Thunk) -> Failed:
        cycle = self._running[self._running.index(thunk) :]
        self.steps += len(self._running) // rates.SEARCHED_VALUES + len(cycle) // rates.ITEMS
        members = [t for t in cycle if t.scope.members.get(t.name) is t and not t.expression.place.source.library]
        shown = (members or cycle)[:6]
        names = [f"`{t.name or t.path}`" for t in shown]
        if len(members) > len(shown):
            names.append("...")
        chain = " needs ".join([*names, names[0]])
        labels = [Label(self.at(t.expression, t.scope).span, f"the value of `{t.name or t.path}`") for t in shown]
        help = "a recurrence goes through `PastValue` or `FutureValue`"
        if len(cycle) == 1 and thunk.scope.outer and thunk.scope.outer.lookup(thunk.name):
            help = f"inside this record `{thunk.name}` means the member itself; give the outer one another name"
        return self.fail(f"circular reference: {chain}", Site(*self.latest[1:]), labels, help)

    def leaves(self, thunk: Thunk) -> Computation:
        """The evaluated thunks of a value with its nested arrays flattened."""
        pending, found, seen, failed = [thunk], [], 0, False
        while pending:
            item = pending.pop()
            try:
                value = yield self.force(item)
            except Failed:
                failed = True
                continue
            if not isinstance(value, Array):
                found.append(item)
                continue
            seen += len(value.indices)
            self.steps += len(value.indices)
            if seen > limits.ARRAY_LENGTH:
                message = f"flattened, this array is longer than the limit of {limits.ARRAY_LENGTH:,} items"
                raise self.abort(message, self.origin(thunk)[1])
            pending += map(value.item, reversed(value.indices))
        if failed:
            raise Failed
        return found

    def origin(self, thunk: Thunk) -> tuple[str, Site]:
        """The user's argument that the library passed on as `thunk`, and the name of its parameter."""
        while isinstance(thunk.expression, syntax.Name) and thunk.expression.place.source.library:
            thunk = thunk.scope.lookup(thunk.expression.name) or thunk  # it has a value, so the name is defined
        return thunk.name, self.at(thunk.expression, thunk.scope)
