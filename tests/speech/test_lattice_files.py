"""Damaged archives, and mistakes in the files that go with them."""

import io
import struct
from copy import deepcopy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from speech.lattice_corpus import STATES, Utterance, encoded, utterance, write_corpus

from brainc import Error
from brainc.formats.files import Damaged
from brainc.formats.lattices.archive import read_lattice
from brainc.formats.lattices.contents import read_contents
from brainc.formats.lattices.hmms import read_hmms, read_symbols
from brainc.formats.lattices.words import checked_units, unpack

EDGES = [(0, 1, -1.0, [("a", 3)]), (0, 1, -2.0, [("b", 2), ("sp", 1)]), (1, 2, 0.0, [("sil", 2)])]
TINY = Utterance([0, 3, 5], EDGES, np.zeros(5, int), np.zeros((5, STATES)))


@pytest.fixture(autouse=True)
def corpus(files):
    write_corpus(Path(), [TINY, TINY])


def read_all():
    hmms = read_hmms("model.tying", "model.transprob", "states.list", STATES)
    return hmms, read_symbols("den.lats.symlist", hmms), read_contents(["den.lats.toc"])


def words_of(data, hmms, symbols):
    lattice = read_lattice(io.BytesIO(data), 0)
    return unpack(lattice, checked_units(lattice, hmms, symbols), hmms, np.dtype(np.float32))


def with_edges(*edges, times=TINY.times):
    return encoded(Utterance(times, list(edges), None, None), 1)


def patched(marker, ahead, layout, number, version=2):
    data = bytearray(encoded(TINY, version))
    struct.pack_into(layout, data, data.index(marker) + ahead, number)
    return bytes(data)


DAMAGE = {
    "no lattice starts there": b"junk" + encoded(TINY),
    "has the version 3": patched(b"LAT ", 4, "<i", 3),
    "it is cut off": encoded(TINY)[:-9],
    "`NODS` has 3 entries, and the header says 4,000,000,000": patched(b"LAT ", 8, "<I", 4 * 10**9),
    "`ALNS` has -1 entries": patched(b"ALNS", 4, "<i", -1),
    "more than the limit of 16,777,216": patched(b"ALNS", 4, "<i", 2**31 - 1),
    "the marker `END` is missing": encoded(TINY)[:-4] + b"LAT ",
    "the marker `EDGS` is missing": patched(b"EDGS", 3, "<B", 0),
    "its header says from 0 to 6": patched(b"LAT ", 32, "<I", 6),
    "node 1 lies after the last frame": patched(b"NODS", 10, "<H", 9),
    "edge 0 lie outside the part `ALNS`": patched(b"EDGS", 13, "<H", 500),
    "edge 2 have no last one": patched(b"END ", -1, "<B", 0),
    "edge 0 start after those of the next": patched(b"EDGE", 13, "<H", 2, version=1),
    "it uses the symbol number 77": patched(b"ALNS", 12, "<B", 77),
    "no nodes, or no edges": with_edges(),
    "edge 0 ends at a node beyond the 3": with_edges((0, 3, 0.0, [("sil", 5)])),
    "edge 1 does not lead to a later node": with_edges(EDGES[0], (1, 1, 0.0, [])),
    "edge 0 ends before it starts": with_edges((1, 2, 0.0, []), times=[0, 4, 3, 5]),
    "edge 0 take more frames": with_edges((0, 2, 0.0, [("sil", 6)])),
    "edge 0 take fewer frames": with_edges((0, 2, 0.0, [("sil", 4)])),
    "edge 0 has a language score that is no finite number": with_edges((0, 2, np.nan, [("sil", 5)])),
    "no path leads from its first node to its last$": with_edges(EDGES[2]),
    "edge 1 has a unit whose HMM cannot take": with_edges(EDGES[0], (1, 2, 0.0, [("a", 2)])),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named(cause):
    with pytest.raises(Damaged, match=cause):
        words_of(DAMAGE[cause], *read_all()[:2])


@pytest.mark.parametrize("version", [1, 2])
def test_any_changed_byte_or_cut_is_refused_or_gives_a_lattice(version):
    data, hmms, refused = encoded(utterance(1), version), read_all()[:2], 0
    for place, flipped in product(range(len(data)), (0x01, 0xC0)):
        try:
            words = words_of(data[:place] + bytes([data[place] ^ flipped]) + data[place + 1 :], *hmms)
            assert not np.isnan(words).any()
        except Damaged:
            refused += 1
        with pytest.raises(Damaged):
            words_of(data[:place], *hmms)
    assert refused > len(data) / 2


def test_the_versions_and_the_order_of_edges_do_not_matter():
    spoken, hmms = utterance(3), read_all()[:2]
    forms = [encoded(spoken, 1), encoded(spoken, 2), encoded(spoken, 2, acoustic=True)]
    first, *others = (words_of(data, *hmms) for data in forms)
    for other in others:
        np.testing.assert_array_equal(other, first)
    backwards = deepcopy(spoken)
    backwards.edges.reverse()
    assert len(words_of(encoded(backwards, 1), *hmms)) == len(first)


def test_which_durations_an_hmm_can_take():
    Path("model.transprob").write_text("ring 3  1 0 0 0  0 1 0 0  0 0 1 0  .5 0 0 .5\nodd 2  1 0 1e-10  0 .5 .5  1 0 0")
    Path("model.tying").write_text("ring ring s0 s1 s2\nodd odd s0 s1")
    hmms, frames = read_hmms("model.tying", "model.transprob", "states.list", STATES), np.arange(3000)
    np.testing.assert_array_equal(hmms.can_last(0 * frames, frames), (frames % 3 == 0) & (frames > 0))
    np.testing.assert_array_equal(hmms.can_last(0 * frames + 1, frames), frames % 2 == 1)


def test_symbols_may_be_followed_by_pairs_and_the_next_number_is_sp():
    Path("model.tying").write_text(Path("model.tying").read_text() + "quiet free s3 s4 s5\n")
    Path("den.lats.symlist").write_text("quiet\na\nquiet sil\n")
    hmms, symbols, _ = read_all()
    assert symbols.tolist() == [hmms.silence, hmms.numbers["a"], hmms.numbers["sp"]]


@pytest.mark.parametrize("name", ["model.tying", "den.lats.symlist"])
def test_an_empty_file_is_refused(name):
    Path(name).write_text("")
    with pytest.raises(Error, match=f"{name} .* no unit"):
        read_all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding):
    hmms, symbols, contents = read_all()
    for path in map(Path, ("model.tying", "model.transprob", "den.lats.symlist", "den.lats.toc")):
        path.write_bytes(path.read_text().replace(" ", " \t").replace("\n", " \r\n\r\n").rstrip().encode(encoding))
    again = read_all()
    assert again[2] == contents
    np.testing.assert_array_equal(words_of(encoded(TINY), *again[:2]), words_of(encoded(TINY), hmms, symbols))


