"""Faults that people have reported against CNTK and against GPU kernels. Data files' cases are in `formats/`."""

import ast
import math
import re
from contextlib import nullcontext

import pytest
import torch
from native import skip_beside_a_gpu
from support import COMPILED, DEVICE, cli, device_of, evaluate, gpu_launch_shapes, module, packed, plan, samples_of

import brainc
from brainc.formats.images.maps import read_labels
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.shapes import gpu_shape, grid

NAN, INF = math.nan, math.inf
GATED = "x = Input {1}\nc = Input {1}\nGather = BS.Sequences.Gather\nScatter = BS.Sequences.Scatter\n"


@pytest.fixture(params=["torch", "native", "triton", "triton as on a GPU"])
def backend(request):
    if request.param == "native":
        skip_beside_a_gpu()
    if "triton" in request.param:
        pytest.importorskip("triton")
    with gpu_launch_shapes() if "GPU" in request.param else nullcontext():
        yield request.param.split()[0]


def of_sample(expression, backend, values, dims=None, rest=""):
    """The values of an expression of one sample, `x`, in memory order."""
    x = torch.tensor([values], dtype=torch.float32, device=DEVICE)
    net = module(f"x = Input {{{dims or len(values)}}}\n{rest}\ny = {expression}", backend)
    return net(x=x)["y"].flatten().tolist()


def gradient(text, backend, x, **others):
    x.values.requires_grad_()
    y = module(text, backend)(x=x, **others)["y"]
    samples_of(y).sum().backward()
    return x.values.grad.flatten().tolist()


def refusal(text, backend="torch", **inputs):
    with pytest.raises(brainc.Error) as caught:
        module(text, backend)(**inputs)
    return str(caught.value)


def assert_mentions(message, *parts):
    assert not [part for part in parts if part not in message], message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_vocabulary_from_a_windows_editor(tmp_path, encoding):
    (tmp_path / "words.txt").write_bytes("café \r\n\r\n\tNew York\r\nlast".encode(encoding))
    assert read_labels(str(tmp_path / "words.txt")) == ["café", "New York", "last"]


def test_one_label_a_sequence(backend, tmp_path):
    (data := tmp_path / "data.ctf").write_text("0 |x 1 2 |y 1 0\n0 |x 3 4\n0 |x 5 6\n1 |x 7 9 |y 0 1\n")
    net = tmp_path / "net.bs"
    command = "run", net, "--input", data, "--backend", backend, "--node", "ce"
    net.write_text("x = Input {2}\ny = Input {2}\nce = CrossEntropyWithSoftmax (y, x)")
    message = cli(*command, code=1).stderr
    assert_mentions(message, "`x`", "`y`", "id 0", "3 and 1", "DynamicAxis", "BS.Sequences.Last")
    net.write_text(
        "t = DynamicAxis ()\nx = Input {2, dynamicAxis=t}\ny = Input {2}\n"
        "ce = CrossEntropyWithSoftmax (y, BS.Sequences.Last (x))"
    )
    assert float(cli(*command).stdout.split()[-1]) == pytest.approx(1.4401898)
    for lines, want in (("0 |x 1 2 |y 1 0\n0 |x 3 4\n0 |x 5 6\n", 1.3132615), ("1 |x 7 9 |y 0 1\n", 0.1269283)):
        data.write_text(lines)
        assert float(cli(*command).stdout.split()[-1]) == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("Gather (c, x)", [[2, 4], [5]]),
        ("Scatter (c, 10 * Gather (c, x))", [[0, 20, 0, 40], [50, 0]]),
        ("Gather (c, x) + Gather (c, 2 * x)", [[6, 12], [15]]),
    ],
)
@pytest.mark.filterwarnings("error:warning")
def test_gathered_values_meet_others(backend, expression, want):
    x, c = packed([1, 2, 3, 4], [5, 6]), packed([0, 1, 0, 1], [1, 0])
    assert evaluate(f"{GATED}y = {expression}", backend, x=x, c=c) == want


def test_gathered_values_do_not_meet_their_source(backend):
    x, c = packed([1, 2, 3, 4], [5, 6]), packed([0, 1, 0, 1], [1, 0])
    with pytest.warns(UserWarning, match="different sequence axes"):
        message = refusal(GATED + "kept = Gather (c, x)\ny = kept + x", backend, x=x, c=c)
    assert_mentions(message, "`kept`", "`x`", "5 | kept = Gather (c, x)", "2 and 4")


def test_weights_repeat_samples(backend):
    x, c = packed([10, 20, 30]), packed([2, 0, 1])
    assert evaluate(GATED + "y = Gather (c, x)", backend, x=x, c=c) == [[10, 10, 30]]
    assert evaluate(GATED + "y = Scatter (c, Gather (c, x))", backend, x=x, c=c) == [[20, 0, 30]]
    assert gradient(GATED + "y = Gather (c, x)", backend, x, c=c) == [2, 0, 1]


