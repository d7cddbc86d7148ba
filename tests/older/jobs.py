"""Configs and readers from their text, with files in the working directory."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import cli

from brainc.dsl.config.outer import OuterConfig
from brainc.dsl.diagnostics.source import Source
from brainc.formats.data import Csr
from brainc.formats.models.opening import read_model
from brainc.older.readers.opening import READERS, open_older
from brainc.training.readers.reader import open_reader
from brainc.training.workers import ALONE

POINTS = [(k % 5 - 2, k * 7 % 4 - 1) for k in range(20)]
POINTS_READER = """reader = { file = points.ctf
    input = { features = { dim = 2; format = dense }; labels = { dim = 2; format = dense } } }
"""
WITH_OLDER = """
from brainc.older.running import EXTENSIONS

def run(config, *arguments):
    execute(Path(config), arguments, "torch", EXTENSIONS)
"""  # for `start_workers`


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**files):
    """`a_txt` is the file a.txt."""
    for name, content in files.items():
        Path(".".join(name.rsplit("_", 1))).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_points():
    write(points_ctf="".join(f"|features {a} {b} |labels {int(a * b > 0)} {int(a * b <= 0)}\n" for a, b in POINTS))


def run(config, *arguments, backend="torch", code=0):
    write(job_cntk=config)
    return cli("exec", "job.cntk", *arguments, "--backend", backend, code=code)


def criteria(log, line="Training"):
    return [float(x) for x in re.findall(rf"\[{line}\] \S+ = ([-.\de]+)", log)]


def parameters(path):
    """As matrices in BrainScript's order."""
    nodes = [node for node in read_model(path).nodes if "values" in node.attrs]
    return {node.name: np.reshape(node.attrs["values"], node.type.shape, order="F") for node in nodes}


def reader(keys, *streams, top="", warnings=None, workers=ALONE, in_order=False):
    config = OuterConfig(Source("reader.cntk", f"{top}\ntrain = {{ reader = {{\n{keys}\n}} }}"), [])
    block, said = config.command("train").block.get("reader"), [] if warnings is None else warnings
    options = {"warn": said.append, "in_order": in_order, "workers": workers, "splitting": ALONE}
    opener = open_older if block.section in READERS else open_reader
    return opener(block, streams, np.dtype(np.float32), randomize_by_default=True, **options)


def rows(batch, name):
    """A dense sample as a list, and a sparse one as the list of its indices."""
    data = batch.minibatch.streams[name].data
    if isinstance(data, Csr):
        return [part.tolist() for part in np.split(data.indices, data.indptr[1:-1])]
    return data.tolist()


def ids(batches):
    return [batch.minibatch.ids.tolist() for batch in batches]