@pytest.mark.parametrize(
    ("name", "line", "message", "place"),
    [
        ("model.transprob", "pair 1 1 0 1 0", "`pair` are defined twice", "5:1"),
        ("model.transprob", "long 4 1", "a number of states from 1 to 3", "5:6"),
        ("model.transprob", "alone", "a number of states from 1 to 3", "5:1"),
        ("model.transprob", "short 1 1 0 1", "has 3 probabilities, and needs 4", "5:1"),
        ("model.transprob", "logs 1 0 -9 -1 -1", "`-9` is no probability", "5:10"),
        ("model.tying", "d pair", "needs a name, transitions and states", "6:1"),
        ("model.tying", "a pair s0 s1", "`a` is defined twice", "6:1"),
        ("model.tying", "d pairs s0 s1", "has no transitions `pairs`", "6:3"),
        ("model.tying", "d pair s0", "`d` has 1 state, and its transitions `pair` are for 2", "6:3"),
        ("model.tying", "d pair s0 s9", "states.list has no state `s9`", "6:11"),
        ("den.lats.symlist", "d", "model.tying has no unit `d`", "6:1"),
        ("den.lats.symlist", "a b", "`a` and `b` are different units", "6:3"),
        ("den.lats.symlist", "a a\nb", "out of place", "7:1"),
        ("den.lats.toc", "u2=den.lats", "no entry of a table of contents", "3:1"),
        ("den.lats.toc", "u0=[0]", "`u0` has a lattice already", "3:1"),
    ],
)
def test_a_mistake_in_a_text_file(name, line, message, place):
    Path(name).write_text(Path(name).read_text() + line)
    with pytest.raises(Error, match=message) as caught:
        read_all()
    assert f"{name}:{place}" in str(caught.value)
