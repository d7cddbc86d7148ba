"""Builds a plan's kernels with no cache, and finds what each asks of its processor."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from brainc.cli.compile import build_all
from brainc.kernels.cpu import emit as cpu
from brainc.kernels.cpu.llvm.build import assembly
from brainc.kernels.cpu.llvm.module import llvm_text
from brainc.kernels.cpu.machine import Machine, host
from brainc.kernels.triton import emit as triton
from brainc.kernels.triton.targets import SHARED_MEMORY
from brainc.lowering.ir.graph import Graph
from brainc.lowering.schedule.plan import Plan
from brainc.runtime.backends import Backend

# In LLVM IR: the lanes, if there are several, and the element type of a load.
_LOAD = re.compile(
    r"= (?:load volatile|load|call(?= \S+ x \S+ @llvm\.masked\.load)) (?:<(\d+) x )?(half|bfloat|float|double|i\d+)"
)
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
# In the assembly of x86 and of Arm.
_VECTOR_REGISTER = re.compile(r"(?:%[xyz]mm|[\t ][vqdsh])(\d+)\b")
_SPILL = re.compile(r"(-?\d*\(%r[sb]p\)|\[(?:sp|x29)[^\]]*\]).* (\d+)-byte (?:Folded )?Spill")


class Resources(NamedTuple):
    """What one built kernel asks of its processor."""

    load_bits: int  # of the widest load
    registers: int
    spill_bytes: int


class Build(NamedTuple):
    """A plan, with the names and needs of its kernels by their step's number."""

    plan: Plan
    names: dict[int, str]
    needs: dict[int, Resources]
    target: str
    seconds: float


def cold_build(graph: Graph, backend: Backend) -> Build:
    start = time.perf_counter()
    plan = backend.schedule(graph)
    if backend.name == "native":
        target, (names, needs) = host().cpu, _for_this_cpu(plan)
    else:
        target = _gpu_target(backend.device)
        names, needs = _for_a_gpu(plan, target)
    return Build(plan, names, needs, target, time.perf_counter() - start)


def _for_this_cpu(plan: Plan) -> tuple[dict[int, str], dict[int, Resources]]:
    kernels = cpu.emit_plan(plan)
    texts = {i: llvm_text(kernel, host()) for i, kernel in kernels.items()}
    needs = {text: needs_of(text, host()) for text in set(texts.values())}
    return {i: kernel.name for i, kernel in kernels.items()}, {i: needs[text] for i, text in texts.items()}


def needs_of(llvm: str, machine: Machine) -> Resources:
    """Of a CPU kernel. Only vector registers count, and a place on the stack counts once however often it is used."""
    loads = (int(lanes or 1) * (_BITS.get(element) or int(element[1:])) for lanes, element in _LOAD.findall(llvm))
    widest = min(max(loads, default=0), 8 * machine.target.vector_bytes)  # a longer vector takes several loads
    assembled = assembly(llvm, machine)
    places = {place: int(size) for place, size in _SPILL.findall(assembled)}
    return Resources(widest, len(set(_VECTOR_REGISTER.findall(assembled))), sum(places.values()))


def _for_a_gpu(plan: Plan, target: str) -> tuple[dict[int, str], dict[int, Resources]]:
    kernels = triton.emit_plan(plan)
    with _empty_triton_cache():
        binaries = build_all(kernels, target)
    needs = {i: Resources(binary.widest_load, binary.registers, binary.spill_bytes) for i, binary in binaries.items()}
    return {i: kernel.name for i, kernel in kernels.items()}, needs


def _gpu_target(device: torch.device) -> str:
    own = "sm_{}{}".format(*torch.cuda.get_device_capability(device)) if device.type == "cuda" else ""
    return own if own in SHARED_MEMORY else "sm_90"


@contextmanager
def _empty_triton_cache() -> Iterator[None]:
    from triton import knobs

    with TemporaryDirectory() as folder, knobs.cache.scope():
        knobs.cache.dir = folder
        yield
