"""The keys of a `reader` block."""

from __future__ import annotations

from brainc.dsl import limits
from brainc.dsl.config.blocks import Block, Kind, Section
from brainc.dsl.config.kinds import (
    BOOLEAN,
    RANDOMIZE,
    READ_PATH,
    TEXT,
    Nested,
    Several,
    choice,
    count,
    local,
    real,
    whole,
)


def keys(kind: Kind, names: str) -> dict[str, Kind]:
    return dict.fromkeys(names.split(), kind)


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
    "input": Nested((Section("a reader's input", {}, others=Nested((_TEXT_STREAM,))),)),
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
IMAGE_DESERIALIZER = Section(
    "an image deserializer",
    {**_PLUGIN, **_IMAGE_FILE, "input": Nested((Section("a reader's input", {}, others=Nested((_IMAGE_STREAM,))),))},
)
OTHER_DESERIALIZER = Section("deserializer", _PLUGIN, built=False)
DESERIALIZERS = {"CNTKTextFormatDeserializer": TEXT_DESERIALIZER, "ImageDeserializer": IMAGE_DESERIALIZER}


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
COMPOSITE_READER = Section(
    "a reader",
    {
        **_ORDER,
        **keys(BOOLEAN, "multiThreadedDeserialization useNumericSequenceKeys hashSequenceKeys localTimeline checkData"),
        "deserializers": Several(Nested((*DESERIALIZERS.values(), OTHER_DESERIALIZER), _deserializer)),
    },
)
OTHER_READER = Section("reader", {"readerType": TEXT}, built=False)
READERS = {"CNTKTextFormatReader": TEXT_READER, "ImageReader": IMAGE_READER, "CompositeDataReader": COMPOSITE_READER}


def _reader(block: Block) -> Section:
    default = "CompositeDataReader" if block.find("deserializers") else "CNTKTextFormatReader"
    return READERS.get(block.get("readerType", default), OTHER_READER)


READER = Nested((*READERS.values(), OTHER_READER), _reader)
