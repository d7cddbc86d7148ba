"""Each pass and each named rewrite, by the graph that it prints. Other tests compare the values of whole networks."""

import re

import pytest

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Origin, Type, Value
from brainc.lowering.ir.text import show
from brainc.lowering.ir.verify import verify
from brainc.lowering.loops.building import State, recur
from brainc.lowering.passes import simplify as rewrites
from brainc.lowering.passes.attention import pool_in_one_pass
from brainc.lowering.passes.deterministic import without_atomics
from brainc.lowering.passes.exponentials import sum_after_maximum, sum_beside_maximum
from brainc.lowering.passes.products import tile_products
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.passes.where_order import Rewriting
from brainc.lowering.schedule.plan import schedule
from brainc.lowering.sequences import where

T = Axis("t")


def given(name, *shape, dtype=DType.FLOAT, axis=T):
    return Value(p.Input(name), (), Type(shape, dtype, axis), Origin(name))


def number(value, *shape):
    return b.constant(value, DType.FLOAT, shape)


x, z, w, s = given("x", 4), given("z", 4), given("w", 4, axis=None), given("s")
half, row = given("half", 4, dtype=DType.HALF), given("row", dtype=DType.INDEX)


def printed(graph):
    """Without the inputs and the types, once those have been verified."""
    verify(graph)
    lines = [line for line in show(graph).splitlines() if " = Input[" not in line]
    return "; ".join(re.sub(r": \w+\[.*?\]( on [\w ]+?)? = ", " = ", line) for line in lines).replace("output 'y'", "y")


REWRITTEN = {
    "drop_stated_gradient": (b.stop_gradient(x), "y = x"),
    "view_of_constant": (b.transpose(number(2, 2, 3), (1, 0)), "%1 = Constant[value=2.0]; y = %1"),
    "view_before_spread": (
        b.narrow(b.spread(w, T), 0, 1, 3),
        "%1 = Slice[dim=0, begin=1](w); %2 = Rows; %3 = Spread(%1, %2); y = %3",
    ),
    "merge_reshapes": (b.reshape(b.reshape(x, (2, 2)), (4, 1)), "%1 = Reshape(x); y = %1"),
    "map_before_broadcast": (b.exp(b.broadcast(x, (3, 4))), "%1 = exp(x); %2 = Broadcast(%1); y = %2"),
    "cast_before_reshape": (b.cast(b.reshape(half, (2, 2)), DType.FLOAT), "%1 = cast(half); %2 = Reshape(%1); y = %2"),
    "undo_widening": (b.cast(b.cast(half, DType.FLOAT), DType.HALF), "y = half"),
    "fold_constants": (b.mul(x, b.sub(number(5), 2)), "%1 = mul(x, 3.0); y = %1"),
    "fold_division": (b.mul(x, b.div(number(1), 4)), "%1 = mul(x, 0.25); y = %1"),
    "choose_by_constant": (b.where(b.constant(0, DType.BOOL), x, z), "y = z"),
    "drop_neutral_operand": (b.div(b.add(0, b.mul(1, b.sub(x, 0))), 1), "y = x"),
    "multiply_by_exact_inverse": (b.div(x, -8), "%1 = mul(x, -0.125); y = %1"),
    "cancel_negations": (b.neg(b.neg(x)), "y = x"),
    "condition_from_its_number": (b.ne(b.cast(b.lt(x, z), DType.FLOAT), 0), "%1 = lt(x, z); y = %1"),
    "interleave_padded_terms": (b.add(b.pad(x, 0, 4, 0), b.pad(z, 0, 0, 4)), "%1 = Concat[dim=0](z, x); y = %1"),
    "scatter_into_other_term": (b.add(b.scatter(x, z.type, row), z), "%1 = Scatter[by_row](z, x, row); y = %1"),
}


@pytest.mark.parametrize("name", [rule.__name__ for rule, _ in rewrites.REWRITES])
def test_each_rewrite(name):
    value, expected = REWRITTEN[name]
    assert printed(simplify({"y": value})) == expected


@pytest.mark.parametrize(
    "value",
    [
        b.mul(x, 0),  # x may be infinite
        b.sub(0, x),
        b.div(1, x),
        b.div(x, 3),
        b.div(x, 2**-140),  # its inverse is infinite
        b.div(number(1), 0),
        b.cast(b.cast(x, DType.HALF), DType.FLOAT),  # which rounds
        b.add(b.pad(x, 0, 2, 0), b.pad(z, 0, 0, 2)),  # they overlap
    ],
)
def test_what_only_looks_simpler_is_left(value):
    assert simplify({"y": value})["y"].op == value.op


def test_equal_values_become_one():
    assert printed(simplify({"y": b.mul(b.exp(x), b.exp(x))})) == "%1 = exp(x); %2 = mul(%1, %1); y = %2"


def test_a_softmax_over_a_sequence_and_the_sum_that_it_weights_become_one_reduction():
    weights = b.exp(b.sub(s, b.reduce_rows("logsum", s, PER_SEQUENCE)))
    pooled = b.reduce_rows("sum", b.mul(x, weights), PER_SEQUENCE)
    assert printed(pool_in_one_pass({"y": pooled})) == "%1 = ReduceRows['weighted'](x, s); y = %1"


def test_only_a_row_that_does_not_stay_on_chip_sums_beside_its_maximum():
    graph = {"y": b.reduce("sum", b.exp(b.sub(x, b.reduce("max", x, keep=True))))}
    assert printed(sum_beside_maximum(graph, on_chip_bytes=16)) == printed(graph)
    assert printed(sum_beside_maximum(graph, on_chip_bytes=8)) == (
        "%1 = Reduce['expsum', dims=(0,)](x); %2 = Reduce['max', dims=(0,)](x); %3 = sub(%2, %2); %4 = add(%1, %3); "
        "y = %4"
    )


def test_a_log_sum_in_two_passes_is_not_shifted_by_an_infinite_maximum():
    assert printed(sum_after_maximum({"y": b.reduce("logsum", x)})).startswith(
        "%1 = Reduce['max', dims=(0,)](x); %2 = Reshape(%1); %3 = abs(%2); %4 = lt(%3, inf); %5 = where(%4, %2, 0.0); "
        "%6 = sub(x, %5); %7 = exp(%6); %8 = Reduce['sum', dims=(0,)](%7)"
    )


def test_a_scatter_without_atomics_sorts_and_adds_up_runs():
    found = re.findall(r"= (Sort|Search|RangeSum|Scatter)", printed(without_atomics({"y": b.scatter(x, z.type, row)})))
    assert found == ["Sort", "Search", "Search", "RangeSum"]


def test_a_small_product_is_tiled():
    product = b.matmul(given("a", 1, 3), given("m", 3, 6, axis=None))
    assert show(tile_products({"y": product}, lambda element_bytes, columns: 4)).splitlines()[2:] == [
        "%1: float32[1, 6] on t = TiledProduct[panel_columns=4](a, m)",
        "output 'y' = %1",
    ]


def test_rows_wait_for_the_where_as_it_was_rewritten():
    kept = where(b.neg(b.neg(s)), "kept", complaint=None).index.axis
    rewriting = Rewriting({"y": b.rows(kept)})
    rewriting.apply("simplify", simplify)
    assert printed(rewriting.linked()) == "%1 = Compact[axis=kept](s); %2 = Rows(%1); y = %2"


def test_a_linear_loop_becomes_a_scan():
    (h,) = recur([State(x.type, 1, number(0))], lambda previous: [b.add(b.mul(z, previous[0]), x)])
    assert printed(schedule({"y": h}).outputs) == "%1 = Scan(z, x); y = %1"
