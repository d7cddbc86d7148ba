"""`HTKMLFReader` and its relatives, and the deserializers of speech, as one corpus."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from brainc.dsl.config import reader_keys
from brainc.dsl.config.blocks import Block, Section
from brainc.dsl.config.kinds import READ_PATH
from brainc.dsl.config.seeding import wants_cntk_numbers
from brainc.dsl.diagnostics.errors import error
from brainc.formats.data import StreamSpec
from brainc.training.readers.files import declared_streams, open_part
from brainc.training.readers.order import Shuffling
from brainc.training.readers.sources import WINDOW_BYTES, Decoder, Request, Source, optional, wanted_streams
from brainc.training.readers.speech.blocks import Leader, open_features, open_labels, open_script
from brainc.training.readers.speech.corpus import Corpus
from brainc.training.readers.speech.kaldi import (
    open_kaldi_features,
    open_kaldi_labels,
    open_kaldi_script,
    refuse_sequence_training,
)
from brainc.training.readers.speech.lattices import Lattices, open_lattices
from brainc.training.readers.speech.sifting import Rules, usable
from brainc.training.readers.speech.streams import Numbered, Stream

# What opens each sort of block, for the input that is named like it.
STREAMS: dict[Section, Callable[[Leader, Block, StreamSpec], Stream]] = {
    reader_keys.FEATURES: open_features,
    reader_keys.LABELS: open_labels,
    reader_keys.KALDI_FEATURES: open_kaldi_features,
    reader_keys.KALDI_LABELS: open_kaldi_labels,
    reader_keys.LATTICES: open_lattices,
    reader_keys.LATTICE_BLOCK: open_lattices,
}
_SCRIPTS = {reader_keys.FEATURES: open_script, reader_keys.KALDI_FEATURES: open_kaldi_script}
_OLD_READERS = (reader_keys.HTK_READER, reader_keys.KALDI_READER)  # their minibatches count utterances, not frames
_SIFTING = (*_SCRIPTS, reader_keys.LABELS, reader_keys.KALDI_LABELS)  # opened even if no input reads them
_INDEX_BYTES = 24  # that a window takes for each frame, beside its streams


def open_speech(request: Request, parts: Sequence[Block]) -> Source:
    block, is_old = request.block, request.block.section in _OLD_READERS
    refuse_sequence_training(block)
    declared = [declared_streams(part) for part in parts]
    wanted, counted = wanted_streams(request, declared)
    name, first_part, first = _first_features(block, parts, declared)
    by_frame = _is_by_frame(request)
    leader = Leader(
        request, first, _SCRIPTS[first.section](first), wanted[name].axis if name in wanted else None, by_frame, is_old
    )

    streams, unread, decoders = _streams(leader, parts, declared, wanted)
    utterances = usable(leader.script, [*streams, *unread], _rules(request, first_part, by_frame), request.warn)
    counts = block.get("nbruttsineachrecurrentiter", (1,))
    corpus = Corpus(leader.script.path, utterances, streams, request.workers, by_frame=by_frame)
    return Source(
        corpus,
        _shuffling(request, sum(corpus.chunk_samples), sum(stream.frame_bytes for stream in streams)),
        wanted[name].name if is_old and name in wanted and not by_frame else counted,
        decoders,
        only_full=by_frame and optional(block, "minibatchMode") == "full",
        side_by_side=((1,) if request.in_order else counts) if is_old and not by_frame else (),
        slots=counts if block is first_part and not block.get("truncationLength") else (),
        overshoot=0 if is_old or by_frame else max((utterance.frames for utterance in utterances), default=0),
        cntk_order=not by_frame or wants_cntk_numbers(block),  # it takes a step in Python for each sequence
        keys=lambda number: leader.script.entries[number].key,
        listed=len(leader.script.entries),
        files=[*_named_files(declared), *(file for stream in streams for file in stream.files())],
    )


def _named_files(declared: Sequence[dict[str, Block]]) -> Iterator[str]:
    """Of all blocks, whether or not this command opens them."""
    for block in (block for blocks in declared for block in blocks.values()):
        paths = (block.get(key) for key, kind in block.section.kinds.items() if kind is READ_PATH)
        yield from filter(None, paths)


def _first_features(
    block: Block, parts: Sequence[Block], declared: Sequence[dict[str, Block]]
) -> tuple[str, Block, Block]:
    """Their name, their deserializer and their block."""
    for part, blocks in zip(parts, declared, strict=True):
        for name, keys in blocks.items():
            if keys.section in _SCRIPTS and not keys.get("expandToUtterance"):
                return name, part, keys
    help = "a block with `scpFile`, and without `expandToUtterance`, says which utterances are read"
    raise error(f"{block.title} has no features", block.span, help=help)


def _streams(
    leader: Leader, parts: Sequence[Block], declared: Sequence[dict[str, Block]], wanted: dict[str, StreamSpec]
) -> tuple[list[Stream], list[Stream], list[Decoder]]:
    """Those that are read, those that only decide which utterances are, and what completes a minibatch.

    With the second, a pass for statistics has the utterances of training. `write` needs no such streams.
    """
    request, streams, unread, decoders = leader.request, list[Stream](), list[Stream](), list[Decoder]()
    for part, blocks in zip(parts, declared, strict=True):
        own = {name: spec for name, spec in wanted.items() if name in blocks}
        if part.section in reader_keys.SPEECH:
            for name, block in blocks.items():
                if name in own:
                    streams.append(_stream(leader, block, own[name]))
                elif not request.in_order and block is not leader.block and block.section in _SIFTING:
                    unread.append(_stream(leader, block, StreamSpec(name, (), axis=name)))
        elif own or not request.in_order:
            chunks, own_decoders = open_part(request, part, blocks, own, joined=True)
            aligned = [spec.name for spec in own.values() if leader.is_aligned(spec)]
            (streams if own else unread).append(Numbered(chunks, aligned, request.names))
            decoders += own_decoders if own else []
    return streams, unread, decoders + [stream.decode for stream in streams if isinstance(stream, Lattices)]


def _stream(leader: Leader, block: Block, spec: StreamSpec) -> Stream:
    if block.section not in STREAMS:
        raise error(f"the input `{spec.name}` cannot be read from {block.section.title}", block.span)
    return STREAMS[block.section](leader, block, spec)


def _is_by_frame(request: Request) -> bool:
    """`write` always takes whole utterances."""
    block = request.block
    if request.in_order or not block.get("frameMode", block.section is not reader_keys.COMPOSITE_READER):
        return False
    if block.get("truncated"):
        help = "set `frameMode = false`" + ("" if block.find("frameMode") else "; this reader's default is true")
        raise error(
            "`truncated` needs utterances, but the reader is in frame mode", block.span_of("truncated"), help=help
        )
    return True


def _rules(request: Request, first_part: Block, by_frame: bool) -> Rules:
    block, max_errors = request.block, request.block.get("maxErrors", 0)
    if block.section not in _OLD_READERS:
        return Rules(False, max_errors, optional(first_part, "maxSequenceSize") or 0, "maxSequenceSize")
    any_length = by_frame or request.in_order or block.get("truncated")
    return Rules(True, max_errors, 0 if any_length else block.get("maxUtteranceLength", 10_000), "maxUtteranceLength")


def _shuffling(request: Request, frames: int, frame_bytes: int) -> Shuffling | None:
    block = request.block
    if not request.shuffles or optional(block, "readMethod") == "none":
        return None
    seed, randomize = block.get("randomizationSeed", 0), block.get("randomize", True)
    if window := block.get("randomizationWindow", 0):
        return Shuffling(seed, window, block.get("sampleBasedRandomizationWindow", True))
    if randomize is not True:
        return Shuffling(seed, randomize, True)
    fitting = WINDOW_BYTES // (frame_bytes + _INDEX_BYTES)
    return Shuffling(seed, fitting if frames > fitting else 3 * frames, True)  # CNTK's reaches half as far each way
