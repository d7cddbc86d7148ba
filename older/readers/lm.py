"""`LMSequenceReader`: a sentence on each line, whose every word is the label of the one before."""

from __future__ import annotations

import math
import os
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.older_keys import LM_READER
from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.data import Minibatch, StreamSpec
from brainc.formats.images.maps import read_labels
from brainc.formats.packing import Rows
from brainc.formats.sequences import Indexed, sizes
from brainc.older.readers.sentences import Sentences, Vocabulary, packed, until_beyond
from brainc.older.readers.streams import (
    Line,
    class_rows,
    columns_of,
    matched,
    one_hot,
    read_lines,
    require_values,
    roles,
)
from brainc.training.readers.packing import START, Batch, ReaderPosition, Slots
from brainc.training.readers.sources import Request

_FEWEST_WORDS = 3  # with its two markers, a shorter sentence is empty
_WORD_CLASSES = "a line has a word's index, its count, the word and its class, as `writeWordAndClass` writes them"
_MODES = {
    "class": "a label is a word and its class; `mode = softmax` gives one-hot words",
    "softmax": "a label is a word's index or one-hot; a `cvReader` needs the `mode` of the training's reader",
    "nce": "a label is a word and `noise_number` others, each with a log-probability",
}


class LmReader(Sentences):
    """The sentences of a minibatch have one length."""

    shuffles = True  # whatever `randomize` says

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        block, streams = request.block, request.streams
        (_, self._inward), (self._label, outward) = self.labels.items()
        if (kind := outward.get("labelType", "category")) == "category":
            message = f"{outward.title} is the second block of labels, so its `labelType` must be `nextWord` or `none`"
            raise error(message, outward.span_of("labelType"), help="the blocks go by the order of their names")
        self._predicts = kind == "nextWord"
        self._wanted = matched(block, streams, [*list(self.features)[:1], *[self._label] * self._predicts])
        self._options = next(iter(self.features.values()), self._inward)
        self._mode = self._options.get("mode", "class")
        self._listed = _word_classes(path) if (path := block.get("wordclass")) else []
        self._words = self._vocabulary()
        self._width = max(self._inward.get("labelDim", 0), self._words.size)  # of a one-hot word
        for stream, name in self._wanted.items():
            (self._check_label if name == self._label else self._check_feature)(stream)

    def _vocabulary(self) -> Vocabulary:
        if os.path.exists(path := self._inward.get("labelMappingFile", "")):
            words = read_labels(path)
        elif self._listed:
            path, words = self.block.get("wordclass"), [line.words[2] for line in self._listed]
        else:
            help = "the action `writeWordAndClass` writes both"
            raise error(f"{self.block.title} needs `wordclass`, or a `labelMappingFile`", self.block.span, help=help)
        indices = {word: index for index, word in enumerate(words)}
        return Vocabulary(path, indices, len(words), self.block.get("unk", "<unk>"))

    def _check_feature(self, stream: StreamSpec) -> None:
        reason = f"they are the larger of `labelDim` and the {self._words.size} words of {self._words.path}"
        require_values(stream, self._width, reason, self._inward.span)

    def _check_label(self, stream: StreamSpec) -> None:
        if self._is_one_hot(stream):
            return
        rows = {"class": 4, "softmax": 1}.get(self._mode) or 2 * (self._options.require("noise_number") + 1)
        require_values(stream, rows, f"with `mode = {self._mode}`, {_MODES[self._mode]}", self._options.span_of("mode"))
        if self._mode == "softmax":
            return
        path = self.block.require("wordclass")
        if len(self._listed) < self._words.size:
            message = f"{path} has {len(self._listed)} words, but {self._words.path} has {self._words.size}"
            raise error(message, Span(path), help="remove the `labelMappingFile` if it is of another vocabulary")
        if self._mode == "class":
            self._classes = class_rows([line.whole(3, "a class") for line in self._listed], path)
        else:
            counts = np.maximum([_count(line) for line in self._listed], 1e-30)
            self._shares = counts / counts.sum()

    def _is_one_hot(self, label: StreamSpec) -> bool:
        return self._mode == "softmax" and math.prod(label.shape) == self._width > 1

    def blocks(self, random: np.random.RandomState) -> Iterator[Minibatch]:
        words: list[int] = []
        lengths: list[int] = []
        before, most, known = 0, self.block.get("cacheBlockSize", 50_000), self._words.indices
        end, unknown = self._inward.get("endSequence", ""), known.get(self._words.unknown, -1)
        for line in read_lines(self.path):
            if len(line.words) < _FEWEST_WORDS:
                continue
            if line.words[-1].lower() == end.lower():
                line.words[-1] = end
            if -1 in (indices := [known.get(word, unknown) for word in line.words]):
                self._words.look_up(line, indices.index(-1))
            words += indices
            lengths.append(len(indices))
            if len(words) >= most:
                yield self._block_of(words, lengths, before, line.progress, random)
                words, lengths, before = [], [], before + len(lengths)
        if lengths:
            yield self._block_of(words, lengths, before, 1.0, random)

    def _block_of(
        self, words: list[int], counts: list[int], before: int, progress: float, random: np.random.RandomState
    ) -> Minibatch:
        inputs = following = np.array(words, np.int64)
        lengths, ends = np.array(counts, np.int64) - self._predicts, np.cumsum(counts)
        if self._predicts:
            inputs, following = np.delete(inputs, ends - 1), np.delete(inputs, ends - counts)
        streams = {}
        for stream, name in self._wanted.items():
            rows = self._label_rows(stream, following, random) if name == self._label else one_hot(inputs, self.dtype)
            streams[stream.name] = packed(stream, rows, lengths)
        return Minibatch(streams, np.arange(before, before + len(lengths)), progress)

    def _label_rows(self, stream: StreamSpec, words: np.ndarray, random: np.random.RandomState) -> Rows:
        if self._is_one_hot(stream):
            return one_hot(words, self.dtype)
        if self._mode != "nce":
            return self._classes[words] if self._mode == "class" else words
        noise = random.choice(len(self._shares), (len(words), self._options.get("noise_number")), p=self._shares)
        every = np.column_stack([words, noise])
        logarithms = np.log(self._shares)[every]
        logarithms[:, 1:] *= -1
        return np.stack([every, logarithms], axis=2)

    def groups(self, lengths: list[int], size: int) -> Iterator[list[int]]:
        """For `write`, only neighbours go together, so that its lines are in the file's order."""
        waiting: dict[int, deque[int]] = defaultdict(deque)
        for number, length in enumerate(lengths):
            waiting[length].append(number)
        for number, length in enumerate(lengths):
            if (alike := waiting[length]) and alike[0] == number:
                most = self.together or (size - 1) // (length + self._predicts)
                group = [alike.popleft()]
                while alike and len(group) < most and not (self.in_order and alike[0] != group[-1] + 1):
                    group.append(alike.popleft())
                yield group

    def limited(self, batches: Callable[[], Iterator[Batch]], epoch_size: int) -> Iterator[Batch]:
        return until_beyond(batches(), epoch_size, lambda batch: batch.samples)

    def truncated(
        self, size: int, position: ReaderPosition = START, *, samples: int | None = None, epoch: int = 0
    ) -> Generator[Batch, None, None]:
        """Each sentence has a slot, and goes through it in pieces of `size` steps."""
        return self.cut_epoch(partial(_pieces, size), size, samples, epoch)


