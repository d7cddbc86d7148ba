"""`LUSequenceReader`: a word and its label on each line."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, repeat

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error
from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.images.maps import read_labels
from brainc.formats.packing import Rows, offsets
from brainc.formats.sequences import Indexed
from brainc.older.readers.sentences import Sentences, Vocabulary, packed, until_beyond
from brainc.older.readers.streams import Line, class_rows, columns_of, matched, one_hot, read_lines, require_values
from brainc.training.readers.packing import Batch
from brainc.training.readers.sources import Request

_BLOCK = 50_000  # sequences
Step = tuple[list[int], int]  # a line's words, and its label


class LuReader(Sentences):
    """A minibatch has a number of whole sequences, whatever its size."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        block, streams = request.block, request.streams
        if not self.together:
            raise error("`nbruttsineachrecurrentiter` must be at least 1", block.span_of("nbruttsineachrecurrentiter"))
        inward, self._label = map(self._named, ("inputLabel", "outputLabel"), self.labels)
        self._ends = [self.labels[name].get("endSequence") for name in (inward, self._label)]
        self._words = self._tokens(self.labels[inward])[0]
        self._tags, self._classes = self._tokens(self.labels[self._label])
        self._context = np.clip(block.get("wordContext", (0,)), -(2**40), 2**40).astype(np.int64)
        self._wanted = matched(block, streams, [*list(self.features)[:1], self._label])
        self._has_warned = False
        for stream, name in self._wanted.items():
            if name != self._label:
                reason = f"they are the {self._words.size} words of {self._words.path} for each offset in `wordContext`"
                require_values(stream, self._words.size * len(self._context), reason, block.span_of("wordContext"))
            elif self._classes is None:
                require_values(
                    stream, self._tags.size, f"they are the labels of {self._tags.path}", self.labels[name].span
                )
            else:
                require_values(stream, 4, "its block has `mode = class`", self.labels[name].span)

    @property
    def shuffles(self) -> bool:
        return bool(self.block.get("randomize"))

    def _named(self, key: str, default: str) -> str:
        if (name := self.block.get(key) or default) not in self.labels:
            raise error(f"{self.block.title} has no block of labels `{name[:100]}`", self.block.span_of(key))
        return name

    def _tokens(self, keys: Block) -> tuple[Vocabulary, np.ndarray | None]:
        """And their rows, if they have classes."""
        path, unknown, classes = keys.require("token"), self.block.get("unk", "<unk>"), None
        if keys.get("mode") == "class":
            lines = list(columns_of(path, 2, "with `mode = class`, a line has a word and its class"))
            words, classes = [line.words[0] for line in lines], class_rows([x.whole(1, "a class") for x in lines], path)
        else:
            words = read_labels(path)
        indices = {word: index for index, word in enumerate(words)}
        if keys.get("useWordMap"):
            pairs = columns_of(self.block.require("wordmap"), 2, "a line has a word and the word that stands for it")
            if not (partners := dict(line.words for line in pairs)):
                raise error("this file holds no words, so all would be unknown", self.block.span_of("wordmap"))
            indices = {word: indices.get(partners.get(word, unknown), indices.get(unknown, -1)) for word in indices}
            if -1 in indices.values():
                help = "it stands for the words that `wordmap` does not replace by a token"
                raise error(f"{path} lacks `{unknown}`, the reader's `unk`", Span(path), help=help)
        return Vocabulary(path, indices, len(words), unknown), classes

    def _sequences(self) -> Iterator[tuple[list[Step], float]]:
        steps: list[Step] = []
        for line in read_lines(self.path):
            words = line.words
            if len(words) == 1:
                self._warn_of(line)
                continue
            if words:
                bag = {self._words.look_up(line, place) for place in range(len(words) - 1)}
                steps.append((sorted(bag), self._tags.look_up(line, -1)))
            if steps and (not words or words[0] == self._ends[0] or words[-1] == self._ends[1]):
                yield steps, line.progress
                steps = []
        if steps:
            yield steps, 1.0

    def _warn_of(self, line: Line) -> None:
        if not self._has_warned:
            self._has_warned = True
            message, help = (
                "this line has no label; all such lines are left out",
                "a line has a word and then its label",
            )
            self.warn(Diagnostic(message, line.span(), help=help, severity="warning"))

    def blocks(self, random: np.random.RandomState) -> Iterator[Minibatch]:
        sequences, before = self._sequences(), 0
        while block := list(islice(sequences, _BLOCK)):
            lengths = np.array([len(steps) for steps, _ in block], np.int64)
            bags, tags = zip(*(step for steps, _ in block for step in steps), strict=True)
            streams = {}
            for stream, name in self._wanted.items():
                rows = self._label_rows(np.array(tags)) if name == self._label else self._in_context(bags, lengths)
                streams[stream.name] = packed(stream, rows, lengths)
            yield Minibatch(streams, np.arange(before, before + len(block)), block[-1][1])
            before += len(block)

    def _label_rows(self, tags: np.ndarray) -> Rows:
        return one_hot(tags, self.dtype) if self._classes is None else self._classes[tags]

    def _in_context(self, bags: Sequence[list[int]], lengths: np.ndarray) -> Csr:
        """The words at each offset, end to end. Beyond a sequence stands its first or its last."""
        words, bounds, count = np.fromiter(chain.from_iterable(bags), np.int64), offsets(lengths), len(self._context)
        alone = Csr(offsets(np.array(list(map(len, bags)))), words, np.ones(len(words), self.dtype))
        firsts, lasts = (np.repeat(ends, lengths)[:, None] for ends in (bounds[:-1], bounds[1:] - 1))
        places = np.add.outer(np.arange(len(bags)), self._context).clip(firsts, lasts).ravel()
        rows = Indexed(Minibatch({"": Samples(alone)}, np.arange(len(bags)), 0.0)).gather(places).streams[""].data
        assert isinstance(rows, Csr)
        shifts = np.repeat(np.arange(len(places)) % count * self._words.size, np.diff(rows.indptr))
        return Csr(rows.indptr[::count].copy(), rows.indices + shifts, rows.values)

    def groups(self, lengths: list[int], size: int) -> Iterator[list[int]]:
        """Of the next few, those as long as the first. For `write` all of them, which keeps the file's order."""
        any_length = self.in_order or not self.block.get("equalLength", True)
        rest, waiting = iter(range(len(lengths))), list[int]()
        while waiting := [*waiting, *islice(rest, min(self.together, len(lengths)) - len(waiting))]:
            length = lengths[waiting[0]]
            yield [number for number in waiting if any_length or lengths[number] == length]
            waiting = [number for number in waiting if not any_length and lengths[number] != length]

    def limited(self, batches: Callable[[], Iterator[Batch]], epoch_size: int) -> Iterator[Batch]:
        """Here it counts sequences."""
        passes = repeat(batches) if self.block.get("dataMultiPass") else [batches]
        endless = chain.from_iterable(one_pass() for one_pass in passes)
        return until_beyond(endless, epoch_size, lambda batch: len(batch.minibatch.ids))
