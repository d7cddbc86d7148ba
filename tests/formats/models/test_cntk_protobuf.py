"""`cntk_protobuf/make.py` made the models, and CNTK computed the expected values."""

from random import Random

import numpy as np
import pytest
import torch
from measuring import memory_below
from support import DEVICE, ROOT, cli, samples_of

import brainc
from brainc.formats.models.cntk_protobuf.reader import read_protobuf_model
from brainc.formats.models.cntk_protobuf.schema import dictionary_class
from brainc.formats.models.opening import read_model

from ..exporting import run_onnx
from ..reading import values_in

with np.load(ROOT / "tests" / "formats" / "models" / "cntk_protobuf" / "models.npz") as archive:
    STORED = dict(archive)
REFUSED = {
    "free_dimension": r"the input `x` has the shape \(free, 3\), and no size for a free dimension(.|\n)*--shape x=32,3",
    "unsupported": r"`noise` \(RandomDistribution\) has an operation that is not supported",
}
CASES = [name for key in STORED if key.endswith("/model") and (name := key.removesuffix("/model")) not in REFUSED]
CASES.remove("unpacked")  # CNTK's output is padded


def arrays(case, part):
    return {key.split("/")[2]: x for key, x in STORED.items() if key.startswith(f"{case}/{part}/")}


def saved(case, folder):
    (folder / "model").write_bytes(STORED[f"{case}/model"].tobytes())
    return folder / "model"


