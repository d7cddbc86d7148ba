"""What each of several workers spends on reading, beside what one spends alone.

A worker opens the file and gets every minibatch of a shuffled pass. The figure is the processor time of all its
threads, the exchange with the others included. On Linux all take turns on one core, so that none slows another.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import distributed

from benchmarks.report import Record, markdown
from benchmarks.training.jobs import text_reader
from benchmarks.training.launch import launch, with_threads
from brainc.training.workers import Workers

WORKERS = 4


def _read(rank: int, count: int, place: str, path: str, streams: dict[str, int], format: str, size: int) -> Record:
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    workers = Workers(rank, count)
    distributed.init_process_group("gloo", place, world_size=count, rank=rank)
    workers.wait()
    start = time.process_time()
    samples = sum(batch.samples for batch in text_reader(path, streams, format, workers=workers).minibatches(size))
    seconds = time.process_time() - start
    distributed.destroy_process_group()
    return {"seconds": seconds, "samples": samples}


def measure(count: int, job: Mapping[str, Any]) -> Record:
    """Of the slowest worker."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    python, environment = (sys.executable, "-m", __name__), with_threads(1) | {"GLOO_SOCKET_IFNAME": loopback}
    with TemporaryDirectory() as folder, ThreadPoolExecutor(count) as pool:
        job = {"count": count, "place": Path(folder, "store").as_uri(), **job}
        found = list(pool.map(lambda rank: launch(python, environment, rank=rank, **job), range(count)))
    return max(found, key=lambda run: run["seconds"])


def table(jobs: Mapping[str, Mapping[str, Any]], repeats: int) -> str:
    rows = []
    for name, job in jobs.items():
        one, each = (
            min((measure(count, job) for _ in range(repeats)), key=lambda run: run["seconds"]) for count in (1, WORKERS)
        )
        assert one["samples"] == each["samples"]
        seconds = one["seconds"], each["seconds"], each["seconds"] / one["seconds"]
        rows.append([name, f"{Path(job['path']).stat().st_size / 1e6:.1f}", *(f"{x:.2f}" for x in seconds)])
    return markdown(["a shuffled pass", "MB", "one worker, seconds", f"the slowest of {WORKERS}", "ratio"], rows)


if __name__ == "__main__":
    print(json.dumps(_read(**json.loads(sys.argv[1]))))
