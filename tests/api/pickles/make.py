"""Writes pickles with the installed brainc: `python make.py VERSION`. Those that a release wrote are never rewritten.

Each file holds a dict of cases. A case has a module or a stream, inputs, and the outputs that it gave for them.
"""

import gzip
import os
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

import brainc

HERE = Path(__file__).parent

SEQUENCES = """
t = DynamicAxis ()
x = Input {4}
words = Input {7, sparse=true, dynamicAxis=t}
embedded = BS.Sequences.Last (EmbeddingLayer {3} (words))
lstm = RecurrentLSTMLayer {3} (x)
ahead = FutureValue (4, x, timeStep=2, defaultHiddenActivation=0.5)
keep = ReduceSum (x) > 0
kept = BS.Sequences.Gather (keep, x)
spread = BS.Sequences.Scatter (keep, kept)
tail = Slice (-1, 0, x, axis=-1)
joined = Splice (ReconcileDynamicAxis (embedded, x) : RowRepeat (Slice (1, 3, x), 2))
stack = OptimizedRNNStack (ParameterTensor {0:0, initOutputRank=-1}, x, 2, recurrentOp='gru')
same = lstm
mismatched = x + EmbeddingLayer {4} (words)
training = ParameterTensor {4}
type = {training = ParameterTensor {4}}
scaled = Scale (Constant (2), Trace (x .* training + type.training + BS.Constants.One))
outputNodes = (embedded : lstm : ahead : kept : spread : tail : joined : stack : scaled)
"""
IMAGES = """
x = Input {(4:4:2)}
regions = Input {(4:1)}
conv = ConvolutionalLayer {2, (3:3), pad=true} (x)
normal = BatchNormalizationLayer {spatialRank=2} (conv)
pooled = MaxPoolingLayer {(2:2), stride=2} (normal)
unpooled = MaxUnpoolingLayer {(2:2), stride=2} (pooled, normal)
older = MaxPooling (x, 2, 2, 2, 2, imageLayout='cudnn')
cropped = Crop (ConvolutionTransposeLayer {2, (4:4), 2, stride=2} (pooled), x)
region = ROIPooling (x, regions, (2:2))
turned = Dropout (NewReshape (TransposeDimensions (x, 1, 3), (8:4)))
flat = new ComputationNode {operation='LegacyReshape'; inputs=x; numRows=32}
twice = new ComputationNode {operation='RowRepeat'; inputs=flat; numRepeats=2}
standard = (x - Mean (x)) .* InvStdDev (x)
outputNodes = (unpooled : older : cropped : region : turned : twice : standard)
"""
CRITERIA = """
x = Input {3}
y = Input {3}
gain = Input {1}
W = ParameterTensor {(3:3)}
z = TransposeTimes (W, x)
pairs = KhatriRaoProduct (z, y)
ce = CrossEntropyWithSoftmax (y, z) + SquareError (y, z) + Logistic (y, Softmax (z)) + MatrixL2Reg (W)
wrong = ClassificationError (y, z)
rank = LambdaRank (gain, ReduceSum (z), gain .* 0)
cosine = CosDistance (z, y)
contrast = CosDistanceWithNegativeSamples (z, y, Constant (1), Constant (2))
outputNodes = (pairs : ce : wrong : rank : cosine : contrast)
"""
RECURRENT = (
    "x = Input {4}\ny = RecurrentLSTMLayer {3} (x) + PastValue (3, Slice (0, 3, x), timeStep=2)\noutputNodes = (y)"
)
BAG = "words = Input {7, sparse=true}\ny = EmbeddingLayer {3} (words)\noutputNodes = (y)"
CONFIG = """
size = 3
command = train
train = [
    action = train
    BrainScriptNetworkBuilder = [
        x = Input {4}
        y = DenseLayer {$size$, activation=Tanh} (x)
        outputNodes = (y)
    ]
]
"""


def case(module, **inputs):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) / 8)
        return {"module": module.eval(), "inputs": inputs, "outputs": module(**inputs)}


def modules():
    x, words = brainc.Packed(torch.randn(5, 4), [3, 2]), brainc.Packed(torch.tensor([1, 6, 0, 2]), [1, 3])
    pictures = {"x": torch.randn(3, 2, 4, 4), "regions": torch.tensor([[[0.0, 0, 3, 2]]] * 3)}
    images = brainc.compile(IMAGES, dropout_rate=0.25)
    images.load_state_dict({name: value.nan_to_num(0.5) for name, value in images.state_dict().items()})
    images(**pictures)  # moves the running statistics
    labels = {"y": torch.eye(3), "gain": torch.tensor([[2.0], [1], [0]])}
    model = Path(os.path.relpath(HERE.parents[1] / "formats" / "models"))
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "job.cntk")).write_text(CONFIG)
        configured = brainc.compile(config)
    loaded = brainc.load(model / "format1.model")
    loaded_inputs = {name: torch.from_numpy(a) for name, a in np.load(model / "format1.input.npz").items()}
    for name in [name for name in loaded_inputs if name.endswith(".lengths")]:
        values = name.removesuffix(".lengths")
        loaded_inputs[values] = brainc.Packed(loaded_inputs[values], loaded_inputs.pop(name))
    return {
        "sequences": case(brainc.compile(SEQUENCES), x=x, words=words),
        "images": case(images, **pictures),
        "criteria": case(brainc.compile(CRITERIA, backend="torch"), x=torch.randn(3, 3), **labels),
        "alias": case(brainc.compile(RECURRENT + "\nz = y", outputs=["y", "z"], precision="double"), x=x),
        "half": case(brainc.compile(BAG, precision="half", backend="torch", cuda_graphs=False), words=words),
        "bfloat16": case(brainc.compile(BAG, precision="bfloat16", backend="torch", tune=True), words=words),
        "sparse gradients": case(brainc.compile(BAG, sparse_gradients=True), words=words),
        "triton": case(brainc.compile(RECURRENT, backend="triton", loop_strategy="steps"), x=x),
        "config": case(configured, x=x),
        "loaded": case(loaded, **loaded_inputs),
    }


def streams():
    module = brainc.compile(RECURRENT)
    stream, x = module.stream(), brainc.Packed(torch.randn(5, 4), [3, 2])
    with torch.no_grad():
        stream(x=x)
        before, state = pickle.dumps(stream), stream.state_dict()
        outputs = stream(x=x)
    return {
        "stream": pickle.loads(before),
        "text": RECURRENT,
        "parameters": module.state_dict(),
        "state": state,
        "inputs": {"x": x},
        "outputs": outputs,
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    with gzip.open(HERE / f"modules-{sys.argv[1]}.pt.gz", "wb") as file:
        torch.save(modules(), file)
    with gzip.open(HERE / f"stream-{sys.argv[1]}.pickle.gz", "wb") as file:
        pickle.dump(streams(), file)
