"""The image reader, in both spellings."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from brainc import Error
from brainc.formats.data import StreamSpec
from brainc.formats.images.pixels import resize

from .reader_blocks import ids, reader, sequences

Image = pytest.importorskip("PIL.Image")

RGB = np.random.RandomState(0).randint(40, 200, (4, 6, 3)).astype(np.uint8)
BGR = RGB[:, :, ::-1].transpose(2, 0, 1).astype(np.float32)  # planar
LABELS = StreamSpec("y", (3,))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    Image.fromarray(RGB).save("set/a.png")
    Path("set/map.txt").write_text("set/a.png\t2\n")


def deserializer(*transforms, keys=""):
    listed = " : ".join(f"{{ type = {each} }}" for each in transforms)
    input = f"input = {{ x = {{ transforms = ({listed}) }}; y = {{ labelDim = 3 }} }}"
    return f"{{ type = ImageDeserializer; module = ImageReader; file = set/map.txt; {keys}\n{input} }}"


def images(shape, *transforms, keys="", samples=None):
    opened = reader(f"deserializers = ({deserializer(*transforms, keys=keys)})", StreamSpec("x", shape), LABELS)
    return np.concatenate([b.minibatch.streams["x"].data for b in opened.minibatches(100, samples=samples)])


def storage(**elements):
    inner = "".join(f"<{k}>{v if isinstance(v, int) else f'<data>{v}</data>'}</{k}>" for k, v in elements.items())
    Path("m.xml").write_text(f'<?xml version="1.0"?>\n<opencv_storage>{inner}</opencv_storage>')


def test_pixels_are_bgr_and_planar_only_after_transpose():
    assert np.array_equal(images((3, 4, 6), "Transpose", "Cast")[0], BGR)
    assert np.array_equal(images((4, 6, 3), "Cast")[0], RGB[:, :, ::-1])
    gray = images((1, 4, 6), "Transpose", keys="grayscale = true")[0, 0]
    np.testing.assert_allclose(gray, RGB @ [0.299, 0.587, 0.114], atol=0.51)


def test_the_older_spelling_crops_scales_and_subtracts_the_mean():
    storage(Channel=3, Row=4, Col=4, MeanImg=" ".join(["1 2 3"] * 16))
    x = "x = { width = 4; height = 4; channels = 3; sideRatio = 1; meanFile = m.xml }"
    keys = f"readerType = ImageReader; file = set/map.txt; {x}; y = {{ labelDim = 3 }}"
    (batch,) = reader(keys, StreamSpec("x", (3, 4, 4)), LABELS).minibatches(5)
    assert np.array_equal(batch.minibatch.streams["x"].data[0], BGR[:, :, 1:5] - np.array([1, 2, 3])[:, None, None])
    assert batch.minibatch.streams["y"].data.tolist() == [[0, 0, 1]]


def test_ten_views_are_the_corners_the_centre_and_their_mirror_images():
    views = images((3, 2, 2), "Crop; cropType = MultiView10; cropSize = 2", "Transpose", keys="multiViewCrop = true")
    plain = np.array([BGR[:, y : y + 2, x : x + 2] for x, y in [(0, 0), (4, 0), (0, 2), (4, 2), (2, 1)]])
    assert np.array_equal(views, np.concatenate([plain, plain[..., ::-1]]))


def test_random_crops_reach_every_window_flipped_or_not_and_repeat():
    arguments = (3, 4, 4), "Crop; cropType = RandomSide; sideRatio = 1", "Transpose"
    crops = images(*arguments, samples=50)
    windows = {BGR[:, :, x : x + 4][..., ::flip].tobytes() for x in range(3) for flip in (1, -1)}
    assert {crop.tobytes() for crop in crops} == windows
    assert np.array_equal(crops, images(*arguments, samples=50))


def test_scale_crops_or_pads():
    scale = "Scale; channels = 3; scaleMode = "
    assert np.array_equal(images((3, 4, 4), f"{scale}crop; width = 4; height = 4", "Transpose")[0], BGR[:, :, 1:5])
    padded = images((3, 6, 6), f"{scale}pad; width = 6; height = 6; padValue = 7", "Transpose")[0]
    assert np.array_equal(padded, np.pad(BGR, ((0, 0), (1, 1), (0, 0)), constant_values=7))


def test_resizing_samples_at_pixel_centres_without_blur():
    row = np.array([0.0, 8, 16, 80, 0, 40]).reshape(1, 6, 1)
    assert resize(row, 2, 1, "linear").ravel().tolist() == [8, 0]
    assert resize(row[:, :2], 4, 1, "linear").ravel().tolist() == [0, 2, 6, 8]
    assert resize(row, 2, 1, "nearest").ravel().tolist() == [0, 80]
    assert resize(row, 3, 1, "cubic")[0, 1, 0] == (16 + 80) * 19 / 32 - 8 * 3 / 32


def test_colour_noise_stays_in_its_bounds():
    factors = images((3, 4, 6), "Color; contrastRadius = 0.2", "Transpose", samples=20) / BGR
    assert np.ptp(factors, axis=(1, 2, 3)).max() < 1e-5 and 0.8 <= factors.min() < 0.95 < 1.05 < factors.max() <= 1.2
    saturated = images((3, 4, 6), "Color; saturationRadius = 0.2", "Transpose")[0]
    np.testing.assert_allclose(saturated.max(0), BGR.max(0))
    ratios = np.ptp(saturated, axis=0) / np.ptp(BGR, axis=0)
    assert np.ptp(ratios) < 1e-4 and 0 < abs(ratios[0, 0] - 1) <= 0.2
    storage(EigVal="1 0 0", EigVec="1 0 0 0 1 0 0 0 1")
    shifts = images((3, 4, 6), "Intensity; intensityFile = m.xml; intensityStdDev = 5", "Transpose")[0] - BGR
    assert not shifts[:2].any() and shifts[2].all() and np.ptp(shifts[2]) < 1e-4


def test_paths_and_line_ends():
    with zipfile.ZipFile("set/all.zip", "w") as archive:
        archive.write("set/a.png", "in/a.png")
    Path("set/map.txt").write_bytes(b'\xef\xbb\xbf...\\a.png\t0\r\n\r\n"a.png"\t1e0\t\r\n.../all.zip@\\in\\a.png\t2')
    assert np.array_equal(images((3, 4, 6), "Transpose"), [BGR] * 3)


def test_images_join_text_by_key():
    Path("set/map.txt").write_text("7\tset/a.png\t1\n3\tset/a.png\t2\n")
    Path("t.ctf").write_text("3 |t 30\n7 |t 70\n")
    text = "{ type = CNTKTextFormatDeserializer; file = t.ctf; input = { t = { dim = 1; format = dense } } }"
    streams = StreamSpec("x", (3, 4, 6)), StreamSpec("y", (3,), sparse=True), StreamSpec("t", (1,))
    batches = list(reader(f"deserializers = ({text} : {deserializer('Transpose')})", *streams).minibatches(9))
    assert (ids(batches), sequences(batches, "t"), sequences(batches, "y")) == ([[3, 7]], [[30], [70]], [[2], [1]])
    assert np.array_equal(batches[0].minibatch.streams["x"].data, [BGR] * 2)


@pytest.mark.parametrize(
    ("line", "transform", "message"),
    [
        ("set/a.png 1", "Cast", "this line has 1 column"),
        ("set/a.png\tcat", "Cast", "`cat` is not the number of a class"),
        ("set/a.png\t3", "Cast", "the class 3 is not from 0 to 2"),
        ("set/b.png\t0", "Cast", r"cannot read set/b.png(.|\n)*map.txt:1"),
        ("set/map.txt\t0", "Cast", "is not an image"),
        ("set/cut.png\t0", "Cast", "cannot read set/cut.png"),
        ("set/a.png@/a.png\t0", "Cast", "not a zip file"),
        ("", "Cast", "lists no images"),
        ("set/a.png\t0", "Crop; cropSize = 2", "the image is 2 x 2 x 3 after its transforms"),
        ("set/a.png\t0", "Scale; width = 5; height = 5; channels = 3", "the input `x` is 6 x 4 x 3"),
        ("set/a.png\t0", "Crop; sideRatio = 0.9:0.5", "`sideRatio` must be"),
        ("set/a.png\t0", "Mean; meanFile = set/map.txt", "is not XML"),
    ],
)
def test_faults_are_explained(line, transform, message):
    Path("set/cut.png").write_bytes(Path("set/a.png").read_bytes()[:70])
    Path("set/map.txt").write_text(line)
    with pytest.raises(Error, match=message):
        images((3, 4, 6), transform)
