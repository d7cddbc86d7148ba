"""The `writer` of a `write` command: a node's values for each utterance, as HTK's or Kaldi's features."""

from __future__ import annotations

import io
import math
import os
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Span, error, suggest
from brainc.dsl.network.graph import Node
from brainc.formats import atomic
from brainc.formats.files import counted
from brainc.formats.speech import htk
from brainc.formats.speech.kaldi.archives import write_matrix
from brainc.formats.speech.kaldi.specifiers import parse_specifier
from brainc.formats.speech.scripts import shown
from brainc.formats.text import filled_lines
from brainc.training.job import Job
from brainc.training.readers.sources import Source

Writer = Callable[[int, np.ndarray], None]  # takes the number of an utterance, and its frames


def node_blocks(writer: Block, nodes: Collection[Node]) -> list[Block]:
    """The block of each node, once it is known to fit."""
    blocks, found = writer.named_blocks(), []
    for node in nodes:
        if (block := blocks.get(node.name)) is None:
            help = suggest(node.name, blocks) or f"add `{node.name} = {{ dim = {node.type.size}; scpFile = ... }}`"
            raise error(f"{writer.title} has no block for the node `{node.name}`", writer.span, help=help)
        if (dim := block.require("dim")) != node.type.size:
            raise error(f"`dim` is {dim}, but `{node.name}` has {node.type.size} values", block.span_of("dim"))
        if not node.type.axis:
            raise error(f"`{node.name}` has no value for each utterance", node.span, help="write it to `outputPath`")
        if writer.section is reader_keys.HTK_WRITER and dim > htk.MOST_VALUES:
            message = f"`dim` is {dim}, and a frame of an HTK file has at most {htk.MOST_VALUES} values"
            raise error(message, block.span_of("dim"), help="write with `Kaldi2Reader`, or to `outputPath`")
        found.append(block)
    return found


class Outputs:
    """Opens the nodes' writers, and sees that no file is written twice or replaces one that the command reads."""

    def __init__(
        self, job: Job, writer: Block, source: Source, stack: ExitStack, also_read: Sequence[str] = ()
    ) -> None:
        self._job, self._writer, self._source, self._stack = job, writer, source, stack
        read = (*also_read, *source.files, source.chunks.path, job.block.get("modelPath", ""), *job.block.files.configs)
        self._taken = dict.fromkeys(map(os.path.realpath, read), "which this command reads")

    def open(self, block: Block) -> Writer:
        script = block.get("file") or block.get("scpFile")
        if self._writer.section is reader_keys.KALDI_WRITER and block.get("Kaldicmd"):
            return self._archive(block, script)
        script = script or block.require("scpFile")
        lines = self._lines(script)
        paths = [self._claim(text.replace("\\", "/"), Span(script, line, 1, len(text), text)) for line, text in lines]
        encoded = htk.encoded if self._writer.section is reader_keys.HTK_WRITER else _kaldi_matrix
        return lambda number, frames: atomic.write_atomically(_nth(paths, number, script), encoded(frames))

    def _lines(self, script: str) -> list[tuple[int, str]]:
        self._taken[os.path.realpath(script)] = "which this command reads"
        lines = list(filled_lines(script))
        if len(lines) < self._source.listed and not self._job.block.get("epochSize"):
            raise _too_few(script, len(lines), f"{self._source.chunks.path} has {self._source.listed}")
        return lines

    def _claim(self, path: str, span: Span) -> str:
        if reason := self._taken.get(real := os.path.realpath(path)):
            raise error(f"the results would replace {path}, {reason}", span, help="choose another name")
        self._taken[real] = "which other results are written to"
        return path

    def file(self, path: str, span: Span) -> BinaryIO:
        if path == "-":
            return sys.stdout.buffer
        atomic.make_folder_of(self._claim(path, span))
        return self._stack.enter_context(atomic.replacing(path))

    def _archive(self, block: Block, script: str | None) -> Writer:
        """Its keys are the first words of `script`, or else the reader's."""
        span = block.span_of("Kaldicmd")
        options, names = parse_specifier(block.require("Kaldicmd"), span)
        paths = [name.strip() for name in names.split(",", 1)] if "scp" in options else [names]
        if "ark" not in options or len(paths) != 1 + ("scp" in options) or (paths[1:] and paths[0] == "-"):
            raise error(
                "`Kaldicmd` must name an archive", span, help="write `ark:FILE`, `ark:-` or `ark,scp:FILE,FILE`"
            )
        for path in paths:
            parse_specifier(f"ark:{path}", span)  # neither may be a command
        keys = [text.split()[0] for _, text in self._lines(script)] if script else []
        archive, *index = (self.file(path, span) for path in paths)
        limit = self._writer.get("overflowValue", 50.0)

        def write(number: int, frames: np.ndarray) -> None:
            key = _nth(keys, number, script) if script else (self._source.keys or str)(number)
            if key.split() != [key]:
                help = "rename the utterance, or list other keys in the writer's `scpFile`"
                raise error(f"a key in Kaldi's archives cannot hold a blank, as {shown(key)} does", span, help=help)
            if (beyond := frames > limit).any():
                message = f"values of `{block.path.rpartition('.')[2]}` above `overflowValue`, {limit:g}, are replaced"
                help = "as in CNTK, by the log of their utterance's number of frames; `overflowValue = inf` keeps them"
                self._job.log.warn(message, block.span, help=help)
                frames = np.where(beyond, math.log(len(frames)), frames)
            archive.write(f"{key} ".encode())
            for file in index:
                file.write(f"{key} {paths[0]}:{archive.tell()}\n".encode())
            with np.errstate(over="ignore"):
                write_matrix(archive, frames.astype(np.float32), as_text="t" in options)

        return write


def _kaldi_matrix(frames: np.ndarray) -> bytes:
    write_matrix(file := io.BytesIO(), frames)
    return file.getvalue()


def _nth(names: Sequence[str], number: int, script: str) -> str:
    if number >= len(names):
        raise _too_few(script, len(names), "there are more")
    return names[number]


def _too_few(script: str, count: int, more: str) -> Exception:
    message = f"{script} has lines for {counted(count, 'utterance')}, but {more}"
    return error(message, Span(script), help="the n-th line says where the n-th utterance is written")
