"""A network in NDL as BrainScript, with the user's names and numbers, and a function for each macro.

Each call of a macro is translated by itself, with all that its expansion has found out. Calls whose translations
are equal share a function, and the others get one each, such as `Layer` and `Layer_2`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.export.rebuilding import NodeRecord
from brainc.dsl.export.spelling import Text, names_needed, number, spell, written
from brainc.dsl.export.writing import RESERVED, Script, group_lines, input_text, parameter_text, wrapped, write_script
from brainc.dsl.network.graph import Node
from brainc.dsl.network.ordering import components
from brainc.dsl.ops.base import is_parameter
from brainc.dsl.ops.leaves import Input
from brainc.older.ndl.arguments import Number
from brainc.older.ndl.builder import DescribedNetwork
from brainc.older.ndl.expansion import GROUP_VARIABLES
from brainc.older.ndl.functions import End
from brainc.older.ndl.scopes import Made, Name, Recipe, Scope, Value, as_number, node_of, result_of

_INDENT = "    "


def write_described(network: DescribedNetwork, stored: Collection[str]) -> Script:
    """As `write_script`, which also takes the networks whose names are too long for BrainScript to keep."""
    if any(len(node.name) > limits.NAME_LENGTH // 2 for node in network.nodes):
        return write_script(network, stored)
    return _Translation(network, stored).script()


@dataclass
class _Record:
    """A scope in BrainScript: its parameters and members, with their names."""

    taken: set[str] = field(default_factory=set)
    parameters: dict[str, tuple[Value, Node | None]] = field(default_factory=dict)  # None for a number
    spellings: dict[str, str] = field(default_factory=dict)  # of parameters and numbers, by NDL's variable
    members: dict[Node | Scope, str] = field(default_factory=dict)
    lines: list[tuple[str, Made | Name]] = field(default_factory=list)
    is_direct: bool = False  # a function of one expression, whose result is no record


class _Translation:
    def __init__(self, network: DescribedNetwork, stored: Collection[str]) -> None:
        assert network.expansion
        self._network, self._stored = network, stored
        self._top, self._draft = network.expansion.top, network.expansion.draft
        scopes = [self._top]
        for scope in scopes:
            scopes += (made.value for made in scope.made if isinstance(made.value, Scope))
        self._homes = {made.value: scope for scope in scopes for made in scope.made}
        self._recipes = {made.value: made.recipe for scope in scopes for made in scope.made if made.recipe}
        self._reserved = {*RESERVED, "Constant", "RowSlice"}
        self._reserved.update(*(names_needed(_record(x)) for x in self._recipes.values() if x.inputs))
        self._inlined = self._nested_calls()
        self._records = {scope: self._laid_out(scope) for scope in scopes}
        self._variables = set[str]().union(*(record.taken for record in self._records.values()))
        self._functions: dict[tuple[str, str], str] = {}  # by the macro, and the text after the function's name
        self._function_names: set[str] = set()

    def script(self) -> Script:
        body = list(self._lines(self._top, ""))
        listed = [node for nodes in self._network.groups.values() for node in nodes]
        paths = {node: self._path(node, self._top) for node in self._network.nodes if node not in self._inlined}
        names = {node: path for node, path in paths.items() if path}
        # What is in a record belongs to the network only if something else leads to it.
        roots = [*listed, *(node for node, name in names.items() if "." not in name)]
        reached = {node for component in components(roots) for node in component}
        functions = [f"{name} {text}\n" for (_, text), name in self._functions.items()]
        text = "\n".join([*functions, *body, *group_lines(self._network, names)])
        return Script(text, {node: name for node, name in names.items() if node in reached})

    def _nested_calls(self) -> set[Node]:
        """Those that stay within the call that they are an argument of, since nothing else needs their names."""
        users = Counter(x for node in self._network.nodes for x in set(node.inputs))
        listed = {node for nodes in self._network.groups.values() for node in nodes}
        nested = (x for recipe in self._recipes.values() for x in recipe.inputs if isinstance(x, Node))
        unique = (x for x in nested if users[x] == 1 and x not in listed)
        return {x for x in unique if x.name not in self._stored and not isinstance(x.op, Input)}

    def _laid_out(self, scope: Scope) -> _Record:
        record, pending = _Record(), iter(scope.made)
        parameters = {word.key for word in scope.macro.parameters} if scope.macro else set()

        def add_members(last: Value | None, name: str) -> None:
            for made in pending:
                if made.value not in self._inlined:
                    # `OutputNodes = z` has renamed z, and to a name that would mislead here.
                    wanted = name if made.value is last and made.name.lower() in GROUP_VARIABLES else made.name
                    record.members[made.value] = self._free(wanted, record)
                    record.lines.append((record.members[made.value], made))
                if made.value is last:
                    return

        for key, word in scope.words.items():
            value, meaning = scope.variables[key], None
            assert value is not None
            with suppress(Error):  # nothing uses it, or the network would have been refused
                meaning = result_of(value, self._draft)
            is_number = isinstance(meaning, Name) and as_number(meaning.word.text) is not None
            if key in parameters and (is_number or isinstance(meaning, Node)):
                record.spellings[key] = self._free(word.text, record)
                record.parameters[record.spellings[key]] = value, meaning if isinstance(meaning, Node) else None
            elif is_number and isinstance(value, Name):
                record.spellings[key] = self._free(word.text, record)
                record.lines.append((record.spellings[key], value))
            elif key not in parameters and isinstance(value, Node | Scope):
                add_members(value, word.text)
        add_members(None, "")
        only = record.lines[0][1] if scope.macro and len(record.lines) == 1 else None
        record.is_direct = isinstance(only, Made) and not only.is_named
        return record

    def _free(self, wanted: str, record: _Record, avoided: Collection[str] = ()) -> str:
        name = re.sub(r"\W", "_", wanted)
        name = name if name.isidentifier() else f"node_{name}"
        while name in record.taken or name in self._reserved or name in avoided or name.lower() in GROUP_VARIABLES:
            name += "_"
        record.taken.add(name)
        return name

    def _lines(self, scope: Scope, indent: str) -> Iterator[str]:
        for name, meaning in self._records[scope].lines:
            text = self._number(meaning, scope) if isinstance(meaning, Name) else self._call(meaning.value, scope)
            yield from wrapped(f"{indent}{name} = {text.text}", indent + _INDENT)

    def _call(self, made: Node | Scope, scope: Scope) -> Text:
        if isinstance(made, Node):
            return self._function_call(made, scope)
        function = self._function(made)  # which may add to the parameters
        arguments = (
            self._operand(value, scope) if node else self._number(value, scope)
            for value, node in self._records[made].parameters.values()
        )
        return Text(f"{function} ({', '.join(x.text for x in arguments)})")

    def _function(self, scope: Scope) -> str:
        record, macro = self._records[scope], scope.macro
        assert macro
        if record.is_direct:
            body = self._call(next(iter(record.members)), scope).text
        else:
            body = "\n".join(["{", *self._lines(scope, _INDENT), "}"])
        key = macro.name.key, f"({', '.join(record.parameters)}) = {body}"
        if key not in self._functions:
            stem = name = self._free(macro.name.text, _Record())
            if stem in self._variables:  # as in `FF = FF(x)`, where the member would hide the function
                stem = name = f"{stem}Macro"
            count = 1
            while name in self._variables or name in self._function_names:
                count += 1
                name = f"{stem}_{count}"
            self._functions[key] = name
            self._function_names.add(name)
        return self._functions[key]

    def _function_call(self, node: Node, scope: Scope) -> Text:
        recipe = self._recipes[node]
        options = {name: self._option(value, scope) for name, value in recipe.options.items()}
        if isinstance(node.op, Input):
            return input_text(node, self._network, written(options["shape"]))
        if is_parameter(node):
            is_constant = options.get("learningRateMultiplier") == 0 and node.name not in self._stored
            if is_constant and options["shape"] == (1, 1):
                return Text(f"Constant ({written(options['value'])})")
            return parameter_text(options)
        operands = [self._operand(value, scope) for value in recipe.inputs]
        if isinstance(end := recipe.options.get("endIndex"), End):
            start, count = written(options["beginIndex"]), written(self._option(end.count, scope))
            return Text(f"RowSlice ({start}, {count}, {operands[0].text})")
        return spell(NodeRecord("", recipe.operation, options), operands)

    def _option(self, value: Any, scope: Scope) -> Any:
        """With the name of each number that has one here."""
        if isinstance(value, tuple):
            return tuple(self._option(item, scope) for item in value)
        if not isinstance(value, Number):
            return value
        return self._variable(value.name, scope) or float(value)

    def _variable(self, value: Value, scope: Scope) -> Text | None:
        spelling = (
            isinstance(value, Name) and value.scope is scope and self._records[scope].spellings.get(value.word.key)
        )
        return Text(spelling) if spelling else None

    def _number(self, value: Value, scope: Scope) -> Text:
        literal = result_of(value, self._draft)
        assert isinstance(literal, Name)
        return self._variable(value, scope) or number(as_number(literal.word.text))

    def _operand(self, value: Value, scope: Scope) -> Text:
        if parameter := self._variable(value, scope):
            return parameter
        node = node_of(value, self._draft, self._network.nodes[0].site)
        if node in self._inlined:
            return self._function_call(node, scope)
        return Text(self._path(node, scope) or self._passed(node, value, scope))

    def _passed(self, node: Node, value: Value, scope: Scope) -> str:
        """The parameter for a node from outside. One is added for such as `layer.W`, or a name of the top level."""
        record = self._records[scope]
        name = next((name for name, (_, other) in record.parameters.items() if other is node), None)
        if name is None:
            name = self._free(value.word.text if isinstance(value, Name) else node.name, record, self._function_names)
            record.parameters[name] = node, node
            self._variables.add(name)
        return name

    def _path(self, node: Node, scope: Scope) -> str:
        """From a scope to a node in it, or "" for one outside."""
        parts: list[str] = []
        inner: Node | Scope = node
        while inner is not scope:
            if inner is self._top:
                return ""
            record = self._records[self._homes[inner]]
            if not record.is_direct:
                parts.append(record.members[inner])
            inner = self._homes[inner]
        return ".".join(reversed(parts))


def _record(recipe: Recipe) -> NodeRecord:
    return NodeRecord("", recipe.operation, recipe.options, [""] * len(recipe.inputs))
