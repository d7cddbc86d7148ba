"""Makes nodes: from `new ComputationNode` records, from operators, and from bare numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate import stdlib
from brainc.dsl.evaluate.machine import Failed, Task
from brainc.dsl.network.graph import GROUPS, Node
from brainc.dsl.ops import OPS, kinds
from brainc.dsl.ops.base import Fault, Op
from brainc.dsl.ops.leaves import literal_options
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Array, Function, Record, Thunk, item_path, kind_of, member_path

if TYPE_CHECKING:
    from brainc.dsl.evaluate.evaluator import Evaluator

_TAGS = {"": "", "criteria": "criterion", "eval": "evaluation"} | {group: group for group in GROUPS}
_TAG = kinds.choice(*_TAGS)


class Fields:
    """The record after `new T`. What it lacks is looked for in the scopes around it, as in CNTK."""

    def __init__(self, evaluator: Evaluator, record: Record, site: Site, path: str, title: str) -> None:
        self.evaluator = evaluator
        self.record = record
        self.site = site
        self.path = path
        self.title = site.entry.function if site.entry else title

    def fail(self, message: str, help: str = "") -> Failed:
        return self.evaluator.fail(message, self.site, help=help)

    def thunk(self, name: str) -> Thunk:
        thunk = self.record.lookup(name)
        if thunk is None:
            near = [member for member in self.record.members if suggest(member, [name])]
            raise self.fail(f"`{self.title}` needs a member `{name}`", f"is `{near[0]}` a slip for it?" if near else "")
        return thunk

    def value(self, name: str) -> Any:
        return self.evaluator.force(self.thunk(name))

    def read(self, name: str, kind: kinds.Kind, default: Any = kinds.REQUIRED, own: bool = False) -> Any:
        """A member as the plain value that `kind` makes of it, or a task for that. Most members need no task."""
        thunk = self.record.members.get(name) if own else self.record.lookup(name)
        if thunk is None:
            if default is not kinds.REQUIRED:
                return default
        elif type(thunk.value) in (float, str, bool):
            try:
                return kind(thunk.value)
            except kinds.Unsuitable:
                pass  # only a task may fail
        return self._read(name, kind)

    def _read(self, name: str, kind: kinds.Kind) -> Task:
        thunk = self.thunk(name)
        value, leaves = (yield self.evaluator.force(thunk)), []
        if isinstance(value, Array):
            leaves = yield self.evaluator.leaves(thunk)
            value = tuple(leaf.value for leaf in leaves)
        try:
            return kind(value)
        except kinds.Unsuitable as fault:
            culprit = leaves[fault.item] if leaves and fault.item is not None else thunk
            written, site = self.evaluator.origin(culprit)
            written = written or self.evaluator.origin(thunk)[0]
            message = f"`{self.title}` needs {fault.wanted} for `{written}`, not {kind_of(culprit.value)}"
            raise self.evaluator.fail(message, site, help=fault.help) from None


class NodeFactory:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._count = 0
        self._seeds = 0
        self.groups: dict[Node, set[str]] = {}  # those that the nodes of finished networks bring with them
        self._unattached: dict[Node, Fields] = {}  # delays, whose inputs wait so that they can close a cycle

    def from_operator(
        self, operation: str, symbol: str, operands: Sequence[Node | float], site: Site, path: str
    ) -> Node:
        op = OPS[operation]
        node = self._node(op, {name: field.default for name, field in op.fields.items()}, site, path)
        node.inputs = [x if isinstance(x, Node) else self._literal(x, site, path) for x in operands]
        node.symbol = symbol
        return node

    def from_record(self, fields: Fields) -> Task:
        operation = yield fields.read("operation", kinds.text)
        if operation not in OPS:
            site = self._evaluator.origin(fields.thunk("operation"))[1]
            if advice := stdlib.instead_of(operation):
                raise self._evaluator.fail(f"CNTK's operation `{operation}` is not supported yet", site, help=advice)
            raise self._evaluator.fail(f"unknown operation `{operation}`", site, help=suggest(operation, OPS))
        op = OPS[operation]
        fields.title = fields.site.entry.function if fields.site.entry else operation
        reads = [fields.read(name, *field) for name, field in op.fields.items()]
        inputs_task = [] if op.late or op.arity == (0, 0) else self._inputs(fields, op.arity)
        inputs, tag, *options = yield self._evaluator.all([inputs_task, fields.read("tag", _TAG, ""), *reads])
        node = self._node(op, dict(zip(op.fields, options, strict=True)), fields.site, fields.path)
        node.inputs, node.tag = inputs, _TAGS[tag]
        self._evaluator.steps += sum(len(x) for x in options if type(x) is str) >> 4  # a matrix may be parsed
        try:
            op.prepare(node)
        except Fault as fault:
            raise fields.fail(f"`{fields.title}` {fault.message}", fault.help) from None
        except Error as fault:
            raise self._evaluator.report(fault.diagnostics[0]) from None
        self._evaluator.steps += len(node.inputs) + len(node.options.get("values", ())) // 64
        if node.options.get("seed", 0) < 0:
            self._seeds += 1
            node.options["seed"] = self._seeds
        if op.late:
            self._unattached[node] = fields
        return node

    def copy(self, node: Node, name: str) -> Node:
        """An untagged node with the same operation, options and inputs."""
        copy = self._node(node.op, dict(node.options), node.site, name)
        copy.inputs, copy.symbol = list(node.inputs), node.symbol
        return copy

    def attach(self, node: Node) -> Task:
        """Evaluates the inputs of a delay. If that fails, it keeps none."""
        if fields := self._unattached.pop(node, None):
            node.inputs = yield self._inputs(fields, node.op.arity)

    def member(self, node: Node, member: syntax.Name, scope: Record) -> Task:
        name, site = member.name, self._evaluator.at(member, scope)
        if name in ("name", "operation"):
            return node.name if name == "name" else node.op.name
        if name == "dim":
            if not all(shape := node.type.shape or node.options.get("shape", (0,))):
                help = "only inputs and parameters with all dimensions given have one; use 0 to have it inferred"
                raise self._evaluator.fail(f"the dimension of `{node.name}` is not known yet", site, help=help)
            return float(math.prod(shape))
        if name in ("inputs", f"{node.op.name}Args"):
            yield self.attach(node)
            return Array(
                range(len(node.inputs)), lambda i: Thunk(syntax.Literal(node.inputs[i], member.place), scope, "")
            )
        help = suggest(name, ("name", "operation", "dim", "inputs")) or "it has `name`, `operation`, `dim` and `inputs`"
        raise self._evaluator.fail(f"a node has no member `{name}`", site, help=help)

    def _inputs(self, fields: Fields, arity: tuple[int, int]) -> Task:
        inputs = []
        for index, leaf in enumerate((yield self._evaluator.leaves(fields.thunk("inputs")))):
            value = leaf.value
            if isinstance(value, bool | float):
                path = item_path(member_path(fields.path, "inputs"), index)
                value = self._literal(float(value), fields.site, path)
            elif not isinstance(value, Node):
                message = f"`{fields.title}` needs a node or a number here, not {kind_of(value)}"
                help = "the function may be missing its arguments" if isinstance(value, Function) else ""
                raise self._evaluator.fail(message, self._evaluator.origin(leaf)[1], help=help)
            inputs.append(value)
        least, most = arity
        if not least <= len(inputs) <= most:
            wanted = f"{least}" if least == most else f"at least {least}" if len(inputs) < least else f"at most {most}"
            raise fields.fail(f"`{fields.title}` is given {len(inputs)} nodes, and takes {wanted}")
        return inputs

    def _literal(self, value: float, site: Site, path: str) -> Node:
        return self._node(OPS["LearnableParameter"], literal_options(value), site, path)

    def _node(self, op: Op, options: dict[str, Any], site: Site, path: str) -> Node:
        self._count += 1
        self._evaluator.step_limit += limits.STEPS_PER_NODE
        if self._count > limits.NODES:
            raise self._evaluator.abort(f"the network has more nodes than the limit of {limits.NODES:,}", site)
        return Node(path or op.name, op, options, site)
