"""The processors that code can be generated for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property

from llvmlite import binding

from brainc.lowering.schedule.target import Target, cpu_target


@dataclass(frozen=True)
class Machine:
    """A processor and an operating system, in LLVM's words."""

    triple: str
    cpu: str
    features: str  # those that are listed with a plus decide the width of vectors

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def family(self) -> str:
        processor = self.triple.partition("-")[0]
        return {"x86_64": "x86", "aarch64": "arm", "arm64": "arm"}.get(processor, processor)

    @property
    def _is_arm(self) -> bool:
        return self.family == "arm"

    @cached_property
    def target(self) -> Target:
        if self._has("avx512f"):
            is_amd = self._has("sse4a")  # torch's MKL has its best code only for Intel's processors
            return replace(cpu_target(64, 32), slow_third_cache=not is_amd, slow_library=is_amd)
        return cpu_target(32, 16) if self._has("avx") else cpu_target(16, 32 if self._is_arm else 16)

    @property
    def writes_past_cache(self) -> bool:
        """Whether it has stores that neither fetch their cache line first nor keep it."""
        return self._has("avx")

    @cached_property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self._is_arm or self._has("f16c")


@cache
def host() -> Machine:
    triple = binding.get_process_triple()
    # Only x86's features change the code, and LLVM cannot find those of every other processor.
    features = binding.get_host_cpu_features().flatten() if triple.startswith("x86_64") else ""
    return Machine(triple, binding.get_host_cpu_name(), features)
