import json

import numpy as np
import pytest
import safetensors.numpy

from brainc.dsl.diagnostics.errors import Error
from brainc.formats.parameters import read_parameters

from .reading import save, write

SHAPES = {"layer.W": (2, 3), "layer.b": (3, 1), "scale": (1,)}
FLOAT = np.dtype(np.float32)


@pytest.fixture(params=["npz", "safetensors"])
def saved(request, tmp_path):
    def store(arrays):
        if request.param == "npz":
            return save(tmp_path / "p.npz", arrays)
        return write(tmp_path / "p.safetensors", safetensors.numpy.save(arrays))

    return store


def raw_tensor(path, kind, data):
    header = json.dumps({"layer.b": {"dtype": kind, "shape": [3], "data_offsets": [0, len(data)]}}).encode()
    return write(path, len(header).to_bytes(8, "little") + header + data)


@pytest.mark.parametrize("stored", ["f2", "f8", "i4"])
def test_values_take_the_networks_shapes_and_type(saved, stored):
    path = saved({"layer.W": np.arange(6, dtype=stored), "scale": np.array(2, stored)})
    values = read_parameters(path, SHAPES, FLOAT, pytest.fail)
    assert {name: value.tolist() for name, value in values.items()} == {"layer.W": [[0, 1, 2], [3, 4, 5]], "scale": [2]}
    assert all(value.dtype == FLOAT and value.flags.writeable for value in values.values())


def test_a_transposed_matrix_is_refused(saved):
    with pytest.raises(Error) as caught:
        read_parameters(saved({"layer.W": np.zeros((3, 2))}), SHAPES, FLOAT, pytest.fail)
    assert "(3:2) is stored as (2, 3)" in caught.value.diagnostics[0].help


def test_an_unknown_name_draws_a_suggestion(saved):
    warnings = []
    assert read_parameters(saved({"scael": np.ones(1)}), SHAPES, FLOAT, warnings.append) == {}
    assert [(warning.severity, warning.help) for warning in warnings] == [("warning", "did you mean `scale`?")]


def test_bfloat16(tmp_path):
    path = raw_tensor(tmp_path / "p.safetensors", "BF16", bytes.fromhex("803f 20c0 807f"))
    assert read_parameters(path, SHAPES, FLOAT, pytest.fail)["layer.b"].tolist() == [[1], [-2.5], [np.inf]]


def test_an_element_type_that_cannot_be_read(tmp_path):
    with pytest.raises(Error, match="F8_E5M2"):
        read_parameters(raw_tensor(tmp_path / "p.safetensors", "F8_E5M2", bytes(3)), SHAPES, FLOAT, pytest.fail)


@pytest.mark.parametrize(
    ("name", "says"), [("p.npz", "not a readable .npz"), ("p.safetensors", "damaged"), ("p.pt", "give an .npz")]
)
def test_bad_files(tmp_path, name, says):
    with pytest.raises(Error, match=says):
        read_parameters(write(tmp_path / name, b"\xff" * 20), SHAPES, FLOAT, pytest.fail)
