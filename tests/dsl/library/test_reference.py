"""The reference page, and the promise that no definition goes untried."""

import re
import runpy
import sys

from support import ROOT

from brainc.dsl.evaluate import stdlib
from brainc.dsl.export import reference

PUBLIC = [name for name in stdlib.definitions() if not name.rpartition(".")[2].startswith("_")]


def test_the_page_is_current():
    written = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    assert written == reference.page(), "run `python -m brainc.dsl.export.reference docs/library.md`"


def test_the_module_writes_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["reference", str(tmp_path / "page.md")])
    runpy.run_path(reference.__file__, run_name="__main__")
    assert (tmp_path / "page.md").read_text(encoding="utf-8") == reference.page()


def test_the_page_has_each_signature_and_a_text_for_it():
    page = reference.page()
    blocks = re.findall(r"^```\n(.*?)\n```\n(?:\n([^`#\n]|`[^`]))?", page, re.MULTILINE | re.DOTALL)
    assert sorted(re.findall(r"^[\w.]+", "\n".join(block for block, _ in blocks), re.MULTILINE)) == sorted(PUBLIC)
    assert [block for block, text in blocks if not text] == []
    assert "\nDelayLayer {T=1, defaultHiddenActivation=0}\n```\n\nx as it was T steps earlier" in page


def test_every_public_definition_is_used_by_some_test():
    files = [path for path in (ROOT / "tests").rglob("*") if path.suffix in (".py", ".bs")]
    used = set(re.findall(r"[\w.]*\w", " ".join(path.read_text(encoding="utf-8") for path in files)))
    assert [name for name in PUBLIC if name not in used] == []
