"""From LLVM IR to machine code, and from that to a function that Python can call."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache

from llvmlite import binding

from brainc.kernels.cpu.llvm.module import ENTRY
from brainc.kernels.cpu.machine import Machine, host

_building = threading.Lock()


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def _target_machine(machine: Machine) -> binding.TargetMachine:
    _initialize()
    target = binding.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, jit=machine == host())


def _optimized(text: str, target: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly(text)
    module.data_layout = str(target.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return module


def object_code(text: str, machine: Machine) -> bytes:
    with _building:
        target = _target_machine(machine)
        return target.emit_object(_optimized(text, target))


def assembly(text: str, machine: Machine) -> str:
    with _building:
        target = _target_machine(machine)
        target.set_asm_verbosity(True)  # comments then mark loops and spills
        return target.emit_assembly(_optimized(text, target))


def define_symbol(name: str, address: int) -> None:
    """Lets modules that are loaded from now on call a function."""
    binding.add_symbol(name, address)


def entry_point(code: bytes) -> Callable[[bytes], None]:
    """Of object code for this machine, which stays loaded for as long as the function is held."""
    with _building:
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine(host()))
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        function = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address(ENTRY))
    function.engine = engine  # type: ignore[attr-defined]
    return function
