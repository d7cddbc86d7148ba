"""A GPU's kernels for loops: their launches, their instructions, and their values in a GPU's launch shapes."""

import pytest
import torch

pytest.importorskip("triton")

import benchmarking  # noqa: F401
from support import DEVICE, as_lists, assert_back_ends_agree, gpu_launch_shapes, module, packed, plan, random_inputs

from benchmarks.gpu.static import instructions
from benchmarks.workloads.recurrent import CELLS as BENCHMARKS
from brainc.kernels.ir.expressions import Load
from brainc.kernels.ir.traversal import all_statements, expressions_in, variables_in
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.launchers import Compiled, Interpreted

PAST = "past (v) = PastValue (N, v, defaultHiddenActivation=0)\n"
X = "x = Input {8}\n"
W = X + "W (m, n) = ParameterTensor {(m:n)}; u = W (N, 8) * x\n"
STACK = X + "y = OptimizedRNNStack (ParameterTensor {(Inferred:Inferred), initOutputRank=-1}, x, N, recurrentOp='%s')"
ALL_OPTIONS = "usePeepholes=true, enableSelfStabilization=true, trainInitialState=true, goBackwards=true"
SEEDED = """z = W (3 * N, N) * FutureValue (N, y, initialState=BS.Sequences.First (u))
y = Tanh (u + Slice (0, N, z)) .* Sigmoid (Slice (2 * N, 3 * N, z))"""
# Each cell, and the fewest launches that a time step can take.
CELLS = {
    "lstm": (PAST + BENCHMARKS["lstm"].text, 1),
    "gru": (PAST + BENCHMARKS["gru"].text, 1),
    "layer": (X + f"y = RecurrentLSTMLayer {{N, {ALL_OPTIONS}}} (x)", 1),
    "a matrix for each gate": (X + "y = BS.RNNs.RecurrentLSTMP (N, x).h", 1),
    "packed lstm": (STACK % "lstm", 1),
    "packed gru": (STACK % "gru", 1),
    "three delays": (W + "d (n) = W (N, N) * PastValue (N, y, timeStep=n); y = Tanh (u + d (1) + d (2) + d (4))", 1),
    "a state for each sequence": (W + SEEDED, 1),
    "normalised": (PAST + BENCHMARKS["peephole-ln"].text, 2),
    "reset before the product": (X + "y = BS.RNNs.RecurrentGRU (N, x).h", 2),
    "projected": (X + "y = RecurrentLSTMLayer {N, cellShape=2 * N} (x)", 2),
}
UNEVEN = {
    "gates in the state": "s = PastValue (2 * N, y); y = Splice ((Tanh (u + W (N, 2 * N) * s) : Slice (0, N, s) .* u))",
    "a shift register": "s = PastValue (N, y); y = Sin (u + Splice ((W (1, N) * s : Slice (0, N - 1, s))))",
    "a softmax of all gates": "z = Softmax (W (3 * N, N) * PastValue (N, y)); y = u + Slice (N, 2 * N, z)",
    "a narrow middle": "y = Tanh (u + W (N, 2) * Tanh (W (2, N) * PastValue (N, y)))",
    "a long delay": "y = Tanh (u + W (N, N) * PastValue (N, y, timeStep=9))",
}
LINEAR = "x = Input {N}; g = Input {N}; a = Sigmoid (g + 3); y = a .* %s (N, y) + (1 - a) .* x"


def cell(name, size):
    return f"N = {size}; {CELLS[name][0] if name in CELLS else W + UNEVEN[name]}"


def loop_kernels(text, precision="float"):
    """Forward and backward."""
    both = plan(text, "y", precision)
    return [kernel for i, kernel in emit_plan(both).items() if both.steps[i].strategy]


def assert_right(text, lengths, **options):
    with gpu_launch_shapes():
        assert_back_ends_agree(text, lengths, backends=["triton"], **options)


@pytest.mark.parametrize("name", CELLS)
def test_a_large_cell_takes_the_fewest_launches(name, thorough):
    for size in (256, 300, 1024, 2048) if thorough else (300,):
        loops = [stage.recurrence for stage in plan(cell(name, size), "y").stages if stage.recurrence]
        assert [(loop.strategy, len(loop.plan.steps)) for loop in loops] == [("tiled", CELLS[name][1])] * 2
        assert not any(step.is_library for loop in loops for step in loop.plan.steps)


def test_a_slice_that_fits_no_gate_does_not_keep_the_others_apart():
    gates = "z = W (3 * N, N + 7) * Splice ((p : Slice (5, 12, p))); p = PastValue (N, y)"
    text = f"N = 300; {W}{gates}; y = Tanh (u + Slice (0, N, z)) .* Slice (2 * N, 3 * N, z)"
    assert sum(step.loop is not None for step in plan(text).steps) == 1


