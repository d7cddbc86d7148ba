import inspect
from dataclasses import replace

import pytest
import torch
from support import plan

from brainc.kernels.triton.emit import emit_plan

tl = pytest.importorskip("triton.language")
interpreter = pytest.importorskip("brainc.kernels.triton.interpreter")
KERNEL = emit_plan(plan("x = Input {4}; y = Tanh (x)"))[0]


def functions_of(owner):
    return dict(inspect.getmembers(owner, callable))


def launch(kernel, x_rows, y_rows):
    x, y = torch.ones(x_rows, 4), torch.zeros(y_rows, 4)
    interpreter.interpret(kernel, (1, 1, 1), [x, y, torch.tensor([3])], [4, 4], checked=True)
    return y


def test_a_kernel_that_keeps_to_its_buffers_runs_and_leaves_triton_as_it_was():
    before = functions_of(tl), functions_of(tl.tensor)
    torch.testing.assert_close(launch(KERNEL, 3, 3), torch.ones(3, 4).tanh())
    assert (functions_of(tl), functions_of(tl.tensor)) == before


@pytest.mark.parametrize(("x_rows", "y_rows", "access"), [(2, 3, "load"), (3, 2, "store")])
def test_a_short_buffer_is_caught(x_rows, y_rows, access):
    with pytest.raises(interpreter.OutOfBounds, match=access):
        launch(KERNEL, x_rows, y_rows)


def test_a_missing_mask_is_caught():
    unmasked = replace(KERNEL)
    unmasked.module = KERNEL.module.replace(", mask=row_ok, other=0", "")
    with pytest.raises(interpreter.OutOfBounds):
        launch(unmasked, 3, 3)


def test_a_grid_that_no_gpu_takes_is_refused():
    with pytest.raises(AssertionError, match="no GPU"):
        interpreter.interpret(KERNEL, (1, 70000, 1), [], [])
