"""The keys of a `reader` block."""

from __future__ import annotations

from collections.abc import Mapping

from brainc.dsl import limits
from brainc.dsl.config import older_keys
from brainc.dsl.config.blocks import Block, Kind, Section
from brainc.dsl.config.kinds import (
    BOOLEAN,
    RANDOMIZE,
    RANDOMIZE_OR_WINDOW,
    READ_PATH,
    TEXT,
    Nested,
    Scalar,
    Several,
    choice,
    count,
    keys,
    local,
    real,
    whole,
)


def _input(stream: Section) -> Kind:
    return Nested((Section("a reader's input", {}, others=Nested((stream,))),))


_TEXT_STREAM = Section(
    "a stream",
    {
        "dim": local(whole(1)),
        "format": local(choice("dense", "sparse")),
        "alias": local(TEXT),
        "definesMBSize": BOOLEAN,
    },
)
_TEXT_FILE: dict[str, Kind] = {
    "file": READ_PATH,
    "input": _input(_TEXT_STREAM),
    **keys(BOOLEAN, "skipSequenceIds keepDataInMemory cacheIndex"),
    **keys(whole(), "maxErrors traceLevel"),
    "chunkSizeInBytes": whole(1),
}

_IMAGE_OPTIONS: dict[str, Kind] = {
    **keys(count(limits.IMAGE_SIDE), "width height"),
    "channels": whole(1),
    **keys(Several(real(0)), "sideRatio areaRatio aspectRatio"),
    **keys(real(0), "brightnessRadius contrastRadius saturationRadius intensityStdDev"),
    **keys(READ_PATH, "meanFile intensityFile"),
    "cropSize": Several(whole()),
    "cropType": choice("Center", "RandomSide", "RandomArea", "MultiView10"),
    "jitterType": choice("None", "UniRatio"),
    "hflip": BOOLEAN,
    "interpolations": Several(choice("nearest", "linear", "cubic", "lanczos")),
    "scaleMode": choice("fill", "crop", "pad"),
    "padValue": whole(-1),
}
_TRANSFORM = Section(
    "a transform",
    {"type": local(choice("Crop", "Scale", "Color", "Intensity", "Mean", "Transpose", "Cast")), **_IMAGE_OPTIONS},
)
_IMAGE_STREAM = Section(
    "a stream",
    {
        "transforms": local(Several(Nested((_TRANSFORM,)), may_be_empty=True)),
        "labelDim": local(whole(1)),
        "labelType": choice("classification", "regression"),
        "mbFormat": choice("nchw", "nhwc", cudnn="nchw", legacy="nhwc"),
        **_IMAGE_OPTIONS,
    },
)
_IMAGE_FILE: dict[str, Kind] = {"file": READ_PATH, **keys(BOOLEAN, "grayscale multiViewCrop"), "verbosity": whole()}

_PLUGIN: dict[str, Kind] = {"type": local(TEXT), "module": TEXT}
TEXT_DESERIALIZER = Section("a text deserializer", _PLUGIN | _TEXT_FILE)
IMAGE_DESERIALIZER = Section("an image deserializer", {**_PLUGIN, **_IMAGE_FILE, "input": _input(_IMAGE_STREAM)})

