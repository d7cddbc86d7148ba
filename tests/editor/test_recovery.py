"""The lenient parser, and the questions that rest on it, without a server."""

import random
from pathlib import Path

from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax.parser import parse
from brainc.editor.completion import complete
from brainc.editor.hover import hover
from brainc.editor.lexing import lex
from brainc.editor.names import definition
from brainc.editor.open_files import LIBRARY, Cursor, OpenFiles
from brainc.editor.recovery import parse_leniently

EXAMPLES = Path(__file__).parents[2] / "examples"
PIECES = [
    *"()[]{}=;,:.+-'\"$@\n",
    "[|",
    "|]",
    "..",
    "=>",
    "if",
    "then",
    "else",
    "new",
    "array",
    "include",
    "x",
    "f",
    "1",
]


def leniently(source):
    whole = Place(source, 0, len(source.text))
    return parse_leniently(lex(whole), whole)


def test_a_correct_text_gives_the_real_parsers_tree():
    files = [*Path(LIBRARY).glob("*.bs"), *EXAMPLES.glob("*.bs")]
    assert len(files) > 20
    for file in files:
        source = Source(str(file), file.read_text())
        assert leniently(source) == parse(source), file


def test_a_definition_after_any_rubbish_is_found():
    chance = random.Random(0)
    pieces = [piece for piece in PIECES if piece not in "'\"$"]
    for _ in range(1500):
        rubbish = " ".join(chance.choices([x for x in pieces if x != "\n"], k=chance.randrange(12)))
        assert "last" in [member.name for member in leniently(Source("", f"a = {rubbish}\nlast = 1"))], rubbish


def test_every_question_about_a_damaged_example_is_answered(tmp_path):
    chance, answers = random.Random(0), 0
    for name in ("pool.bs", "tagger.cntk") * 20:
        text, file = (EXAMPLES / name).read_text(), str(tmp_path / name)
        for _ in range(3):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(PIECES) + text[at + chance.randrange(8) :]
        before = text[: chance.randrange(len(text))].split("\n")
        for question in (hover, definition, complete):
            answers += bool(
                question(OpenFiles(file, {file: text}, str(tmp_path)), Cursor(len(before) - 1, len(before[-1])))
            )
    assert answers > 15
