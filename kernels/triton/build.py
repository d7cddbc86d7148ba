"""From a kernel's text to a Triton function, and on to machine code, which needs no GPU.

Triton keeps what it compiles on disk, under a hash of the text and the options, and renames each file into place.
It does not flush them, so a machine that loses power can leave an entry cut short. Such an entry is built again.
"""

from __future__ import annotations

import hashlib
import linecache
import struct
import threading
import types
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from brainc.dsl.diagnostics.errors import error
from brainc.kernels.kernel import dtype_of
from brainc.kernels.triton.driver import needing_a_compiler
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.shapes import REGISTERS, LaunchShape, leaner
from brainc.kernels.triton.targets import SHARED_MEMORY, GpuBinary, binary_of, triton_target
from brainc.lowering.schedule.groups import Form

_rebuilding = threading.Lock()
_parsing = threading.Lock()  # in some Pythons, 3.11.7 among them, `ast.parse` fails if two threads are in it at once


def has_triton() -> bool:
    return find_spec("triton") is not None


def require_triton() -> None:
    if not has_triton():
        raise error(
            "this needs Triton, which is not installed",
            help="Triton exists for Linux only; elsewhere use the torch back end",
        )


def options(kernel: Kernel, shape: LaunchShape, gpu: Any, *, all_registers: bool = False) -> dict[str, Any]:
    """Unless given `all_registers`, ptxas may spill a little to fit more programs on a processor."""
    # Contraction to FMA depends on a product's other uses. A value recomputed in a backward kernel could then
    # differ from its forward self in the last bit, and the gradient of a maximum would find no equal element.
    chosen = {"num_warps": shape.warps, "num_stages": 1, "enable_fp_fusion": False}
    has_few_programs = kernel.geometry.form in (Form.LOOP, Form.ALGORITHM)
    if _may_spill(chosen, gpu) and (all_registers or has_few_programs):
        chosen["maxnreg"] = min(REGISTERS // (32 * shape.warps), 255)
    return chosen


def _constants(kernel: Kernel, shape: LaunchShape, gpu: Any) -> dict[str, int | str]:
    """GPUs without NVIDIA's TF32 multiply floats as they are, and have less room for a product's tiles."""
    if gpu.backend != "cuda" or gpu.arch < 80:
        shape = replace(shape, PRECISION="ieee")
        shape = replace(shape, STEP=16, STAGES=1) if kernel.geometry.form is Form.CELL else shape
    return shape.blocks(kernel)


def _may_spill(chosen: dict[str, Any], gpu: Any) -> bool:
    """Whether registers may have been held back. AMD's compiler has no option for that."""
    return gpu.backend == "cuda" and "maxnreg" not in chosen


def _next_try(
    kernel: Kernel, shape: LaunchShape, gpu: Any, registers: int, all_registers: bool
) -> tuple[LaunchShape, bool] | None:
    """After a build that spills: its shape, and whether it gets all registers."""
    if registers < 255 and _may_spill(options(kernel, shape, gpu, all_registers=all_registers), gpu):
        return shape, True
    smaller = leaner(kernel.geometry, shape, in_memory=False)
    return (smaller, all_registers) if smaller else None


@lru_cache(maxsize=4096)
def _module(text: str) -> types.ModuleType:
    name = "brainc_kernel_" + hashlib.sha256(text.encode()).hexdigest()[:16]
    file = f"<{name}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)  # Triton reads the source back
    module = types.ModuleType(name)
    exec(compile(text, file, "exec"), module.__dict__)
    return module


def module_of(kernel: Kernel) -> types.ModuleType:
    return _module(kernel.built_as.module)


def function_of(kernel: Kernel) -> Any:
    """Twins have one function, and so one build."""
    return getattr(module_of(kernel), kernel.built_as.name)


def placeholders(kernel: Kernel) -> list[Any]:
    """Stand-ins for a launch's pointers. Every real one is 16-byte aligned, so one build serves all launches."""
    import triton.language as tl
    from triton.runtime.jit import MockTensor

    class AnySize(MockTensor):
        @staticmethod
        def ptr_range() -> int:  # for a buffer below 2 GiB, AMD's back end would use 32-bit offsets
            return 2**63 - 1

    return [AnySize(getattr(tl, dtype_of(argument))) for argument in kernel.arguments]


def _is_whole(compiled: Any) -> bool:
    """Machine code is an ELF file, which ends with its tables of segments and sections."""
    asm = compiled.asm
    code = asm["hsaco" if "hsaco" in asm else "cubin"]
    has_end = ".end_amdgpu_metadata" in asm["amdgcn"] if "hsaco" in asm else asm.get("ptx", "}").rstrip().endswith("}")
    if len(code) < 64 or not code.startswith(b"\x7fELF") or not has_end:
        return False
    segments, sections, segment_size, n_segments, section_size, n_sections = struct.unpack_from("<QQ6x4H", code, 32)
    return len(code) >= max(segments + n_segments * segment_size, sections + n_sections * section_size)


def _cached(function: Any, build: Callable[[], Any]) -> Any:
    """What `build` gives, which is built afresh if the disk cache holds a damaged copy."""
    from triton import knobs
    from triton.runtime.cache import FileCacheManager

    try:
        try:
            if _is_whole(compiled := build()):
                return compiled
        except (ValueError, KeyError, StopIteration, FileNotFoundError):  # the ways in which reading an entry fails
            pass
        with _rebuilding, knobs.cache.scope():  # `always_compile` would still read the entry's index
            manager = knobs.cache.manager_class or FileCacheManager
            knobs.cache.manager_class = type("Rewriting", (manager,), {"get_group": lambda *_: None})
            function.device_caches.clear()
            return build()
    except OSError as cause:
        raise error(
            f"cannot build a kernel: {cause}",
            help=f"builds are kept in {knobs.cache.dir}; set TRITON_CACHE_DIR to choose another folder",
        ) from None


def load(kernel: Kernel, shape: LaunchShape, *, all_registers: bool = False) -> Any:
    """Triton's compiled kernel for the current GPU. It is loaded here, which must not be left to a stream capture."""
    from triton.runtime import driver
    from triton.runtime.errors import OutOfResources

    gpu = driver.active.get_current_target()
    function, arguments = function_of(kernel), (*placeholders(kernel), *_constants(kernel, shape, gpu).values())
    chosen = options(kernel, shape, gpu, all_registers=all_registers)
    compiled = _cached(function, lambda: function.run(*arguments, grid=(1,), warmup=True, **chosen))
    try:
        with needing_a_compiler():
            compiled[1, 1, 1]
    except OutOfResources:
        if (smaller := leaner(kernel.geometry, shape, in_memory=True)) is None:
            raise
        return load(kernel, smaller, all_registers=all_registers)
    if compiled.n_spills and (again := _next_try(kernel, shape, gpu, compiled.n_regs, all_registers)):
        return load(kernel, again[0], all_registers=again[1])
    return compiled


def processors() -> int:
    """Of the current GPU."""
    from triton.runtime import driver

    return driver.active.utils.get_device_properties(driver.active.get_current_device())["multiprocessor_count"]


def _in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*args: Any) -> Any:
        with _parsing:
            return function(*args)

    return locked


