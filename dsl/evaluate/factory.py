"""Reads the record after `new`, and makes a node of that of `new ComputationNode`."""

from __future__ import annotations

import math
from typing import Any

from brainc.dsl.diagnostics.errors import Error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate import rates, stdlib
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.network.graph import GROUPS, REQUIRED, Node
from brainc.dsl.ops import FORMER_NAMES, OPS, kinds
from brainc.dsl.ops.base import Fault
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Array, Function, Record, Thunk, item_path, kind_of, member_path

_TAGS = {"": "", "criteria": "criterion", "eval": "evaluation"} | {group: group for group in GROUPS}
_TAG = kinds.choice(*_TAGS)


class Fields:
    """The record after `new T`. What it lacks is looked for in the scopes around it, as in CNTK."""

    def __init__(self, evaluator: BaseEvaluator, record: Record, site: Site, path: str, title: str) -> None:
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

    def read(self, name: str, kind: kinds.Kind, default: Any = REQUIRED, own: bool = False) -> Any:
        """The plain value that `kind` makes of a member, or a computation of it. Most members need none."""
        thunk = self.record.members.get(name) if own else self.record.lookup(name)
        if thunk is None:
            if default is not REQUIRED:
                return default
        elif type(thunk.value) in (float, str, bool):
            try:
                return kind(thunk.value)
            except kinds.Unsuitable:
                pass  # only a computation may fail
        return self._read(name, kind)

    def _read(self, name: str, kind: kinds.Kind) -> Computation:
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


def node_from_record(fields: Fields) -> Computation:
    evaluator = fields.evaluator
    operation: str = yield fields.read("operation", kinds.text)
    operation = FORMER_NAMES.get(operation, operation)
    if operation not in OPS:
        site = evaluator.origin(fields.thunk("operation"))[1]
        if advice := stdlib.instead_of_operation(operation):
            raise evaluator.fail(f"CNTK's operation `{operation}` is not supported", site, help=advice)
        raise evaluator.fail(f"unknown operation `{operation}`", site, help=suggest(operation, OPS))
    op = OPS[operation]
    fields.title = fields.site.entry.function if fields.site.entry else operation
    reads = [fields.read(name, *field) for name, field in op.fields.items()]
    inputs_task = [] if op.late or op.arity == (0, 0) else _inputs(fields, op.arity)
    inputs, tag, *options = yield evaluator.all([inputs_task, fields.read("tag", _TAG, ""), *reads])
    node = evaluator.nodes.node(op, dict(zip(op.fields, options, strict=True)), fields.site, fields.path)
    node.inputs, node.tag = inputs, _TAGS[tag]
    evaluator.steps += sum(len(x) for x in options if type(x) is str) // rates.PARSED_CHARACTERS
    try:
        op.prepare(node)
    except Fault as fault:
        raise fields.fail(f"`{fields.title}` {fault.message}", fault.help) from None
    except Error as fault:
        raise evaluator.report(fault.diagnostics[0]) from None
    evaluator.steps += len(node.inputs) + len(node.options.get("values", ())) // rates.NUMBERS
    if node.options.get("seed", 0) < 0:
        node.options["seed"] = evaluator.nodes.next_seed()
    if op.late:
        evaluator.nodes.postpone(node, lambda: _inputs(fields, node.op.arity))
    return node


def node_member(evaluator: BaseEvaluator, node: Node, member: syntax.Name, scope: Record) -> Computation:
    name, site = member.name, evaluator.at(member, scope)
    if name in ("name", "operation"):
        return node.name if name == "name" else node.op.name
    if name == "dim":
        if not all(shape := node.type.shape or node.options.get("shape", (0,))):
            help = "only inputs and parameters with all dimensions given have one; use 0 to have it inferred"
            raise evaluator.fail(f"the dimension of `{node.name}` is not known yet", site, help=help)
        return float(math.prod(shape))
    if name in ("inputs", f"{node.op.name}Args"):
        yield evaluator.nodes.attach(node)
        return Array(range(len(node.inputs)), lambda i: Thunk(syntax.Literal(node.inputs[i], member.place), scope, ""))
    help = suggest(name, ("name", "operation", "dim", "inputs")) or "it has `name`, `operation`, `dim` and `inputs`"
    raise evaluator.fail(f"a node has no member `{name}`", site, help=help)


def _inputs(fields: Fields, arity: tuple[int, int]) -> Computation:
    evaluator, inputs = fields.evaluator, []
    for index, leaf in enumerate((yield evaluator.leaves(fields.thunk("inputs")))):
        value = leaf.value
        if isinstance(value, bool | float):
            path = item_path(member_path(fields.path, "inputs"), index)
            value = evaluator.nodes.literal(float(value), fields.site, path)
        elif not isinstance(value, Node):
            message = f"`{fields.title}` needs a node or a number here, not {kind_of(value)}"
            help = "the function may be missing its arguments" if isinstance(value, Function) else ""
            raise evaluator.fail(message, evaluator.origin(leaf)[1], help=help)
        inputs.append(value)
    least, most = arity
    if not least <= len(inputs) <= most:
        wanted = f"{least}" if least == most else f"at least {least}" if len(inputs) < least else f"at most {most}"
        raise fields.fail(f"`{fields.title}` is given {len(inputs)} nodes, and takes {wanted}")
    return inputs
