"""The tests of the manual notice what is wrong with a page."""

import click
import pytest

from . import commands
from .matching import matches
from .pages import anchors, blocks
from .session import Session


@pytest.mark.parametrize(
    ("shown", "real", "same"),
    [
        ("y 0.8437947", "y   0.8437948\n\n", True),
        ("y 0.84", "y 0.85", False),
        ("y 1", "y 0.9999999", True),
        ("y 0.123", "y 0.124", True),
        ("y 0.123", "y 0.125", False),
        ("y 0.5", "y -0.5", False),
        ("y 1.02... z", "y 1.02095 z", True),
        ("y 1.02... z", "y 1.04 z", False),
        ("1000000 nodes", "1000001 nodes", False),
        ("k0_y", "k1_y", False),
        ("took ... s; 3 left", "took 1.5 s; 3 left", True),
        ("... 3 left", "and 13 left", False),
        ("a\n...\nc", "a\nc", True),
        ("a\n...\nc", "a\nc\nb\nc", True),
        ("a\n...\nc", "a\nc\nb", False),
        ("a", "a\nb", False),
        ("", "a", False),
    ],
)
def test_matching(shown, real, same):
    assert matches(shown, real) == same


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```\nbrainc --help\n```", "no test runs a block"),
        ("    indented", "no test runs a block"),
        ("```sh fils=a\nbrainc --help\n```", "the marks are"),
        ("```sh\nmake\n```", "no test runs `make`"),
        ("```sh\nbrainc --help | less\n```", "no pipe"),
        ("<!--\n```sh\nbrainc check missing.bs\n```\n-->", "status 1"),
        ("```console\n$ brainc --version\nbrainc 0\n```", "the page shows"),
        ("```console\n$ brainc --version\nerror: ...\n```", "status 0"),
        ("```brainscript\ny = Tanh (x)\n```", "unknown name"),
        ("```brainscript fails\nx = Input {1}\n```", "status 0"),
        ("```pycon\n>>> 1 + 1\n3\n```", "the page shows"),
        ("```synopsis\nbrainc check NET [--yaml]\n```", "has no"),
        ("```text shows=LICENSE excerpt\nAll rights reserved\n```", "the page shows"),
    ],
)
def test_a_wrong_block_fails(text, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.md").write_text(text)
    (block,) = blocks(tmp_path / "page.md")
    with pytest.raises(AssertionError, match=complaint):
        Session().take(block)


@pytest.mark.parametrize("line", ["brainc chek", "brainc run NET --inputs x", "brainc run NET --backend cuda"])
def test_a_wrong_command_is_not_accepted(line):
    with pytest.raises(click.UsageError):
        commands.parse(line)


def test_anchors(tmp_path):
    (tmp_path / "page.md").write_text("# brainc's `SGD` block\n## Limits\n## Limits\n")
    assert anchors(tmp_path / "page.md") == {"braincs-sgd-block", "limits", "limits-1"}
