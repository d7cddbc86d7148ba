"""Processes that do the server's work.

An evaluation can take seconds, and changes the working directory. In a process of its own it holds up nothing, and it
can be stopped once nobody wants its result. Requests and replies are pickles on the process's standard streams.
"""

from __future__ import annotations

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any, TypeVar

from brainc.dsl.evaluate.building import without_collection

T = TypeVar("T")

SECONDS = 60  # for one piece of work
_GRACE = 0.3  # seconds in which unwanted work may end by itself, which spares starting a new process


class Unanswered(Exception):
    """The work gave no result. The first argument says why, and a second may hold a traceback."""


class ProcessPool:
    """At most `count` processes, each started when it is first needed."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._idle: list[subprocess.Popen[bytes]] = []

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Cancelling this stops the work."""
        async with self._free:
            self._idle = [process for process in self._idle if process.poll() is None]
            process = self._idle.pop() if self._idle else _start()
            reply = asyncio.get_running_loop().run_in_executor(None, _exchange, process, (function, arguments))
            try:
                await asyncio.wait([reply], timeout=SECONDS)
            except asyncio.CancelledError:
                await asyncio.wait([reply], timeout=_GRACE)
                raise
            finally:
                if reply.done():
                    self._idle.append(process)
                else:
                    _stop(process)
        result: T | Unanswered = reply.result() if reply.done() else Unanswered(f"it takes over {SECONDS} seconds")
        if isinstance(result, Unanswered):
            raise result
        return result

    def close(self) -> None:
        while self._idle:
            _stop(self._idle.pop())


def _start() -> subprocess.Popen[bytes]:
    # Without -P, Python files in the folder that the editor was opened in could be imported.
    return subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _exchange(process: subprocess.Popen[bytes], request: object) -> Any:
    assert process.stdin and process.stdout
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        _stop(process)
        return Unanswered("its process ended, perhaps for want of memory")


def _serve() -> None:
    """Ends when the server does, since that closes the pipe. What a network prints goes nowhere."""
    from brainc.editor.workers import Unanswered  # under the name by which the server can unpickle it

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    with suppress(EOFError, BrokenPipeError), open(os.devnull, "w", encoding="utf-8") as nowhere:
        while True:
            function, arguments = pickle.load(requests)
            try:
                with redirect_stdout(nowhere), redirect_stderr(nowhere), without_collection():
                    reply = pickle.dumps(function(*arguments))
            except Exception as fault:
                reply = pickle.dumps(Unanswered(f"brainc failed with {type(fault).__name__}", traceback.format_exc()))
            replies.write(reply)
            replies.flush()
            gc.collect()  # an evaluation is full of cycles


if __name__ == "__main__":
    _serve()
