"""Evaluation and inference, from a syntax tree to a typed network."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error
from brainc.dsl.evaluate.assembly import Assembly
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.inference.solver import infer_types
from brainc.dsl.network.graph import Network, require_steps
from brainc.dsl.network.ordering import components


@contextmanager
def without_collection() -> Iterator[None]:
    """Nearly all that reading allocates stays alive to the end, and searching it for garbage would double the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def build(evaluator: Evaluator, assemble: Callable[[], Assembly], whole: Span) -> Network:
    """Raises `Error` with every fault that it finds. `whole` is where the network is written."""
    assembly = assemble()
    assembly = assembly._replace(warnings=[*assembly.warnings, *evaluator.caveats])
    return typed_network(assembly, list(evaluator.diagnostics.values()), whole)


def typed_network(assembly: Assembly, errors: list[Diagnostic], whole: Span) -> Network:
    # The nodes that could be made are checked even if others could not, so that one run shows more.
    ordered = components(assembly.roots)
    findings = [*errors, *assembly.warnings, *infer_types(ordered, complete=not errors)]
    findings = sorted(findings, key=lambda found: _position(found, whole.file))
    if errors := [found for found in findings if found.severity == "error"]:
        raise Error(*errors[: limits.ERRORS])

    nodes = [node for component in ordered for node in component if node.op.has_value]
    if not nodes:
        raise error("the network has no nodes", whole, help="define some at the top level, as in `x = Input {3}`")
    aliases = {name: node for name, node in assembly.aliases.items() if node.op.has_value}
    groups = {}
    for group, listed in assembly.groups.items():
        tagged = (node for node in nodes if node.tag == group)
        groups[group] = [node for node in dict.fromkeys([*listed, *tagged]) if node.op.has_value]
    for group in ("output", "criterion", "evaluation"):
        require_steps(groups[group])
    return Network(nodes, {node.name: node for node in nodes}, groups, aliases, _first_warnings(findings))


def _first_warnings(warnings: list[Diagnostic]) -> list[Diagnostic]:
    if len(warnings) <= limits.WARNINGS:
        return warnings
    *shown, last = warnings[: limits.WARNINGS]
    note = f"the warnings after this one are left out; there are {len(warnings):,} in all"
    return [*shown, replace(last, notes=(*last.notes, note))]


def _position(diagnostic: Diagnostic, main_file: str) -> tuple[bool, str, int, int]:
    span = diagnostic.span or Span(main_file)
    return span.file == main_file, span.file, span.line, span.column
