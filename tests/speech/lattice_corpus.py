"""Made-up utterances with lattices, as files; and their criteria, by going through every path."""

import math
import struct
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

STATES = 8
# Rows are the entry and the states, and columns the states and the exit.
TRANSITIONS = {
    "forward": [[1, 0, 0, 0], [0.6, 0.4, 0, 0], [0, 0.3, 0.7, 0], [0, 0, 0.8, 0.2]],
    "free": [[0.5, 0.2, 0.3, 0], [0.3, 0.3, 0.2, 0.2], [0.1, 0.4, 0.4, 0.1], [0.25, 0.15, 0.3, 0.3]],
    "pair": [[0.9, 0.1, 0], [0.5, 0.4, 0.1], [0.2, 0.5, 0.3]],
    "skippable": [[0.4, 0.6], [0.7, 0.3]],
}
UNITS = {  # in the order of the symbol list
    "a": ("forward", [0, 1, 2]),
    "sil": ("free", [3, 4, 5]),
    "b": ("pair", [6, 1]),
    "c": ("free", [7, 0, 6]),
    "sp": ("skippable", [4]),
}
SYMBOLS = list(UNITS)
DEFAULTS = {"seqGammarAMF": 14, "seqGammarLMF": 14, "seqGammarWordPen": 0, "seqGammarBMMIFactor": 0}
DEFAULTS |= {"seqGammarUsesMBR": False, "hSmoothingWeight": 0.95, "frameDropThresh": 1e-10}


@dataclass
class Utterance:
    times: list
    edges: list  # (source, target, language score, [(unit, frames), ...])
    reference: np.ndarray
    features: np.ndarray


def _word(rng, frames):
    """Some cannot be spoken: `a` needs three frames."""
    if rng.random() < 0.2:
        return [("sil", frames)]
    pause = int(rng.integers(min(frames, 3)))
    cut = int(rng.integers(frames - pause))
    units = [(str(rng.choice(SYMBOLS[:4])), count) for count in (cut, frames - pause - cut) if count]
    return units + [("sp", pause)] * bool(pause or rng.random() < 0.5)


def utterance(seed, steps=3, width=2, rivals=2, longest=3):
    """At each time between the first and the last there are `width` nodes. Some have no way in, or none out."""
    rng = np.random.default_rng(seed)
    marks = np.cumsum([0, *rng.integers(1, longest + 1, steps)]).tolist()
    times = [0, *np.repeat(marks[1:-1], width).tolist(), marks[-1]]
    spine = [times.index(mark) for mark in marks]
    edges = [(s, t, -1.0, [("c", times[t] - times[s])]) for s, t in pairwise(spine)]
    for target, _ in product(range(1, len(times)), range(rivals)):
        place = marks.index(times[target])
        source = int(rng.choice([s for s, time in enumerate(times) if time in marks[max(place - 2, 0) : place]]))
        score = -250.0 if rng.random() < 0.1 else float(np.float32(-3 * rng.random()))
        edges.append((source, target, score, _word(rng, times[target] - times[source])))
    if seed % 2:  # a last edge with no frames
        times.append(times[-1])
        edges.append((len(times) - 2, len(times) - 1, -0.5, []))
    edges.sort(key=lambda edge: edge[1::-1])
    features = rng.normal(size=(times[-1], STATES)).astype(np.float32)
    return Utterance(times, edges, rng.integers(STATES, size=times[-1]), 2 * features)


def encoded(spoken, version=2, *, acoustic=False):
    """Version 2 leaves a last `sp` implied, and lets equal edges share a record."""
    slots, records, edges = [], {}, []
    for source, target, score, units in spoken.edges:
        implied = version == 2 and len(units) > 1 and units[-1][0] == "sp"
        tokens = [SYMBOLS.index(unit) | frames << 19 for unit, frames in units[: len(units) - implied]]
        if version == 1:
            edges.append(struct.pack("<Qff", source | target << 20 | len(slots) << 40, -7.0, score))
            slots += tokens
            continue
        if (key := (score, *tokens)) not in records:
            slots += np.float32([-7.0] * acoustic + [score]).view(np.uint32).tolist()
            records[key] = len(slots)
            slots += tokens[:-1] + [token | 1 << 31 for token in tokens[-1:]]
        edges.append(struct.pack("<Q", source | target << 20 | implied << 39 | records[key] << 40))
    parts = [struct.pack("<H", time) for time in spoken.times], edges, [struct.pack("<I", slot) for slot in slots]
    markers = (b"NODE", b"EDGE", b"ALIG") if version == 1 else (b"NODS", b"EDGS", b"ALNS")
    sizes = len(spoken.times), len(edges), 1, 0, 0.01, spoken.times[-1], SYMBOLS.index("sp") | acoustic << 31
    body = b"".join(x + struct.pack("<i", len(part)) + b"".join(part) for x, part in zip(markers, parts, strict=True))
    return struct.pack("<4siIIffdII", b"LAT ", version, *sizes) + body + b"END "