def assert_close(have, want, name):
    assert [n for n in have.shape if n > 1] == [n for n in want.shape if n > 1], name
    tolerance = 1e-12 if have.dtype == want.dtype == np.float64 else 2e-5
    np.testing.assert_allclose(have.ravel(), want.ravel(), rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_cntks(case, backend, tmp_path):
    given = arrays(case, "in")
    rows = {name: torch.tensor(x, device=DEVICE, requires_grad=True) for name, x in given.items() if "." not in name}
    net = brainc.load(saved(case, tmp_path), backend=backend, device=DEVICE)
    results = net(**{name: brainc.Packed(x, given[f"{name}.lengths"].tolist()) for name, x in rows.items()})
    results = {name: samples_of(y) for name, y in results.items()}
    assert list(results) == list(arrays(case, "out"))
    for name, want in arrays(case, "out").items():
        assert_close(results[name].detach().cpu().numpy(), want, name)
    (results["y0"].square().sum() / 2).backward()
    assert any(x.grad is not None and x.grad.any() for x in [*rows.values(), *net.parameters()])
    for name, want in arrays(case, "grad").items():
        assert_close(rows[name].grad.cpu().numpy(), want, f"the gradient of {name}")


@pytest.mark.parametrize("case", CASES)
def test_onnx_gives_cntks_outputs(case, tmp_path):
    expected = arrays(case, "out")
    network = read_model(saved(case, tmp_path))
    assert not network.warnings
    results = run_onnx(tmp_path, network, expected, arrays(case, "in"))
    for name, want in expected.items():
        assert_close(results[name], want, name)


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_not_supported_is_named(case, tmp_path):
    with pytest.raises(brainc.Error, match=REFUSED[case]):
        read_model(saved(case, tmp_path))


def test_an_unpacked_output_is_a_sequence(tmp_path):
    given, padded = arrays("unpacked", "in"), arrays("unpacked", "out")["y0"]
    y = brainc.load(saved("unpacked", tmp_path), backend="torch")(brainc.Packed(torch.tensor(given["x"]), [3, 1, 4]))
    want = np.concatenate([steps[:length] for steps, length in zip(padded, y.lengths, strict=True)])
    assert_close(y.values.cpu().numpy(), want, "y0")


def test_nodes_have_the_users_names_or_their_layers(tmp_path):
    network = read_model(saved("dense", tmp_path))
    assert network.find("hidden").op.name == "RectifiedLinear"
    assert network.find("hidden.W").type.shape == (5, 4)
    assert network.find("Dense3.b").attrs["learningRateMultiplier"] == 1
    assert network.find("scale") is network.find("LayerNormalization1.scale")
    network = read_model(saved("convolutional", tmp_path))
    assert network.find("BatchNormalization1.aggregate_mean").attrs["learningRateMultiplier"] == 0


@pytest.mark.parametrize("case", ["activations", "elementwise"])
def test_tangents_and_powers_have_the_gradients_of_finite_differences(case, tmp_path):
    net = brainc.load(saved(case, tmp_path), backend="torch", precision="double", outputs="y1")
    given = {
        name: torch.tensor(x).double().requires_grad_() for name, x in arrays(case, "in").items() if "." not in name
    }
    assert torch.autograd.gradcheck(lambda *xs: net(**dict(zip(given, xs, strict=True)))["y1"], tuple(given.values()))


@pytest.mark.parametrize("case", CASES)
def test_round_trip_through_brainscript(case, tmp_path):
    cli("convert", saved(case, tmp_path), "-o", tmp_path / "net.bs")
    (params,) = [path for path in tmp_path.glob("net.*") if path.suffix != ".bs"] or [None]
    np.savez(tmp_path / "in.npz", **arrays(case, "in"))
    flags = ("--backend", "torch", "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    precision = ("--precision", "double" if case == "double" else "float")
    cli("run", tmp_path / "net.bs", *flags, *precision, *(("--params", params) if params else ()))
    with np.load(tmp_path / "out.npz") as results:
        for name, want in arrays(case, "out").items():
            assert_close(results[name], want, name)


def message_of(case):
    return dictionary_class().FromString(STORED[f"{case}/model"].tobytes())


def opened(data, folder):
    (folder / "changed").write_bytes(data)
    return read_protobuf_model(str(folder / "changed"))


def test_the_long_form_has_its_numbers_after_the_message(tmp_path):
    message, numbers = message_of("gru"), b""
    for array in [value.array for _, value in values_in(message) if value.HasField("array")]:
        numbers += array.floats.data
        array.ClearField("floats")
    data = b"ktnc" + message.ByteSize().to_bytes(4, "little") + message.SerializeToString() + numbers
    (tmp_path / "long").write_bytes(data)
    long, short = (
        {x.name: list(x.attrs["values"]) for x in read_model(path).nodes if "values" in x.attrs}
        for path in (tmp_path / "long", saved("gru", tmp_path))
    )
    assert long == short and len(long) > 10
    with pytest.raises(brainc.Error, match=r"the parameter `.+` needs \d+ bytes .* offset \d+"):
        opened(data[:-1], tmp_path)
    with pytest.raises(brainc.Error, match="cannot hold a message of 4,294,967,295"):
        opened(b"ktnc\xff\xff\xff\xff" + data[8:], tmp_path)


def test_a_cut_off_file_is_refused(tmp_path):
    data = STORED["dense/model"].tobytes()
    for length in range(1, len(data), 499):
        with pytest.raises(brainc.Error, match=r"at offset \d+|the model has no"):
            opened(data[:length], tmp_path)


def test_the_offset_of_a_broken_field_is_named(tmp_path):
    data = bytearray(STORED["dense/model"].tobytes())
    at = data.index(b"\x0a\x05shape")
    data[at] = 0x0F  # no field is of this kind
    with pytest.raises(brainc.Error, match=f"at offset {at}\\b"):
        opened(data, tmp_path)


@pytest.mark.parametrize(
    ("case", "key", "complaint"),
    [
        ("dense", b"value", r"the parameter `.+` needs [\d,]+ bytes"),
        ("lookups", b"numClass", r"\(OneHot\) has the impossible size"),
        ("views", b"paddingHead", r"\(Pad\) (cannot pad|has the impossible)"),
        ("dense", b"op", r"\(number \d+\) has an operation that is not supported"),
    ],
)
def test_absurd_sizes_are_refused_without_memory(case, key, complaint, tmp_path):
    message = message_of(case)
    for value in [value for name, value in values_in(message) if name == key]:
        value.size = 2**50
        value.array.shape.sizes[:] = [2**20, 2**20]
    with memory_below(20e6), pytest.raises(brainc.Error, match=complaint):
        opened(message.SerializeToString(), tmp_path)


def test_a_user_function_is_refused(tmp_path):
    message = message_of("double")
    functions = next(value for key, value in values_in(message) if key == b"primitive_functions")
    functions.list.items[0].dictionary.entries.add(key=b"user_defined_state")
    with pytest.raises(brainc.Error, match=r"\(UserFunction\) has an operation that is not supported"):
        opened(message.SerializeToString(), tmp_path)


def damaged(data, random):
    """A few bytes changed, or a value that is well formed and wrong."""
    if random.random() < 0.25:
        data = bytearray(data)
        for _ in range(random.randint(1, 3)):
            data[random.randrange(len(data))] = random.randrange(256)
        return data
    message = dictionary_class().FromString(data)
    values = [value for key, value in values_in(message) if key not in (b"version", b"type")]
    for value in random.sample(values, 2):
        number = random.choice([-3, -1, 0, 1, 2, 3, 7, random.randrange(99), 2**31 - 1])
        value.size = value.integer = value.axis.index = value.double = number
        value.flag = not value.flag
        value.shape.sizes[:] = [random.choice([size, number]) for size in [*value.shape.sizes, 1]][
            random.randrange(2) :
        ]
        value.text = random.choice([other.text for other in values if other.text])
        del value.list.items[-1:]
        value.kind = value.kind if random.random() < 0.9 else random.randrange(12)
    return message.SerializeToString()


def test_damage_gives_an_error_or_a_network(tmp_path):
    random, refused = Random(1), 0
    for case in CASES * 5:
        try:
            assert opened(damaged(STORED[f"{case}/model"].tobytes(), random), tmp_path).nodes
        except brainc.Error:
            refused += 1
    assert refused > len(CASES)
