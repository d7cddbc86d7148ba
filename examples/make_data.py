"""Makes up small data for the configs beside it: spirals, travel queries and digits."""

import argparse
import math
import random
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "data"
    parser.add_argument("folder", nargs="?", type=Path, default=default, help="by default examples/data")
    make(parser.parse_args().folder)
