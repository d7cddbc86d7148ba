import pytest
from compiling import assert_accepted
from support import GOLDEN, golden_record, plan

from brainc.kernels.triton.kernel import Kernel, module_source

# Between them they have every form of kernel, the special functions, gathers, scatters and a product's operands.
SAMPLE = (
    "loop-elman",
    "loop-gated-linear",
    "map-chain",
    "matmul-dense",
    "reduce-argmax",
    "reduce-layer-norm",
    "reduce-logsum-all",
    "reduce-prod-sequence",
    "seq-attention-pool",
    "seq-scatter-duplicates",
)
OTHERS = [("double", "sm_90"), ("bfloat16", "sm_80"), ("half", "gfx942")]


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_golden_kernels_compile(case, compiler, thorough):
    text, record = golden_record(case)
    check = compiler.assert_builds if thorough or case.stem in SAMPLE else assert_accepted
    check(plan(text), "sm_90")
    if "grad" in record:
        check(plan(text, record["grad"]), "sm_90")


@pytest.mark.parametrize(("precision", "target"), OTHERS)
@pytest.mark.parametrize("name", SAMPLE)
def test_other_precisions_and_targets_compile(name, precision, target, compiler, thorough):
    text, record = golden_record(GOLDEN[0].with_name(f"{name}.json"))
    its_turn = OTHERS[SAMPLE.index(name) % len(OTHERS)] == (precision, target)
    check = compiler.assert_builds if thorough or its_turn else assert_accepted
    check(plan(text, record.get("grad"), precision), target)


def test_the_front_end_refuses_what_only_the_interpreter_takes(monkeypatch):
    triton = pytest.importorskip("triton")
    retyped = "    total = 0\n    for _ in range(2):\n        total = total + 0.5\n"
    monkeypatch.setattr(Kernel, "module", property(lambda kernel: module_source([kernel]) + retyped))
    with pytest.raises(triton.CompilationError, match="Loop-carried variable total"):
        assert_accepted(plan("x = Input {3}; y = x + 0.40625"), "sm_90")
