"""Gives every node its type, through cycles and through parameters whose dimensions are left to be inferred."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Label
from brainc.dsl.inference.axes import AxisTable
from brainc.dsl.inference.cycles import check_cycle
from brainc.dsl.network.axes import show_axis, widest
from brainc.dsl.network.graph import UNTYPED, Node
from brainc.dsl.network.ordering import is_cycle
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops.base import Fault, is_known, is_parameter
from brainc.dsl.ops.pairs import refuse_pairs

_MOST_CHANGES = 2 * limits.RANK  # of one node's type in a cycle; broadcasting can widen it once for each axis
# Each try of a component reads all its inputs. One with thousands must not be tried as each of them gets its type.
_EAGER_TRIES = 8


def infer_types(components: list[list[Node]], *, complete: bool) -> list[Diagnostic]:
    """Sets `type` and `attrs`, and gives the errors and warnings. `complete` is false if nodes are missing."""
    inference = _Inference(components)
    inference.run()
    if complete and not inference.errors:  # otherwise the node that would have told may be the faulty one
        inference.report_unknown()
    distinct: dict[object, Diagnostic] = {}  # a line that an array or a recursion repeats is reported once
    for found in (*inference.errors, *inference.axes.warnings.values()):
        distinct.setdefault((found.severity, found.span, *(label.span for label in found.labels)), found)
    return list(distinct.values())


class _Inference:
    """A queue of the components to type. One that lacks a shape is tried again when a parameter of it gets one."""

    def __init__(self, components: list[list[Node]]) -> None:
        self.components = components
        self.axes = AxisTable()
        self.errors: list[Diagnostic] = []
        self._position = {node: i for i, component in enumerate(components) for node in component}
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in self._position:
            for operand in node.inputs:
                self._users[operand].append(node)
        self._inferred_by: dict[Node, Node] = {}
        self._inferences = 0
        # A heap of (whether it waits for all others, position), so that the first user of a parameter decides.
        self._queue = [(False, position) for position in range(len(components))]
        self._queued = set(range(len(components)))
        self._tries = [0] * len(components)
        self._finished: set[int] = set()

    def run(self) -> None:
        while self._queue and len(self.errors) < limits.ERRORS:
            _, position = heapq.heappop(self._queue)
            self._tries[position] += 1
            self._queued.remove(position)
            if position in self._finished:
                continue
            component, errors = self.components[position], len(self.errors)
            typed = self._type_cycle(component) if is_cycle(component) else self._type_node(component[0])
            if typed or len(self.errors) > errors:
                self._finished.add(position)
            if typed:
                for node in component:
                    self._wake_users(node)
                if not is_cycle(component):
                    self.axes.note(component[0])

    def _wake_users(self, node: Node) -> None:
        for position in {self._position[user] for user in self._users[node]} - self._finished - self._queued:
            self._queued.add(position)
            heapq.heappush(self._queue, (self._tries[position] >= _EAGER_TRIES, position))

    def _type_node(self, node: Node) -> bool:
        """Applies the node's rule if its inputs allow. A node that waits, or that has a faulty input, stays untyped."""
        self.axes.warnings.pop(node, None)
        try:
            for operand in node.inputs:
                if not operand.op.has_value:
                    raise Fault(
                        f"needs a value, and `{operand.name}` is only an axis", help="use an input on that axis"
                    )
            if len(node.inputs) < node.op.arity[0] or any(operand.type is UNTYPED for operand in node.inputs):
                return False
            for parameter, shape in node.op.offer(node):
                self._shape_parameter(parameter, shape, node)
            if not all(is_known(operand.type) for operand in node.inputs):
                return False
            refuse_pairs(node)
            node.type = _within_limits(node.op.infer(node, self.axes))
        except Fault as fault:
            self._report(node, fault)
            return False
        return True

    def _shape_parameter(self, parameter: Node, shape: Shape, user: Node) -> None:
        if not is_parameter(parameter) or shape == parameter.type.shape:
            return
        if is_known(parameter.type) and len(self._users[parameter]) > 1:
            return  # a whole shape is rearranged only if nothing else relies on it
        parameter.type = _within_limits(Type(shape))
        self._inferred_by[parameter] = user
        self._inferences += 1
        self._wake_users(parameter)

    def _type_cycle(self, cycle: list[Node]) -> bool:
        members = set(cycle)
        if any(x.type is UNTYPED and x.op.has_value for node in cycle for x in node.inputs if x not in members):
            return False
        if fault := check_cycle(cycle):
            self.errors.append(fault)
            return False
        while True:
            inferred = self._inferences
            typed = self._estimate(cycle, members) and self._confirm(cycle)
            if not typed or self._inferences == inferred:
                break
        if typed and (fault := check_cycle(cycle)):  # only its type tells whether an old `Reshape` restacks steps
            self.errors.append(fault)
            typed = False
        if not typed:
            for node in cycle:
                node.type = UNTYPED
        return typed

    def _estimate(self, cycle: list[Node], members: set[Node]) -> bool:
        """Iterates to a fixed point. Types on the way are provisional: they cause no errors, and shape no parameter."""
        rank = {node: i for i, node in enumerate(cycle)}
        queue, queued, changes = list(range(len(cycle))), set(cycle), Counter[Node]()
        for node in cycle:
            node.type = UNTYPED
        while queue:
            node = cycle[heapq.heappop(queue)]
            queued.remove(node)
            estimate = self._estimate_node(node)
            if estimate == node.type:
                continue
            changes[node] += 1
            if changes[node] > _MOST_CHANGES:
                delay = max((other for other in cycle if other.op.late), key=changes.__getitem__)
                self._report(delay, Fault("is in a recurrence whose shape changes at every step"))
                return False
            node.type = estimate
            for user in members.intersection(self._users[node]) - queued:
                queued.add(user)
                heapq.heappush(queue, rank[user])
        return True

    def _estimate_node(self, node: Node) -> Type:
        if all(is_known(operand.type) for operand in node.inputs):
            try:
                return _within_limits(node.op.infer(node, self.axes))
            except Fault:
                pass
        shape = node.op.estimate(node)
        return Type(shape, widest(operand.type.axis for operand in node.inputs)) if shape and all(shape) else UNTYPED

    def _confirm(self, cycle: list[Node]) -> bool:
        """Applies each rule in earnest. The delays come last, so that a fault is found where it starts."""
        for node in sorted(cycle, key=lambda node: node.op.late):
            errors = len(self.errors)
            if not self._type_node(node):
                if len(self.errors) > errors:
                    return False
                node.type = UNTYPED
        return all(node.type is not UNTYPED for node in cycle)

    def _report(self, node: Node, fault: Fault) -> None:
        labels = []
        for operand in dict.fromkeys(fault.operands):
            where = f", with {show_axis(operand.type.axis)}" if fault.about_axes else ""
            labels.append(Label(operand.span, f"`{operand.describe()}` is {show_shape(operand.type.shape)}{where}"))
            if (user := self._inferred_by.get(operand, node)) is not node:
                labels.append(Label(user.span, f"`{operand.describe()}` got its shape here"))
        self.errors.append(fault.diagnostic(node, labels))

    def report_unknown(self) -> None:
        for node in self._position:
            if is_parameter(node) and not is_known(node.type) and len(self.errors) < limits.ERRORS:
                message = f"the shape {show_shape(node.type.shape)} of `{node.name}` cannot be inferred"
                help = (
                    "give its dimensions; a 0 is filled in only where it directly meets a value in `*`, `+` or the like"
                )
                self.errors.append(node.site.diagnostic(message, help=help))
        untyped = (node for node in self._position if node.type is UNTYPED and node.op.has_value)
        if not self.errors and (first := next(untyped, None)):  # a cycle starts with its delays
            self._report(first, Fault("is in a recurrence whose shape cannot be inferred", help="give its `dims`"))


def _within_limits(result: Type) -> Type:
    if len(result.shape) > limits.RANK:
        raise Fault(f"gives {len(result.shape)} axes, more than the limit of {limits.RANK}")
    if result.size > limits.TENSOR_SIZE:
        raise Fault(f"gives {show_shape(result.shape)}, more than the limit of {limits.TENSOR_SIZE:,} values")
    return result
