"""CNTK's binary format for data."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from brainc import Error
from brainc.formats.data import StreamSpec

from .reader_blocks import ids, reader, sequences

MAGIC = struct.pack("<Q", 0x636E746B5F62696E)
X, Y = StreamSpec("x", (2,)), StreamSpec("y", (9,))
KEYS = "readerType = CNTKBinaryReader; file = d.bin"


def encoded(chunks, kind="f"):
    """Sequence k has k + 1 samples `k t` of x, and two of y: one with the entries k:0.5 and 8:2, and an empty one."""
    data, table = MAGIC + struct.pack("<I", 1), b""
    for chunk in chunks:
        table += struct.pack("<qII", len(data), len(chunk), sum(max(k + 1, 2) for k in chunk))
        data += b"".join(struct.pack("<I", max(k + 1, 2)) for k in chunk)
        data += b"".join(
            struct.pack("<I", k + 1) + np.array([[k, t] for t in range(k + 1)], kind).tobytes() for k in chunk
        )
        data += b"".join(struct.pack(f"<Ii2{kind}4i", 2, 2, 0.5, 2, k, 8, 2, 0) for k in chunk)
    streams = struct.pack("<BI1sBI", 0, 1, b"x", kind == "d", 2) + struct.pack("<BI1sBI", 1, 1, b"y", kind == "d", 9)
    return data + MAGIC + struct.pack("<II", len(chunks), 2) + streams + table + struct.pack("<q", len(data))


@pytest.fixture(autouse=True)
def data(files):
    Path("d.bin").write_bytes(encoded([[0, 1], [2], [3, 4]]))


@pytest.mark.parametrize("kind", "fd")
def test_both_kinds_of_stream_in_either_precision(kind):
    Path("d.bin").write_bytes(encoded([[0, 1], [], [2]], kind))
    (batch,) = reader(KEYS, X, Y).minibatches(100)
    x, y = batch.minibatch.streams.values()
    assert (x.data.dtype, x.data.tolist()) == (np.float32, [[0, 0], [1, 0], [1, 1], [2, 0], [2, 1], [2, 2]])
    assert (x.lengths.tolist(), y.lengths.tolist(), batch.samples) == ([1, 2, 3], [2, 2, 2], 7)
    assert (y.data.indptr.tolist(), y.data.indices.tolist()) == ([0, 2, 2, 4, 4, 6, 6], [0, 8, 1, 8, 2, 8])
    assert y.data.values.tolist() == [0.5, 2] * 3


def test_it_is_shuffled_renamed_and_joined_with_text():
    Path("t.ctf").write_text("".join(f"{k} |t {10 * k}\n" for k in range(4, -1, -1)))
    binary = "{ type = CNTKBinaryFormatDeserializer; file = d.bin; input = { a = { alias = x } } }"
    text = "{ type = CNTKTextFormatDeserializer; file = t.ctf; input = { t = { dim = 1; format = dense } } }"
    opened = reader(f"deserializers = ({binary}:{text})", StreamSpec("a", (2,)), StreamSpec("t", (1,)), shuffled=True)
    batches = list(opened.minibatches(100))
    (order,) = ids(batches)
    assert sorted(order) == list(range(5)) != order
    assert (sequences(batches, "a"), sequences(batches, "t")) == (
        [[k] * (k + 1) for k in order],
        [[10 * k] for k in order],
    )


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda data: b"|x 1 2\n", "is not in CNTK's binary format"),
        (lambda data: data[:8] + b"\2" + data[9:], "has version 2"),
        (lambda data: data[:-30], "may be cut short"),
        (
            lambda data: data.replace(struct.pack("<4i", 2, 8, 2, 0), struct.pack("<4i", 2, 9, 2, 0)),
            "in sequence 2, the stream `y` has the index 9",
        ),
        (
            lambda data: data.replace(struct.pack("<4i", 4, 8, 2, 0), struct.pack("<4i", 4, 8, 2, 1)),
            "in sequence 4, the stream `y` has samples whose",
        ),
        (
            lambda data: data[:20] + b"\xff" * 4 + data[24:],
            "in sequence 0, the stream `x` has a count that goes beyond",
        ),
        (lambda data: data.replace(b"x\0\2", b"z\0\2"), "has no stream for the input `x`"),
        (lambda data: data.replace(b"x\0\2", b"x\0\3"), "has 3 values, but the input `x` has 2"),
    ],
)
def test_a_damaged_file(change, says):
    Path("d.bin").write_bytes(change(Path("d.bin").read_bytes()))
    with pytest.raises(Error) as caught:
        list(reader(KEYS, X, Y).minibatches(100))
    assert says in caught.value.diagnostics[0].message


def test_any_changed_byte_gives_an_error_or_samples_that_fit():
    data, read = encoded([[0, 1], [2]]), 0
    for place in range(len(data)):
        Path("d.bin").write_bytes(data[:place] + b"\xf3" + data[place + 1 :])
        with suppress(Error):
            for batch in reader(KEYS + "; prefetch = false", X, Y).minibatches(100):
                x, y = batch.minibatch.streams.values()
                assert len(x.data) == x.lengths.sum() and y.data.indices.max() < 9
                read += 1
    assert 0 < read < len(data) / 2
