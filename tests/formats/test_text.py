"""Every kind of file is decoded in the same way."""

import pytest

from brainc.dsl.diagnostics.decoding import decode
from brainc.dsl.reader import read_network
from brainc.formats import text
from brainc.formats.ctf.index import CtfIndex
from brainc.formats.data import StreamSpec
from brainc.formats.images.maps import KeyReader, read_image_map
from brainc.training.workers import ALONE

from .reading import read, sequences, write

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "written", ["", "x = 1", "# \u2122", "# coding: latin-1\n\u0152uvre", "a \u20ac\u2026\xb0\xb5\xbd"]
)
def test_a_text_is_not_taken_for_a_likelier_one(written, encoding):
    assert decode(written.encode(encoding)) == written


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    path = write(tmp_path / "net.bs", "# \u5165\u529b\u3002\nx = Input {3}".encode("shift_jis"))
    assert read_network(path).find("x").span.line == 2


@pytest.mark.parametrize("of_data", ENCODINGS)
@pytest.mark.parametrize("of_network", ENCODINGS)
def test_a_networks_input_matches_its_data(tmp_path, of_network, of_data):
    (name,) = read_network(write(tmp_path / "net.bs", "größe = Input {2}".encode(of_network))).by_name
    data = write(tmp_path / "d.ctf", "|größe 1 2\n".encode(of_data))
    assert sequences(read(data, StreamSpec(name, (2,))).streams["größe"]) == [[[1, 2]]]
    index = CtfIndex(str(data), 100, ALONE)
    assert [block.data for block in index.blocks(index.chunks[0][0], 10)] == ["|größe 1 2\n".encode()]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_first_accent_may_come_in_a_later_block(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    path = write(tmp_path / "map.txt", ("a.png\t0\n" * 9 + "Œuf.png\t1\n").encode(encoding))
    assert read_image_map(str(path), 2, KeyReader(None, joined=False)).images[-1] == "Œuf.png"
