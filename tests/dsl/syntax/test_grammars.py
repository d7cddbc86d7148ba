"""The precedence that the grammar states, and lark's cache of it."""

import os

import pytest

from brainc.dsl.config.items import BlockBuilder
from brainc.dsl.diagnostics.source import Source
from brainc.dsl.syntax.grammars import parser_for
from brainc.dsl.syntax.parser import parse
from brainc.dsl.syntax.tree_builder import TreeBuilder


def shape(part):
    """A tree without its places."""
    if hasattr(part, "place"):
        return type(part).__name__, *(shape(field) for field in part if field is not part.place)
    return [*map(shape, part)] if isinstance(part, tuple | list) else part


@pytest.mark.parametrize(
    ("text", "grouped"),
    [
        ("x => a : b >> c || d && e < f + g * -h.i", "x => (a : (b >> (c || (d && (e < (f + (g * (-(h.i)))))))))"),
        ("-a ** b - c >= d && e || f << g : h", "(((((((-a) ** b) - c) >= d) && e) || f) << g) : h"),
        ("a / b % c .* d ** e", "(((a / b) % c) .* d) ** e"),
        ("a - b with c + d", "((a - b) with c) + d"),
        ("x => y => x", "x => (y => x)"),
        ("a * if b then c else d + e : f", "a * (if b then c else ((d + e) : f))"),
        ("a : b : c", "[| a; b; c |]"),
    ],
)
def test_precedence(text, grouped):
    assert shape(parse(Source("t", f"y = {text}"))) == shape(parse(Source("t", f"y = {grouped}")))


@pytest.mark.parametrize(("grammar", "builder"), [("brainscript", TreeBuilder), ("config", BlockBuilder)])
def test_every_rule_has_a_builder_and_every_builder_a_rule(grammar, builder):
    rules = [rule for rule in parser_for(grammar, builder).rules if rule.alias or not rule.options.expand1]
    assert {rule.alias or str(rule.origin.name) for rule in rules} == {name for name in vars(builder) if name[0] != "_"}


def was_cached():
    parser = parser_for.__wrapped__("config", BlockBuilder)
    assert [token.type for token in parser.lex("a = 1;")] == ["WORDS", "EQUALS", "WORDS", "SEPARATOR"]
    return parser.source_path == "<deserialized>"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINC_CACHE_DIR", str(tmp_path))
    return tmp_path / "grammars"


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:999], lambda x: x.replace(b"[;,", b"[:,")])
def test_a_damaged_cache_is_written_again(folder, damage):
    assert [was_cached(), was_cached()] == [False, True]
    (folder / "config.pickle").write_bytes(damage((folder / "config.pickle").read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


def test_a_cache_that_cannot_be_written_is_done_without(folder, capfd):
    folder.write_text("a file, where the folder would be")
    assert [was_cached(), was_cached()] == [False, False]
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX owners")
def test_another_users_cache_is_not_loaded(folder, monkeypatch):
    was_cached()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert not was_cached()
