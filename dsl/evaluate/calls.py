"""Calls of functions: matching arguments to parameters, and keeping the chain of calls for messages."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import suggest
from brainc.dsl.diagnostics.source import NAMELESS, Call
from brainc.dsl.evaluate import rates
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Closure, Function, Native, Record, Thunk, Value, kind_of, member_path

_MOST_CURRIED = 16  # in `f (a) (b) (c)`; naming each call of a longer chain would take quadratic time


def applied(evaluator: BaseEvaluator, apply: syntax.Apply, scope: Record, path: str) -> Computation:
    function = yield evaluator.evaluate(apply.callee, scope, path)
    name = _name_of(apply.callee)
    if not isinstance(function, Function):
        raise _not_callable(evaluator, function, apply, scope)
    required, defaults = function.head.definition.required, function.head.defaults
    if len(apply.positional) != len(required) or any(named.name not in defaults for named in apply.named):
        raise _mismatch(evaluator, name, function.head, apply, scope)
    arguments = dict(defaults)
    for parameter, value in zip(required, apply.positional, strict=True):
        arguments[parameter] = Thunk(value, scope, member_path(path, parameter), parameter)
    for parameter, value, _ in apply.named:
        arguments[parameter] = Thunk(value, scope, member_path(path, parameter), parameter)
    evaluator.steps += len(arguments) // rates.ITEMS
    call = Call(name, apply.place, scope.call, path)
    if apply.place.source.library and type(apply.callee) is not syntax.Name:
        call = _as_written(function, Call("_" + name, apply.place, scope.call, path) if name == NAMELESS else call)
    if call.depth > limits.CALL_DEPTH:
        ((repeated, _),) = Counter(outer.quoted for outer in islice(call, 100)).most_common(1)
        message = f"calls of {repeated} are nested deeper than the limit of {limits.CALL_DEPTH:,}"
        raise evaluator.abort(message, evaluator.at(apply, scope), "a recursion may be missing its end")
    return (yield _enter(evaluator, function, arguments, call, path))


def _enter(evaluator: BaseEvaluator, function: Function, arguments: dict[str, Thunk], call: Call, path: str) -> Any:
    if type(function) is Native:
        return function.run(arguments, evaluator.site(call.place, call.caller), path)
    if isinstance(function, Closure):
        return evaluator.evaluate(function.definition.body, Record(arguments, function.scope, call), path)
    return _enter_composition(evaluator, function.first, function.second, arguments, call, path)


def _enter_composition(
    evaluator: BaseEvaluator, first: Function, second: Function, arguments: dict[str, Thunk], call: Call, path: str
) -> Computation:
    inner_path = member_path(path, "arg")
    first_call = _as_written(first, call)
    inner = syntax.Deferred(lambda: _enter(evaluator, first, arguments, first_call, inner_path), call.place)
    (parameter,) = second.head.definition.required
    result = Thunk(inner, Record({}, None, call.caller), inner_path, parameter)
    return (
        yield _enter(evaluator, second, {**second.head.defaults, parameter: result}, _as_written(second, call), path)
    )


def _not_callable(evaluator: BaseEvaluator, value: Value, apply: syntax.Apply, scope: Record) -> Failed:
    help = "a bracket after a value is a call, even on the next line; a `;` ends the definition before it"
    if isinstance(value, str) and apply.place.source.library:
        meant = suggest(value, evaluator.library.members) if value not in evaluator.library.members else ""
        help = f"give the function itself, with no quotes; {meant}".removesuffix("; ")
    return evaluator.fail(f"{kind_of(value)} cannot be called", evaluator.at(apply, scope), help=help)


def _mismatch(evaluator: BaseEvaluator, name: str, function: Closure, apply: syntax.Apply, scope: Record) -> Failed:
    required = function.definition.required
    evaluator.steps += (len(required) + len(function.defaults) + len(apply.named)) // rates.ITEMS
    usage = f"it is `{name} ({', '.join([*required, *(f'{option}=...' for option in function.defaults)])})`"
    unknown = [named for named in apply.named if named.name not in function.defaults]
    for named in unknown:
        site = evaluator.at(named, scope)
        if named.name in required:
            evaluator.fail(f"`{name}` takes `{named.name}` by position, not by name", site, help=usage)
        elif not evaluator.has_failed(message := f"`{name}` has no optional parameter `{named.name}`", site):
            evaluator.fail(message, site, help=suggest(named.name, function.defaults) or usage)
    if not unknown:
        wanted = "1 positional argument" if len(required) == 1 else f"{len(required)} positional arguments"
        if required[-1:] == ("dims",) and len(apply.positional) > len(required):
            usage = f"a shape of several axes is written `(2:3)`; {usage}"
        evaluator.fail(f"`{name}` takes {wanted}, not {len(apply.positional)}", evaluator.at(apply, scope), help=usage)
    return Failed()


def _name_of(callee: syntax.Expression) -> str:
    """`f` for `f`, `r.f` and the layer `f {10}`."""
    for _ in range(_MOST_CURRIED):
        if not isinstance(callee, syntax.Apply):
            break
        callee = callee.callee
    written = callee.member if isinstance(callee, syntax.Select) else callee
    return written.name if isinstance(written, syntax.Name) else NAMELESS


def _as_written(function: Function, call: Call) -> Call:
    """A layer that `Sequential` or `>>` calls is called, as far as messages go, where the user wrote the layer."""
    if isinstance(function, Closure) and function.definition.place.source.library:
        maker = function.scope.call and function.scope.call.users
        if maker and maker is not call.users:
            return Call(maker.function, maker.place, call, call.path)
    return call
