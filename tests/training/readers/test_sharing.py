"""Workers that read together each parse a share, and get what one reader gets. Here they are threads."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path

import numpy as np
import pytest

from brainc import Error
from brainc.formats.ctf import chunks
from brainc.formats.data import StreamSpec
from brainc.training.workers import Workers

from .reader_blocks import reader

STREAMS = StreamSpec("x", (2,)), StreamSpec("y", (70_000,), sparse=True)
INPUT = "file = d.ctf; input = { x = { dim = 2; format = dense }; y = { dim = 70000; format = sparse } }"
ODD = {7: "-0 1", 20: "0.5 256", 41: "nan -1"}  # the other values fit a byte
LINES = [
    f"{k} |x {ODD.get(k, f'{k} {t}')} |y {k * k * 19}:{1 + k // 50 / 2}{' 3:1' * (k % 9 == 0)}\n"
    for k in range(60)
    for t in range(k * 7 % 5 + 1)
]
TEXT = "".join(LINES)


def spoilt(**changes):
    return "".join(changes.get(f"line{number}", line) for number, line in enumerate(LINES))


FAULTY = spoilt(line1="1 |x 1 |y 1:1\n", line70="rubbish\n", line100="|x 1 |y 1:1\n", line170="|x one 2 |y 1:1\n")
CASES = {
    "shuffled": (TEXT, "randomize = true"),
    "windows": (TEXT, "randomize = true; chunkSizeInBytes = 700; randomizationWindow = 2"),
    "chunks of one sequence": (TEXT, "randomize = true; chunkSizeInBytes = 1; randomizationWindow = 9"),
    "no ids": (TEXT, "skipSequenceIds = true; chunkSizeInBytes = 999"),
    "remarks": ("\ufeff" + "|# remark\r\n" * 400 + TEXT.replace("\n", "\r\n\r\n").rstrip(), ""),
    "carriage returns": (TEXT.replace("\n", "\r"), ""),
    "UTF-16": (TEXT.encode("utf-16"), ""),
    "faults left out": (FAULTY, "maxErrors = 2"),
    "too many faults": (FAULTY, "maxErrors = 1"),
    "a fault": (FAULTY, ""),
    "a lacking stream": (TEXT + "60 |x 1 2\n", ""),
}


@dataclass(frozen=True)
class Threads(Workers):
    meeting: threading.Barrier = None
    board: dict = None

    def gather(self, own):
        self.board[self.rank] = pickle.dumps(own)
        self.meeting.wait()
        found = [pickle.loads(self.board[rank]) for rank in range(self.count)]
        self.meeting.wait()
        return found


def together(count, work):
    meeting, board = threading.Barrier(count, timeout=120), {}
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda rank: work(Threads(rank, count, meeting, board)), range(count)))


def exactly(x):
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, x.tobytes()
    if isinstance(x, dict):
        return {name: exactly(each) for name, each in x.items()}
    return exactly(asdict(x)) if is_dataclass(x) else x


def all_that_is_read(keys, workers):
    """An abandoned start, and then more than two passes."""
    said, found = [], []
    try:
        opened = reader(f"{INPUT}; {keys}", *STREAMS, warnings=said, workers=workers)
        next(opened.minibatches(12))
        for batch in opened.minibatches(12, samples=400):
            found.append((exactly(batch.minibatch.streams), exactly(batch.minibatch.ids), batch.position))
    except Error as fault:
        said += fault.diagnostics
    return found, said


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("case", CASES)
def test_every_worker_gets_the_minibatches_warnings_and_errors_of_one(case):
    text, keys = CASES[case]
    Path("d.ctf").write_bytes(text if isinstance(text, bytes) else text.encode())
    expected = all_that_is_read(keys, Workers())
    assert bool(expected[1]) == ("fault" in case or "lacking" in case) and any(expected)
    for count in 2, 5:
        assert together(count, lambda workers: all_that_is_read(keys, workers)) == [expected] * count


def test_each_byte_is_parsed_once_and_each_worker_has_about_a_quarter(monkeypatch):
    Path("d.ctf").write_text(TEXT)
    parsed, parse_block = {}, chunks.parse_block

    def counting(block, *rest):
        parsed[threading.get_ident()] = parsed.get(threading.get_ident(), 0) + len(block.data)
        return parse_block(block, *rest)

    monkeypatch.setattr(chunks, "parse_block", counting)
    together(4, lambda workers: all_that_is_read("randomize = true", workers))
    assert sum(parsed.values()) == len(TEXT) and max(parsed.values()) < 0.3 * len(TEXT)


def test_a_worker_decodes_only_the_images_of_its_share():
    image = pytest.importorskip("PIL.Image")
    for number in range(7):
        image.new("L", (1, 1), number + 1).save(f"{number}.png")
    Path("map.txt").write_text("".join(f"{number}.png\t0\n" for number in range(7)))
    keys = "readerType = ImageReader; file = map.txt; x = { width = 1; height = 1; channels = 1 }"

    def pixels(workers):
        opened = reader(keys, StreamSpec("x", (1, 1, 1)), workers=workers, splitting=workers)
        return [batch.minibatch.streams["x"].data.ravel().tolist() for batch in opened.minibatches(4)]

    assert together(2, pixels) == [[[1, 2, 0, 0], [5, 0, 0]], [[0, 0, 3, 4], [0, 6, 7]]]
