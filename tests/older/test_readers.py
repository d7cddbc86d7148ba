"""The older readers, Base64 images, and names as sequence keys."""

import base64
import io
import random
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from brainc import Error
from brainc.formats.data import Csr, StreamSpec

from ..formats.fuzzing import edited, patched
from ..training.processes import start_workers
from ..training.readers.test_sharing import exactly, together
from .jobs import WITH_OLDER, criteria, ids, in_scratch, parameters, reader, rows, run, write  # noqa: F401

UCI = """readerType = UCIFastReader; file = d.txt; randomize = none
    x = { start = 1; dim = 2 }; y = { start = 0; dim = 1; labelMappingFile = labels.txt }
    z = { start = 3; dim = 1; labelType = regression }"""
UCI_STREAMS = StreamSpec("x", (2,)), StreamSpec("y", (3,)), StreamSpec("z", (1,))
UCI_FILES = {"d_txt": "cat 1 2.5 7\n\ndog\t-3  4e1 8 more\n2 0 1 9", "labels_txt": "dog\n2\ncat\n"}

LM = """readerType = LMSequenceReader; file = d.txt; wordclass = vocab.txt
    features = { dim = 0 }; labelIn = { labelType = category }; labels = { labelType = nextWord }"""
LM_STREAMS = StreamSpec("features", (5,), sparse=True), StreamSpec("labels", (4,))
LM_FILES = {
    "vocab_txt": "0 8 </s> 0\n1 4 a 0\n3 1 c 1\n2 2 b 1\n4 1 <unk> 1\n",
    "d_txt": "</s> a b </s>\n</s> </s>\n</s> zebra </s>\n</s> c c </s>\n</s> b a c a b </s>\n</s> b b </s>\n",
}

LU = """readerType = LUSequenceReader; file = d.txt; wordContext = -1:0; wordmap = map.txt; features = { dim = 0 }
    labelIn = { labelType = category; token = words.txt; useWordMap = true; endSequence = END }
    labels = { labelType = category; token = tags.txt; endSequence = stop }"""
LU_STREAMS = StreamSpec("features", (10,)), StreamSpec("labels", (3,))
LU_FILES = {
    "words_txt": "<unk>\na\nb\nB\nEND\n",
    "map_txt": "a a\nb b\nB b\n",
    "tags_txt": "X\nY\nstop\n",
    "d_txt": "a X\nB Y\n\n\nb stop\nnew a X\nEND Y\nb X\nb X\nb Y",
}

LIBSVM = "readerType = LibSVMBinaryReader; file = d.bin; query = { rename = x }"
LIBSVM_STREAMS = StreamSpec("x", (6,), sparse=True), StreamSpec("y", (2,)), StreamSpec("DSSMLabel", (3,))


def libsvm_file():
    first = struct.pack("<2i3f6i4f", 2, 3, 1, 2, 3, 0, 5, 2, 0, 2, 3, 10, 11, 12, 13)
    second = struct.pack("<4i2f", 1, 0, 0, 0, 14, 15)
    head = struct.pack("<2q3i5s2i1si2q", 3, 2, 1, 1, 5, b"query", 6, 1, b"y", 2, 0, len(first))
    return head + first + second


NAMED = """useNumericSequenceKeys = false; randomize = false; chunkSizeInBytes = 12; deserializers = (
    { type = CNTKTextFormatDeserializer; file = a.ctf; input = { x = { dim = 1; format = dense } } } :
    { type = CNTKTextFormatDeserializer; file = b.ctf; input = { y = { dim = 1; format = dense } } })"""
NAMED_STREAMS = StreamSpec("x", (1,)), StreamSpec("y", (1,))
NAMED_FILES = {"a_ctf": "uttA |x 1\nuttA |x 2\nütt-B |x 3\n", "b_ctf": "ütt-B |y 30\nuttA |y 10\n|y 20\n"}

BASE64 = """randomize = false; deserializers = ({ type = Base64ImageDeserializer; file = d.txt
    input = { x = { transforms = ({ type = Scale; width = 2; height = 2; channels = 3 } : { type = Transpose }) }
              y = { labelDim = 2 } } })"""
BASE64_STREAMS = StreamSpec("x", (12,)), StreamSpec("y", (2,), sparse=True)
PIXELS = [12, 22, 32, 42, 11, 21, 31, 41, 10, 20, 30, 40]


def picture():
    image = pytest.importorskip("PIL.Image")
    colours = np.add.outer([[10, 20], [30, 40]], [0, 1, 2]).astype(np.uint8)
    image.fromarray(colours).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


