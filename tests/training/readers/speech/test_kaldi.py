"""Kaldi's features and alignments, as kaldiio writes them, and files that must never reach its own openers."""

import gzip
import pickle
import struct
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from support import cli

from .corpora import LENGTHS, X, classes, edit, everything, frames, old, refusal

MATRICES = {f"u.{u}": frames(u, length) for u, length in enumerate(LENGTHS)}
CLASSES = {f"u.{u}": np.array(classes(u, length), np.int32) for u, length in enumerate(LENGTHS)}
BLOCKS = "x = { dim = 2; scpFile = counts; rx = feats }; y = { labelDim = 3; mlfFile = labels }"


def keys(blocks=BLOCKS):
    return old(blocks=blocks, kind="Kaldi2Reader")


@pytest.fixture(autouse=True)
def corpus(files):
    kaldiio.save_ark("x.ark", MATRICES, scp="x.scp")
    posteriors = "".join(f"{key} {''.join(f'[ {c} 1 ] ' for c in labels)}\n" for key, labels in CLASSES.items())
    counts = "".join(f"{key} {len(x)} \n" for key, x in MATRICES.items())
    files(feats="scp:x.scp\n", labels="ark,s,cs:y.ark\n", y_ark=posteriors, counts=counts)


def binary_posteriors(labels, weight=1.0):
    entries = (struct.pack("<bibibf", 4, 1, 4, label, 4, weight) for label in labels)
    return b"\0B" + struct.pack("<bi", 4, len(labels)) + b"".join(entries)


@pytest.mark.parametrize("table", ["scp:x.scp", "ark:x.ark"])
@pytest.mark.parametrize("options", [{}, {"text": True}, *({"compression_method": k} for k in (2, 3, 5))])
def test_features_in_every_form(table, options):
    kaldiio.save_ark("x.ark", MATRICES | {"u.1": MATRICES["u.1"].astype(float)}, scp="x.scp", **options)
    Path("feats").write_text(table)
    Path("counts").write_text("u.2 9\nu.1 2\n")
    found = everything(keys()).streams["x"].data
    expected = np.concatenate([MATRICES["u.2"], MATRICES["u.1"]])
    np.testing.assert_allclose(found, expected, atol=5 if "compression_method" in options else 0)
    np.testing.assert_array_equal(found[:9], kaldiio.load_scp("x.scp")["u.2"])


@pytest.mark.parametrize("table", ["ark:y.ark", "scp:y.scp"])
@pytest.mark.parametrize("form", ["posteriors", "binary posteriors", "numbers", "binary numbers"])
def test_alignments_in_every_form(form, table):
    if "numbers" in form:
        kaldiio.save_ark("y.ark", CLASSES, text=form == "numbers")
    elif "binary" in form:
        Path("y.ark").write_bytes(b"".join(f"{key} ".encode() + binary_posteriors(x) for key, x in CLASSES.items()))
    data = Path("y.ark").read_bytes()
    Path("y.scp").write_text("".join(f"{key} y.ark:{data.index(key.encode()) + 4}\n" for key in CLASSES))
    Path("labels").write_text(table)
    assert everything(keys()).streams["y"].data.indices.tolist() == np.concatenate(list(CLASSES.values())).tolist()


def test_text_features_as_an_editor_saves_them():
    kaldiio.save_ark("x.ark", MATRICES, text=True)
    text = Path("x.ark").read_text()
    Path("feats").write_text("ark:x.ark")
    Path("x.ark").write_text(text, "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(everything(keys()).streams["x"].data, np.concatenate(list(MATRICES.values())))
    Path("x.ark").write_text(text, "utf-16")
    assert "must be in UTF-8" in refusal(keys()).message
    Path("x.ark").write_text(text, newline="\r")
    assert "a carriage return alone" in refusal(keys()).message


def test_a_table_in_the_place_of_its_name_gets_the_value_to_write():
    assert '"scp:x.scp"' in refusal(keys(BLOCKS.replace("rx = feats", "rx = x.scp"))).help


def test_packed_alignments_are_to_be_unpacked():
    Path("y.ark").write_bytes(gzip.compress(Path("y.ark").read_bytes()))
    assert "gunzip" in refusal(keys()).help


def test_labels_are_delayed_and_looked_up_as_names():
    Path("states").write_text("2\n1\n0\n")
    y = everything(keys(BLOCKS.replace("= labels", "= labels; labelMappingFile = states; targets_delay = 1"))).streams[
        "y"
    ]
    assert y.data.indices[:9].tolist() == [2, 2, 2, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("feats", "ark:touch ran |"),
        ("feats", "scp,p: touch ran|  "),
        ("labels", "ark:| touch ran"),
        ("x.scp", "u.0 touch ran |"),
    ],
)
def test_a_command_is_never_run(path, text):
    Path(path).write_text(text)
    found = refusal(keys())
    assert "is a command, and brainc never runs one" in found.message and found.span.file == path
    assert not Path("ran").exists()


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"PKL" + pickle.dumps(Touching()), "no matrix of Kaldi's begins at byte 4"),
        (b"RIFF" + bytes(60), "no matrix of Kaldi's"),
        (b"AUDIO" + bytes(60), "no matrix of Kaldi's"),
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "cut short, or a count in it is wrong"),
        (b"\0BFM " + struct.pack("<bibi", 4, -5, 4, 2), "gives it -5 rows"),
        (b"\0BFM " + struct.pack("<bibi", 8, 5, 4, 2) + bytes(40), "not whole numbers of 4 bytes"),
        (b"\0BCM \0", "cut short"),
        (b" [\n 1 2\n 3 ]\n", "not equally long"),
        (b" [\n 1 2\n", "has no `]`"),
    ],
)
def test_what_is_no_matrix(data, says):
    Path("x.ark").write_bytes(b"u.0 " + data)
    Path("counts").write_text("u.0 5")
    for table in "scp:x.scp", "ark:x.ark":
        Path("feats").write_text(table)
        message = refusal(keys()).message
        assert message.startswith("cannot read the utterance `u.0` from x.ark: ") and says in message
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"[ 0 0.5 1 0.5 ] [ 0 1 ]", "each frame needs one class, of weight 1"),
        (binary_posteriors([0] * 5, 0.5), "each frame needs one class, of weight 1"),
        (b"0 0 1 1 7", "`7` is no class from 0 to 2"),
        (b"\0B" + struct.pack("<bi", 4, 2**31 - 1), "cut short"),
    ],
)
def test_faulty_alignments(data, says):
    Path("y.ark").write_bytes(b"u.0 " + data)
    found = refusal(keys())
    assert says in found.message and "`u.0`" in found.message and found.span.file == "y.ark"


