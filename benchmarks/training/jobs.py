"""One measurement of `benchmarks.training`, in a process of its own.

On a CPU the first epoch is timed, with the reading of its file. On a GPU it is the second, so that no side's builds or
searches for algorithms count.
"""

from __future__ import annotations

import io
import json
import re
import resource
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np

from benchmarks.report import Record
from brainc.dsl.config.outer import OuterConfig
from brainc.dsl.diagnostics.source import Source
from brainc.formats.data import StreamSpec
from brainc.training.readers.reader import START, Reader, open_reader
from brainc.training.workers import ALONE, Workers

VOCABULARY = Path(__file__).with_name("vocabulary.cntk")
TAGGER = Path(__file__).parents[2] / "examples" / "tagger.cntk"


def text_reader(path: str, streams: dict[str, int], format: str, keys: str = "", workers: Workers = ALONE) -> Reader:
    inputs = "; ".join(f"{name} = {{ dim = {size}; format = {format} }}" for name, size in streams.items())
    wanted = [StreamSpec(name, (size,), format == "sparse") for name, size in streams.items()]
    return reader_of(f'file = "{path}"; input = {{ {inputs} }}; {keys}', wanted, workers)


def reader_of(keys: str, wanted: list[StreamSpec], workers: Workers = ALONE) -> Reader:
    text = f"train = {{ reader = {{ {keys} }} }}"
    block = OuterConfig(Source("benchmark", text), []).command("train").block.get("reader")
    return open_reader(block, wanted, np.dtype(np.float32), randomize_by_default=True, warn=print, workers=workers)


def reading(path: str, streams: dict[str, int], format: str, size: int, keys: str) -> Record:
    """The memory is what the process's peak grows by."""
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    samples = sum(batch.samples for batch in text_reader(path, streams, format, keys).minibatches(size))
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    return {"seconds": time.process_time() - start, "samples": samples, "memory": memory}


class _Setting:
    """Where an epoch runs, and how many are needed to time one."""

    def __init__(self) -> None:
        import torch

        self.gpu = torch.cuda.is_available()
        self.epochs = 2 if self.gpu else 1
        self.device = torch.cuda.get_device_name() if self.gpu else "the CPU"


class TimedLog(io.StringIO):
    """Notes the time of each line that starts with the pattern."""

    def __init__(self, pattern: str, clock: Callable[[], float]) -> None:
        super().__init__()
        self._pattern, self._clock = pattern, clock
        self.marks: list[tuple[float, str]] = []

    def write(self, text: str) -> int:
        if re.match(self._pattern, text):
            self.marks.append((self._clock(), text))
        return len(text)


def epoch(folder: str, scratch: str, backend: str = "auto") -> Record:
    """From one line of the log to the next, so a model's saving counts too."""
    from brainc.training.execute import execute

    log, setting = TimedLog(r"Training \d+ parameters|Finished Epoch", time.perf_counter), _Setting()
    arguments = [f'DataDir="{folder}"', f'OutputDir="{scratch}"', "command=train", "makeMode=false"]
    with redirect_stderr(log):
        execute(TAGGER, [*arguments, f"train=[SGD=[maxEpochs={setting.epochs}]]"], backend)
    (start, _), (end, line) = log.marks[-2:]
    loss, samples = re.findall(r"ce = (\S+) \* (\d+)", line)[0]
    return {"seconds": end - start, "samples": int(samples), "loss": float(loss), "device": setting.device}


def vocabulary(path: str, scratch: str, words: int, steps: int) -> Record:
    """A step of the second epoch, with its reading. The memory is the process's peak, with the saving of models."""
    from brainc.training.execute import execute

    log = TimedLog("Starting Epoch|Finished Epoch", time.process_time)
    with redirect_stderr(log):
        execute(
            VOCABULARY,
            [f'file="{path}"', f'modelPath="{scratch}/m"', f"words={words}", f"samples={64 * steps}"],
            "native",
        )
    (start, _), (end, line) = log.marks[-2:]
    loss = re.findall(r"ce = (\S+)", line)[0]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": (end - start) / steps, "loss": float(loss), "memory": memory}


def torch_epoch(folder: str, scratch: str, padded: bool) -> Record:
    """The same network, minibatches and learner. On a GPU, torch's LSTM is cuDNN's."""
    import torch
    from torch import nn
    from torch.nn.utils import rnn

    setting = _Setting()
    device = torch.device("cuda" if setting.gpu else "cpu")
    torch.manual_seed(0)
    embed, lstm, dense = nn.Embedding(943, 150), nn.LSTM(150, 300), nn.Linear(300, 129)
    model = nn.ModuleList([embed, lstm, dense]).to(device)
    nn.init.xavier_uniform_(embed.weight)
    learner = torch.optim.SGD(model.parameters(), lr=0.06 * (1 - 0.9), momentum=0.9, fused=True)
    reader, position = text_reader(f"{folder}/atis.train.ctf", {"S0": 943, "S2": 129}, "sparse"), START
    for _ in range(setting.epochs):
        start, total, wrong, samples = time.perf_counter(), torch.zeros((), device=device), 0, 0
        for batch in reader.minibatches(70, position):
            streams = batch.minibatch.streams
            lengths = streams["S0"].lengths.tolist()
            pairs = torch.from_numpy(np.stack([streams[name].data.indices for name in ("S0", "S2")], 1)).split(lengths)
            if padded:
                words, slots = rnn.pad_sequence(pairs, padding_value=-100).to(device).unbind(-1)
                hidden = lstm(embed(words.clamp(min=0)))[0].flatten(0, 1)
            else:
                packed = rnn.pack_sequence(sorted(pairs, key=len, reverse=True)).to(device)
                words, slots = packed.data.unbind(-1)
                hidden = lstm(rnn.PackedSequence(embed(words), packed.batch_sizes))[0].data
            scores, slots = dense(hidden), slots.flatten()
            loss = nn.functional.cross_entropy(scores, slots, reduction="sum")
            learner.zero_grad()
            loss.backward()
            learner.step()
            total, wrong = total + loss.detach(), wrong + ((scores.argmax(1) != slots) & (slots >= 0)).sum()
            samples, position = samples + batch.samples, batch.position
        mean = total.item() / samples
    return {"seconds": time.perf_counter() - start, "samples": samples, "loss": mean, "device": setting.device}


def _compute_as_brainc_does() -> None:
    import torch

    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    if job["kind"] == "torch_epoch":
        _compute_as_brainc_does()
    kinds = {"reading": reading, "epoch": epoch, "torch_epoch": torch_epoch, "vocabulary": vocabulary}
    print(json.dumps(kinds[job.pop("kind")](**job)))
