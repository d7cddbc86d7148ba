"""A model with free dimensions takes their sizes from each call's inputs."""

from __future__ import annotations

from functools import partial
from typing import Any

from brainc._calling import Caller
from brainc._parameters import Holder
from brainc._sequences import form_of, to_packed
from brainc._tensors import refusal
from brainc.driver.selection import Selection
from brainc.formats.models.request import ResizableNetwork, Sizes, fits, show_pattern
from brainc.lowering.rules.context import shape_of

MOST_SHAPES = 32  # whose kernels a module keeps


def fitted(caller: Caller, module: Holder, inputs: dict[str, Any]) -> Caller:
    """One for these inputs' shapes. All of a module's read the same parameters."""
    selection, known = caller.selection, caller.of_other_shapes
    network = selection.network
    assert isinstance(network, ResizableNetwork)
    before = {name: shape_of(network.find(name)) for name in network.free}
    shapes = before | {name: _sample_shape(network, name, x) for name, x in inputs.items() if name in network.free}
    if shapes == before:
        return caller
    other = known.pop(tuple(shapes.values()), None)
    if other is None:
        resized = network.resized(shapes)
        outputs = {name: resized.find(name) for name in selection.outputs}
        other = Caller(module, Selection(resized, outputs, selection.precision), caller.settings)
        other.of_other_shapes = known
    known[tuple(before.values())] = caller
    if len(known) >= MOST_SHAPES:
        del known[next(iter(known))]
    other.forget_parameters()
    return other


def _sample_shape(network: ResizableNetwork, name: str, given: Any) -> Sizes:
    refuse, pattern = partial(refusal, network.find(name)), network.free[name]
    samples = to_packed(given, refuse, check=False).values if form_of(given) else given
    sizes = tuple(getattr(samples, "shape", ())[1:])
    if not sizes:  # the call will see to it: it may be the indices of a sparse input
        return shape_of(network.find(name))
    if not fits(sizes, pattern):
        raise refuse(f"has samples of the shape {sizes}, and needs {show_pattern(pattern)}")
    return sizes
