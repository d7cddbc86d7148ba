"""Chooses a back end, and turns graphs into functions of tensors on it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error
from brainc.kernels.cpu.machine import host
from brainc.kernels.triton.build import has_triton, require_triton
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Compiled, Interpreted, Launcher
from brainc.kernels.triton.tuned import recorded_shape
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import Graph, Value
from brainc.lowering.schedule.plan import Plan, schedule
from brainc.lowering.schedule.strategies import Strategy
from brainc.runtime.cuda_graphs.replay import Replayer
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts
from brainc.runtime.native.executor import NativeExecutor
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.tuning import tune

Function = Callable[[Tensors, Layouts], dict[str, Tensor]]
BACKENDS = ("auto", "triton", "native", "torch")


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


@dataclass(frozen=True)
class Backend:
    """One of the three ways to run a graph, with its device and options."""

    name: str
    device: torch.device
    tune: bool = False
    cuda_graphs: bool | None = None  # None: where they pay
    loop_strategy: Strategy | None = None

    @classmethod
    def choose(cls, name: str, device: torch.device, **options: Any) -> Backend:
        if name == "auto":
            name = "triton" if device.type == "cuda" and has_triton() else "native" if device.type == "cpu" else "torch"
        if name == "native" and device.type != "cpu":
            raise error(f"the native back end cannot run on `{device}`", help="use the CPU, or the back end `auto`")
        if name == "triton":
            require_triton()
            if device.type not in ("cpu", "cuda"):
                raise error(f"the triton back end cannot run on `{device}`", help="use the torch back end")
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

    def schedule(self, graph: Graph, private: Collection[str] = (), deterministic: bool | None = None) -> Plan:
        if self.name == "native":
            return schedule(graph, target=host().target, private=private, loop_strategy=self.loop_strategy)
        deterministic = torch.are_deterministic_algorithms_enabled() if deterministic is None else deterministic
        return schedule(graph, deterministic=deterministic, private=private, loop_strategy=self.loop_strategy)

    def function(self, outputs: Graph, into: Collection[str] = ()) -> Function:
        """The native back end may write the outputs in `into` to the tensors that a call gives under their names."""
        if self.name == "torch":
            return TorchProgram(outputs, self.device)
        return PlanFunction(self, self.schedule(outputs), into=into)

    def update_function(self, outputs: Graph) -> Function:
        """Like `function`, but each output may overwrite the input of its name."""
        if self.name != "native":
            return self.function(outputs)
        return PlanFunction(self, schedule(outputs, target=host().target, updates=True))

    def function_with_gradients(self, outputs: Graph, of: Value, wanted: Graph) -> Function:
        """Adds to the outputs, under the keys of `wanted`, the gradients of the sum of `of` for those inputs."""
        if self.name != "torch":
            return self.function({**outputs, **gradients_of_sum(of, wanted)})
        return _WithAutograd(TorchProgram({**outputs, "": of}, self.device), wanted)


class PlanFunction:
    """A plan as a function of tensors. On a GPU it also tunes and replays the plan's launches."""

    def __init__(self, backend: Backend, plan: Plan, prefix: str = "k", into: Collection[str] = ()) -> None:
        self.executor: Executor | NativeExecutor = (
            NativeExecutor(plan, prefix, into)
            if backend.name == "native"
            else Executor(plan, backend.device, backend.launcher, prefix)
        )
        self._device, self._untuned = backend.device, backend.tune
        self._on_gpu = backend.device.type == "cuda"
        self._run: Function = self.executor
        if isinstance(self.executor, Executor) and self._on_gpu and backend.cuda_graphs is not False:
            self._run = Replayer(self.executor, always=bool(backend.cuda_graphs))

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        if self._on_gpu:
            if self._device.index != torch.cuda.current_device():
                with torch.cuda.device(self._device):
                    return self(tensors, layouts)
            if self._untuned and isinstance(self.executor, Executor):
                self._untuned = False
                tune(self.executor, tensors, layouts, torch.cuda.get_device_name(self._device))
        return self._run(tensors, layouts)


@dataclass(frozen=True)
class _WithAutograd:
    program: TorchProgram  # its output with no name is differentiated
    wanted: Mapping[str, Value]

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, Tensor]:
        names = {key: value.op.name for key, value in self.wanted.items()}  # type: ignore[attr-defined]
        leaves = {name: tensors[name].detach().requires_grad_() for name in names.values()}
        with torch.enable_grad():
            results = self.program({**tensors, **leaves}, layouts)
            if (total := results.pop("").sum()).requires_grad:
                total.backward()
        for key, name in names.items():
            gradient = leaves[name].grad
            results[key] = torch.zeros_like(leaves[name]) if gradient is None else gradient
        return {name: tensor.detach() for name, tensor in results.items()}
