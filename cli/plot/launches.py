"""Where a plan put each node: the launches that compute it or its gradient, and how its loop is run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from brainc.cli.compile import step_name
from brainc.dsl.network.graph import Node
from brainc.kernels.triton.emit import emit_plan
from brainc.lowering.ir import primitives as p
from brainc.lowering.schedule.plan import Plan


class Launch(NamedTuple):
    """A kernel or a library call, as the picture names it."""

    number: int  # its position in plan.json
    name: str
    is_library: bool


class NodeLaunches:
    """Which launches of a plan work on which nodes."""

    def __init__(self, plan: Plan | None) -> None:
        """Without a plan, no node has a place."""
        self.launches: list[Launch] = []
        self._launches: dict[tuple[str, bool], set[Launch]] = defaultdict(set)
        self._strategies: dict[tuple[str, bool], set[str]] = defaultdict(set)
        kernels = emit_plan(plan) if plan else {}
        for number, step in enumerate(plan.steps if plan else ()):
            self.launches.append(launch := Launch(number, step_name(step, kernels.get(number)), step.is_library))
            for origin in step.origins:
                self._launches[origin.node, origin.gradient].add(launch)
            # A loop's launches may also compute nodes from outside it, so only the loop's own value counts.
            for task in (step.loop or step).group.tasks if step.strategy else ():
                if step.strategy and isinstance(task.value.op, p.SeveralResults | p.Scan) and (o := task.value.origin):
                    self._strategies[o.node, o.gradient].add(step.strategy[0])

    def of(self, nodes: Iterable[Node], *, gradient: bool = False) -> set[Launch]:
        return {launch for node in nodes for launch in self._launches.get((node.name, gradient), ())}

    def strategies(self, nodes: Iterable[Node], *, gradient: bool = False) -> list[str]:
        return sorted({name for node in nodes for name in self._strategies.get((node.name, gradient), ())})
