"""Runs a script in MEL. It writes nothing: what it saves and dumps is its result."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from brainc.dsl import limits
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.settings import TextSetting
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate.building import without_collection
from brainc.dsl.evaluate.models import MissingModel
from brainc.dsl.network.graph import Network, Node
from brainc.formats.files import counted
from brainc.formats.models.opening import is_model
from brainc.older.mel.edits import Edits, flag, in_full, one_of, subtree
from brainc.older.mel.models import Models
from brainc.older.ndl import syntax
from brainc.older.ndl.draft import Budget, Draft, copied
from brainc.older.ndl.expansion import Expansion
from brainc.older.ndl.shared import Shared
from brainc.older.ndl.syntax import Word, parse_mel, parse_ndl
from brainc.older.ndl.texts import Texts, blocks_of, inside, named, ndl_script


class Saved(NamedTuple):
    path: str
    network: Network


class Dumped(NamedTuple):
    path: str
    network: Network
    nodes: list[Node]
    with_values: bool


@dataclass(eq=False, repr=False)
class EditedNetwork(Network):
    """The model that a script comes to, with all the files that it is to write."""

    results: Sequence[Saved | Dumped] = ()


def edited(config: Config, command: Command, shared: Shared) -> Network:
    script = _Script(config, command, shared)
    script.run()
    network = script.network()
    warnings = [*shared.warnings.values(), *network.warnings][: limits.WARNINGS]
    return EditedNetwork(**vars(replace(network, warnings=warnings)), results=script.results)


class Signature(NamedTuple):
    """A command. `arguments` is as a message shows them, and ends in `...` if the last may repeat."""

    run: Callable[..., None]
    arguments: str
    option: str = ""


class _Script:
    """The `editPath` of one command."""

    def __init__(self, config: Config, command: Command, shared: Shared) -> None:
        self.results: list[Saved | Dumped] = []
        self._config, self._block, self._shared = config, command.block, shared
        self._texts, self._models, self._budget = Texts(config, command.block), Models(), Budget()
        self._files: dict[str, Network] = {}  # the models read or saved so far, by real path
        setting = command.block.find("editPath")
        assert isinstance(setting, TextSetting)
        self._file = Word(setting.text, setting.written[-1])
        edits = Edits(self._models, shared.warn)
        # In the order in which an abbreviation is tried, each with its other names.
        commands = {
            "CreateModel": Signature(self._create, ""),
            "CreateModelWithName": Signature(self._create, "model"),
            "LoadModel": Signature(partial(self._load, None), "path", "format"),
            "LoadModelWithName": Signature(self._load, "model, path", "format"),
            "LoadNDLSnippet": Signature(self._load_ndl, "model, path", "section"),
            "SaveDefaultModel": Signature(partial(self._save, None), "path", "format"),
            "SaveModel": Signature(self._save, "model, path", "format"),
            "SetDefaultModel": Signature(self._set_default, "model"),
            "UnloadModel": Signature(self._unload, "model, ..."),
            "DumpModel Dump": Signature(self._dump_model, "model, path", "includeData"),
            "DumpNode": Signature(self._dump_node, "node, path", "includeData"),
            "CopyNode Copy": Signature(edits.copy, "from, to", "copyFlag"),
            "CopySubTree": Signature(edits.copy_subtree, "root, model, prefix", "copyFlag"),
            "CopyNodeInputs CopyInputs": Signature(edits.copy_inputs, "from, to"),
            "SetNodeInput SetInput": Signature(edits.set_input, "node, index, input"),
            "SetNodeInputs SetInputs": Signature(edits.set_inputs, "node, input, ..."),
            "SetProperty": Signature(edits.set_property, "node, property, value"),
            "SetPropertyForSubTree": Signature(edits.set_property_below, "root, property, value"),
            "RemoveNode Remove DeleteNode Delete": Signature(edits.remove, "node, ..."),
            "Rename": Signature(edits.rename, "old, new"),
            "ReviseParameter": Signature(edits.revise, "node, path"),
        }
        self._commands = {name: signature for names, signature in commands.items() for name in names.split()}

    def run(self) -> None:
        """Every command's form is checked first, since the script may stop at a model that is not there yet."""
        with without_collection():
            self._shared.define(self._texts.macro_files(lambda text: text))
            steps, faults = [], list[Diagnostic]()
            for statement in self._statements():
                try:
                    steps.append(self._step(statement))
                except Error as fault:
                    faults += fault.diagnostics
                    if len(faults) >= limits.ERRORS:
                        break
            if faults:
                raise Error(*faults)
            for step in steps:
                step()
            for model in self._models.open.values():
                model.link()

    def network(self) -> Network:
        """The last that it saves; or else the last that it dumps, or its default model."""
        if results := [result for result in self.results if isinstance(result, Saved)] or self.results:
            return results[-1].network
        draft = self._models.require_default(self._file).draft
        return self._finished(draft, list(draft.nodes.values()), self._file)

    def _statements(self) -> Sequence[syntax.Call | syntax.Assignment | syntax.Model]:
        text = self._texts.substituted(self._texts.read(*self._file))
        blocks = blocks_of(text, "load", "edit")
        if not blocks:
            return parse_mel(text)
        for part in named(blocks["load"], blocks) if "load" in blocks else ():
            self._shared.define(x for x in parse_ndl(part) if isinstance(x, syntax.Macro))
        parts = named(blocks["edit"], blocks) if "edit" in blocks else ()
        return [statement for part in parts for statement in parse_mel(part)]

    def _step(self, statement: syntax.Call | syntax.Assignment | syntax.Model) -> Callable[[], None]:
        if isinstance(statement, syntax.Model):
            return partial(self._describe, *statement)
        if isinstance(statement, syntax.Call):
            name = in_full(statement.function, self._commands)
            if name is None:
                help = suggest(statement.function.text[:100], self._commands)
                help = help or "if this is NDL, its result needs a name, as in `y = Sigmoid(x)`"
                raise error(f"MEL has no command {statement.function.quoted}", statement.function.place.span, help=help)
            signature = self._commands[name]
            return partial(signature.run, *_arguments(name, signature, statement))
        model, value = statement
        if isinstance(value, syntax.Call) and (name := in_full(value.function, ("CreateModel", "LoadModel"))):
            run = self._commands[f"{name}WithName"].run
            return partial(run, model, *_arguments(name, self._commands[name], value))
        return lambda: self._models.require_default(model).run([statement])

    def _create(self, name: Word | None = None, draft: Draft | None = None) -> None:
        self._models.add(name.text if name else "default", Expansion(draft or Draft(self._budget), self._shared))

    def _describe(self, name: Word, script: Sequence[syntax.Assignment | syntax.Macro]) -> None:
        model = Expansion(Draft(self._budget), self._shared)
        model.run(script)
        model.link()
        self._create(name, model.draft)  # its variables end here

    def _load(self, name: Word | None, path: Word, format: Word | None = None) -> None:
        _check_format(format)
        file = self._path(path)
        if os.path.realpath(file) not in self._files:
            try:
                self._files[os.path.realpath(file)] = self._config.load(file)
            except FileNotFoundError:
                help = "a relative path starts from the working directory"
                missing = Diagnostic(f"the model file `{file}` does not exist", path.place.span, help=help)
                raise MissingModel(file, missing) from None
            except Error as fault:
                raise _blamed(fault, path, "it is loaded here") from None
        network = self._files[os.path.realpath(file)]
        for caveat in network.caveats:
            self._shared.warn(caveat)
        self._create(name, copied(network.nodes, network.groups, network.aliases, self._budget, Site(path.place)))

    def _load_ndl(self, name: Word, path: Word, section: Word | None = None) -> None:
        text = self._texts.substituted(self._texts.read(path.text, path.place))
        self._budget.spend(len(text.text) // 10, Site(path.place))
        if section is None:
            self._describe(name, ndl_script(text, {}))
            return
        asker = TextSetting(path.place, section.place)
        asker.name = "section"
        parts = inside(section.text, asker, blocks_of(text, always=True))
        self._describe(name, [statement for part in parts for statement in parse_ndl(part)])

    def _save(self, name: Word | None, path: Word, format: Word | None = None) -> None:
        _check_format(format)
        model = self._models.named(name) if name else self._models.require_default(path)
        model.link()
        saved = Saved(self._path(path), self._finished(model.draft, list(model.draft.nodes.values()), path))
        self._files[os.path.realpath(saved.path)] = saved.network
        self.results.append(saved)

    def _set_default(self, name: Word) -> None:
        self._models.default = self._models.named(name)

    def _unload(self, *names: Word) -> None:
        for name in names:
            if name.key not in self._models.open:
                self._shared.warn(Diagnostic(f"there is no model {name.quoted} to unload", name.place.span))
            self._models.close(name.text)

    def _dump_model(self, name: Word, path: Word, with_values: Word | None = None) -> None:
        self._models.named(name)
        self._dump_node(name, path, with_values)

    def _dump_node(self, name: Word, path: Word, with_values: Word | None = None) -> None:
        pattern = self._models.pattern(name)
        chosen = pattern.matches()
        network = self._finished(pattern.draft, subtree(chosen, pattern.draft, name), path)
        nodes = [network.by_name[node.name] for node in chosen]
        file = self._path(path)
        if os.path.realpath(file) in self._files or is_model(file):
            raise error(f"the listing would replace the model {file}", path.place.span, help="choose another name")
        self.results.append(Dumped(file, network, nodes, bool(with_values and flag(with_values))))

    def _path(self, word: Word) -> str:
        if not word.text or "\0" in word.text:
            raise error("a file's name is needed here", word.place.span)
        return self._block.files.path(word.text)

    def _finished(self, draft: Draft, nodes: list[Node], word: Word) -> Network:
        """Shapes are inferred afresh, so a new input may be larger than the old."""
        if not nodes:
            raise error("the model has no nodes", word.place.span)
        try:
            return draft.copy(nodes, Site(word.place)).finish(word.place.span)
        except Error as fault:
            raise _blamed(fault, word, "the model is checked here") from None


def _arguments(name: str, signature: Signature, call: syntax.Call) -> list[Word]:
    """Its arguments, and then its option if that is given."""
    listed = signature.arguments.replace(",", " ").split()
    count, least = len(call.arguments), len(listed) - ("..." in listed)
    if count < least or (count > least and "..." not in listed):
        help = f"write `{name}({signature.arguments})`"
        raise error(f"`{name}` cannot take {counted(count, 'argument')}", call.place.span, help=help)
    for option in call.options:
        if not signature.option:
            raise error(f"`{name}` has no options", option.name.place.span)
        one_of(option.name, [signature.option], f"option of `{name}`")
    words = []
    for given in (*call.arguments, *(option.value for option in call.options[:1])):
        if not isinstance(given, Word):
            help = "make a new node in a statement of its own, and name it here"
            raise error(f"`{name}` needs a name, a number or a text here", given.place.span, help=help)
        words.append(given)
    return words


def _check_format(format: Word | None) -> None:
    """A model's format is told by its content."""
    if format:
        one_of(format, ("cntk", "cntk_legacy_no_tensorlib"), "format")


def _blamed(fault: Error, word: Word, remark: str) -> Error:
    """A fault in a model's file has no line, so it takes the place of the statement."""
    span = word.place.span

    def blamed(found: Diagnostic) -> Diagnostic:
        if not found.span or not found.span.line:
            return replace(found, span=span)
        return found if found.span == span else replace(found, labels=(*found.labels, Label(span, remark)))

    return Error(*map(blamed, fault.diagnostics))