_FRAMES: dict[str, Kind] = {
    "scpFile": READ_PATH,
    "dim": whole(1),
    "contextWindow": Several(whole()),
    "type": local(TEXT),
    "prefixPathInSCP": TEXT,
    **keys(BOOLEAN, "expandToUtterance definesMBSize"),
}
_LABELS: dict[str, Kind] = {
    **keys(READ_PATH, "mlfFile labelMappingFile labelToTargetMappingFile"),
    "mlfFileList": TEXT,
    **keys(whole(1), "dim labelDim targetDim"),
    "type": local(TEXT),
    "labelType": TEXT,
    **keys(BOOLEAN, "phoneBoundaries definesMBSize cacheIndex"),
}
FEATURES = Section("a stream of features", _FRAMES)
LABELS = Section("a stream of labels", {**_LABELS, "scpFile": local(TEXT)})  # CNTK's configs give one, to no effect
LATTICES = Section("a stream of lattices", {"latticeIndexFile": READ_PATH, "definesMBSize": BOOLEAN})
HMM_BLOCK = Section("a block of HMMs", keys(READ_PATH, "phoneFile transPFile"))
LATTICE_BLOCK = Section(
    "a block of lattices", {**keys(READ_PATH, "denLatTocFile numLatTocFile"), "prefixPathInToc": TEXT}
)
_SPEECH_PLUGIN: dict[str, Kind] = {
    **_PLUGIN,
    **keys(BOOLEAN, "definesMBSize cacheIndex"),
    **keys(whole(), "maxSequenceSize verbosity"),
}
FEATURE_DESERIALIZER = Section("a deserializer of features", {**_SPEECH_PLUGIN, "input": _input(FEATURES)})
LABEL_DESERIALIZER = Section("a deserializer of labels", {**_SPEECH_PLUGIN, "input": _input(LABELS)})
LATTICE_DESERIALIZER = Section("a deserializer of lattices", {**_SPEECH_PLUGIN, "input": _input(LATTICES)})
_BINARY_FILE: dict[str, Kind] = {
    "file": READ_PATH,
    "input": _input(_TEXT_STREAM),  # the file overrules `dim` and `format`
    "keepDataInMemory": BOOLEAN,
    "traceLevel": whole(),
}
BINARY_DESERIALIZER = Section("a binary deserializer", _PLUGIN | _BINARY_FILE)
BASE64_DESERIALIZER = Section(
    "a Base64 deserializer", {**IMAGE_DESERIALIZER.kinds, "maxErrors": whole(), "cacheIndex": BOOLEAN}
)
OTHER_DESERIALIZER = Section("deserializer", _PLUGIN, built=False)
DESERIALIZERS = {
    "CNTKTextFormatDeserializer": TEXT_DESERIALIZER,
    "ImageDeserializer": IMAGE_DESERIALIZER,
    "Base64ImageDeserializer": BASE64_DESERIALIZER,
    "CNTKBinaryFormatDeserializer": BINARY_DESERIALIZER,
    "HTKFeatureDeserializer": FEATURE_DESERIALIZER,
    "HTKMLFDeserializer": LABEL_DESERIALIZER,
    "LatticeDeserializer": LATTICE_DESERIALIZER,
}


def _deserializer(block: Block) -> Section:
    return DESERIALIZERS.get(block.require("type"), OTHER_DESERIALIZER)


_ORDER: dict[str, Kind] = {
    "readerType": TEXT,
    "randomize": RANDOMIZE,
    **keys(whole(), "randomizationWindow randomizationSeed verbosity traceLevel truncationLength numCPUThreads"),
    **keys(BOOLEAN, "sampleBasedRandomizationWindow frameMode truncated prefetch"),
    "nbruttsineachrecurrentiter": Several(whole()),
}
TEXT_READER = Section("a text reader", _ORDER | _TEXT_FILE)
IMAGE_READER = Section("an image reader", _ORDER | _IMAGE_FILE, others=Nested((_IMAGE_STREAM,)))
BINARY_READER = Section("a binary reader", _ORDER | _BINARY_FILE)
BINARY = (BINARY_READER, BINARY_DESERIALIZER)
IMAGES = (IMAGE_READER, IMAGE_DESERIALIZER, BASE64_DESERIALIZER)
COMPOSITE_READER = Section(
    "a reader",
    {
        **_ORDER,
        **keys(BOOLEAN, "multiThreadedDeserialization useNumericSequenceKeys hashSequenceKeys localTimeline checkData"),
        "maxErrors": whole(),
        "deserializers": Several(Nested((*DESERIALIZERS.values(), OTHER_DESERIALIZER), _deserializer)),
    },
)


def _known_by_key(sections: Mapping[str, Section]) -> Kind:
    """Of blocks whose sort is told by a key that they hold. The first of those counts."""

    def choose(block: Block) -> Section:
        return next((section for key, section in sections.items() if block.own(key)), OTHER_BLOCK)

    return Nested((*sections.values(), OTHER_BLOCK), choose)


