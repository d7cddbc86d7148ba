"""The rules that a primitive must state, the verifier, and the printed form."""

from dataclasses import dataclass, replace

import pytest

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Origin, Primitive, Type, Value, in_order, label, rewrite
from brainc.lowering.ir.text import show
from brainc.lowering.ir.verify import verify
from brainc.lowering.loops.building import State, recur
from brainc.lowering.schedule.plan import schedule

WORDS, OTHERS = Axis("words"), Axis("others")


def given(name, *shape, dtype=DType.FLOAT, axis=WORDS):
    return Value(p.Input(name), (), Type(shape, dtype, axis), Origin(name))


X, MATRIX, INDEX = given("x", 3), given("m", 2, 3), given("i", dtype=DType.INDEX)


def running_sum():
    def step(previous):
        return [label(b.add(label(previous[0], Origin("before")), X), Origin("h"))]

    return recur([State(X.type, 1, b.constant(0, DType.FLOAT))], step)[0]


def test_a_primitive_that_lacks_a_rule_cannot_be_defined():
    with pytest.raises(TypeError, match="Twice does not state its gradient, keeps_to_its_row, reads, placement"):

        @dataclass(frozen=True)
        class Twice(Primitive):
            def expected_type(self, y):
                return y.inputs[0].type


def test_a_view_must_say_where_it_reads():
    with pytest.raises(TypeError, match="source_index"):
        type("Mirror", (p.StaticView,), {})


def test_the_verifier_names_the_equation_and_the_types():
    total = label(b.add(X, given("z", 4, dtype=DType.DOUBLE)), Origin("y"))
    with pytest.raises(p.IllTyped) as fault:
        verify({"y": total}, "some pass")
    assert str(fault.value).splitlines() == [
        "ill-typed graph after some pass: the operands' shapes must broadcast",
        "  x: float32[3] on words",
        "  z: float64[4] on words",
        "  y: float32[4] on words = add(x, z)",
    ]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (b.add(X, given("z", 3, dtype=DType.DOUBLE)), "one element type"),
        (Value(p.Map("add"), (X, given("z", 3, axis=OTHERS)), X.type), "different axes"),
        (Value(p.Map("add"), (X, MATRIX), X.type), r"must be float32\[2, 3\] on words"),
        (b.apply("add", X), "takes 2 operands"),
        (b.apply("exponent", X), "no such function"),
        (b.exp(INDEX), "does not take int64"),
        (b.where(X, X, X), "must be a condition"),
        (Value(p.Reshape(), (X,), MATRIX.type), "number of elements"),
        (b.broadcast(MATRIX, (4, 3)), "size 1"),
        (b.narrow(X, 0, 2, 4), "within its source"),
        (Value(p.Transpose((0, 0)), (MATRIX,), MATRIX.type), "each dimension once"),
        (b.concat([MATRIX, given("n", 2, 4)], 0), "all other dimensions"),
        (Value(p.Spread(), (X, b.rows(OTHERS)), replace(X.type, axis=OTHERS)), "can be spread"),
        (Value(p.Reduce("sum", (1,)), (X,), X.type), "must be x's"),
        (Value(p.Reduce("argmax", (0,)), (X,), INDEX.type), "number of operands"),
        (b.gather(X, given("f")), "must be integers"),
        (b.gather(MATRIX, slot=INDEX), "indexed by row"),
        (b.scatter(X, MATRIX.type, INDEX), "type of base"),
        (b.matmul(MATRIX, MATRIX), "inner sizes"),
        (Value(p.Scan(False, False), (X, MATRIX), X.type), "one type"),
        (Value(p.Relabel(), (X,), X.type), "not enough values"),
        (b.neg(running_sum().inputs[0]), "only `Result`"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_verifier_refuses(value, complaint):
    with pytest.raises(p.IllTyped, match=complaint):
        verify({"y": value})


@pytest.mark.parametrize("moved", [lambda i: 2 - i, lambda i: i + 1, lambda i: 2 * i], ids=["negative", "past", "wide"])
def test_the_verifier_refuses_a_view_whose_index_may_leave_its_source(moved):
    class Moved(p.Reshape):
        def source_index(self, y, index):
            return (moved(index[0]),)

    with pytest.raises(p.IllTyped, match="stay within its source"):
        verify({"y": Value(Moved(), (X,), X.type)})


def test_the_verifier_looks_into_a_loop():
    wrong = given("z", 2)
    (h,) = recur([State(X.type, 1, b.constant(0, DType.FLOAT))], lambda previous: [b.add(previous[0], wrong)])
    with pytest.raises(p.IllTyped, match="must broadcast"):
        verify({"h": h})


def test_a_faulty_pass_is_named(monkeypatch):
    def widen(value):
        return b.cast(value, DType.DOUBLE) if value is X else value

    monkeypatch.setattr("brainc.lowering.schedule.plan.pool_in_one_pass", lambda graph: rewrite(graph, widen))
    with pytest.raises(p.IllTyped, match="after pool in one pass"):
        schedule({"y": b.add(X, MATRIX)})


def test_a_loop_is_printed_with_its_body():
    assert show({"y": label(b.mul(b.exp(running_sum()), 0.1), Origin("y"))}).splitlines() == [
        "x: float32[3] on words = Input['x']",
        "%1: int64[] on words = Rows",
        "h%1 = Loop['previous 0': 'result 0' delayed by 1](0.0, x, %1)",
        "    before: float32[3] on words = Input['previous 0']",
        "    x: float32[3] on words = Input['operand 0']",
        "    h: float32[3] on words = add(before, x)",
        "    output 'result 0' = h",
        "h: float32[3] on words = Result[number=0](h%1)",
        "y%1: float32[3] on words = exp(h)",
        "y: float32[3] on words = mul(y%1, 0.1)",
        "output 'y' = y",
    ]


def test_a_change_to_one_node_renames_nothing_in_another():
    def lines_of_y(a):
        y = label(b.neg(b.exp(label(a, Origin("a")))), Origin("y"))
        return show({"y": y}).splitlines()[-3:]

    assert lines_of_y(b.neg(X)) == lines_of_y(b.neg(b.exp(b.exp(X))))


def test_values_of_one_node_and_odd_names_keep_one_line_and_one_name_each():
    first, second = (label(b.exp(X), Origin("two\nlines")) for _ in range(2))
    graph = {"y": b.add(first, second)}
    names = [line.split(":")[0] for line in show(graph).splitlines()[:-1]]
    assert len(set(names)) == len(names) == len(in_order(graph.values()))
