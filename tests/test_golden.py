"""Each NAME.bs in `golden/` has its inputs and expected values in NAME.json. To add a case, add the two files."""

import numpy as np
import pytest
from support import GOLDEN, golden_record, gpu_launch_shapes, run_files


def check(case, folder, backend, precision):
    text, record = golden_record(case)
    flags = ("--backend", backend, "--precision", precision, *(("--grad", record["grad"]) if "grad" in record else ()))
    got = run_files(folder, text, record["inputs"], *flags, params=record["params"])
    tolerance = {"float": 1e-4, "double": 1e-6}[precision]
    for name, want in record["expected"].items():
        if name.endswith(".lengths") and name not in got:
            assert set(want) == {1}
            continue
        want, have = np.squeeze(np.array(want, np.float64)), np.squeeze(got[name])
        assert have.shape == want.shape, name
        np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_values_and_gradients(case, backend, tmp_path):
    check(case, tmp_path, backend, "double")


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_torch_in_float(case, tmp_path):
    check(case, tmp_path, "torch", "float")


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_native_as_users_build_it(case, tmp_path, monkeypatch):
    monkeypatch.delenv("BRAINC_CHECK_BOUNDS")
    check(case, tmp_path, "native", "float")


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_triton_with_the_launch_shapes_of_a_gpu(case, tmp_path):
    pytest.importorskip("triton")
    with gpu_launch_shapes():
        check(case, tmp_path, "triton", "float")
