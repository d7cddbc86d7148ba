"""A network as a `torch.nn.Module`."""

from __future__ import annotations

import copy
import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

from brainc import _initial, _old_pickles, _pickling
from brainc._calling import LIKE, Caller, Settings
from brainc._parameters import Holder, register_parameters
from brainc._resizing import fitted
from brainc._sequences import Jagged, Packed, Padded
from brainc._streaming import Stream
from brainc._variables import as_arguments
from brainc.driver.parameters import stored_parameters
from brainc.driver.selection import Selection, choose_outputs
from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.dsl.diagnostics.render import printable, render
from brainc.dsl.network.findings import Findings
from brainc.dsl.reader import parse_networks
from brainc.formats.models.opening import is_model, load_network, open_networks, read_model
from brainc.formats.models.request import Request, refuse_shapes
from brainc.lowering.ir.graph import PRECISIONS
from brainc.lowering.schedule.strategies import STRATEGIES
from brainc.older.builders import builders
from brainc.runtime.backends import BACKENDS
from brainc.runtime.dtypes import TORCH_TYPES

__all__ = ["Jagged", "Module", "Packed", "Padded", "Stream", "compile", "load"]

# Opening a CNTK model makes these. A state from an earlier release has some, for `to_sequence`, that are now not made.
_MADE_CONSTANT = re.compile(r"\.LearnableParameter(_\d+)?$")


