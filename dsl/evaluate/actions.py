"""The objects of a configuration that is all BrainScript. They run nothing: a caller reads their settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate.assembly import Assembly, assemble_thunk
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.factory import Fields
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Array, Function, Record, Thunk, kind_of

KINDS = ("TrainAction", "SGDOptimizer", "DataReaderPlugin")


class Instance(Record):
    """What `new T {...}` gives for one of `KINDS`: its record, which remembers the type."""

    __slots__ = ("kind", "site")

    def __init__(self, kind: str, fields: Fields) -> None:
        record = fields.record
        super().__init__(record.members, record.outer, record.call, record.path)
        self.bindings = record.bindings
        self.kind = kind
        self.site = fields.site


def constructor(kind: str) -> Callable[[Fields], Any]:
    return lambda fields: Instance(kind, fields)


class Settings:
    """A record as Python sees it. Members are evaluated when asked for, and a fault in one raises `Error`."""

    def __init__(self, evaluator: BaseEvaluator, record: Record, site: Site) -> None:
        self._evaluator = evaluator
        self._record = record
        self._site = site
        self.kind = record.kind if isinstance(record, Instance) else ""  # one of KINDS, or "" for a plain record
        self.span = site.span
        self.names = list(record.members)  # its own; `get` looks in the enclosing records too

    def get(self, name: str) -> Any:
        """A float, bool, str, `Settings`, function or node; a flat tuple of those for an array; None if absent."""
        thunk = self._thunk(name)
        try:
            return None if thunk is None else self._evaluator.run(self._plain(thunk))
        except Failed:
            raise Error(*self._evaluator.diagnostics.values()) from None

    def span_of(self, name: str) -> Span:
        """Where a member is defined, or else where the record is."""
        thunk = self._thunk(name)
        return self.span if thunk is None else Site(thunk.scope.place_of(name), thunk.scope.call).span

    def network(self) -> Assembly:
        """The network that the member `createNetwork ()` makes."""
        function = self.get("createNetwork")
        if not isinstance(function, Function) or function.head.definition.required:
            help = "write `createNetwork () = new ComputationNetwork {...}`"
            raise Error(self._site.diagnostic("this action needs a function `createNetwork`", help=help))
        place = function.head.definition.place
        call = syntax.Apply(syntax.Name("createNetwork", place), (), (), place)
        return assemble_thunk(self._evaluator, Thunk(call, self._record, "network", "createNetwork"))

    def _thunk(self, name: str) -> Thunk | None:
        thunk = self._record.lookup(name)
        return None if thunk is None or thunk.scope is self._evaluator.library else thunk

    def _plain(self, thunk: Thunk) -> Computation:
        value = yield self._evaluator.force(thunk)
        items = [self._wrapped(leaf) for leaf in (yield self._evaluator.leaves(thunk))]
        return tuple(items) if isinstance(value, Array) else items[0]

    def _wrapped(self, thunk: Thunk) -> Any:
        value = thunk.value
        if not isinstance(value, Record):
            return value
        site = value.site if isinstance(value, Instance) else self._evaluator.origin(thunk)[1]
        return Settings(self._evaluator, value, site)


def top_level(evaluator: BaseEvaluator, members: tuple[syntax.Binding, ...]) -> Settings:
    """The record that the files of a configuration form."""
    return Settings(evaluator, Record({}, evaluator.outer, None).define(members), Site(*evaluator.latest[1:]))


def actions(top: Settings) -> list[Settings]:
    """The member `actions`, in order."""
    value = top.get("actions")
    found = list(value) if isinstance(value, tuple) else [value]
    for action in found:
        if not isinstance(action, Settings) or action.kind != "TrainAction":
            what = "nothing" if action is None else "a record" if isinstance(action, Settings) else kind_of(action)
            raise error(f"`actions` must hold `new TrainAction {{...}}`, not {what}", top.span_of("actions"))
    return found