CASES = {
    "UCI": (UCI, UCI_STREAMS, lambda: UCI_FILES),
    "LM": (LM, LM_STREAMS, lambda: LM_FILES),
    "LU": (LU, LU_STREAMS, lambda: LU_FILES),
    "names": (NAMED, NAMED_STREAMS, lambda: NAMED_FILES),
    "Base64": (BASE64, BASE64_STREAMS, lambda: {"d_txt": f"7\t1\t{picture()}\n\n3\t0\t{picture()}\n"}),
    "LibSVM": (LIBSVM, LIBSVM_STREAMS, lambda: {"d_bin": libsvm_file()}),
}


def opened(case, keys="", **options):
    own_keys, streams, files = CASES[case]
    write(**files())
    return reader(f"{own_keys}\n{keys}", *streams, **options)


def everything(case, **options):
    keys, streams, _ = CASES[case]
    return [exactly(batch.minibatch.streams) for batch in reader(keys, *streams, **options).minibatches(4)]


def test_uci_columns_are_numbers_or_labels():
    (batch,) = opened("UCI").minibatches(10)
    assert [rows(batch, name) for name in "xyz"] == [[[1, 2.5], [-3, 40], [0, 1]], [[2], [0], [1]], [[7], [8], [9]]]


def test_uci_takes_another_separator_and_decimal_mark():
    write(d_txt="a,b|1,5|2|0\n", labels_txt="c\nd\na,b\n")
    (batch,) = reader(f'{UCI}; customDelimiter = "|"; customDecimalPoint = ","', *UCI_STREAMS).minibatches(10)
    assert (rows(batch, "x"), rows(batch, "y")) == ([[1.5, 2]], [[2]])


@pytest.mark.parametrize("line", ["cat,,1,2,3", "cat,1, ,2,3", ",cat,1,2,3", "cat,1,2,,3"])
@pytest.mark.parametrize("before", ["", "dog,1,2,3,\n,,,\n"])
def test_uci_columns_do_not_slip_into_an_empty_field(before, line):
    write(**UCI_FILES | {"d_txt": f"{before}{line}\n"})
    with pytest.raises(Error, match=r"the field before `\w+` is empty") as caught:
        list(reader(f'{UCI}; customDelimiter = ","', *UCI_STREAMS).minibatches(10))
    assert caught.value.diagnostics[0].span.line == before.count("\n") + 1


def test_uci_fields_that_nothing_reads_may_be_empty():
    write(**UCI_FILES | {"d_txt": "cat, 1 ,2,3,,more\n,,,\ndog,4,5,6,,\n2,7,8,9,"})
    (batch,) = reader(f'{UCI}; customDelimiter = ","', *UCI_STREAMS).minibatches(10)
    assert (rows(batch, "x"), rows(batch, "z")) == ([[1, 2], [4, 5], [7, 8]], [[3], [6], [9]])


def test_uci_names_a_header_as_the_cause():
    write(**UCI_FILES | {"d_txt": "kind width height age\ncat 1 2 3\n"})
    with pytest.raises(Error, match="if this one is a header"):
        list(reader(UCI, *UCI_STREAMS).minibatches(10))


def test_uci_keys_may_stand_around_the_streams_and_its_name_in_any_case():
    write(d_txt="1\tb\n2\ta\n")
    keys = r"""readerType = ucifastreader; file = d.txt; randomize = none; customDelimiter = "\t"
        allowMapCreation = true; y = { start = 1; dim = 3; labelMappingFile = made.txt }"""
    (batch,) = reader(keys, StreamSpec("y", (3,)), top="labelDim = 3").minibatches(10)
    assert (rows(batch, "y"), Path("made.txt").read_text()) == ([[0], [1]], "b\na\n")


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        (UCI.replace("start = 0; dim = 1", "start = 0; dim = 3"), "such as one-hot labels"),
        (UCI.replace("labelMappingFile = labels.txt", "labelDim = 3"), "write `labelType = regression`"),
        (UCI.replace("start = 0", "start = 1"), "it has `dog`, `2`, `cat`"),
    ],
)
def test_uci_numbers_are_not_taken_for_categories(keys, advice):
    write(**UCI_FILES)
    with pytest.raises(Error, match=advice):
        list(reader(keys, *UCI_STREAMS).minibatches(10))


