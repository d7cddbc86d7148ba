"""Runs the commands that a page shows, in this process, or has their parsers accept them."""

import importlib
import importlib.util
import io
import os
import re
import runpy
import shlex
import sys
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import benchmarking  # noqa: F401
import click
from click.testing import CliRunner
from support import ROOT

from brainc.cli.main import main

EXCEPTIONS = tomllib.loads((Path(__file__).parent / "exceptions.toml").read_text(encoding="utf-8"))
PROGRAMS = ("brainc", "python", "pip", "torchrun", "scripts/brainc", "scripts/test")
_EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
_PLACEHOLDER = re.compile(r"[A-Z][A-Z_/]*")


def is_excepted(text):
    return text.startswith(tuple(EXCEPTIONS))


def split(line):
    """The environment variables in front of a command, and its words. Every way to start brainc becomes `brainc`."""
    words, variables = shlex.split(line, comments=True), {}
    assert not {"|", ">", "<", "&&", ";"} & set(words), "a line is one command, with no pipe or redirection"
    while words and (setting := re.fullmatch(r"([A-Z_]+)=(.*)", words[0])):
        variables[setting[1]], words = setting[2], words[1:]
    if words[:1] == ["torchrun"] and "-m" in words:  # as one worker; tests/training/test_splitting.py starts several
        launch = importlib.import_module("torch.distributed.run").get_args_parser().parse_args(words[1:])
        words = ["python", "-m", launch.training_script, *launch.training_script_args]
    for spelling in (["scripts/brainc"], ["python", "-m", "brainc"]):
        if words[: len(spelling)] == spelling:
            words = ["brainc", *words[len(spelling) :]]
    return variables, words


def run(line):
    """The exit status, and standard output and error together."""
    variables, words = split(line)
    with mock.patch.dict(os.environ, variables):
        match words:
            case []:
                return 0, ""
            case ["brainc", *arguments]:
                result = CliRunner().invoke(main, arguments, prog_name="brainc", catch_exceptions=False)
                return result.exit_code, result.output
            case ["python", script, *arguments] if script.endswith(".py"):
                printed = io.StringIO()
                with mock.patch.object(sys, "argv", words[1:]), redirect_stdout(printed), redirect_stderr(printed):
                    runpy.run_path(script, run_name="__main__")
                return 0, printed.getvalue()
            case ["cat", path]:
                return 0, Path(path).read_text(encoding="utf-8")
            case ["ls", folder]:
                return 0, " ".join(sorted(os.listdir(folder)))
    raise AssertionError(f"no test runs `{words[0]}` so; see tests/docs/exceptions.toml")


def parse(line):
    """Fails unless the program would take these words. They may be incomplete, and hold placeholders in capitals."""
    match [word for word in split(line)[1] if word != "..."]:
        case ["brainc", first, *arguments] if not first.startswith("-"):
            if not _PLACEHOLDER.fullmatch(first):
                _, command, arguments = main.resolve_command(click.Context(main), [first, *arguments])
                _parse_options(command, arguments)
        case ["brainc", *arguments]:
            _parse_options(main, arguments)
        case ["python", "-m", module, *arguments] if module.startswith("benchmarks"):
            if importlib.util.find_spec("triton"):
                if importlib.util.find_spec(module).submodule_search_locations:
                    module += ".__main__"
                _parse_options(importlib.import_module(module).main, arguments)
        case ["python", "-m", module, *_]:
            assert importlib.util.find_spec(module), f"there is no module {module}"
        case ["python", script, *_] | [script, *_] if "/" in script:
            assert (ROOT / script).is_file(), f"there is no {script}"
        case ["pip", "install", *_]:
            for extras in re.findall(r"\[([\w,]+)\]", line):
                assert set(extras.split(",")) <= _EXTRAS.keys(), f"there is no extra {extras}"


def _parse_options(command, arguments):
    context = click.Context(command, help_option_names=["-h", "--help"])
    values, _, given = command.make_parser(context).parse_args([*arguments, "VALUE"])  # for a last option
    for option in given:
        if isinstance(option, click.Option) and isinstance(
            option.type, click.Choice | click.IntRange | click.FloatRange
        ):
            for value in values[option.name] if option.multiple else [values[option.name]]:
                if not _PLACEHOLDER.fullmatch(value):
                    option.type.convert(value, option, context)


def options_of(command):
    """Each option's spellings."""
    return [{*option.opts, *option.secondary_opts} for option in command.params if isinstance(option, click.Option)]


def synopses(text):
    """The options that each command is shown with."""
    shown = {}
    for name, rest in re.findall(r"^brainc +(\S+)(.*(?:\n +.*)*)", text, re.MULTILINE):
        command = main.resolve_command(click.Context(main), [name])[1]
        shown.setdefault(command, set()).update(re.findall(r"(?<![\w-])--?[a-z][\w-]*", rest))
    return shown
