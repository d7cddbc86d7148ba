"""Chooses a back end, and turns graphs into functions of tensors on it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.kernels.cpu.machine import host
from brainc.kernels.triton.build import has_triton, require_triton
from brainc.kernels.triton.driver import launch_obstacle
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Compiled, Interpreted, Launcher
from brainc.kernels.triton.tuned import recorded_shape
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import Graph, Value
from brainc.lowering.schedule.plan import Plan, schedule
from brainc.lowering.schedule.strategies import Strategy
from brainc.lowering.schedule.target import GPU
from brainc.runtime.cuda_graphs.replay import Replayer
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts
from brainc.runtime.native.executor import NativeExecutor
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.tuning import tune
from brainc.runtime.staged import Function, StagedFunction, StagedPlan, WithAutograd

BACKENDS = ("auto", "triton", "native", "torch")
_GPU_WITHOUT_CACHE = replace(GPU, caches_parameters=False)


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(f"{diagnostic.message}; {diagnostic.help}", stacklevel=2)


def _automatic(device: torch.device, report: Callable[[Diagnostic], None]) -> str:
    if device.type != "cuda" or not has_triton():
        return "native" if device.type == "cpu" else "torch"
    if obstacle := launch_obstacle():
        message = f"{obstacle.message}, so the slower torch back end is used"
        report(replace(obstacle, message=message, severity="warning"))
    return "torch" if obstacle else "triton"


@dataclass(frozen=True)
class Backend:
    """One of the three ways to run a graph, with its device and options."""

    name: str
    device: torch.device
    tune: bool = False
    cuda_graphs: bool | None = None  # None: where they pay
    loop_strategy: Strategy | None = None
    learning: bool = False  # the parameters change after every call, so plans keep nothing that they make of them

    @classmethod
    def choose(
        cls, name: str, device: torch.device, report: Callable[[Diagnostic], None] = _warn, **options: Any
    ) -> Backend:
        """`report` is told if `auto` has to pass over Triton."""
        name = _automatic(device, report) if name == "auto" else name
        if name == "native" and device.type != "cpu":
            raise error(f"the native back end cannot run on `{device}`", help="use the CPU, or the back end `auto`")
        if name == "triton":
            require_triton()
            if device.type not in ("cpu", "cuda"):
                raise error(f"the triton back end cannot run on `{device}`", help="use the torch back end")
            if device.type == "cuda" and (obstacle := launch_obstacle()):
                raise Error(obstacle)
        return cls(name, device, **options)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{self.name} on {torch.cuda.get_device_name(self.device)}"
        return "triton, in its interpreter on the CPU" if self.name == "triton" else f"{self.name} on the CPU"

    @property
    def is_asynchronous(self) -> bool:
        """Whether reading a result would wait for a device. Triton's interpreter is driven as a GPU is."""
        return self.name == "triton" or self.device.type != "cpu"

    def launcher(self, kernel: Kernel) -> Launcher:
        if self.device.type != "cuda":
            return Interpreted(kernel)
        return Compiled(kernel, recorded_shape(kernel, torch.cuda.get_device_name(self.device)))

    @property
    def vector_bytes(self) -> int:
        return host().target.vector_bytes if self.name == "native" else 0

    def schedule(self, graph: Graph, private: Collection[str] = (), deterministic: bool | None = None) -> Plan:
        if self.name == "native":
            return schedule(graph, target=host().target, private=private, loop_strategy=self.loop_strategy)
        deterministic = torch.are_deterministic_algorithms_enabled() if deterministic is None else deterministic
        target = _GPU_WITHOUT_CACHE if self.learning else GPU
        return schedule(
            graph, target=target, deterministic=deterministic, private=private, loop_strategy=self.loop_strategy
        )

    def function(self, outputs: Graph, lent: Collection[str] = ()) -> Function:
        """The outputs that are `lent` need only hold until the next call.

        The native back end writes them to tensors that each call must give under their names.
        """
        if self.name == "torch":
            return TorchProgram(outputs, self.device)
        return PlanFunction(self, self.schedule(outputs), lent=lent)

    def staged_function(
        self, outputs: Graph, groups: Sequence[Collection[str]], lent: Collection[str]
    ) -> StagedFunction:
        """Like `function`, for generated kernels. It hands over each group of outputs as soon as that is complete."""

        def function_of(plan: Plan, passing: Collection[str]) -> Function:
            return PlanFunction(self, plan, lent=passing if self.name == "triton" else (), private=passing)

        return StagedPlan(self.schedule(outputs), groups, lent, function_of)

    def update_function(self, outputs: Graph) -> Function:
        """Like `function`, but each output may overwrite the input of its name."""
        if self.name == "torch":
            return self.function(outputs)
        target = host().target if self.name == "native" else _GPU_WITHOUT_CACHE
        return PlanFunction(self.launching_once(), schedule(outputs, target=target, updates=True))

    def launching_once(self) -> Backend:
        """For plans that change their inputs. Tuning would launch them again, and so would recording a graph."""
        return replace(self, tune=False, cuda_graphs=False)

    def function_with_gradients(self, outputs: Graph, of: Value, wanted: Graph) -> Function:
        """Adds to the outputs, under the keys of `wanted`, the gradients of the sum of `of` for those inputs."""
        if self.name != "torch":
            return self.function({**outputs, **gradients_of_sum(of, wanted, self.vector_bytes)})
        return WithAutograd(TorchProgram({**outputs, "": of}, self.device), wanted)


class PlanFunction:
    """A plan as a function of tensors. On a GPU it also tunes and replays the plan's launches."""

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        prefix: str = "k",
        lent: Collection[str] = (),
        private: Collection[str] = (),
    ) -> None:
        self.executor: Executor | NativeExecutor = (
            NativeExecutor(plan, prefix, lent)
            if backend.name == "native"
            else Executor(plan, backend.device, backend.launcher, prefix, private)
        )
        self._device, self._untuned = backend.device, backend.tune
        self._on_gpu = backend.device.type == "cuda"
        self._run: Function = self.executor
        if isinstance(self.executor, Executor) and self._on_gpu and backend.cuda_graphs is not False:
            self._run = Replayer(self.executor, always=bool(backend.cuda_graphs), lent=lent)

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        if self._on_gpu:
            if self._device.index != torch.cuda.current_device():
                with torch.cuda.device(self._device):
                    return self(tensors, layouts)
            if self._untuned and isinstance(self.executor, Executor):
                self._untuned = False
                tune(self.executor, tensors, layouts, torch.cuda.get_device_name(self._device))
        return self._run(tensors, layouts)
