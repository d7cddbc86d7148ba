"""A random file for each reader, most of them faulty. Each case takes a `random.Random` and a folder, and reads one."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from brainc.formats.ctf.chunks import CtfChunks
from brainc.formats.ctf.index import CtfIndex
from brainc.formats.ctf.values import StreamParser
from brainc.formats.data import StreamSpec
from brainc.formats.images.maps import KeyReader, read_image_map, read_labels, read_matrices
from brainc.formats.images.pixels import ImageFiles
from brainc.formats.models.cntk_protobuf.schema import dictionary_class
from brainc.formats.models.opening import read_model
from brainc.formats.parameters import read_parameters
from brainc.training.sgd.checkpoints import Progress, read_checkpoint
from brainc.training.workers import ALONE

from .reading import X, npy_bytes, read, sequences, values_in, write

TESTS = Path(__file__).parent.parent
S, FLOAT = StreamSpec("s", (5,)), np.dtype(np.float32)
PIECES = [*'|#:,;"\n\r\t -+.e019xs_\0é\ufeff\x0b\x1c\x85\xa0\u2028<>/&', "|x ", "|s ", "1:1 ", "nan", "1e99", "9" * 20]
NUMBERS = [-3, -1, 0, 1, 2, 3, 7, 33, 10**5, 2**31 - 1, 2**40, 2**63 - 1]
JSON_VALUES = [
    *NUMBERS,
    10**400,
    0.5,
    None,
    True,
    "",
    "x",
    "all",
    "\ud800",
    [],
    [0],
    [2, 2],
    [[1]],
    {},
    {"number": "nan"},
]
ARRAYS = {"x": np.ones((3, 2)), "x.lengths": [2, 1], "s.indptr": [0, 1, 1], "s.indices": [4], "s.values": [1.0]}
CTF = b"0 |x 1 -2.5 |s 1:1 |# note\n0 |x 3 4\n1 |s 0:2 4:1e3 |x 5 6\n"
TABLES = [b'a,b\n1,-2.5\n"3",4e1\n', b"sep=;\n1;2\n3;4;\n", b"1\t2\n\n3\t4\n", b"# note\n1 2\n3  4\n"]
MAP = b'a.png\t0\n"b c.png"\t1\n7\tz.zip@/a.png\t2\n'
XML = b'<?xml version="1.0" encoding="utf-8"?><s><A>3</A><B type="m"><data>1 2.5\n3</data></B></s>'


def _models(path):
    with np.load(path) as archive:
        return [archive[key].tobytes() for key in archive if key.endswith("/model")]


BINARY_MODELS = _models(TESTS / "formats" / "models" / "legacy.npz")
PROTOBUF_MODELS = _models(TESTS / "formats" / "models" / "cntk_protobuf" / "models.npz")


def edited(rng, text):
    for _ in range(rng.randint(1, 4)):
        at, piece = (
            rng.randrange(len(text) + 1),
            rng.choice([b"", rng.randbytes(1), *[rng.choice(PIECES).encode()] * 4]),
        )
        text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 2, 9]) :]
    return text.decode("latin-1").encode("utf-16")[: rng.choice([None, -1])] if rng.random() < 0.05 else text


def patched(rng, data, places=None):
    """Nothing moves, so that what follows the damage is still read."""
    if rng.random() < 0.05:
        return data[: rng.randrange(len(data))]
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        number = rng.choice(NUMBERS).to_bytes(8, "little", signed=True)[: rng.choice([1, 1, 2, 4, 8])]
        at = rng.choice(places or range(len(data)))
        patch = rng.choice([number, rng.randbytes(1), rng.choice(PIECES).encode()[:2]])
        data[at : at + len(patch)] = patch
    return bytes(data)


def changed(rng, tree):
    """A copy of what JSON holds, with one of its values replaced or left out."""
    tree, slots = json.loads(json.dumps(tree)), []
    pending = [tree]
    for owner in pending:
        for key in range(len(owner)) if isinstance(owner, list) else owner:
            slots.append((owner, key))
            pending += [owner[key]] * isinstance(owner[key], list | dict)
    (owner, key), (other, its_key) = rng.choice(slots), rng.choice(slots)
    owner[key] = rng.choice([rng.choice(JSON_VALUES), json.loads(json.dumps(other[its_key]))])
    if rng.random() < 0.1:
        del owner[key]
    return tree


def _read_data(path, *streams):
    batch = read(path, *streams, warnings=[])
    assert all(len(sequences(batch.streams[stream.name])) == len(batch.ids) for stream in streams)


def _read_parameters(path):
    assert all(x.shape == (3, 2) for x in read_parameters(path, {"x": (3, 2)}, FLOAT, lambda _: None).values())


def ctf(rng, folder):
    _read_data(write(folder / "d.ctf", edited(rng, CTF)), X, S)


def ctf_in_chunks(rng, folder):
    path = str(write(folder / "d.ctf", edited(rng, CTF * 2)))
    index = CtfIndex(path, rng.choice([1, 20, 1000]), ALONE, skip_ids=rng.random() < 0.2)
    parsers = [StreamParser(stream, stream.name, stream is S, FLOAT, lambda _: None) for stream in (X, S)]
    chunks = CtfChunks(index, parsers, rng.choice([0, 1, 9]), lambda _: None, ALONE)
    for batch in map(chunks.load, range(len(index.chunks))):
        assert all(len(sequences(samples)) == len(batch.ids) for samples in batch.streams.values())


def table(rng, folder):
    _read_data(write(folder / "d.csv", edited(rng, rng.choice(TABLES))), rng.choice([X, X, X, StreamSpec("x", (1,))]))


def _odd_npy(rng, array):
    """Its header lies, or its values are of a kind that nobody expects."""
    shape = tuple(rng.choice([0, 1, 2, 3, 6, 2**47, -1, True]) for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 40])))
    kind = rng.choice(["<f8", ">f2", "<f16", "?", "<u8", "<i1", "<c8", "O", "<U1", "M8[s]", "(2,)f4", [("a", "f4")]])
    if rng.random() < 0.5:
        header = repr({"descr": kind, "fortran_order": rng.random() < 0.5, "shape": shape}).encode()
        return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(rng.choice([0, 0, 8, 48]))
    values = np.array(array, float)
    values.flat[rng.randrange(values.size)] = rng.choice([*NUMBERS, 0.5, np.nan, np.inf, 1e300])
    with np.errstate(all="ignore"):
        values = values.astype(rng.choice(["<f8", ">f2", "g", "?", "<u8", "<i1", "<i8"]))
    return npy_bytes(rng.choice([values, values, values.T, values[:0], values[None], values.flat[0]]))


def npy(rng, folder):
    data = patched(rng, npy_bytes(ARRAYS["x"])) if rng.random() < 0.4 else _odd_npy(rng, ARRAYS["x"])
    _read_data(write(folder / "d.npy", data), X)


def npz(rng, folder):
    members, odd = {name: npy_bytes(array) for name, array in ARRAYS.items()}, rng.choice([*ARRAYS, None, None, None])
    method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(
                zipfile.ZipInfo(f"{name}.npy"), _odd_npy(rng, ARRAYS[name]) if name == odd else data, method
            )
    path = write(folder / "d.npz", buffer.getvalue() if odd else patched(rng, buffer.getvalue()))
    _read_parameters(path) if rng.random() < 0.25 else _read_data(path, X, S)


def _with_damaged_header(rng, data):
    """Of a safetensors file."""
    if rng.random() < 0.3:
        return patched(rng, data)
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    for entry in header.values():
        if "dtype" in entry and rng.random() < 0.3:
            entry["dtype"] = rng.choice(["I32", "U32", "I64", "C64", "BF16", "F8_E4M3", "BOOL"])
            entry["shape"] = rng.choice([entry["shape"], [*entry["shape"], 2], [*entry["shape"], 4]])
    text = json.dumps(changed(rng, header) if rng.random() < 0.7 else header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def parameters(rng, folder):
    data = safetensors.numpy.save({"x": ARRAYS["x"].astype(FLOAT)})
    _read_parameters(write(folder / "p.safetensors", _with_damaged_header(rng, data)))


def labels(rng, folder):
    assert all(read_labels(str(write(folder / "labels.txt", edited(rng, b"a\nb c\n")))))


def matrices(rng, folder):
    assert all(x.size for x in read_matrices(str(write(folder / "m.xml", edited(rng, XML))), "A", "B"))


def images(rng, folder):
    """The map, an image or its archive is damaged."""
    from PIL import Image

    Image.new("RGB", (3, 2)).save(buffer := io.BytesIO(), rng.choice(["PNG", "JPEG", "BMP", "PPM", "TIFF", "GIF"]))
    with zipfile.ZipFile(archived := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.png"), buffer.getvalue(), zipfile.ZIP_DEFLATED)
    files = {"a.png": buffer.getvalue(), "b c.png": buffer.getvalue(), "z.zip": archived.getvalue(), "map.txt": MAP}
    name = rng.choice(["a.png", "z.zip", "map.txt", "map.txt"])
    files[name] = edited(rng, MAP) if name == "map.txt" else patched(rng, files[name])
    for name, data in files.items():
        write(folder / name, data)
    listed = read_image_map(str(folder / "map.txt"), rng.choice([3, None]), KeyReader(None, joined=rng.random() < 0.5))
    assert all(x.ndim == 3 for x in map(ImageFiles(listed, gray=False).read, range(len(listed.images))))


def _read_model(folder, data):
    network = read_model(write(folder / "model", data))
    assert all(node.type.shape and min(node.type.shape) >= 1 for node in network.nodes)


def own_model(rng, folder):
    """The checksum is mostly made right again, or nothing behind it would be tried."""
    path = TESTS / "formats" / "models" / "format1.model"
    if rng.random() < 0.2:
        return _read_model(folder, _with_damaged_header(rng, path.read_bytes()))
    with safetensors.safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), safetensors.numpy.load_file(path)
    name = rng.choice(sorted(tensors))
    if rng.random() < 0.15:
        tensors[name] = rng.choice([np.zeros(0, FLOAT), np.zeros((2, 0)), np.array(np.nan), np.ones(7)])
    graph = json.dumps(changed(rng, json.loads(metadata["brainc.graph"])))
    checksum = zlib.crc32(graph.encode() + b"".join(tensors[name].tobytes() for name in sorted(tensors)))
    metadata |= {"brainc.graph": graph, "brainc.crc32": f"{checksum:08x}"}
    return _read_model(folder, safetensors.numpy.save(tensors, metadata))


def checkpoint(rng, folder):
    moments, sound = {"W": np.ones(2, FLOAT)}, rng.random() < 0.5
    text = json.dumps(asdict(Progress()) if sound else changed(rng, asdict(Progress())))
    digest = hashlib.sha256(text.encode() + b"W" + moments["W"].tobytes()).hexdigest()
    data = safetensors.numpy.save(moments, {"brainc checkpoint": "1", "progress": text, "sha256": digest})
    write(folder / "model.ckp", _with_damaged_header(rng, data) if sound else data)
    read_checkpoint(str(folder / "model"))


def binary_model(rng, folder):
    """Most of a file is names and weights, so most damage is aimed at the options that follow a node's name."""
    data = rng.choice(BINARY_MODELS)
    names = re.finditer(rb"(?:[ -~]\0){2,}\0\0(?![ -~]\0[ -~]\0)([\0-\x1f\xff]{1,150})", data)
    options = [at for name in names for at in range(*name.span(1))]
    _read_model(folder, patched(rng, data, options if rng.random() < 0.8 else None))


