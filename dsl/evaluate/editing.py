"""New graphs from old: a network with edits, and a copy of part of one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate.assembly import (
    GROUP_MEMBERS,
    Assembly,
    NetworkValue,
    links,
    name_uniquely,
    node_list,
    relink,
    walk,
)
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.factory import Fields
from brainc.dsl.evaluate.models import settle
from brainc.dsl.evaluate.trampoline import Computation
from brainc.dsl.network.graph import Node
from brainc.dsl.network.ordering import depending_on_itself
from brainc.dsl.ops import kinds
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Function, Native, Record, Thunk, Value, kind_of, member_path

_FROZEN = {"learningRateMultiplier": 0.0, "normalizationTimeConstant": math.inf, "blendTimeConstant": math.inf}


def edit(fields: Fields) -> Computation:
    """A network in which every link to a node leads to what the first function that changes it returns."""
    evaluator, model = fields.evaluator, (yield fields.value("inputModel"))
    if not isinstance(model, NetworkValue):
        help = "one comes from `BS.Network.Load (path)` or `new ComputationNetwork {...}`"
        raise fields.fail(f"`{fields.title}` needs a network, not {kind_of(model)}", help)
    settle(evaluator, model)
    added = yield node_list(evaluator, fields.thunk("additionalRoots"))
    listed = {}
    for name, group in GROUP_MEMBERS.items():
        listed[group] = (yield node_list(evaluator, fields.thunk(name))) if name in fields.record.members else []
        added += listed[group]
    edits = yield _edits(fields, model)

    # The old network stays as it is, so those of its nodes that an edit reaches are copied.
    old = [node for node in model.nodes if node not in edits]
    copies = {node: evaluator.nodes.copy(node, node.name) for node in _dependents(old, edits)}
    for node, copy in copies.items():
        copy.tag, copy.top_level = node.tag, node.top_level
    image = copies | {node: _last(node, edits, copies, fields) for node in edits}
    used = {other for node in model.nodes for other in links(node) if other is not node}
    kept = [node for node in model.nodes if node not in used or (node.top_level and node not in edits)]
    roots = [image.get(node, node) for node in (*kept, *added)]
    fresh = yield walk(evaluator, [*edits.values(), *added], model.nodes)
    wrappers = _wrappers(evaluator, edits, model)
    for node in (*copies.values(), *(node for node in fresh if node not in model.nodes)):
        relink(node, image, wrappers.get(node))
    nodes = yield walk(evaluator, roots)
    if circular := depending_on_itself(nodes):
        help = "a recurrence goes through `PastValue` or `FutureValue`"
        raise fields.fail(f"after the edits `{circular.name}` depends on itself", help)
    name_uniquely(nodes, {node.name: node for node in reversed(nodes) if node.top_level})

    present, groups = set(nodes), {}
    for group, members in model.assembly.groups.items():
        mapped = (image.get(node, node) for node in listed[group] or members)
        groups[group] = [node for node in mapped if node in present]
    earlier: dict[str, Value] = {name: image.get(thunk.value, thunk.value) for name, thunk in model.members.items()}
    names = {node.name for node in nodes}
    wanted = (*model.assembly.aliases, *(model.nodes[node] for node in edits if node.top_level))
    aliases = {name: earlier[name] for name in wanted if name not in names and earlier.get(name) in present}
    short = {node.name.rpartition(".")[2]: node for node in added if node in present}  # `p.out` is also `out`
    aliases = {name: node for name, node in short.items() if name.isidentifier() and name not in names} | aliases
    result = NetworkValue(Assembly(roots, groups, aliases, []), nodes, fields.site, fields.path)
    for name, thunk in model.members.items():  # a replaced node's name means its replacement
        if thunk.value in edits and image[thunk.value] in present:
            result.members[name] = Thunk(syntax.Literal(image[thunk.value], fields.site.place), result, name, name)
        elif isinstance(thunk.value, Node) and not thunk.value.op.has_value:  # a loaded model's axis
            result.offer(name, thunk.value, fields.site)
    return result


def _edits(fields: Fields, model: NetworkValue) -> Computation:
    evaluator, edits = fields.evaluator, {}
    functions = yield evaluator.leaves(fields.thunk("editFunctions"))
    for function in functions:
        if not isinstance(function.value, Function) or len(function.value.head.definition.required) != 1:
            message = f"an edit is a function from a node to a node, not {kind_of(function.value)}"
            raise evaluator.fail(message, evaluator.origin(function)[1], help="`BS.Network.Editing` makes such")
    for node, name in model.nodes.items():
        for function in functions:
            place = fields.site.place
            call = syntax.Apply(syntax.Literal(function.value, place), (syntax.Literal(node, place),), (), place)
            result = yield evaluator.evaluate(call, fields.record, name)
            if not isinstance(result, Node):
                message = f"an edit must give a node, and for `{name}` this gives {kind_of(result)}"
                raise evaluator.fail(message, evaluator.origin(function)[1])
            if result is not node:
                edits[node] = result
                break
    return edits


def _last(node: Node, edits: Mapping[Node, Node], copies: Mapping[Node, Node], fields: Fields) -> Node:
    """What stands for a node in the end, since its replacement may be replaced too."""
    for _ in range(len(edits) + 1):
        if node not in edits:
            return copies.get(node, node)
        node = edits[node]
        fields.evaluator.steps += 1
    raise fields.fail(f"the edits replace `{node.name}` by a node that they replace by `{node.name}`")


def _wrappers(evaluator: BaseEvaluator, edits: Mapping[Node, Node], model: NetworkValue) -> dict[Node, Node]:
    """The new nodes that compute a replacement from the very node that it replaces, and so must still read that."""
    found = {}
    for node, replacement in edits.items():
        pending, seen = [replacement], {replacement}
        for inner in pending:
            if inner not in model.nodes and not inner.op.late:
                if node in inner.inputs:
                    found[inner] = node
                pending += (other for other in inner.inputs if other not in seen)
                seen.update(inner.inputs)
        evaluator.steps += len(pending)
    return found


def clone_function(fields: Fields) -> Computation:
    """A function that copies the part of a graph between some inputs and outputs."""
    evaluator = fields.evaluator
    treatment = yield fields.read("parameters", kinds.choice("learnable", "constant", "shared"))
    inputs = yield node_list(evaluator, fields.thunk("inputNodes"))
    given = yield fields.value("outputNodes")
    if not isinstance(given, Node | Record) or (isinstance(given, Record) and not given.members):
        raise fields.fail(f"`{fields.title}` needs a node or a record of nodes as its outputs, not {kind_of(given)}")
    outputs: dict[str, Value] = {"": given}
    if isinstance(given, Record):
        values = yield evaluator.all(map(evaluator.force, given.members.values()))
        outputs = dict(zip(given.members, values, strict=True))
    for name, value in outputs.items():
        if not isinstance(value, Node):
            raise fields.fail(f"the output `{name}` of `{fields.title}` must be a node, not {kind_of(value)}")
    reached = yield walk(evaluator, outputs.values(), inputs)
    listings, leading = Counter[Node](inputs), set(reached)
    for node in inputs:
        if node not in leading or listings[node] > 1:
            raise fields.fail(f"each input must be listed once and lead to an output, and `{node.name}` does not")
    inner = [node for node in reached if node not in listings]
    owned = [] if treatment == "shared" else [node for node in inner if not node.options.keys().isdisjoint(_FROZEN)]
    cloned = list(dict.fromkeys([*owned, *_dependents(inner, [*inputs, *owned])]))
    names = tuple(f"input_{index}" for index in range(len(inputs)))
    run = partial(_clone, evaluator, dict(zip(names, inputs, strict=True)), outputs, cloned, treatment == "constant")
    return Native(names, run, fields.site.place, fields.record)


def _clone(
    evaluator: BaseEvaluator,
    inputs: Mapping[str, Node],
    outputs: Mapping[str, Node],
    cloned: list[Node],
    frozen: bool,
    arguments: Mapping[str, Thunk],
    site: Site,
    path: str,
) -> Computation:
    image = {}
    for name, node in inputs.items():
        image[node] = yield evaluator.force(arguments[name])
        if not isinstance(image[node], Node):
            message = f"a cloned function needs a node in place of `{node.name}`, not {kind_of(image[node])}"
            raise evaluator.fail(message, evaluator.origin(arguments[name])[1])
    image |= {node: evaluator.nodes.copy(node, member_path(path, node.name)) for node in cloned}
    for node in cloned:
        relink(image[node], image)
        if frozen:
            image[node].options |= {name: value for name, value in _FROZEN.items() if name in node.options}
    if "" in outputs:
        return image.get(outputs[""], outputs[""])
    record = Record({}, None, site.call, path)
    results = (
        syntax.Binding(name, syntax.Literal(image.get(x, x), site.place), site.place) for name, x in outputs.items()
    )
    return record.define(tuple(results))


def _dependents(nodes: Iterable[Node], sources: Iterable[Node]) -> list[Node]:
    """Those of `nodes` that read one of the sources, directly or through others of them."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for other in links(node):
            users.setdefault(other, []).append(node)
    found: dict[Node, None] = {}
    pending = list(sources)
    for node in pending:
        new = [user for user in users.pop(node, ()) if user not in found]
        found |= dict.fromkeys(new)
        pending += new
    return list(found)
