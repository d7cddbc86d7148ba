"""Lattices on their way from a reader through training."""

import re
import shutil

import numpy as np
import pytest
from speech.lattice_corpus import criterion, encoded, utterance, write_corpus
from support import DATA, ROOT, cli, needs_data

from brainc.formats.models.opening import read_model

from .jobs import assert_same, numbers, values
from .processes import forked, start_workers

SPOKEN = [utterance(seed) for seed in range(7)]
OPTIONS = {"seqGammarAMF": 3, "seqGammarBMMIFactor": 0.1, "hSmoothingWeight": 0.9}
STATED = [f"{name}={value}" for name, value in OPTIONS.items()]
CRITERIA = {
    "new": f"""axis = DynamicAxis (); lattice = Input {{1, dynamicAxis=axis}}
        cr = LatticeSequenceWithSoftmax (labels, z, z, lattice, 'den.lats.symlist', 'model.tying', 'states.list',
                                         'model.transprob', {", ".join(STATED)})""",
    "old": "cr = new ComputationNode { operation = 'SequenceWithSoftmax'; inputs = (labels : z : z) }",
}
FEATURES = "features = { scpFile = features.scp; dim = 8 }"
LABELS = "labels = { mlfFile = labels.mlf; labelMappingFile = states.list; dim = 8 }"
READERS = {
    "new": f"""randomize = false; deserializers = (
        {{ type = HTKFeatureDeserializer; definesMBSize = true; input = {{ {FEATURES} }} }} :
        {{ type = HTKMLFDeserializer; input = {{ {LABELS} }} }} :
        {{ type = LatticeDeserializer; input = {{ lattice = {{ latticeIndexFile = index.txt }} }} }})""",
    "old": f"""readerType = HTKMLFReader; frameMode = false; nbruttsineachrecurrentiter = 7; {FEATURES}; {LABELS}
        hmms = {{ phoneFile = model.tying; transPFile = model.transprob }}; lattices = {{ denLatTocFile = "*.toc" }}""",
}
both = pytest.mark.parametrize("kind", CRITERIA)


def job(folder, kind, *changes, lattices=None):
    """One step at rate 1 for a bias, which starts at 0. `changes` are pairs of texts."""
    folder.mkdir(exist_ok=True)
    write_corpus(folder, SPOKEN, lattices)
    text = f"""
        command = train; precision = double; modelPath = "{folder}/out/model"; makeMode = false
        reader = {{ {READERS[kind]} }}
        train = {{
            action = train
            BrainScriptNetworkBuilder = {{
                features = Input {{8}}; labels = Input {{8}}; b = ParameterTensor {{8, init='zero'}}; z = features + b
                {CRITERIA[kind]}
                errors = ClassificationError (labels, z); criterionNodes = (cr); evaluationNodes = (errors)
            }}
            SGD = {{ maxEpochs = 1; minibatchSize = 1000; learningRatesPerSample = 1; momentumPerMB = 0
                     {"; ".join(STATED)} }}
        }}
        test = {{ action = test }}
    """
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "job.cntk").write_text(text)
    return folder / "job.cntk"


def run(config, *arguments, code=0):
    return cli("exec", config, *arguments, "--backend", "native", code=code).output


def totals(utterances, bias=0):
    """The value for a frame, the gradient of the bias, and the frames."""
    scores = [x.features.astype(float) + bias for x in utterances]
    each = [criterion(x, z, z, **OPTIONS) for x, z in zip(utterances, scores, strict=True)]
    frames = sum(map(len, scores))
    return sum(value for value, _ in each) / frames, sum(gradient.sum(0) for _, gradient in each), frames


def assert_step(folder, log, utterances=SPOKEN):
    value, gradient, frames = totals(utterances)
    assert_same(values(folder / "out/model"), {"b": -gradient})
    assert numbers(log, "cr") == pytest.approx([value], abs=1e-7) and f"* {frames}; errors" in log


@both
@pytest.mark.parametrize("parts", ["numSubminibatches=1", "numSubminibatches=3"])
def test_sub_minibatches_give_the_step_of_the_whole(tmp_path, kind, parts):
    log = run(job(tmp_path, kind), parts)
    assert "warning" not in log
    assert_step(tmp_path, log)


