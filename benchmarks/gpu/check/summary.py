"""`summary.md`: what the stages have left in the folder so far."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu.check.stages import ESSENTIAL
from benchmarks.report import Record, markdown
from brainc.formats.atomic import write_atomically

OUTCOMES = ("passed", "failed", "skipped", "running", "not reached")
RESULTS = {
    "values": ["tests.jsonl"],
    "strategies": ["strategies/results.md", "strategies/results.json"],
    "times": ["times/results.md", "times/results.json", "times/results.png"],
}
MOST_SHOWN, LINES_SHOWN = 20, 25  # failures, and the last lines of each


class Summary:
    """It first removes what an earlier check has left, which would pass for this one's."""

    def __init__(self, out: Path, machine: str, stages: Sequence[str]) -> None:
        self._out, self._machine = out, machine
        self._states = dict.fromkeys(stages, "not reached")
        self._statuses: dict[str, int | None] = {}
        for name in (name for stage in stages for name in RESULTS[stage]):
            (out / name).unlink(missing_ok=True)

    def begin(self, stage: str) -> None:
        self._states[stage] = "begun, and not ended"
        self.write()

    def end(self, stage: str, status: int | None, seconds: float) -> None:
        ending = "stopped at its time limit" if status is None else "failed; see log.txt" if status else "ended"
        self._states[stage], self._statuses[stage] = f"{seconds:.0f} s, {ending}", status

    def _read(self, stage: str) -> str:
        path = self._out / RESULTS[stage][0]
        return path.read_text(encoding="utf-8") if stage in self._states and path.exists() else ""

    def _tests(self) -> list[Record]:
        """The last line may be half written. A worker that ends after a failure adds another, which says less."""
        tests: dict[str, Record] = {}
        for record in map(json.loads, self._read("values").split("\n")[:-1]):
            if tests.get(record["test"], {}).get("outcome") != "failed":
                tests[record["test"]] = record
        return list(tests.values())

    def has_passed(self) -> bool:
        """Every stage has results and no failure. Of the tests, only the essential ones must have had their turn."""
        tests = self._tests()
        unfinished = [t for t in tests if t["test"].startswith(ESSENTIAL) and t["outcome"] not in ("passed", "skipped")]
        if unfinished or any(test["outcome"] == "failed" for test in tests):
            return False
        return all(self._read(stage) and self._has_ended_well(stage) for stage in self._states)

    def _has_ended_well(self, stage: str) -> bool:
        status = self._statuses.get(stage, 1)
        return status == 0 or (status is None and stage == "values")

    def text(self) -> str:
        parts = [f"# GPU check: {'passed' if self.has_passed() else 'not passed'}", self._machine]
        parts.append(markdown(["stage", "state"], self._states.items()))
        if tests := self._tests():
            parts += ["## Values", *_test_tables(tests)]
        for stage in ("strategies", "times"):
            _, heading, tables = self._read(stage).partition("## ")
            parts += [heading + tables.rstrip()] if tables else []
        return "\n\n".join(parts) + "\n"

    def write(self) -> None:
        write_atomically(self._out / "summary.md", self.text().encode())


def _test_tables(tests: Sequence[Record]) -> list[str]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for test in tests:
        counts[test["test"].partition("::")[0]][test["outcome"]] += 1
    parts = [markdown(["file", *OUTCOMES], ([file, *(n[x] or "" for x in OUTCOMES)] for file, n in counts.items()))]
    if running := [f"- {test['test']}" for test in tests if test["outcome"] == "running"]:
        parts += ["Begun, and not ended:", "\n".join(running)]
    for test in [test for test in tests if test["outcome"] == "failed"][:MOST_SHOWN]:
        parts += [f"### {test['test']}", "\n".join(f"    {line}" for line in test["why"].splitlines()[-LINES_SHOWN:])]
    return parts
