"""`python -m benchmarks.training`: an epoch of the slot tagger and the reading of CNTK Text Format, beside peers.

Each figure comes from a fresh process with one thread. An epoch is timed by the clock, and reading in processor time.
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

from benchmarks.options import ROOT, SETTINGS, output_option
from benchmarks.report import Record, markdown
from benchmarks.training.launch import JOBS, launch, with_threads
from brainc.formats.atomic import write_atomically

SECTIONS = ("epoch", "reading", "scaling")
# The file within the data folder, its streams' sizes, their format, and the minibatch size of the example.
FILES = {
    "ATIS, sparse": ("atis/atis.train.ctf", {"S0": 943, "S2": 129}, "sparse", 70),
    "MNIST, dense": ("mnist/train.ctf", {"features": 784, "labels": 10}, "dense", 32),
}
WINDOW = "chunkSizeInBytes = 500000; randomizationWindow = 4"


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

    def _read(self, python: Sequence[str], name: str, copies: int, keys: str = "") -> Record:
        file, streams, format, size = FILES[name]
        path = self._scratch / f"{format}{copies}.ctf"
        with open(path, "wb") as target:
            for _ in range(copies):
                with open(self._data / file, "rb") as source:
                    shutil.copyfileobj(source, target)
        job = {"path": str(path), "streams": streams, "format": format, "size": size, "keys": keys}
        runs = (_measure(python, kind="reading", **job) for _ in range(self._repeats))
        return min(runs, key=lambda run: run["seconds"]) | {"MB": path.stat().st_size / 1e6}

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


@click.command(context_settings=SETTINGS)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder with atis/atis.train.ctf and mnist/train.ctf.  [default: a little made-up data]",
)
@click.option("--cntk", type=click.Path(exists=True, dir_okay=False), help="A Python that has CNTK 2.7.")
@click.option("--section", "sections", multiple=True, type=click.Choice(SECTIONS), help="[default: all]")
@click.option(
    "--repeats", type=click.IntRange(1), default=3, show_default=True, help="Of each reading; the best counts."
)
@output_option
def main(data: Path | None, cntk: str | None, sections: Sequence[str], repeats: int, output: Path) -> None:
    """Time an epoch of examples/tagger.cntk, and the text reader."""
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in () if data else ("atis", "mnist"):
            subprocess.run([sys.executable, ROOT / "examples" / "make_data.py", scratch / name], check=True)
        if data and (missing := [file for file, *_ in FILES.values() if not (data / file).is_file()]):
            raise click.UsageError(f"{data} has no {missing[0]}")
        tables = _Tables(data or scratch, scratch, cntk and os.path.abspath(cntk), repeats)
        text = f"Data: {data or 'made up, and too little to tell much'}\n"
        click.echo(text)
        for section in sections or SECTIONS:
            click.echo(table := f"{getattr(tables, section)()}\n")
            text += f"\n{table}"
            write_atomically(output / "training.md", text.encode())


if __name__ == "__main__":
    main()
