"""The passes over a lattice, as machine code for a GPU."""

import pytest
from speech.lattice_calls import MMI, SMBR, network
from support import plan

from brainc.kernels.triton.emit import emit_plan
from brainc.lowering.schedule.groups import Form


@pytest.mark.parametrize(("options", "precision"), [(SMBR, "double"), (MMI, "float")], ids=["sMBR", "MMI"])
def test_no_spills(compiler, options, precision):
    kernels = emit_plan(plan(network(options), "y", precision)).values()
    passes = [kernel for kernel in kernels if kernel.geometry.form is Form.ALGORITHM]
    assert [compiler(kernel, "sm_90").spill_bytes for kernel in passes] == [0, 0, 0]
