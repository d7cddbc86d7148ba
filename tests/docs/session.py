"""Does with each fenced block what a reader would, in the working directory. docs/development.md has the rules."""

import csv
import doctest
import io
import json
import re
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import brainc
from brainc.dsl.diagnostics.source import Place, Source
from brainc.formats.ctf.reader import CtfFile
from brainc.older.ndl.syntax import parse_mel, parse_ndl

from . import commands
from .matching import GAP, assert_matches

_MARKS = {"file", "shows", "excerpt", "fails", "warns", "extends"}


class Session:
    """Files and Python's names last from one block of a page to the next."""

    def __init__(self):
        self.names = {"__name__": "manual"}

    def take(self, block):
        assert block.marks.keys() <= _MARKS, f"the marks are {sorted(_MARKS)}"
        if "shows" in block.marks:
            return self._compare(block)
        if "file" in block.marks:
            Path(block.marks["file"]).write_text(block.text, encoding="utf-8")
        if block.language in ("sh", "console") or not commands.is_excepted(block.text):
            treat = getattr(self, f"_take_{block.language}", None)
            assert treat, f"no test runs a block in the language `{block.language}`; see docs/development.md"
            treat(block)

    def _compare(self, block):
        path = Path(block.marks["shows"])
        shown = f"{GAP}\n{block.text}{GAP}\n" if "excerpt" in block.marks else block.text
        assert_matches(shown, (path if path.exists() else ROOT / path).read_text(encoding="utf-8"))

    def _run(self, line, shown=None):
        if commands.is_excepted(line):
            return commands.parse(line)
        status, printed = commands.run(line)
        fails = bool(re.search(r"^\s*(error|Error)\b", shown or "", re.MULTILINE))
        assert bool(status) == fails, f"`{line}` ended with the status {status}:\n{printed}"
        if shown is not None:
            assert_matches(shown, printed)

    def _take_sh(self, block):
        for line in block.text.replace("\\\n", " ").splitlines():
            self._run(line)

    def _take_console(self, block):
        before, *runs = re.split(r"^\$ ", block.text.replace("\\\n", " "), flags=re.MULTILINE)
        assert runs and not before, "a console block starts with `$ `"
        for run in runs:
            self._run(*run.split("\n", 1))

    def _take_synopsis(self, block):
        shown = commands.synopses(block.text)
        assert shown, "a synopsis starts with `brainc COMMAND`"
        for command, options in shown.items():
            unknown = options.difference(*commands.options_of(command))
            assert not unknown, f"`{command.name}` has no {unknown}"

    def _take_python(self, block):
        exec(block.text, self.names)

    def _take_pycon(self, block):
        examples = doctest.DocTestParser().get_examples(block.text)
        assert examples, "a pycon block has lines that start with `>>> `"
        for example in examples:
            code = compile(example.source, "<manual>", "single")
            if example.exc_msg:
                with pytest.raises(brainc.Error) as raised:
                    exec(code, self.names)
                assert_matches(example.exc_msg.partition(": ")[2], str(raised.value))
            else:
                with redirect_stdout(io.StringIO()) as printed:
                    exec(code, self.names)
                assert_matches(example.want, printed.getvalue())

    def _take_brainscript(self, block):
        path = self._saved(block)
        base = block.marks.get("extends")
        # A part of a config is run, since `check` opens no reader.
        status, printed = commands.run(f"brainc exec {base} configFile={path}" if base else f"brainc check {path}")
        assert bool(status) == ("fails" in block.marks), f"brainc ended with the status {status}:\n{printed}"
        assert status or ("warning:" in printed) == ("warns" in block.marks), printed

    _take_cntk = _take_brainscript

    def _take_ndl(self, block):
        {"ndl": parse_ndl, "mel": parse_mel}[block.language](Place(Source("", block.text), 0, len(block.text)))

    _take_mel = _take_ndl

    def _take_ctf(self, block):
        """Reads the lines' fields. Their values are read by the commands that are given the `file`."""
        CtfFile(self._saved(block), np.dtype("f4"), lambda warning: pytest.fail(warning.message))

    def _take_text(self, block):
        assert "file" in block.marks, "a text `shows` a file, or is a `file` that later blocks read"

    def _take_csv(self, block):
        assert len({len(row) for row in csv.reader(block.text.splitlines(), strict=True)}) == 1

    def _take_json(self, block):
        json.loads(block.text)

    def _take_toml(self, block):
        tomllib.loads(block.text)

    def _saved(self, block):
        path = block.marks.get("file", f"line{block.line}.{block.language}")
        Path(path).write_text(block.text, encoding="utf-8")
        return path
