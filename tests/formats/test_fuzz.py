"""Any file gives a result or an `Error`, and the array parser agrees with Python's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainc.dsl.diagnostics.errors import Error
from brainc.formats.decimals import BadWord, is_number, parse_reals
from brainc.training.sgd.checkpoints import read_checkpoint

from .fuzzing import CASES

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("name", CASES)
@settings(seeded, max_examples=60)
@given(rng=st.randoms(use_true_random=True))
def test_a_damaged_file_gives_a_result_or_an_error(folder, name, rng):
    try:
        CASES[name](rng, folder)
    except Error as fault:
        assert fault.diagnostics and str(fault).replace("\n", "").isprintable()


def test_a_checkpoint_with_a_type_that_numpy_lacks(folder):
    header = b'{"__metadata__":{"brainc checkpoint":"1"},"W":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}'
    (folder / "odd.ckp").write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    with pytest.raises(Error, match="it is damaged"):
        read_checkpoint(str(folder / "odd"))


@seeded
@given(
    st.lists(
        st.from_regex(r"-?[0-9]{1,9}\.?[0-9]{0,9}", fullmatch=True)
        | st.from_regex(r"-?[0-9]{1,4}\.?[0-9]{0,11}[eE][-+]0?[0-3][0-9]", fullmatch=True)
        | st.from_regex(r"[1.e-]{1,3}e[-+1e][1e.]{2,3}", fullmatch=True)
        | st.floats().map(repr)
        | st.text("019.-+e_", min_size=1, max_size=5),
        min_size=1,
    )
)
def test_numbers_are_read_as_python_reads_them(words):
    widths = np.array([len(word) for word in words])
    ends = np.cumsum(widths + 1) - 1
    arguments = np.frombuffer(" ".join(words).encode(), np.uint8), ends - widths, ends
    if bad := [index for index, word in enumerate(words) if not is_number(word)]:
        with pytest.raises(BadWord) as caught:
            parse_reals(*arguments)
        assert caught.value.index == bad[0]
    else:
        assert list(map(repr, parse_reals(*arguments).tolist())) == [repr(float(word)) for word in words]