def test_libsvm_text_is_refused_by_name():
    write(d_bin="+1 1:0.5 3:1\n-1 2:2\n")
    with pytest.raises(Error, match="is LibSVM's text"):
        reader(LIBSVM, *LIBSVM_STREAMS)


def test_a_list_of_readers_is_refused_by_name():
    with pytest.raises(Error, match="the list of readers `a:b` is not supported"):
        reader(f"readers = a:b; a = {{ {UCI} }}; b = {{ {UCI} }}", *UCI_STREAMS)


def test_uci_shuffles_each_pass_anew_and_can_leave_out_a_short_minibatch():
    write(d_txt="".join(f"cat {k} 0 0\n" for k in range(20)), labels_txt=UCI_FILES["labels_txt"])
    first, second = ids(reader(UCI.replace("none", "auto"), *UCI_STREAMS).minibatches(20, samples=40))
    assert first != second and sorted(first) == sorted(second) == list(range(20))
    assert list(map(len, ids(reader(f"{UCI}; minibatchMode = full", *UCI_STREAMS).minibatches(8)))) == [8, 8]


def test_lm_labels_are_the_next_words_with_their_classes():
    batches = list(opened("LM", in_order=True).minibatches(100))
    assert ids(batches) == [[0], [1], [2], [3], [4]]
    assert rows(batches[0], "features") == [[0], [1], [2]]
    assert rows(batches[0], "labels") == [[1, 0, 0, 2], [2, 1, 2, 5], [0, 0, 0, 2]]
    assert rows(batches[1], "features") == [[0], [4]]


@pytest.mark.parametrize(
    ("keys", "size", "counts"),
    [
        ("nbruttsineachrecurrentiter = 0", 13, [1, 1, 3]),
        ("nbruttsineachrecurrentiter = 0", 12, [1, 1, 1, 2]),
        ("nbruttsineachrecurrentiter = 0; cacheBlockSize = 8", 100, [1, 1, 1, 2]),
        ("nbruttsineachrecurrentiter = 2", 1, [1, 1, 1, 2]),
    ],
)
def test_lm_minibatches_have_sentences_of_one_length(keys, size, counts):
    batches = list(opened("LM", keys).minibatches(size))
    assert sorted(map(len, ids(batches))) == counts
    assert all(len(set(batch.minibatch.streams["labels"].lengths)) == 1 for batch in batches)


def test_an_lm_epoch_has_an_order_of_its_own_and_ends_beyond_its_size():
    source = opened("LM", "randomize = none")
    orders = [ids(source.minibatches(1, epoch=epoch)) for epoch in (0, 1, 2, 0)]
    assert orders[0] == orders[3] and len(set(map(str, orders))) == 3
    samples = [batch.samples for batch in source.minibatches(1, samples=6)]
    assert sum(samples[:-1]) <= 6 < sum(samples)


def test_lm_noise_words_follow_the_counts():
    write(**LM_FILES)
    keys = LM.replace("dim = 0", "dim = 0; mode = nce; noise_number = 2000")
    labels = np.array(rows(next(reader(keys, StreamSpec("labels", (4002,)), in_order=True).minibatches(9)), "labels"))
    shares, noise = np.array([8, 4, 2, 1, 1]) / 16, labels[:, 2::2].astype(int)
    np.testing.assert_allclose(labels[:, :2], np.column_stack([[1, 2, 0], np.log(shares[[1, 2, 0]])]), rtol=1e-6)
    np.testing.assert_allclose(labels[:, 3::2], -np.log(shares[noise]), rtol=1e-6)
    np.testing.assert_allclose(np.bincount(noise.ravel()) / noise.size, shares, atol=0.02)


def test_lm_words_alone_are_indices_or_one_hot():
    write(**LM_FILES)
    for size, expected in (1, [[1.0], [2.0], [0.0]]), (5, [[1], [2], [0]]):
        batch = next(reader(f"{LM}; mode = softmax", StreamSpec("labels", (size,)), in_order=True).minibatches(9))
        assert rows(batch, "labels") == expected
        assert isinstance(batch.minibatch.streams["labels"].data, Csr) == (size == 5)


