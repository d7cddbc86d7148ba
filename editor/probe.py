"""Asks the real evaluator about one part of a document: in which scopes it stands, and what it comes to in each."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate import rates
from brainc.dsl.evaluate.assembly import NetworkValue, from_record, walk
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.inference.solver import infer_types
from brainc.dsl.network.graph import UNTYPED, Node
from brainc.dsl.network.ordering import components
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import FAILED, Record, Thunk, Value
from brainc.editor.lenient_builder import MADE_UP
from brainc.editor.open_files import LIBRARY, load_model
from brainc.editor.outline import Part, Spot

_ABORTS = 3  # runaway definitions and missing models that are set aside before the rest is given up


class Outcome(NamedTuple):
    scope: Record
    value: Value  # or FAILED


class Probe(Evaluator):
    """Evaluates only what it is asked for, unless it is `thorough`.

    Then it builds the whole network first, so that a function's body has a scope for each call of it. A body that
    is not called has one scope, in which the positional parameters have no values.
    """

    def __init__(self, spot: Spot, *, thorough: bool) -> None:
        self.spot = spot
        self._thorough = thorough
        self._outcomes: dict[int, list[Outcome]] = defaultdict(list)
        self._watched = {id(part) for part in spot.path}
        self._watched |= {id(part.body) for part in spot.path if isinstance(part, syntax.Lambda)}
        self._watched |= {id(spot.part.value)} if isinstance(spot.part, syntax.Binding) else set()
        self._roots: list[Node] = []
        self._aborts = 0
        super().__init__(spot.path[0].place, spot.names, load_model)
        self._scopes = [[self._outermost()]]  # those that each part on the path stands in
        for part, child in zip(spot.path, spot.path[1:], strict=False):
            self._scopes.append(self._inside(part, child, self._scopes[-1]))

    @property
    def scopes(self) -> list[Record]:
        """Those that the part stands in. There is at least one."""
        return self._scopes[-1]

    def outcomes(self, expression: syntax.Expression) -> list[Outcome]:
        """Of an expression in the part's scopes, without those that failed."""
        found = self._outcomes[id(expression)] or [
            Outcome(scope, self.attempt(self.evaluate(expression, scope, ""))) for scope in self.scopes
        ]
        return [outcome for outcome in found if outcome.value is not FAILED]

    def attempt(self, task: Any) -> Value:
        """A task's result, or FAILED."""
        try:
            return self.run(task) if self._aborts < _ABORTS else FAILED
        except Failed:
            return FAILED
        except Error:
            self._aborts += 1
            for thunk in self._running:
                thunk.value = FAILED
            self._running.clear()
            self.steps = 0
            return FAILED

    def infer(self, values: Iterable[Value]) -> None:
        """Gives types to the network's nodes, and to those among `values`."""
        self._gather(values)
        self._aborts = 0
        nodes = self.attempt(walk(self, self._roots))
        ordered = components(self._roots if nodes is FAILED else [*self._roots, *nodes])
        for component in ordered:
            for node in component:
                node.type = UNTYPED
        infer_types(ordered, complete=False)

    def evaluate(self, expression: syntax.Expression, scope: Record, path: str) -> Any:
        task = super().evaluate(expression, scope, path)
        return self._watch(expression, scope, task) if id(expression) in self._watched else task

    def report(self, diagnostic: Diagnostic) -> Failed:
        """Errors are the checker's business, and no number of them ends this evaluation."""
        self.steps += rates.STEPS_PER_ERROR
        return Failed()

    def _watch(self, expression: syntax.Expression, scope: Record, task: Any) -> Computation:
        outcomes = self._outcomes[id(expression)]
        index = len(outcomes)
        outcomes.append(Outcome(scope, FAILED))
        outcomes[index] = Outcome(scope, (yield task))
        return outcomes[index].value

    def _outermost(self) -> Record:
        """A file of the library holds the members of one of its records."""
        folder, name = os.path.split(os.path.realpath(self.spot.path[0].place.source.file))
        scope = self.outer
        for member in name.split(".")[:-1] if folder == LIBRARY and name[0].isupper() else ():
            thunk = scope.lookup(member)
            scope = thunk.value if thunk and isinstance(thunk.value, Record) else scope
        return scope

    def _inside(self, part: Part, child: Part, scopes: list[Record]) -> list[Record]:
        if isinstance(part, syntax.RecordLiteral):
            made = [outcome.value for outcome in self._outcomes[id(part)] if outcome.value is not FAILED]
            return made or [self._made(part, scope) for scope in scopes]
        # A parameter is looked up as the body would look it up, but a default value is outside the call.
        if isinstance(part, syntax.Lambda) and (child is part.body or child is self.spot.part):
            return self._called(part, scopes)
        return scopes

    def _called(self, function: syntax.Lambda, scopes: list[Record]) -> list[Record]:
        made_up = syntax.Name(MADE_UP, function.place)
        required = (syntax.Binding(name, made_up, place) for name, place in function.required_as_written)
        parameters = (*required, *function.optional)
        calls = [outcome.scope for outcome in self._outcomes[id(function.body)]] or [
            Record({name: Thunk(value, scope, name, name) for name, value, _ in parameters}, scope, None)
            for scope in scopes
        ]
        for call in calls:
            call.bindings = parameters
        return calls

    def _made(self, literal: syntax.RecordLiteral, scope: Record) -> Record:
        record = Record({}, scope, scope.call).define(literal.members)
        while self._thorough and self._aborts < _ABORTS:
            # After an abort the runaway member has failed, so the next try gets further.
            aborts = self._aborts
            model = self.attempt(from_record(self, record, Site(literal.place), ""))
            if self._aborts == aborts:
                self._gather([model, *(thunk.value for thunk in record.members.values())])
                break
        return record

    def _gather(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Node):
                self._roots.append(value)
            elif isinstance(value, NetworkValue):
                self._roots += value.assembly.roots