@forked
def test_workers_give_the_step_of_the_whole(tmp_path):
    """With one utterance a minibatch, all workers but one have nothing."""
    single = "minibatchSize = 1000", "minibatchSize = 1"
    jobs = [[job(tmp_path / "new", "new")], [job(tmp_path / "old", "old"), "numSubminibatches=2"]]
    logs = start_workers(tmp_path, 3, [*jobs, [job(tmp_path / "single", "new", single)]])[0].split("COMPLETED")
    for kind, log in zip(CRITERIA, logs, strict=False):
        assert_step(tmp_path / kind, log)
    run(job(tmp_path / "alone", "new", single))
    assert_same(values(tmp_path / "single/out/model"), values(tmp_path / "alone/out/model"))


@both
def test_a_saved_model_is_validated_and_tested_with_its_options(tmp_path, kind):
    config = job(tmp_path, kind, ("action = train", f"action = train; cvReader = {{ {READERS[kind]} }}"))
    log, after = run(config, "command=train:test"), totals(SPOKEN, -totals(SPOKEN)[1])[0]
    assert numbers(log, "cr", "Validate") == pytest.approx([after], abs=1e-7)
    assert numbers(log, "cr", "Final Results") == pytest.approx([after] * 2, abs=1e-7)
    assert len(read_model(tmp_path / "out/model").find("cr").inputs) == (3 if kind == "old" else 4)


def test_without_defines_mb_size_the_bytes_of_lattices_count(tmp_path):
    size = sum(-(-len(encoded(x)) // 4) for x in SPOKEN[:3])
    changes = ("definesMBSize = true;", ""), ("minibatchSize = 1000", f"minibatchSize = {size}")
    log = run(
        job(tmp_path, "new", *changes, lattices=list(map(encoded, SPOKEN))), "traceLevel=1", "numMBsToShowResult=1"
    )
    assert int(re.search(r"Minibatch\[ *1- *1.*?\* (\d+)", log)[1]) == totals(SPOKEN[:3])[2]


@both
def test_a_damaged_lattice_stops_training_unless_errors_are_allowed(tmp_path, kind):
    lattices = list(map(encoded, SPOKEN))
    lattices[2] = lattices[2].replace(b"ALNS", b"????")
    config = job(tmp_path, kind, lattices=lattices)
    place = f"the lattice of `u2` at byte {len(lattices[0] + lattices[1])} of {tmp_path}/den.lats"
    assert f"{place}: the marker `ALNS` is missing" in run(config, code=1)
    log = run(config, "maxErrors=1")
    assert "1 of the 7 utterances" in log and place in log
    assert_step(tmp_path, log, SPOKEN[:2] + SPOKEN[3:])


@both
def test_missing_lattices_and_those_of_other_lengths(tmp_path, kind):
    """The older reader leaves out an utterance whose lattice has another length."""
    config = job(tmp_path, kind, lattices=list(map(encoded, [utterance(0, steps=9), *SPOKEN[1:6]])))
    assert "the utterance `u0` has" in run(config, code=kind == "new")
    log = run(config, f"maxErrors={int(kind == 'new')}")
    assert "2 of the 7 utterances" in log
    assert_step(tmp_path, log, SPOKEN[1:6])


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("old", ("maxEpochs", "doReferenceAlign = true; maxEpochs"), "does not support `doReferenceAlign`"),
        ("old", ("seqGammarAMF=3", "seqGammarAMF=0"), "needs a `seqGammarAMF` above 0"),
        ("old", ("frameMode = false; nbruttsineachrecurrentiter = 7;", ""), "the reader is in frame mode"),
        ("old", ("*.toc", "*.tocs"), "no file matches *.tocs"),
        ("old", ("phoneFile = model.tying;", ""), "needs a block with `phoneFile` and `transPFile`"),
        ("old", (READERS["old"], READERS["new"]), "has no lattices for `cr`"),
        ("old", ("makeMode", "truncated = true; makeMode"), "needs whole sequences"),
        ("new", ("makeMode", "truncated = true; makeMode"), "needs whole sequences"),
        ("new", ("index.txt", "den.lats.toc"), "which this line names as a table of contents"),
        ("old", ("denLatTocFile", "prefixPathInToc = lost; denLatTocFile"), "there is no file lost/den.lats"),
        ("new", ("'model.tying'", "'model.typing'"), "cannot read model.typing: no such file"),
        ("new", ("= (cr)", "= (sum); sum = ReduceSum (lattice * ReduceSum (b))"), "holds the lattices of `cr`"),
        ("new", (CRITERIA["new"], "lattice = Input {1}; cr = b * lattice"), "is not the fourth input"),
    ],
    ids=range(13),
)
def test_mistakes_in_the_config(tmp_path, kind, change, message):
    assert message in run(job(tmp_path, kind, change), code=1)


