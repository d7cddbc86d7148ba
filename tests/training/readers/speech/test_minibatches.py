"""How utterances become minibatches: in each mode, from any position, in windows and among workers."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import cli

from brainc.formats.data import StreamSpec
from brainc.formats.speech import htk
from brainc.training.readers.speech import corpus
from brainc.training.workers import ALONE

from ..reader_blocks import ids, reader, sequences
from ..test_sharing import exactly, together
from .corpora import FEATURES, LABELS, LENGTHS, X, Y, new, old, write_corpus

SIDE_BY_SIDE = "frameMode = false; nbruttsineachrecurrentiter = 2:3"
MODES = {
    "frames": old("randomize = 20"),
    "utterances": new("randomizationWindow = 20"),
    "side by side": old(f"{SIDE_BY_SIDE}; randomize = 20"),
    "truncated": old(f"{SIDE_BY_SIDE}; truncated = true; randomize = 20"),
}


@pytest.fixture(autouse=True)
def small_chunks(files, monkeypatch):
    monkeypatch.setattr(corpus, "CHUNK_FRAMES", 6)
    write_corpus()


def batches(mode, *position, samples, **options):
    opened = reader(MODES[mode], X, Y, shuffled=True, **options)
    return list((opened.truncated if mode == "truncated" else opened.minibatches)(6, *position, samples=samples))


@pytest.mark.parametrize("mode", MODES)
def test_a_pass_has_each_frame_once_and_reading_goes_on_from_any_position(mode):
    whole = batches(mode, samples=None)
    seen = [value for sequence in sequences(whole) for value in sequence]
    assert sorted(seen) == [1000 * u + t for u, length in enumerate(LENGTHS) for t in range(length)] != seen
    long = batches(mode, samples=200)
    for done in range(1, 12):
        assert sequences(batches(mode, long[done - 1].position, samples=100)[:3]) == sequences(long[done : done + 3])


@pytest.mark.parametrize("mode", MODES)
def test_workers_each_read_a_share_and_get_what_one_reader_gets(mode, monkeypatch):
    def one_pass(workers):
        return [(exactly(each.minibatch), *each[1:]) for each in batches(mode, samples=None, workers=workers)]

    alone, read, real = one_pass(ALONE), [], htk.read_frames
    monkeypatch.setattr(htk, "read_frames", lambda *arguments: read.append(arguments[-1]) or real(*arguments))
    assert together(3, one_pass) == [alone] * 3
    assert sorted(read) == sorted(LENGTHS)


def test_waiting_utterances_fill_the_gap_behind_a_shorter_one():
    opened = reader(old(SIDE_BY_SIDE), X, Y)  # the lengths are 5, 2, 9, 3, 7, 4, 2, 6
    assert ids(opened.minibatches(1)) == [[0, 1], [2, 3, 5], [4, 6], [7]]
    assert ids(opened.minibatches(1, epoch=5)) == [[0, 3, 1, 6, 5, 2], [7, 4]]
    assert ids(reader(old(SIDE_BY_SIDE, kind="HTKDeserializers"), X, Y).minibatches(12)) == [
        [0, 1],
        [2, 3],
        [4, 5],
        [6, 7],
    ]


def test_a_short_minibatch_is_left_out_and_the_next_epoch_begins_after_it():
    found = list(reader(old("minibatchMode = full"), X, Y).minibatches(16))
    assert [len(batch.minibatch.ids) for batch in found] == [16, 16]
    assert (sum(batch.samples for batch in found), found[-1].position) == (38, (1, 0, 0))


def test_ten_times_the_data_takes_the_memory_of_a_window(monkeypatch):
    monkeypatch.setattr(corpus, "CHUNK_FRAMES", 20_000)
    monkeypatch.setattr("brainc.training.readers.order._PIECE_BYTES", 1 << 16)
    monkeypatch.setattr("brainc.formats.speech.context._OWN_PAGES", ())  # which tracemalloc would not see

    def peak(utterances):
        Path("a.htk").write_bytes(htk.encoded(np.zeros((5000, 20))))
        Path("a.scp").write_text("".join(f"u{u}=a.htk\n" for u in range(utterances)))
        keys = old("randomize = 50000; prefetch = false", "x = { dim = 60; scpFile = a.scp }")
        tracemalloc.start()
        try:
            opened = reader(keys, StreamSpec("x", (60,)), shuffled=True)
            assert sum(batch.samples for batch in opened.minibatches(512)) == 5000 * utterances
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    window = 50_000 * 20 * 4
    assert window < peak(100) < min(1.15 * peak(10), 1.6 * window)


def train(*arguments):
    Path("job.cntk").write_text(f"""
        command = train; modelPath = out/model; frameMode = false; truncated = true; traceLevel = 1
        keepCheckPointFiles = true; randomize = 20
        train = {{
            action = train
            BrainScriptNetworkBuilder = {{
                x = Input {{2}}; y = Input {{3}}; W = ParameterTensor {{(3:2)}}
                h = W * Sin (x) + 0.5 * PastValue (3, h); ce = CrossEntropyWithSoftmax (y, h, tag='criterion')
            }}
            SGD = {{ maxEpochs = 3; epochSize = 25; minibatchSize = 4; learningRatesPerMB = 0.5 }}
            reader = {{ readerType = HTKMLFReader; nbruttsineachrecurrentiter = 2:4; {FEATURES}; {LABELS} }}
        }}""")
    return cli("exec", "job.cntk", *arguments, "--backend", "torch").stderr


def test_a_rate_per_minibatch_is_for_all_slots_and_a_resumed_run_is_the_same():
    def epochs(log):
        return re.findall(r"Finished Epoch.*ce = (.*); totalSamplesSeen.*learningRatePerSample = (.*);", log)

    log = train()
    assert "warning" not in log
    assert [rate for _, rate in epochs(log)] == ["0.0625", "0.03125", "0.03125"]
    for name in "model", "model.ckp", "model.2", "model.2.ckp":
        Path("out", name).unlink()
    assert epochs(train()) == epochs(log)[1:]
