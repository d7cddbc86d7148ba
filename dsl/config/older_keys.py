"""The keys of what CNTK had before BrainScript: the simple builder, the older readers, and the rarer actions."""

from __future__ import annotations

from brainc.dsl import limits
from brainc.dsl.config.blocks import Kind, Section
from brainc.dsl.config.kinds import (
    BOOLEAN,
    RANDOMIZE,
    RANDOMIZE_OR_WINDOW,
    READ_PATH,
    TEXT,
    WRITTEN_PATH,
    Nested,
    Several,
    Unread,
    choice,
    count,
    keys,
    local,
    real,
    whole,
)

_CRITERIA = (
    "crossEntropyWithSoftmax",
    "squareError",
    "logistic",
    "classCrossEntropyWithSoftmax",
    "noiseContrastiveEstimation",
)
_NETWORKS = ("SIMPLENET", "SIMPLERNN", "LSTM", "CLASSLM", "CLASSLSTM", "NCELSTM", "CLSTM", "LBLM", "NPLM", "CRF")
SIMPLE_BUILDER = Section(
    "`SimpleNetworkBuilder`",
    {
        "rnnType": choice(*_NETWORKS),
        "layerSizes": Several(whole(1)),
        "layerTypes": Several(choice("Sigmoid", "Tanh", "RectifiedLinear", "None")),
        "trainingCriterion": choice(*_CRITERIA),
        "evalCriterion": choice(*_CRITERIA, "classificationError", errorPrediction="classificationError"),
        **keys(BOOLEAN, "uniformInit applyMeanVarNorm needPrior addDropoutNodes sparseInput"),
        **keys(BOOLEAN, "constInputGateValue constForgetGateValue constOutputGateValue"),
        **keys(real(), "initValueScale defaultHiddenActivity inputGateInitVal forgetGateInitVal outputGateInitVal"),
        **keys(Several(whole(), may_be_empty=True), "recurrentLayer directConnect"),
        **keys(whole(), "lookupTableOrder vocabSize nbrClass auxFeatDim"),
        "noise_number": count(limits.NEGATIVE_SAMPLES),
    },
)

# Of a binary cache that these readers could write. The text is read every time here, so they have no effect.
_CACHE = keys(local(Unread()), "wfile wsize wrecords windowSize elementSize mapping category writerType")
_READER: dict[str, Kind] = {
    **_CACHE,
    "readerType": TEXT,
    "file": READ_PATH,
    "randomize": RANDOMIZE,
    **keys(whole(), "randomizationSeed traceLevel verbosity"),
    "prefetch": BOOLEAN,
}
_STREAM: dict[str, Kind] = {
    **_CACHE,
    "dim": local(whole()),
    "labelDim": whole(),
    "sectionType": local(TEXT),
    "labelMappingFile": READ_PATH,
}
_MINIBATCH_MODE = {"minibatchMode": choice("partial", "full")}
_MARKERS = keys(TEXT, "beginSequence endSequence")


def _reader(title: str, kinds: dict[str, Kind], stream: dict[str, Kind]) -> Section:
    return Section(title, _READER | kinds, others=Nested((Section("a stream", _STREAM | stream),)))


UCI_READER = _reader(
    "a `UCIFastReader`",
    {
        **_MINIBATCH_MODE,
        "randomize": RANDOMIZE_OR_WINDOW,
        **keys(TEXT, "customDelimiter customDecimalPoint"),
        "allowMapCreation": BOOLEAN,
    },
    {"file": READ_PATH, "start": whole(), "labelType": choice("category", "regression", "none")},
)
LM_READER = _reader(
    "an `LMSequenceReader`",
    {"wordclass": READ_PATH, "unk": TEXT, "cacheBlockSize": whole(1), "nbruttsineachrecurrentiter": Several(whole())},
    {
        **_MARKERS,
        "labelType": local(choice("category", "nextWord", "none")),
        "mode": choice("class", "softmax", "nce"),
        "noise_number": count(limits.NEGATIVE_SAMPLES),
    },
)
LU_READER = _reader(
    "an `LUSequenceReader`",
    {
        "wordmap": READ_PATH,
        **keys(TEXT, "unk inputLabel outputLabel"),
        "wordContext": Several(whole(None)),
        "nbruttsineachrecurrentiter": Several(whole()),
        **keys(BOOLEAN, "equalLength dataMultiPass"),
    },
    {
        **_MARKERS,
        "labelType": local(TEXT),
        "mode": choice("plain", "class"),
        "token": READ_PATH,
        "useWordMap": BOOLEAN,
    },
)
LIBSVM_READER = Section(
    "a `LibSVMBinaryReader`",
    {**_READER, **_MINIBATCH_MODE, "randomize": RANDOMIZE_OR_WINDOW, "minibatch": local(whole())},
    others=Nested((Section("a stream", {"rename": local(TEXT)}),)),
)
READERS = {
    "UCIFastReader": UCI_READER,
    "LMSequenceReader": LM_READER,
    "LUSequenceReader": LU_READER,
    "LibSVMBinaryReader": LIBSVM_READER,
}
LU_WRITER = Section(
    "an `LUSequenceWriter`",
    {"writerType": TEXT},
    others=Nested((Section("an output", {"file": local(WRITTEN_PATH), "token": READ_PATH, "nbest": whole(1)}),)),
)

ADAPTATION: dict[str, Kind] = {"adaptationRegType": choice("none", "KL"), "adaptationRegWeight": real(0)}  # of `SGD`
ADAPT: dict[str, Kind] = {"origModelFileName": WRITTEN_PATH, "refNodeName": TEXT}  # beside the keys of `train`
ACTIONS: dict[str, dict[str, Kind]] = {
    "SVD": {
        "outputModelPath": WRITTEN_PATH,
        "nodeNameRegex": TEXT,
        "keepRatio": real(0),
        "SVDConfig": READ_PATH,
        "alignedSize": whole(1),
    },
    "createLabelMap": {"section": TEXT, "minibatchSize": Several(whole(1))},
    "writeWordAndClass": {
        **_MARKERS,
        "inputFile": READ_PATH,
        **keys(whole(), "vocabSize nbrClass cutoff"),
        "unk": TEXT,
        **keys(WRITTEN_PATH, "outputVocabFile outputWord2Cls outputCls2Index outputMappingFile"),
        **keys(BOOLEAN, "makeMode printValues"),
    },
}
WITHOUT_NETWORK = {"createLabelMap", "writeWordAndClass"}
