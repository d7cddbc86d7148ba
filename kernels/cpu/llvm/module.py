"""A kernel as a module of LLVM IR, in text.

Its entry point takes one array of 64-bit arguments: an address for each pointer or, for a count, the count itself.
A checked kernel's array goes on with the bytes of each buffer, and the address of a word that it sets to 1 in place
of touching memory outside one.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from brainc.kernels.cpu.kernel import CpuKernel, is_passed_by_value
from brainc.kernels.cpu.llvm.expressions import HALVES, Expressions, width_of
from brainc.kernels.cpu.llvm.instructions import Instructions, Register, constant, element_of, type_of
from brainc.kernels.cpu.llvm.memory import OUTSIDE, ZEROS, Memory, when
from brainc.kernels.cpu.llvm.team import GATHER, PARALLEL_FOR, SHARE, team_functions
from brainc.kernels.cpu.machine import Machine
from brainc.kernels.ir import statements as s
from brainc.kernels.ir.expressions import SCALAR, Expression, Pointer, Variable
from brainc.kernels.ir.text import quote
from brainc.lowering.ir.graph import DType

ENTRY = "kernel"


def llvm_text(
    kernel: CpuKernel,
    machine: Machine,
    *,
    checked: bool = False,
    readable: bool = False,
    past_cache: Collection[Pointer] = (),
) -> str:
    """Unless it is to be `readable` it has no names or comments, so that equal kernels have equal texts.

    The buffers that are written `past_cache` must start a cache line, and the machine must be an x86.
    """
    module = _Module(kernel, machine, checked, readable, past_cache)
    entry = _Function(module, None)
    entry.statements(kernel.statements)
    out = Instructions(module.declarations)
    entry.define(f"{ENTRY}.body")
    entry.call(out, f"{ENTRY}.body", Register("%arguments", "ptr"), [])
    module.add(f"define void @{kernel.name if readable else ENTRY}(ptr %arguments) #0", out)
    header = f'target triple = "{machine.triple}"'
    return "\n\n".join([header, *reversed(module.functions), ZEROS, *module.declarations, _attributes(machine)]) + "\n"


def _attributes(machine: Machine) -> str:
    """Unless it is told to, LLVM does not align spilled vectors, and one across two pages can slow a loop fivefold."""
    size = machine.target.vector_bytes
    widths = f'"min-legal-vector-width"="{8 * size}" "prefer-vector-width"="{8 * size}"'
    return f'attributes #0 = {{ nounwind alignstack={size} "stackrealign" {widths} }}'


@dataclass
class _Module:
    kernel: CpuKernel
    machine: Machine
    checked: bool
    readable: bool
    past_cache: Collection[Pointer]
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)

    def add(self, header: str, out: Instructions) -> None:
        self.functions.append("\n".join([f"{header} {{", "start:", *out.allocations, *out.lines, "  ret void", "}"]))


def _word(out: Instructions, array: Register, position: int) -> Register:
    return out.make(f"getelementptr i64, {array.typed}, i64 {position}", "ptr")


def _read(out: Instructions, address: Register, element: str) -> Register:
    return out.make(f"load {element}, {address.typed}", element)


class _Function:
    """The whole kernel, or the body of a `Parallel`. The buffers and outer variables that it uses become parameters."""

    def __init__(self, module: _Module, parent: _Function | None) -> None:
        self.module, self.parent = module, parent
        self.out = Instructions(module.declarations)
        self._expressions = Expressions(self.out, self.variable, self._memory, module.machine.converts_halves)
        self._values: dict[Variable, Register] = {}
        self._cells: dict[Variable, str] = {}  # of mutable variables
        self._given: dict[Variable, Register] = {}  # its own parameters
        self._buffers: dict[Pointer, Memory] = {}
        self._quoted: str | None = None

    def _name(self, wish: str) -> str:
        return wish if self.module.readable else "v"

    def variable(self, variable: Variable) -> Register:
        if variable in self._cells:
            element, width = element_of(variable.dtype), width_of(variable)
            return self.out.make(f"load {type_of(element, width)}, ptr {self._cells[variable]}", element, width)
        if variable not in self._values:
            assert self.parent is not None and not variable.lanes, f"{variable.name} is not in scope"
            parameter = Register("%" + self.out.name(self._name(variable.name)), element_of(variable.dtype))
            self._values[variable] = self._given[variable] = parameter
        return self._values[variable]

    def _memory(self, pointer: Pointer) -> Memory:
        if pointer not in self._buffers:
            base = "%" + self.out.name(self._name(pointer.name))
            size = Register(f"{base}.bytes", "i64") if self.module.checked else None
            element = "i16" if pointer.dtype in HALVES else element_of(pointer.dtype)
            self._buffers[pointer] = Memory(self.out, base, element, size, pointer in self.module.past_cache)
        return self._buffers[pointer]

    def define(self, name: str) -> None:
        """No two arguments overlap unless both are only read, and saying so lets LLVM move loads out of loops."""
        out, parameters = self.out, ["ptr %arguments"]
        for memory in self._buffers.values():
            parameters += [f"ptr noalias {memory.base}", *([memory.size.typed] if memory.size else [])]
        parameters += [x.typed for x in self._given.values()]
        if any(memory.past_cache for memory in self._buffers.values()):
            out.call("llvm.x86.sse.sfence", "void", 0)  # or another thread might not see those stores in time
        if self.module.checked:
            out.do("ret void")
            out.start(OUTSIDE)
            fault = _read(out, _word(out, Register("%arguments", "ptr"), 2 * len(self.module.kernel.pointers)), "ptr")
            out.do(f"store i64 1, {fault.typed}")
        self.module.add(f"define internal void @{name}({', '.join(parameters)}) noinline #0", out)

    def call(self, out: Instructions, name: str, arguments: Register, given: Sequence[Register]) -> None:
        pointers, operands = self.module.kernel.pointers, [arguments]
        for pointer in self._buffers:
            word = _word(out, arguments, pointers.index(pointer))
            operands.append(word if is_passed_by_value(pointer.argument) else _read(out, word, "ptr"))
            if self.module.checked:
                operands.append(_read(out, _word(out, arguments, len(pointers) + pointers.index(pointer)), "i64"))
        out.do(f"call void @{name}({', '.join(x.typed for x in (*operands, *given))})")

    def statements(self, statements: Sequence[s.Statement]) -> None:
        for statement in statements:
            if self.module.readable and (line := quote(statement.origin)) and line != self._quoted:
                self.out.do(f"; {line}")
                self._quoted = line
            self._statement(statement)

    def _statement(self, statement: s.Statement) -> None:
        out, value = self.out, self._expressions.value
        match statement:
            case s.Define(variable=variable) if not variable.mutable:
                out.hint = self._name(variable.name)
                self._values[variable] = value(statement.value)
            case s.Define(variable=variable) | s.Assign(variable=variable):
                out.hint = self._name(variable.name)
                new = out.vector(value(statement.value), width_of(variable))
                if isinstance(statement, s.Define):
                    self._cells[variable] = out.allocate(new.type)
                out.do(f"store {new.typed}, ptr {self._cells[variable]}")
            case s.Store():
                self._expressions.store(statement)
            case s.Prefetch():
                self._memory(statement.pointer).prefetch(value(statement.offset), statement.near)
            case s.For():
                self._for(statement)
            case s.While():
                test = self._start_loop()
                with when(out, value(statement.condition)):
                    self.statements(statement.body)
                    self._repeat(test)
            case s.If():
                self._if(statement)
            case s.Parallel():
                self._on_threads(statement, statement.worker, statement.workers)
            case s.Team():
                self.module.declarations |= dict.fromkeys(team_functions(self.module.machine))
                self._on_threads(statement, Variable(DType.INDEX, SCALAR, "leader"), statement.members)
            case s.Comment():
                if self.module.readable:
                    out.do(f"; {statement.text}")
            case _:
                raise AssertionError(f"a CPU has no {type(statement).__name__}")

    def _start_loop(self) -> str:
        label = self.out.name("loop")
        self.out.do(f"br label %{label}")
        self.out.start(label)
        return label

    def _repeat(self, label: str) -> None:
        self.out.do(f"br label %{label}")
        self.out.start(self.out.name("unreached"))

    def _for(self, loop: s.For) -> None:
        out = self.out
        out.hint = self._name(loop.variable.name)
        begin, end, step = map(self._expressions.value, (loop.begin, loop.end, loop.step))
        cell = out.allocate("i64")
        out.do(f"store {begin.typed}, ptr {cell}")
        test = self._start_loop()
        index = replace(out.make(f"load i64, ptr {cell}", "i64"), multiple=math.gcd(begin.multiple, step.multiple))
        self._values[loop.variable] = index
        with when(out, out.binary("icmp slt", index, end, "i1")):
            self.statements(loop.body)
            out.do(f"store {out.binary('add nsw', index, step).typed}, ptr {cell}")
            self._repeat(test)

    def _if(self, statement: s.If) -> None:
        out = self.out
        labels = out.name("then"), out.name("otherwise")
        after = out.name("after")
        out.branch(self._expressions.value(statement.condition), *labels)
        for label, body in zip(labels, (statement.body, statement.otherwise), strict=True):
            out.start(label)
            self.statements(body)
            out.do(f"br label %{after}")
        out.start(after)

    def _on_threads(self, statement: s.Parallel | s.Team, number: Variable, count: Expression) -> None:
        """The body becomes a function, and a task calls that for a range of workers.

        If they `count` more than one, the task goes to torch's pool, or to a team.
        """
        out, region = self.out, _Function(self.module, self)
        worker = region.variable(number)
        region.statements(statement.body)
        name = f"{ENTRY}.region{len(self.module.functions)}"
        region.define(name)
        shared = [Register("%arguments", "ptr"), *map(self.variable, list(region._given)[1:])]

        task = Instructions(self.module.declarations)
        words = [_read(task, _word(task, Register("%shared", "ptr"), i), x.element) for i, x in enumerate(shared)]
        task.do("br label %each")
        task.start("each")
        task.do("%worker = phi i64 [%begin, %start], [%next, %each]")
        region.call(task, name, words[0], [replace(worker, text="%worker"), *words[1:]])
        task.do("%next = add i64 %worker, 1")
        task.branch(task.make("icmp slt i64 %next, %end", "i1"), "each", "done")
        task.start("done")
        self.module.add(f"define internal void @{name}.task(i64 %begin, i64 %end, ptr %shared) noinline #0", task)

        array, zero, one = (
            Register(out.allocate(f"[{len(shared)} x i64]"), "ptr"),
            constant(0, "i64"),
            constant(1, "i64"),
        )
        for position, x in enumerate(shared):
            out.do(f"store {x.typed}, {_word(out, array, position).typed}")
        workers = self._expressions.value(count)
        with when(out, out.binary("icmp eq", workers, one, "i1")):
            out.do(f"call void @{name}.task(i64 0, i64 1, {array.typed})")
        with when(out, out.binary("icmp sgt", workers, one, "i1")):
            if statement.mailboxes is None:
                out.call(PARALLEL_FOR, "i32", 0, zero, workers, one, Register(f"@{name}.task", "ptr"), array)
            else:
                boxes = _read(out, _word(out, shared[0], self.module.kernel.pointers.index(statement.mailboxes)), "ptr")
                function = GATHER if isinstance(statement, s.Team) else SHARE
                out.do(f"call void @{function}({boxes.typed}, {workers.typed}, ptr @{name}.task, {array.typed})")
