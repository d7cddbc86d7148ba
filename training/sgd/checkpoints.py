"""An epoch's model file, and the `.ckp` file beside it with all else that training needs to go on.

The `.ckp` file is written second, so an epoch counts as done once it is there. Since format 2 it names its model by
content, and the run that wrote it. A file that any version wrote must open for ever.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import safetensors

from brainc.driver.parameters import Arrays
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.atomic import write_atomically, writing
from brainc.formats.files import reading
from brainc.formats.models.opening import fingerprint
from brainc.formats.tensor_files import safetensors_pieces
from brainc.training.readers.reader import START

FORMAT = 2
_CNTKS_STARTS = tuple(marker.encode("utf-16-le") for marker in ("BVersion", "BCKP"))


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


class Owner(NamedTuple):
    """What a checkpoint belongs to. Format 1 has neither."""

    model: str = ""  # its fingerprint
    run: str = ""  # drawn when training begins, and kept when it goes on

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> Owner:
        return cls() if metadata["brainc checkpoint"] == "1" else cls(metadata["model"], metadata["run"])

    def disowns(self, model_path: str) -> bool:
        return bool(self.model) and self.model != fingerprint(model_path)


def _digest(text: str, owner: Owner, arrays: Arrays) -> str:
    digest = hashlib.sha256("".join([text, *owner]).encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def write_checkpoint(model_path: str, checkpoint: Checkpoint, run: str) -> None:
    """Beside the model, which is there already."""
    arrays, owner = checkpoint.moments, Owner(fingerprint(model_path), run)
    text = json.dumps(asdict(checkpoint.progress))
    metadata = {"brainc checkpoint": str(FORMAT), "progress": text, "sha256": _digest(text, owner, arrays)}
    write_atomically(model_path + ".ckp", safetensors_pieces(arrays, metadata | owner._asdict()))


def remove_checkpoint(model_path: str) -> None:
    with writing(model_path + ".ckp"), suppress(FileNotFoundError):
        os.remove(model_path + ".ckp")


def damaged(path: str, reason: str) -> Error:
    help = "remove it to go on without the learner's state, or start again with `makeMode=false`"
    return error(f"cannot go on from {path}: {reason}", Span(path), help=help)


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, dict[str, str]]]:
    """The file and its metadata. What the block misses in either is damage."""
    try:
        with reading(path), safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["brainc checkpoint"])) > FORMAT:
                message = f"{path} has checkpoint format {version}, and this brainc reads formats up to {FORMAT}"
                raise error(message, Span(path), help="upgrade brainc")
            yield file, metadata
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
        raise damaged(path, "it is damaged, or not a checkpoint of brainc") from None


def owner_of(path: str) -> Owner | None:
    """None if there is no such checkpoint, or if it is CNTK's."""
    if not os.path.exists(path):
        return None
    with reading(path) as file:
        if file.read(16).startswith(_CNTKS_STARTS):
            return None
    with _opened(path) as (_, metadata):
        return Owner.of(metadata)


def read_checkpoint(model_path: str) -> Checkpoint:
    """The one beside a model, which has been read without a fault."""
    path = model_path + ".ckp"
    with _opened(path) as (file, metadata):
        names, owner = file.keys(), Owner.of(metadata)
        if any(file.get_slice(name).get_dtype() not in ("F16", "F32", "F64") for name in names):
            raise damaged(path, "it is damaged")
        arrays = {name: file.get_tensor(name) for name in names}
        if _digest(metadata["progress"], owner, arrays) != metadata["sha256"]:
            raise damaged(path, "it is damaged")
        progress = Progress(**json.loads(metadata["progress"]))
    if owner.disowns(model_path):
        raise damaged(path, f"it was written for another model than the one that is now {model_path}")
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

    def is_finished(self, *, keeps_checkpoints: bool) -> bool:
        """Whether the last model is there, and no later run has begun and been broken off."""
        if not os.path.isfile(self.final):
            return False
        epoch = max(self._numbered(".ckp"), default=None)
        if epoch is None or (newest := owner_of(f"{self.final}.{epoch}.ckp")) is None:
            return True
        if not newest.run:  # format 1: a run that ended has left all of its epochs' checkpoints, or none
            return keeps_checkpoints and epoch >= self._last_epoch() - 1
        last = owner_of(self.final + ".ckp")
        return last is not None and last.run == newest.run

    def _last_epoch(self) -> int:
        """That of the last model, which is an earlier one if `AutoAdjust` ended the run."""
        if owner_of(self.final + ".ckp") is None:
            return self.epochs
        with _opened(self.final + ".ckp") as (_, metadata):
            return int(json.loads(metadata["progress"])["epoch"])

    def remove_checkpoints(self, keep: set[int]) -> None:
        for epoch in sorted(set(self._numbered(".ckp")) - keep, reverse=True):
            with suppress(OSError):
                os.remove(f"{self.final}.{epoch}.ckp")

    def remove_epochs(self, epochs: range) -> None:
        for epoch in reversed(epochs):
            for path in (self.checkpoint(epoch), self.model(epoch)):
                with suppress(OSError):
                    os.remove(path)
