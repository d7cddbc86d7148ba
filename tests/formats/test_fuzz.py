"""Any file gives a result or an `Error`, and the array parser agrees with Python's."""

import io
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from brainc.dsl.diagnostics import Error
from brainc.formats.data import Stream
from brainc.formats.decimals import BadWord, is_number, parse_reals
from brainc.formats.parameters import read_parameters

from .reading import X, read, sequences, write

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
PIECES = [*'|#:,;"\n\r\t -+.e019xs_\0é\ufeff', "|x ", "|s ", "1:1 ", "nan", "1e99", "9" * 20]
edits = st.lists(
    st.tuples(st.integers(0, 2000), st.integers(0, 2), st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=2)),
    max_size=4,
)


def saved(save, *arrays, **named) -> bytes:
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


ARRAYS = {"x": np.ones((3, 2)), "x.lengths": [2, 1], "s.indptr": [0, 1, 1], "s.indices": [4], "s.values": [1.0]}
SEEDS = {
    "d.ctf": b"0 |x 1 -2.5 |s 1:1 |# note\n0 |x 3 4\n1 |s 0:2 4:1e3 |x 5 6\n",
    "d.csv": b'a,b\n1,-2.5\n"3",4e1\n',
    "d.npy": saved(np.save, ARRAYS["x"]),
    "d.npz": saved(np.savez, **ARRAYS),
    "packed.npz": saved(np.savez_compressed, **ARRAYS),
    "p.safetensors": safetensors.numpy.save({"x": ARRAYS["x"]}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", SEEDS)
@seeded
@given(edits=edits)
def test_a_damaged_file_gives_a_result_or_an_error(folder, name, edits):
    content = SEEDS[name]
    for position, removed, inserted in edits:
        position %= len(content)
        end = position + (removed if name.endswith((".ctf", ".csv")) else len(inserted))
        content = content[:position] + inserted + content[end:]
    path = write(folder / name, content)
    with suppress(Error):
        for values in read_parameters(path, {"x": (3, 2)}, np.dtype(np.float32), lambda _: None).values():
            assert values.shape == (3, 2)
    with suppress(Error):
        streams = [X] if name.endswith((".csv", ".npy")) else [X, Stream("s", (5,))]
        batch = read(path, *streams, warnings=[])
        assert all(len(sequences(batch.streams[stream.name])) == len(batch.ids) for stream in streams)


@seeded
@given(
    st.lists(
        st.from_regex(r"-?[0-9]{1,9}\.?[0-9]{0,9}", fullmatch=True)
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
