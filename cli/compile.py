"""`brainc compile`: a plan and its kernels as files. Needs neither a GPU nor torch."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from brainc.cli.listing import table
from brainc.driver.selection import Graphs, Selection
from brainc.dsl.evaluate.building import without_collection
from brainc.dsl.network.findings import Findings
from brainc.dsl.network.graph import Network, Node
from brainc.formats.atomic import write_atomically
from brainc.kernels.cpu import emit as cpu
from brainc.kernels.cpu.llvm.build import assembly
from brainc.kernels.cpu.llvm.module import llvm_text
from brainc.kernels.cpu.machine import host
from brainc.kernels.ir.passes import cleaned
from brainc.kernels.ir.text import function_text
from brainc.kernels.triton.build import compile_for, function_of, require_triton, under_own_name
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.kernel import Kernel, module_source
from brainc.kernels.triton.shapes import gpu_shape
from brainc.kernels.triton.targets import GpuBinary
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import Graph
from brainc.lowering.schedule.costs import show_peak
from brainc.lowering.schedule.explanation import Explanation
from brainc.lowering.schedule.plan import Plan, Step, schedule
from brainc.lowering.schedule.target import GPU, Target
from brainc.lowering.schedule.traffic import traffic


class Compilation(NamedTuple):
    """One network to compile, and the folder for it."""

    network: Network
    nodes: Sequence[str]
    grad: str | None
    folder: Path


def jobs(
    findings: Findings, nodes: Sequence[str], grad: str | None, folder: Path, note: Callable[[str], None]
) -> Iterator[Compilation]:
    """The first network in `folder`, and each different one below it, with those of the chosen nodes that it has."""
    done: set[tuple[Node, tuple[str, ...]]] = set()
    for name, _, network, _ in findings.entries:
        if network is None:
            continue
        job = Compilation(network, nodes, grad, folder)
        if done:
            known = network.by_name.keys() | network.aliases.keys()
            own_folder = folder / re.sub(r"[^\w-]", "_", name)
            job = Compilation(
                network, [node for node in nodes if node in known], grad if grad in known else None, own_folder
            )
        outputs = tuple(job.nodes or (node.name for node in network.groups["output"]))
        if done and not outputs and not job.grad:
            note(f"`{name}` is passed over: its network names no outputs")
        elif (network.nodes[0], outputs) not in done:
            done.add((network.nodes[0], outputs))
            yield job


class _TargetFiles(NamedTuple):
    """The files for a target, and for each kernel, by its step's number, what `plan.json` says of it."""

    files: dict[str, bytes]
    kernels: dict[int, dict[str, Any]]


def _graph_of(graphs: Graphs, machine: Target) -> Graph:
    of = graphs.differentiated
    gradients = gradients_of_sum(of, graphs.wanted, machine.vector_bytes) if of else {}
    return {**graphs.outputs, **gradients}


def plan_of(graphs: Graphs) -> Plan:
    return schedule(_graph_of(graphs, GPU))


def build_all(kernels: Mapping[int, Kernel], target: str) -> dict[int, GpuBinary]:
    require_triton()
    for kernel in kernels.values():
        function_of(kernel)  # imports Triton, which threads must not race to do
    different = {kernel.fingerprint: kernel.built_as for kernel in kernels.values()}

    def build(kernel: Kernel) -> GpuBinary:
        return compile_for(kernel, gpu_shape(kernel.geometry), target)

    def binary(kernel: Kernel) -> GpuBinary:
        shared = built[kernel.fingerprint]
        return under_own_name(kernel, gpu_shape(kernel.geometry), target, shared) if kernel.twin else shared

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        built = dict(zip(different, pool.map(build, different.values()), strict=True))
        return dict(zip(kernels, pool.map(binary, kernels.values()), strict=True))


def step_name(step: Step, kernel: Kernel | None) -> str:
    return kernel.name if kernel else type(step.writes[0].op).__name__.lower()


def _describe(step: Step, kernel: Mapping[str, Any] | None) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "kind": "kernel" if kernel else "library",
        "name": kernel["name"] if kernel else step_name(step, None),
        "nodes": step.nodes,
        "bytes": str(traffic(step)),
    }
    if step.loop:
        entry["per_time_step"] = True
    if step.strategy:
        entry["strategy"], entry["why"] = step.strategy
    if step.cached:
        entry["only_when_parameters_change"] = True
    return {**entry, **(kernel or {})}


