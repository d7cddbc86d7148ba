"""What training tells a person: CNTK's log lines, warnings and the progress bar."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress

from brainc.dsl.diagnostics.errors import Diagnostic, Span
from brainc.dsl.diagnostics.render import printable, render
from brainc.runtime.notices import counting, with_count
from brainc.training.workers import ALONE, Workers


class Score(NamedTuple):
    """A node's sum over some samples."""

    total: float = 0.0
    samples: int = 0

    @property
    def average(self) -> float:
        return self.total / self.samples if self.samples else 0.0

    def since(self, earlier: Score) -> Score:
        return Score(self.total - earlier.total, self.samples - earlier.samples)


Scores = Mapping[str, Score]


def number(value: float, digits: int) -> str:
    """With that many decimals, and with an exponent where `%g` would have one."""
    form = "e" if "e" in f"{value:.{digits}g}" else "f"
    return f"{value:.{digits}{form}}"


def show_score(name: str, score: Score, perplexity: bool = False) -> str:
    """As in CNTK, a name that looks like a plural is taken for a count of errors."""
    average = number(100 * score.average, 3) + "%" if name.endswith("s") else number(score.average, 8)
    text = f"{name} = {average} * {score.samples}"
    if perplexity:
        text += f"; perplexity = {math.inf if score.average > 709 else math.exp(score.average):.8f}"
    return text


def show_scores(scores: Scores) -> str:
    return "; ".join(show_score(name, score) for name, score in scores.items())


class Log:
    """Writes to standard error, and gives each warning once."""

    def __init__(self, *, timestamps: bool = False, tracing: bool = False, silent: bool = False) -> None:
        self.timestamps, self.tracing, self._silent = timestamps, tracing, silent
        self._warned: set[Diagnostic] = set()

    def line(self, text: str) -> None:
        if not self._silent:
            stamp = time.strftime("%m/%d/%Y %H:%M:%S: ") if self.timestamps else ""
            print(stamp + printable(text), file=sys.stderr, flush=True)

    def report(self, diagnostic: Diagnostic) -> None:
        if not self._silent and diagnostic not in self._warned:
            self._warned.add(diagnostic)
            print(render(diagnostic), file=sys.stderr, flush=True)

    def warn(self, message: str, span: Span | None = None, *, help: str = "") -> None:
        self.report(Diagnostic(message, span, help=help, severity="warning"))

    @contextmanager
    def counted(self, when: str, workers: Workers = ALONE) -> Iterator[None]:
        """Afterwards gives each warning that counts sequences, with the count of all the workers."""
        with counting() as counts:
            yield
        for notice, count in sum(workers.gather(counts), Counter[Diagnostic]()).items():
            self.report(with_count(notice, count, when))

    def trace(self, done: float, loss: float) -> None:
        """The lines that job schedulers read."""
        if self.tracing and not self._silent:
            print(f"PROGRESS: {100 * done:.2f}%\nEVALERR: {loss:.7f}%", flush=True)

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[float], None]]:
        """Gives a function that takes the share that is done."""
        console = Console(stderr=True, soft_wrap=True)
        if self._silent or not console.is_terminal:
            yield lambda done: None
            return
        with Progress(console=console, transient=True, redirect_stdout=False) as progress:
            task = progress.add_task(printable(title).replace("[", r"\["), total=1)
            yield lambda done: progress.update(task, completed=done)
