"""Greedy and beam decoding, against searches in NumPy."""

import numpy as np
import pytest
from support import cli

WORDS, LENGTHS = 4, (4, 1, 3)
TRAINED = """
trained = new ComputationNetwork {{
    inputSequence = Input {{2, dynamicAxis='source'}}
    labelSequence = Input {{4}}
    E = Parameter {{3, 4}}; U = Parameter {{5, 2}}; W = Parameter {{5, 0}}
    H = Parameter {{5, 5}}; V = Parameter {{4, 5}}
    Embed (words) = {embedded}
    beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1:1))
    decoderHistoryHook = Pass (Embed (labelSequence))
    decoderHistoryFromOutput = Pass (Embed (Hardmax (z)))
    summary = SplitDimension (U * BS.Sequences.Last (inputSequence), 1, 1)
    history = BS.Boolean.If (BS.Loop.IsFirst (labelSequence), 0, BS.Loop.Previous (decoderHistoryHook))
    h = Tanh (summary + W * history + H * BS.Loop.Previous (h * beamSearchReorderHook))
    z = 2 * (V * h)
    ce = Pass (ReduceLogSum (z) - TransposeTimes (labelSequence, z), tag='criterion')
}}
"""


def search(p, source, length, width):
    """The words of the best path that a beam of this width finds."""
    paths = [(0.0, [], np.full(5, 0.1))]
    table = p.get("E", np.eye(WORDS))
    for _ in range(length):
        longer = []
        for score, words, h in paths:
            h = np.tanh(p["U"] @ source[-1] + (p["W"] @ table[:, words[-1]] if words else 0) + p["H"] @ h)
            z = 2 * p["V"] @ h
            longer += [(score + z[word] - np.logaddexp.reduce(z), [*words, word], h) for word in range(WORDS)]
        paths = sorted(longer, key=lambda path: -path[0])[:width]
    return np.eye(WORDS)[paths[0][1]]


@pytest.mark.parametrize("embedded", ["words", "E * words"])
@pytest.mark.parametrize(
    ("decoder", "width"),
    [
        ("BS.Seq2Seq.GreedySequenceDecoderFrom (trained)", 1),
        *((f"BS.Seq2Seq.BeamSearchSequenceDecoderFrom (trained, {width})", width) for width in (1, 3, 6)),
    ],
)
def test_decoder(run, same, draw, decoder, width, embedded):
    lengths = LENGTHS * 6
    source, labels = draw(lengths[::-1], 2), draw(lengths, WORDS)
    text = TRAINED.format(embedded=embedded) + f"d = {decoder}; y = d.decodeOut"
    got = run(text, inputSequence=source, labelSequence=labels)
    wanted = [search(got.p, *pair, width) for pair in zip(source, lengths, strict=True)]
    same(got.y, wanted)
    greedy = [search(got.p, *pair, 1) for pair in zip(source, lengths, strict=True)]
    assert (width == 1) == all(map(np.array_equal, wanted, greedy))  # so a beam that did not search would be caught


def test_a_decoder_passes_on_its_inputs_and_labels(run, same, draw):
    source, labels = draw((2, 3, 1), 2), draw(LENGTHS, WORDS)
    text = TRAINED.format(embedded="words") + "d = BS.Seq2Seq.GreedySequenceDecoderFrom (trained); y = d."
    same(run(text + "inputsOut", inputSequence=source).y, source)
    same(run(text + "labelsOut", labelSequence=labels).y, labels)


def test_the_best_scores_come_in_order(run, same, backend):
    got = run("x = Input {(2:2)}; y = BS.Seq2Seq.GetTopNTensor (3, x)", backend, x=[[[[5, 9], [-1e35, 5]]]])
    same(got.y, [np.eye(4)[[1, 0, 3]].reshape(3, 2, 2)])


def test_beam_search_on_each_back_end(run, same, draw, backend):
    source, labels = draw((2, 3, 1), 2), draw(LENGTHS, WORDS)
    text = TRAINED.format(embedded="words") + "y = BS.Seq2Seq.BeamSearchSequenceDecoderFrom (trained, 2).decodeOut"
    got = run(text, backend, inputSequence=source, labelSequence=labels)
    same(got.y, [search(got.p, *pair, 2) for pair in zip(source, LENGTHS, strict=True)])


ATTENDING = """
trained = new ComputationNetwork {
    inputSequence = Input {2, dynamicAxis='source'}
    labelSequence = Input {3}
    beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1:1))
    decoderHistoryHook = Pass (labelSequence)
    Reordered (state, layerIndex=0) =
        BS.RNNs.PreviousHC ({ h = state.h * beamSearchReorderHook; c = state.c * beamSearchReorderHook; dim = 4 })
    encoder = BS.RNNs.RecurrentLSTMP (5, inputSequence)
    attend = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (2, 3, labelSequence, encoder)
    history = BS.Loop.PreviousOrDefault (decoderHistoryHook)
    decoder = BS.RNNs.RecurrentLSTMP (4, history, previousHook=Reordered, augmentInputHook=attend, augmentInputDim=5)
    z = 3 * (Parameter {3, 4} * decoder.h)
    logProbability = ReduceSum (ReduceSum (labelSequence .* LogSoftmax (z)), axis='sequence')
}
"""


def test_a_wide_beam_with_attention_finds_the_likeliest_of_all_sequences(run, same, draw):
    candidates = [np.eye(3)[list(words)] for words in np.ndindex(3, 3, 3)]
    sources = [3 * source for source in draw((2, 4, 1, 3), 2)]
    pairs = {"inputSequence": [s for s in sources for _ in candidates], "labelSequence": candidates * len(sources)}
    scores = np.reshape(run(ATTENDING + "y = trained.logProbability", **pairs).y, (len(sources), -1))
    text = ATTENDING + "y = BS.Seq2Seq.BeamSearchSequenceDecoderFrom (trained, 9).decodeOut"
    got = run(text, inputSequence=sources, labelSequence=candidates[: len(sources)])
    same(got.y, [candidates[best] for best in scores.argmax(1)])


@pytest.mark.parametrize("decoder", ["GreedySequenceDecoderFrom (saved)", "BeamSearchSequenceDecoderFrom (saved, 3)"])
def test_a_saved_models_decoder_has_cntks_names_and_no_warning(decoder, tmp_path):
    (tmp_path / "n.bs").write_text(TRAINED.format(embedded="words").split("{", 1)[1].rpartition("}")[0])
    cli("convert", tmp_path / "n.bs", "-o", tmp_path / "m")
    network = "BS.Seq2Seq." + decoder.replace("saved", f"BS.Network.Load ('{tmp_path}/m')")
    (tmp_path / "c.cntk").write_text(f"BrainScriptNetworkBuilder = ({network})")
    result = cli("check", tmp_path / "c.cntk")
    assert "warning" not in result.stderr and "\nnetwork.decodeOut " in result.stdout
