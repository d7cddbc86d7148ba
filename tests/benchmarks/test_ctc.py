"""The benchmark of CTC, on a few frames."""

import benchmarking  # noqa: F401
import torch
from native import skip_beside_a_gpu

from benchmarks.ctc import Shape, rows_of


def test_both_forms_are_timed_and_give_the_same_gradient():
    skip_beside_a_gpu()
    ((*_, ours, theirs, _, our_error, their_error),) = rows_of(
        "tiny", Shape(3, 20, 5, 4), (torch.get_num_threads(),), 0
    )
    assert min(float(ours), float(theirs)) > 0 and max(float(our_error), float(their_error)) < 1e-4
