"""The generated tables say what the grammar says."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lark import UnexpectedInput

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Source
from brainc.dsl.syntax.parser import parse
from brainc.dsl.syntax.tree_builder import TreeBuilder
from brainc.grammar import generate, tables

LARK = generate.load()
PIECES = "a f( g{ r. x[ [| |] ( ) [ ] { } ) 1 2. .5 .. 's' + - * .* ! : ; , k= if then else new array true /**/ #\n"


def test_the_tables_are_those_of_the_grammar():
    written = (generate.FOLDER / "tables.py").read_text(encoding="utf-8")
    assert written == generate.tables(), "run `python -m brainc.grammar.generate`"


def test_every_rule_has_a_builder_and_every_builder_a_rule():
    used = {reduction[2] for _, reduction in tables.STATES if reduction} - {""}
    assert used == {name for name in vars(TreeBuilder) if name[0] != "_"}


def agree(text):
    try:
        LARK.parse(text)
        valid = True
    except UnexpectedInput:
        valid = False
    try:
        parse(Source("t", text))
    except Error as fault:
        return not valid or not fault.diagnostics[0].message.startswith("expected")
    return valid


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("{}", ""),
        ("a=1 b(x)=x c[i:0..1](x)=[||]", "a b c"),
        ("a=if b then c else d:e f=new T{}.x(1)[2]", "a f"),
    ],
)
def test_lark_and_the_tables_accept_these(text, names):
    LARK.parse(text)
    assert [member.name for member in parse(Source("t", text))] == names.split()


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES.split(" ")), max_size=7), st.sampled_from(["", " "]))
def test_lark_and_the_tables_agree_on_what_is_valid(pieces, gap):
    assert agree("y = " + gap.join(pieces))