def protobuf_model(rng, folder):
    """Mostly well formed, with an attribute or a link that is wrong."""
    data = rng.choice(PROTOBUF_MODELS)
    if rng.random() < 0.1:
        return _read_model(folder, patched(rng, data))
    message = dictionary_class().FromString(data)
    values = [value for _, value in values_in(message)]
    attributes = [
        x for key, value in values_in(message) if key == b"attributes" for _, x in values_in(value.dictionary)
    ]
    for _ in range(rng.randint(1, 2)):
        value, number = (
            rng.choice(attributes if attributes and rng.random() < 0.6 else values),
            rng.choice(NUMBERS[:8] * 3 + NUMBERS[9:]),
        )
        value.size, value.flag = rng.choice([number, rng.randrange(99)]), not value.flag
        value.integer = value.axis.index = value.double = min(number, 2**31 - 1 - rng.randrange(5))
        for sizes in (value.shape.sizes, value.array.shape.sizes) if value.kind in (7, 11) else ():
            sizes[:] = [rng.choice([size, size, number]) for size in [*sizes, 1]][: rng.choice([None, -1, -1, -2])]
        value.text = rng.choice([other.text for other in values if other.text])
        del value.list.items[rng.choice([0, -1]) :]
        value.kind = value.kind if rng.random() < 0.95 else rng.randrange(12)
    return _read_model(folder, data[:2] + message.SerializeToString())  # a file is known by its first field


CASES = {
    case.__name__: case
    for case in (
        *(ctf, ctf_in_chunks, table, npy, npz, parameters, labels, matrices, images),
        *(own_model, checkpoint, binary_model, protobuf_model),
    )
}
