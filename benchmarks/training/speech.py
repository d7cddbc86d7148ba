"""A shuffled pass over frames with their context and labels, beside CNTK's, and its memory on ten times the data.

The time is that of all threads, from the opening of the files to the last minibatch.
"""

from __future__ import annotations

import json
import re
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

from benchmarks.report import Record, markdown
from benchmarks.training.launch import launch, with_threads
from brainc.formats.speech import htk

SCRIPT, LABELS, STATES, ARCHIVE = "glob_0000.scp", "glob_0000.mlf", "state.list", "Features/000000000.chunk"  # of AN4
DIM, CLASSES, SIDE = 33, 132, 5
WINDOW = 200_000  # frames, in the measurement of memory
_OURS = (sys.executable, "-m", "benchmarks.training.speech")


def make_up(folder: Path, utterances: int = 900, frames: int = 270) -> Path:
    """Random data under AN4's names, with a state for every three frames."""
    (folder / ARCHIVE).parent.mkdir(parents=True)
    (folder / ARCHIVE).write_bytes(htk.encoded(np.random.default_rng(0).normal(size=(utterances * frames, DIM))))
    ranges = (f"u{u}.mfc={ARCHIVE}[{u * frames},{(u + 1) * frames - 1}]\n" for u in range(utterances))
    (folder / SCRIPT).write_text("".join(ranges))
    segments = "".join(f"{t}00000 {min(t + 3, frames)}00000 s{t % CLASSES}\n" for t in range(0, frames, 3))
    (folder / LABELS).write_text("#!MLF!#\n" + "".join(f'"u{u}.lab"\n{segments}.\n' for u in range(utterances)))
    (folder / STATES).write_text("".join(f"s{state}\n" for state in range(CLASSES)))
    return folder


def copied(data: Path, folder: Path, copies: int) -> Record:
    """Each copy has an archive and keys of its own. Gives what a job needs to read them."""
    folder.mkdir()
    script, labels = (data / SCRIPT).read_text(), (data / LABELS).read_text().partition("\n")[2]
    with open(folder / SCRIPT, "w") as lines, open(folder / LABELS, "w") as entries:
        entries.write("#!MLF!#\n")
        for copy in range(copies):
            archive = shutil.copyfile(data / ARCHIVE, folder / f"{copy}.htk")
            lines.writelines(f"{copy}/{line}\n" for line in script.replace(ARCHIVE, str(archive)).splitlines())
            entries.write(re.sub(r'^"', f'"{copy}/', labels, flags=re.MULTILINE))
    files = {"script": folder / SCRIPT, "labels": folder / LABELS, "states": data / STATES}
    return {name: str(path) for name, path in files.items()} | {"dim": DIM, "classes": CLASSES, "side": SIDE}


def frames(script: str, labels: str, states: str, dim: int, classes: int, side: int, size: int, window: int) -> Record:
    """The memory is what the process's peak grows by, on Linux."""
    from benchmarks.cpu.memory import IS_MEASURABLE, memory_bytes
    from benchmarks.training.jobs import reader_of
    from brainc.formats.data import StreamSpec

    keys = f"""frameMode = true; randomizationWindow = {window}; deserializers = (
        {{ type = HTKFeatureDeserializer; input = {{
            x = {{ scpFile = "{script}"; dim = {dim}; contextWindow = {side}:{side} }} }} }} :
        {{ type = HTKMLFDeserializer; input = {{
            y = {{ mlfFile = "{labels}"; labelMappingFile = "{states}"; dim = {classes} }} }} }})"""
    wanted = [StreamSpec("x", (dim * (2 * side + 1),)), StreamSpec("y", (classes,))]
    start, before = time.process_time(), memory_bytes("VmRSS") if IS_MEASURABLE else 0
    samples = sum(len(batch.minibatch.ids) for batch in reader_of(keys, wanted).minibatches(size))
    memory = memory_bytes("VmHWM") - before if IS_MEASURABLE else 0
    return {"seconds": time.process_time() - start, "samples": samples, "memory": memory}


def tables(data: Path, scratch: Path, cntk: Sequence[str], repeats: int) -> str:
    """`data` has AN4's files. `cntk` starts CNTK's jobs, or is empty."""
    jobs = [copied(data, scratch / f"speech{copies}", copies) for copies in (1, 10)]
    sides = [_OURS, *([cntk] if cntk else [])]

    def best(job: Record, **options: int) -> list[Record]:
        turns = [
            [launch(side, with_threads(1), kind="frames", **job, **options) for side in sides] for _ in range(repeats)
        ]
        found = [min(runs, key=lambda run: run["seconds"]) for runs in zip(*turns, strict=True)]
        if len({run["samples"] for run in found}) > 1:
            raise click.ClickException(f"CNTK read {found[1]['samples']} frames, not {found[0]['samples']}")
        return found

    times, memories, whole = [], [], {}
    for job, size in (jobs[0], 256), (jobs[0], 2048), (jobs[1], 256):
        ours, *theirs = best(job, size=size, window=0)
        compared = [f"{x['seconds']:.2f}" for x in theirs] + [f"{ours['seconds'] / x['seconds']:.2f}" for x in theirs]
        times.append([f"{ours['samples']:,}", size, f"{ours['seconds']:.2f}", *(compared or ["", ""])])
        whole[job["script"]] = ours["memory"]
    for job in jobs:
        found = best(job, size=256, window=WINDOW)
        sizes = [f"{size / 1e6:.0f}" for size in (whole[job["script"]], *(run["memory"] for run in found))]
        memories.append([f"{found[0]['samples']:,}", *sizes, *([] if cntk else [""])])
    window = f"in windows of {WINDOW:,} ({WINDOW * DIM * 4 / 1e6:.0f} MB)"
    titles = ["frames with context, shuffled", "minibatch", "brainc, seconds", "CNTK 2.7", "brainc / CNTK"]
    memory = markdown(["frames", "brainc, MB in one window", window, "CNTK 2.7, in those"], memories)
    return f"{markdown(titles, times)}\n\n{memory}"


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    del job["kind"]
    print(json.dumps(frames(**job)))
