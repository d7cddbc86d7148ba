"""HTK's features, scripts and labels: what is read of them, and what is said of faulty ones."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import cli

from brainc.formats import text
from brainc.formats.data import StreamSpec

from ..reader_blocks import ids, reader
from .corpora import (
    FEATURES,
    LABELS,
    LENGTHS,
    X,
    Y,
    classes,
    edit,
    everything,
    frames,
    htk_file,
    mlf_entry,
    new,
    old,
    refusal,
    write_corpus,
)

ALL_FRAMES = np.concatenate([frames(*each) for each in enumerate(LENGTHS)])
ALL_CLASSES = [label for each in enumerate(LENGTHS) for label in classes(*each)]


@pytest.fixture(autouse=True)
def corpus(files):
    write_corpus()


SAVED = {
    "CRLF": lambda t: t.replace("\n", "\r\n").encode(),
    "CR": lambda t: t.replace("\n", "\r").encode(),
    "UTF-16": lambda t: t.encode("utf-16"),
    "BOM and no last line feed": lambda t: t.rstrip().encode("utf-8-sig"),
    "tabs and blanks": lambda t: t.replace(" ", " \t ").replace("\n", " \t\n  ").encode(),
    "blank lines": lambda t: ("\n" + t.replace("\n", "\n\n")).encode(),
    "backslashes": lambda t: t.replace("/", "\\").encode(),
}


@pytest.mark.parametrize("block_bytes", [1, 50, 10_000])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(form, block_bytes, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    for name in "a.scp", "a.mlf", "states":
        Path(name).write_bytes(SAVED[form](Path(name).read_text()))
    streams = everything(new()).streams
    np.testing.assert_array_equal(streams["x"].data, ALL_FRAMES)
    assert streams["y"].data.indices.tolist() == ALL_CLASSES
    assert streams["x"].lengths.tolist() == streams["y"].lengths.tolist() == list(LENGTHS)


@pytest.mark.parametrize(
    ("keys", "left", "right"),
    [("dim = 10", 2, 2), ("dim = 2; contextWindow = 7", 3, 3), ("dim = 2; contextWindow = 0:4", 0, 4)],
)
def test_shuffled_frames_keep_their_own_contexts_and_labels(keys, left, right):
    x = StreamSpec("x", (left + 1 + right, 2))
    streams = everything(old(blocks=f"x = {{ {keys}; scpFile = a.scp }}; {LABELS}"), x, Y, shuffled=True).streams
    centres = streams["x"].data[:, left, 0].astype(int).tolist()
    assert sorted(centres) == ALL_FRAMES[:, 0].tolist() != centres
    for centre, sample, label in zip(centres, streams["x"].data, streams["y"].data.indices, strict=True):
        u, t = divmod(centre, 1000)
        np.testing.assert_array_equal(sample, frames(u, 9)[np.arange(t - left, t + right + 1).clip(0, LENGTHS[u] - 1)])
        assert label == classes(u, 9)[t]


def test_whole_files_a_prefix_and_a_longer_header():
    Path("f").mkdir()
    data = htk_file(frames(3, 4), "<", kind=12)
    Path("f/one[1].htk").write_bytes(data[:12] + bytes(16) + data[12:])
    Path("a.scp").write_text("one[1].htk\nname = one[1].htk\none[1].htk [ 1, 2 ]\n")
    batches = reader(old(blocks="x = { dim = 2; scpFile = a.scp; prefixPathInSCP = f }"), X, in_order=True)
    found = [batch.minibatch.streams["x"].data[:, 0].tolist() for batch in batches.minibatches(100)]
    assert found == [[3000, 3001, 3002, 3003]] * 2 + [[3001, 3002]]


def test_boundaries_and_a_segment_without_frames():
    Path("a.scp").write_text("u=a.htk[0,4]\n")
    Path("a.mlf").write_text('#!MLF!#\n"*/u.rec"\n0 200000 s1\n200000 200000 s0\n2e5 300000 s1\n3 5 s0\n.\n')
    y = everything(new(labels=LABELS.replace("}", "; phoneBoundaries = true }"))).streams["y"].data
    assert (y.indices.tolist(), y.values.tolist()) == ([1, 1, 1, 0, 0], [2, 1, 2, 2, 1])


@pytest.mark.parametrize("listed", ["list", "a.mlf:b.mlf"])
def test_a_list_of_label_files_and_targets_in_place_of_classes(listed):
    last = mlf_entry("d/u7", classes(7, 6))
    edit("a.mlf", last, "")
    Path("b.mlf").write_text("#!MLF!#\n" + last + mlf_entry("d/u0", classes(0, 5)))  # the same again does no harm
    Path("list").write_text("a.mlf\nb.mlf\n")
    Path("targets").write_text("s2 5 6\ns0 1 2\ns1 3 4\n")
    labels = LABELS.replace(
        "mlfFile = a.mlf", f"mlfFileList = {listed}; labelToTargetMappingFile = targets; targetDim = 2"
    )
    y = everything(old(blocks=f"{FEATURES}; {labels}"), X, StreamSpec("y", (2,))).streams["y"]
    assert y.data.tolist() == [[2 * label + 1, 2 * label + 2] for label in ALL_CLASSES]


def test_the_old_reader_pairs_scripts_by_line_and_the_others_by_key():
    Path("b.htk").write_bytes(htk_file(np.arange(8.0)[:, None]))
    Path("b.scp").write_text("".join(f"d/u{7 - u}=b.htk[{u},{u}]\n" for u in range(8)))
    blocks = f"z = {{ dim = 1; scpFile = b.scp; expandToUtterance = true }}; {FEATURES}"
    for kind, order in ("HTKMLFReader", np.arange(8)), ("HTKDeserializers", np.arange(8)[::-1]):
        z = everything(old(blocks=blocks, kind=kind), X, StreamSpec("z", (1,))).streams["z"]
        assert z.data[:, 0].tolist() == order.repeat(LENGTHS).tolist()


def test_text_is_joined_by_number_and_may_have_an_axis_of_its_own():
    Path("a.scp").write_text("7=a.htk[0,1]\n3=a.htk[2,4]\n5=a.htk[5,5]\n")
    Path("y.ctf").write_text("3 |y 2:1\n3 |y 0:1\n7 |y 1:1\n7 |y 1:1\n")
    other = "{ type = CNTKTextFormatDeserializer; file = y.ctf; input = { y = { dim = 3; format = sparse } } }"
    keys, warnings = f"deserializers = ({{ type = HTKFeatureDeserializer; input = {{ {FEATURES} }} }} : {other})", []
    streams = everything(keys, X, replace(Y, axis="words"), warnings=warnings).streams
    assert (streams["x"].lengths.tolist(), streams["y"].data.indices.tolist()) == ([2, 3], [1, 1, 2, 0])
    assert warnings[0].notes == ("1 not in y.ctf; the first: `5`",)
    assert everything(keys, X, warnings=[]).ids.tolist() == [0, 1]
    assert "the utterance `3` has 3 frames, but its samples of `y` in y.ctf cover 2" in refusal(keys).message


def test_one_warning_counts_all_that_is_left_out():
    edit("a.mlf", "d/u1.", "other.")
    edit("a.mlf", "d/u6.", "another.")
    edit("a.scp", "a.htk[16,18]", "a.htk[16,19]")
    edit("a.mlf", '"d/u5.lab"\n000000 200000 s2', '"d/u5.lab"\n000000 200000 s9')
    warnings = []
    assert everything(new("maxErrors = 2", beside="maxSequenceSize = 8"), warnings=warnings).ids.tolist() == [0, 4, 7]
    (warning,) = warnings
    assert warning.message == "5 of the 8 utterances of a.scp are left out"
    assert warning.notes == (
        "2 not in a.mlf; the first: `d/u1`; it has keys such as `other`",
        "1 longer than `maxSequenceSize`, which is 8; the first: `d/u2`",
        "1 of the wrong length; the first: a.mlf:17: "
        "the utterance `d/u3` has 4 frames, but its labels in a.mlf cover 3",
        "1 faulty; the first: a.mlf:28: the labels of the utterance `d/u5` are faulty: the state `s9` is not in states",
    )
    assert "`d/u5`" in refusal(new("maxErrors = 1")).message


def test_labels_that_no_input_reads_still_choose_the_utterances_unless_they_are_written():
    edit("a.mlf", "d/u1.", "other.")
    assert everything(new(), X, warnings=[]).ids.tolist() == [0, 2, 3, 4, 5, 6, 7]
    Path("a.mlf").unlink()
    assert everything(new(), X, in_order=True).ids.tolist() == list(range(8))


def test_the_old_reader_leaves_out_a_wrong_length_and_keeps_a_repeated_key():
    edit("a.scp", "a.htk[16,18]", "a.htk[16,19]\nd/u0=a.htk[0,4]")
    warnings = []
    assert ids(reader(old("frameMode = false"), X, Y, warnings=warnings).minibatches(1)) == [
        [u] for u in range(9) if u != 3
    ]
    assert "`d/u3` has 4 frames" in warnings[0].notes[0]
    assert everything(new("maxErrors = 1"), warnings=warnings).ids.tolist() == [1, 2, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("path", "before", "after", "line", "says"),
    [
        ("a.scp", "[5,6]", "[5,7]", 7, "`d/u1` has 3 frames, but its labels in a.mlf cover 2"),
        (
            "a.scp",
            "[5,6]",
            "[5,99999999999]",
            2,
            "`d/u1` from a.htk: it ends with frame 99999999999, but the file has only 38",
        ),
        ("a.scp", "[5,6]", "[6,5]", 2, "ends at 5, before it begins at 6"),
        ("a.scp", "[5,6]", "[5;6]", 2, "`[5;6]` is no range"),
        ("a.scp", "[5,6]", "[5,6", 2, "`[5,6` is no range"),
        ("a.scp", "a.htk[5,6]", "", 2, "has no path"),
        ("a.scp", "a.htk[5,6]", "b.htk[5,6]", 2, "`d/u1` from b.htk: no such file"),
        ("a.scp", "a.htk[5,6]", "a.mlf[5,6]", 2, "`d/u1` from a.mlf: it is no HTK file"),
        ("a.mlf", "#!MLF!#\n", "", 1, "does not start with `#!MLF!#`"),
        (
            "a.mlf",
            "200000 400000 s1",
            "300000 400000 s1",
            4,
            "`d/u0` are faulty: this segment begins at frame 3, where frame 2",
        ),
        ("a.mlf", "200000 400000 s1", "\n200000 soon s1", 5, "`soon` is no time"),
        ("a.mlf", "200000 400000 s1", "200000 1e300 s1", 4, "`1e300` is no time"),
        ("a.mlf", "200000 400000 s1", "2 1 s1", 4, "ends before it begins"),
        ("a.mlf", "200000 400000 s1 -1.5", "s1", 4, "has 1 column, not 3"),
        ("a.mlf", '.\n"d/u1', '"d/u1', 2, "`d/u0` are faulty: they do not end with a line `.`"),
        ("a.mlf", '"d/u1.lab"', "d/u1.lab", 7, "`d/u1.lab` belongs to no utterance"),
        ("a.mlf", '"d/u1.lab"', '"*" -> "labels"', 7, "is no utterance's name"),
        ("a.mlf", '"d/u6.lab"', '"d/u1.lab"', 31, "they differ from those that a.mlf has given it before"),
        ("states", "s1", "s0", 2, "`s0` is listed twice"),
        ("states", "s2", "s2\ns3", 4, "more states than the labels' 3"),
    ],
)
def test_faulty_text(path, before, after, line, says, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 40)
    edit(path, before, after)
    found = refusal(new())
    assert says in found.message
    assert found.span.line == line


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (htk_file(ALL_FRAMES)[:100], "`d/u2` from a.htk: the file is cut short: it holds 11 of the 38 frames"),
        (b"", "`d/u0` from a.htk: it has 0 bytes"),
        (htk_file(ALL_FRAMES, kind=0), "holds a waveform"),
        (struct.pack(">iiHH", 2**31 - 1, 100_000, 6, 9), "gives a frame 6 bytes"),
        (struct.pack(">iiHH", 42, 100_000, 4, 0o2011) + bytes(200), "one of its scales is 0"),
    ],
)
def test_a_damaged_archive(data, says):
    Path("a.htk").write_bytes(data)
    assert says in refusal(new()).message


def test_files_that_disagree_and_a_value_that_is_no_number():
    Path("b.htk").write_bytes(htk_file(np.array([[0, 1], [2, np.nan]]), period=50_000))
    edit("a.scp", "a.htk[5,6]", "b.htk")
    assert "the period of frames is 50000 there, but 100000 in a.htk" in refusal(new()).message
    Path("a.scp").write_text("d/u1=b.htk")
    everything(new(), warnings=(warnings := []))
    assert [each.message for each in warnings] == ["frame 1 of the utterance `d/u1` in b.htk holds nan"]


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        (new(features="x = { dim = 4; scpFile = a.scp }"), "`dim` is 4, but a frame of a.htk has 2 values"),
        (new(features="x = { dim = 6; scpFile = a.scp }"), "`dim` is 6, but a sample of the input `x` has 2"),
        (new(features="x = { dim = 2; contextWindow = 3; scpFile = a.scp }"), "3 frames of 2 values make 6"),
        (new(features="x = { dim = 2; contextWindow = 4; scpFile = a.scp }"), "or one that is odd"),
        (new(features="x = { dim = 2; expandToUtterance = true; scpFile = a.scp }"), "has no features"),
        (new(labels="y = { dim = 3; mlfFile = a.mlf }"), "`-1.5` is no class from 0 to 2"),
        (new("frameMode = true", labels=LABELS.replace("}", "; phoneBoundaries = true }")), "needs whole utterances"),
        (old("truncated = true"), "the reader is in frame mode"),
        (old("frameMode = false; maxUtteranceLength = 1"), "8 of the 8 utterances of a.scp are left out, which is too"),
        (old(blocks=f"{FEATURES}; y = {{ dim = 3 }}"), "`y` cannot be read from a block without `scpFile`"),
    ],
)
def test_faulty_keys(keys, says):
    assert says in refusal(keys).message


def test_run_takes_a_script_and_finds_the_context_from_the_input():
    Path("net.bs").write_text("x = Input {6}; y = Negate (x); outputNodes = (y)")
    cli("run", "net.bs", "--input", "a.scp", "--output", "out.npz", "--backend", "torch")
    with np.load("out.npz") as found:
        assert found["y.lengths"].tolist() == list(LENGTHS)
        assert (-found["y"][4:7, ::2]).tolist() == [[3, 4, 4], [1000, 1000, 1001], [1000, 1001, 1001]]
    Path("net.bs").write_text("x = Input {4}; y = Negate (x); outputNodes = (y)")
    assert "a frame of a.scp has 2 values" in cli("run", "net.bs", "--input", "x=a.scp", code=1).stderr