def test_weights_too_many_for_32_bits_are_addressed_with_64():
    (kernel,) = [k for k in emit_plan(plan(cell("lstm", 2**14))).values() if k.geometry.form == "cell"]
    loads = [x for s in all_statements(kernel.statements) for x in expressions_in(s) if isinstance(x, Load)]
    indices = {x.dtype for load in loads if load.pointer.name == "H" for x in variables_in(load.offset)}
    assert indices == {"int64"}


@pytest.mark.parametrize("strategy", ["persistent", "tiled"])
@pytest.mark.parametrize("name", [*CELLS, *UNEVEN])
def test_values_and_gradients(name, strategy, thorough):
    if not thorough and name not in ("layer", "normalised", "reset before the product", "a shift register"):
        pytest.skip("needs --thorough")
    lengths = [11, 0, 2] if "delay" in name else [3, 0, 2]
    assert_right(cell(name, 6), lengths, precision="double", loop_strategy=strategy)


@pytest.mark.parametrize("precision", ["float", "bfloat16"])
def test_several_tiles_of_sequences_units_and_depth(precision):
    assert_right(cell("a state for each sequence", 67), [2] * 16 + [0, 1], precision=precision, loop_strategy="tiled")


def test_a_cell_too_large_for_registers():
    assert_right(cell("gru", 70), [3, 1], precision="double")


@pytest.mark.parametrize("name", CELLS)
def test_a_small_cell_loads_nothing_that_it_stores(name):
    for kernel in loop_kernels(cell(name, 24)):
        loads = [x for s in all_statements(kernel.statements) for x in expressions_in(s) if isinstance(x, Load)]
        assert loads and not {load.pointer for load in loads} & set(kernel.results)
        assert "_now_ptr" not in kernel.function and "debug_barrier" not in kernel.function


@pytest.mark.parametrize(
    ("text", "most"), [(cell("lstm", 64), 400), ("N = 1024;" + LINEAR % "PastValue", 40)], ids=["lstm", "linear"]
)
def test_instructions(text, most, compiler):
    binaries = {kernel: compiler(kernel, "sm_90") for kernel in loop_kernels(text)}
    counts = [count for kernel, binary in binaries.items() if (count := instructions(kernel, binary))]
    assert len(counts) == 2 and all(most / 4 < count <= most for count in counts)
    assert not any(binary.spill_bytes for binary in binaries.values())


@pytest.mark.parametrize(
    ("size", "precision", "target"),
    [(2048, "float", "sm_90"), (1024, "double", "sm_86"), (301, "bfloat16", "sm_80"), (300, "float", "gfx942")],
)
def test_a_large_cell_builds_without_spills(size, precision, target, compiler, thorough):
    if not thorough:
        pytest.skip("needs --thorough")
    assert [compiler(kernel, target).spill_bytes for kernel in loop_kernels(cell("lstm", size), precision)] == [0, 0]


def test_products_take_tf32_only_while_torch_allows_it(monkeypatch):
    net, seen = module(cell("gru", 4), "triton", loop_strategy="tiled", cuda_graphs=False), []
    launcher = Compiled if DEVICE.type == "cuda" else Interpreted
    launch = launcher.launch

    def note(self, shape, *others):
        seen.append(shape.blocks(self._kernel).get("PRECISION"))
        launch(self, shape, *others)

    monkeypatch.setattr(launcher, "launch", note)
    before = torch.backends.cuda.matmul.fp32_precision
    try:
        for torch.backends.cuda.matmul.fp32_precision in ("ieee", "tf32", "ieee"):
            net(**random_inputs(net, [1]))
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
    assert list(filter(None, seen)) == ["tf32x3", "tf32", "tf32x3"]


@pytest.mark.parametrize(
    ("size", "delay", "lengths"),
    [(3, "PastValue", [0, 33, 32, 0, 1, 200, 64, 0]), (1, "FutureValue", [5, 1100]), (130, "PastValue", [7, 40])],
)
def test_a_scan_in_chunks(size, delay, lengths):
    assert_right(f"N = {size};" + LINEAR % delay, lengths, precision="double")


def test_a_choice_drops_the_state_of_earlier_chunks():
    latch = module("x = Input {1}; y = BS.Boolean.If (x == 0, PastValue (1, y), x)", "triton")
    found = as_lists(latch(x=packed([float("inf")] + [0] * 39 + [2] + [0] * 59))["y"])
    assert found == [[float("inf")] * 40 + [2] * 60]
