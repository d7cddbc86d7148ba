"""A command line, with the files that it names and those that they include, as one text without comments."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.dsl.diagnostics.includes import find_file, not_found, with_chain
from brainc.dsl.diagnostics.source import Place, Replacement, Source, Spliced, read_text

COMMAND_LINE = "<command line>"

_SPECIAL_LINE = re.compile(r"^(?:[ \t]*include|[^#\x1b\n]*[#\x1b]).*", re.MULTILINE | re.IGNORECASE)
_COMMENT = re.compile(r"(?:[^#]*[ \t])?#")  # only a line's first `#` can start one
_INCLUDE = re.compile(r"[ \t]*include[ \t]*=", re.IGNORECASE)
_SPECIAL_ARGUMENT = re.compile(r"(configFile|currentDirectory)=", re.IGNORECASE)


@dataclass
class Files:
    """What a config was read from, and so where its paths start."""

    directory: str = ""  # `currentDirectory`, if the command line has one
    configs: list[str] = field(default_factory=list)

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name.replace("\\", "/"))

    def existing(self, name: str) -> str:
        """For a file to read, which may also lie beside a config. If there is none, `path`."""
        return find_file(name, self.configs, self.directory) or self.path(name)


def join(first: Source | None, arguments: Sequence[str]) -> tuple[Place, Files, list[Diagnostic]]:
    """The text of `first` and then the arguments, each on a line, with a file in the place of its name."""
    joiner = _Joiner()
    places = split_arguments(arguments)
    # The network is evaluated in `currentDirectory`, from where a relative name would lead elsewhere.
    joiner.absolute = any(argument.lower().startswith("currentdirectory=") for argument in arguments)
    if first:
        joiner.add_file(Source(joiner.name(first.file), first.text))
    for place in places:
        joiner.add_argument(place)
    return Spliced(joiner.pieces).whole, joiner.files, joiner.warnings


def split_arguments(arguments: Sequence[str]) -> list[Place]:
    texts = [Source("", argument).text for argument in arguments]
    source, places, start = Source(COMMAND_LINE, " ".join(texts)), [], 0
    for text in texts:
        places.append(Place(source, start, start + len(text)))
        start += len(text) + 1
    return places


class _Joiner:
    def __init__(self) -> None:
        self.pieces: list[Place | Replacement] = []
        self.files = Files()
        self.warnings: list[Diagnostic] = []
        self.absolute = False
        self._read: set[str] = set()
        self._includes: list[Place] = []  # the `include=` lines being read, outermost first
        self._named = 0  # files, whether they were read already or not
        self._characters = 0

    def name(self, path: str) -> str:
        return os.path.abspath(path) if self.absolute else path

    def add_argument(self, place: Place) -> None:
        special = _SPECIAL_ARGUMENT.match(place.text)
        value = place.text[special.end() :].strip().strip('"') if special else ""
        if special and not value:
            raise error(f"`{special[0]}` has no value", place.span, help="leave no blank after the `=`")
        if special and special[1].lower() == "configfile":
            self._add_files(value, place)
            return
        if special:
            self.files.directory = os.path.abspath(self.files.path(value))
            if not os.path.isdir(self.files.directory) or not os.access(self.files.directory, os.X_OK):
                raise error(f"`{value}` is not a folder that can be entered", place.span)
        self._add_lines(place)

    def add_file(self, source: Source) -> None:
        self._read.add(os.path.realpath(source.file))
        self.files.configs.append(source.file)
        self._characters += len(source.text)
        start = Place(source, 0, 1)
        if self._characters > limits.SOURCE_CHARACTERS:
            raise error(f"the config's text is over the limit of {limits.SOURCE_CHARACTERS:,} characters", start.span)
        if (zero := source.text.find("\0")) >= 0:
            message = "the file holds a zero byte, so it is not a config's text"
            raise error(message, Place(source, zero, zero + 1).span, help="save it as UTF-8")
        self._add_lines(Place(source, 0, len(source.text)))

    def _add_lines(self, text: Place) -> None:
        source, position, end = text
        for match in _SPECIAL_LINE.finditer(text.text):
            line = Place(source, text.start + match.start(), text.start + match.end())
            if comment := _COMMENT.match(line.text):
                line = line._replace(end=line.start + comment.end() - 1)
            if "\x1b" in line.text:
                raise error("this line holds a terminal's colour codes", line.span, help="save the plain text")
            include = _INCLUDE.match(line.text)
            self.pieces.append(Place(source, position, line.start if include else line.end))
            position = text.start + match.end()
            if include and "$" in line.text:
                help = "write the path out, or give the file on the command line as `configFile=PATH`"
                raise error("`include=` is read before `$name$` is substituted", line.span, help=help)
            if include:
                self._includes.append(line)
                self._add_files(line.text[include.end() :].strip().strip('"'), line)
                self._includes.pop()
        self.pieces += [Place(source, position, end), Replacement("\n", Place(source, end, end))]

    def _add_files(self, names: str, place: Place) -> None:
        beside = [place.source.file, *self.files.configs] if self._includes else []
        # A folder's name may hold a `+`.
        is_one = "+" not in names or find_file(names, beside, self.files.directory)
        for name in [names] if is_one else map(str.strip, names.split("+")):
            path = find_file(name, beside, self.files.directory)
            if path is None:
                help = "it is looked for from the working directory"
                if beside:
                    help += ", and beside each config file"
                raise not_found("the config file", name, beside, place, help, self.files.directory)
            self._check_limits(path, place)
            if os.path.realpath(path) in self._read:
                self.warnings.append(replace(self._repeated(name, path, place), severity="warning"))
            else:
                self.add_file(Source(self.name(path), read_text(path, limits.SOURCE_CHARACTERS, place.span)))
        self.pieces.append(Replacement("\n", place))

    def _check_limits(self, path: str, place: Place) -> None:
        self._named += 1
        if len(self._includes) > limits.INCLUDE_DEPTH:
            message = f"includes are nested deeper than the limit of {limits.INCLUDE_DEPTH}"
            raise Error(with_chain(message, self._includes, path))
        if self._named > limits.INCLUDES:
            raise error(f"there are more config files than the limit of {limits.INCLUDES:,}", place.span)

    def _repeated(self, name: str, path: str, place: Place) -> Diagnostic:
        """As in CNTK a file is read once, so a cycle does no harm."""
        message = f"`{name}` has been read already, and is not read again"
        is_cycle = os.path.realpath(path) in (os.path.realpath(line.source.file) for line in self._includes)
        return with_chain(message, self._includes, path) if is_cycle else Diagnostic(message, place.span)
