"""Goes through a config's commands without running them: checks their keys and builds their networks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from brainc.dsl import limits
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.keys import precision_of_weights
from brainc.dsl.config.older_keys import WITHOUT_NETWORK
from brainc.dsl.config.validation import Validator
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, suggest
from brainc.dsl.evaluate.models import MissingModel
from brainc.dsl.network.findings import Entry, Findings, Note
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.ordering import components


def survey(config: Config, *, first_only: bool = False) -> Findings:
    """Raises `Error` with the faults of all commands; with `first_only`, of those up to the first network."""
    validator, entries, names = Validator(config), [], []
    validator.report(config.warnings)
    validator.values(config.top)
    with validator.collecting():
        names = list(dict.fromkeys(config.command_names()))
    for name in names:
        with validator.collecting():
            entries.append(_entry(config, config.command(name), validator))
        if (first_only and entries and entries[-1].network) or validator.has_enough_errors:
            break
    idle = []
    with validator.collecting():
        run = {name.lower() for name in names}
        if not validator.has_enough_errors:
            idle = [name for name in config.defined_commands() if name.lower() not in run]
    validator.top_level([*names, *idle], complete=len(entries) == len(names))

    found = sorted(validator.found.values(), key=lambda diagnostic: diagnostic.severity)
    if found and found[0].severity == "error":
        raise Error(*found[: limits.ERRORS])
    notes = list(validator.notes)
    if idle and not first_only:
        notes.append(Note(f"not in `command`, and so not checked: {', '.join(idle[:20])}"))
    return Findings(entries, found, notes, precision_of_weights(config.top), is_config=True)


def _entry(config: Config, command: Command, validator: Validator) -> Entry:
    try:
        if command.actions and WITHOUT_NETWORK.issuperset(command.actions):
            return Entry(command.name, command.actions, None)
        network = config.network(command)
    except MissingModel as missing:
        message = f"`{command.name}` is passed over: its model `{missing.path}` is not there yet"
        validator.notes[Note(message, missing.diagnostics[0].span)] = None
        return Entry(command.name, command.actions, None)
    finally:
        if command.actions:
            validator.block(command.block)
    validator.report(map(config.explain, network.warnings))
    _named(command, "evalNodeNames", network, validator)
    groups = network.groups
    outputs = _named(command, "outputNodeNames", network, validator) or groups["output"]
    outputs = outputs or [*groups["criterion"], *groups["evaluation"]]
    chosen = replace(network, groups=groups | {"output": list(dict.fromkeys(outputs))})
    return Entry(command.name, command.actions, chosen, _untrained(network, _criterion(command, network)))


def _criterion(command: Command, network: Network) -> Node | None:
    trains = [command.block.get(key) for key in ("SGD", "optimizer") if key in command.block.section.kinds]
    for block in filter(None, trains):
        if name := block.get("trainCriterionNodeName"):
            known = network.meant_by([name])
            if name not in known:
                message = f"the network has no node `{name[:100]}` to train"
                raise block.find("trainCriterionNodeName").error(message, suggest(name[:100], known))
            return known[name]
    return next(iter(network.groups["criterion"]), None)


def _untrained(network: Network, criterion: Node | None) -> int:
    if criterion is None:
        return 0
    needed = [node for component in components([criterion]) for node in component]
    return network.learnable_count - replace(network, nodes=needed).learnable_count


def _named(command: Command, key: str, network: Network, validator: Validator) -> list[Node]:
    setting = command.block.find(key) if key in command.block.section.kinds else None
    if setting is None or not command.block.get(key):
        return []
    known, nodes = network.meant_by(command.block.get(key)), []
    for item in dict.fromkeys(setting.items()):
        if item.text in known:
            nodes.append(known[item.text])
        elif not validator.has_enough_warnings():
            validator.report([left_out(item.text, item.span, key, known)])
    return nodes


def left_out(name: str, span: Span, key: str, known: Collection[str]) -> Diagnostic:
    """The warning that `key` lists a node which the network does not have."""
    message = f"the network has no node `{name[:100]}`, so `{key}` leaves it out"
    return Diagnostic(message, span, help=suggest(name[:100], known), severity="warning")