def test_a_matrix_times_an_image(backend):
    matrix = "W = ConstantFromString ('1 3 5 7\n2 4 6 8')"
    assert of_sample("W * x", backend, [1, 0, -1, 2], "(2:2:1)", matrix) == [10, 12]
    message = refusal("x = Input {(2:2:1)}\nW = ParameterTensor {(2:5)}\ny = W * x")
    assert_mentions(message, "`y`", "[2 x 5]", "[2 x 2 x 1]", " 5 ")


def test_broadcasting_aligns_the_first_axes(backend):
    pair = "NewReshape (ConstantFromString ('100 200'), {})".format
    got = of_sample(f"x + {pair('(1:1:2)')}", backend, range(12), "(3:2:2)")
    assert got == [*range(100, 106), *range(206, 212)]
    assert of_sample("x + ConstantFromString ('10\n20')", backend, [1, 2, 3, 4], "(2:2)") == [11, 22, 13, 24]
    message = refusal("x = Input {(3:2:2)}\ny = x + ParameterTensor {2}")
    assert_mentions(message, "[3 x 2 x 2]", "[2]", "axis 1 is 3 against 2", "(1:1:2)")


def test_crop(backend):
    like = "like = ConstantTensor (0, (2:2:1))\n"
    crop = "Crop (x, like, xOffset={}, yOffset={})".format
    assert of_sample(crop(2, 1), backend, range(24), "(4:3:2)", like) == [6, 7, 10, 11, 18, 19, 22, 23]
    assert_mentions(refusal(f"x = Input {{(4:3:2)}}\n{like}y = {crop(3, 1)}"), "axis 1", "3 + 2", "4")
    twice = f"x = Input {{(4:3:1)}}\n{like}y = {crop(2, 1)} + {crop(1, 0)}"
    assert gradient(twice, backend, packed([[0] * 12])) == [0, 1, 1, 0, 0, 1, 2, 1, 0, 0, 1, 1]


def test_a_crop_whose_offsets_cannot_be_found():
    text = "x = Input {(4:3:2)}\nshuffled = NewReshape (x, (2:2:6))\ny = Crop (x, shuffled)"
    assert_mentions(refusal(text), "`shuffled`", "xOffset")


@pytest.mark.parametrize("axis", ["None", "'sequence'", "'batch'"])
@pytest.mark.parametrize(
    ("name", "x", "want"), [("Max", [2, 7, 7, -1, 7], [0, 1, 1, 0, 1]), ("Min", [-3, 4, -3], [1, 0, 1])]
)
def test_every_tie_gets_the_whole_gradient(backend, name, x, want, axis):
    size, x = (len(x), packed([x])) if axis == "None" else (1, packed(x))
    assert gradient(f"x = Input {{{size}}}; y = Reduce{name} (x, axis={axis})", backend, x) == want


def test_hardmax_takes_the_first_tie(backend):
    assert of_sample("Hardmax (x)", backend, [2, 7, 7]) == [0, 1, 0]


@pytest.mark.parametrize("axis", ["None", "'sequence'", "'batch'"])
@pytest.mark.parametrize(
    ("expression", "samples", "want"),
    [
        pytest.param("ReduceMax (x, axis=a)", [[-5, -2, -9]], [-2], id="spare lanes in a maximum"),
        pytest.param("ReduceSum (Exp (x), axis=a)", [[0, 0, 0]], [3], id="spare lanes after a map"),
        pytest.param("ReduceMean (d .* d, axis=a)", [[11, 12, 16]], [14 / 3], id="spare lanes in a variance"),
        pytest.param("ReduceMax (x, axis=a)", [[NAN, 1, 3], [1, NAN, 3], [1, 3, NAN]], [NAN] * 3, id="NaN"),
        pytest.param("Argmax (x, axis=a)", [[2, 7, 7], [2, 7, *[0] * 20_000, 7]], [1, 1], id="ties"),
        pytest.param(
            "ReduceLogSum (x, axis=a)",
            [[-INF, -INF, 2], [-INF] * 3, [1000] * 3, [-1000] * 3, [-INF] * 4096 + [0, 0]],
            [2, -INF, 1001.0986, -998.9014, 0.6931472],
            id="log-sum",
        ),
    ],
)
def test_awkward_values_in_each_form_of_reduction(backend, expression, samples, want, axis):
    rest = f"a = {axis}; d = x - ReduceMean (x, axis=a)"
    for values, one in zip(samples, want, strict=True):
        if axis == "None":
            got = of_sample(expression, backend, values, rest=rest)
        else:
            got = evaluate(f"x = Input {{1}}; {rest}; y = {expression}", backend, x=packed(values))
        assert got == pytest.approx([one], nan_ok=True)


@pytest.mark.parametrize("axis", ["None", "'sequence'", "'batch'"])
@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin", "Argmax", "ReduceLogSum"])
def test_kernels_use_nothing_that_the_interpreter_would_hide(name, axis):
    """A masked load without `other` is undefined, and Triton's own extremes may drop a NaN."""
    text = "".join(kernel.function for kernel in emit_plan(plan(f"y = {name} (Input {{3}}, axis={axis})")).values())
    found = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    loads = [{keyword.arg for keyword in call.keywords} for call in found if ast.unparse(call.func) == "tl.load"]
    masked = [keywords for keywords in loads if "mask" in keywords]
    assert masked and all("other" in keywords for keywords in masked)
    extremes = re.findall(r"tl\.(?:arg)?(?:max|min)\((.*)", text)
    assert all(operand.startswith(("end - start", "length")) for operand in extremes)  # whole numbers


