import pytest
from support import GOLDEN, golden_record, plan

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


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_golden_kernels_compile(case, compiler):
    text, record = golden_record(case)
    compiler.assert_builds(plan(text), "sm_90")
    if "grad" in record:
        compiler.assert_builds(plan(text, record["grad"]), "sm_90")


@pytest.mark.parametrize(("precision", "target"), [("double", "sm_90"), ("bfloat16", "sm_80"), ("half", "gfx942")])
@pytest.mark.parametrize("name", SAMPLE)
def test_other_precisions_and_targets_compile(name, precision, target, compiler):
    text, record = golden_record(GOLDEN[0].with_name(f"{name}.json"))
    compiler.assert_builds(plan(text, record.get("grad"), precision), target)
