"""The text of generated kernels.

Each NAME.bs in `snapshots/` has its kernels in NAME.txt. After a change to the emitter, refresh them with
`BRAINC_UPDATE_SNAPSHOTS=1 pytest tests/kernels/triton/test_snapshots.py` and read the diff.
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import FUSION, cli

from brainc.kernels.triton.kernel import HEADER

CASES = sorted(Path(__file__).with_name("snapshots").glob("*.bs"))
COMPILE_ALL = """
import sys
from brainc.cli.main import main
for number, net in enumerate(sys.argv[2:]):
    main(["compile", net, "--grad", "y", "-o", f"{sys.argv[1]}/{number}"], standalone_mode=False)
"""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_snapshot(case, tmp_path):
    cli("compile", case, "-o", tmp_path)
    source = (tmp_path / "kernels.py").read_text().removeprefix(HEADER).lstrip()
    if os.environ.get("BRAINC_UPDATE_SNAPSHOTS") == "1":
        case.with_suffix(".txt").write_text(source)
    assert source == case.with_suffix(".txt").read_text(), "if this is meant, set BRAINC_UPDATE_SNAPSHOTS=1"


def test_source_and_plan_do_not_depend_on_hashes_or_on_what_was_compiled_before(tmp_path):
    nets = [*CASES, *FUSION]
    for seed, order in (("1", nets), ("2", nets[::-1])):
        command = [sys.executable, "-c", COMPILE_ALL, tmp_path / seed, *order]
        done = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    for number, net in enumerate(nets):
        for name in ("kernels.py", "plan.json"):
            first, second = tmp_path / "1" / str(number), tmp_path / "2" / str(len(nets) - 1 - number)
            assert (first / name).read_text() == (second / name).read_text(), net.name


def code_of(folder):
    """Everything in kernels.py but its comments, docstrings and names."""
    tree = ast.parse((folder / "kernels.py").read_text(encoding="utf-8"))
    return [type(node).__name__ for node in ast.walk(tree)]


@pytest.mark.parametrize(
    ("file", "name", "remark"),
    [
        ("net.bs", "tl", ""),
        ("net.bs", "lambda", ""),
        ("net.bs", "row", ""),
        ("net.bs", "ROWS", ""),
        ("net.bs", "sine", ""),
        ("net.bs", "interpreter_semantic", ""),
        ("net.bs", "größe", ""),
        ("net.bs", "_" * 300, ""),
        ("net.bs", "h", '""" ; raise SystemExit \\'),
        ("net.bs", "h", "\x0c raise SystemExit \x0b \x85 \u2028 \x1b[2J"),
        ("net.bs", "h", "@triton.jit def other(): {0} %s"),
        ('a"""\nraise SystemExit\n.bs', "h", ""),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_the_users_text_stays_text(tmp_path, backend, file, name, remark):
    template = "x = Input {{1}}\n{0} = Sin (x /* {1} */)\nz = {0} .* {0}\noutputNodes = ({0} : z)".format
    (tmp_path / "plain.bs").write_text(template("h", ""))
    (tmp_path / file).write_text(template(name, remark), encoding="utf-8")
    (tmp_path / "x.csv").write_text("0.5")
    cli("compile", tmp_path / "plain.bs", "-o", tmp_path / "plain")
    cli("compile", tmp_path / file, "-o", tmp_path / "odd")
    assert code_of(tmp_path / "odd") == code_of(tmp_path / "plain")
    assert (tmp_path / "odd" / "kernels.py").read_text(encoding="utf-8").replace("\n", "").isprintable()
    cli("run", tmp_path / file, "--input", tmp_path / "x.csv", "--backend", backend, "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as results:
        assert results[name].item() == pytest.approx(np.sin(0.5))
