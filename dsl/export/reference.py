"""Writes the library's reference page from its source: `python -m brainc.dsl.export.reference docs/library.md`.

A file's first comment introduces its section. Definitions with no blank line between them share the comment above.
"""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from brainc.dsl.diagnostics.source import Place
from brainc.dsl.evaluate import stdlib
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.parser import parse

_WIDTH = 110
_INTRODUCTION = """\
# The library

Every name here is visible in every network, unless the network defines it too. Parameters with a default are passed by
name, and the others by position. `tag` puts the resulting node in a [group](language.md#nodes).

This page is made from the comments in [`dsl/library`](../dsl/library) by
`python -m brainc.dsl.export.reference docs/library.md`.
"""
_TITLES = {
    "crf": "Random fields",
    "mixers": "Sequence layers",
    "nn": "Network operations",
    "older": "Older names",
    "ordered": "Order and position",
    "plain": "Plain values",
}


def page() -> str:
    by_file = groupby(stdlib.definitions().items(), key=lambda item: Path(item[1].source.file).stem)
    files = sorted(((stem, dict(items)) for stem, items in by_file), key=lambda file: (file[0][0].isupper(), file[0]))
    contents, sections = ["| Section | Names |", "|---|---|"], []
    for stem, definitions in files:
        public = {name: text for name, text in definitions.items() if not name.rpartition(".")[2].startswith("_")}
        if public:
            title = stem if stem[0].isupper() else _TITLES.get(stem, stem.capitalize())
            anchor = title.lower().replace(".", "").replace(" ", "-")
            names = " ".join(f"`{name.rpartition('.')[2]}`" for name in public)
            contents.append(f"| [{title}](#{anchor}) | {names} |")
            sections += [f"## {title}", *_section(public)]
    return "\n\n".join([_INTRODUCTION.rstrip(), "\n".join(contents), *sections]) + "\n"


def _section(definitions: dict[str, Place]) -> Iterator[str]:
    source = next(iter(definitions.values())).source.text
    yield first_comment(source)
    for _, items in groupby(definitions.items(), key=lambda item: _group_start(item[1])):
        group = dict(items)
        yield "\n".join(["```", *(signature(name, text) for name, text in group.items()), "```"])
        if comment := description(next(iter(group.values()))):
            yield comment


def description(text: Place) -> str:
    """The comment above a definition, or above those that it stands with."""
    start = _group_start(text)
    return first_comment(text.source.text[start:].lstrip()) if start >= 0 else ""


def _group_start(text: Place) -> int:
    return text.source.text.rfind("\n\n", 0, text.start)


def first_comment(text: str) -> str:
    """The comment lines at the start of a text, as a paragraph."""
    lines = re.match(r"(#.*\n)*", text)
    return "\n".join(line.lstrip("# ") for line in lines[0].splitlines()) if lines else ""


def signature(name: str, text: Place) -> str:
    """A function's head; or the whole definition of a number or of another name."""
    (definition,) = parse(*text)
    written = text.source.text[text.start : text.end]
    head = re.match(r"\w+\s*([({].*?[)}])\s*=(?!=)", written, re.DOTALL)
    if head and isinstance(definition.value, syntax.Lambda):
        shown = f"{name} {' '.join(head[1].split())}"
    elif isinstance(definition.value, syntax.Name | syntax.Select | syntax.Literal):
        shown = f"{name} = {written.partition('=')[2].split()[0]}"
    else:
        shown = name
    return textwrap.fill(shown, _WIDTH, subsequent_indent="    ", break_long_words=False)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m brainc.dsl.export.reference FILE")
    Path(sys.argv[1]).write_text(page(), encoding="utf-8", newline="\n")
