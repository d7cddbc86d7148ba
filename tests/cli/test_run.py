"""`brainc run`: files in, and files or text out."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import cli, run_files

NET = "x = Input {2}\ny = 2 * x\ns = ReduceSum (y, axis='sequence')\nall = ReduceSum (y, axis='all')\noutputNodes = (y)"
CTF = "7 |x 1 2\n7 |x 3 4\n3 |x 5 6\n"
X = np.array([[1, 2], [3, 4], [5, 6]])


def run(args, code=0):
    return cli("run", "net.bs", *args.split(), code=code)


def load(path="out.npz"):
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.parametrize(
    "args",
    [
        "--input data.ctf",
        "--input data.npz",
        "--input renamed.ctf --alias x=features",
        "--input x=x.npy --input x.lengths=lengths.csv",
        "--input x.csv --input x.lengths=lengths.csv",
    ],
)
def test_every_input_format_gives_the_same(files, backend, args):
    files(net_bs=NET, data_ctf=CTF, renamed_ctf=CTF.replace("x", "features"), lengths_csv="2\n1\n")
    files(x_csv="a,b\n1,2\n3,4\n5,6\n")
    np.save("x.npy", X)
    np.savez("data.npz", **{"x": X, "x.lengths": [2, 1]})
    result = run(f"{args} --node y --node s --node all --backend {backend} -o out.npz")
    assert load() == {"y": (2 * X).tolist(), "y.lengths": [2, 1], "s": [[8, 12], [10, 12]], "all": [42]}
    assert result.stderr.startswith(f"back end: {backend}") and not result.stdout


@pytest.mark.parametrize(
    ("name", "read", "want"),
    [
        ("out.npy", lambda path: np.load(path).tolist(), (2 * X).tolist()),
        ("out.safetensors", lambda path: safetensors.numpy.load_file(path)["y.lengths"].tolist(), [2, 1]),
        ("out.csv", Path.read_text, "2.0,4.0\n6.0,8.0\n10.0,12.0\n"),
        ("out.ctf", Path.read_text, "7 |y 2.0 4.0\n7 |y 6.0 8.0\n3 |y 10.0 12.0\n"),
    ],
)
def test_every_output_format(files, name, read, want):
    files(net_bs=NET, data_ctf=CTF)
    run(f"--input data.ctf --minibatch-size 1 -o {name}")
    assert read(Path(name)) == want


@pytest.mark.parametrize("args", ["--input data.ctf", "--input x=x.csv", "--input other.ctf --alias x=z"])
def test_an_input_with_two_names_is_found_by_either(files, args):
    files(net_bs="x = Input {2}\ny = x\noutputNodes = (y)", data_ctf="|x 1 2", other_ctf="|z 1 2", x_csv="1,2")
    run(f"{args} -o out.npz")
    assert load() == {"y": [[1, 2]]}


def test_auto_says_what_it_chose(files):
    files(net_bs=NET, data_ctf=CTF)
    assert f"back end: {'triton' if torch.cuda.is_available() else 'native'} on " in run("--input data.ctf").stderr


def test_results_are_printed_in_the_order_asked_for_with_the_files_ids(files):
    files(net_bs=NET + "\nsmall = ReduceSum (x) < 4\nsome = BS.Sequences.Gather (small, x)", data_ctf=CTF)
    assert run("--input data.ctf --node all --node y --node some --minibatch-size 1").stdout.splitlines() == [
        "all: [1]",
        "        42",
        "y: [2] per sample, 2 sequences",
        "     7  2 4",
        "        6 8",
        "     3  10 12",
        "some: [2] per sample of Where(small), 2 sequences",
        "     7  1 2",
        "     3  (empty)",
    ]


def test_large_results_are_cut_short_and_say_so(files):
    files(net_bs="x = Input {100}\noutputNodes = (x)")
    np.save("x.npy", np.ones((1000, 100)))
    result = run("--input x.npy --minibatch-size 7")
    lines = result.stdout.splitlines()
    assert len(lines) == 32 and lines[30].startswith("    29  1 1") and lines[30].endswith("... (100 values)")
    assert lines[31].strip() == "... 970 more lines" and "--output" in result.stderr


@pytest.mark.parametrize(
    "save", [lambda x: np.savez("w.npz", **x), lambda x: safetensors.numpy.save_file(x, "w.safetensors")]
)
def test_parameters_come_from_a_file_and_random_ones_are_named(files, backend, save):
    files(net_bs="x = Input {2}\nW = ParameterTensor {(1:2)}\ny = W * x\noutputNodes = (y)", data_ctf=CTF)
    assert "random initial values are used for W" in run("--input data.ctf").stderr
    save({"W": np.array([[10.0], [1.0]])})
    result = run(f"--input data.ctf --params {next(Path().glob('w.*'))} --grad y --backend {backend} -o out.npz")
    assert "random" not in result.stderr
    assert load() == {
        "y": [[12], [34], [56]],
        "y.lengths": [2, 1],
        "grad.x": [[10, 1]] * 3,
        "grad.x.lengths": [2, 1],
        "grad.W": [[9], [12]],
    }


def test_gradients_are_zero_where_none_flows(tmp_path, backend):
    text = "x = Input {1}; idle = Input {1}; w = SparseInput {3}; p = ParameterTensor {2}; y = x .* x"
    flags = "--grad", "y", "--backend", backend
    got = run_files(tmp_path, text, {"x": [[3]], "idle": [[1]]}, *flags)
    assert {name: x.tolist() for name, x in got.items()} == {"grad.x": [[6]], "grad.idle": [[0]], "grad.p": [0, 0]}
    assert run_files(tmp_path, text, {"x": [[3]]}, *flags).keys() == {"grad.x", "grad.p"}


def test_a_network_without_inputs_needs_no_data(files, backend):
    files(net_bs="p = ConstantFromString ('1 2')\ny = ReduceSum (p)\noutputNodes = (y)")
    assert run(f"--backend {backend}").stdout == "y: [1]\n        3\n"


def test_no_samples_is_valid(tmp_path, backend):
    flags = "--node", "y", "--node", "s", "--node", "all", "--grad", "all", "--backend", backend
    got = run_files(tmp_path, NET, {"x": np.zeros((0, 2))}, *flags)
    assert got["y"].shape == got["s"].shape == got["grad.x"].shape == (0, 2) and got["all"].tolist() == [0]


def test_sparse_results_stay_sparse(files, backend):
    files(
        net_bs="w = SparseInput {1000}\nc = Input {1}\ny = BS.Sequences.Gather (c, w)\noutputNodes = (y)",
        data_ctf="0 |w 5:1 999:0.5 |c 1\n0 |w 6:1 |c 0\n1 |w |c 1\n1 |w 7:2 |c 1\n",
    )
    args = f"--input data.ctf --backend {backend} --minibatch-size 2"
    run(f"{args} -o out.npz")
    assert load() == {"y.indptr": [0, 2, 2, 3], "y.indices": [5, 999, 7], "y.values": [1, 0.5, 2], "y.lengths": [1, 2]}
    assert run(args).stdout.splitlines()[1:] == ["     0  5:1 999:0.5", "     1  (zeros)", "        7:2"]


@pytest.mark.parametrize(("precision", "bits"), [("half", 11), ("bfloat16", 8), ("float", 24), ("double", 53)])
def test_precisions_round_their_values_and_add_in_float(tmp_path, backend, precision, bits):
    text = "x = Input {1}; y = Pass (x); total = ReduceSum (x, axis='batch'); outputNodes = (y : total)"
    x = np.array([[1 + 2.0 ** (1 - bits)], [1 + 2.0 ** (-1 - bits)]])
    flags = "--precision", precision, "--backend", backend
    y = run_files(tmp_path, text, {"x": x}, *flags)["y"]
    assert y.tolist() == [[x[0, 0]], [1]] and y.dtype == (np.float64 if precision == "double" else np.float32)
    assert run_files(tmp_path, text, {"x": np.ones((4096, 1))}, *flags)["total"] == 4096


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "no data was given for `x`"),
        ("--input dat.ctf", "did you mean `data.ctf`?"),
        ("--input other.ctf", "--alias x=STREAM"),
        ("--input data.ctf --alias xx=x", "no input of the network"),
        ("--input data.ctf --node z", "`z`"),
        ("--input data.ctf --params none.npz", "none.npz"),
        ("--input data.ctf --input data.ctf", "given twice"),
        ("--input late.ctf --minibatch-size 50000", "late.ctf:200001:6"),
        ("--input other.ctf --alias x=z --precision half", "`x` holds 70000"),
        ("--input data.ctf -o ./data.ctf", "would replace data.ctf"),
        ("--input data.ctf --params out.npz", "would replace out.npz"),
        ("--input data.ctf -o out.xlsx", "cannot tell the format"),
        ("--input data.ctf -o missing/out.npz", "create its folder"),
        ("--input late.ctf -o out.csv --node y --node all", "can hold one value"),
        ("--input late.ctf -o out.ctf --node all", "has no dynamic axis"),
    ],
)
def test_a_fault_exits_with_1_and_leaves_files_as_they_were(files, args, message):
    files(net_bs=NET, data_ctf=CTF, other_ctf="|z 1 7e4", late_ctf="|x 1 2\n" * 200_000 + "|x 1 oops\n", out_npz="old")
    before = sorted(os.listdir())
    result = run(f"-o out.npz {args}", code=1)
    assert message in result.stderr and not result.stdout
    assert sorted(os.listdir()) == before and Path("out.npz").read_text() == "old"


def test_a_bad_index_in_a_later_minibatch_leaves_no_output(files, backend):
    files(net_bs="i = Input {1}\ny = GatherPacked (i, ParameterTensor {(2:3)})\noutputNodes = (y)", i_csv="0\n2\n3\n")
    result = run(f"--input i.csv --minibatch-size 1 --backend {backend} -o out.npz", code=1)
    assert "net.bs:2" in result.stderr and not Path("out.npz").exists()


def test_a_terminal_gets_a_progress_bar_and_lines_that_fit(files):
    pty = pytest.importorskip("pty")
    files(net_bs="x = Input {30}\noutputNodes = (x)")
    np.save("x.npy", np.full((20, 30), 1 / 3))
    assert "running" not in run("--input x.npy --minibatch-size 5").stderr
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "brainc", "run", "net.bs", "--input", "x.npy", "--minibatch-size", "5"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "60"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert re.search(r"running.*100%", text)
    assert "    19  0.3333333 0.3333333 0.3333333 ... (30 values)" in text.splitlines()


def test_results_are_rounded_to_the_nearest_bfloat16(tmp_path, backend):
    flags = "--node", "y", "--precision", "bfloat16", "--backend", backend
    assert run_files(tmp_path, "x = Input {1}; y = x + 5 / 1024", {"x": [[1]]}, *flags)["y"] == 1 + 1 / 128


def test_native_runs_on_the_cpu_beside_a_gpu(files, monkeypatch):
    files(net_bs=NET, data_ctf=CTF)
    monkeypatch.setattr("brainc.cli.run.command.default_device", lambda: torch.device("cuda", 0))
    assert "back end: native on the CPU" in run("--input data.ctf --backend native").stderr
