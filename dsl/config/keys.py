"""The keys of a config's top level, of its commands and of their `SGD` blocks, with the type of each."""

from __future__ import annotations

from brainc.dsl import limits
from brainc.dsl.config import older_keys
from brainc.dsl.config.blocks import Block, Kind, Section
from brainc.dsl.config.kinds import (
    BOOLEAN,
    DEVICE,
    NAMES,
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
from brainc.dsl.config.reader_keys import READER, WRITER

BUILDERS = ("SimpleNetworkBuilder", "NDLNetworkBuilder", "BrainScriptNetworkBuilder", "ExperimentalNetworkBuilder")

_AUTO_ADJUST = Section(
    "`AutoAdjust`",
    {
        "autoAdjustLR": choice(
            "none",
            "adjustAfterEpoch",
            "searchBeforeEpoch",
            false="none",
            afterEpoch="adjustAfterEpoch",
            after="adjustAfterEpoch",
            beforeEpoch="searchBeforeEpoch",
            before="searchBeforeEpoch",
        ),
        **keys(real(), "reduceLearnRateIfImproveLessThan increaseLearnRateIfImproveMoreThan"),
        **keys(real(0), "learnRateDecreaseFactor learnRateIncreaseFactor minibatchSearchCriterionErrorMargin"),
        **keys(BOOLEAN, "loadBestModel continueReduce autoAdjustMinibatch"),
        **keys(BOOLEAN, "UseCVSetControlLRIfCVExists UseEvalCriterionControlLR"),
        **keys(whole(), "learnRateAdjustInterval numPrevLearnRates numBestSearchEpoch"),
        **keys(whole(), "minibatchSizeTuningFrequency minibatchSizeTuningMax"),
        **keys(Several(whole()), "numSamples4Search numMiniBatch4LRSearch"),
    },
)

_BLOCK_SIZE = keys(whole(), "blockSize blockSizePerWorker syncPeriod")
_PARALLEL_METHODS = {
    "DataParallelSGD": {
        "gradientBits": Several(whole(1)),
        **keys(BOOLEAN, "useBufferedAsyncGradientAggregation useZeroThresholdFor1BitQuantization"),
    },
    "ModelAveragingSGD": {**_BLOCK_SIZE, "syncFrequencyInFrames": whole()},
    "BlockMomentumSGD": {
        **_BLOCK_SIZE,
        **keys(real(0), "blockLearningRate blockMomentumAsTimeConstant blockMomentumPerSync"),
        **keys(BOOLEAN, "resetSGDMomentum useNesterovMomentum"),
    },
    "DataParallelASGD": {
        **keys(Several(whole()), "syncPeriod syncPeriodPerWorker"),
        **keys(BOOLEAN, "UsePipeline SimModelAverage"),
        "AdjustLearningRateAtBeginning": Unread(),
    },
}
_PARALLEL_TRAIN = Section(
    "`ParallelTrain`",
    {
        "parallelizationMethod": choice("none", *_PARALLEL_METHODS),
        **keys(whole(), "parallelizationStartEpoch syncPerfStats"),
        "distributedMBReading": BOOLEAN,
        **{name: Nested((Section(f"`{name}`", kinds),)) for name, kinds in _PARALLEL_METHODS.items()},
    },
)

_TRACING = keys(NAMES, "traceNodeNamesReal traceNodeNamesCategory traceNodeNamesSparse")
_MINIBATCHES: dict[str, Kind] = {
    "minibatchSize": Several(whole(1)),
    **keys(whole(), "epochSize numMBsToShowResult firstMBsToShowResult maxSamplesInRAM numSubminibatches"),
    **_TRACING,
}
SGD = Section(
    "`SGD`",
    {
        **_MINIBATCHES,
        **keys(whole(), "maxEpochs traceLevel tensorBoardNumMBsToLogResult"),
        **keys(whole(), "maxTempMemSizeInSamplesForCNN packThresholdSizeInKB numMBsToCUDAProfile"),
        **keys(Several(real(0)), "learningRatesPerSample learningRatesPerMB momentumAsTimeConstant"),
        **keys(Several(real(0, below=1)), "momentumPerMB momentumPerSample adamBeta1 dropoutRate"),
        **keys(Several(real()), "batchNormalizationTimeConstant batchNormalizationBlendTimeConstant"),
        "gradUpdateType": choice(
            "none", "adagrad", "rmsProp", "fsAdagrad", "adam", "adamW", normal="none", simple="none"
        ),
        "adamBeta2": real(0, below=1),
        **keys(real(0), "adamEpsilon weightDecay"),
        **keys(real(0), "L1RegWeight L2RegWeight clippingThresholdPerSample gaussianNoiseInjectStd"),
        **keys(real(0), "rms_gamma rms_wgt_inc rms_wgt_dec rms_wgt_max rms_wgt_min"),
        **keys(real(0), "varianceTimeConstant fsAdagradTargetAvDenom minLearningRatePerSample"),
        **keys(BOOLEAN, "useNAG useAdagrad normWithAveMultiplier gradientClippingWithTruncation truncated"),
        **keys(BOOLEAN, "disableRegInBatchNormalization keepCheckPointFiles saveBestModelPerCriterion"),
        **keys(BOOLEAN, "UseAllDataForPreComputedNode gradientcheck"),
        **keys(real(), "sigFigs hSmoothingWeight frameDropThresh"),
        **keys(real(), "seqGammarAMF seqGammarLMF seqGammarBMMIFactor seqGammarWordPen"),
        **keys(BOOLEAN, "seqGammarUsesMBR doReferenceAlign"),
        **keys(TEXT, "trainCriterionNodeName evalCriterionNodeName"),
        **keys(WRITTEN_PATH, "modelPath tensorBoardLogDir"),
        **older_keys.ADAPTATION,
        "AutoAdjust": Nested((_AUTO_ADJUST,)),
        "ParallelTrain": Nested((_PARALLEL_TRAIN,), otherwise=BOOLEAN),
    },
)

_FORMAT = Section(
    "`format`",
    {
        "type": local(choice("real", "category", "sparse", any_case=False)),
        "labelMappingFile": READ_PATH,
        "transpose": BOOLEAN,
        **keys(TEXT, "precisionFormat prologue epilogue elementSeparator sampleSeparator"),
        **keys(TEXT, "sequencePrologue sequenceEpilogue sequenceSeparator"),
    },
)

_EVERY_ACTION: dict[str, Kind] = {
    "action": Several(TEXT),
    "deviceId": DEVICE,
    "traceLevel": whole(),
    "modelPath": WRITTEN_PATH,
}
NDL_BUILDER = Section(
    "`NDLNetworkBuilder`",
    {**keys(TEXT, "networkDescription ndlMacros dumpFileName"), **keys(NAMES, "load run"), "randomSeedOffset": whole()},
)
_BUILDERS = keys(Unread(), " ".join(BUILDERS))
_BUILDERS["SimpleNetworkBuilder"] = Nested((older_keys.SIMPLE_BUILDER,))
_BUILDERS["NDLNetworkBuilder"] = Unread(sections=(NDL_BUILDER,))  # the block may itself be NDL
_TRAIN: dict[str, Kind] = {"SGD": Nested((SGD,)), "reader": READER, "cvReader": READER, "makeMode": BOOLEAN}
_TEST: dict[str, Kind] = {**_MINIBATCHES, "reader": READER, "evalNodeNames": NAMES, "distributedMBReading": BOOLEAN}
ACTIONS: dict[str, dict[str, Kind]] = {
    "train": _BUILDERS | _TRAIN,
    "test": _BUILDERS | _TEST,
    "cv": {**_TEST, "crossValidationInterval": Several(whole()), "sleepTimeBetweenRuns": real(0)},
    "write": {
        **_BUILDERS,
        **_TRACING,
        "reader": READER,
        "writer": WRITER,
        "minibatchSize": Several(whole(1)),
        "epochSize": whole(),
        "outputPath": WRITTEN_PATH,
        "outputNodeNames": NAMES,
        "format": Nested((_FORMAT,)),
        **keys(BOOLEAN, "writeSequenceKey nodeUnitTest"),
    },
    "dumpNode": {
        **keys(TEXT, "nodeName nodeNameRegex"),
        **keys(BOOLEAN, "printValues printMetadata"),
        "outputFile": WRITTEN_PATH,
    },
    "edit": {
        **_BUILDERS,
        "outputModelPath": WRITTEN_PATH,
        "editPath": READ_PATH,
        "ndlMacros": TEXT,
        "makeMode": BOOLEAN,
    },
    "bnstat": {
        "reader": READER,
        "newModelPath": WRITTEN_PATH,
        "itersPerNode": count(limits.ESTIMATION_MINIBATCHES),
        "minibatchSize": Several(whole(1)),
        "enableDistributedMBReading": BOOLEAN,
    },
    "plot": {**keys(WRITTEN_PATH, "outputDotFile outputFile"), "renderCmd": TEXT},
    "adapt": _TRAIN | older_keys.ADAPT,
    **older_keys.ACTIONS,
}
ACTION_ALIASES = {"trainRNN": "train", "eval": "test", "dumpNodes": "dumpNode", "dumpnode": "dumpNode"}


def command_section(*actions: str) -> Section:
    kinds = {name: kind for action in actions for name, kind in ACTIONS[action].items()}
    return Section("the action " + " or ".join(f"`{action}`" for action in actions), {**_EVERY_ACTION, **kinds})


# Of the form that is all BrainScript.
TRAIN_ACTION = Section(
    "a `TrainAction`", {**_EVERY_ACTION, **_TRAIN, "optimizer": _TRAIN["SGD"], "createNetwork": Unread()}
)

TOP_LEVEL = Section(
    "the top level",
    {
        "command": Several(TEXT),
        "precision": choice("float", "double", "bfloat16", any_case=False),
        "deviceId": DEVICE,
        "randomNumbers": choice("brainc", "CNTK"),
        **keys(whole(), "traceLevel traceGPUMemoryAllocations profilerBufferSize"),
        "numCPUThreads": whole(None),
        **keys(WRITTEN_PATH, "stderr doneFile"),
        **keys(TEXT, "currentDirectory WorkDir"),
        **keys(BOOLEAN, "appendLogFile timestamping progressTracing makeMode profilerEnabled profilerSyncGpu"),
        **keys(BOOLEAN, "allowTF32 forceDeterministicAlgorithms forceConstantRandomSeed"),
        **keys(BOOLEAN, "shareNodeValueMatrices optimizeGradientAccumulation"),
        "parallelTrain": SGD.kinds["ParallelTrain"],
    },
)


def precision_of_weights(top: Block) -> str:
    """With `bfloat16` they stay in float."""
    return "double" if top.get("precision") == "double" else "float"
