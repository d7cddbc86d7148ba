"""A plug-in for pytest that writes each outcome at once, as a line of JSON. Its own reports come at the end."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable

import pytest


class Recorder:
    """A test's last line is the one that counts. A test that is still `running` has hung, or was cut off."""

    def __init__(self, path: str) -> None:
        self._path, self._listed = path, False

    def _note(self, test: str, outcome: str, why: str = "") -> None:
        with open(self._path, "a", encoding="utf-8") as file:
            print(json.dumps({"test": test, "outcome": outcome, "why": why}), file=file)

    def _list(self, tests: Iterable[str]) -> None:
        for test in () if self._listed else tests:
            self._note(test, "not reached")
        self._listed = True

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._list(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._list(ids)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._note(report.nodeid, report.outcome, report.longreprtext)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._note(nodeid, "running")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._note(report.nodeid, report.outcome, report.longreprtext)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", metavar="FILE")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("outcomes")))


def pytest_runtest_logfinish() -> None:
    """After an illegal access, every later test of a worker would fail too. If it ends, another takes its place."""
    import torch

    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)
