"""The HMMs of a lattice's units: transition matrices, the tying of units to those and to states, and symbols."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error, suggest
from brainc.formats.files import counted
from brainc.formats.lattices.lines import Line, read_lines
from brainc.formats.speech.alignments import read_states
from brainc.formats.text import quote
from brainc.lowering.ir.lattice_words import SLOTS

IMPOSSIBLE = 1e-10  # a probability up to this
# Whether an HMM of three states can take n frames repeats with a period that divides 6, well before 12 frames.
_PERIOD, _PERIODIC_FROM = 6, 12


class _Matrix(NamedTuple):
    number: int
    states: int
    logarithms: np.ndarray


@dataclass(frozen=True)
class Hmms:
    """Units are numbered, and those with equal definitions are one."""

    path: str  # of the tying
    numbers: Mapping[str, int]
    matrices: np.ndarray  # for each unit, the number of its transitions
    states: np.ndarray  # for each unit and slot, an output of the network
    transitions: np.ndarray  # logarithms: from the entry and each slot, to each slot and the exit

    @property
    def silence(self) -> int:
        return self.numbers.get("sil", -1)

    def can_last(self, units: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Whether each unit's HMM has a path of so many frames."""
        alike = np.minimum(frames, _PERIODIC_FROM + frames % _PERIOD)
        return self._durations[self.matrices[units], alike]

    @cached_property
    def _durations(self) -> np.ndarray:
        allowed = self.transitions > -math.inf
        reached, found = allowed[:, 0], []
        for _ in range(_PERIODIC_FROM + _PERIOD):
            found.append(reached[:, SLOTS])
            reached = (reached[:, None, :SLOTS] @ allowed[:, 1:])[:, 0]
        return np.stack(found, 1)


def read_hmms(tying: str, transitions: str, state_list: str, outputs: int) -> Hmms:
    """The network has so many `outputs`, of which the first are the listed states."""
    matrices, states = _read_transitions(transitions), read_states(state_list, outputs).numbers
    definitions: dict[tuple[int, ...], int] = {}
    numbers: dict[str, int] = {}
    for line in read_lines(tying):
        if len(line.words) < 3:
            raise line.error("a unit needs a name, transitions and states", help="write `unit transitions state ...`")
        name, matrix_name, *state_names = line.words
        if name in numbers:
            raise line.error(f"the unit {quote(name)} is defined twice", 0, "remove one of the lines")
        if (matrix := matrices.get(matrix_name)) is None:
            raise line.error(
                f"{transitions} has no transitions {quote(matrix_name)}", 1, suggest(matrix_name, matrices)
            )
        if len(state_names) != matrix.states:
            found = f"{quote(name)} has {counted(len(state_names), 'state')}"
            raise line.error(f"{found}, and its transitions {quote(matrix_name)} are for {matrix.states}", 1)
        for place, state in enumerate(state_names, 2):
            if state not in states:
                raise line.error(f"{state_list} has no state {quote(state)}", place, suggest(state, states))
        slots = [states[state] for state in state_names]
        slots += slots[:1] * (SLOTS - len(slots))
        numbers[name] = definitions.setdefault((matrix.number, *slots), len(definitions))
    if not numbers:
        raise error(f"{tying} defines no unit", Span(tying), help="write a line `unit transitions state ...` for each")
    table = np.array(list(definitions))
    return Hmms(tying, numbers, table[:, 0], table[:, 1:], np.stack([x.logarithms for x in matrices.values()]))


def _read_transitions(path: str) -> dict[str, _Matrix]:
    matrices: dict[str, _Matrix] = {}
    form = "write `name n`, and then the (n + 1) x (n + 1) probabilities from the entry and each state"
    for line in read_lines(path):
        name, count, *numbers = line.words if len(line.words) > 1 else (*line.words, "")
        if name in matrices:
            raise line.error(f"the transitions {quote(name)} are defined twice", 0, "remove one of the lines")
        if count not in map(str, range(1, SLOTS + 1)):
            raise line.error(f"{quote(name)} needs a number of states from 1 to {SLOTS}", min(len(count), 1), form)
        if len(numbers) != (side := int(count) + 1) ** 2:
            raise line.error(f"{quote(name)} has {len(numbers)} probabilities, and needs {side**2}", help=form)
        given = np.array([_log_probability(line, place) for place in range(2, len(line.words))]).reshape(side, side)
        logarithms = np.full((SLOTS + 1, SLOTS + 1), -math.inf)
        logarithms[:side, : side - 1], logarithms[:side, SLOTS] = given[:, :-1], given[:, -1]
        matrices[name] = _Matrix(len(matrices), side - 1, logarithms)
    return matrices


def _log_probability(line: Line, place: int) -> float:
    try:
        probability = float(line.words[place])
    except ValueError:
        probability = math.nan
    if not 0 <= probability < math.inf:
        raise line.error(f"{quote(line.words[place])} is no probability", place, "write plain ones, not logarithms")
    return math.log(probability) if probability > IMPOSSIBLE else -math.inf


def read_symbols(path: str, hmms: Hmms) -> np.ndarray:
    """The unit that each number in a lattice stands for. As in CNTK, the number after the last is `sp`."""
    units, has_pairs = [], False
    for line in read_lines(path):
        for place, name in enumerate(line.words[:2]):
            if name not in hmms.numbers:
                raise line.error(f"{hmms.path} has no unit {quote(name)}", place, suggest(name, hmms.numbers))
        first, *others = line.words
        if len(others) > 1 or (has_pairs and not others):
            raise line.error("this line is out of place", help="write a unit a line, and then any pairs of equal units")
        if others and hmms.numbers[first] != hmms.numbers[others[0]]:
            raise line.error(f"{quote(first)} and {quote(others[0])} are different units in {hmms.path}", 1)
        if not (has_pairs := bool(others)):
            units.append(hmms.numbers[first])
    if not units:
        raise error(f"{path} lists no units", Span(path), help="write the name of each on a line")
    return np.array(units + [hmms.numbers[name] for name in ("sp",) if name in hmms.numbers], np.int64)
