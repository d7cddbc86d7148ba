"""Cells whose heads never meet: on a GPU each head has programs of its own."""

import pytest

pytest.importorskip("triton")

from state_models import GATES, START, slstm
from support import assert_back_ends_agree, gpu_launch_shapes, plan

from brainc.kernels.triton.emit import emit_plan

PRODUCT = "z = NewReshape (ReduceSum (Weights ((N:N:H)) .* past (y), axis=1), (N:1:H))\n"
MEETING = {
    "a sum over all heads": "y = Tanh (x + z - ReduceMean (z))",
    "heads that change places": "y = Tanh (x + Splice ((Slice (1, H, z, axis=3) : Slice (0, 1, z, axis=3)), axis=3))",
    "a reshape that mixes them": "y = Tanh (x + TransposeDimensions (NewReshape (z, (H:1:N)), 1, 3))",
}


def heads_of(both):
    return [stage.recurrence.heads and stage.recurrence.heads.count for stage in both.stages if stage.recurrence]


@pytest.mark.parametrize("gates", GATES)
def test_an_slstm_with_16_heads_of_128_is_one_kernel_each_way(gates, compiler, thorough):
    both = plan(slstm(gates, 128, 16), "y")
    assert heads_of(both) == [16, 16] and not any(step.loop for step in both.steps)
    loops = [kernel for i, kernel in emit_plan(both).items() if both.steps[i].recurrence]
    if thorough and gates == "side by side":
        assert [compiler(kernel, "sm_90").spill_bytes for kernel in loops] == [0, 0]


@pytest.mark.parametrize("gates", ["outermost", "side by side"])
def test_values_and_gradients(gates, thorough):
    if not thorough and gates != "outermost":
        pytest.skip("needs --thorough")
    text = slstm(gates, 33, 3)
    assert heads_of(plan(text, "y", "double")) == [3, 3]
    with gpu_launch_shapes():
        assert_back_ends_agree(text, [3, 0, 1], precision="double", backends=["triton"])


@pytest.mark.parametrize("name", MEETING)
def test_heads_that_meet_share_a_program(name):
    assert heads_of(plan(f"N = 64; H = 6\n{START}{PRODUCT}y = Tanh (x + z)")) == [6]
    assert heads_of(plan(f"N = 64; H = 6\n{START}{PRODUCT}{MEETING[name]}")) == [None]
