"""What a native run launches, and what it does with memory."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from native import forms, launches, native
from support import cli, random_inputs
from torch.utils._python_dispatch import TorchDispatchMode

import brainc
from brainc.kernels.body.places import Addresses
from brainc.kernels.kernel import OutOfBounds
from brainc.runtime.native.executor import NativeExecutor
from brainc.runtime.native.memory import LEAST_LENT_ALONE

LSTM = "x = Input {5}; y = RecurrentLSTMLayer {200} (x)"
ROWS = LEAST_LENT_ALONE // 64 // 4 + 1  # so that results are in the pool's blocks
CENTRED = "x = Input {64}; h = Tanh (x); y = h - ReduceMean (h, axis='batch')"


def test_an_lstm_is_one_call_for_all_its_steps():
    net = native(LSTM)

    def launched_for(lengths):
        with launches() as launched:
            net(**random_inputs(net, lengths))["y"].values.sum().backward()
        return launched

    short, long = launched_for([1]), launched_for([9, 4])
    assert short == long and forms(long).count("loop") == 2
    assert not any(call.step.loop for call in long)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view:
            self.seen.add(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("text", "library"),
    [
        (f"{CENTRED} + ReduceMax (BS.Sequences.Gather (Slice (0, 1, x) > 0, Softmax (h)), axis='sequence')", set()),
        ("x = Input {9, sparse=true}; y = Sin (ParameterTensor {(4:9)} * x) + PastValue (4, y) / 2", set()),
        (LSTM, set()),
        ("x = Input {22000}; y = Tanh (ParameterTensor {(50:22000)} * x)", {"mm"}),
    ],
)
def test_torch_computes_only_large_products(text, library):
    operators, run = Operators(), NativeExecutor.__call__

    def watched(*arguments):
        with operators:
            return run(*arguments)

    net = native(text)
    with mock.patch.object(NativeExecutor, "__call__", watched):
        y = net(**random_inputs(net, [3, 4]))["y"].values
        y.backward(torch.ones_like(y))
    assert operators.seen - {"empty", "resize_"} == library and "empty" in operators.seen


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_wrong_offset_is_caught(shift):
    row_start = Addresses.row_start
    with (
        mock.patch.object(Addresses, "row_start", lambda *arguments: row_start(*arguments) + shift),
        pytest.raises(OutOfBounds, match="leaves its buffer"),
    ):
        native("x = Input {20}; y = -x")(x=torch.ones(3, 20))


def centred(x):
    return x.tanh() - x.tanh().mean(0)


def test_a_result_keeps_its_block_until_its_last_view_is_gone():
    net, x = native(CENTRED), torch.randn(3, ROWS, 64, generator=torch.Generator().manual_seed(0))
    view, array = net(x=x[0])["y"][5:], net(x=x[1])["y"].numpy()
    addresses = {net(x=x[2])["y"].data_ptr() for _ in range(9)}
    assert len(addresses) <= 3
    torch.testing.assert_close([view, torch.from_numpy(array)], [centred(x[0])[5:], centred(x[1])])


def test_saved_values_outlive_later_calls():
    net, x = native(CENTRED), torch.randn(2, ROWS, 64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    ours, theirs = (sum(f(part).sin().sum() for part in x) for f in (lambda x: net(x=x)["y"], centred))
    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


def test_threads_that_share_a_network_keep_their_own_results():
    net, x = native(CENTRED), torch.randn(4, ROWS, 64, generator=torch.Generator().manual_seed(0))
    want = [net(x=part)["y"].clone() for part in x]

    def agrees(number):
        kept = net(x=x[number])["y"]
        return all(torch.equal(net(x=x[number])["y"], want[number]) for _ in range(25)) and kept.equal(want[number])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(4)))


def test_a_lack_of_memory_is_the_usual_error(files):
    """The result would take 2^50 bytes, which is more than any machine can address."""
    files(net_bs="x = Input {1}; c = Constant (1, rows=2**14); y = BS.Sequences.Gather (x, x) + c .* Transpose (c)")
    np.savez("in.npz", x=np.full((1, 1), 2.0**20, np.float32))
    refusal = cli("run", "net.bs", "--node", "y", "--input", "in.npz", "--backend", "native", code=1)
    assert "there is not enough memory" in refusal.stderr


def test_sums_reach_past_two_to_the_31_elements():
    """The system provides only those pages of the 4 GiB that are written."""
    rows, width = 2**11 + 1, 2**20
    try:
        x = torch.empty(rows, width, dtype=torch.float16)
    except RuntimeError:
        pytest.skip("4 GiB cannot be reserved")
    x[-1, -3:] = 7
    net = native(
        f"x = Input {{{width}}}; y = ReduceSum (Slice ({width - 3}, {width}, x), axis='sequence')", precision="half"
    )
    assert net(x=brainc.Packed(x, [rows - 1, 1]))["y"][1].tolist() == [7, 7, 7]
