"""What a call of a module does: from the caller's inputs, through a function of the back end, to the results.

A small network computes in microseconds, so all that does not change from call to call is worked out once.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from brainc._computations import running_statistics
from brainc._interface import DIRECT, Interface
from brainc._parameters import Holder, ParameterPlaces, check_statistics
from brainc._sequences import Packed, form_of
from brainc._shortcut import Shortcut
from brainc._tensors import accept, as_nested, as_packed, offsets_of
from brainc._tracing import OperatorCaller, random_key
from brainc.driver.feeding import Fed, bind, feeds_of, input_axis
from brainc.driver.selection import Selection
from brainc.driver.streams import StreamState, state_types, supply
from brainc.driver.updates import take_updates, update_outputs
from brainc.dsl.diagnostics.errors import error, suggest
from brainc.formats.models.request import ResizableNetwork
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Type
from brainc.lowering.lower import INPUTS, lower
from brainc.lowering.rules.context import DIFFER_IN_TRAINING, RANDOM_KEY, Mode
from brainc.lowering.rules.dropout import needs_random_key
from brainc.runtime import devices
from brainc.runtime.autograd import Differentiable
from brainc.runtime.backends import Backend
from brainc.runtime.dtypes import DTYPES
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.torch_modes import (
    dynamo_callback,
    has_autocast,
    is_plain_call,
    is_tracing,
    is_transforming,
    lack_memory,
)

LIKE = "_brainc_like"  # an empty buffer that follows `.to(...)`, so that every network has a device and a precision
_dtype_of = attrgetter("dtype")
_USUAL = frozenset((Tensor, Packed))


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
    updated: dict[str, Axis | None]  # the stream's state that it updates, and the axis of each update
    sequences: list[_Sequences]


class _Latest(NamedTuple):
    """A call that the next is likely to resemble, and the module's state at that time."""

    shortcut: Shortcut
    like: Tensor
    training: bool
    built: _Built


