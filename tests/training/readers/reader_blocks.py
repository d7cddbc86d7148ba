"""Readers from the text of a `reader` block."""

import numpy as np

from brainc.dsl.config.outer import OuterConfig
from brainc.dsl.diagnostics.source import Source
from brainc.formats.data import Csr
from brainc.training.readers.reader import open_reader


def reader(keys, *streams, warnings=None, shuffled=False, **options):
    config = OuterConfig(Source("reader.cntk", f"train = {{ reader = {{\n{keys}\n}} }}"), [])
    warn = unexpected if warnings is None else warnings.append
    block = config.command("train").block.get("reader")
    return open_reader(block, streams, np.dtype(np.float32), randomize_by_default=shuffled, warn=warn, **options)


def unexpected(warning):
    raise AssertionError(warning)


def sequences(batches, name="x"):
    """Each sequence as a list, of the first value of a dense sample or the first index of a sparse one."""
    found = []
    for batch in batches:
        x = batch.minibatch.streams[name]
        values = x.data.indices[x.data.indptr[:-1]] if isinstance(x.data, Csr) else x.data[:, 0]
        lengths = np.ones(len(values), int) if x.lengths is None else x.lengths
        found += [part.tolist() for part in np.split(values, np.cumsum(lengths)[:-1])]
    return found


def ids(batches):
    return [batch.minibatch.ids.tolist() for batch in batches]