def _pieces(steps: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        whole, count, length = batch.minibatch, len(batch.minibatch.ids), int(sizes(batch.minibatch)[0])
        single = {name: replace(x, lengths=None) for name, x in whole.streams.items()}
        samples = Indexed(Minibatch(single, np.arange(count * length), whole.progress))
        for start in range(0, length, steps):
            taken = np.arange(start, min(start + steps, length))
            piece = samples.gather(np.add.outer(np.arange(count) * length, taken).ravel())
            streams = {name: replace(x, lengths=np.full(count, len(taken))) for name, x in piece.streams.items()}
            slots = Slots(list(range(count + 1)), list(range(count)) if start else [-1] * count, len(piece.ids))
            yield Batch(replace(whole, streams=streams), len(piece.ids), batch.position, slots)


def _word_classes(path: str) -> list[Line]:
    """In the order of the words' indices."""
    lines = sorted(columns_of(path, 4, _WORD_CLASSES), key=lambda line: line.whole(0, "a word's index"))
    if not lines:
        raise error(f"{path} holds no words", Span(path), help=_WORD_CLASSES)
    for index, line in enumerate(lines):
        if int(line.words[0]) != index:
            raise error(f"the index {index} is needed here", line.span(), help="they count from 0, each once")
    return lines


def _count(line: Line) -> float:
    try:
        count = float(line.words[1])
    except ValueError:
        count = math.nan
    if not 0 <= count < 1e30:
        raise error("a word's count must be a number from 0", line.span(1), help=_WORD_CLASSES)
    return count


def gives_words_alone(reader: Block) -> bool:
    """Whether this is an `LMSequenceReader` whose labels have neither classes nor noise words."""
    return reader.section is LM_READER and any(keys.get("mode") == "softmax" for keys in roles(reader)[0].values())