def test_options_in_sgd_that_the_node_does_not_take_draw_a_warning(tmp_path):
    log = run(job(tmp_path, "new", ("maxEpochs", "seqGammarLMF = 2; maxEpochs")))
    assert "`seqGammarLMF` in `SGD` has no effect on `cr`" in log
    assert_step(tmp_path, log)


def test_adjusting_the_rate_by_a_rising_criterion_draws_a_warning(tmp_path):
    config = job(tmp_path, "old", ("maxEpochs", "AutoAdjust = { autoAdjustLR = adjustAfterEpoch }; maxEpochs"))
    assert "`autoAdjustLR` takes a lower `cr` for a better one" in run(config)
    assert "warning" not in run(config, "UseEvalCriterionControlLR=true")


@both
def test_a_nan_is_traced_to_its_node(tmp_path, kind):
    log = run(job(tmp_path, kind, ("z = features + b", "angle = Asin (features + 9); z = angle + b")), code=1)
    assert "training has stopped" in log and "`angle`" in log


@both
def test_training_goes_on_from_a_checkpoint(tmp_path, kind):
    config = job(
        tmp_path / "broken",
        kind,
        ("makeMode = false", "keepCheckPointFiles = true"),
        ("maxEpochs = 1", "maxEpochs = 2"),
    )
    run(config)
    whole = values(tmp_path / "broken/out/model")
    for name in "model", "model.ckp":
        (tmp_path / "broken/out" / name).unlink()
    assert "Starting from checkpoint" in run(config)
    assert_same(values(tmp_path / "broken/out/model"), whole)


def test_the_older_node_has_no_value_without_a_reader(tmp_path):
    log = cli("compile", job(tmp_path, "old"), "--node", "cr", "-o", tmp_path / "built", code=1).output
    assert "gets its lattices from the reader" in log


@pytest.mark.parametrize("name", ["binary", "protobuf"])
def test_models_that_cntk_saved(tmp_path, name):
    """`lattice_models/make.py` made them. They must give what the same network gives from its text."""
    case, model = shutil.copytree(ROOT / "tests/speech/cases/lattice-mmi", tmp_path / "case"), f"{name}.model"
    shutil.copy(ROOT / "tests/speech/lattice_models" / model, case)
    options = "hSmoothingWeight=0.75, frameDropThresh=0.125, seqGammarAMF=3, seqGammarLMF=2, seqGammarBMMIFactor=0.25"
    text = re.sub(
        r"(?<='model.transprob',)[^)]*",
        f"{options}, seqGammarWordPen=-0.5, tag='criterion'",
        (case / "net.cntk").read_text(),
    )
    (case / "own.cntk").write_text(text)
    builder = (
        f"BrainScriptNetworkBuilder = {{ cr = BS.Network.Load ('{case / model}').cr; criterionNodes = (cr) }}\n SGD"
    )
    (case / "loaded.cntk").write_text(re.sub(r"BrainScriptNetworkBuilder.*?SGD", builder, text, flags=re.DOTALL))
    found = []
    for config in "own", "loaded":
        log = run(case / f"{config}.cntk", "command=learn", f"modelPath={case / config}")
        (weights,) = (x for node, x in values(case / config).items() if node.endswith("W"))
        found.append({"value": numbers(log, "cr"), "weights": weights})
    assert_same(*found, tolerance=1e-6)


@needs_data
def test_the_mmi_value_rises_on_an4(tmp_path):
    """On a tenth of the utterances."""
    folder = shutil.copytree(DATA / "an4", tmp_path / "an4", copy_function=shutil.copyfile)
    (folder / "glob_0000.scp").write_text("".join((DATA / "an4/glob_0000.scp").read_text().splitlines(True)[::10]))
    log = run(ROOT / "examples/speech.cntk", f"DataDir={folder}", f"OutputDir={tmp_path}")
    rising = numbers(log, "mmi")
    assert "warning" not in log and len(rising) == 3 and np.diff(rising).min() > 0
