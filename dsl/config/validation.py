"""Reads every key that a command would read, and finds those that nothing reads."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from brainc.dsl import limits
from brainc.dsl.config import keys, reader_keys
from brainc.dsl.config.blocks import Block, Kind, Section, Setting
from brainc.dsl.config.config import Config
from brainc.dsl.config.files import COMMAND_LINE
from brainc.dsl.config.settings import in_foreign_comment, stray
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Exhausted, Label, Span, suggest
from brainc.dsl.network.findings import Note

_ANY_COMMAND = keys.command_section(*keys.ACTIONS)
_WORD = re.compile(r"\w")
# CNTK's test scripts pass these to every config, whether it uses them or not.
_CUSTOMARY = {"rundir", "datadir", "configdir", "outputdir"}


class Validator:
    """Reads the keys of a config's blocks, and collects the errors and warnings."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._read: set[Setting] = set()
        self._hiders: dict[Setting, tuple[Block, Setting]] = {}  # of top-level settings
        self._all_known = True  # until a block is met whose keys are not
        self.found: dict[tuple[str, Span | None], Diagnostic] = {}
        self.notes: dict[Note, None] = {}
        self._counts = Counter[str]()  # by severity
        self._exhausted = False

    @property
    def has_enough_errors(self) -> bool:
        return self._exhausted or self._counts["error"] >= limits.ERRORS

    def has_enough_warnings(self) -> bool:
        """To be asked when there may be another, since it leaves a note."""
        if enough := self._counts["warning"] >= limits.WARNINGS:
            self.notes[Note("there are too many warnings to list them all")] = None
        return enough

    def report(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            key = diagnostic.message, diagnostic.span
            if key not in self.found and (diagnostic.severity == "error" or not self.has_enough_warnings()):
                self.found[key] = diagnostic
                self._counts[diagnostic.severity] += 1

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            with self._config.reading():
                yield
        except Error as fault:
            self._exhausted |= isinstance(fault, Exhausted)
            self.report(fault.diagnostics)

    def block(self, block: Block) -> None:
        """A command, or a block in one, with all that is below it."""
        if self.has_enough_errors:
            return
        if not block.section.built:
            self._unbuilt(block)
            return
        if block.section is reader_keys.KALDI_SEQUENCE_BLOCK:
            note = f"{reader_keys.KALDI_SEQUENCE_TRAINING}; {reader_keys.INSTEAD_OF_KALDI}"
            self.notes[Note(note, (block.outer or block).span)] = None
        self.values(block)
        if "editPath" in block.section.kinds and block.find("editPath"):
            return  # the other keys are the variables of a script in MEL
        with self.collecting():
            for name, inner in block.named_blocks().items():
                self._read.add(block.own(name) or block.members.settings[name])
                self.block(inner)
        self._unread(block, block.section.reachable)

    def values(self, block: Block) -> None:
        self.report(block.members.warnings)
        for name in block.section.kinds:
            if setting := block.find(name):
                self._read.add(setting)
                if (outermost := self._config.top.own(name)) and outermost is not setting:
                    self._hiders[outermost] = block, setting
                with self.collecting():
                    self._descend(block.get(name))

    def _descend(self, value: Any) -> None:
        for inner in dict.fromkeys(value) if isinstance(value, tuple) else [value]:
            if isinstance(inner, Block):
                self.block(inner)

    def top_level(self, commands: Iterable[str], complete: bool) -> None:
        """To be called last. Unless `complete`, some commands were not read, and a key may be meant for those."""
        top = self._config.top
        self._read.update(filter(None, map(top.own, commands)))
        self._all_known &= complete
        self._unread(top, _ANY_COMMAND.reachable | keys.TRAIN_ACTION.reachable | top.section.reachable)

    def _unread(self, block: Block, reachable: dict[str, Kind]) -> None:
        fold = block.members.fold
        known = {fold(name): kind for name, kind in reachable.items()}
        for key, setting in block.members.settings.items():
            if setting in self._read or key in self._config.variables_used:
                continue
            if self.has_enough_errors or self.has_enough_warnings():
                return
            given = setting.key_span.file == COMMAND_LINE
            if key not in known:
                if not (given and key in _CUSTOMARY):
                    self._unknown(setting, block, reachable)
            elif given and setting in self._hiders:
                self._hidden(setting, *self._hiders[setting])
            elif self._all_known and not known[key].sections:
                with self.collecting():
                    if setting.is_block or setting.text != "default":
                        known[key].read(setting, block)

    def _unknown(self, setting: Setting, block: Block, reachable: Iterable[str]) -> None:
        name, span = setting.name, setting.key_span
        if in_foreign_comment(span) or not _WORD.match(name):
            self.report([stray(span, name)])
            return
        help = suggest(name[:100], reachable)
        if not help and not self._all_known and block.section.title in ("the top level", "a reader"):
            return  # the reader that is not built may know it
        message = f"`{name[:100]}` is not a key of {block.section.title}, and has no effect"
        if block.outer is None:
            message = f"`{name[:100]}` is not a known key, and no value refers to it"
        homes = (s.title for s in _sections(_ANY_COMMAND) if name.lower() in map(str.lower, s.kinds))
        help = help or next((f"it is a key of {title}" for title in homes), "")
        self.report([Diagnostic(message, span, help=help, severity="warning")])
        try:
            _ = setting.text if block.outer is None else None
        except Error as fault:
            self.report(Diagnostic(d.message, d.span, help=d.help, severity="warning") for d in fault.diagnostics)

    def _hidden(self, setting: Setting, block: Block, hider: Setting) -> None:
        path = block.path.split(".")
        nested = "".join(f"{name}=[" for name in path) + f"{hider.name}=..." + "]" * len(path)
        message = f"`{setting.name}` has no effect at the top level, since {block.title} has its own"
        labels = (Label(hider.key_span, "this one is used"),)
        self.report([Diagnostic(message, setting.key_span, labels, help=f"write `{nested}`", severity="warning")])

    def _unbuilt(self, block: Block) -> None:
        self._all_known = False
        setting = block.find(next(iter(block.section.kinds)))
        assert setting
        self._read.add(setting)
        built, advice = reader_keys.instead_of(block.section)
        message = f"the {block.section.title} `{setting.text[:100]}` is not supported"
        if help := suggest(setting.text[:100], built):
            self.report([Diagnostic(message, setting.span, help=help, severity="warning")])
        elif len(self.notes) < limits.ERRORS:
            self.notes[Note(f"{message}, and its keys are not checked; {advice}", setting.span)] = None


def _sections(section: Section) -> Iterator[Section]:
    if section is _ANY_COMMAND:
        yield keys.TOP_LEVEL
        yield from map(keys.command_section, keys.ACTIONS)
    else:
        yield section
    for kind in filter(None, (*section.kinds.values(), section.others)):
        for inner in kind.sections:
            yield from _sections(inner)
