"""What the operator `brainc::run` computes. Its arguments say all of it, so an exported program needs no module.

The operator's tensors are, in this order: an empty one that has the device and the precision, the inputs, the
parameters, the lengths of those inputs that have any, dropout's key, and the seeds of each derivative in turn.
"""

from __future__ import annotations

import inspect
import json
import zlib
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brainc import _pickling
from brainc._interface import Interface
from brainc._parameters import check_parameter, check_statistics
from brainc._sequences import Packed, padded, unpadded
from brainc._tensors import accept, feed_for, refusal
from brainc.driver.feeding import bind, input_axis
from brainc.driver.selection import Selection
from brainc.driver.updates import update_outputs
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.evaluate.building import without_collection
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value, in_order
from brainc.lowering.lower import lower
from brainc.lowering.rules.context import RANDOM_KEY, Feed, Mode, shape_of
from brainc.lowering.rules.dropout import needs_random_key
from brainc.lowering.schedule.autograd_plans import seed_name
from brainc.lowering.second_derivatives import gradient_graph, without_second_derivative
from brainc.runtime.autograd import Differentiable, first_derivatives_only, unshared
from brainc.runtime.backends import Backend
from brainc.runtime.dtypes import DTYPES, TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.runtime.torch_modes import without_autocast

SAMPLES, PACKED, PADDED = "s", "l", "p"  # an input is plain samples, samples with lengths, or a padded batch
MOST_NETWORKS = 64  # whose plans are kept


def describe(selection: Selection, parameters: list[str], backend: dict[str, Any], dropout_rate: float) -> str:
    """As JSON. Modules of one text have one description whatever their values, and so share compiled code."""
    settings = {
        "inputs": [node.name for node in selection.inputs],
        "parameters": parameters,
        "backend": backend,
        "dropout_rate": float(dropout_rate),
        "planner": _planner(),
    }
    with without_collection():
        return _pickling.to_json(_pickling.encode(selection, settings))


@cache
def _planner() -> int:
    """Torch keeps compiled graphs on disk, with the shapes of what plans save. Another brainc may save others."""
    files = sorted(Path(inspect.getfile(lower)).parent.rglob("*.py"))
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def running_statistics(selection: Selection, parameters: list[str]) -> list[str]:
    """Those of the parameters that a call in training mode updates."""
    states = {x.name for node in selection.nodes if node.op.name == "BatchNormalization" for x in node.inputs[3:]}
    return [name for name in parameters if name in states]


class _Network:
    """A description, read again, with a computation for each form of the arguments."""

    def __init__(self, description: str) -> None:
        self.selection, settings = _pickling.decode(_pickling.from_json(description))
        nodes = self.selection.network.by_name
        self.inputs = [nodes[name] for name in settings["inputs"]]
        self.parameters = [nodes[name] for name in settings["parameters"]]
        self.backend, self.dropout_rate = settings["backend"], settings["dropout_rate"]
        self.interface = Interface(self.selection)
        self.computations: dict[tuple[object, ...], Outputs] = {}


_network = lru_cache(MOST_NETWORKS)(_Network)


def computation_for(
    description: str, training: bool, forms: str, derivatives: str, tensors: Sequence[Tensor]
) -> Computation:
    network, like = _network(description), tensors[0]
    feeds = [
        feed_for(node, x, x.dim() - (form == PADDED), like.dtype)
        for node, form, x in zip(network.inputs, forms, tensors[1:], strict=False)
    ]
    feeds += [Feed(DTYPES[x.dtype]) for x in tensors[1 + len(forms) :][: len(network.parameters)]]
    key = (like.device, like.dtype, training, forms, *feeds)
    if key not in network.computations:
        network.computations[key] = Outputs(network, like, training, forms, feeds)
    found: Computation = network.computations[key]
    for wanted, seeded in json.loads(f"[{derivatives}]"):
        found = found.gradients(tuple(wanted), tuple(seeded))
    return found


