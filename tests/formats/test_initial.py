from math import sqrt

import numpy as np
import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.formats.initial import initial_value

FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


@pytest.mark.parametrize(
    ("init", "bound"),
    [
        ("uniform", 0.05),
        ("uniform1", 1),
        ("xavier", sqrt(3 / 400)),
        ("glorotUniform", sqrt(6 / 500)),
        ("heUniform", sqrt(6 / 400)),
        ("TruncNormal", 2),
    ],
)
def test_bounded_distributions(init, bound):
    values = initial_value((100, 400), {"init": init, "seed": 1, "initValueScale": 3}, DOUBLE)
    assert values.shape == (400, 100)
    assert (values.min(), values.max()) == pytest.approx((-3 * bound, 3 * bound), rel=2e-3)


@pytest.mark.parametrize(
    ("init", "deviation"),
    [("gaussian", 0.01), ("normal", 1), ("glorotNormal", sqrt(2 / 500)), ("heNormal", sqrt(2 / 400))],
)
def test_normal_distributions(init, deviation):
    values = initial_value((100, 400), {"init": init, "seed": 1}, DOUBLE)
    assert values.std() == pytest.approx(deviation, rel=0.02)
    assert np.abs(values).max() > 3 * deviation


@pytest.mark.parametrize(
    ("shape", "filter_rank", "output_rank", "fan_in", "fan_out"),
    [((3, 3, 4, 8), 2, -1, 36, 72), ((2, 3, 5), 0, 2, 5, 6), ((7,), 0, 1, 1, 7), ((5, 7), 0, -1, 5, 7)],
)
def test_fans(shape, filter_rank, output_rank, fan_in, fan_out):
    attrs = {"seed": 2, "initFilterRank": filter_rank, "initOutputRank": output_rank}
    unit, he, glorot = (
        initial_value(shape, attrs | {"init": init}, DOUBLE) for init in ("normal", "heNormal", "glorotNormal")
    )
    np.testing.assert_allclose(he, unit * sqrt(2 / fan_in))
    np.testing.assert_allclose(glorot, unit * sqrt(2 / (fan_in + fan_out)))


def test_the_seed_alone_decides_in_both_precisions():
    def draw(seed, dtype):
        return initial_value((3, 4), {"init": "gaussian", "seed": seed}, dtype)

    np.testing.assert_array_equal(draw(1, FLOAT), draw(1, DOUBLE).astype(FLOAT), strict=True)
    assert (draw(1, FLOAT) != draw(2, FLOAT)).all()


def test_given_values():
    assert initial_value((2, 1), {"init": "zero", "value": 3}, FLOAT).tolist() == [[0, 0]]
    assert initial_value((2,), {"init": "fixedValue", "value": 1.5, "initValueScale": 2}, FLOAT).tolist() == [1.5, 1.5]
    assert initial_value((3, 2), {"init": "values", "values": range(6)}, FLOAT).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_bilinear():
    kernel = initial_value((4, 3, 2, 2), {"init": "bilinear"}, DOUBLE)
    window = np.outer([0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25])
    np.testing.assert_array_equal(kernel, [[window, 0 * window], [0 * window, window]])


@pytest.mark.parametrize(
    ("attrs", "says"),
    [
        ({"init": "henormal"}, "did you mean `heNormal`"),
        ({"init": "bilinear"}, "width:height"),
        ({"init": "values", "values": [1]}, "which has 6"),
        ({"init": "xavier", "initFilterRank": 2, "initOutputRank": -1}, "do not fit"),
    ],
)
def test_bad_attributes(attrs, says):
    with pytest.raises(Error, match=says):
        initial_value((2, 3), attrs, FLOAT)


@pytest.mark.parametrize("init", ["uniform", "heNormal", "TruncNormal"])
def test_values_do_not_depend_on_how_many_are_drawn_at_once(init, monkeypatch):
    def drawn():
        return initial_value((20, 50), {"init": init, "seed": 3}, np.dtype(np.float32))

    whole = drawn()
    monkeypatch.setattr("brainc.formats.initial._DRAWN_AT_ONCE", 7)
    np.testing.assert_array_equal(drawn(), whole)
