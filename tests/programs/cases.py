"""A case is a network, the data to run it on, and a way to run it. Its text form is a `.bs` file."""

import json
import zlib
from dataclasses import asdict, dataclass, field

import numpy as np
from hypothesis import strategies as st
from programs import across_samples, images, older, pairs, states, within_samples
from programs.builder import Builder

from brainc.dsl.reader import parse_network
from brainc.lowering.lower import INPUTS, STATISTICS

LENGTHS = (2, 0, 0, 1, 1, 3, 5)
LONG_LENGTHS = (9, 33, 65, 129)
MOST_ELEMENTS = 150_000  # of the largest value in a minibatch
SPECIAL = (0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-40, -1e-40, 800.0, -800.0)


@dataclass(frozen=True)
class Case:
    text: str
    outputs: list
    lengths: list
    values: str = "normal"  # or "ties", which are few distinct numbers, or "special"
    seed: int = 0
    precision: str = "double"
    launches: str = "interpreter"  # or "gpu", for its small blocks and cooperating programs; or "graphs", replayed too
    route: str = "module"  # or "training", or "command", which schedules one joint graph and splits the data
    deterministic: bool = False
    loop_strategy: str | None = None
    one_hot: bool = False  # sparse inputs have one entry a sample, and a module is given only its index
    vector_bytes: int | None = None  # that native code is scheduled for, if not this processor's
    threads: int = 1  # with more, native code shares out even the least work
    shapes: dict = field(default_factory=dict, compare=False)  # what each node's should be

    def __repr__(self):
        settings = {name: value for name, value in asdict(self).items() if name not in ("text", "shapes")}
        return f"# {json.dumps(settings)}\n{self.text}"

    @classmethod
    def read(cls, path):
        settings, text = path.read_text().split("\n", 1)
        return cls(text, **json.loads(settings.removeprefix("#")))

    def arrays(self, network=None):
        """The inputs and the parameters, as in `.npz` files. Each leaf's values follow from its name alone."""
        inputs, parameters = {}, {}
        for node in (network or parse_network(self.text)).nodes:
            random, shape = np.random.default_rng([self.seed, zlib.crc32(node.name.encode())]), node.type.shape[::-1]
            if node.op.name in INPUTS:
                lengths = np.array(self.lengths if node.type.axis.name == "*" else self.lengths[::-1], np.int64)
                inputs[f"{node.name}.lengths"] = lengths
                if node.type.sparse:
                    inputs |= _sparse(random, node, lengths.sum(), self.one_hot)
                else:
                    inputs[node.name] = self._numbers(random, node.name, (lengths.sum(), *shape))
            elif node.op.name in STATISTICS or _is_drawn(node):
                parameters[node.name] = self._numbers(random, node.name, shape) / 2 ** int(np.log2(shape[0]) // 2)
        return inputs, parameters

    def _numbers(self, random, name, shape):
        values = random.standard_normal(shape)
        if name.startswith("positive"):
            return 0.5 + abs(values)
        if name.startswith("noise") or self.values == "normal":
            return values
        if self.values == "ties":
            return np.round(values * 1.5) / 2
        if name.startswith("x") and values.size:  # only a few, or every result would be NaN
            values.flat[random.integers(values.size, size=3)] = random.choice(SPECIAL, 3)
        return values


def _is_drawn(node):
    """Whether it is a parameter that learns, or one whose text gives it no values."""
    return node.attrs.get("learningRateMultiplier") or node.attrs.get("init") == "uniform"


def _sparse(random, node, rows, one_hot):
    counts = np.minimum(random.choice((1,) if one_hot else (0, 1, 1, 1, 3), rows), node.type.size)
    indices = [i for count in counts for i in sorted(random.choice(node.type.size, count, replace=False))]
    return {
        f"{node.name}.indptr": np.concatenate([[0], np.cumsum(counts)]).astype(np.int64),
        f"{node.name}.indices": np.array(indices, np.int64),
        f"{node.name}.values": random.choice((1.0,) if one_hot else (1.0, 1.0, 0.5, 2.0, -1.0), len(indices)),
    }


def _grow(b, move):
    need_an_axis = (*across_samples.MOVES, *pairs.MOVES, *states.MOVES, *older.ACROSS_SAMPLES)
    b.attempt(move, b.pick(lambda x: x.axis or move not in need_an_axis))


def _lengths(b):
    largest = max(x.size for x in b.types.values() if x.axis)
    options = LENGTHS if b.steps_through_time else LENGTHS + LONG_LENGTHS
    options += (17,) if b.has_matrix_state else ()  # past a checkpoint
    options = [n for n in options if n * largest <= MOST_ELEMENTS or n < 2]
    options = [n for n in options if not b.has_pairs or n * n * largest <= 4 * MOST_ELEMENTS or n < 6]
    return [b.choose(*options) for _ in range(b.choose(3, 3, 3, 1, 1, 2, 2, 2, 4, 4, 5, 0))]


MOVES = (*within_samples.MOVES, *across_samples.MOVES, *pairs.MOVES, *states.MOVES, *images.MOVES, *older.MOVES)


def cases():
    return st.randoms().map(made_with)


def made_with(random):
    b = Builder(random)
    ends = {}
    for move in [b.choose(*MOVES) for _ in range(b.between(3, b.choose(7, 7, 7, 7, 18)))]:
        _grow(b, move)
        if b.one_in(4):
            ends[b.known[-1].name] = None
    ends |= {b.known[-1].name: None, b.pick(lambda x: x.axis).name: None}
    lengths = _lengths(b)
    largest = max(x.size * (sum(lengths) if x.axis else 1) for x in b.types.values())
    return Case(
        b.text,
        list(ends),
        lengths,
        values=b.choose("normal", "normal", "ties", "special"),
        seed=b.between(0, 999),
        precision=b.precision,
        launches=b.choose("interpreter", "interpreter", "gpu", "graphs") if largest < 20_000 else "interpreter",
        route=b.choose("module", "training", "command") if sum(lengths) else "training",
        deterministic=b.one_in(5),
        loop_strategy=b.choose(None, None, "steps" if b.has_pairs else "tiled", "steps")
        if b.steps_through_time
        else None,
        one_hot=b.one_in(2),
        vector_bytes=b.choose(None, None, 16, 64),
        threads=b.choose(1, 2, 3),
        shapes={name: x.shape for name, x in b.types.items() if name in b.lines},
    )
