from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from programs import Program
from support import assert_back_ends_agree, gpu_launch_shapes

from brainc.runtime import backends

pytest.importorskip("triton")


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def unfused():
    return mock.patch.object(backends, "schedule", partial(backends.schedule, fused=False))


def check(seed):
    program = Program(seed)
    setting = (nullcontext, gpu_launch_shapes, deterministic, nullcontext, unfused)[seed % 5]
    strategy = (None, None, "steps")[seed % 3]
    with setting():
        assert_back_ends_agree(
            program.text, program.lengths, precision="double", outputs=program.outputs, loop_strategy=strategy
        )


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_agree_between_back_ends(seed):
    check(seed)