def write_corpus(folder, utterances, lattices=None):
    """The keys are `u0`, `u1` and so on."""
    lattices = lattices or [encoded(x, 1 + (n % 3 > 0), acoustic=n % 3 == 2) for n, x in enumerate(utterances)]
    frames, starts = np.concatenate([x.features for x in utterances]), np.cumsum([0, *map(len, lattices)])
    bounds = np.cumsum([0, *(len(x.reference) for x in utterances)])
    header = struct.pack(">iiHH", len(frames), 100000, 4 * STATES, 9)
    (folder / "features.htk").write_bytes(header + frames.astype(">f4").tobytes())
    (folder / "den.lats").write_bytes(b"".join(lattices))
    labels = (
        [f'"u{n}.lab"', *(f"{t} {t + 1} s{state}" for t, state in enumerate(x.reference)), "."]
        for n, x in enumerate(utterances)
    )
    texts = {
        "features.scp": [f"u{n}=features.htk[{a},{b - 1}]" for n, (a, b) in enumerate(pairwise(bounds))],
        "labels.mlf": ["#!MLF!#", *(line for lines in labels for line in lines)],
        "states.list": [f"s{state}" for state in range(STATES)],
        "model.transprob": [f"{n} {len(x) - 1} {' '.join(map(str, np.ravel(x)))}" for n, x in TRANSITIONS.items()],
        "model.tying": [f"{u} {n} {' '.join(f's{s}' for s in states)}" for u, (n, states) in UNITS.items()],
        "den.lats.symlist": SYMBOLS,
        "den.lats.toc": [f"u{n}={'' if n else 'den.lats'}[{start}]" for n, start in enumerate(starts[:-1])],
        "index.txt": ["den.lats.toc"],
    }
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


def _best_states(unit, likelihoods):
    """The score and states of the best of all ways through a unit's HMM."""
    name, states = UNITS[unit]
    best = -math.inf, [states[0]] * len(likelihoods)
    for way in product(range(len(states)), repeat=len(likelihoods)):
        moves = zip([0, *(slot + 1 for slot in way)], [*way, len(states)], strict=True)
        if chance := math.prod(TRANSITIONS[name][row][column] for row, column in moves):
            path = [states[slot] for slot in way]
            best = max(best, (math.log(chance) + likelihoods[range(len(way)), path].sum(), path))
    return best


def _paths(spoken, likelihoods, options):
    """Each one's log weight, its correct frames, and its state in each frame."""
    ways = {node: [] for node in range(len(spoken.times))} | {0: [(0.0, 0, [])]}
    for source, target, score, units in spoken.edges:
        acoustic, states = 0.0, []
        for unit, frames in units:
            own, path = _best_states(unit, likelihoods[spoken.times[source] + len(states) :][:frames])
            acoustic, states = acoustic + own, states + path
        is_silence = [unit for unit, _ in units] == ["sil"]
        correct = 0 if is_silence else (spoken.reference[spoken.times[source] : spoken.times[target]] == states).sum()
        language = options["seqGammarLMF"] * (score if score >= -200 else 0) + options["seqGammarWordPen"]
        weight = (language + acoustic) / options["seqGammarAMF"] - options["seqGammarBMMIFactor"] * correct
        ways[target] += [(w + weight, c + correct, s + states) for w, c, s in ways[source]]
    return map(np.array, zip(*ways[len(spoken.times) - 1], strict=True))


def criterion(spoken, scores, likelihoods, **given):
    """The value, and the gradient of the scores."""
    options = DEFAULTS | given
    weights, correct, states = _paths(spoken, likelihoods, options)
    log_total, labels = np.logaddexp.reduce(weights), np.eye(STATES)[spoken.reference]
    chances, occupied = np.exp(weights - log_total), np.eye(STATES)[states]
    numerator = (likelihoods * labels).sum() / options["seqGammarAMF"]
    if options["seqGammarUsesMBR"]:
        expected = chances @ correct
        value, slope, kept = numerator - expected, -np.tensordot(chances * (correct - expected), occupied, 1), 1
    else:
        posteriors = np.tensordot(chances, occupied, 1)
        value, slope = numerator - log_total, posteriors - labels
        kept = (posteriors * labels).sum(1, keepdims=True) >= options["frameDropThresh"]
    softmax, weight = np.exp(scores) / np.exp(scores).sum(1, keepdims=True), options["hSmoothingWeight"]
    return value, kept * ((1 - weight) * (softmax - labels) + weight * slope)