class Computation:
    """A network's outputs, or gradients of some order, as a function of the operator's tensors."""

    outputs: Outputs  # where the derivatives start
    derivatives: str  # the operator's argument that leads from there to here
    function: Differentiable
    arguments: list[str | None]  # for each tensor, its name among the function's sources
    results: list[str]  # the names of the function's outputs that can be differentiated, which the operator gives first
    inexact: tuple[int, Value] | None = None  # gradients for the tensors before this one would be wrong, for that value

    def __init__(self) -> None:
        self._gradients: dict[tuple[tuple[int, ...], tuple[int, ...]], Gradients] = {}

    def gradients(self, wanted: tuple[int, ...], seeded: tuple[int, ...]) -> Gradients:
        """For the tensors at the `wanted` positions, from a seed for each of the `seeded` results."""
        if (wanted, seeded) not in self._gradients:
            if self.inexact and min(wanted) < self.inexact[0]:
                raise first_derivatives_only(self.inexact[1])
            self._gradients[wanted, seeded] = Gradients(self, wanted, seeded)
        return self._gradients[wanted, seeded]

    def sources(self, positions: Collection[int]) -> dict[int, str]:
        """The names of those among these tensors that can have a gradient."""
        return {position: name for position in positions if (name := self.arguments[position]) is not None}

    def compute(self, wanted: Sequence[int], tensors: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def empty_results(self, wanted: Sequence[int], tensors: Sequence[Tensor], new_size: Callable[[], Any]) -> list[Any]:
        """Tensors like those of `compute`. `new_size` makes a size that only the data decides."""
        raise NotImplementedError


class _Fed(NamedTuple):
    """The operator's tensors as a graph reads them."""

    tensors: dict[str, Tensor]
    layouts: Layouts


class Outputs(Computation):
    """Its results are the outputs, the new running statistics, the lengths of each output on an axis that no input
    has, and what the backward pass for the `wanted` tensors would otherwise compute again.
    """

    def __init__(self, network: _Network, like: Tensor, training: bool, forms: str, feeds: Sequence[Feed]) -> None:
        super().__init__()
        selection, names = network.selection, [node.name for node in (*network.inputs, *network.parameters)]
        mode = Mode(training, network.dropout_rate)
        by_name = dict(zip(names, feeds, strict=True))
        lowering = lower(selection.network, selection.outputs, DTYPES[like.dtype], by_name, mode)
        backend = Backend.choose(device=like.device, **network.backend)
        self.function = Differentiable(backend, lowering.outputs | update_outputs(lowering), lowering.sources)
        self.outputs, self.derivatives, self.results = self, "", list(lowering.outputs)
        self._network, self._forms = network, forms
        with_lengths = [position for position, form in enumerate(forms, 1) if form != SAMPLES]
        self._lengths = {position: at for at, position in enumerate(with_lengths, 1 + len(names))}
        self._has_key = training and needs_random_key(selection.nodes, network.dropout_rate)
        self.arguments = [None, *(name if name in lowering.sources else None for name in names)]
        self.arguments += [None] * (len(with_lengths) + self._has_key)
        self._models: dict[Axis, int] = {}  # the input whose leading dimensions a value on the axis has
        for position in (*with_lengths, *range(1, 1 + len(forms))):
            self._models.setdefault(input_axis(network.inputs[position - 1]), position)
        running = running_statistics(selection, names[len(forms) :]) if training else []
        self._updates = [f"new {name}" for name in running]
        derived = [name for name, beside in network.interface.beside.items() if not beside]
        self._derived_axes = [axis for name in derived if (axis := lowering.outputs[name].axis)]
        self._has_where = any(value.axis and value.axis.made_by for value in in_order(lowering.outputs.values()))

    def saved(self, wanted: Sequence[int]) -> dict[str, Value]:
        """Nothing, if the data would decide a size: then the backward pass starts from the inputs."""
        sources = self.sources(wanted)
        if not sources or self._has_where or self.function.backend.name == "torch":
            return {}
        forward = self.function.pair(list(sources.values())).plans.forward.outputs
        saved = {name: value for name, value in forward.items() if name not in self.function.outputs}
        return saved if all(self._knows_rows(value.axis) for value in saved.values()) else {}

    def _knows_rows(self, axis: Axis | None) -> bool:
        return axis is None or axis == PER_SEQUENCE or axis in self._models

    def compute(self, wanted: Sequence[int], tensors: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor]:
        network, fed, kept = self._network, self.fed(tensors), self.saved(wanted)
        network.interface.warn_of_single_steps([network.inputs[position - 1].name for position in self._lengths])
        check_statistics(network.selection.nodes, fed.tensors)
        function = self.function.pair(list(self.sources(wanted).values())).forward if kept else self.function
        results = without_autocast(function, *fed)
        self.function.forget_parameters()  # compiled code reuses memory without torch counting the change
        values = {**self.function.outputs, **kept}
        results = {name: self.as_result(results[name], value, tensors) for name, value in values.items()}
        results = unshared(results, tensors)
        lengths = [torch.from_numpy(fed.layouts[axis].lengths.copy()) for axis in self._derived_axes]
        return [*(results[name] for name in (*self.results, *self._updates)), *lengths, *map(results.__getitem__, kept)]

    def empty_results(self, wanted: Sequence[int], tensors: Sequence[Tensor], new_size: Callable[[], Any]) -> list[Any]:
        sequences = tensors[self._lengths.get(1, 1)].shape[0] if self._forms else 0
        rows: dict[Axis | None, Sequence[int]] = {None: (), PER_SEQUENCE: (sequences,)}
        rows |= {axis: tensors[at].shape[: 1 + self._is_padded(at)] for axis, at in self._models.items()}
        rows |= {axis: (new_size(),) for axis in dict.fromkeys(self._derived_axes)}

        def empty(value: Value) -> Tensor:
            return tensors[0].new_empty((*rows[value.axis], *value.shape), dtype=TORCH_TYPES[value.dtype])

        return [
            *(empty(self.function.outputs[name]) for name in (*self.results, *self._updates)),
            *(tensors[0].new_empty(sequences, dtype=torch.int64, device="cpu") for _ in self._derived_axes),
            *map(empty, self.saved(wanted).values()),
        ]

    def fed(self, tensors: Sequence[Tensor]) -> _Fed:
        """It checks all that a module's own call does."""
        network, like, inputs = self._network, tensors[0], {}
        for position, node in enumerate(network.inputs, 1):
            given: Any = tensors[position]
            if position in self._lengths:
                lengths = tensors[self._lengths[position]]
                values = unpadded(given, lengths, partial(refusal, node)) if self._is_padded(position) else given
                given = Packed(values, lengths)
            inputs[node.name] = accept(node, given, like.device, like.dtype)
        named, layouts = bind(network.inputs, inputs)
        for node, tensor in zip(network.parameters, tensors[1 + len(inputs) :], strict=False):
            named[node.name] = check_parameter(node.name, tensor, shape_of(node), like.device)
        if self._has_key:
            named[RANDOM_KEY] = tensors[len(self.arguments) - 1]
        return _Fed(named, layouts)

    def _is_padded(self, position: int) -> bool:
        return 0 < position <= len(self._forms) and self._forms[position - 1] == PADDED

    def as_result(self, x: Tensor, value: Value, tensors: Sequence[Tensor]) -> Tensor:
        """It is padded if the first input with lengths on its axis is."""
        return self.padded_like(x, self.model_for(value), tensors)

    def model_for(self, value: Value) -> int:
        return self._models.get(value.axis, 0) if value.axis else 0

    def padded_like(self, x: Tensor, model: int, tensors: Sequence[Tensor]) -> Tensor:
        return padded(x, tensors[self._lengths[model]], tensors[model].shape[1]) if self._is_padded(model) else x

    def as_read(self, x: Tensor, value: Value, model: int, tensors: Sequence[Tensor]) -> Tensor:
        """The inverse, for a seed or a saved value."""
        x = unpadded(x, tensors[self._lengths[model]], error) if self._is_padded(model) else x
        return x.reshape((len(x), *value.shape) if value.axis else value.shape).to(TORCH_TYPES[value.dtype])


class Gradients(Computation):
    """Its results are the gradients for the tensors at the `reached` positions: those wanted that a seed reaches."""

    def __init__(self, of: Computation, wanted: tuple[int, ...], seeded: tuple[int, ...]) -> None:
        super().__init__()
        self._wanted, self._of = of.sources(wanted), of
        sources = {name: of.function.sources[name] for name in self._wanted.values()}
        outputs = {of.results[number]: of.function.outputs[of.results[number]] for number in seeded}
        taken = [str(position) for position in range(len(of.arguments))]
        graph = gradient_graph(outputs, sources, seed_name, taken)
        self.outputs = of.outputs
        self.derivatives = ",".join(filter(None, [of.derivatives, json.dumps([wanted, seeded])]))
        self.function = Differentiable(of.function.backend, graph.gradients, {**of.function.sources, **graph.seeds})
        self.arguments = [*of.arguments, *graph.seeds]
        self.reached = [position for position, name in self._wanted.items() if name in graph.names]
        self.results = [graph.names[self._wanted[position]] for position in self.reached]
        self._seeded = list(outputs)
        obstacle = without_second_derivative(outputs, sources)
        self.inexact = (len(of.arguments), obstacle) if obstacle else of.inexact
        # For each tensor, the one that it is padded like. A seed is like the result that it is for.
        self._models: list[int]
        if isinstance(of, Gradients):
            self._models = of._models + [of._models[of.reached[number]] for number in seeded]
        else:
            self._models = [*range(len(of.arguments)), *map(self.outputs.model_for, outputs.values())]

    def compute(self, wanted: Sequence[int], tensors: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor]:
        outputs = self.outputs
        named, layouts = outputs.fed(tensors)
        for position, name in self.sources(range(len(outputs.arguments), len(self.arguments))).items():
            value = self.function.sources[name]
            named[name] = outputs.as_read(tensors[position], value, self._models[position], tensors)
        if saved:
            kept = zip(outputs.saved(list(self._wanted)).items(), saved, strict=True)
            named |= {name: outputs.as_read(x, value, outputs.model_for(value), tensors) for (name, value), x in kept}
            seeds = {name: named[seed_name(name)] for name in self._seeded}
            found = outputs.function.pair(list(self._wanted.values())).gradients(named, seeds, layouts)
            gradients = [gradient for gradient in found if gradient is not None]
        else:
            gradients = list(map(self.function(named, layouts).__getitem__, self.results))
        self.function.forget_parameters()
        outputs.function.forget_parameters()
        results = {}
        for name, position, gradient in zip(self.results, self.reached, gradients, strict=True):
            gradient = outputs.padded_like(gradient, self._models[position], tensors)
            results[name] = gradient.reshape(tensors[position].shape).to(tensors[position].dtype)
        return list(unshared(results, [*tensors, *saved]).values())

    def empty_results(self, wanted: Sequence[int], tensors: Sequence[Tensor], new_size: Callable[[], Any]) -> list[Any]:
        return [tensors[position].new_empty(tensors[position].shape) for position in self.reached]
