"""The blocks of `Kaldi2Reader`, as streams."""

from __future__ import annotations

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import error
from brainc.formats.data import StreamSpec
from brainc.formats.files import extension
from brainc.formats.speech.kaldi.features import KaldiScript
from brainc.formats.speech.kaldi.labels import read_alignments
from brainc.formats.speech.kaldi.specifiers import Specifier, is_specifier, named_table, readable_table
from brainc.formats.speech.scripts import Script
from brainc.training.readers.speech.blocks import Leader, features_of, states_and_targets, warn_of_no_marks
from brainc.training.readers.speech.streams import Labels, Stream


def refuse_sequence_training(reader: Block) -> None:
    blocks = (block for block in reader.named_blocks().values() if block.section is reader_keys.KALDI_SEQUENCE_BLOCK)
    if asking := next(blocks, None) or (reader.section is reader_keys.KALDI_READER and reader.own("seqTrainCriterion")):
        raise error(reader_keys.KALDI_SEQUENCE_TRAINING, asking.span, help=reader_keys.INSTEAD_OF_KALDI)


def _table(block: Block, key: str) -> Specifier:
    """CNTK wants a file that names the table. The key may also name it, or an archive."""
    path, setting = block.require(key), block.find(key)
    if setting and is_specifier(setting.text):
        options, name = readable_table(setting.text, setting.span)
        return Specifier(options, block.files.existing(name))
    return Specifier(["ark"], path) if extension(path) == ".ark" else named_table(path)


def open_kaldi_script(block: Block) -> Script:
    """Without `rx`, `scpFile` is Kaldi's own script."""
    if block.get("featureTransform", "") not in ("", "NO_FEATURE_TRANSFORM"):
        help = "apply it first with Kaldi's `nnet-forward`; `contextWindow` splices, and `MeanVarNorm` normalises"
        raise error("`featureTransform` is not supported", block.span_of("featureTransform"), help=help)
    if not block.find("rx"):
        return KaldiScript(Specifier(["scp"], block.require("scpFile")))
    return KaldiScript(_table(block, "rx"), block.require("scpFile"))


def open_kaldi_features(leader: Leader, block: Block, spec: StreamSpec) -> Stream:
    return features_of(leader, block, spec, leader.script if block is leader.block else open_kaldi_script(block))


def open_kaldi_labels(leader: Leader, block: Block, spec: StreamSpec) -> Stream:
    dtype = leader.request.dtype
    warn_of_no_marks(leader, block, spec)
    states, targets = states_and_targets(block, spec, dtype)
    table, delay = _table(block, "mlfFile"), block.get("targets_delay", 0)
    alignments = read_alignments(table, states, leader.keys)
    return Labels(spec, table.path, alignments, dtype, aligned=leader.is_aligned(spec), delay=delay, targets=targets)
