"""Checks what neither Python nor an interpreter of kernels would: types, lanes, scopes and barriers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir import statements as s
from brainc.kernels.ir.expressions import Expression, Pointer, Variable
from brainc.kernels.ir.races import races
from brainc.kernels.ir.statements import Statement
from brainc.kernels.ir.traversal import bodies_of, expressions_in
from brainc.lowering.ir.build import COMPARISONS
from brainc.lowering.ir.graph import DType
from brainc.lowering.ir.primitives.maps import FUNCTIONS

_INDICES = {DType.INDEX, DType.SMALL_INDEX}
_ON_WHOLE_NUMBERS = ("and", "or", "xor", "not", "quotient", "remainder")


class InvalidKernel(AssertionError):
    """A fault in brainc, never in the user's input."""


def verify(statements: Sequence[Statement], *, needs_barriers: bool, delayed: Iterable[Pointer] = ()) -> None:
    """With `needs_barriers`, the lanes of a block may belong to different threads, as they do on a GPU.

    What is stored through the `delayed` pointers, only a later launch loads.
    """
    _check_body(statements, set(), set())
    if needs_barriers:
        for race in races(statements, frozenset(delayed)):
            raise InvalidKernel(race)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidKernel(complaint)


def _check_body(statements: Iterable[Statement], in_scope: set[Variable], ever_defined: set[Variable]) -> None:
    def define(variables: Iterable[Variable], scope: set[Variable]) -> set[Variable]:
        for variable in variables:
            _require(variable not in ever_defined, f"`{variable.name}` is defined twice")
            ever_defined.add(variable)
            scope.add(variable)
        return scope

    for statement in statements:
        for x in [*expressions_in(statement), *statement.assigns]:
            if isinstance(x, Variable):
                _require(x in in_scope, f"`{x.name}` is used where it is not defined")
            else:
                _check_expression(x)
        for variable in statement.assigns:
            _require(variable.mutable, f"`{variable.name}` is assigned, but is not mutable")
        _check_statement(statement)
        for body in bodies_of(statement).values():
            _check_body(body, define(statement.counters, set(in_scope)), ever_defined)
        define(statement.defines, in_scope)


def _check_statement(statement: Statement) -> None:
    match statement:
        case s.Define(variable, value) | s.Assign(variable, value):
            _check_results([variable], value)
        case gpu.DefineSeveral(variables, value) | gpu.AssignSeveral(variables, value):
            _check_results(variables, value)
        case s.Store(pointer, offset, value, mask):
            _check_access(pointer, offset, mask)
            _require(
                value.dtype is pointer.dtype, f"`{pointer.name}` holds {pointer.dtype}, and is given {value.dtype}"
            )
            _check_lanes(e.lanes_of([offset, value, mask]))
            _require(value.lanes <= offset.lanes, f"a store to `{pointer.name}` has more values than addresses")
        case gpu.TakeTicket(variable, pointer, offset):
            _check_access(pointer, offset, None)
            _require(variable.dtype is pointer.dtype and not offset.lanes, "a ticket is one counter's value")
        case s.For(variable, begin, end, step):
            bounds = (variable, begin, end, step)
            _require(all(map(_is_one_index, bounds)), f"the loop over `{variable.name}` needs scalar indices")
            is_wide_enough = variable.dtype is _common_type(bounds)
            _require(is_wide_enough, f"`{variable.name}` is narrower than its bounds")
        case s.Parallel(worker, workers):
            _require(_is_one_index(worker) and _is_one_index(workers), "workers are counted by scalar indices")
        case s.Team(members):
            _require(_is_one_index(members), "a team's members are counted by a scalar index")
        case s.While(condition) | s.If(condition):
            _require(condition.dtype is DType.BOOL and not condition.lanes, "a branch needs one truth value")


def _is_one_index(x: Expression) -> bool:
    return x.dtype in _INDICES and not x.lanes


def _check_results(variables: Sequence[Variable], value: Expression) -> None:
    results = value.results if isinstance(value, gpu.Combination) else [(value.dtype, value.lanes)]
    _require(len(variables) == len(results), f"{len(results)} results are given to {len(variables)} variables")
    for variable, (dtype, lanes) in zip(variables, results, strict=True):
        if (variable.dtype, variable.lanes) != (dtype, lanes):
            wanted, given = f"{variable.dtype}{dict(variable.lanes)}", f"{dtype}{dict(lanes)}"
            raise InvalidKernel(f"`{variable.name}` is {wanted}, and is given {given}")


def _check_access(pointer: Pointer, offset: Expression, mask: Expression | None) -> None:
    _require(offset.dtype in _INDICES, f"an offset in `{pointer.name}` is {offset.dtype}")
    _require(mask is None or mask.dtype is DType.BOOL, f"a mask for `{pointer.name}` is not a truth value")


def _check_lanes(lanes: e.Lanes) -> None:
    if len(dict(lanes)) < len(lanes):
        raise InvalidKernel(f"blocks of different sizes meet: {sorted(lanes, key=str)}")


def _common_type(operands: Iterable[Expression]) -> DType | None:
    dtypes = {x.dtype for x in operands}
    if dtypes == _INDICES:
        return DType.INDEX
    return dtypes.pop() if len(dtypes) == 1 else None


def _check_expression(x: Expression) -> None:
    _check_lanes(x.lanes)
    match x:
        case e.Call():
            _check_call(x)
        case e.Number():
            _require(not x.lanes, "a number has no lanes")
            _require(x.dtype is not DType.SMALL_INDEX or abs(x.value) < 2**31, f"{x.value} does not fit 32 bits")
        case e.Load():
            _check_access(x.pointer, x.offset, x.mask)
            is_right = x.dtype is x.pointer.dtype and x.lanes == e.lanes_of([x.offset, x.mask])
            _require(is_right, f"a load from `{x.pointer.name}` has the wrong type")
        case e.Broadcast():
            _require(x.dtype is x.operand.dtype and x.lanes >= x.operand.lanes, "a broadcast only adds lanes")
        case e.LargestLane():
            _require(_is_one_index(x) and x.dtype is x.operand.dtype, "the largest lane is one index")
        case gpu.Merge():
            pairs = zip(x.state, x.other, strict=True)
            _require(all(a.dtype is b.dtype and a.lanes >= b.lanes for a, b in pairs), "unlike states are merged")
        case gpu.LaneReduction() | gpu.LaneScan():
            _require(len({part.lanes for part in x.state}) == 1, "the parts of a state differ in their lanes")
            _require(x.axis in dict(x.state[0].lanes), f"a block has no axis `{x.axis}` to combine along")


def _check_call(call: e.Call) -> None:
    name, data = call.function, call.operands
    _require(call.lanes == e.lanes_of(data), f"`{name}` does not have the lanes of its operands")
    if name == "cast" or (name not in FUNCTIONS and name not in _ON_WHOLE_NUMBERS):
        return  # a target's own functions have their own types
    if name == "where":
        _require(data[0].dtype is DType.BOOL, f"the condition of `where` is {data[0].dtype}")
        data = data[1:]
    dtype = _common_type(data)
    if dtype is None:
        raise InvalidKernel(f"`{name}` mixes {' and '.join(x.dtype for x in data)}")
    _require(call.dtype is (DType.BOOL if name in COMPARISONS else dtype), f"`{name}` of {dtype} is not {call.dtype}")
    _require(name not in _ON_WHOLE_NUMBERS or not dtype.is_real, f"`{name}` is not for {dtype}")
