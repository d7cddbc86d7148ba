"""The manual's pages, taken apart into fenced blocks, inline code, links and headings."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    marks: dict[str, str]  # the words after the language: `file=net.bs`, or `fails` with an empty value
    text: str


@cache
def _tokens(page):
    return _MARKDOWN.parse(page.read_text(encoding="utf-8"))


def _inline(page, kind):
    return [child for token in _tokens(page) for child in token.children or () if child.type == kind]


def _blocks(tokens, first_line):
    for token in tokens:
        if token.type in ("fence", "code_block"):
            language, *words = token.info.split() or [""]
            marks = dict(word.partition("=")[::2] for word in words)
            yield Block(first_line + token.map[0], language, marks, token.content)
        elif token.type == "html_block" and token.content.startswith("<!--\n"):
            yield from _blocks(_MARKDOWN.parse(token.content.removeprefix("<!--")), first_line + token.map[0])


def blocks(page):
    """In order, with those that an HTML comment hides from the reader."""
    return list(_blocks(_tokens(page), 1))


def inline_code(page):
    return [token.content for token in _inline(page, "code_inline")]


def links(page):
    return [token.attrs["href"] for token in _inline(page, "link_open")] + [
        token.attrs["src"] for token in _inline(page, "image")
    ]


def anchors(page):
    """The names that GitHub gives the headings."""
    tokens, names = _tokens(page), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            names.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    return {f"{name}-{names[:k].count(name)}" if name in names[:k] else name for k, name in enumerate(names)}
