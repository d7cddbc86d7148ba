"""What a caller wants of one of CNTK's models. It matters where the file cannot be opened just as it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.dsl.network.graph import Network

BATCH_AXIS = "batch"  # of the inputs that are no sequences, in a model that has sequences too

Sizes = tuple[int, ...]  # in array order
Pattern = tuple[int | None, ...]  # the same, with None for a free dimension


@dataclass(frozen=True)
class Request:
    """An input's free dimensions are taken from `shapes`, else from what `measure` finds, else guessed if allowed."""

    nodes: Sequence[str] = ()  # the chosen outputs, if they are not the model's own
    shapes: Mapping[str, Sizes] = field(default_factory=dict)  # of a sample, by input
    measure: Callable[[str, Pattern], Sizes | None] = lambda name, pattern: None
    may_guess: bool = False


@dataclass(eq=False, repr=False)
class ResizableNetwork(Network):
    """A model with free dimensions, for one choice of them. For any other it has the same parameters."""

    free: Mapping[str, Pattern] = field(kw_only=True)  # by input
    guessed: Mapping[str, Sizes] = field(kw_only=True)
    resized: Callable[[Mapping[str, Sizes]], Network] = field(kw_only=True)


def refuse_shapes(request: Request | None) -> None:
    if request and request.shapes:
        help = "only a model from CNTK's Python API can have free dimensions"
        raise error(f"the input `{next(iter(request.shapes))}` cannot be given a shape", help=help)


def fits(sizes: Sizes, pattern: Pattern) -> bool:
    pairs = zip(sizes, pattern, strict=False)
    return len(sizes) == len(pattern) and all(size > 0 and wanted in (None, size) for size, wanted in pairs)


def show_pattern(pattern: Pattern) -> str:
    return f"({', '.join('free' if size is None else str(size) for size in pattern)})"


def whole_or_part(whole: Callable[[], Network], part: Callable[[], Network | None]) -> Network:
    """If the whole model cannot be opened, the `part` that the chosen outputs need; that is None if there is none."""
    try:
        return whole()
    except Error as fault:
        network = part()
        if network is None:
            raise
        cause = fault.diagnostics[0]
    message = "only the nodes that the chosen outputs need are opened"
    network.warnings.append(Diagnostic(message, cause.span, notes=(cause.message,), severity="warning"))
    return network
