"""Workers as real processes, which talk on the loopback address."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

forked = pytest.mark.skipif(sys.platform != "linux", reason="the workers are forked")

WORKERS = """
import json, multiprocessing, os, sys
from pathlib import Path
from brainc.training import summing
from brainc.training.execute import execute

def run(config, *arguments, backend="native"):
    execute(Path(config), arguments, backend)

def work(rank):
    sys.stderr = open(f"{sys.argv[1]}/log {rank}", "w")
    for port, *job in json.loads(sys.argv[2]):
        os.environ.update(RANK=str(rank), MASTER_PORT=str(port))
        run(*job)

summing.BUCKET_BYTES = 100
exec(sys.argv[3])
context = multiprocessing.get_context("fork")  # torch is imported once
started = [context.Process(target=work, args=(rank,), daemon=True) for rank in range(int(os.environ["WORLD_SIZE"]))]
for process in started:
    process.start()
for process in started:
    process.join(200)
sys.exit(any(process.exitcode != 0 for process in started))
"""


def loopback_store():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def start_workers(folder, count, jobs, setup="", *, gpus=False):
    """As torchrun does, with a store to meet at and the same variables. Gives each worker's log.

    A job is a config and its arguments, unless the code in `setup` defines another `run`.
    """
    stores = [loopback_store() for _ in jobs]
    plan = json.dumps([[store.port, *map(str, job)] for store, job in zip(stores, jobs, strict=True)])
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    variables = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    variables |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    variables |= {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
    status = subprocess.run([sys.executable, "-c", WORKERS, folder, plan, setup], env=os.environ | variables).returncode
    logs = [(folder / f"log {rank}").read_text() for rank in range(count)]
    assert status == 0, logs
    return logs