OTHER_BLOCK = Section("a block without `scpFile` or `mlfFile`", {})
_UTTERANCES: dict[str, Kind] = {
    **_ORDER,
    "randomize": RANDOMIZE_OR_WINDOW,
    "readMethod": choice("blockRandomize", "rollingWindow", "none"),
    "minibatchMode": choice("partial", "full"),
    "nbruttsineachrecurrentiter": Several(whole(1)),
    **keys(whole(), "maxUtteranceLength maxErrors"),
    **keys(BOOLEAN, "useMersenneTwisterRand minimizeReaderMemoryFootprint useNumericSequenceKeys checkData"),
    **keys(TEXT, "pageFilePath unigram"),
}
_HTK_BLOCKS = _known_by_key(
    {
        "mlfFile": LABELS,
        "mlfFileList": LABELS,
        "scpFile": FEATURES,
        "phoneFile": HMM_BLOCK,
        "denLatTocFile": LATTICE_BLOCK,
    }
)
HTK_READER = Section("an HTK reader", _UTTERANCES, others=_HTK_BLOCKS)
HTK_SHIM = Section("an HTK reader", _UTTERANCES, others=_HTK_BLOCKS)  # the same blocks, read as deserializers
KALDI_FEATURES = Section("a stream of features", {**_FRAMES, "rx": READ_PATH, "featureTransform": TEXT})
KALDI_LABELS = Section("a stream of labels", {**_LABELS, "targets_delay": whole()})
KALDI_SEQUENCE_BLOCK = Section(
    "a block of Kaldi's sequence training",
    keys(TEXT, "type rx kaldiModel silPhoneList acousticScale oldAcousticScale lmScale oneSilenceClass"),
)
KALDI_SEQUENCE_TRAINING = "Kaldi's own sequence training (`seqTrainCriterion`, `denlats`) is not supported"
INSTEAD_OF_KALDI = "brainc trains on CNTK's lattices, with `LatticeSequenceWithSoftmax`"
_KALDI_BLOCKS = _known_by_key(
    {"mlfFile": KALDI_LABELS, "scpFile": KALDI_FEATURES, "rx": KALDI_SEQUENCE_BLOCK, "type": KALDI_SEQUENCE_BLOCK}
)
KALDI_READER = Section("a Kaldi reader", {**_UTTERANCES, "seqTrainCriterion": TEXT}, others=_KALDI_BLOCKS)
SPEECH = (HTK_READER, HTK_SHIM, KALDI_READER, FEATURE_DESERIALIZER, LABEL_DESERIALIZER, LATTICE_DESERIALIZER)

OTHER_READER = Section("reader", {"readerType": TEXT}, built=False)
SEVERAL_READERS = Section("list of readers", {"readers": TEXT}, built=False)
READERS = {
    "CNTKTextFormatReader": TEXT_READER,
    "ImageReader": IMAGE_READER,
    "CompositeDataReader": COMPOSITE_READER,
    "HTKMLFReader": HTK_READER,
    "HTKDeserializers": HTK_SHIM,
    "Kaldi2Reader": KALDI_READER,
    "KaldiReader": KALDI_READER,
    "CNTKBinaryReader": BINARY_READER,
    **older_keys.READERS,
}


def _of_library(name: str, sections: Mapping[str, Section], other: Section) -> Section:
    """A reader's or writer's type names one of CNTK's libraries, so on Windows its case did not matter."""
    return next((section for library, section in sections.items() if library.lower() == name.lower()), other)


def _reader(block: Block) -> Section:
    if block.own("readers"):
        return SEVERAL_READERS
    default = "CompositeDataReader" if block.find("deserializers") else "CNTKTextFormatReader"
    return _of_library(block.get("readerType", default), READERS, OTHER_READER)


READER = Nested((*READERS.values(), OTHER_READER), _reader)

_WRITTEN_NODE: dict[str, Kind] = {
    "dim": whole(1),
    "scpFile": READ_PATH,
    "file": local(READ_PATH),
    "type": local(Scalar("`Real`", lambda text: text if text.lower() == "real" else None)),
}
# CNTK's examples repeat the keys of their readers in their writers, where they mean nothing.
_WRITER: dict[str, Kind] = keys(TEXT, "writerType readMethod frameMode truncated miniBatchMode randomize verbosity")
HTK_WRITER = Section("an HTK writer", _WRITER, others=Nested((Section("a node's block", _WRITTEN_NODE),)))
KALDI_WRITER = Section(
    "a Kaldi writer",
    {**_WRITER, "overflowValue": real(), "maxNumOverflowWarning": whole()},
    others=Nested((Section("a node's block", {**_WRITTEN_NODE, "Kaldicmd": TEXT}),)),
)
OTHER_WRITER = Section("writer", {"writerType": TEXT}, built=False)
WRITERS = {
    "HTKMLFWriter": HTK_WRITER,
    "HTKMLFReader": HTK_WRITER,
    "Kaldi2Reader": KALDI_WRITER,
    "KaldiWriter": KALDI_WRITER,
    "LUSequenceWriter": older_keys.LU_WRITER,
}
WRITER = Nested(
    (*WRITERS.values(), OTHER_WRITER), lambda block: _of_library(block.require("writerType"), WRITERS, OTHER_WRITER)
)


def instead_of(unbuilt: Section) -> tuple[Mapping[str, Section], str]:
    """The readers, deserializers or writers that there are, and what a user of another can do."""
    if unbuilt is OTHER_WRITER:
        return WRITERS, "write text with `outputPath` and `format`"
    if unbuilt is SEVERAL_READERS:
        return {}, "give one reader all the streams' blocks, or list `deserializers`, which may each have a file"
    built = READERS if unbuilt is OTHER_READER else DESERIALIZERS
    return built, f"convert the data to CNTK Text Format, for `{next(iter(built))}`"
