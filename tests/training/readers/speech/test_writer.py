"""`write` with a speech reader: HTK's files, and the keys of utterances in text."""

from pathlib import Path

import pytest
from support import cli

from .corpora import LENGTHS, edit, frames, htk_file, new, write_corpus

WRITER = "writer = { writerType = HTKMLFWriter; z = { dim = 2; scpFile = out.scp } }"


@pytest.fixture(autouse=True)
def corpus(files):
    write_corpus()
    files(out_scp="".join(f"out/{u}.htk\n" for u in range(8)))


def write(keys, code=0):
    network = "x = Input {2}; y = Input {3}; z = x .* ReduceSum (y); total = ReduceSum (x, axis='batch')"
    Path("job.cntk").write_text(f"""command = write
        write = {{ action = write; outputNodeNames = z; minibatchSize = 12; frameMode = true; {keys}
                   BrainScriptNetworkBuilder = {{ {network} }}; reader = {{ {new()} }} }}""")
    return cli("exec", "job.cntk", "--backend", "torch", code=code)


def test_an_utterance_that_is_left_out_does_not_shift_the_others():
    edit("a.mlf", "d/u1.", "other.")
    write(WRITER)
    found = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert found == {f"{u}.htk": htk_file(frames(u, length)) for u, length in enumerate(LENGTHS) if u != 1}


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        ("out/7.htk\n", "", "out.scp has lines for 7 utterances, but a.scp has 8"),
        ("out/7.htk", "a.htk", "would replace a.htk, which this command reads"),
        ("out/7.htk", "states", "would replace states, which this command reads"),
        ("out/7.htk", "job.cntk", "would replace job.cntk, which this command reads"),
        ("out/7.htk", "out/./0.htk", "which other results are written to"),
        ("dim = 2", "dim = 3", "`dim` is 3, but `z` has 2 values"),
        ("z = {", "y = {", "has no block for the node `z`"),
    ],
)
def test_nothing_is_written_if_the_writer_does_not_fit(before, after, says):
    if before not in WRITER:
        edit("out.scp", before, after)
    assert says in write(WRITER.replace(before, after), code=1).stderr
    assert not Path("out").exists()


def test_the_writers_type_ignores_case():
    write(WRITER.replace("HTKMLFWriter", "htkmlfwriter"))
    assert Path("out/0.htk").read_bytes() == htk_file(frames(0, LENGTHS[0]))


def test_text_can_have_the_keys():
    keys = 'outputPath = "-"; writeSequenceKey = true; format = { sequencePrologue = "<%k>" }'
    lines = write(keys).stdout.splitlines()
    assert [line.partition(">")[0] for line in lines if "<" in line] == [f"<d/u{u}" for u in range(8)]


def test_a_key_with_a_blank_does_not_go_into_kaldis_archive():
    for path in "a.scp", "a.mlf":
        edit(path, "d/u3.", "d/u 3.")
    log = write('writer = { writerType = Kaldi2Reader; z = { dim = 2; Kaldicmd = "ark:z.ark" } }', code=1).stderr
    assert "cannot hold a blank, as `d/u 3` does" in log and not Path("z.ark").exists()
