"""Text that is written as it comes, to standard output or to a log."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from brainc.formats.atomic import cannot_write


class ReportingStream:
    """Stands in for a text stream, and turns the system's first refusal, such as a full disk, into an `Error`.

    The stream is then closed and further text dropped, so that neither that error's report nor Python's exit fails too.
    """

    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name, self._has_failed = stream, name, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if text != "":  # click probes a stream with empty text, and would swallow the error
            self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, output: Callable[[], object]) -> None:
        if self._has_failed:
            return
        try:
            output()
        except OSError as cause:
            self._has_failed = True
            with suppress(OSError):
                self._stream.close()
            if isinstance(cause, BrokenPipeError):  # as under `head`, which is no fault
                raise
            raise cannot_write(self._name, cause) from None
