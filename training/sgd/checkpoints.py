"""An epoch's model file, and the `.ckp` file beside it with all else that training needs to go on.

The `.ckp` file is written second, so an epoch counts as done once it is there.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from brainc.driver.parameters import Arrays
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.atomic import write_atomically
from brainc.formats.files import reading
from brainc.training.readers.reader import START

FORMAT = 1


@dataclass
class Progress:
    """How far training has come."""

    epoch: int = 0  # how many are done
    position: Any = START  # the reader's
    read: int = 0  # samples, as the reader counts them
    seen: int = 0  # samples, as the criterion counts them
    steps: int = 0
    smoothed_samples: float = 0.0
    rate: float = 0.0
    size: int = 0  # of a minibatch
    found_rates: list[float] = field(default_factory=list)  # by the latest searches
    previous: float | None = None  # the criterion's average over the last interval of `AutoAdjust`
    recent: list[float] = field(default_factory=list)  # its values since
    reduced: bool = False
    best: dict[str, float] = field(default_factory=dict)  # of each node, on the validation data


@dataclass
class Checkpoint:
    """All that training needs to go on, apart from the model."""

    progress: Progress
    moments: Arrays


def _digest(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name]).tobytes())
    return digest.hexdigest()


def write_checkpoint(path: str, checkpoint: Checkpoint) -> None:
    arrays = checkpoint.moments
    text = json.dumps(asdict(checkpoint.progress))
    metadata = {"brainc checkpoint": str(FORMAT), "progress": text, "sha256": _digest(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def damaged(path: str, reason: str) -> Error:
    help = "remove it to go on without the learner's state, or start again with `makeMode=false`"
    return error(f"cannot go on from {path}: {reason}", Span(path), help=help)


def read_checkpoint(path: str) -> Checkpoint:
    try:
        with reading(path), safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if int(metadata["brainc checkpoint"]) > FORMAT:
                message = (
                    f"{path} has checkpoint format {metadata['brainc checkpoint']}, and this brainc reads {FORMAT}"
                )
                raise error(message, Span(path), help="upgrade brainc")
            names = file.keys()
            if any(file.get_slice(name).get_dtype() not in ("F16", "F32", "F64") for name in names):
                raise damaged(path, "it is damaged")
            arrays = {name: file.get_tensor(name) for name in names}
        if _digest(metadata["progress"], arrays) != metadata["sha256"]:
            raise damaged(path, "it is damaged")
        progress = Progress(**json.loads(metadata["progress"]))
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
        raise damaged(path, "it is damaged, or not a checkpoint of brainc") from None
    return Checkpoint(progress, arrays)


@dataclass(frozen=True)
class ModelPaths:
    """The names of one training's models and checkpoints."""

    final: str
    epochs: int

    def model(self, epoch: int) -> str:
        return self.final if epoch == self.epochs else f"{self.final}.{epoch}"

    def checkpoint(self, epoch: int) -> str:
        return self.model(epoch) + ".ckp"

    def best(self, node: str) -> str:
        """A loaded model's node may have any name, and that must not lead to another folder."""
        return f"{self.final}_" + re.sub(r"[/\\\0]", "_", node)

    def _numbered(self, suffix: str) -> list[int]:
        folder, name = os.path.split(self.final)
        pattern = re.compile(re.escape(name) + r"\.(0|[1-9][0-9]*)" + re.escape(suffix))
        with suppress(OSError):
            return [int(match[1]) for match in map(pattern.fullmatch, os.listdir(folder or ".")) if match]
        return []

    def newest(self) -> int | None:
        """The epoch to go on from: the latest that has both files, or else the latest that has a model."""
        models = {epoch for epoch in self._numbered("") if epoch < self.epochs}
        return max(models.intersection(self._numbered(".ckp")) or models, default=None)

    def is_finished(self) -> bool:
        """A checkpoint that is newer than the last model is of a later run, which was broken off."""
        try:
            written = os.stat(self.final).st_mtime_ns
            later = [os.stat(f"{self.final}.{epoch}.ckp").st_mtime_ns > written for epoch in self._numbered(".ckp")]
        except OSError:
            return False
        return os.path.isfile(self.final) and not any(later)

    def remove_checkpoints(self, keep: set[int]) -> None:
        for epoch in sorted(set(self._numbered(".ckp")) - keep, reverse=True):
            with suppress(OSError):
                os.remove(f"{self.final}.{epoch}.ckp")

    def remove_epochs(self, epochs: range) -> None:
        for epoch in reversed(epochs):
            for path in (self.checkpoint(epoch), self.model(epoch)):
                with suppress(OSError):
                    os.remove(path)
