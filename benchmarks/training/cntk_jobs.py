"""CNTK's side of `benchmarks.training`. It runs in CNTK's own Python, which may be as old as 3.6."""

import itertools
import json
import resource
import sys
import time
from typing import Any, Iterator  # noqa: UP035

import cntk


def minibatches(path: str, streams: Any, format: str, size: int) -> Iterator[Any]:
    definitions = {name: cntk.io.StreamDef(name, dim, is_sparse=format == "sparse") for name, dim in streams.items()}
    source = cntk.io.MinibatchSource(cntk.io.CTFDeserializer(path, cntk.io.StreamDefs(**definitions)), max_sweeps=1)
    infos = [source.streams[name] for name in streams]
    for batch in iter(lambda: source.next_minibatch(size), {}):
        yield [batch[info] for info in infos]


def reading(path: str, streams: Any, format: str, size: int, keys: str) -> Any:
    start = time.process_time()
    samples = sum(batch[0].num_samples for batch in minibatches(path, streams, format, size))
    return {"seconds": time.process_time() - start, "samples": samples}


def memory_bytes(field: str) -> int:
    """`getrusage` would give the parent's peak, if that is larger."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def frames(script: str, labels: str, states: str, dim: int, classes: int, side: int, size: int, window: int) -> Any:
    start, before = time.process_time(), memory_bytes("VmRSS")
    io = cntk.io
    features = io.HTKFeatureDeserializer(io.StreamDefs(x=io.StreamDef(shape=dim, context=(side, side), scp=script)))
    classified = io.HTKMLFDeserializer(states, io.StreamDefs(y=io.StreamDef(shape=classes, mlf=labels)))
    options = {"randomization_window_in_samples": window, "randomization_window_in_chunks": 0} if window else {}
    source = io.MinibatchSource([features, classified], max_sweeps=1, frame_mode=True, trace_level=0, **options)
    x = source.streams["x"]
    samples = sum(batch[x].num_samples for batch in iter(lambda: source.next_minibatch(size), {}))
    return {"seconds": time.process_time() - start, "samples": samples, "memory": memory_bytes("VmHWM") - before}


def epoch(folder: str, scratch: str) -> Any:
    words, slots = (cntk.sequence.input_variable(size, is_sparse=True) for size in (943, 129))
    layers = cntk.layers
    scores = layers.Sequential([layers.Embedding(150), layers.Recurrence(layers.LSTM(300)), layers.Dense(129)])(words)
    criteria = cntk.cross_entropy_with_softmax(scores, slots), cntk.classification_error(scores, slots)
    rate, momentum = cntk.learning_parameter_schedule_per_sample(0.06), cntk.momentum_schedule(0.9, minibatch_size=70)
    trainer = cntk.Trainer(scores, criteria, [cntk.momentum_sgd(scores.parameters, rate, momentum)])
    start, total, samples = time.perf_counter(), 0.0, 0
    for x, y in minibatches(folder + "/atis.train.ctf", {"S0": 943, "S2": 129}, "sparse", 70):
        trainer.train_minibatch({words: x, slots: y})
        total, samples = total + trainer.previous_minibatch_loss_average * x.num_samples, samples + x.num_samples
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "samples": samples, "loss": total / samples, "device": "the CPU"}


def vocabulary(path: str, scratch: str, words: int, steps: int) -> Any:
    word, label = (cntk.input_variable(size, is_sparse=True) for size in (words, 5))
    scores = cntk.layers.Sequential([cntk.layers.Embedding(64), cntk.layers.Dense(5)])(word)
    rate, momentum = cntk.learning_parameter_schedule_per_sample(0.01), cntk.momentum_schedule(0.9, minibatch_size=64)
    learner = cntk.momentum_sgd(scores.parameters, rate, momentum)
    trainer = cntk.Trainer(scores, cntk.cross_entropy_with_softmax(scores, label), [learner])
    batches = minibatches(path, {"word": words, "label": 5}, "sparse", 64)
    for _ in range(2):
        start, total = time.process_time(), 0.0
        for x, y in itertools.islice(batches, steps):
            trainer.train_minibatch({word: x, label: y})
            total += trainer.previous_minibatch_loss_average
    seconds, memory = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": seconds / steps, "loss": total / steps, "memory": memory}


if __name__ == "__main__":
    cntk.try_set_default_device(cntk.cpu())
    cntk.cntk_py.set_max_num_cputhreads(1)
    job = json.loads(sys.argv[1])
    kinds = {"reading": reading, "frames": frames, "epoch": epoch, "vocabulary": vocabulary}
    print(json.dumps(kinds[job.pop("kind")](**job)))