def test_a_model_trained_against_noise_is_tested_with_the_full_softmax():
    net = """features = Input(5); labels = Input(6); E = Parameter(3, 5, initValueScale=20); b = Parameter(1, 5)
        W = Parameter(3, 5, initValueScale=20)
        ce = NCEBasedCrossEntropyWithSoftmax(labels, Times(E, features), W, b, tag=criterion)"""
    write(**LM_FILES | {"d_txt": "</s> a b c </s>\n"}, net_ndl=net)
    config = f"""command = train:test:cv; modelPath = model; mode = softmax; reader = {{ {LM} }}
        train = {{ NDLNetworkBuilder = {{ networkDescription = net.ndl }}
            SGD = {{ maxEpochs = 1; learningRatesPerSample = 0.1 }}
            reader = {{ {LM}; mode = nce; noise_number = 2 }} }}
        test = {{ action = test }}; cv = {{ action = cv; crossValidationInterval = 1:1:1 }}"""
    found, learnt = re.findall(r"Final Results.* ce = (\S+)", run(config).stderr), parameters("model")
    scores = learnt["E"].T[:4] @ learnt["W"] + learnt["b"]
    expected = np.mean(np.log(np.exp(scores).sum(1)) - scores[range(4), [1, 2, 3, 0]])
    assert list(map(float, found)) == pytest.approx([expected] * 2, abs=1e-6)


LM_TRAINING = f"""modelPath = out/model; minibatchSize = 2; train = {{
    SimpleNetworkBuilder = {{ rnnType = CLASSLM; layerSizes = 5:3:5; recurrentLayer = 1; nbrClass = 2
        initValueScale = 40; trainingCriterion = classCrossEntropyWithSoftmax
        evalCriterion = classCrossEntropyWithSoftmax }}
    SGD = {{ maxEpochs = 2; learningRatesPerSample = 1e-8:0.1; momentumPerMB = 0 }}
    reader = {{ {LM}; nbruttsineachrecurrentiter = 2 }}; cvReader = {{ {LM} }} }}"""


def test_the_state_crosses_the_cuts_in_an_lm_sentence():
    pieces = opened("LM", "nbruttsineachrecurrentiter = 2").truncated(2)
    assert sorted(batch.samples for batch in pieces) == [1, 2, 2, 2, 2, 2, 2, 4]
    log = run(LM_TRAINING).stderr
    whole = criteria(log, "Validate")
    assert "warning" not in log
    assert criteria(log)[0] == pytest.approx(whole[0], abs=1e-5) and whole[1] < whole[0]


def test_two_workers_train_on_cut_sentences_as_one_does(tmp_path):
    write(**LM_FILES)
    alone = criteria(run(LM_TRAINING).stderr)
    logs = start_workers(tmp_path, 2, [(tmp_path / "job.cntk", "makeMode=false")], WITH_OLDER)
    assert "2 workers" in logs[0] and criteria(logs[0]) == pytest.approx(alone, abs=1e-5)


def test_lu_sequences_end_at_a_blank_line_a_word_or_a_label():
    batches = list(opened("LU").minibatches(1))
    assert [rows(batch, "labels") for batch in batches] == [[[0], [1]], [[2]], [[0], [1]], [[0], [0], [1]]]
    assert rows(batches[0], "features") == [[1, 6], [1, 7]]
    assert rows(batches[2], "features") == [[0, 1, 5, 6], [0, 1, 5]]


@pytest.mark.parametrize(
    ("keys", "epoch_size", "expected"),
    [
        ("nbruttsineachrecurrentiter = 2", None, [[0], [1], [2], [3]]),
        ("nbruttsineachrecurrentiter = 3", None, [[0, 2], [1], [3]]),
        ("nbruttsineachrecurrentiter = 3; equalLength = false", 100, [[0, 1, 2], [3]]),
        ("", 1, [[0], [1]]),
        ("dataMultiPass = true", 5, [[0], [1], [2], [3], [0], [1]]),
    ],
)
def test_lu_minibatches_and_epochs_count_sequences(keys, epoch_size, expected):
    assert ids(opened("LU", keys).minibatches(1, samples=epoch_size)) == expected


def test_libsvm_groups_are_joined():
    (batch,) = opened("LibSVM").minibatches(10)
    assert (rows(batch, "x"), batch.minibatch.streams["x"].data.values.tolist()) == ([[0, 5], [2], []], [1, 2, 3])
    assert (rows(batch, "y"), rows(batch, "DSSMLabel")) == ([[10, 11], [12, 13], [14, 15]], [[0]] * 3)


def test_files_are_joined_by_names_which_write_shows():
    write(**NAMED_FILES)
    config = f"""command = sum; reader = {{ {NAMED} }}; sum = {{
        action = write; outputPath = "-"; writeSequenceKey = true; format = {{ sequencePrologue = "%k\\s" }}
        BrainScriptNetworkBuilder = {{ x = Input {{1}}; y = Input {{1}}; s = x + y; outputNodes = (s) }} }}"""
    assert run(config).stdout.split() == ["uttA", "11.000000", "22.000000", "ütt-B", "33.000000"]
    write(b_ctf="uttA |y 1\nuttA |y 2\n")
    assert "has no sequence with id ütt-B" in run(config).stderr


