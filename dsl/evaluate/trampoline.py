"""Runs evaluations on a stack of its own, within the limits, and collects their errors.

An evaluation is a generator. To use another, it yields that one and is sent its result. Anything else that it yields
is sent straight back, so a step that needs no other can return its value in place of a generator.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from types import GeneratorType
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Exhausted, Label, abbreviated
from brainc.dsl.diagnostics.source import Call, Place, Site
from brainc.dsl.evaluate import rates

Computation = Generator[Any, Any, Any]


class Failed(Exception):
    """An evaluation has no value. The reason is already recorded, so what depended on it fails in silence."""


class Trampoline:
    """Runs computations without recursion, counts their steps, and holds the errors that they report."""

    def __init__(self, start: Place) -> None:
        self.diagnostics: dict[tuple[object, ...], Diagnostic] = {}
        self.steps = 0
        self.step_limit = limits.EVALUATION_STEPS
        # The last name that the user's own text looked up. It stands in where no place of the user's is at hand.
        self.latest: tuple[str, Place, Call | None] = ("", start, None)

    def run(self, computation: Any) -> Any:
        """The result of `computation`. Raises `Failed`, or `Error` when a limit ends all evaluation."""
        stack: list[Computation] = []
        result, failed = computation, False
        while True:
            if type(result) is GeneratorType:
                stack.append(result)
                result = None
                self.steps += 1
                if self.steps > self.step_limit or len(stack) > limits.PENDING_EVALUATIONS:
                    raise self._exhausted()
            elif not stack:
                if failed:
                    raise Failed
                return result
            try:
                result = stack[-1].throw(Failed()) if failed else stack[-1].send(result)
                failed = False
            except StopIteration as done:
                stack.pop()
                result, failed = done.value, False
            except Failed:
                stack.pop()
                result, failed = None, True

    def all(self, computations: Iterable[Any]) -> Computation:
        """The results of all `computations`. It goes on after one has failed, to find the errors of the others too."""
        results, failed = [], False
        for computation in computations:
            try:
                results.append((yield computation))
            except Failed:
                failed = True
        if failed:
            raise Failed
        return results

    def site(self, place: Place, call: Call | None) -> Site:
        if place.source.library and not (call and call.users):
            call = Call(*self.latest)  # a value of the library's, such as `BS.Constants.One`, is reached by no call
        return Site(place, call)

    def fail(self, message: str, site: Site, labels: Sequence[Label] = (), help: str = "") -> Failed:
        return self.report(site.diagnostic(message, labels, help))

    def has_failed(self, message: str, site: Site) -> bool:
        return (message, site.span) in self.diagnostics

    def report(self, diagnostic: Diagnostic) -> Failed:
        # One faulty line is one error, however often it is called.
        self.diagnostics.setdefault((diagnostic.message, diagnostic.span), diagnostic)
        self.steps += rates.STEPS_PER_ERROR + len(diagnostic.message) // rates.CHARACTERS
        if len(self.diagnostics) >= limits.ERRORS:
            raise Error(*self.diagnostics.values())
        return Failed()

    def abort(self, message: str, site: Site | None = None, help: str = "") -> Error:
        """Ends all evaluation: after a limit, the other members would only run into it again."""
        site = site or Site(*self.latest[1:])
        found = site.diagnostic(message, help=help)
        calls = [call.quoted for call in site.user_calls()][::-1]
        if len(calls) > 1:
            chain = f"the chain of {len(calls):,} calls is " + " -> ".join(abbreviated(calls))
            found = replace(found, notes=(*found.notes, chain))
        return Exhausted(*self.diagnostics.values(), found)

    def _exhausted(self) -> Error:
        if self.steps > self.step_limit:
            message = f"evaluation takes more than the limit of {self.step_limit:,} steps"
            return self.abort(message, help="a function may be calling itself more than once at each level")
        message = f"values depend on each other more deeply than the limit of {limits.PENDING_EVALUATIONS:,} steps"
        return self.abort(message, help="a recursion may be missing its end")
