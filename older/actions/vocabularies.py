"""The actions that list a file's labels or words: `createLabelMap` and `writeWordAndClass`."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from brainc.dsl.config import older_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.keys import command_section
from brainc.dsl.config.kinds import Nested
from brainc.dsl.diagnostics.errors import Span, error, suggest
from brainc.formats.files import counted
from brainc.older.readers import uci
from brainc.older.readers.streams import read_lines, write_lines
from brainc.training.log import Log

_OUTPUTS = ("outputVocabFile", "outputWord2Cls", "outputCls2Index", "outputMappingFile")


def create_label_map(config: Config, command: Command, backend: str) -> None:
    block, log = command.block, Log()
    name = block.require("section")
    if (setting := block.find(name)) is None:
        help = suggest(name[:100], (setting.name for setting in config.top)) or "name a command that has a `reader`"
        raise error(f"the config has no block `{name[:100]}`", block.span_of("section"), help=help)
    reader = Nested((command_section("test"),)).read(setting, config.top).require("reader")
    if reader.section is not older_keys.UCI_READER or not (streams := uci.categories(reader)):
        help = "it lists the labels of a `UCIFastReader`'s streams with `labelType = category`"
        raise error(f"`createLabelMap` finds no labels in {reader.title}", reader.span, help=help)
    for keys in streams.values():
        if os.path.exists(path := keys.require("labelMappingFile")):
            log.line(f"CreateLabelMap: the label mapping file '{path}' already exists, no work to do.")
        else:
            log.line(f"CreateLabelMap: wrote {counted(uci.write_mapping(reader, keys), 'label')} to '{path}'")


def write_word_and_class(config: Config, command: Command, backend: str) -> None:
    block, log = command.block, Log()
    source, classes = block.require("inputFile"), block.get("nbrClass", 0)
    paths = {key: block.require(key) for key in _OUTPUTS[: 3 if classes else 1]}
    paths |= {key: path for key in _OUTPUTS[3:] if (path := block.get(key))}
    for key, path in paths.items():
        if os.path.realpath(path) == os.path.realpath(source):
            raise error(f"`{key}` would replace {source}, which this command reads", block.span_of(key))
    if block.get("makeMode", True) and all(_is_newer(path, source) for path in paths.values()):
        log.line("All output files up to date.")
        return
    counts = _counted_words(block)
    words = _most_frequent(block, counts, log) if classes else sorted(counts.items())
    own = _classes([count for _, count in words], classes) if classes else [0] * len(words)
    firsts = {number: index for index, number in reversed(list(enumerate(own)))}
    contents: dict[str, Iterable[object]] = {
        "outputVocabFile": (f"{i:6}\t{count:10}\t{word}\t{own[i]}" for i, (word, count) in enumerate(words)),
        "outputWord2Cls": own,
        "outputCls2Index": (firsts.get(number, 0) for number in range(classes)),
        "outputMappingFile": (word for word, _ in words),
    }
    for key, path in paths.items():
        write_lines(path, contents[key])
    log.line(f"Wrote {counted(len(words), 'word')} to '{paths['outputVocabFile']}'.")


def _is_newer(path: str, source: str) -> bool:
    return os.path.exists(path) and (not os.path.exists(source) or os.path.getmtime(path) >= os.path.getmtime(source))


def _counted_words(block: Block) -> Counter[str]:
    """A sentence that lacks its markers gets them. If the two are the same word, it counts once."""
    begin, end, counts = block.require("beginSequence"), block.require("endSequence"), Counter[str]()
    for line in read_lines(block.get("inputFile")):
        if words := line.words:
            words = words if words[0] == begin and words[1:] else [begin, *words]
            counts.update((words if words[-1] == end else [*words, end])[begin == end :])
    if not counts:
        raise error(f"{block.get('inputFile')} holds no words", Span(block.get("inputFile")))
    return counts


def _most_frequent(block: Block, counts: Counter[str], log: Log) -> list[tuple[str, int]]:
    """With `unk`, which counts for all the others. Words with equal counts are in the order of their spelling."""
    size, cutoff, unknown = block.require("vocabSize"), block.get("cutoff", 1), block.get("unk", "<unk>")
    if not size or not (frequent := sum(count > cutoff for count in counts.values())):
        raise error(f"no word is left with `vocabSize = {size}` and `cutoff = {cutoff}`", block.span_of("cutoff"))
    if frequent < size:
        message = f"`vocabSize` is {size}, but the number of words seen more than {cutoff} times is {frequent}"
        log.warn(message, block.span_of("vocabSize"), help="the vocabulary gets that size")
    if block.get("nbrClass") > size:
        raise error("there are more classes than words", block.span_of("nbrClass"), help="lower `nbrClass`")

    def rank(item: tuple[str, int]) -> tuple[int, str]:
        return -item[1], item[0]

    kept = sorted((item for item in counts.items() if item[0] != unknown), key=rank)[: min(size, frequent) - 1]
    return sorted([*kept, (unknown, counts.total() - sum(count for _, count in kept))], key=rank)


def _classes(counts: Sequence[int], classes: int) -> list[int]:
    """Each class has about the same sum of the counts' square roots."""
    roots = list(map(math.sqrt, counts))
    total, own, current = sum(roots), [], 0
    for share in accumulate(root / total for root in roots):
        current += min(share, 1.0) > (current + 1) / classes
        own.append(current)
    return own
