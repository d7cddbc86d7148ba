"""Runs NDL's statements: expands each macro call in place, makes the nodes, and then gives them their inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Exhausted, Label, suggest
from brainc.dsl.diagnostics.source import Call, Site
from brainc.dsl.evaluate import stdlib
from brainc.dsl.export.rebuilding import as_in_script
from brainc.dsl.network.graph import GROUPS, Node
from brainc.dsl.ops import OPS, kinds
from brainc.formats.files import counted
from brainc.older.ndl import syntax
from brainc.older.ndl.arguments import Arguments, Number
from brainc.older.ndl.draft import Draft
from brainc.older.ndl.functions import ALIASES, RANDOM, constant, functions
from brainc.older.ndl.scopes import (
    Items,
    Made,
    Name,
    Recipe,
    Reported,
    Scope,
    Value,
    as_number,
    is_arithmetic,
    no_operators,
    node_of,
    resolve,
)
from brainc.older.ndl.shared import Shared
from brainc.older.nodes import link, unlinked_node

GROUP_VARIABLES = {f"{group}nodes": group for group in GROUPS} | {
    "criterianodes": "criterion",
    "evalnodes": "evaluation",
}
_MOST_FAILURES = 20 * limits.ERRORS  # each is slow, since it looks for near names
_INPUT_GROUPS = ("featurenodes", "labelnodes")  # an input that took such a name would lose its stream
_TAGS = {group: group for group in GROUPS} | {"criteria": "criterion"}


class Expansion:
    """The NDL of one network. `run` and `link` may take turns, as they do in MEL."""

    def __init__(self, draft: Draft, shared: Shared) -> None:
        self.draft, self.top = draft, Scope()
        self._shared = shared
        self._unlinked: list[tuple[Node, Sequence[Value]]] = []
        self._grouped: list[tuple[str, Value, Site]] = []
        self._aliases: list[Name] = []
        self._words: list[Name] = []  # the values of statements that are one word, in macros too
        self._faults: dict[object, Diagnostic] = {}
        self._failures = 0
        self._depth = 0

    def run(self, script: Sequence[syntax.Assignment | syntax.Macro]) -> None:
        """Faults are kept for `link` to raise."""
        self._shared.define(x for x in script if isinstance(x, syntax.Macro))
        self.top.statements = statements = [x for x in script if isinstance(x, syntax.Assignment)]
        try:
            self._statements(self.top)
        except Exhausted as stop:
            raise Exhausted(*dict.fromkeys([*self._faults.values(), *stop.diagnostics])) from None
        for name, value in statements:
            if name.key in GROUP_VARIABLES:
                self._grouped.append((GROUP_VARIABLES[name.key], Name(name, self.top), Site(name.place)))
            elif isinstance(value, syntax.Word):
                self._aliases.append(Name(name, self.top))

    def link(self) -> None:
        """Completes the nodes made so far. Raises `Error` with every fault."""
        for node, inputs in self._unlinked:
            with self._collecting():
                link(node, [node_of(value, self.draft, node.site) for value in inputs])
                self.draft.budget.spend(len(node.inputs) // 10, node.site)
        for group, value, site in self._grouped:
            with self._collecting():
                found = resolve(value, self.draft)
                for item in found.values if isinstance(found, Items) else [value]:
                    self.draft.groups[group][node_of(item, self.draft, site)] = None
        for alias in self._aliases:
            with suppress(Error, Reported):  # a fault matters only where the variable is used
                if isinstance(found := resolve(alias, self.draft), Node) and not self.draft.find(alias.word.text):
                    self.draft.aliases[alias.word.text] = found
        if not self._faults:  # arithmetic whose result is used is an error already
            for name in filter(lambda name: is_arithmetic(name, self.draft), self._words):
                message = f"{name.word.quoted} is not computed, so this statement has no effect"
                self._shared.warn(name.site.diagnostic(message, help=no_operators(name.word)))
        self._unlinked, self._grouped, self._aliases, self._words = [], [], [], []
        if self._faults:
            raise Error(*self._faults.values())

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except Reported:
            pass
        except Exhausted:
            raise
        except Error as fault:
            for found in fault.diagnostics:  # each call of a macro would repeat a fault in its body
                self._faults.setdefault((found.message, found.span), found)
            self._failures += 1
            if len(self._faults) >= limits.ERRORS or self._failures >= _MOST_FAILURES:
                raise Exhausted(*self._faults.values()) from None

    def _statements(self, scope: Scope) -> None:
        names = _final_names(scope.statements)
        for statement in scope.statements:
            with self._collecting():
                if isinstance(statement, syntax.Call):
                    scope.result = self._call(statement, scope, "", is_statement=True)
                    continue
                name, written = statement
                self._declare(name, scope)
                if isinstance(written, syntax.Call):
                    scope.result = self._call(written, scope, names.get(name.key, name.text), is_statement=True)
                    scope.variables[name.key] = scope.result
                else:
                    scope.variables[name.key] = value = self._value(written, scope)
                    if isinstance(value, Name):
                        self._words.append(value)
            if isinstance(statement, syntax.Assignment) and statement.name.key in scope.words:
                scope.variables.setdefault(statement.name.key, None)

    def _declare(self, name: syntax.Word, scope: Scope) -> None:
        self.draft.budget.spend(1, scope.site(name.place))
        if as_number(name.text) is not None:
            raise Error(scope.site(name.place).diagnostic(f"{name.quoted} is a number, and cannot be a name"))
        if first := scope.words.get(name.key):
            help = "a variable is assigned once" + ("" if first.text == name.text else ", and names ignore case")
            labels = (Label(first.place.span, "first defined here"),)
            raise Error(scope.site(name.place).diagnostic(f"{name.quoted} is defined twice", labels, help))
        scope.words[name.key] = name

    def _value(self, written: syntax.Expression, scope: Scope) -> Value:
        self.draft.budget.spend(1, scope.site(written.place))
        if isinstance(written, syntax.Word):
            return Name(written, scope)
        if isinstance(written, syntax.Call):
            return self._call(written, scope, "", is_statement=False)
        with self._deeper(scope.site(written.place)):
            return Items(tuple([self._value(item, scope) for item in written.items]))

    @contextmanager
    def _deeper(self, site: Site) -> Iterator[None]:
        if self._depth == limits.NDL_DEPTH:
            message = f"calls are nested deeper than the limit of {limits.NDL_DEPTH}"
            raise Exhausted(site.diagnostic(message, help="a macro may be calling itself, which NDL cannot end"))
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _call(self, call: syntax.Call, scope: Scope, name: str, *, is_statement: bool) -> Node | Scope:
        site, is_named = scope.site(call.place), bool(name)
        self.draft.budget.spend(5, site)
        with self._deeper(site):
            values = [self._value(argument, scope) for argument in call.arguments]
            options = {key.key: self._value(value, scope) for key, value in reversed(call.options)}
            name = name or self._unnamed(scope)
            if len(scope.prefix + name) > limits.NDL_NAME_LENGTH:
                raise Exhausted(
                    site.diagnostic(f"this name is over the limit of {limits.NDL_NAME_LENGTH:,} characters")
                )
            if macro := self._shared.macros.get(call.function.key):
                if scope is self.top:
                    self.draft.require_room(self._shared.least_nodes(call._replace(arguments=())), site)
                path = scope.prefix + name
                inner = Scope(f"{path}.", Call(macro.name.text, call.place, scope.call, path), macro, macro.body)
                inner.is_initialised = scope.is_initialised and is_statement
                self._expand(inner, values, options, site)
                made: Node | Scope = inner
                scope.made.append(Made(name, is_named, made))
            else:
                arguments = Arguments(call, values, options, site, self.draft)
                made = self._function(call, arguments, scope, name, is_named=is_named, is_statement=is_statement)
        self._tag(call, made, site)
        return made

    def _unnamed(self, scope: Scope) -> str:
        while True:
            scope.unnamed += 1
            name = f"unnamed{scope.unnamed}"
            if not self.draft.find(scope.prefix + name):  # a model that MEL has loaded has its own
                return name

    def _expand(self, inner: Scope, values: Sequence[Value], options: dict[str, Value], site: Site) -> None:
        macro = inner.macro
        assert macro
        if len(values) < len(macro.parameters):  # CNTK lets more pass
            message = f"{macro.name.quoted} is given {counted(len(values), 'argument')}, and takes"
            labels = (Label(macro.name.place.span, "it is defined here"),)
            missing = f"{macro.parameters[len(values)].quoted} is the first without a value"
            raise Error(site.diagnostic(f"{message} {len(macro.parameters)}", labels, missing))
        if len(values) > len(macro.parameters):
            message = f"{macro.name.quoted} takes {counted(len(macro.parameters), 'argument')}, and ignores the others"
            self._shared.warn(site.diagnostic(message))
        inner.variables |= options  # for a body that uses one without defining it
        for parameter, value in zip(macro.parameters, values, strict=False):
            self._declare(parameter, inner)
            inner.variables[parameter.key] = value
        self._statements(inner)
        if macro.name.key in inner.words and all(macro.name.key != x.key for x in macro.parameters):
            inner.result = inner.variables[macro.name.key]
        if inner.result is None and not self._faults:
            help = "its value is its variable of the same name, or else its last call"
            raise Error(
                inner.site(macro.name.place).diagnostic(f"the macro {macro.name.quoted} has no value", help=help)
            )

    def _function(
        self, call: syntax.Call, arguments: Arguments, scope: Scope, name: str, *, is_named: bool, is_statement: bool
    ) -> Node:
        if call.function.key not in functions():
            raise self._unknown(call.function, scope)
        recipe = functions()[call.function.key][1](arguments)
        for warning in arguments.misspelt():
            self._shared.warn(warning)
        if recipe.operation == "BatchNormalization" and len(recipe.inputs) == 5:
            count = self._node(constant(0.0, (1,)), arguments, scope, f"{name}.run_sample_count", is_named=False)
            recipe = recipe._replace(inputs=[*recipe.inputs, count])
        is_constant = functions()[call.function.key][0] in ("Constant", "Const")
        if recipe.operation == "LearnableParameter" and not (is_constant or (is_statement and scope.is_initialised)):
            recipe = self._uninitialised(recipe, arguments.site)
        return self._node(recipe, arguments, scope, name, is_named=is_named)

    def _uninitialised(self, recipe: Recipe, site: Site) -> Recipe:
        if recipe.options.get("value") != 0:
            message = "as in CNTK, this parameter starts as zeros, since it is made within another call's arguments"
            self._shared.warn(site.diagnostic(message, help="give the call a statement of its own"))
        kept = {key: value for key, value in recipe.options.items() if key in ("shape", "learningRateMultiplier")}
        return recipe._replace(options=kept | {"init": "fixedValue", "value": 0.0})

    def _node(self, recipe: Recipe, arguments: Arguments, scope: Scope, name: str, *, is_named: bool) -> Node:
        options, site = dict(recipe.options), arguments.site
        _check_kinds(recipe, arguments)
        if options.get("init") in RANDOM:
            if options.get("randomSeed", -1) < 0:
                options["randomSeed"] = self._shared.seed
                self._shared.seed += 1
            options["randomSeed"] += self._shared.seed_offset
        node = unlinked_node(recipe.operation, scope.prefix + name, site, **options)
        node.top_level = is_named and scope is self.top
        if (other := self.draft.find(node.name)) and other.name.lower() == node.name.lower():
            help = "`Rename` or `Remove` the old one first" if not other.span.line else ""
            raise Error(site.diagnostic(f"the network has a node `{other.name}` already", help=help))
        self.draft.add(node, site)
        self._unlinked.append((node, recipe.inputs))
        scope.made.append(Made(name, is_named, node, recipe))
        return node

    def _unknown(self, function: syntax.Word, scope: Scope) -> Error:
        site = scope.site(function.place)
        name = next((name for alias, name in ALIASES.items() if alias.lower() == function.key), function.text)
        if advice := stdlib.instead_of(name):
            return Error(site.diagnostic(f"CNTK's function {function.quoted} is not supported", help=advice))
        known = [*(name for name, _ in functions().values()), *(x.name.text for x in self._shared.macros.values())]
        help = no_operators(function) or suggest(function.text[:100], known)
        if not help and (longer := [name for name in known if name.lower().startswith(function.key)]):
            help = f"write the name in full, as in `{min(longer, key=len)}`"
        help = help or "NDL has no library: a file of macros is named in the key `ndlMacros`"
        return Error(site.diagnostic(f"there is no function or macro {function.quoted}", help=help))

    def _tag(self, call: syntax.Call, made: Value, site: Site) -> None:
        for tag in (value for name, value in call.options if name.key == "tag"):
            word = tag.key if isinstance(tag, syntax.Word) else tag.place.text
            if group := "evaluation" if word.startswith("eval") else _TAGS.get(word):
                self._grouped.append((group, made, site))
            elif word not in ("", "multiseq"):
                help = suggest(word[:100], GROUPS) or f"the tags are {', '.join(GROUPS)}"
                raise Error(Site(tag.place, site.call).diagnostic(f"`{word[:60]}` is no tag", help=help))


def _final_names(statements: Sequence[syntax.Assignment | syntax.Call]) -> dict[str, str]:
    """A later `a = b` renames what the statement of `b` has made. By the key of that statement."""
    origins: dict[str, str] = {}
    names = {}
    for name, value in (x for x in statements if isinstance(x, syntax.Assignment)):
        if isinstance(value, syntax.Call):
            origins[name.key] = name.key
        elif isinstance(value, syntax.Word) and value.key in origins and name.key not in _INPUT_GROUPS:
            origins[name.key] = origins[value.key]
            names[origins[value.key]] = name.text
    return names


def _check_kinds(recipe: Recipe, arguments: Arguments) -> None:
    for key, value in recipe.options.items():
        try:
            OPS[recipe.operation].fields[key].kind(as_in_script(value))
        except kinds.Unsuitable as fault:
            culprit = value[fault.item] if isinstance(value, tuple) and fault.item is not None else value
            if isinstance(culprit, Number):
                raise arguments.fail(f"needs {fault.wanted} here, not {culprit:g}", culprit.name) from None
            raise arguments.fail(f"needs {fault.wanted} for `{key}`") from None