def compile_for(kernel: Kernel, shape: LaunchShape, target: str, *, all_registers: bool = False) -> GpuBinary:
    """Specialises the kernel with Triton's own binder, exactly as a launch would. It is named as it is `built_as`."""
    import triton
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    function, gpu = function_of(kernel), triton_target(target)
    chosen = options(kernel, shape, gpu, all_registers=all_registers)
    backend, keywords = make_backend(gpu), _constants(kernel, shape, gpu) | chosen
    bind = create_function_from_signature(function.signature, function.params, backend)
    parsed, *specialisation = function._pack_args(backend, keywords, *bind(*placeholders(kernel), **keywords))
    source = ASTSource(function, *specialisation)
    source.hash, source.make_ir = _in_turn(source.hash), _in_turn(source.make_ir)  # both parse the kernel
    compiled = _cached(function, lambda: triton.compile(source, target=gpu, options=parsed.__dict__))
    if compiled.metadata.shared > SHARED_MEMORY[target]:
        if smaller := leaner(kernel.geometry, shape, in_memory=True):
            return compile_for(kernel, smaller, target, all_registers=all_registers)
        raise error(
            f"kernel {kernel.name} needs {compiled.metadata.shared} bytes of shared memory, "
            f"and {target} has {SHARED_MEMORY[target]}"
        )
    binary = binary_of(compiled)
    if binary.spill_bytes and (again := _next_try(kernel, shape, gpu, binary.registers, all_registers)):
        return compile_for(kernel, again[0], target, all_registers=again[1])
    return replace(binary, blocks=_constants(kernel, shape, gpu))


def under_own_name(kernel: Kernel, shape: LaunchShape, target: str, twins_binary: GpuBinary) -> GpuBinary:
    """Only the assembler runs again, to give a twin's code the kernel's own name."""
    from triton.backends.compiler import Language
    from triton.compiler import make_backend

    gpu = triton_target(target)
    backend, stages = make_backend(gpu), dict[str, Callable[..., bytes]]()
    backend.add_stages(stages, backend.parse_options(options(kernel, shape, gpu)), Language.TRITON)
    (_, text), (code_suffix, _) = twins_binary.files.items()
    assembly = text.decode().replace(kernel.built_as.name, kernel.name)
    return twins_binary.with_code(assembly, stages[code_suffix](assembly, {}))
