"""Workers that `mpiexec` starts."""

import os
import shutil
import site
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from brainc import Error
from brainc.training.launchers import Launch

from .jobs import TAGGER, assert_same, numbers, tagged, trained, values, write_config

SGD = "maxEpochs = 2; minibatchSize = 9; learningRatesPerSample = 0.05"
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{name}": x for name, x in dict(RANK="5", SIZE="8", LOCAL_RANK="1", LOCAL_SIZE="4").items()
}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, Launch(0, 1, 0, 1)),
        (OPEN_MPI, Launch(5, 8, 1, 4)),
        ({"PMI_RANK": "2", "PMI_SIZE": "3", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}, Launch(2, 3, 0, 1)),
        (OPEN_MPI | {"RANK": "3", "WORLD_SIZE": "16", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}, Launch(3, 16, 1, 2)),
    ],
)
def test_each_launchers_variables_are_read(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert Launch.from_environment() == expected


def test_workers_on_several_machines_need_an_address(monkeypatch):
    monkeypatch.setattr(os, "environ", OPEN_MPI | {"PMIX_SERVER_TMPDIR": "folder", "PMIX_NAMESPACE": "job"})
    with pytest.raises(Error, match="-x MASTER_ADDR"):
        Launch.from_environment().meeting_place()
    os.environ["OMPI_COMM_WORLD_RANK"] = "8"
    with pytest.raises(Error, match="no worker with OMPI_COMM_WORLD_RANK=8"):
        Launch.from_environment()


def ordinary_user(folder):
    """The start of a Python's command that imports brainc, and the options to run it. Open MPI refuses root."""
    if os.geteuid():
        return [sys.executable, "-m", "brainc"], {}
    import pwd

    shutil.chown(folder, "nobody")
    options = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid, "extra_groups": [], "cwd": folder}
    finding = f"import site; [site.addsitedir(each) for each in {site.getsitepackages()}]; "
    # Root's own Python may lie in root's home. The system's can use the same packages, if it has the same version.
    for python in sys.executable, f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}":
        try:
            subprocess.run(
                [python, "-B", "-c", finding + "import brainc.cli"], check=True, capture_output=True, **options
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        return [python, "-B", "-c", finding + "import brainc.__main__"], options
    pytest.skip("Open MPI does not run as root, and no other user can read this installation")


@pytest.mark.skipif(not shutil.which("orterun") and not shutil.which("prterun"), reason="needs Open MPI")
def test_the_ranks_of_mpiexec_share_the_work(tmp_path):
    expected, expected_log = trained(tmp_path, TAGGER, tagged(), SGD, backend="torch")
    with TemporaryDirectory() as name:
        folder = Path(name)
        config = write_config(folder, TAGGER, tagged(), SGD)
        brainc, options = ordinary_user(folder)
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        variables = {"HOME": name, "TMPDIR": name, "BRAINC_CACHE_DIR": name, "GLOO_SOCKET_IFNAME": loopback}
        command = ["mpiexec", "-n", "2", "--host", "localhost:2", *brainc, f"configFile={config}", "parallelTrain=true"]
        done = subprocess.run(
            [*command, "deviceId=-1", "--backend", "torch"],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=500,
            **options,
        )
        assert done.returncode == 0 and "2 workers" in done.stderr, done.stderr
        assert numbers(done.stderr, "ce") == numbers(expected_log, "ce")
        assert_same(values(folder / "out/model"), expected)
