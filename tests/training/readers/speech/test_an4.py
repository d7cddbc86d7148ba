"""On AN4, minibatches and epochs have the sizes in the logs of CNTK's speech tests."""

import pytest
from support import DATA

from brainc.formats.data import StreamSpec

from ..reader_blocks import reader

AN4 = DATA / "an4"
pytestmark = pytest.mark.skipif(not AN4.is_dir(), reason="needs ../shared/data/an4")


def opened(keys):
    features = f'x = {{ dim = 363; scpFile = "{AN4}/glob_0000.scp" }}'
    return reader(
        f"readerType = HTKMLFReader; frameMode = false; {features}; {keys}", StreamSpec("x", (363,)), shuffled=True
    )


def test_two_whole_utterances():
    utterances = opened("nbruttsineachrecurrentiter = 2")
    first = list(utterances.minibatches(20, samples=2560))
    assert [batch.samples for batch in first] == [886, 226, 526, 946]
    assert (
        sum(batch.samples for batch in utterances.minibatches(20, first[-1].position, samples=2 * 2560 - 2584)) == 2810
    )


def test_32_truncated_utterances():
    sizes = [batch.samples for batch in opened("nbruttsineachrecurrentiter = 32").truncated(640, samples=20480)]
    assert ([sum(sizes[k : k + 10]) for k in (0, 10, 20, 30)], sum(sizes)) == ([6400, 6400, 5494, 2062], 20498)
