"""Gives sizes to the free dimensions of a model's inputs. brainc compiles for fixed shapes."""

from __future__ import annotations

from dataclasses import dataclass, field

from brainc.dsl.network.types import Shape
from brainc.formats.models.cntk_protobuf.file import ModelFault
from brainc.formats.models.request import Pattern, Request, Sizes, fits, show_pattern

GUESSES = (32, 224, 256, 1)  # a model may need a least size, or a multiple of some power of 2


def pattern_of(declared: Shape) -> Pattern:
    return tuple(size if size > 0 else None for size in reversed(declared))


@dataclass
class FreeDimensions:
    """The choices for one attempt to open a model."""

    request: Request
    guess: int = 0  # 0 if there must be none
    patterns: dict[str, Pattern] = field(default_factory=dict)  # of the inputs that have any
    guessed: dict[str, Sizes] = field(default_factory=dict)

    def shape(self, name: str, declared: Shape) -> Shape:
        """Of an input, in BrainScript's order."""
        pattern, sizes = pattern_of(declared), self.request.shapes.get(name)
        if None in pattern:
            self.patterns[name] = pattern
            sizes = self.request.measure(name, pattern) if sizes is None else sizes
        if sizes is not None:
            if not fits(sizes, pattern):
                raise ModelFault(f"has the shape {show_pattern(pattern)}, which {show_pattern(sizes)} does not fit")
            return sizes[::-1]
        if None not in pattern:
            return declared
        example = tuple(size or self.guess or GUESSES[0] for size in pattern)
        if not self.guess:
            option = f"--shape {name}={','.join(map(str, example))}"
            help = f"give its shape, as in `{option}`, or in Python `shapes={{{name!r}: {example}}}`"
            raise ModelFault(f"has the shape {show_pattern(pattern)}, and no size for a free dimension", help)
        self.guessed[name] = example
        return example[::-1]
