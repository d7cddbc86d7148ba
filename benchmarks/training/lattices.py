"""`python -m benchmarks.training.lattices`: an epoch on lattices, beside one of cross-entropy with the same network.

The kinds take turns, so that a slow spell of the host hits them alike. The first epoch of a turn gets the kernels,
and does not count. Processor time includes the reader's thread and the saving.
"""

from __future__ import annotations

import re
import subprocess
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.options import ROOT, SETTINGS, output_option
from benchmarks.report import Record, markdown
from benchmarks.training.jobs import TimedLog
from brainc.formats.atomic import write_atomically

CONFIG = Path(__file__).with_suffix(".cntk")
# The criterion, and whether the reader shuffles single frames. The first two are what the others are compared with.
KINDS = {
    "cross-entropy, frames": ("ce", True),
    "cross-entropy, utterances": ("ce", False),
    "MMI": ("mmi", False),
    "sMBR": ("smbr", False),
}


def epoch(kind: str, data: Path, scratch: Path, frames: int) -> Record:
    """In microseconds a frame."""
    from brainc.training.execute import execute

    (criterion, by_frame), log = KINDS[kind], TimedLog("Finished Epoch", time.process_time)
    arguments = [f'DataDir="{data}"', f'modelPath="{scratch}/model"', f"trainCriterionNodeName={criterion}"]
    with redirect_stderr(log):
        execute(CONFIG, [*arguments, f"frameMode={by_frame}", f"epochSize={frames}", "maxEpochs=2"], "auto")
    (start, _), (end, line) = log.marks
    samples, seconds = map(float, re.findall(r"\* (\d+);.*epochTime=(\S+)s", line)[0])
    return {"frames": int(samples), "clock": 1e6 * seconds / samples, "processor": 1e6 * (end - start) / samples}


def table(found: dict[str, Record]) -> str:
    baselines = list(found.values())[:2]
    rows = []
    for kind, record in found.items():
        rows.append([kind, record["frames"]])
        for time_kind in ("clock", "processor"):
            rows[-1] += [f"{record[time_kind]:.1f}", *(f"{record[time_kind] / x[time_kind]:.2f}" for x in baselines)]
    ratios = "/ frames", "/ utterances"
    return markdown(["an epoch", "frames", "µs a frame", *ratios, "in processor time", *ratios], rows)


@click.command(context_settings=SETTINGS)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder with AN4 and its lattices.  [default: a little made-up data]",
)
@click.option("--frames", type=click.IntRange(0), default=0, help="In an epoch.  [default: all]")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="The best epoch counts.")
@output_option
def main(data: Path | None, frames: int, repeats: int, output: Path) -> None:
    """Time epochs of a 363:512:512:132 network with cross-entropy, MMI and sMBR."""
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        if not data:
            subprocess.run([sys.executable, ROOT / "examples" / "make_data.py", scratch], check=True)
        rounds = [{kind: epoch(kind, data or scratch, scratch, frames) for kind in KINDS} for _ in range(repeats)]
    text = table({kind: min((one[kind] for one in rounds), key=lambda record: record["clock"]) for kind in KINDS})
    click.echo(text := f"Data: {data or 'made up, and too little to tell much'}\n\n{text}\n")
    write_atomically(output / "lattices.md", text.encode())


if __name__ == "__main__":
    main()
