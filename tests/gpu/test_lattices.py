"""The passes over lattices that fill many programs, whose threads run in any order."""

import os

import numpy as np
import pytest
from speech.lattice_calls import MMI, SMBR, computed, fed, network
from speech.lattice_corpus import utterance
from support import DEVICE, module

TINY = bool(os.environ.get("BRAINC_TINY"))


@pytest.mark.skipif(DEVICE.type != "cuda" and not TINY, reason="needs a GPU")
@pytest.mark.parametrize("options", [MMI, SMBR], ids=["MMI", "sMBR"])
def test_every_call_gives_the_same_bits_and_the_values_of_torch(tmp_path, options):
    sizes = {} if TINY else {"steps": 25, "width": 20, "rivals": 12, "longest": 20}
    inputs = fed(tmp_path, [utterance(seed, **sizes) for seed in range(3)])
    plain, net = (module(network(options), backend, precision="double") for backend in ("torch", "triton"))
    (value, gradient, _), first = computed(plain, "torch", inputs), computed(net, "triton", inputs)
    np.testing.assert_allclose(first[0], value, rtol=1e-11)
    np.testing.assert_allclose(first[1], gradient, atol=1e-9)
    for _ in range(3):
        np.testing.assert_array_equal(computed(net, "triton", inputs)[1], first[1])
