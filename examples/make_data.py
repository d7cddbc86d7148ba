"""Makes up small data for the configs beside it: spirals, travel queries, digits, and speech with its lattices."""

import argparse
import math
import random
import struct
from collections.abc import Callable
from pathlib import Path

NO_SLOT, ORIGIN, DESTINATION, DAY = 128, 1, 2, 3
CITIES = ["Leeds", "York", "Hull", "Bath", "Derby", "Exeter", "Perth", "Truro"]
DAYS = ["Monday", "Tuesday", "Friday", "Sunday"]
OPENINGS = ["show me trains", "a cheap ticket", "I need to travel", "fares"]
WORDS = [*CITIES, *DAYS, "from", "to", "on", *" ".join(OPENINGS).split()]

# The bars of a clock's display, as (left, top, right, bottom) in half heights, and those that each digit lights.
BARS = [(0, 0, 1, 0), (1, 0, 1, 1), (1, 1, 1, 2), (0, 2, 1, 2), (0, 1, 0, 2), (0, 0, 0, 1), (0, 1, 1, 1)]
LIT = ["012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"]

# Speech has the sizes and file names of AN4: 44 phones of three states each, and 33 values a frame.
PHONES = ["sil", *(f"p{number}" for number in range(1, 44))]
UTTERANCES, FRAME_SIZE = 30, 33
Word = list[tuple[int, int]]  # phones, each with its number of frames


def spiral_point(number: int, chance: random.Random) -> str:
    arm, radius = number % 3, chance.uniform(0.2, 2)
    angle = 2.5 * radius + arm * math.tau / 3 + chance.gauss(0, 0.25)
    return f"|point {radius * math.cos(angle):.3f} {radius * math.sin(angle):.3f} |arm {arm}:1\n"


def query(number: int, chance: random.Random) -> str:
    """Only the word before a city tells which slot it fills."""
    phrases = [("from", CITIES, ORIGIN), ("to", CITIES, DESTINATION), ("on", DAYS, DAY)]
    words = [(word, NO_SLOT) for word in chance.choice(OPENINGS).split()]
    for preposition, choices, slot in chance.sample(phrases, chance.randint(1, 3)):
        words += [(preposition, NO_SLOT), (chance.choice(choices), slot)]
    return "".join(f"{number} |S0 {WORDS.index(word)}:1 |S2 {slot}:1 |# {word}\n" for word, slot in words)


def digit(number: int, chance: random.Random) -> str:
    x, y, width, height = chance.randint(7, 11), chance.randint(3, 6), chance.randint(7, 10), chance.randint(7, 9)
    pixels = [0] * 784
    for left, top, right, bottom in (BARS[int(bar)] for bar in LIT[number % 10]):
        for row in range(y + top * height, y + bottom * height + 2):
            for column in range(x + left * width, x + right * width + 2):
                pixels[row * 28 + column] = chance.randint(150, 255)
    label = " ".join("1" if k == number % 10 else "0" for k in range(10))
    return f"|labels {label} |features {' '.join(map(str, pixels))}\n"


def utterance(chance: random.Random) -> list[Word]:
    """Each word has two phones. Silence stands before and after them."""
    phones = [[0], *([first, first % 43 + 1] for first in chance.sample(range(1, 44), 5)), [0]]
    return [[(phone, 3 * chance.randint(1, 4)) for phone in word] for word in phones]


def lattice(words: list[Word], chance: random.Random) -> bytes:
    """In version 2 of CNTK's format. Between two nodes lie the spoken word, and three others of its length."""
    times, edges, slots = [0], [], []
    for node, word in enumerate(words):
        times.append(times[-1] + sum(frames for _, frames in word))
        rivals = [
            [((phone + shift) % 43 + 1, frames) for phone, frames in word] for shift in chance.sample(range(42), 3)
        ]
        for each in word, *rivals:
            slots.append(struct.pack("<f", -chance.uniform(1, 2)))  # the language model's score
            edges.append(struct.pack("<Q", node | (node + 1) << 20 | len(slots) << 40))
            for count, (phone, frames) in enumerate(each, 1):
                slots.append(struct.pack("<I", phone | frames << 19 | (count == len(each)) << 31))
    parts = {b"NODS": [struct.pack("<H", time) for time in times], b"EDGS": edges, b"ALNS": slots}
    header = struct.pack("<4siIIffdII", b"LAT ", 2, len(times), len(edges), 14, 0, 0.01, times[-1], 0)
    return header + b"".join(tag + struct.pack("<i", len(x)) + b"".join(x) for tag, x in parts.items()) + b"END "


def make_speech(folder: Path) -> None:
    chance, names = random.Random("speech"), [f"{phone}_s{state}" for phone in PHONES for state in (2, 3, 4)]
    sounds = [[chance.gauss(0, 2) for _ in range(FRAME_SIZE)] for _ in names]
    frames, archive, script, labels, contents = [], b"", [], ["#!MLF!#"], []
    for number in range(UTTERANCES):
        words, first = utterance(chance), len(frames)
        labels.append(f'"u{number}.lab"')
        for state, count in ((3 * phone + k, n // 3) for word in words for phone, n in word for k in range(3)):
            labels.append(f"{len(frames) - first} {len(frames) - first + count} {names[state]}")
            frames += [
                struct.pack(f">{FRAME_SIZE}f", *(chance.gauss(x, 1) for x in sounds[state])) for _ in range(count)
            ]
        labels.append(".")
        script.append(f"u{number}.mfc=.../speech.htk[{first},{len(frames) - 1}]")
        contents.append(f"u{number}=an4.lats[{len(archive)}]")
        archive += lattice(words, chance)
    (folder / "speech.htk").write_bytes(struct.pack(">iiHH", len(frames), 100000, 4 * FRAME_SIZE, 9) + b"".join(frames))
    (folder / "an4.lats").write_bytes(archive)
    texts = {
        "glob_0000.scp": script,
        "glob_0000.mlf": labels,
        "state.list": names,
        "model.transprob": ["T 3  1 0 0 0  0.6 0.4 0 0  0 0.6 0.4 0  0 0 0.6 0.4"],
        "model.overalltying": [f"{phone} T {phone}_s2 {phone}_s3 {phone}_s4" for phone in PHONES],
        "an4.lats.symlist": PHONES,
        "an4.lats.toc": contents,
        "latticeIndex.txt": ["an4.lats.toc"],
    }
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


FILES: dict[str, tuple[Callable[[int, random.Random], str], int]] = {
    "spirals.train.ctf": (spiral_point, 600),
    "spirals.test.ctf": (spiral_point, 150),
    "atis.train.ctf": (query, 400),
    "atis.test.ctf": (query, 100),
    "train.ctf": (digit, 400),
    "test.ctf": (digit, 100),
}


def make(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (sample, count) in FILES.items():
        chance = random.Random(name)
        (folder / name).write_text("".join(sample(number, chance) for number in range(count)))
    make_speech(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "data"
    parser.add_argument("folder", nargs="?", type=Path, default=default, help="by default examples/data")
    make(parser.parse_args().folder)
