"""CTC with its gradient on this CPU, beside torch's own: `python -m benchmarks.ctc`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import click
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import brainc
from benchmarks.cpu.turns import take_turns
from benchmarks.options import SETTINGS
from benchmarks.report import markdown

MINIBATCHES = 2  # of each shape, which take turns


class Shape(NamedTuple):
    """An utterance has from half the `frames` to all of them."""

    utterances: int
    frames: int
    classes: int
    frames_a_label: int


SHAPES = {
    "characters, short": Shape(32, 150, 29, 5),
    "characters, long": Shape(8, 1500, 29, 5),
    "phones, one utterance": Shape(1, 400, 133, 6),
    "word pieces, short": Shape(32, 100, 1024, 6),
    "word pieces, long": Shape(8, 500, 5000, 8),
}


class Minibatch:
    """Each form gets the scores in its own layout, packed or padded, and gives their gradient in that."""

    def __init__(self, shape: Shape, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        frames = torch.randint(shape.frames // 2, shape.frames + 1, (shape.utterances,), generator=generator)
        self.frames, self.counts = frames.tolist(), (frames // shape.frames_a_label).tolist()
        self.labels = torch.randint(1, shape.classes, (sum(self.counts),), generator=generator)
        self.scores = (2 * torch.randn(sum(self.frames), shape.classes, generator=generator)).requires_grad_()

    def ours(self, net: brainc.Module) -> Callable[[], Tensor]:
        def step() -> Tensor:
            loss = net(z=brainc.Packed(self.scores, self.frames), labels=brainc.Packed(self.labels, self.counts))
            return torch.autograd.grad(loss["y"], self.scores)[0]

        return step

    def torchs(self, dtype: torch.dtype = torch.float32) -> Callable[[], Tensor]:
        padded = pad_sequence(self.scores.detach().to(dtype).split(self.frames)).requires_grad_()

        def step() -> Tensor:
            loss = functional.ctc_loss(padded.log_softmax(2), self.labels, self.frames, self.counts, reduction="sum")
            return torch.autograd.grad(loss, padded)[0]

        return step

    def errors(self, net: brainc.Module) -> list[float]:
        """The largest in our gradient and in torch's, against torch's in double precision."""
        exact, ours = self.torchs(torch.float64)(), pad_sequence(self.ours(net)().split(self.frames))
        return [(gradient - exact).abs().max().item() for gradient in (ours, self.torchs()())]


def rows_of(name: str, shape: Shape, threads: tuple[int, ...], seconds: float) -> list[list[str]]:
    text = f"words = DynamicAxis (); z = Input {{{shape.classes}}}\n"
    text += f"labels = SparseInput {{{shape.classes}, dynamicAxis=words}}; y = CTC (z, labels, blank=0)"
    net = brainc.compile(text, outputs="y", backend="native")
    minibatches = [Minibatch(shape, seed) for seed in range(MINIBATCHES)]
    errors = [f"{error:.0e}" for error in minibatches[0].errors(net)]
    steps = {"brainc": [each.ours(net) for each in minibatches], "torch": [each.torchs() for each in minibatches]}
    rows = []
    for count in threads:
        torch.set_num_threads(count)
        ours, theirs = take_turns(steps, seconds).values()
        times = [f"{1000 * ours:.2f}", f"{1000 * theirs:.2f}", f"{theirs / ours:.1f}"]
        rows.append([name, f"{shape.utterances} x {shape.frames} x {shape.classes}", str(count), *times, *errors])
    return rows


@click.command(context_settings=SETTINGS)
@click.option("--threads", multiple=True, default=(1, 2), type=click.IntRange(1), help="Torch's; may be repeated.")
@click.option("--seconds", default=1.0, type=click.FloatRange(0), help="For each shape and number of threads.")
def main(threads: tuple[int, ...], seconds: float) -> None:
    """The best times, as a Markdown table. Torch's are for `log_softmax`, `ctc_loss` and the backward pass."""
    titles = ["Batch", "Utterances x most frames x classes", "Threads", "brainc, ms", "torch, ms", "Times as fast"]
    rows = [row for name, shape in SHAPES.items() for row in rows_of(name, shape, threads, seconds)]
    click.echo(markdown([*titles, "brainc's error", "torch's error"], rows))


if __name__ == "__main__":
    main()
