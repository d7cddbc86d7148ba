"""What `torchrun` or `mpiexec` tells the processes that it starts, through their environment."""

from __future__ import annotations

import os
from dataclasses import dataclass

from brainc.dsl.diagnostics.errors import error

# The variables for a worker's rank and the workers' number: in all, and on its machine. Either of the others may start
# torchrun, so that comes first.
_TORCHRUN = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
_OPEN_MPI = "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
_MPICH = "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"


@dataclass(frozen=True)
class Launch:
    """A process among those that were started together."""

    rank: int
    count: int
    local_rank: int  # on its machine
    local_count: int

    @classmethod
    def from_environment(cls) -> Launch:
        names = next((each for each in (_TORCHRUN, _OPEN_MPI, _MPICH) if each[1] in os.environ), _TORCHRUN)
        rank, count = os.environ.get(names[0], "0"), os.environ.get(names[1], "1")
        texts = rank, count, os.environ.get(names[2], rank), os.environ.get(names[3], "1")
        if not (all(text.isdecimal() for text in texts) and int(rank) < int(count)):
            given = " and ".join(f"{name}={os.environ[name]}" for name in names if name in os.environ)
            raise error(f"there is no worker with {given}", help="start workers with `torchrun` or `mpiexec`")
        return cls(*map(int, texts))

    def meeting_place(self) -> str:
        """As torch.distributed names it. On one machine, Open MPI gives each job a private folder."""
        if "MASTER_ADDR" in os.environ:
            return "env://"
        folder, job = os.environ.get("PMIX_SERVER_TMPDIR"), os.environ.get("PMIX_NAMESPACE")
        if folder and job and self.local_count == self.count:
            return f"file://{folder}/brainc-{job}"
        help = (
            "set MASTER_ADDR to the first worker's machine and MASTER_PORT to a free port there, "
            "as in `mpiexec -x MASTER_ADDR=node1 -x MASTER_PORT=29500`"
        )
        raise error(f"the {self.count} workers do not know where to meet", help=help)
