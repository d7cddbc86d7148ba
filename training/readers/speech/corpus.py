"""Utterances with their streams, as chunks of whole utterances or of single frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.data import Minibatch, Samples
from brainc.formats.packing import count_rows
from brainc.formats.sequences import Indexed
from brainc.training.readers.speech.streams import Held, Stream, Utterance
from brainc.training.workers import Workers

CHUNK_FRAMES = 90_000  # a chunk is closed once it has more


class Corpus:
    """A sequence is an utterance, or if `by_frame` a frame. Its id is the number of the utterance in the script."""

    def __init__(
        self, path: str, utterances: Sequence[Utterance], streams: Sequence[Stream], workers: Workers, *, by_frame: bool
    ) -> None:
        self.path, self.chunk_samples = path, list[int]()
        self._streams, self._workers, self._by_frame = streams, workers, by_frame
        self._chunks: list[list[Utterance]] = []
        for utterance in utterances:
            if not self._chunks or self.chunk_samples[-1] > CHUNK_FRAMES:
                self._chunks.append([])
                self.chunk_samples.append(0)
            self._chunks[-1].append(utterance)
            self.chunk_samples[-1] += utterance.frames
        self.chunk_sequences = self.chunk_samples if by_frame else list(map(len, self._chunks))

    def hold(self, numbers: Sequence[int]) -> _Window:
        utterances = [utterance for number in numbers for utterance in self._chunks[number]]
        held = {name: x for stream in self._streams for name, x in stream.hold(utterances, self._workers).items()}
        ids = np.array([utterance.number for utterance in utterances], np.int64)
        if self._by_frame:
            ids = ids.repeat([utterance.frames for utterance in utterances])
            for name, x in held.items():
                if count_rows(x.samples.data) != len(ids):
                    message = f"`{name}` has no sample for each frame, so it cannot be read in frame mode"
                    raise error(message, Span(self.path), help="set `frameMode = false`")
                held[name] = x._replace(samples=Samples(x.samples.data))
        return _Window(held, ids)

    def load(self, number: int) -> Minibatch:
        window = self.hold([number])
        return window.gather(np.arange(len(window)))


class _Window:
    """Holds each frame once, and makes the samples of those sequences that are gathered."""

    def __init__(self, held: dict[str, Held], ids: np.ndarray) -> None:
        self._held = held
        self._indexed = Indexed(Minibatch({name: x.samples for name, x in held.items()}, ids, 0.0))
        finished = sum(count_rows(x.samples.data) * x.sample_bytes for x in held.values())
        self.nbytes = self._indexed.nbytes + finished

    def __len__(self) -> int:
        return len(self._indexed)

    def gather(self, chosen: np.ndarray) -> Minibatch:
        minibatch = self._indexed.gather(chosen)
        for name, x in minibatch.streams.items():
            if finish := self._held[name].finish:
                x.data = finish(x.data)
        return minibatch
