"""Kernels that the verifier must refuse. That it accepts the right ones shows in every other test of a kernel."""

import pytest
from support import plan

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.statements import Assign, Barrier, Code, Define, Store
from brainc.kernels.ir.verifier import InvalidKernel, verify
from brainc.kernels.kernel import Partials
from brainc.kernels.triton.emit import emit_plan
from brainc.lowering.ir.graph import DType

LANES = e.lane_numbers("col", 8)
ONE = e.number(1, DType.FLOAT)
# Too large for registers. One phase; and two, of which the second stores what the first loads in the next step.
CELLS = {
    "elementwise": "x = Input {8192}; y = Tanh (x + PastValue (8192, y))",
    "two products": "x = Input {99}; W = ParameterTensor {(99:99)}; y = Sin (x + W * Sigmoid (W * PastValue (99, y)))",
}


@pytest.fixture
def code():
    return Code()


@pytest.fixture
def buffer(code):
    return code.pointer(Partials("x", DType.FLOAT, ()), "x")


def refused(code, complaint):
    with pytest.raises(InvalidKernel, match=complaint):
        verify(code.statements, needs_barriers=True)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda x: ONE + LANES, "mixes float32 and int64"),
        (lambda x: LANES + e.lane_numbers("col", 4), "different sizes"),
        (lambda x: e.where(ONE, ONE, ONE), "condition of `where`"),
        (lambda x: ONE & ONE, "`and` is not for float32"),
        (lambda x: e.Call(DType.DOUBLE, e.SCALAR, "exp", (ONE,)), "is not float64"),
        (lambda x: e.Call(DType.INDEX, e.SCALAR, "neg", (LANES,)), "lanes of its operands"),
        (lambda x: gpu.program_number(0) + 2**31, "does not fit 32 bits"),
        (lambda x: e.load(x, ONE), "an offset in `x` is float32"),
        (lambda x: e.load(x, LANES, LANES), "not a truth value"),
        (lambda x: gpu.reduction("add", "row", LANES), "no axis `row`"),
        (lambda x: gpu.scan("follow", "col", LANES, ONE), "differ in their lanes"),
        (lambda x: e.Variable(DType.FLOAT, e.SCALAR, "stray"), "`stray` is used where it is not defined"),
    ],
)
def test_a_wrong_expression(code, buffer, make, complaint):
    code.define("y", make(buffer))
    refused(code, complaint)


@pytest.mark.parametrize(
    ("value", "complaint"), [(e.number(1), "holds float32"), (e.broadcast(ONE, LANES.lanes), "more values than")]
)
def test_a_wrong_store(code, buffer, value, complaint):
    code.add(Store(buffer, e.number(0), value))
    refused(code, complaint)


def test_a_variable_ends_with_its_body(code, buffer):
    with code.loop("i", 0, 4) as i:
        inner = code.define("inner", e.load(buffer, i))
    code.define("after", -inner)
    refused(code, "`inner` is used where it is not defined")


def test_a_variable_is_defined_once(code):
    code.add(Define(code.define("y", -ONE), ONE))
    refused(code, "defined twice")


def test_only_a_mutable_variable_is_assigned(code):
    code.add(Assign(code.define("y", -ONE), ONE))
    refused(code, "not mutable")


@pytest.mark.parametrize("value", [e.number(1, DType.DOUBLE), e.broadcast(ONE, LANES.lanes)], ids=["type", "lanes"])
def test_a_mutable_variable_keeps_its_type(code, value):
    code.add(Assign(code.mutable("total", ONE), value))
    refused(code, "`total` is float32")


def test_a_branch_cannot_differ_between_lanes(code):
    with code.when(LANES > 3):
        pass
    refused(code, "one truth value")


def test_a_load_after_a_store_needs_a_barrier_only_on_a_gpu(code, buffer):
    code.store(buffer, LANES, 1)
    code.define("y", e.load(buffer, 7 - LANES))
    verify(code.statements, needs_barriers=False)
    refused(code, "`x` is loaded after a store, with no barrier")
    code.statements.insert(1, Barrier())
    verify(code.statements, needs_barriers=True)


def test_a_store_after_another_lanes_load_needs_a_barrier(code, buffer):
    code.store(buffer, LANES, code.define("own", e.load(buffer, LANES)) + 1)
    verify(code.statements, needs_barriers=True)
    code.statements.insert(0, Define(e.Variable(DType.FLOAT, LANES.lanes, "other"), e.load(buffer, 7 - LANES)))
    refused(code, "`x` is stored after a load, with no barrier")
    code.statements.insert(1, Barrier())
    verify(code.statements, needs_barriers=True)


def test_a_turn_may_not_store_what_the_one_before_still_loads(code, buffer):
    with code.loop("i", 0, 4):
        code.store(buffer, LANES, 1)
        code.add(Barrier())
        code.define("y", e.load(buffer, 7 - LANES))
    refused(code, "stored after a load of the turn before")


@pytest.mark.parametrize("kind", ["branch", "loop"])
def test_a_barrier_that_may_be_passed_over_does_not_count(code, buffer, kind):
    code.store(buffer, LANES, 1)
    with code.when(gpu.program_number(0) > 0) if kind == "branch" else code.loop("i", 0, gpu.program_number(0)):
        code.add(Barrier())
    code.define("y", e.load(buffer, 0))
    refused(code, "no barrier")


def test_a_loops_condition_follows_its_stores(code, buffer):
    with code.repeat_while(e.load(buffer, 0) > 0):
        code.store(buffer, LANES, 0)
    refused(code, "of the turn before")


def without_barrier(monkeypatch, text, number):
    """Emits the network's kernels, less one barrier. Gives how many there were."""
    add, seen = Code.add, []

    def add_others(code, statement):
        seen.extend([statement] if isinstance(statement, Barrier) else [])
        if seen[number : number + 1] != [statement]:
            add(code, statement)

    with monkeypatch.context() as patch:
        patch.setattr(Code, "add", add_others)
        emit_plan(plan(text))
    return len(seen)


@pytest.mark.parametrize("cell", CELLS)
def test_each_barrier_of_a_recurrence_is_needed(cell, monkeypatch):
    barriers = without_barrier(monkeypatch, CELLS[cell], 99)
    assert barriers == (1 if cell == "elementwise" else 2)
    for number in range(barriers):
        around = " of the turn before" if number == barriers - 1 else ""
        with pytest.raises(InvalidKernel, match=f"after a (store|load){around}, with no barrier"):
            without_barrier(monkeypatch, CELLS[cell], number)


def test_the_barrier_of_a_shared_reduction_is_needed(monkeypatch):
    with pytest.raises(InvalidKernel, match="no barrier"):
        without_barrier(monkeypatch, "y = ReduceSum (Input {4}, axis='batch')", 0)
