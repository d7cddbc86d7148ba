"""When a job's reader gets a thread of its own."""

from pathlib import Path

import pytest
from support import DEVICE, cli

from brainc.training.readers import reader


@pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU leaves the cores free")
@pytest.mark.parametrize(
    ("cores", "keys", "has_thread"),
    [(2, "", True), (1, "", False), (1, "prefetch = true", True), (2, "prefetch = false", False)],
)
def test_only_with_a_spare_core_unless_the_config_says(files, monkeypatch, cores, keys, has_thread):
    started, prefetched = [], reader.prefetched
    monkeypatch.setattr(reader, "prefetched", lambda batches: started.append(1) or prefetched(batches))
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    files(
        x_ctf="|x 1\n|x 2\n|x 3\n",
        job_cntk=f"""command = write; numCPUThreads = 1
            write = {{ action = write; outputPath = out; minibatchSize = 2
                BrainScriptNetworkBuilder = {{ x = Input {{1}}; y = x + x; outputNodes = (y) }}
                reader = {{ file = x.ctf; input = {{ x = {{ dim = 1; format = dense }} }}; {keys} }} }}""",
    )
    cli("exec", "job.cntk", "--backend", "torch")
    assert list(map(float, Path("out.y").read_text().split())) == [2, 4, 6] and bool(started) == has_thread
