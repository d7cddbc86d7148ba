"""What a call of a module takes and gives, and how sequences go back in the form in which they came."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from brainc._sequences import Packed, form_of, in_form_of, padded, to_packed
from brainc._tensors import refusal
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.diagnostics.render import render
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import PER_SEQUENCE, NamedAxis
from brainc.runtime.notices import users_level

DIRECT = (None, "packed", "nested")  # the forms that need no conversion first


class Interface:
    """The inputs of a selection, by name, and how its outputs and recurrences relate to them."""

    def __init__(self, selection: Selection) -> None:
        self.inputs = {node.name: node for node in selection.inputs}
        self.outputs = list(selection.outputs)
        self.beside = {  # for each output that is sequences, the inputs on its axis
            name: self._on_axis_of(node)
            for name, node in selection.outputs.items()
            if node.type.axis and node.type.axis != PER_SEQUENCE
        }
        looking_across = (node for node in selection.nodes if node.op.late or node.op.name == "OptimizedRNNStack")
        self.recurrences: dict[NamedAxis | None, Node] = {
            node.type.axis: node for node in looking_across if node.type.axis
        }
        self.recurrences |= {node.inputs[0].type.axis: node for node in selection.nodes if node.op.name == "Across"}
        self.unwarned = [name for name, node in self.inputs.items() if node.type.axis in self.recurrences]

    def _on_axis_of(self, other: Node) -> list[str]:
        return [name for name, node in self.inputs.items() if node.type.axis == other.type.axis]

    def warn_of_single_steps(self, with_lengths: Collection[str]) -> None:
        """Once, if a recurrence or an `Across` runs along an axis whose inputs are all plain samples."""
        for node in map(self.inputs.__getitem__, self.unwarned):
            if node.type.axis and not any(name in with_lengths for name in self._on_axis_of(node)):
                self.unwarned, looking = [], self.recurrences[node.type.axis]
                message = (
                    f"the input `{node.name}` has no lengths, so each of its samples is a sequence of one step, "
                    f"and {'`Across`' if looking.op.name == 'Across' else 'the recurrence'} sees no other"
                )
                help = "for one sequence pass `[x]`; for sequences of one step, `brainc.Packed(x, [1] * len(x))`"
                warning = Diagnostic(message, looking.span, help=help, severity="warning")
                warnings.warn(render(warning), stacklevel=users_level())
                return

    def through_packed(self, inputs: Mapping[str, Any], call: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
        """For a `call` that takes only the `DIRECT` forms."""
        direct = {
            name: x if form_of(x) in DIRECT else to_packed(x, partial(refusal, self.inputs[name]), check=True)
            for name, x in inputs.items()
        }
        results: dict[str, Any] = call(direct)
        for name, beside in self.beside.items():
            if isinstance(results[name], Packed):
                (values, lengths), model = results[name], self.model_for(name, inputs)
                if beside and form_of(model) == "padded":
                    values = padded(values, lengths, model[0].shape[1])
                results[name] = in_form_of(model, values, None if beside else lengths)
        return results

    def model_for(self, output: str, inputs: Mapping[str, Any]) -> Any:
        """The input whose form an output takes: the first that is sequences, on the output's axis if inputs have it."""
        return _first_sequences([inputs[name] for name in self.beside[output] or self.inputs])


def _first_sequences(inputs: Sequence[Any]) -> Any:
    for given in inputs:
        if form_of(given) is not None:
            return given
    return None