def compile(
    text_or_path: str | PathLike[str],
    *,
    outputs: str | Sequence[str] = (),
    variables: Mapping[str, Any] | None = None,
    seed: int | None = None,
    params: str | PathLike[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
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
    outputs = [outputs] if isinstance(outputs, str) else outputs
    request = Request(outputs, _sizes(shapes or {}), may_guess=True)
    findings = _read(text_or_path, as_arguments(variables or {}), request)
    network, precision = findings.require_first(), precision or findings.precision
    for warning in findings.warnings:
        _warn(warning)
    if seed is not None:
        _initial.reseed(network.nodes, seed)
    chosen = choose_outputs(network, outputs, "`outputs=[...]`")
    options = {"name": backend, "cuda_graphs": cuda_graphs, "tune": tune, "loop_strategy": loop_strategy}
    settings = Settings(options, sparse_gradients, dropout_rate)
    module = Module(Selection(network, chosen, PRECISIONS[precision]), params, settings)
    return module if device is None else module.to(_device(device))


def load(model: str | PathLike[str], **options: Any) -> Module:
    """Opens a model that brainc or CNTK saved, in evaluation mode. The options are those of `compile`."""
    path = Path(str(model))
    if not is_model(path):
        read_model(path)  # says what is wrong with the file
    return compile(path, **options).eval()


def _sizes(shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    try:
        return {name: tuple(map(operator.index, shape)) for name, shape in shapes.items()}
    except (TypeError, AttributeError):
        raise error("`shapes` must map inputs to whole numbers, as in `{'x': (3, 32, 32)}`") from None


def _device(device: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as cause:  # torch asserts that it was built with CUDA
        raise error(f"the device `{device}` cannot be used: {str(cause).splitlines()[0]}") from None


def _read(source: str | PathLike[str], arguments: Sequence[str], request: Request) -> Findings:
    if isinstance(source, str) and (
        "\n" in source or ("=" in source and not source.endswith((".bs", ".cntk")) and not is_model(source))
    ):
        refuse_shapes(request)
        return parse_networks(source, loader=load_network, arguments=arguments, builders=builders())
    return open_networks(str(source), arguments, first_only=True, builders=builders(), request=request)


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(render(diagnostic), stacklevel=3)


class Module(Holder):
    """Made by `compile` or `load`. Call it with each input by name; it gives a dict of outputs by node name.

    An only input can be given by position, and an only output then comes without the dict.
    """

    __module__ = "brainc"  # pickles name it so
    _caller: Caller

    def __init__(self, selection: Selection, params: str | PathLike[str] | None, settings: Settings) -> None:
        super().__init__()
        self.register_buffer(LIKE, torch.empty(0, dtype=TORCH_TYPES[selection.precision]), persistent=False)
        given = stored_parameters(selection.network, params, selection.precision, _warn) if params else {}
        register_parameters(self, selection.network, given, selection.precision)
        self._start(selection, settings)

    def _start(self, selection: Selection, settings: Settings) -> None:
        vars(self)["_caller"] = Caller(self, selection, settings)  # even if a parameter has that name

    def forward(self, /, *unnamed: Any, **inputs: Any) -> Any:
        if self._caller.is_resizable:
            names = (node.name for node in self._caller.selection.inputs)
            vars(self)["_caller"] = fitted(self._caller, self, inputs | dict(zip(names, unnamed, strict=False)))
        return self._caller.by_position(unnamed, inputs) if unnamed else self._caller(inputs)

    def stream(self) -> Stream:
        """A function like this module that takes sequences in pieces, and carries recurrent state between them."""
        return Stream(self)

    def reset_parameters(self) -> None:
        """Gives the parameters and running statistics their initial values again, drawn from torch's generator."""
        state = self.state_dict(keep_vars=True)
        nodes = self._caller.selection.network.nodes
        _initial.reset({node: state[node.name] for node in nodes if node.name in state})

    def train(self, mode: bool = True) -> Self:
        self._caller.forget_parameters()
        return super().train(mode)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        """With `assign=True` the network moves to where the tensors are."""
        held = self._caller.selection.network.by_name
        for key in [key for key in state if _MADE_CONSTANT.search(key) and key.removeprefix(prefix) not in held]:
            del state[key]
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        given = next((x for x in state.values() if isinstance(x, torch.Tensor)), None)
        if metadata.get("assign_to_params_buffers") and given is not None:
            self._buffers[LIKE] = torch.empty_like(self.get_buffer(LIKE), device=given.device)

    def _replicate_for_data_parallel(self) -> Self:
        replica: Self = super()._replicate_for_data_parallel()
        vars(replica)["_caller"] = self._caller.for_replica(replica)
        return replica

    def extra_repr(self) -> str:
        selection = self._caller.selection
        return f"{', '.join(node.name for node in selection.inputs)} -> {', '.join(selection.outputs)}"

    def __repr__(self) -> str:
        """Torch's would show the empty modules that dotted names are nested in, and none of the parameters."""
        lines = [self.extra_repr(), *(f"{name}: {tuple(x.shape)}" for name, x in self.named_parameters())]
        return "Module(\n" + "".join(f"  {printable(line)}\n" for line in lines) + ")"

    def _repr_svg_(self) -> str | None:
        """The graph, for a notebook. Where Graphviz cannot draw it, the notebook shows the text."""
        from brainc.cli.plot.command import picture
        from brainc.cli.plot.launches import NodeLaunches

        selection, title = self._caller.selection, self.extra_repr()
        try:
            return picture(selection, "svg", NodeLaunches(None), title=title, whole=False, note=lambda _: None).decode()
        except Error:
            return None

    def __getstate__(self) -> dict[str, Any]:
        """Torch's own members, and plain data in place of ours. A copy builds its own kernels."""
        state = super().__getstate__()
        caller = state.pop("_caller")
        return state | {_pickling.KEY: _pickling.encode(caller.selection, asdict(caller.settings))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state) if _pickling.KEY in state else _old_pickles.upgraded(state)
        selection, settings = _pickling.decode(state.pop(_pickling.KEY))
        super().__setstate__(state)
        self._start(selection, Settings(**settings))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy shares the network, which never changes."""
        twin = memo[id(self)] = type(self).__new__(type(self))
        state = super().__getstate__()
        caller = state.pop("_caller")
        Holder.__setstate__(twin, copy.deepcopy(state, memo))
        twin._start(caller.selection, caller.settings)
        return twin
