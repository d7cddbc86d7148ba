"""Holds seeded random programs to the reference. From `tests/`: python -m programs.sweep FIRST END"""

import argparse
import gc
import random
import sys
import time
import traceback
from collections import Counter

import torch
from programs.cases import made_with
from programs.holding import assert_right


def sweep(seeds, periods):
    """Prints each program that fails. `periods` says for each back end that it runs every so many seeds."""
    counts = Counter(failed=0)
    for seed in seeds:
        backends = [backend for backend, period in periods.items() if period and seed % period == 0]
        if not backends:
            continue
        case = made_with(random.Random(seed))
        counts.update(backends)
        try:
            counts["all finite"] += assert_right(case, backends)
        except Exception:
            counts["failed"] += 1
            print(f"seed {seed} failed\n{case!r}{traceback.format_exc()}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="the seed after the last")
    for backend, period in (("torch", 1), ("native", 200), ("triton", 2000)):
        parser.add_argument(
            f"--{backend}", type=int, default=period, metavar="N", help=f"run it for every Nth seed ({period}), or 0"
        )
    periods = vars(parser.parse_args())
    seeds = range(periods.pop("first"), periods.pop("end"))
    torch.set_num_threads(1)
    gc.freeze()
    counts = sweep(seeds, periods)
    summary = ", ".join(f"{count} {what}" for what, count in counts.items())
    print(f"{len(seeds)} programs: {summary}; {time.process_time():.0f} s of CPU time")
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
