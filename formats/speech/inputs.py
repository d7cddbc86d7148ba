"""A script, or an archive of Kaldi's, as the data of one input of `brainc run`."""

from __future__ import annotations

import math

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.batching import FileReader, Pieces
from brainc.formats.data import Minibatch, Samples, StreamSpec
from brainc.formats.files import extension
from brainc.formats.packing import offsets
from brainc.formats.sequences import runs
from brainc.formats.speech.context import Context, Frames
from brainc.formats.speech.kaldi.features import KaldiScript
from brainc.formats.speech.kaldi.specifiers import Specifier, is_kaldi_script
from brainc.formats.speech.scripts import HtkScript, Script

_VALUES_A_PIECE = 1 << 20


def utterance_reader(path: str, stream: StreamSpec, dtype: np.dtype) -> FileReader:
    """Each utterance is a sequence. The input's size decides how many frames a sample has."""
    script = _script(path)
    size, count = math.prod(stream.shape), len(script.entries)
    if not (context := Context.around(size, script.dim)):
        message = f"a frame of {path} has {script.dim} values, and a sample of the input `{stream.name}` {size}"
        help = "the input must take an odd number of frames: one, and equally many on each side of it"
        raise error(message, Span(path), help=help)
    lengths = np.array([entry.frames for entry in script.entries], np.int64)
    piece_of = offsets(lengths)[:-1] * size // _VALUES_A_PIECE

    def pieces() -> Pieces:
        for ids in np.split(np.arange(count), np.flatnonzero(np.diff(piece_of)) + 1):
            read = script.read(script.entries[ids[0] : ids[-1] + 1])
            frames = Frames(read, lengths[ids], script.dim, context, dtype)
            samples = frames.samples(runs(frames.starts, lengths[ids]))
            data = Samples(samples.reshape(len(samples), *stream.shape), lengths[ids])
            yield Minibatch({stream.name: data}, ids, float(ids[-1] + 1) / count)

    return FileReader(path, (stream.name,), pieces, count)


def _script(path: str) -> Script:
    if extension(path) == ".ark":
        return KaldiScript(Specifier(["ark"], path))
    return KaldiScript(Specifier(["scp"], path)) if is_kaldi_script(path) else HtkScript(path)
