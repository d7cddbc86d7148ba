"""Everything that the manual shows works as it is shown."""

import ast
import inspect
import re
import shutil
from urllib.parse import unquote, urlsplit

import pytest
import torch
from support import ROOT

import brainc
from brainc.cli.main import main
from brainc.dsl.evaluate.stdlib import instead_of
from brainc.older.ndl.functions import functions

from . import commands
from .pages import PAGES, anchors, blocks, inline_code, links
from .session import Session

DOCS = ROOT / "docs"
GENERATED = DOCS / "library.md"  # its blocks are the library's signatures: see tests/dsl/library/test_reference.py
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.mark.parametrize("page", [page for page in PAGES if page != GENERATED], ids=lambda page: page.stem)
def test_the_blocks_run(page, tmp_path, monkeypatch):
    shown = "".join(block.text for block in blocks(page) if block.language in ("sh", "console"))
    if re.search(r"brainc plot .*\.(svg|png)", shown) and not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    everything = "".join(block.text for block in blocks(page))
    for package, use in {
        "triton": "--backend triton|--target",
        "onnxruntime": r"\.onnx",
        "PIL": "PIL|Image",
        "kaldiio": "kaldiio",
    }.items():
        if re.search(use, everything):
            pytest.importorskip(package)
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("data", "out"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # the pages show what a CPU prints
    session = Session()
    for block in blocks(page):
        try:
            session.take(block)
        except Exception as fault:
            fault.add_note(f"in the block at {page.relative_to(ROOT)}:{block.line}")
            raise


@each_page
def test_inline_commands_calls_and_paths_are_real(page):
    folders = "|".join(re.escape(path.name) for path in ROOT.iterdir() if any(path.glob("*.py")) or path == DOCS)
    for code in inline_code(page):
        try:
            if re.match(rf"([A-Z_]+=\S+ )*({'|'.join(commands.PROGRAMS)}) ", code):
                commands.parse(code)
            elif call := re.match(r"brainc\.(compile|load) ?\(.*\)$", code):
                keywords = {keyword.arg for keyword in ast.parse(call[0]).body[0].value.keywords}
                assert keywords <= inspect.signature(brainc.compile).parameters.keys()
            elif re.fullmatch(rf"({folders}|scripts|\.ci)/[a-z_/.-]*", code) and "results" not in code:
                assert (ROOT / code).exists()
        except Exception as fault:
            fault.add_note(f"in `{code}`")
            raise


@each_page
def test_inline_calls_fit_the_library(page):
    listed = "".join(block.text for block in blocks(GENERATED))
    signatures = dict(re.findall(r"^([\w.]+)(.*(?:\n .*)*)", listed, re.MULTILINE))
    for code in inline_code(page):
        if call := re.fullmatch(r"((?:BS\.|CNTK2\.)[\w.]*\w)|([A-Z][\w.]*) [({]([^(){}]*)[)}]", code):
            name = call[1] or call[2]
            if page.name == "ndl.md":
                assert name.lower() in functions(), code
                continue
            assert any(f"{known}.".startswith(f"{name}.") for known in signatures) or instead_of(name), code
            assert all(f"{keyword}=" in signatures[name] for keyword in re.findall(r"(\w+)=", call[3] or "")), code


@pytest.mark.parametrize("example", ["digits.bs", "sentences.bs"])
def test_the_command_at_the_top_of_an_example_runs(example, monkeypatch):
    monkeypatch.chdir(ROOT)
    (line,) = re.findall(r"^# +(brainc .*)", (ROOT / "examples" / example).read_text(), re.MULTILINE)
    assert commands.run(line)[0] == 0


@each_page
def test_links_lead_somewhere(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_links_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links(ROOT / "README.md"))


def test_the_synopsis_has_every_command_and_option():
    shown = commands.synopses("".join(block.text for block in blocks(DOCS / "cli.md") if block.language == "synopsis"))
    for name, command in main.commands.items():
        assert command in shown, name
        assert [names for names in commands.options_of(command) if not names & shown[command]] == [], name


def test_every_option_that_is_named_exists():
    known = set().union(*(names for command in main.commands.values() for names in commands.options_of(command)))
    # These two also name the options of other programs.
    pages = [page for page in PAGES if page.stem not in ("performance", "moving-from-cntk")]
    named = {found[0] for page in pages for code in inline_code(page) if (found := re.match(r"--[\w-]+", code))}
    assert named <= known | {"--help", "--version"}


def test_the_python_page_has_every_name_and_keyword():
    words = set(re.findall(r"\w+", " ".join(inline_code(DOCS / "python.md"))))
    assert {*brainc.__all__, *inspect.signature(brainc.compile).parameters} <= words


def test_every_exception_is_needed():
    starts = [
        line.removeprefix("$ ")
        for page in PAGES
        for block in blocks(page)
        for line in (block.text, *block.text.splitlines())
    ]
    assert [start for start in commands.EXCEPTIONS if not any(text.startswith(start) for text in starts)] == []
