"""A config's text reader: what it reads, in which order, and from where it resumes."""

import json
import threading
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support import DATA, needs_data

from brainc import Error
from brainc.formats.data import Csr, StreamSpec
from brainc.formats.sequences import take
from brainc.training.readers import order as readers_order

from .reader_blocks import ids, reader, sequences

X, Y = StreamSpec("x", (1,)), StreamSpec("y", (500,), sparse=True)
INPUT = "input = { x = { dim = 1; format = dense }; y = { alias = L; dim = 500; format = sparse } }"
LENGTHS = [k * 7 % 5 + 1 for k in range(60)]
EXPECTED = [[10 * k + t for t in range(n)] for k, n in enumerate(LENGTHS)]
TEXT = "".join(f"{k} |x {10 * k + t} |L {k}:1\n" for k, n in enumerate(LENGTHS) for t in range(n))
ORDERS = [
    "randomize = false",
    "randomize = false; chunkSizeInBytes = 100",
    "randomize = true",
    "randomize = true; chunkSizeInBytes = 100; randomizationWindow = 3",
    "randomize = true; chunkSizeInBytes = 1; randomizationWindow = 20; sampleBasedRandomizationWindow = true",
]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readers_order, "_PIECE_BYTES", 600)


def text_reader(text=TEXT, keys="", streams=(X, Y), input=INPUT, **options):
    Path("d.ctf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader(f"file = d.ctf\n{input}\n{keys}", *streams, **options)


@pytest.mark.parametrize("order", ORDERS)
def test_a_pass_gives_every_sequence_once_in_full_minibatches(order):
    batches = list(text_reader(keys=order).minibatches(12))
    found = sequences(batches)
    assert sorted(found) == EXPECTED
    assert (found == EXPECTED) == ("false" in order)
    assert sequences(batches, "y") == [[x[0] // 10] * len(x) for x in found]
    assert [k for each in ids(batches) for k in each] == [x[0] // 10 for x in found]
    for batch, after in pairwise(batches):
        assert batch.samples <= 12 < batch.samples + after.minibatch.streams["x"].lengths[0]
        assert batch.minibatch.progress < after.minibatch.progress
    assert batches[-1].position == (1, 0, 0) and batches[-1].minibatch.progress == pytest.approx(1)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("method", ["minibatches", "truncated"])
def test_a_new_reader_resumes_exactly(order, method):
    keys = f"{order}; truncationLength = 2"
    batches = list(getattr(text_reader(keys=keys), method)(9, samples=260))
    for k in [*range(0, len(batches), 7), len(batches) - 2]:
        position, left = json.loads(json.dumps(batches[k].position)), 260 - sum(b.samples for b in batches[: k + 1])
        rest = list(getattr(text_reader(keys=keys), method)(9, position, samples=left))
        assert sequences(rest) == sequences(batches[k + 1 :])
        assert [b.position for b in rest] == [b.position for b in batches[k + 1 :]]


def test_an_epoch_ends_with_the_sequence_that_reaches_it_and_no_minibatch_crosses_a_pass():
    opened = text_reader("0 |x 1\n|x 2\n|x 3\n1 |x 4\n2 |x 5\n2 |x 6\n", streams=[X])
    assert ids(opened.minibatches(100, samples=8)) == [[0, 1, 2], [0]]
    assert ids(opened.minibatches(100, samples=4)) == [[0, 1]]
    assert ids(opened.minibatches(2)) == [[0], [1], [2]]


def test_pass_k_is_shuffled_with_the_seed_plus_k():
    first, second = ids(text_reader(shuffled=True).minibatches(1000, samples=2 * sum(LENGTHS)))
    assert first != second
    assert ids(text_reader(keys="randomizationSeed = 1", shuffled=True).minibatches(1000)) == [second]
    assert ids(text_reader(keys=f"randomizationSeed = {2**64 + 1}", shuffled=True).minibatches(1000)) == [second]


def test_a_slots_next_sequence_starts_in_the_middle_of_a_piece():
    opened = text_reader("0 |x 1\n|x 2\n|x 3\n|x 4\n|x 5\n1 |x 6\n2 |x 7\n|x 8\n", "truncationLength = 2", [X])
    batches = list(opened.truncated(4))
    assert [sequences([b]) for b in batches] == [[[1, 2], [6], [7]], [[3, 4], [8]], [[5]]]
    assert [b.slots.bounds for b in batches] == [[0, 1, 3], [0, 1, 2], [0, 1, 1]]
    assert [b.slots.continued for b in batches] == [[-1, -1, -1], [0, 2], [0]]
    assert batches[-1].position == (1, 0, 0)
    assert ids(opened.truncated(10**15)) == [[0, 1, 2], [0, 2], [0]]


def test_a_slot_is_filled_across_the_end_of_a_pass_and_takes_a_sequence_early_if_it_is_just_full():
    opened = text_reader("0 |x 1\n|x 2\n1 |x 3\n2 |x 4\n|x 5\n", "truncationLength = 2", [X])
    assert [sequences([b]) for b in opened.truncated(4)] == [[[1, 2], [4, 5]], [[3]]]
    assert [sequences([b]) for b in opened.truncated(2, samples=7)] == [[[1, 2]], [[3], [4]], [[5], [1]], [[2]]]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n|# remark\n" + text.replace("\n", "\n\n99 |# remark\n").replace(" ", "\t")).encode(),
        lambda text: text.rstrip().encode(),
    ],
)
@pytest.mark.parametrize("skip", [False, True])
def test_any_editors_file_reads_alike_in_small_chunks(encode, skip):
    batches = list(text_reader(encode(TEXT), f"chunkSizeInBytes = 50; skipSequenceIds = {skip}").minibatches(1000))
    expected = [[x] for each in EXPECTED for x in each] if skip else EXPECTED
    assert sequences(batches) == expected and ids(batches) == [list(range(len(expected)))]


def test_defines_mb_size_counts_even_a_stream_that_no_node_reads():
    text = "".join(f"{k} |x 1 |L 0:1\n|x 2\n|x 3\n" for k in range(4))
    assert ids(text_reader(text).minibatches(3)) == [[0], [1], [2], [3]]
    batches = list(text_reader(text, streams=[X], input=INPUT.replace("L;", "L; definesMBSize = true;")).minibatches(3))
    assert ids(batches) == [[0, 1, 2], [3]] and list(batches[0].minibatch.streams) == ["x"]


def test_a_flat_dim_fills_a_tensor_and_a_sparse_input_takes_dense_text():
    input = "input = { a = { dim = 4; format = dense }; b = { dim = 2; format = dense } }"
    streams = [StreamSpec("first", (2, 2), other_names=("a",)), StreamSpec("b", (2,), sparse=True)]
    (batch,) = text_reader("|a 1 2 3 4 |b 0 5\n", streams=streams, input=input).minibatches(9)
    assert batch.minibatch.streams["first"].data.tolist() == [[[1, 2], [3, 4]]]
    b = batch.minibatch.streams["b"].data
    assert isinstance(b, Csr) and (b.indices.tolist(), b.values.tolist()) == ([1], [5])


def test_max_errors_leaves_lines_out_and_counts_each_once():
    text, warnings = "0 |x 1\n1 |x one\n|x 3\n2 |x 4 4\n3 |x 5\nrubbish\n|x 6\n", []
    opened = text_reader(text, "maxErrors = 3; chunkSizeInBytes = 8", [X], warnings=warnings)
    assert sequences(opened.minibatches(9, samples=8)) == [[1], [3], [5, 6]] * 2
    assert [warning.span.line for warning in warnings] == [2, 4, 6]
    with pytest.raises(Error, match="`maxErrors` is 2") as fault:
        list(text_reader(text, "maxErrors = 2", [X], warnings=[]).minibatches(9))
    assert fault.value.diagnostics[0].span.line == 6


def deserializers(*parts):
    listed = (
        f"{{ type = CNTKTextFormatDeserializer; module = CNTKTextFormatReader; chunkSizeInBytes = 60; {part} }}"
        for part in parts
    )
    return f"deserializers = ({' : '.join(listed)})"


def test_deserializers_are_joined_by_id():
    Path("d.ctf").write_text(TEXT)
    Path("e.ctf").write_text("".join(f"{k} |y {k}:1\n" for k in range(70, 0, -1)))
    keys = deserializers(
        "file = d.ctf; input = { x = { dim = 1; format = dense } }",
        "file = e.ctf; input = { y = { dim = 500; format = sparse } }",
    )
    warnings = []
    batches = list(reader(f"randomizationWindow = 30\n{keys}", X, Y, warnings=warnings, shuffled=True).minibatches(20))
    assert sorted(sequences(batches)) == EXPECTED[1:] != sequences(batches)
    assert sequences(batches, "y") == [[x[0] // 10] for x in sequences(batches)]
    assert len(warnings) == 1 and "no sequence with id 0" in warnings[0].message
    Path("e.ctf").write_text("100 |y 1:1\n")
    with pytest.raises(Error, match=r"no sequence of d\.ctf is left"):
        list(reader(keys, X, Y, warnings=[]).minibatches(5, samples=10))
    Path("e.ctf").write_text("1 |y 1:1\n2 |y 1:1\n1 |y 1:1\n")
    with pytest.raises(Error, match=r"several sequences of e\.ctf have the id 1"):
        reader(keys, X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": "readerType = DSSMReader"}, "the reader `DSSMReader` is not supported"),
        ({"keys": "readerType = SparsePCReader"}, "the reader `SparsePCReader` is not supported"),
        ({"keys": "deserializers = ({ type = OwnPlugin })"}, "`OwnPlugin` is not supported"),
        ({"streams": [StreamSpec("X", (1,))]}, "no stream for the input `X`"),
        ({"streams": [StreamSpec("x", (2,))]}, "`dim` is 1, but a sample of the input `x` has 2 values"),
        ({"input": INPUT.replace("= L", "= x")}, "both read the stream `x`"),
        ({"input": INPUT.replace("= L", "= M")}, r"stream `M` \(input `y`\) has no sample"),
        ({"keys": "definesMBSize = true"}, "only one stream may have"),
        ({"keys": "frameMode = true"}, "id 1 of d.ctf has 3 samples"),
        ({"keys": "file = missing.ctf"}, "no such file"),
        ({"text": "\n|# nothing\n"}, "holds no samples"),
        ({"text": TEXT + "60 |x 1\n", "keys": "maxErrors = 9"}, "no sample in the sequence with id 60"),
        ({"text": TEXT + "60 |x 1 |L 500:1\n", "keys": "chunkSizeInBytes = 99"}, "d.ctf:181:12"),
    ],
)
def test_faults_are_explained(options, message):
    with pytest.raises(Error, match=message):
        list(text_reader(**options).minibatches(10))


def test_a_file_that_changes_is_noticed():
    opened = text_reader()
    Path("d.ctf").write_text(TEXT[:50])
    with pytest.raises(Error, match="was changed while"):
        list(opened.minibatches(10))


def test_take_gives_a_range_which_may_be_empty():
    (batch,) = text_reader().minibatches(1000)
    assert take(batch.minibatch, 1, 3).streams["x"].data[:, 0].tolist() == EXPECTED[1] + EXPECTED[2]
    assert take(batch.minibatch, 60, 60).streams["y"].data.indptr.tolist() == [0]


def test_closing_ends_the_thread():
    before = set(threading.enumerate())
    batches = text_reader().minibatches(1, samples=10**12)
    next(batches)
    (thread,) = set(threading.enumerate()) - before
    batches.close()
    thread.join(60)
    assert not thread.is_alive()


def test_memory_does_not_grow_with_the_file():
    def peak(lines):
        keys = "randomize = true; chunkSizeInBytes = 2000; randomizationWindow = 2"
        opened = text_reader(
            "|x 1\n" * lines, keys, [StreamSpec("x", (500,))], INPUT.replace("1;", "500;"), warnings=[]
        )
        tracemalloc.start()
        try:
            assert sum(batch.samples for batch in opened.minibatches(100)) == lines
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    readers_order._PIECE_BYTES = 100_000  # the fixture restores it
    assert peak(20_000) < 1.5 * peak(2_000)


@needs_data
def test_atis_has_cntks_counts():
    keys = f'file = "{DATA}/atis/atis.train.ctf"; chunkSizeInBytes = 500000'
    input = "input = { S0 = { dim = 943; format = sparse } }"
    readers_order._PIECE_BYTES = 100_000
    batches = list(reader(f"{keys}\n{input}", StreamSpec("S0", (943,), True), shuffled=True).minibatches(5000))
    assert sum(batch.samples for batch in batches) == 66547
    assert np.array_equal(np.sort(np.concatenate(ids(batches))), np.arange(4978))