def test_products_in_a_kernel_are_not_left_to_tf32():
    """The interpreter's `tl.dot` is exact, and a GPU's is not unless it is told to be."""
    text = "x = Input {32}; y = Tanh (x + ParameterTensor {(32:32)} * PastValue (32, y))"
    sources = [kernel.function for kernel in emit_plan(plan(text, "y")).values()]
    assert any("for " in source and "tl.sum" in source for source in sources)
    assert not [line for source in sources for line in source.splitlines() if "tl.dot" in line and "ieee" not in line]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:6].view(2, 3).t(),
        lambda x: x.view(3, 4)[:, 1:3],
        lambda x: x.view(6, 2)[::2],
        lambda x: x[1:3].expand(3, 2),
        lambda x: x[1:7].view(3, 2),
    ],
    ids=["transposed", "columns", "every other row", "expanded", "unaligned"],
)
def test_views_are_not_read_as_if_contiguous(backend, view):
    x = view(torch.arange(12.0, device=DEVICE))
    assert evaluate("x = Input {2}; y = ReduceSum (x)", backend, x=x) == x.sum(1).tolist()
    leaf = torch.ones(3, 2, device=DEVICE, requires_grad=True)
    module("x = Input {2}; y = 2 * x", backend)(x=leaf)["y"].backward(x)
    assert leaf.grad.tolist() == (2 * x).tolist()


@pytest.mark.parametrize("y", ["BS.Sequences.Last (x)", "BS.Sequences.Gather (c, x)"])
@pytest.mark.parametrize("backend", COMPILED)
def test_offsets_beyond_32_bits(y, backend):
    """The system provides only those pages of the 4 GiB that are touched."""
    rows, width = 32769, 65536
    try:
        x = torch.empty(rows, width, dtype=torch.float16, device=device_of(backend))
    except RuntimeError:
        pytest.skip("4 GiB cannot be reserved")
    x[-1], c = 7, torch.arange(rows, device=x.device) == rows - 1
    net = module(f"x = Input {{{width}}}; c = Input {{1}}; y = {y}", backend, precision="half")
    got = net(x=brainc.Packed(x, [rows]), c=brainc.Packed(c, [rows]))["y"]
    assert (samples_of(got)[-1] == 7).all()


@pytest.mark.parametrize("axis", ["None", "'sequence'"])
def test_more_sequences_than_a_grids_second_axis_holds(axis):
    text, x = f"x = Input {{2}}; y = ReduceSum (ReduceSum (x, axis={axis}))", torch.ones(70_000, 2, device=DEVICE)
    for kernel in emit_plan(plan(text, "y")).values():
        first, *others = grid(kernel.geometry, gpu_shape(kernel.geometry), 2**30, 2**30)
        assert first < 2**31 and max(others) <= 65535
    for backend in ("torch", *COMPILED):
        assert evaluate(text, backend, x=x.to(device_of(backend))) == [2] * 70_000


@pytest.mark.parametrize(
    "y", ["ReduceSum (x, axis='all')", "ReduceSum (x, axis='sequence')", "ScatterPacked (x, 0 * x, x)"]
)
@pytest.mark.parametrize("count", [120, 9000])
def test_sums_start_clean_on_every_call(backend, y, count):
    net, x = module(f"x = Input {{1}}; y = {y}", backend), packed([1] * count)
    for _ in range(3):
        got = net(x=x)["y"]
        assert samples_of(got).sum() == count


@pytest.mark.parametrize("size", [2, 128])
def test_products_are_not_rounded_to_tf32(backend, size):
    net = module(f"x = Input {{{size}}}; W = ParameterTensor {{({size}:{size})}}; y = W * x", backend)
    net.load_state_dict({"W": torch.eye(size)})
    x = torch.full((64, size), 1.000244140625, device=DEVICE, requires_grad=True)
    y = net(x=x)["y"]
    assert torch.equal(y, x) and torch.equal(torch.autograd.grad(y, x, x)[0], x)


def test_nothing_to_do(backend):
    x, c = packed([10, 20, 30], [40, 50], [60]), packed([1, 0, 1], [0, 0], [1])
    none = c._replace(values=c.values * 0)
    gather, total = GATED + "y = Gather (c, x)", GATED + "y = ReduceSum (Gather (c, x), axis='sequence')"
    assert evaluate(gather, backend, x=x, c=c) == [[10, 30], [], [60]]
    assert evaluate(total, backend, x=x, c=c) == [40, 0, 60]
    assert evaluate(gather, backend, x=x, c=none) == [[], [], []]
    assert evaluate(GATED + "y = Scatter (c, Gather (c, x))", backend, x=x, c=none) == [[0, 0, 0], [0, 0], [0]]
    assert gradient(total, backend, x, c=none) == [0] * 6
