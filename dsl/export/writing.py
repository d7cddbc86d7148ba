"""A typed network as BrainScript that a person can read, and that gives the same network again."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from brainc.dsl import limits
from brainc.dsl.evaluate.assembly import GROUP_MEMBERS
from brainc.dsl.export.rebuilding import record_of
from brainc.dsl.export.spelling import Text, names_needed, number, spell, written
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.ordering import components
from brainc.dsl.ops import OPS
from brainc.dsl.ops.base import is_parameter
from brainc.dsl.ops.leaves import Input
from brainc.dsl.ops.normalization import Statistic

_KEYWORDS = "if then else new with array true false include configFile"
RESERVED = frozenset([*_KEYWORDS.split(), "Input", "ParameterTensor", "ConstantTensor", *GROUP_MEMBERS])
_NAME = re.compile(r"[^\W\d]\w*")
_INLINE_WIDTH = 90  # a longer expression gets a line and a name of its own
_LINE_WIDTH = 120
_NESTING = 8


class Script(NamedTuple):
    """A network as BrainScript, and the names that it gives the nodes."""

    text: str
    names: dict[Node, str]  # of all nodes but those that are written within another's expression


def write_script(network: Network, stored: Collection[str]) -> Script:
    """The nodes named in `stored` get their values from a parameter file. The other parameters are constants."""
    return _Writer(network, stored).script()


class _Writer:
    def __init__(self, network: Network, stored: Collection[str]) -> None:
        self.network, self.stored = network, stored
        self.records = {node: record_of(node) for node in network.nodes}
        self.listed = {node for nodes in network.groups.values() for node in nodes}
        self.reserved = set(RESERVED)
        self.reserved.update(*(names_needed(record) for record in self.records.values() if record.inputs))
        self.uses = Counter(x for node in network.nodes for x in node.inputs)

    def script(self) -> Script:
        names = self._kept_names()
        while True:
            lines, all_names = self._definitions(names)
            if not (hiding := _hiding(lines, all_names)):
                break
            names = {node: name for node, name in names.items() if not hiding.intersection(_prefixes(name))}
        tree: dict[str, Any] = {}
        for node, line in lines.items():
            *path, leaf = all_names[node].split(".")
            record = tree
            for part in path:
                record = record.setdefault(part, {})
            record[leaf] = line
        free = {name for name in self.network.aliases if _NAME.fullmatch(name)} - self.reserved - tree.keys()
        for alias, node in self.network.aliases.items():
            if alias in free and alias < all_names.get(node, "") and "." not in all_names[node]:
                tree[alias] = all_names[node]  # of a node's top-level names, the last in sorted order is its own
        return Script("\n".join([*_record(tree, ""), *group_lines(self.network, all_names)]), all_names)

    def _kept_names(self) -> dict[Node, str]:
        """Names that can stay: plain ones, and paths such as `layer.W`, if `layer` is free to become a record."""
        kept, taken = {}, self.network.by_name.keys() | self.network.aliases.keys()
        for node in self.network.nodes:
            parts = node.name.split(".")
            spellable = all(_NAME.fullmatch(part) and part not in self.reserved for part in parts)
            short = len(parts) <= _NESTING and len(node.name) <= limits.NAME_LENGTH
            if spellable and short and taken.isdisjoint(_prefixes(node.name)[:-1]) and not self._is_number(node):
                kept[node] = node.name
        # What is in a record belongs to the network only if something else leads to it.
        roots = [node for node in self.network.nodes if "." not in kept.get(node, "") or node in self.listed]
        reached = {node for component in components(roots) for node in component}
        return {node: name for node, name in kept.items() if node in reached}

    def _is_number(self, node: Node) -> bool:
        bare = self.records[node].options.get("literal") and node.type.shape == (1,) and node.name not in self.stored
        return bool(bare and self.uses[node] and node not in self.listed)

    def _definitions(self, kept: Mapping[Node, str]) -> tuple[dict[Node, str], dict[Node, str]]:
        taken = self.reserved | {name.partition(".")[0] for name in kept.values()} | self.network.aliases.keys()
        names, lines, clashes = dict(kept), {}, Counter[str]()
        inlined: dict[Node, Text] = {}

        def name_of(node: Node) -> str:
            if node not in names:
                wanted = re.sub(r"[\W_]+", "_", node.name[-200:]).strip("_")
                name = wanted = wanted if _NAME.fullmatch(wanted) else f"node_{wanted}"
                while name in taken:
                    clashes[wanted] += 1
                    name = f"{wanted}_{clashes[wanted]}"
                taken.add(name)
                names[node] = name
            return names[node]

        for node in self.network.nodes:
            if self._is_number(node):
                inlined[node] = number(self.records[node].options["initValue"])
        for node in self.network.nodes:
            if node in inlined:
                continue
            text = self._expression(node, [inlined.get(x) or Text(name_of(x)) for x in node.inputs])
            own_line = not node.inputs or node.op.late or isinstance(node.op, Statistic) or node in self.listed
            if own_line or node in names or self.uses[node] != 1 or len(text.text) > _INLINE_WIDTH:
                name_of(node)
                lines[node] = text.text
            else:
                inlined[node] = text
        return lines, names

    def _expression(self, node: Node, operands: list[Text]) -> Text:
        options, shape = self.records[node].options, written(node.type.shape)
        if isinstance(node.op, Input):
            return input_text(node, self.network, shape)
        if not is_parameter(node):
            return spell(self.records[node], operands)
        if node.name not in self.stored:
            return Text(f"ConstantTensor ({written(options['initValue'])}, {shape})")
        given = {**node.options, "shape": node.type.shape}
        if given["init"] == "values" and not given["learningRateMultiplier"] and node.type.size == 1:
            given |= {"init": "fixedValue", "value": float(given["values"][0])}  # a type rule may need it, as `topN`'s
        return parameter_text(given)


def input_text(node: Node, network: Network, shape: str) -> Text:
    name = record_of(node).options["dynamicAxis"]
    axis = f", dynamicAxis={written(name)}" if name else ""
    tags = [group for group in ("feature", "label") if node in network.groups[group]] or [""]
    tag = f", tag='{tags[0]}'" if tags[0] != "feature" else ""
    sparse = ", sparse=true" if node.type.sparse else ""
    return Text(f"Input {{{shape}{sparse}{axis}{tag}}}")


def parameter_text(options: Mapping[str, Any]) -> Text:
    """With the way in which it starts, so that the text can also be trained afresh."""
    arguments, init = [written(options["shape"])], options["init"]
    if init == "fixedValue":
        arguments.append(f"initValue={written(options['value'])}")
    elif init == "fromFile":
        path = options["initFromFilePath"]
        arguments.append(f"initFromFilePath='{path}'" if "'" not in path else f'initFromFilePath="{path}"')
    elif init not in ("uniform", "values"):
        arguments.append(f"init={written(init)}")
    for name in ("initValueScale", "initFilterRank", "initOutputRank", "randomSeed", "learningRateMultiplier"):
        if name in options and options[name] != OPS["LearnableParameter"].fields[name].default:
            arguments.append(f"{name}={written(options[name])}")
    return Text(f"ParameterTensor {{{', '.join(arguments)}}}")


def group_lines(network: Network, names: Mapping[Node, str]) -> list[str]:
    """The end of a script."""
    lines = [
        f"{member} = ({' : '.join(names[node] for node in nodes)})"
        for member, group in GROUP_MEMBERS.items()
        if (nodes := network.groups[group])
    ]
    return ["", *lines, ""] if lines else [""]


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _hiding(lines: Mapping[Node, str], names: Mapping[Node, str]) -> set[str]:
    """The members of records that hide a top-level name from an expression in the same record."""
    members = {prefix for name in names.values() for prefix in _prefixes(name)}
    hiding = set()
    for node, line in lines.items():
        if records := _prefixes(names[node])[:-1]:
            used = re.findall(r"(?<![\w.'])[^\W\d]\w*\b(?!=)", line)
            hiding |= members.intersection(f"{record}.{name}" for record in records for name in used)
    return hiding


def wrapped(line: str, indent: str) -> Iterator[str]:
    """Lines end after a comma or an operator, and never within a string."""
    current = ""
    for piece in re.findall(r"""(?:'[^']*'|"[^"]*"|.)+?(?:[,;] | [-+:] |$)""", line):
        if current and len(current + piece) > _LINE_WIDTH:
            yield current.rstrip()
            current = indent
        current += piece
    yield current


def _record(members: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, member in members.items():
        if isinstance(member, str):
            yield from wrapped(f"{indent}{name} = {member}", indent + "    ")
        else:
            yield f"{indent}{name} = {{"
            yield from _record(member, indent + "    ")
            yield f"{indent}}}"
