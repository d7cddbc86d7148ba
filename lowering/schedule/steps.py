"""What scheduling gives: a plan of steps, where a step that is a loop holds a plan of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Graph, Origin, Type, Value, in_order
from brainc.lowering.ir.primitives.blocks import BlockLoop
from brainc.lowering.loops.stepping import input_name
from brainc.lowering.pairs.walk import PairWalk, walk_of
from brainc.lowering.schedule.anchors import Anchors
from brainc.lowering.schedule.groups import Form, Group

Strategy = Literal["scan", "persistent", "tiled", "steps"]
SCAN_REASON = "the step is elementwise, and linear in one state"


@dataclass(eq=False)
class Step:
    """One launch: a kernel, a library call or a whole loop, with the buffers that it reads, writes and then frees."""

    group: Group
    reads: list[Value]
    writes: list[Value]
    values: list[Value]  # all that it evaluates
    cached: bool  # depends only on parameters, so its results outlive the run
    frees: list[Value] = field(default_factory=list)
    loop: Step | None = None  # if it is launched once for each time step: the stage that it is part of
    phases: list[Step] = field(default_factory=list)  # of a sweep
    overwrites: dict[Value, Value] = field(default_factory=dict)  # results that go to an input's buffer, and the input

    @property
    def recurrence(self) -> Recurrence | None:
        op = self.group.tasks[0].value.op
        return op if isinstance(op, Recurrence) else None

    @property
    def block_loop(self) -> BlockLoop | None:
        op = self.group.tasks[0].value.op
        return op if isinstance(op, BlockLoop) else None

    @property
    def strategy(self) -> tuple[Strategy, str] | None:
        """How the loop that it belongs to is run, and why."""
        if recurrence := (self.loop or self).recurrence:
            return recurrence.strategy, recurrence.reason
        if loop := self.block_loop:
            blocks = "{:,} of {} x {}".format(loop.blocks, *loop.block)
            return "persistent", f"the state is a matrix that stays in the kernel, in blocks: {blocks}"
        scans = any(step.group.form in (Form.SCAN, Form.CHUNKS) for step in (self, *self.phases))
        return ("scan", SCAN_REASON) if scans else None

    @property
    def is_library(self) -> bool:
        return self.group.form is Form.LIBRARY

    @property
    def origins(self) -> list[Origin]:
        """Of what it computes, and not of what it only loads."""
        if self.recurrence:
            return [origin for step in self.recurrence.plan.steps for origin in step.origins]
        if self.block_loop:
            step = self.block_loop.step
            computed = in_order([*step.news, *step.outputs])
            return [v.origin for v in computed if v.origin and isinstance(v.op, p.Map | p.Reduce)]
        if self.group.form is Form.PAIRS:
            return [v.origin for v in pair_walk(self).values if v.origin and v.dtype.is_real and not _only_moves(v)]
        loaded = set(self.reads)
        for value in self.values:
            addresses = value.dtype is DType.INDEX
            if value not in self.group.members and (addresses or (_passes_on(value) and value.inputs[0] in loaded)):
                loaded.add(value)
        return [v.origin for v in self.values if v.origin and v not in loaded and not isinstance(v.op, p.Constant)]

    @property
    def is_wide(self) -> bool:
        """Whether offsets within a sample, with a block added, may not fit 32 bits."""
        return any(value.type.size >= 2**30 for value in (*self.values, *self.reads))

    @property
    def nodes(self) -> list[str]:
        """The user's nodes that it computes, in whole or in part."""
        return list(dict.fromkeys(f"grad.{o.node}" if o.gradient else o.node for o in self.origins))


@dataclass(frozen=True)
class Plan:
    """The launches that compute a graph, in order."""

    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]  # each is held by the buffer of its `storage`
    stages: list[Step]  # a whole loop is one of these
    anchors: Anchors = field(default_factory=dict)

    @cached_property
    def steps(self) -> list[Step]:
        """One for each launch, or for each launch that a loop repeats."""
        steps = []
        for stage in self.stages:
            if stage.recurrence and stage.recurrence.strategy != "persistent":
                steps += [replace(step, loop=stage) for step in stage.recurrence.plan.steps]
            else:
                steps.append(stage)
        return steps


@dataclass(frozen=True)
class Heads:
    """The parts of a loop's step that never meet. On a GPU each has programs of its own."""

    count: int
    rounds: tuple[int, ...]  # for each phase: how many times its columns go through all the heads


@dataclass(frozen=True, eq=False)
class Recurrence(p.SeveralResults):
    """A `Loop` whose step has been scheduled. `plan` names its buffers as `stepping` does."""

    strategy: Strategy
    reason: str
    plan: Plan
    results: dict[int, Value]  # the body's, for those that get a buffer
    carried: Mapping[str, int] | None = None  # if states stay in registers: the delay of each, by its name in `plan`
    heads: Heads | None = None

    def expected_type(self, y: Value) -> Type:
        for i in self.buffers(y):
            p.require(y.inputs[i].type == self.plan.inputs[input_name(i)].type, "the operands must be as the step's")
        return y.type

    def result_type(self, value: Value, number: int) -> Type:
        return self.results[number].type

    def body(self) -> Graph:
        return self.plan.outputs

    def options(self) -> list[str]:
        return [repr(self.strategy)]

    def buffers(self, value: Value) -> list[int]:
        return [i for i in range(len(value.inputs)) if input_name(i) in self.plan.inputs]


def pair_walk(step: Step) -> PairWalk:
    return walk_of(step.group.tasks[0].value, step.writes)


def _only_moves(value: Value) -> bool:
    return isinstance(value.op, p.Constant | p.Keys) or _passes_on(value)


def _passes_on(value: Value) -> bool:
    """Whether it is its first input in another form, which belongs to the same node."""
    moves = isinstance(value.op, p.StaticView | p.Gather | p.Spread) or p.is_cast(value)
    ours, theirs = value.origin, value.inputs[0].origin if moves else None
    return bool(ours and theirs and (ours.node, ours.gradient) == (theirs.node, theirs.gradient))
