"""A network as a `torch.nn.Module`."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from brainc import _old_pickles, _pickling
from brainc._parameters import Holder, Parameters, register_parameters
from brainc._streaming import Stream
from brainc._tensors import Packed, accept, as_sequences
from brainc.driver.feeding import bind, no_value, stored_parameters
from brainc.driver.selection import Selection, choose_outputs
from brainc.dsl.diagnostics.errors import Diagnostic, error, suggest
from brainc.dsl.diagnostics.render import printable, render
from brainc.dsl.network.findings import Findings
from brainc.dsl.reader import parse_networks
from brainc.formats.models.opening import is_model, load_network, open_networks, read_model
from brainc.lowering.ir.build import stop_gradient
from brainc.lowering.ir.graph import PER_SEQUENCE, PRECISIONS, Axis
from brainc.lowering.lower import INPUTS, STATISTICS, lower
from brainc.lowering.rules.context import RANDOM_KEY, Feed, Mode
from brainc.lowering.schedule.strategies import STRATEGIES
from brainc.runtime.autograd import Differentiable
from brainc.runtime.backends import BACKENDS, Backend
from brainc.runtime.dtypes import DTYPES, TORCH_TYPES
from brainc.runtime.layout import Layout

__all__ = ["Module", "Packed", "Stream", "compile", "load"]

_OURS = (
    *("_selection", "_backend_options", "_sparse_gradients", "_dropout_rate"),
    *("_inputs", "_has_modes", "_functions", "_stored", "_input_names"),
)


def compile(
    text_or_path: str | PathLike[str],
    *,
    outputs: str | Sequence[str] = (),
    params: str | PathLike[str] | None = None,
    backend: str = "auto",
    precision: str | None = None,
    device: torch.device | str | None = None,
    sparse_gradients: bool = False,
    cuda_graphs: bool | None = None,
    tune: bool = False,
    dropout_rate: float = 0,
    loop_strategy: str | None = None,
) -> Module:
    """Reads and checks a network. Kernels are generated and built at the first call.

    A string that holds `=` or a line break is the network's text, unless it ends in `.bs` or `.cntk` or names a
    saved model. `docs/python.md` describes the options.
    """
    if not 0 <= dropout_rate < 1:
        raise error(f"the dropout rate is {dropout_rate}, and must be at least 0 and less than 1")
    for option, value, allowed in (
        ("backend", backend, BACKENDS),
        ("precision", precision or "float", tuple(PRECISIONS)),
        ("loop strategy", loop_strategy or STRATEGIES[0], STRATEGIES),
    ):
        if value not in allowed:
            raise error(f"there is no {option} `{value}`", help=f"choose one of {', '.join(allowed)}")
    findings = _read(text_or_path)
    network, precision = findings.require_first(), precision or findings.precision
    for warning in findings.warnings:
        _warn(warning)
    chosen = choose_outputs(network, [outputs] if isinstance(outputs, str) else outputs, "`outputs=[...]`")
    options = {"name": backend, "cuda_graphs": cuda_graphs, "tune": tune, "loop_strategy": loop_strategy}
    module = Module(Selection(network, chosen, PRECISIONS[precision]), params, options, sparse_gradients, dropout_rate)
    return module if device is None else module.to(_device(device))


def load(model: str | PathLike[str], **options: Any) -> Module:
    """Opens a model that brainc or CNTK saved, in evaluation mode. The options are those of `compile`."""
    path = Path(str(model))
    if not is_model(path):
        read_model(path)  # says what is wrong with the file
    return compile(path, **options).eval()


def _device(device: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as cause:  # torch asserts that it was built with CUDA
        raise error(f"the device `{device}` cannot be used: {str(cause).splitlines()[0]}") from None


def _read(source: str | PathLike[str]) -> Findings:
    if isinstance(source, str) and (
        "\n" in source or ("=" in source and not source.endswith((".bs", ".cntk")) and not is_model(source))
    ):
        return parse_networks(source, loader=load_network)
    return open_networks(str(source), first_only=True)


def _update_name(name: str) -> str:
    return f"new {name}"


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(render(diagnostic), stacklevel=3)


class Module(Holder):
    """Made by `compile` or `load`. Call it with each input by name; it gives a dict of outputs by node name."""

    __module__ = "brainc"  # pickles name it so
    _brainc_like: Tensor

    def __init__(
        self,
        selection: Selection,
        params: str | PathLike[str] | None,
        backend: dict[str, Any],
        sparse_gradients: bool,
        dropout_rate: float,
    ) -> None:
        super().__init__()
        # Follows `.to(...)`, so that a network without parameters has a device and a precision too.
        self.register_buffer("_brainc_like", torch.empty(0, dtype=TORCH_TYPES[selection.precision]), persistent=False)
        given = stored_parameters(selection.network, params, selection.precision, _warn) if params else {}
        register_parameters(self, selection.network, given, selection.precision)
        self._configure(selection, backend, sparse_gradients, dropout_rate)

    def _configure(
        self, selection: Selection, backend: dict[str, Any], sparse_gradients: bool, dropout_rate: float
    ) -> None:
        self._selection, self._backend_options, self._sparse_gradients = selection, backend, sparse_gradients
        self._inputs, self._dropout_rate = selection.inputs, dropout_rate
        self._has_modes = any(node.op.name in ("BatchNormalization", "Dropout") for node in selection.nodes)
        self._functions: dict[tuple[object, ...], Differentiable] = {}
        self._stored = Parameters(self, selection.network)
        self._input_names = {node.name for node in self._inputs}

    def forward(self, /, *unnamed: Any, **inputs: Any) -> dict[str, Any]:
        if unnamed:
            raise error(f"inputs are passed by name: net({', '.join(f'{n.name}=...' for n in self._inputs)})")
        return self._compute(inputs, None)

    def stream(self) -> Stream:
        """A function like this module that takes sequences in pieces, and carries recurrent state between them."""
        return Stream(self)

    def _compute(self, inputs: dict[str, Any], stream: Stream | None) -> dict[str, Any]:
        like = self._brainc_like
        if inputs.keys() != self._input_names:
            inputs = self._by_node_name(inputs)
        fed = {node.name: accept(node, inputs[node.name], like.device, like.dtype) for node in self._inputs}
        tensors, layouts = bind(self._inputs, fed)
        parameters = self._stored.current(like.device)
        tensors |= parameters
        training, streaming = self.training and self._has_modes, stream is not None
        key = (like.device, like.dtype, training, streaming, *tensors, *(tensor.dtype for tensor in tensors.values()))
        if key not in self._functions:
            feeds = {name: Feed(DTYPES[tensor.dtype]) for name, tensor in parameters.items()}
            feeds |= {name: Feed(DTYPES[x.values.dtype], x.entries is not None) for name, x in fed.items()}
            self._functions[key] = self._function(feeds, Mode(training, self._dropout_rate, streaming))
        function = self._functions[key]
        if stream:
            tensors |= stream._carried(layouts.sequences)
        if training and self._dropout_rate:  # drawn from torch's generator, so that `torch.manual_seed` fixes it
            tensors[RANDOM_KEY] = (torch.randint(2**31, (2,)) * torch.tensor([1, 0])).to(like.device, non_blocking=True)
        results: dict[str, Any] = function(tensors, layouts)
        for name in function.lowering.updates:
            update = results.pop(_update_name(name)).detach()
            if name in self._stored:
                self._stored.commit(name, update)
            elif stream:
                stream._state[name] = update
        for name, tensor in results.items():
            if (axis := function.lowering.outputs[name].axis) and axis != PER_SEQUENCE:
                results[name] = self._as_given(tensor, axis, layouts[axis], inputs)
        return results

    def _as_given(self, values: Tensor, axis: Axis, layout: Layout, inputs: dict[str, Any]) -> Tensor | Packed:
        """Sequences go back in the form in which they came."""
        on_axis = [inputs[n.name] for n in self._inputs if n.type.axis and n.type.axis.name == axis.name]
        nested: Any = next((x for x in on_axis if isinstance(x, Tensor) and x.is_nested), None)
        if on_axis and nested is None and not any(isinstance(x, Packed) for x in on_axis):
            return values
        offsets = nested.offsets() if nested is not None and nested.lengths() is None else None
        return as_sequences(values, layout, offsets, any(isinstance(x, Packed) for x in inputs.values()))

    def _function(self, feeds: dict[str, Feed], mode: Mode) -> Differentiable:
        like, selection = self._brainc_like, self._selection
        if self._sparse_gradients and like.element_size() == 2:
            raise error("sparse gradients need float or double precision")
        for node in selection.nodes:
            if node.op.name in STATISTICS and self._stored.current(like.device)[node.name].isnan().any():
                raise no_value(node, "give it in `params=`, or with `load_state_dict`")
        lowering = lower(selection.network, selection.outputs, DTYPES[like.dtype], feeds, mode)
        updates = {_update_name(name): stop_gradient(value) for name, value in lowering.updates.items()}
        backend = Backend.choose(device=like.device, **self._backend_options)
        lowering = replace(lowering, outputs=lowering.outputs | updates)
        return Differentiable(backend, lowering, sparse_gradients=self._sparse_gradients)

    def _by_node_name(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Any of an input's names will do, and inputs that the outputs do not need are dropped."""
        known = {name: node.name for name, node in self._selection.network.named(*INPUTS).items()}
        for name in inputs:
            if name not in known:
                help = suggest(name, list(known)) or f"its inputs are {', '.join(known)}"
                raise error(f"the network has no input `{name}`", help=help)
        named = {known[name]: value for name, value in inputs.items()}
        for node in self._inputs:
            if node.name not in named:
                message = f"no value was given for the input `{node.name}`"
                raise error(message, node.span, help=f"pass `{node.name}=...`")
        return {node.name: named[node.name] for node in self._inputs}

    def train(self, mode: bool = True) -> Self:
        for function in self._functions.values():
            function.forget_parameters()
        return super().train(mode)

    def extra_repr(self) -> str:
        return f"{', '.join(node.name for node in self._inputs)} -> {', '.join(self._selection.outputs)}"

    def __repr__(self) -> str:
        """Torch's would show the empty modules that dotted names are nested in, and none of the parameters."""
        lines = [self.extra_repr(), *(f"{name}: {tuple(x.shape)}" for name, x in self.named_parameters())]
        return "Module(\n" + "".join(f"  {printable(line)}\n" for line in lines) + ")"

    def __getstate__(self) -> dict[str, Any]:
        """Torch's own members, and plain data for ours. A copy builds its own kernels."""
        settings = {"backend": self._backend_options, "sparse_gradients": self._sparse_gradients}
        saved = _pickling.encode(self._selection, settings | {"dropout_rate": self._dropout_rate})
        return {name: x for name, x in super().__getstate__().items() if name not in _OURS} | {_pickling.KEY: saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _pickling.KEY not in state:
            state = _old_pickles.upgraded(state)
        super().__setstate__({name: x for name, x in state.items() if name != _pickling.KEY})
        selection, settings = _pickling.decode(state[_pickling.KEY])
        self._configure(selection, **settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy shares the network, which never changes."""
        twin = memo[id(self)] = type(self).__new__(type(self))
        others = {name: x for name, x in super().__getstate__().items() if name not in _OURS}
        Holder.__setstate__(twin, copy.deepcopy(others, memo))
        twin._configure(self._selection, self._backend_options, self._sparse_gradients, self._dropout_rate)
        return twin