@pytest.mark.parametrize(
    ("place", "says"),
    [("lost.ark:4", "no such file"), (f"y.ark:{10**17}", "cut short"), ("y.ark:7", "no alignment of Kaldi's begins")],
)
def test_a_script_of_alignments_that_points_nowhere(place, says):
    kaldiio.save_ark("y.ark", CLASSES)
    Path("y.scp").write_text(f"u.0 {place}")
    Path("labels").write_text("scp:y.scp")
    found = refusal(keys())
    assert says in found.message and "`u.0`" in found.message and found.span.file == "y.scp" and found.help


def test_a_key_may_name_its_table_itself():
    edit("x.scp", "x.ark", ".\\x.ark")
    direct = everything(keys(BLOCKS.replace("feats", '"scp:x.scp"').replace("= labels", "= y.ark"))).streams
    np.testing.assert_array_equal(direct["x"].data, np.concatenate(list(MATRICES.values())))
    assert direct["y"].data.indices.tolist() == np.concatenate(list(CLASSES.values())).tolist()
    assert "never runs" in refusal(keys(BLOCKS.replace("feats", '"ark:touch ran |"'))).message


def test_htks_reader_points_to_kaldis():
    assert "Kaldi2Reader" in refusal(old(blocks="x = { dim = 2; scpFile = x.scp }"), X).help


def test_counts_that_do_not_fit():
    edit("counts", "u.1 2", "u.1 3")
    assert "`u.1` from x.ark: it has 2 frames, but counts gives it 3" in refusal(keys()).message
    edit("counts", "u.1 3", "lost 3")
    assert "`lost` is not in x.scp" in refusal(keys()).message


def test_what_is_refused_by_name(monkeypatch):
    assert "Kaldi's own sequence training" in refusal(keys(BLOCKS + "; denlats = { rx = lattices }")).message
    assert "Kaldi's own sequence training" in refusal(keys(BLOCKS + "; seqTrainCriterion = smbr")).message
    assert "`featureTransform` is not" in refusal(keys(BLOCKS.replace("rx", "featureTransform = a.nnet; rx"))).message
    monkeypatch.setitem(sys.modules, "kaldiio", None)
    assert "brainc[kaldi]" in refusal(keys()).help


def write(writer, code=0):
    Path("job.cntk").write_text(f"""
        command = write; outputNodeNames = z
        write = {{
            action = write; BrainScriptNetworkBuilder = {{ x = Input {{2}}; z = Negate (x) }}
            reader = {{ {keys()} }}
            writer = {{ writerType = Kaldi2Reader; z = {{ dim = 2; {writer} }} }}
        }}""")
    return cli("exec", "job.cntk", "--backend", "torch", code=code)


@pytest.mark.parametrize("target", ["ark:-", "ark,t:z.ark", "ark,scp:out/z.ark,z.scp"])
def test_the_writer_makes_an_archive(target):
    result = write(f'scpFile = counts; Kaldicmd = "{target}"')
    if target == "ark:-":
        Path("z.ark").write_bytes(result.stdout_bytes)
    found = dict(kaldiio.load_scp("z.scp") if "scp" in target else kaldiio.load_ark("z.ark"))
    assert {key: (-x).tolist() for key, x in found.items()} == {key: x.tolist() for key, x in MATRICES.items()}


def test_the_writer_replaces_large_values_and_neither_runs_a_command_nor_loses_its_input():
    assert "above `overflowValue`, 1.5" in write('Kaldicmd = "ark:z.ark" }; overflowValue = 1.5; unused = {').stderr
    assert dict(kaldiio.load_ark("z.ark"))["u.2"][6:, 1].tolist() == pytest.approx([1.5, np.log(9), np.log(9)])
    assert "never runs" in write('Kaldicmd = "ark:| touch ran"', code=1).stderr
    assert "would replace x.ark, which this command reads" in write('Kaldicmd = "ark:x.ark"', code=1).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("table", ["x.scp", "x.ark"])
def test_run_takes_kaldis_tables(table):
    Path("net.bs").write_text("x = Input {2}; y = Negate (x); outputNodes = (y)")
    cli("run", "net.bs", "--input", f"x={table}", "--output", "out.npz", "--backend", "torch")
    with np.load("out.npz") as found:
        np.testing.assert_array_equal(-found["y"], np.concatenate(list(MATRICES.values())))