def test_base64_images_and_the_faulty_ones_that_are_left_out():
    (batch,) = opened("Base64").minibatches(10)
    assert (rows(batch, "x"), rows(batch, "y"), ids([batch])) == ([PIXELS] * 2, [[1], [0]], [[7, 3]])
    write(d_txt=f"0\t***\n1\t{picture()}\n0\tAAAA\n")
    (batch,) = reader(f"{BASE64}; maxErrors = 2", *BASE64_STREAMS, warnings=(said := [])).minibatches(10)
    assert (rows(batch, "x"), [warning.span.line for warning in said]) == ([PIXELS], [1, 3])
    with pytest.raises(Error, match="`maxErrors` is 1"):
        reader(f"{BASE64}; maxErrors = 1", *BASE64_STREAMS)


@pytest.mark.parametrize("case", list(CASES)[:-1])
def test_files_read_the_same_however_they_were_saved(case):
    write(**(files := CASES[case][2]()))
    expected = everything(case)
    for saved in (
        lambda text: "\ufeff" + text.replace("\n", " \r\n").rstrip(),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
    ):
        write(**{name: saved(text) for name, text in files.items()})
        assert everything(case) == expected


@pytest.mark.parametrize("case", CASES)
def test_every_worker_gets_the_minibatches_of_one(case):
    write(**CASES[case][2]())
    assert together(3, lambda workers: everything(case, workers=workers)) == [everything(case)] * 3


@pytest.mark.parametrize(
    ("case", "files", "message", "place"),
    [
        ("UCI", {"d_txt": "cat 1 2 3\ndog 1 x 3\n"}, "`x` is not a number", (2, 7)),
        ("UCI", {"d_txt": "cat,1,2,3\n"}, "this line has 1 column", (1, 1)),
        ("UCI", {"d_txt": "cat 1 2 3\ncta 1 2 3\n"}, "the label `cta` is not in", (2, 1)),
        ("UCI", {"d_txt": "cat 1e99 2 3\n"}, "too large for float32", (1, 5)),
        ("UCI", {"labels_txt": "cat\ndog\n"}, "gives `y` 2 values", None),
        ("UCI", {"d_txt": " \n"}, "holds no samples", None),
        ("LM", {"vocab_txt": LM_FILES["vocab_txt"].replace("<unk>", "d")}, "`zebra` is not in", (3, 6)),
        ("LM", {"vocab_txt": LM_FILES["vocab_txt"].replace("c 1", "c 0")}, "word 3 has a lower class", None),
        ("LM", {"vocab_txt": "0 1 a 0\n0 1 b 0\n"}, "the index 1 is needed here", (2, 1)),
        ("LM", {"d_txt": "a b\n"}, "holds no sentences", None),
        ("LU", {"d_txt": "a X\na W\n"}, "`W` is not in", (2, 3)),
        ("LU", {"map_txt": "a\n"}, "needs 2 columns", (1, 1)),
        ("LU", {"map_txt": ""}, "holds no words", None),
        ("names", {"b_ctf": "p |y 1\nq |y 1\np |y 1\n"}, "have the id p", None),
        ("Base64", {"d_txt": "2\tAAAA\n"}, "the class 2 is not from 0 to 1", (1, 1)),
        ("Base64", {"d_txt": "1\tA*AA\n"}, "is not in Base64", None),
        ("LibSVM", {"d_bin": libsvm_file()[:-3]}, "has no room", None),
    ],
)
def test_faults_have_their_places(case, files, message, place):
    write(**CASES[case][2]() | files)
    with pytest.raises(Error, match=message) as caught:
        everything(case)
    span = caught.value.diagnostics[0].span
    assert place in (None, (span.line, span.column))


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("case", CASES)
def test_a_damaged_file_gives_a_result_or_an_error(case):
    rng, files = random.Random(0), CASES[case][2]()
    for _ in range(60):
        name, content = rng.choice(list(files.items()))
        write(**files | {name: patched(rng, content) if case == "LibSVM" else edited(rng, content.encode())})
        try:
            everything(case)
        except Error as fault:
            assert fault.diagnostics and str(fault).replace("\n", "").isprintable()
