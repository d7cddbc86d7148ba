"""Corpora in HTK's formats. Value 0 of frame t of utterance u is 1000 u + t, and its class is (u + t // 2) % 3."""

import struct
from pathlib import Path

import numpy as np
import pytest

from brainc import Error
from brainc.formats.data import StreamSpec

from ..reader_blocks import reader

LENGTHS = (5, 2, 9, 3, 7, 4, 2, 6)
X, Y = StreamSpec("x", (2,)), StreamSpec("y", (3,))
FEATURES = "x = { dim = 2; scpFile = a.scp }"
LABELS = "y = { labelDim = 3; mlfFile = a.mlf; labelMappingFile = states }"


def frames(utterance, length):
    return np.stack([1000 * utterance + np.arange(length), -np.arange(length) / 4], 1).astype(np.float32)


def classes(utterance, length):
    return [(utterance + t // 2) % 3 for t in range(length)]


def htk_file(rows, order=">", kind=9, period=100_000):
    header = struct.pack(order + "iiHH", len(rows), period, 4 * rows.shape[1], kind)
    return header + rows.astype(order + "f4").tobytes()


def mlf_entry(key, labels):
    lines = (f"{t}00000 {min(t + 2, len(labels))}00000 s{labels[t]} -1.5\n" for t in range(0, len(labels), 2))
    return f'"{key}.lab"\n{"".join(lines)}.\n'


def write_corpus(lengths=LENGTHS):
    Path("a.htk").write_bytes(htk_file(np.concatenate([frames(*each) for each in enumerate(lengths)])))
    ends = np.cumsum(lengths)
    Path("a.scp").write_text("".join(f"d/u{u}.mfc=a.htk[{end - lengths[u]},{end - 1}]\n" for u, end in enumerate(ends)))
    entries = (mlf_entry(f"d/u{u}", classes(u, length)) for u, length in enumerate(lengths))
    Path("a.mlf").write_text("#!MLF!#\n" + "".join(entries))
    Path("states").write_text("s0\ns1\ns2\n")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def old(keys="", blocks=f"{FEATURES}; {LABELS}", kind="HTKMLFReader"):
    return f"readerType = {kind}; {blocks}; {keys}"


def new(keys="", features=FEATURES, labels=LABELS, beside=""):
    first = f"{{ type = HTKFeatureDeserializer; input = {{ {features} }}; {beside} }}"
    return f"deserializers = ({first} : {{ type = HTKMLFDeserializer; input = {{ {labels} }} }}); {keys}"


def everything(keys, *streams, **options):
    """One minibatch of all utterances, in order."""
    (batch,) = reader(keys, *streams or (X, Y), **options).minibatches(10**6)
    return batch.minibatch


def refusal(keys, *streams):
    with pytest.raises(Error) as caught:
        list(reader(keys, *streams or (X, Y), warnings=[]).minibatches(100))
    return caught.value.diagnostics[0]