class Caller:
    """Computes a module's outputs. It builds a function for each mode, and for each form of the tensors."""

    def __init__(self, module: Holder, selection: Selection, settings: Settings) -> None:
        self.selection, self.settings = selection, settings
        self._module, self._places = module, ParameterPlaces(module, selection.network)
        self._input_names = {node.name for node in selection.inputs}
        self._known_inputs = {name: node.name for name, node in selection.network.named(*INPUTS).items()}
        self._has_modes = any(node.op.name in DIFFER_IN_TRAINING for node in selection.nodes)
        self._statistics = running_statistics(selection, self._places.names)
        self._needs_key = needs_random_key(selection.nodes, settings.dropout_rate)
        self._native_on_cpu = settings.backend["name"] in ("auto", "native")
        self._interface = Interface(selection)
        self._operator = OperatorCaller(
            selection, self._interface, self._places.names, settings.backend, settings.dropout_rate
        )
        self._built: dict[tuple[object, ...], _Built] = {}
        self._latest: _Latest | None = None
        self.is_resizable = isinstance(selection.network, ResizableNetwork)
        self.of_other_shapes: dict[object, Caller] = {}  # of a model with free dimensions, the latest last

    def for_replica(self, replica: Holder) -> Caller:
        """It reads the replica's tensors, and shares all that is built."""
        twin = copy(self)
        twin._module, twin._places, twin._latest = replica, ParameterPlaces(replica, self.selection.network), None
        twin.of_other_shapes = {}
        return twin

    def __call__(self, inputs: dict[str, Any], stream: StreamState | None = None) -> dict[str, Any]:
        compiling = is_dynamo_compiling()
        if not compiling and dynamo_callback():  # torch.compile gave up on this call, and would try all that it calls
            return torch.compiler.disable(self.__call__)(inputs, stream)
        if not compiling and stream is None and (latest := self._latest) and is_plain_call():
            shortcut, like, training, built = latest
            is_as_it_was = self._module._buffers[LIKE] is like and self._module.training is training
            if is_as_it_was and not (self._statistics and torch.is_grad_enabled()) and (bound := shortcut.bind(inputs)):
                results: dict[str, Any] = built.function(*bound)
                for output in built.sequences:
                    results[output.name] = _as_given(results[output.name], output, bound[1], inputs)
                return results
        return self._the_long_way(inputs, stream, compiling)

    def _the_long_way(self, inputs: dict[str, Any], stream: StreamState | None, compiling: bool) -> dict[str, Any]:
        if inputs.keys() != self._input_names:
            inputs = self._by_node_name(inputs)
        if (compiling or is_tracing()) and not self._shows_its_operators(inputs):
            return self._traced(inputs, stream)
        if not _USUAL.issuperset(map(type, inputs.values())) and not all(form_of(x) in DIRECT for x in inputs.values()):
            return self._interface.through_packed(inputs, partial(self, stream=stream))
        for name in self._interface.unwarned:
            if type(inputs[name]) is not Packed and not stream:
                self._interface.warn_of_single_steps([other for other, x in inputs.items() if form_of(x)])
        like = self._like()
        device, real, nodes = like.device, _precision(like) if has_autocast() else like.dtype, self.selection.inputs
        fed, native = {}, self._native_on_cpu and like.is_cpu
        seen: dict[int, Layout] = {}
        for node in nodes:
            fed[node.name] = accept(node, inputs[node.name], device, real, native, seen)
        tensors, layouts = bind(nodes, fed)
        parameters = self._places.current(device, stream is None)
        tensors |= parameters
        if lack_memory(tensors.values()) and not self._shows_its_operators(inputs):
            return self._traced(inputs, stream)
        training, streaming = self._has_modes and self._module.training, stream is not None
        key = (device, real, training, streaming, *tensors, *map(_dtype_of, tensors.values()))
        if (built := self._built.get(key)) is None:
            built = self._built[key] = self._build(
                parameters, fed, real, Mode(training, self.settings.dropout_rate, streaming)
            )
        if torch.is_grad_enabled():  # this call or a later one may overwrite them before the backward pass
            tensors |= {name: tensors[name].clone() for name in self._statistics}
        if stream:
            if devices.is_capturing(device):
                raise error("a stream cannot be captured in a CUDA graph", help="call the module on whole sequences")
            state = stream.for_piece(built.carried, layouts.sequences, device)
            tensors |= supply(state, built.carried, layouts)
        if training and self._needs_key:
            tensors[RANDOM_KEY] = random_key(device)
        results: dict[str, Any] = built.function(tensors, layouts)
        if native and real is like.dtype and not (streaming or built.running or RANDOM_KEY in tensors):
            shortcut = Shortcut.after(nodes, inputs, fed, self._places)
            self._latest = _Latest(shortcut, like, self._module.training, built) if shortcut else None
        if built.running:
            self._places.commit(take_updates(results, built.running))
        if stream:
            stream.keep(state, take_updates(results, built.updated), built.updated, layouts)
        for output in built.sequences:
            results[output.name] = _as_given(results[output.name], output, layouts, inputs)
        return results

    def by_position(self, unnamed: tuple[Any, ...], named: dict[str, Any], stream: StreamState | None = None) -> Any:
        """An only output comes without the dict, so that it can be the next module's input."""
        names = list(self._interface.inputs)
        if len(unnamed) != 1 or len(names) != 1 or named:
            listed = ", ".join(f"{name}=..." for name in names)
            raise error(f"inputs are passed by name: net({listed})", help="only a network's one input goes by position")
        results = self({names[0]: unnamed[0]}, stream)
        return results if len(results) > 1 else results[self._interface.outputs[0]]

    def _shows_its_operators(self, inputs: dict[str, Any]) -> bool:
        """The torch back end does, so that an exported program can do without brainc, if no lengths steer it."""
        if is_dynamo_compiling() or self.settings.backend["name"] != "torch" or is_transforming():
            return False
        return not self._interface.recurrences and not any(map(form_of, inputs.values()))

    def _traced(self, inputs: dict[str, Any], stream: StreamState | None) -> dict[str, Any]:
        if is_dynamo_compiling() and (stream or (self.settings.sparse_gradients and torch.is_grad_enabled())):
            return torch.compiler.disable(self.__call__)(inputs, stream)  # a compiled graph can hold neither
        if stream:
            raise error("a stream cannot be exported or transformed", help="call the module on whole sequences")
        like = self._like()
        parameters, training = self._places.current(like.device), self._has_modes and self._module.training
        return self._operator(inputs, parameters, like.to(_precision(like)), training)

    def _like(self) -> Tensor:
        like = self._module._buffers[LIKE]
        assert like is not None
        return like

    def state_types(self) -> dict[str, Type]:
        return state_types(self.selection.nodes, DTYPES[self._like().dtype])

    def forget_parameters(self) -> None:
        for built in self._built.values():
            built.function.forget_parameters()

    def _build(self, parameters: dict[str, Tensor], fed: dict[str, Fed], real: torch.dtype, mode: Mode) -> _Built:
        like, selection, settings = self._like(), self.selection, self.settings
        if settings.sparse_gradients and like.element_size() == 2:
            raise error("sparse gradients need float or double precision")
        check_statistics(selection.nodes, parameters)
        lowering = lower(selection.network, selection.outputs, DTYPES[real], feeds_of(parameters, fed), mode)
        function = Differentiable(
            Backend.choose(device=like.device, **settings.backend),
            lowering.outputs | update_outputs(lowering),
            lowering.sources,
            sparse_gradients=settings.sparse_gradients,
        )
        sequences = []
        for name, value in lowering.outputs.items():
            if value.axis and value.axis != PER_SEQUENCE:
                on_axis = [node for node in selection.inputs if input_axis(node).name == value.axis.name]
                sequences.append(_Sequences(name, value.axis, [node.name for node in on_axis]))
        running = [name for name in lowering.updates if name in parameters]
        updated = {name: value.axis for name, value in lowering.updates.items() if name not in parameters}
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


def _precision(like: Tensor) -> torch.dtype:
    """Autocast's, which leaves double alone. Kernels read parameters and inputs of any type, so none is cast."""
    kind = like.device.type
    if like.dtype != torch.float64 and kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    return like.dtype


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