def _describe_triton(kernel: Kernel, binary: GpuBinary | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": kernel.name}
    shape = gpu_shape(kernel.geometry)
    entry |= {"form": kernel.geometry.form, "blocks": shape.blocks(kernel), "warps": shape.warps}
    if kernel.twin:
        entry["same_code_as"] = kernel.twin.name
    if binary:
        entry |= {
            "blocks": binary.blocks,
            "registers": binary.registers,
            "spill_bytes": binary.spill_bytes,
            "shared_bytes": binary.shared_bytes,
            "widest_load_bits": binary.widest_load,
        }
    return entry


def _for_a_gpu(plan: Plan, target: str | None) -> _TargetFiles:
    with without_collection():
        kernels = emit_plan(plan)
        files = {"kernels.py": module_source(kernels.values()).encode()}
    binaries = build_all(kernels, target) if target else {}
    for i, binary in binaries.items():
        files |= {f"{kernels[i].name}.{suffix}": data for suffix, data in binary.files.items()}
    return _TargetFiles(files, {i: _describe_triton(kernel, binaries.get(i)) for i, kernel in kernels.items()})


def _for_this_cpu(plan: Plan) -> _TargetFiles:
    kernels = cpu.emit_plan(plan)
    texts = [function_text(kernel.name, kernel.pointers, cleaned(kernel.statements)) for kernel in kernels.values()]
    files = {"kernels.txt": "\n\n".join(texts).encode()}
    for kernel in kernels.values():
        llvm = llvm_text(kernel, host(), readable=True)
        files |= {f"{kernel.name}.ll": llvm.encode(), f"{kernel.name}.s": assembly(llvm, host()).encode()}
    return _TargetFiles(
        files, {i: {"name": kernel.name, "form": plan.steps[i].group.form} for i, kernel in kernels.items()}
    )


def write_compiled(selection: Selection, folder: Path, target: str | None, *, explain: bool = False) -> str:
    """Gives a summary. Nothing is written until all has been built, and the plan, which names the rest, goes last."""
    with without_collection():  # whose searches would grow faster than the network
        machine = host().target if target == "cpu" else GPU
        graph = _graph_of(selection.graphs(selection.declared_feeds()), machine)
        explanation = Explanation(graph) if explain else None
        observer = explanation.observe if explanation else None
        plan = schedule(graph, target=machine, observer=observer)
    files, kernels = _for_this_cpu(plan) if target == "cpu" else _for_a_gpu(plan, target)
    steps = [_describe(step, kernels.get(i)) for i, step in enumerate(plan.steps)]
    record = {"precision": selection.precision, "target": target, "peak_bytes": show_peak(plan), "steps": steps}
    if target == "cpu":
        record["processor"] = host().cpu
    files["plan.json"] = json.dumps(record, indent=1).encode() + b"\n"
    for name, data in files.items():
        write_atomically(folder / name, data)

    columns = {"name": "launch", "form": "form", "bytes": "bytes moved"}
    if target not in (None, "cpu"):
        columns |= {"registers": "registers", "spill_bytes": "spills", "shared_bytes": "shared memory"}
    rows = [[step.get(key, "library" if key == "form" else "") for key in columns] for step in steps]
    lines = [table([list(columns.values()), *rows]), *_loops(steps), f"peak memory: {record['peak_bytes']} bytes"]
    if explanation:
        lines.insert(0, explanation.text(plan, [step["name"] for step in steps]))
    return "\n".join([*lines, f"wrote {folder}"])


def _loops(steps: list[dict[str, Any]]) -> Iterator[str]:
    """A line for each run of launches that belong to loops of one strategy."""
    for (strategy, why), run in groupby(steps, lambda step: (step.get("strategy"), step.get("why"))):
        if strategy:
            first, *others = run
            names = first["name"] + (f" to {others[-1]['name']}" if others else "")
            repeated = ", once for each time step" if "per_time_step" in first else ""
            yield f"{names}{repeated}: strategy {strategy}; {why}"
