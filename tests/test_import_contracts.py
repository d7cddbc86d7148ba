"""The contracts of import-linter hold, and each of them notices a breach in this layout of folders."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

pytest.importorskip("importlinter")

TOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
CONTRACTS = TOOLS["importlinter"]["contracts"]
BREACHES = {
    "lowering/upward.py": "brainc.training.log",
    "dsl/ops/to_api.py": "brainc._module",
    "formats/to_api.py": "brainc",
    "runtime/first.py": "brainc.runtime.second",
    "runtime/second.py": "brainc.runtime.first",
    "editor/heavy.py": "torch",
    "dsl/heavy.py": "numpy",
    "training/direct.py": "triton",
    "runtime/reading.py": "brainc.dsl.syntax.parser",
    "kernels/nodes.py": "brainc.dsl.network.graph",
}


def lint(folder, planted):
    for package, source in TOOLS["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / source, folder.joinpath(*package.split(".")), ignore=shutil.ignore_patterns("*.pyc"))
    for file, imported in planted.items():
        (folder / "brainc" / file).write_text(f"import {imported}\n")
    shutil.copy(ROOT / "pyproject.toml", folder)
    command = [sys.executable, "-c", "from importlinter.cli import lint_imports_command as run; run()", "--no-cache"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return result.returncode, " ".join(result.stdout.split())


def test_every_folder_is_a_layer():
    folders = set(TOOLS["setuptools"]["package-dir"].values()) - {"api", "grammar"}
    assert set(CONTRACTS[0]["layers"]) == folders


def test_the_contracts_hold(tmp_path):
    status, report = lint(tmp_path, {})
    assert status == 0 and f"{len(CONTRACTS)} kept, 0 broken" in report, report


def test_each_contract_notices_a_breach(tmp_path):
    status, report = lint(tmp_path, BREACHES)
    assert status == 1 and f"0 kept, {len(CONTRACTS)} broken" in report, report
    for module in ("lowering.upward", "dsl.ops.to_api", "formats.to_api"):
        assert re.search(rf"brainc\.{module} -> brainc", report), module
