"""Whether data is sparse changes no result. The random programs try longer chains."""

import numpy as np
import pytest
import torch
from support import DEVICE, as_lists, module, run_files

import brainc

DELAYED = "s = SparseInput {(3:2)}; past = PastValue (0, s, initialState=Constant (1) + BS.Constants.Range (3))\n"
SAMPLES = torch.eye(6, device=DEVICE)[[0, 4, 5]]
FIRST = [1, 2, 3, 1, 2, 3]


def test_an_initial_state_keeps_its_size_through_a_reshape(backend):
    text = """s = SparseInput {3}; start = ParameterTensor {3, initValue=0.125}
        y = ReduceSum (NewReshape (PastValue (3, s, initialState=start), (1:3)))"""
    net = module(text, backend)
    y = net(s=brainc.Packed(torch.tensor([0, 1], device=DEVICE), [2]))["y"]
    y.values.sum().backward()
    assert as_lists(y) == [[0.375, 1]] and net.start.grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize("shape", ["6", "(2:3)", "(1:6)", "(3:1:2)"])
def test_an_initial_state_is_broadcast_before_a_reshape(shape, backend):
    text = f"""{DELAYED}view = NewReshape (past, {shape})
        y = NewReshape (view, 6) + 0; z = Pass (view) .* 1; product = BS.Constants.OnesTensor (1:{shape}) * view"""
    net = module(text, backend, outputs=["y", "z", "product"])
    found = {name: as_lists(y) for name, y in net(s=brainc.Packed(SAMPLES.to_sparse(), [2, 1])).items()}
    assert found["y"] == found["z"] == [[FIRST, [1, 0, 0, 0, 0, 0]], [FIRST]]
    assert found["product"] == [[12, 1], [12]]


def test_a_stream_and_a_loop_read_the_same_samples(backend):
    text = f"""{DELAYED}earlier = NewReshape (PastValue (0, NewReshape (past, (2:3)), initialState=2), 6)
        y = ReLU (earlier + PastValue (6, y, defaultHiddenActivation=0))"""
    net, want = module(text, backend), [[2] * 6, [3, 4, 5, 3, 4, 5], [4, 4, 5, 3, 4, 5]]
    assert as_lists(net(s=brainc.Packed(SAMPLES.to_sparse(), [3]))["y"]) == [want]
    stream = net.stream()
    pieces = [stream(s=brainc.Packed(piece.to_sparse(), [len(piece)]))["y"] for piece in SAMPLES.split([1, 2])]
    assert [sample for piece in pieces for sample in as_lists(piece)[0]] == want


LABELS = [  # a sample's entries, and where its first largest value is
    ([], 0),
    ([(0, -1)], 1),
    ([(0, -1), (1, -2), (3, 0)], 2),
    ([(0, -1), (1, 0), (3, -1)], 1),
    ([(0, -3), (1, -2), (2, -1), (3, -2)], 2),
    ([(3, 1), (1, 1)], 1),
    ([(2, 1), (0, 1.5), (2, 1)], 2),
    ([(0, 2), (0, -3)], 1),
    ([(0, 1), (2, np.nan)], 2),
]


def test_the_class_of_a_label_counts_zeros_and_repeats(backend, tmp_path):
    entries = [entry for sample, _ in LABELS for entry in sample]
    inputs = {
        "l.indptr": np.cumsum([0, *(len(sample) for sample, _ in LABELS)]),
        "l.indices": [index for index, _ in entries],
        "l.values": [value for _, value in entries],
        "z": np.eye(4)[[position for _, position in LABELS]],
    }
    text = "l = SparseInput {4}; z = Input {4}; y = ClassificationError (l, z); outputNodes = (y)"
    assert run_files(tmp_path, text, inputs, "--backend", backend)["y"] == 0
