"""TensorBoard's files."""

from __future__ import annotations

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.atomic import writing
from brainc.training.log import Scores


class TensorBoard:
    """Does nothing without a folder."""

    def __init__(self, folder: str, span: Span | None = None) -> None:
        self._writer = None
        if folder:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError:
                help = "install it, as with `pip install tensorboard`, or remove the key"
                raise error("`tensorBoardLogDir` needs the package tensorboard", span, help=help) from None
            with writing(folder):
                self._writer = SummaryWriter(folder)

    def write(self, prefix: str, scores: Scores, step: int) -> None:
        if self._writer:
            for name, score in scores.items():
                self._writer.add_scalar(prefix + name, score.average, step)
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
