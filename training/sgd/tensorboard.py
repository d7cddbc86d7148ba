"""TensorBoard's files."""

from __future__ import annotations

import os
import platform
import secrets
import time
from contextlib import suppress
from typing import Any

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.atomic import make_folder_of, writing
from brainc.training.log import Scores


class TensorBoard:
    """Does nothing without a folder. torch's `SummaryWriter` would meet a full disk in a thread of its own."""

    def __init__(self, folder: str, span: Span | None = None) -> None:
        self._records: Any = None
        if not folder:
            return
        try:
            from tensorboard.compat.proto.event_pb2 import Event
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError:
            help = "install it, as with `pip install tensorboard`, or remove the key"
            raise error("`tensorBoardLogDir` needs the package tensorboard", span, help=help) from None
        name = f"events.out.tfevents.{int(time.time())}.{platform.node()}.{secrets.token_hex(4)}"
        self._event, self._path = Event, os.path.join(folder, name)
        make_folder_of(self._path)
        with writing(self._path):
            self._records = RecordWriter(open(self._path, "xb"))  # noqa: SIM115  (`close` closes it)
        self._add(file_version="brain.Event:2")

    def write(self, prefix: str, scores: Scores, step: int) -> None:
        if self._records:
            values = [{"tag": prefix + name, "simple_value": score.average} for name, score in scores.items()]
            self._add(step=step, summary={"value": values})

    def _add(self, **fields: Any) -> None:
        with writing(self._path):
            self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())
            self._records.flush()

    def close(self) -> None:
        if self._records:
            with suppress(OSError):  # only what a failed `write` has left is still to be flushed
                self._records.close()
