"""A fault that surfaces inside the library is reported once, at the user's text."""

import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.render import render
from brainc.dsl.reader import parse_network

PRELUDE = (
    "x = Input {3}; im = Input {(4:4:2)}; m = new ComputationNetwork { a = Input {3}; b = Exp (a); c = Tanh (b) }\n"
)

# A text with the marked characters between « and », then what the rendered error must say.
MISTAKES = {
    "y = DenseLayer {«2.5»} (x)": "`DenseLayer` needs a whole number",
    "y = DenseLayer {3, init=«'glorot'»} (x)": "for `init`|'glorotUniform'",
    "y = DenseLayer {3, «activaton»=ReLU} (x)": "did you mean `activation`?",
    "y = «DenseLayer {3} (x, x)»": "`DenseLayer` takes 1 positional argument, not 2",
    "y = «DenseLayer {3, activation='relu'} (x)»": "the string 'relu' cannot be called",
    "y = «LinearLayer {3, inputRank=1, mapRank=1}» (x)": "not both",
    "y = ConvolutionalLayer {«'8'», (3:3)} (im)": "`ConvolutionalLayer` needs a whole number",
    "f = Sequential (ReLU : «ConvolutionalLayer {8, (5:5)}» : ReLU); y = f (im)": "`ConvolutionalLayer`|call of `f`",
    "f = ReLU >> «MaxPoolingLayer {(5:5)}» >> ReLU; y = f (im)": "`MaxPoolingLayer`|call of `f`",
    "y = «Sequential (ReLU : Tanh (x)) (x)»": "item 1 is not one",
    "y = Exp («Sequential (ReLU : DenseLayer) (x)»)": "may be missing its arguments",
    "f = LinearLayer {2}; a = f (x); y = «f (im)»": "cannot multiply [2 x 3] by [4 x 4 x 2]|got its shape here",
    "y = «MergeBinary (Exp, Plus)» (x, x)": "needs two functions",
    "y = «RecurrentLSTMLayer {4} (Constant (1))»": "needs a sequence",
    "y = «BS.RNNs.RecurrentLSTMPStack ((4:4), x, cellDims=4)»[1].h": "index 1 is outside",
    "y = «RNNStack (x, Parameter {0, 0}, numLayers=2)»": "use `OptimizedRNNStack`",
    "y = Dropout (x, rate=«1»)": "less than 1 for `rate`",
    "y = «TopK (x, 4)»": "`TopK` cannot take 4 values from axis 1 of [3]",
    "y = TopK (x, «0»)": "at least 1 for `k`",
    "y = «Sort (x, axis=2)»": "`Sort` has no axis 2",
    "y = CumSum (x, axis=«'batch'»)": "or 'sequence', for `axis`",
    "y = Softmax (x, axis=«'sequense'»)": "did you mean `sequence`?",
    "y = OneHot (x, «2.5»)": "for `numClasses`",
    "y = «RotaryPositions (x, 3)»": "an even number",
    "y = «RotaryPositions (x, 2)»": "3 is not a multiple of 2",
    "y = «CausalConvolutionLayer {0}» (x)": "at least 1",
    "y = «DeltaRuleLayer {5, numHeads=2}» (x)": "must be whole",
    "y = «Square» (x)": "did you mean `CNTK2.Square`?",
    "n = new ComputationNetwork { sum = x «+» im }; y = n.sum": "`+`|[4 x 4 x 2]",
    "y = m.«d»": "`m` has no member `d`",
    "y = «BS.Seq2Seq.GreedySequenceDecoderFrom (x)».z": "needs a network, not a node",
    "y = BS.Network.Edit (m, «m.a», None)": "an edit is a function",
    "y = BS.Network.Edit (m, «node => 1», None)": "must give a node",
    "y = «BS.Network.Edit (m, BS.Network.Editing.ReplaceLinksToNode (m.a, m.c), None)»": "depends on itself",
    "y = «BS.Network.Edit (m, n => if n.name == 'a' then m.b else m.a, None)»": "that they replace by",
    "y = «BS.Network.CloneFunction (m.c, m.b)» (x)": "lead to an output, and `c` does not",
    "y = «BS.Network.CloneFunction (m.a, (m.b : m.c))» (x)": "a node or a record of nodes",
    "y = BS.Network.CloneFunction (m.a, m.c, parameters=«'frozen'») (x)": "'learnable', 'constant', 'shared'",
    "y = BS.Network.CloneFunction (m.a, m.c) («'x'»)": "needs a node in place of `a`",
}


@pytest.mark.parametrize(("marked", "says"), MISTAKES.items())
def test_mistake(marked, says):
    with pytest.raises(Error) as caught:
        parse_network(PRELUDE + marked.replace("«", "").replace("»", ""), "net.bs")
    (found,) = caught.value.diagnostics
    start, end = marked.index("«"), marked.index("»") - 1
    span = found.span
    assert (span.file, span.line) == ("net.bs", 2), render(found)
    assert start < span.column <= end, render(found)
    assert "<library>" not in render(found)
    for words in says.split("|"):
        assert words in render(found)
