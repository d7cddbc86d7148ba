"""`python -m benchmarks.training`: the slot tagger, large vocabularies and the readers, beside peers.

Each figure comes from a fresh process with one thread. The tagger is timed by the clock, the rest in processor time.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from benchmarks.options import ROOT, SETTINGS, output_option
from benchmarks.report import Record, markdown
from benchmarks.training import speech, workers
from benchmarks.training.launch import JOBS, launch, with_threads
from brainc.formats.atomic import write_atomically

SECTIONS = ("epoch", "vocabulary", "reading", "scaling", "workers", "speech")
# The file within the data folder, its streams' sizes, their format, and the minibatch size of the example.
FILES = {
    "ATIS, sparse": ("atis/atis.train.ctf", {"S0": 943, "S2": 129}, "sparse", 70),
    "MNIST, dense": ("mnist/train.ctf", {"features": 784, "labels": 10}, "dense", 32),
}
WINDOW = "chunkSizeInBytes = 500000; randomizationWindow = 4"
VOCABULARIES, STEPS = (10_000, 1_000_000), 1000  # the words, and the steps of an epoch


def write_words(path: Path, words: int, samples: int) -> None:
    """All words are equally likely, so that caches help a large table as little as they can."""
    drawn = np.random.default_rng(0).integers(words, size=samples)
    path.write_text("".join(f"|word {word}:1 |label {word % 5}:1\n" for word in drawn.tolist()))


def _measure(python: Sequence[str], **job: Any) -> Record:
    return launch(python, with_threads(1), **job)


class _Tables:
    """Each public method is a section, and gives its table."""

    def __init__(self, data: Path, scratch: Path, cntk: str | None, repeats: int) -> None:
        self._data, self._scratch, self._repeats = data, scratch, repeats
        self._ours = JOBS
        self._cntk = [cntk, str(ROOT / "benchmarks" / "training" / "cntk_jobs.py")] if cntk else []

    def epoch(self) -> str:
        job = {"folder": str(self._data / "atis"), "scratch": str(self._scratch)}
        found = {"brainc": _measure(self._ours, kind="epoch", **job)}
        for form in ("packed", "padded"):
            found[f"torch.nn.LSTM, {form}"] = _measure(self._ours, kind="torch_epoch", padded=form == "padded", **job)
        if self._cntk:
            found["CNTK 2.7"] = _measure(self._cntk, kind="epoch", **job)
        ours = found["brainc"]["seconds"]
        rows = (
            [name, x["device"], x["samples"], f"{x['loss']:.3f}", f"{x['seconds']:.2f}", f"{x['seconds'] / ours:.2f}"]
            for name, x in found.items()
        )
        return markdown(["an epoch of the tagger", "on", "words", "loss", "seconds", "/ brainc"], rows)

    def vocabulary(self) -> str:
        sides = {"brainc": self._ours} | ({"CNTK 2.7": self._cntk} if self._cntk else {})
        runs: dict[tuple[str, int], list[Record]] = {(side, words): [] for side in sides for words in VOCABULARIES}
        for words in VOCABULARIES:
            write_words(self._scratch / f"{words}.ctf", words, 2 * STEPS * 64)
        for side, words in list(runs) * self._repeats:
            job = {"path": str(self._scratch / f"{words}.ctf"), "words": words, "steps": STEPS}
            with TemporaryDirectory(dir=self._scratch) as models:
                runs[side, words].append(_measure(sides[side], kind="vocabulary", scratch=models, **job))
        best = {case: min(run["seconds"] for run in found) for case, found in runs.items()}
        rows = []
        for (side, words), found in runs.items():
            seconds, memory = best[side, words], max(run["memory"] for run in found)
            ratios = (f"{seconds / best[other]:.2f}" for other in ((side, VOCABULARIES[0]), ("brainc", words)))
            loss = f"{found[0]['loss']:.3f}"
            rows.append([side, f"{words:,}", loss, f"{seconds * 1e3:.3f}", *ratios, f"{memory / 1e6:.0f}"])
        titles = ["a step on an embedding", "words", "loss", "ms", "/ fewest words", "/ brainc", "MB of memory"]
        return markdown(titles, rows)

    def _file(self, name: str, copies: int) -> dict[str, Any]:
        """Makes it, and gives what a job needs to read it."""
        file, streams, format, size = FILES[name]
        path = self._scratch / f"{format}{copies}.ctf"
        with open(path, "wb") as target:
            for _ in range(copies):
                with open(self._data / file, "rb") as source:
                    shutil.copyfileobj(source, target)
        return {"path": str(path), "streams": streams, "format": format, "size": size}

    def _read(self, python: Sequence[str], name: str, copies: int, keys: str = "") -> Record:
        job = self._file(name, copies) | {"keys": keys}
        runs = (_measure(python, kind="reading", **job) for _ in range(self._repeats))
        return min(runs, key=lambda run: run["seconds"]) | {"MB": os.path.getsize(job["path"]) / 1e6}

    def reading(self) -> str:
        def rows() -> Iterator[list[object]]:
            for name, copies in ((name, copies) for name in FILES for copies in (1, 10)):
                ours = self._read(self._ours, name, copies)
                row = [name, f"{ours['MB']:.1f}", ours["samples"], f"{ours['seconds']:.2f}", "", ""]
                if self._cntk:
                    theirs = self._read(self._cntk, name, copies)
                    if theirs["samples"] != ours["samples"]:
                        raise click.ClickException(f"CNTK read {theirs['samples']} samples, not {ours['samples']}")
                    row[-2:] = f"{theirs['seconds']:.2f}", f"{ours['seconds'] / theirs['seconds']:.2f}"
                yield row

        return markdown(["a shuffled pass", "MB", "samples", "brainc, seconds", "CNTK 2.7", "brainc / CNTK"], rows())

    def scaling(self) -> str:
        rows = []
        for name in FILES:
            small, large = (self._read(self._ours, name, copies, WINDOW) for copies in (1, 10))
            seconds = f"{small['seconds']:.2f}", f"{large['seconds']:.2f}", f"{large['seconds'] / small['seconds']:.1f}"
            rows.append([name, *seconds, f"{small['memory'] / 1e6:.0f}", f"{large['memory'] / 1e6:.0f}"])
        return markdown(
            ["a window of 2 MB", "seconds", "10 x the data", "ratio", "MB of memory", "10 x the data"], rows
        )

    def workers(self) -> str:
        return workers.table({name: self._file(name, 10) for name in FILES}, self._repeats)

    def speech(self) -> str:
        an4 = self._data / "an4"
        made_up = "" if an4.is_dir() else "Speech: made up\n\n"
        data = speech.make_up(self._scratch / "an4") if made_up else an4
        return made_up + speech.tables(data, self._scratch, self._cntk, self._repeats)


@click.command(context_settings=SETTINGS)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder with atis/atis.train.ctf, mnist/train.ctf and an4/.  [default: a little made-up data]",
)
@click.option("--cntk", type=click.Path(exists=True, dir_okay=False), help="A Python that has CNTK 2.7.")
@click.option("--section", "sections", multiple=True, type=click.Choice(SECTIONS), help="[default: all]")
@click.option(
    "--repeats", type=click.IntRange(1), default=3, show_default=True, help="Of all but the tagger; the best counts."
)
@output_option
def main(data: Path | None, cntk: str | None, sections: Sequence[str], repeats: int, output: Path) -> None:
    """Time an epoch of examples/tagger.cntk, a step with a large vocabulary, and the readers."""
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        reads_data = not sections or bool(set(sections) - {"vocabulary", "speech"})  # those make what they lack
        for name in ("atis", "mnist") if reads_data and not data else ():
            subprocess.run([sys.executable, ROOT / "examples" / "make_data.py", scratch / name], check=True)
        if data and reads_data and (missing := [file for file, *_ in FILES.values() if not (data / file).is_file()]):
            raise click.UsageError(f"{data} has no {missing[0]}")
        tables = _Tables(data or scratch, scratch, cntk and os.path.abspath(cntk), repeats)
        text = f"Data: {data or 'made up, and too little to tell much'}\n" if reads_data else ""
        click.echo(text)
        for section in sections or SECTIONS:
            click.echo(table := f"{getattr(tables, section)()}\n")
            text += f"\n{table}"
            write_atomically(output / "training.md", text.encode())


if __name__ == "__main__":
    main()
