"""No result depends on the number of threads."""

import ctypes

import pytest
import torch
from llvmlite.binding import address_of_symbol
from native import forms, launches, native, threads
from support import random_inputs, values_and_gradients

from brainc.kernels.cpu.llvm.build import define_symbol
from brainc.kernels.cpu.llvm.team import PARALLEL_FOR
from brainc.runtime.native import cache, steps

RAGGED = [700, 0, 1, 1300, 33, 0, 257, *range(1, 60)]
CELL = "x = Input {{{0}}}; H = ParameterTensor {{({0}:{0})}}; y = Tanh (x + H * PastValue ({0}, y))"
ATTENTION = """x = Input {(16:2)}; k = Across (x, x, causal=true)
y = ReduceSum (Softmax (ReduceSum (x .* k, axis=1), axis='across') .* k, axis='across')"""
FRAMES = {  # the form that must be shared out, the network, and its sequences
    "rows": ("tiles", "x = Input {131}; y = Softmax (x)", RAGGED),
    "single numbers": ("tiles", "x = Input {1}; y = Tanh (x)", [1_000_003]),
    "parts of a row": ("tiles", "x = Input {500009}; y = Tanh (x)", [2]),
    "scatter-add": ("tiles", "x = Input {7, sparse=true}; y = ParameterTensor {(300:7)} * x", RAGGED),
    "batch": ("batch", "x = Input {131}; y = ReduceLogSum (x, axis='batch')", RAGGED),
    "sequences": ("sequences", "x = Input {131}; y = ReduceLogSum (x, axis='sequence')", RAGGED),
    "scan": ("scan", "x = Input {131}; y = Sigmoid (x) .* PastValue (131, y) + x", RAGGED),
    "where": ("where", "x = Input {1}; y = BS.Sequences.Gather (x > 0, x)", RAGGED * 20),
    "product": ("product", "x = Input {67}; H = ParameterTensor {(64:67)}; y = H * x", RAGGED),
    "sweep": ("sweep", "x = Input {67}; y = ParameterTensor {67} .* x - ReduceLogSum (x, axis='sequence')", RAGGED),
    "pairs": ("pairs", ATTENTION, [200, 0, 1, 130, 33]),
    "loop by sequences": ("loop", CELL.format(48), RAGGED),
    "loop by panels": ("loop", CELL.format(700), [5, 3, 4, 4, 2]),
}


@pytest.fixture
def splits(monkeypatch):
    """For each time that a kernel calls on torch's threads: its step's form, and the number of workers."""
    cache._lend_threads()
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)
    address, seen = address_of_symbol(PARALLEL_FOR), []

    @signature
    def parallel_for(begin, end, *others):
        seen.append((forms(launched)[-1], end - begin))
        return signature(address)(begin, end, *others)

    monkeypatch.setattr(steps, "function_of", cache.function_of.__wrapped__)  # no other test may get these functions
    monkeypatch.delenv("BRAINC_CHECK_BOUNDS")  # the code that users run
    define_symbol(PARALLEL_FOR, ctypes.cast(parallel_for, ctypes.c_void_p).value)
    with launches() as launched:
        yield seen
    define_symbol(PARALLEL_FOR, address)


@pytest.mark.parametrize("frame", FRAMES)
def test_the_same_bits_on_any_number_of_threads(frame, splits):
    form, text, lengths = FRAMES[frame]
    net = native(text)
    inputs, results = random_inputs(net, lengths), []
    by_library = {"grad.H"} if frame == "loop by panels" else set()  # the sums of torch's products follow its threads
    for count in (1, 2, 3, 7):
        splits.clear()
        with threads(count):
            results.append(values_and_gradients(net, inputs))
        workers = max((workers for found, workers in splits if found == form), default=1)
        assert min(count, 3) <= workers <= count
        for name in results[0].keys() - by_library:
            assert torch.equal(results[0][name], results[-1][name]), f"{name} on {count} threads"


def test_a_loop_calls_on_the_pool_once_for_all_its_steps(splits):
    net = native(CELL.format(700))
    with threads(2), torch.no_grad():
        net(**random_inputs(net, [20]))
    assert splits == [("loop", 2)] * 2  # to pack, and to gather the team


def test_a_team_whose_members_get_no_threads_of_their_own(splits):
    """As inside another parallel region, where torch runs the workers one after another."""
    net = native(CELL.format(700))
    inputs = random_inputs(net, [4, 3])
    task = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)

    @ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)
    def one_by_one(begin, end, grain, address, given):
        for worker in range(begin, end):
            task(address)(worker, worker + 1, given)
        return 0

    with threads(3), torch.no_grad():
        expected = net(**inputs)["y"]
        define_symbol(PARALLEL_FOR, ctypes.cast(one_by_one, ctypes.c_void_p).value)
        found = native(CELL.format(700))(**inputs)["y"]
    assert torch.equal(found.values, expected.values)
