"""lark's parsers for the files of `grammar/`, and the tokens that they are fed.

Analysing a grammar takes longer than all the rest of `brainc check`, so lark keeps the result in the user's cache.
"""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import cast

import lark
from lark import Lark
from platformdirs import user_cache_path

from brainc.dsl.diagnostics.source import Place

_FOLDER = Path(__file__).parents[2] / "grammar"

# Types of tokens
END = "$END"
CLOSER_OF = {"LPAR": "RPAR", "LSQB": "RSQB", "LBRACE": "RBRACE", "LARRAY": "RARRAY"}
OPENER_OF = {closer: opener for opener, closer in CLOSER_OF.items()}


class Token(lark.Token):
    """A token that knows its place, and so its file."""

    __slots__ = ("place",)
    place: Place

    @classmethod
    def at(cls, place: Place, type: str, value: str) -> Token:
        token = cast(Token, cls(type, value))
        token.place = place
        return token

    @classmethod
    def within(cls, text: Place, found: lark.Token) -> Token:
        """Of one that lark has found in `text.text`."""
        start = text.start + cast(int, found.start_pos)
        return cls.at(Place(text.source, start, start + len(found)), found.type, found.value)


def grammar_text(name: str) -> str:
    return (_FOLDER / f"{name}.lark").read_text(encoding="utf-8")


@cache
def parser_for(name: str, builder: type | None = None) -> Lark:
    """`builder` has a method for each rule, which is given the rule's children as soon as the rule is matched."""
    text = grammar_text(name)
    make = partial(
        Lark,
        text,
        parser="lalr",
        lexer="basic",
        transformer=builder() if builder else None,
        keep_all_tokens=True,
        maybe_placeholders=False,
        import_paths=[str(_FOLDER)] if "%import" in text else [],  # a path keeps two installations from sharing a cache
    )
    try:
        analysis = _cache_file(name)
    except (OSError, RuntimeError):  # the folder cannot be written, or the user has no home
        return make()
    parser = make(cache=str(analysis))
    with suppress(OSError):
        if not _is_intact(analysis):
            analysis.with_suffix(".crc").write_bytes(_checksum(analysis))
    return parser


def _cache_file(name: str) -> Path:
    """lark notices a file that is stale or cut short, but would believe one in which a byte has changed."""
    folder = Path(os.environ.get("BRAINC_CACHE_DIR") or user_cache_path("brainc")) / "grammars"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} is another user's, and loading a pickle can run code")
    analysis = folder.resolve() / f"{name}.pickle"
    if not _is_intact(analysis):
        analysis.unlink(missing_ok=True)
    return analysis


def _is_intact(analysis: Path) -> bool:
    try:
        return analysis.with_suffix(".crc").read_bytes() == _checksum(analysis)
    except FileNotFoundError:
        return False


def _checksum(analysis: Path) -> bytes:
    return zlib.crc32(analysis.read_bytes()).to_bytes(4)
