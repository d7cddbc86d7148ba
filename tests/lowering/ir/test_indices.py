import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from brainc.lowering.ir.indices import Quotient, Remainder, Variable, flatten, largest, unflatten, variable
from brainc.lowering.schedule.tiles import Split

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=4).map(tuple)
seeded = settings(max_examples=80, derandomize=True, deadline=None)


def numbers(expr, **values):
    if isinstance(expr, Variable):
        return values[str(expr.args[0])]
    if expr.is_Integer:
        return int(expr)
    args = [numbers(arg, **values) for arg in expr.args]
    if isinstance(expr, Quotient | Remainder):
        assert np.min(args[0]) >= 0, "C and Python divide negative numbers differently"
        return divmod(*args)[isinstance(expr, Remainder)]
    return sum(args) if expr.is_Add else math.prod(args)


@seeded
@given(shapes)
def test_an_offset_survives_the_round_trip_as_the_same_expression(shape):
    offset = variable("i", math.prod(shape))
    assert flatten(unflatten(offset, shape), shape) == offset


@seeded
@given(shapes, st.randoms(use_true_random=False))
def test_a_chain_of_views_reads_what_numpy_reads(shape, random):
    array, views = np.arange(math.prod(shape)).reshape(shape), []
    for _ in range(3):
        order = random.sample(range(array.ndim), array.ndim)
        begin = random.randrange(array.shape[order[0]])
        cut = array.transpose(order)[begin:]
        views.append((array.shape, order, begin, cut.shape))
        array = cut.reshape(random.sample(cut.shape, cut.ndim))
    offset = variable("i", array.size)
    for source, order, begin, cut in reversed(views):
        first, *rest = unflatten(offset, cut)
        offset = flatten(tuple((first + begin, *rest)[order.index(d)] for d in range(len(order))), source)
    assert np.array_equal(np.broadcast_to(numbers(offset, i=np.arange(array.size)), array.size), array.ravel())
    assert largest(offset) >= array.max()


@seeded
@given(shapes, st.sets(st.integers(0, 3)))
def test_a_split_covers_each_element_once_with_the_reduced_ones_in_one_column(shape, local):
    split, size = Split.of(shape, local), math.prod(shape)
    col, k = np.mgrid[: split.columns, : split.local]
    order = sorted(range(len(shape)), key=local.__contains__)
    want = np.arange(size).reshape(shape).transpose(order).reshape(col.shape)
    assert np.array_equal(np.broadcast_to(numbers(split.offset(size), col=col, k=k), col.shape), want)
