"""What a call of a module does: from the caller's inputs, through a function of the back end, to the results.

A small network computes in microseconds, so all that does not change from call to call is worked out once.
"""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brainc._parameters import Holder, ParameterPlaces
from brainc._tensors import Packed, accept, as_nested, as_packed, offsets_of
from brainc.driver.feeding import Fed, bind, feeds_of, input_axis
from brainc.driver.parameters import no_value
from brainc.driver.selection import Selection
from brainc.driver.streams import StreamState, state_types
from brainc.driver.updates import take_updates, update_outputs
from brainc.dsl.diagnostics.errors import error, suggest
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Type
from brainc.lowering.lower import INPUTS, STATISTICS, lower
from brainc.lowering.rules.context import RANDOM_KEY, Mode
from brainc.runtime.autograd import Differentiable
from brainc.runtime.backends import Backend
from brainc.runtime.dtypes import DTYPES
from brainc.runtime.layout import Layouts

LIKE = "_brainc_like"  # an empty buffer that follows `.to(...)`, so that every network has a device and a precision
_dtype_of = attrgetter("dtype")


@dataclass(frozen=True)
class Settings:
    """The options of `compile` that outlast it. Pickles hold these fields."""

    backend: dict[str, Any]  # for `Backend.choose`
    sparse_gradients: bool
    dropout_rate: float


class _Sequences(NamedTuple):
    """An output that is on a sequence axis."""

    name: str
    axis: Axis
    inputs: list[str]  # those on the same axis


class _Built(NamedTuple):
    function: Differentiable
    running: list[str]  # the running statistics that it updates
    carried: dict[str, Type]  # the stream's state that it reads
    updated: list[str]  # the stream's state that it updates
    sequences: list[_Sequences]


class Caller:
    """Computes a module's outputs. It builds a function for each mode, and for each form of the tensors."""

    def __init__(self, module: Holder, selection: Selection, settings: Settings) -> None:
        self.selection, self.settings = selection, settings
        self._module, self._places = module, ParameterPlaces(module, selection.network)
        self._input_names = {node.name for node in selection.inputs}
        self._known_inputs = {name: node.name for name, node in selection.network.named(*INPUTS).items()}
        self._has_modes = any(node.op.name in ("BatchNormalization", "Dropout") for node in selection.nodes)
        self._native_on_cpu = settings.backend["name"] in ("auto", "native")
        self._built: dict[tuple[object, ...], _Built] = {}

    def __call__(self, inputs: dict[str, Any], stream: StreamState | None = None) -> dict[str, Any]:
        if torch.compiler.is_dynamo_compiling():  # it is compiled already, and torch.compile cannot follow its kernels
            return torch.compiler.disable(self.__call__)(inputs, stream)
        like = self._like()
        device, real, nodes = like.device, like.dtype, self.selection.inputs
        if inputs.keys() != self._input_names:
            inputs = self._by_node_name(inputs)
        fed, native = {}, self._native_on_cpu and like.is_cpu
        for node in nodes:
            fed[node.name] = accept(node, inputs[node.name], device, real, native)
        tensors, layouts = bind(nodes, fed)
        parameters = self._places.current(device)
        tensors |= parameters
        training, streaming = self._has_modes and self._module.training, stream is not None
        key = (device, real, training, streaming, *tensors, *map(_dtype_of, tensors.values()))
        if (built := self._built.get(key)) is None:
            built = self._built[key] = self._build(
                parameters, fed, Mode(training, self.settings.dropout_rate, streaming)
            )
        if stream:
            state = stream.for_piece(built.carried, layouts.sequences, device)
            tensors |= state
        if training and self.settings.dropout_rate:  # drawn from torch's generator, so that `manual_seed` fixes it
            tensors[RANDOM_KEY] = (torch.randint(2**31, (2,)) * torch.tensor([1, 0])).to(device, non_blocking=True)
        results: dict[str, Any] = built.function(tensors, layouts)
        if built.running:
            self._places.commit(take_updates(results, built.running))
        if stream:
            stream.keep(state, take_updates(results, built.updated))
        for output in built.sequences:
            results[output.name] = _as_given(results[output.name], output, layouts, inputs)
        return results

    def _like(self) -> Tensor:
        like = self._module._buffers[LIKE]
        assert like is not None
        return like

    def state_types(self) -> dict[str, Type]:
        return state_types(self.selection.nodes, DTYPES[self._like().dtype])

    def forget_parameters(self) -> None:
        for built in self._built.values():
            built.function.forget_parameters()

    def _build(self, parameters: dict[str, Tensor], fed: dict[str, Fed], mode: Mode) -> _Built:
        like, selection, settings = self._like(), self.selection, self.settings
        if settings.sparse_gradients and like.element_size() == 2:
            raise error("sparse gradients need float or double precision")
        for node in selection.nodes:
            if node.op.name in STATISTICS and parameters[node.name].isnan().any():
                raise no_value(node, "give it in `params=`, or with `load_state_dict`")
        lowering = lower(selection.network, selection.outputs, DTYPES[like.dtype], feeds_of(parameters, fed), mode)
        function = Differentiable(
            Backend.choose(device=like.device, **settings.backend),
            lowering.outputs | update_outputs(lowering),
            lowering.sources,
            sparse_gradients=settings.sparse_gradients,
            torch_when_traced=settings.backend["name"] == "auto",
        )
        sequences = []
        for name, value in lowering.outputs.items():
            if value.axis and value.axis != PER_SEQUENCE:
                on_axis = [node for node in selection.inputs if input_axis(node).name == value.axis.name]
                sequences.append(_Sequences(name, value.axis, [node.name for node in on_axis]))
        running = [name for name in lowering.updates if name in parameters]
        updated = [name for name in lowering.updates if name not in parameters]
        return _Built(function, running, self.state_types(), updated, sequences)

    def _by_node_name(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Any of an input's names will do, and inputs that the outputs do not need are dropped."""
        known = self._known_inputs
        for name in inputs:
            if name not in known:
                help = suggest(name, list(known)) or f"its inputs are {', '.join(known)}"
                raise error(f"the network has no input `{name}`", help=help)
        named = {known[name]: value for name, value in inputs.items()}
        for node in self.selection.inputs:
            if node.name not in named:
                message = f"no value was given for the input `{node.name}`"
                raise error(message, node.span, help=f"pass `{node.name}=...`")
        return {node.name: named[node.name] for node in self.selection.inputs}


def _as_given(values: Tensor, output: _Sequences, layouts: Layouts, inputs: dict[str, Any]) -> Tensor | Packed:
    """Sequences go back in the form in which they came."""
    are_sequences, offsets = not output.inputs, None
    for name in reversed(output.inputs):
        given = inputs[name]
        if isinstance(given, Packed):
            are_sequences = True
        elif isinstance(given, Tensor) and given.is_nested:
            are_sequences, offsets = True, offsets_of(given)
    if not are_sequences:
        return values
    for given in inputs.values():
        if isinstance(given, Packed):
            return as_packed(values, layouts[output.axis])
    return as_nested(values, layouts[output.axis], offsets)
