"""The GPUs that kernels can be compiled for in their absence, and what each maker's binaries tell of a kernel."""

from __future__ import annotations

import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

# The most shared memory that one program may use, in bytes.
SHARED_MEMORY = {
    "sm_80": 166912,
    "sm_86": 101376,
    "sm_89": 101376,
    "sm_90": 232448,
    "sm_100": 232448,
    "sm_120": 101376,
    "gfx942": 65536,
}


def triton_target(target: str) -> Any:
    from triton.backends.compiler import GPUTarget

    is_amd = target.startswith("gfx")
    return GPUTarget("hip", target, 64) if is_amd else GPUTarget("cuda", int(target.removeprefix("sm_")), 32)


@dataclass(frozen=True)
class GpuBinary(ABC):
    """A compiled kernel."""

    registers: int  # per thread
    spill_bytes: int  # of stack, per thread
    shared_bytes: int
    blocks: dict[str, int | str] = field(default_factory=dict, kw_only=True, compare=False)  # that it was built with

    @property
    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """The assembly and the machine code, by suffix."""

    @property
    @abstractmethod
    def widest_load(self) -> int:
        """In bits."""

    @abstractmethod
    def with_code(self, assembly: str, machine_code: bytes) -> GpuBinary: ...


@dataclass(frozen=True)
class NvidiaBinary(GpuBinary):
    ptx: str
    cubin: bytes

    @property
    def files(self) -> dict[str, bytes]:
        return {"ptx": self.ptx.encode(), "cubin": self.cubin}

    def with_code(self, assembly: str, machine_code: bytes) -> GpuBinary:
        return replace(self, ptx=assembly, cubin=machine_code)

    @property
    def last_loop(self) -> int:
        """The instructions in one turn of it, without those of any subroutine that it calls. 0 if there is no loop."""
        code = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", _dumped(self.cubin, "-sass"))
        places, turn = {int(address, 16): place for place, (address, _) in enumerate(code)}, 0
        for place, (_, instruction) in enumerate(code):
            if instruction == "EXIT":
                break
            if (branch := re.search(r"BRA\b.*0x(\w+)", instruction)) and places[int(branch[1], 16)] < place:
                turn = place - places[int(branch[1], 16)] + 1
        return turn

    @property
    def widest_load(self) -> int:
        loads = re.findall(r"ld\.global[\w.:]*?(?:\.v(\d))?\.[bfsu](\d+)\s", self.ptx)
        copies = re.findall(r"cp\.async\S* \[.*?\], \[.*?\], (\w+)", self.ptx)  # to shared memory, in bytes
        widths = [int(lanes or 1) * int(bits) for lanes, bits in loads] + [8 * int(size, 0) for size in copies]
        return max(widths, default=0)


@dataclass(frozen=True)
class AmdBinary(GpuBinary):
    amdgcn: str
    hsaco: bytes

    @property
    def files(self) -> dict[str, bytes]:
        return {"amdgcn": self.amdgcn.encode(), "hsaco": self.hsaco}

    def with_code(self, assembly: str, machine_code: bytes) -> GpuBinary:
        return replace(self, amdgcn=assembly, hsaco=machine_code)

    @property
    def widest_load(self) -> int:
        loads = re.findall(r"^\s*(?:global|buffer|flat)_load_[us]?(byte|short|dword)(?:x(\d))?", self.amdgcn, re.M)
        return max(({"byte": 8, "short": 16, "dword": 32}[unit] * int(n or 1) for unit, n in loads), default=0)


def _dumped(cubin: bytes, option: str) -> str:
    from triton import knobs

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cubin")).write_bytes(cubin)
        command = [knobs.nvidia.cuobjdump.path, option, str(file)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def binary_of(compiled: Any) -> GpuBinary:
    """From what `triton.compile` gives."""
    asm, shared = compiled.asm, compiled.metadata.shared
    if "hsaco" in asm:
        usage = dict(re.findall(r"^\s+\.(\w+):\s+(\d+)$", asm["amdgcn"], re.M))
        return AmdBinary(
            int(usage["vgpr_count"]), int(usage["private_segment_fixed_size"]), shared, asm["amdgcn"], asm["hsaco"]
        )
    usage = dict(re.findall(r"(\w+):(\d+)", _dumped(asm["cubin"], "-res-usage")))
    return NvidiaBinary(int(usage["REG"]), int(usage["STACK"]), shared, asm["ptx"], asm["cubin"])
