"""The kernels that make a layout's tables, against the host's own, and what is uploaded for them."""

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from compiling import TARGETS
from support import DEVICE, module, random_inputs, values_and_gradients

from brainc.kernels.triton.launchers import Compiled, Interpreted
from brainc.kernels.triton.tables import KERNELS, programs_for, table_kernel
from brainc.runtime import devices
from brainc.runtime.backends import Backend
from brainc.runtime.layout import Layout
from brainc.runtime.plans.tables import DeviceLayout, TableMaker, staged_head

RANDOM = np.random.default_rng(0)
MIXES = {
    "none": [],
    "empty": [0, 0, 0],
    "one": [1],
    "one long": [1000],
    "on the boundaries": [31, 31, 63, 0, 95, 32, 64],
    "empty at the ends": [0, 0, 200, 0, 3, 0],
    "alike": RANDOM.integers(0, 9, 150),
    "long tail": RANDOM.lognormal(1.5, 1.8, 70).astype(int),
}


def maker(large_blocks=False):
    on_gpu = DEVICE.type == "cuda"
    return TableMaker(DEVICE, Compiled if on_gpu else lambda kernel: Interpreted(kernel, large_blocks=large_blocks))


def layout_and_head(lengths):
    layout = Layout(np.array(lengths, np.int64))
    return layout, staged_head(layout, DEVICE, with_offsets=True).to(DEVICE)


def shares(lengths, spare=0):
    """The rows and results of each program, having checked that each of those has just one program or team."""
    layout, head = layout_and_head(lengths)
    count = programs_for(layout.count + spare, layout.sequences + spare, large_blocks=False)
    records = maker().programs(head, count).view(-1, 6)[:count].tolist()
    row = sequence = 0
    for number, (first, end, first_row, end_row, part, parts) in enumerate(records):
        assert first <= end and 0 <= part < parts
        if first < end:
            assert (first, first_row) == (sequence, row) and end_row >= first_row
            assert parts == 1 or (end == first + 1 and records[number - part][4:] == [0, parts])
            row, sequence = end_row, end if part == parts - 1 else first
            assert part < parts - 1 or row == layout.offsets[end]
    assert (row, sequence) == (layout.count, layout.sequences)
    return np.array([end - first + end_row - row for first, end, row, end_row, _, _ in records if first < end])


@pytest.mark.parametrize("spare", [0, 40])
@pytest.mark.parametrize("mix", MIXES)
def test_tables_are_the_hosts(mix, spare):
    layout, head = layout_and_head(MIXES[mix])
    tables, steps = maker(), len(layout.running)
    assert tables.sequence(head, layout.count + spare)[: layout.count].tolist() == layout.sequence.tolist()
    keys, order = tables.by_length(head, layout.sequences + spare)
    assert order[: layout.sequences].tolist() == layout.order.tolist()
    clock = tables.clock(head, keys, steps + spare).view(-1, 2)[: steps + spare].tolist()
    assert clock == [[running, time] for time, running in enumerate([*layout.running, *[0] * spare])]
    shares(MIXES[mix], spare)


@pytest.mark.parametrize(("short", "others"), [(1, 1), (7, 100), (300, 100), (1, 500_000), (300, 10_000), (2**31, 9)])
def test_rows_are_shared_out_evenly_at_sizes_too_large_to_interpret(short, others):
    work = shares(np.insert(np.full(others, short), others // 3, 1000 * short))
    assert len(work) >= 30 and work.max() <= 3 * work.mean()


@pytest.mark.parametrize("sequences", [0, 1, 512, 513, 1700, 5000])
def test_a_head_is_made_from_lengths(sequences, monkeypatch):
    monkeypatch.setattr("brainc.runtime.plans.tables.HEAD_PROGRAMS", 4)
    lengths = RANDOM.integers(0, 2**30, sequences)
    given = torch.tensor([*lengths, 77], device=DEVICE)
    layout = DeviceLayout(maker().head(torch.tensor([sequences], device=DEVICE), given, sequences), sequences, 0)
    assert layout.count == lengths.sum() and layout.head[1] == sequences
    assert layout.offsets[0] == 0 and layout.lengths.tolist() == lengths.tolist()


@pytest.mark.parametrize("name", KERNELS)
def test_they_compile_without_spills(name, compiler, thorough):
    for target in TARGETS if thorough else ["sm_90"]:
        assert compiler(table_kernel(name), target).spill_bytes == 0


ALL_TABLES = """x = Input {2}; H = ParameterTensor {(2:2)}; h = Tanh (x + Tanh (H) * PastValue (2, h))
y = h - ReduceMean (h, axis='sequence')"""


def test_only_counts_and_offsets_are_uploaded_and_only_once(monkeypatch):
    net, staged, staging = module(ALL_TABLES, "triton", loop_strategy="steps", cuda_graphs=False), [], devices.staging
    monkeypatch.setattr(devices, "staging", lambda *args: staged.append(staging(*args)) or staged[-1])
    monkeypatch.setattr(Layout, "table", None)
    monkeypatch.setattr("brainc.runtime.layout._recent", {})
    values_and_gradients(net, random_inputs(net, [2, 0, 3]))
    assert [words.tolist() for words in staged if len(words) > 2] == [[5, 3, 0, 2, 2, 5]]
    assert len(staged) <= 3


def test_uploads_to_a_gpu_are_from_pinned_memory(monkeypatch):
    asked, empty, gpu = [], torch.empty, torch.device("cuda", 0)
    monkeypatch.setattr(devices, "is_capturing", lambda _: False)
    monkeypatch.setattr(
        torch, "empty", lambda *args, pin_memory, **more: asked.append(pin_memory) or empty(*args, **more)
    )
    monkeypatch.setattr(torch.Tensor, "to", lambda x, device, dtype, non_blocking: (x.tolist(), device, non_blocking))
    assert devices.upload(np.array([1.5, 2]), gpu, torch.int64) == ([1, 2], gpu, True)
    assert asked == [True]


@pytest.mark.skipif(DEVICE.type == "cuda", reason="its streams are stand-ins")
def test_no_stream_reads_what_another_has_made(monkeypatch):
    """Tables, tickets and what follows from the parameters: the other stream may not have got to them yet."""
    stream, read = 0, {1: [], 2: []}

    class Watched(Interpreted):
        def launch(self, shape, grid, buffers):
            read[stream] += buffers
            super().launch(shape, grid, buffers)

    monkeypatch.setattr(Backend, "launcher", lambda _, kernel: Watched(kernel))
    monkeypatch.setattr(devices, "current_stream", lambda _: stream)
    net = module(ALL_TABLES, "triton")
    inputs, results = random_inputs(net, [2, 3]), []
    with torch.no_grad():
        for stream in (1, 2, 1):  # noqa: B007
            results.append(net(**inputs)["y"].values)
    first, second = ({x.untyped_storage().data_ptr() for x in tensors} for tensors in read.values())
    assert first & second <= {inputs["x"].values.data_ptr(), net.H.data_ptr()}
    assert results[0].equal(results[1]) and results[0].equal(results[2])
