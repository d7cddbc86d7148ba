"""Networks as values: made from a record or loaded from a file."""

from __future__ import annotations

from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.evaluate import rates
from brainc.dsl.evaluate.assembly import Assembly, NetworkValue, from_record, relink, walk
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.factory import Fields
from brainc.dsl.evaluate.trampoline import Computation
from brainc.dsl.inference.solver import infer_types
from brainc.dsl.network.graph import UNTYPED
from brainc.dsl.network.ordering import components
from brainc.dsl.ops import OPS, kinds
from brainc.dsl.ops.base import is_known, is_parameter


class MissingModel(Error):
    """A network loads a model whose file is not there, perhaps because an earlier command is to write it."""

    def __init__(self, path: str, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.path = path


def construct(fields: Fields) -> Computation:
    return from_record(fields.evaluator, fields.record, fields.site, fields.path)


def load(fields: Fields) -> Computation:
    evaluator, path = fields.evaluator, (yield fields.read("pathName", kinds.text))
    try:
        network = evaluator.loader(path)
    except FileNotFoundError:
        help = "a relative path starts from the working directory"
        missing = fields.site.diagnostic(f"the model file `{path}` does not exist", help=help)
        if evaluator.diagnostics:  # a caller that passes over a missing model must not lose these
            raise Error(*evaluator.diagnostics.values(), missing) from None
        raise MissingModel(path, missing) from None
    except Error as fault:
        first = fault.diagnostics[0]
        placed = first.span and first.span.line
        raise (evaluator.report(first) if placed else fields.fail(first.message, first.help)) from None
    evaluator.caveats |= dict.fromkeys(network.caveats)
    originals = yield walk(evaluator, network.nodes)
    copies = {node: evaluator.nodes.copy(node, node.name) for node in originals}
    for node, copy in copies.items():
        copy.type, copy.tag, copy.top_level = node.type, node.tag, node.top_level
        relink(copy, copies)
    groups = {group: [copies[node] for node in nodes] for group, nodes in network.groups.items()}
    aliases = {name: copies[node] for name, node in network.aliases.items()}
    nodes = list(copies.values())
    model = NetworkValue(Assembly(nodes, groups, aliases, []), nodes, fields.site, fields.path)
    _keep_types(evaluator, model)
    axes = (node.type.axis for node in nodes if node.options.get("dynamicAxis"))
    for name in dict.fromkeys(axis.name for axis in axes if axis):
        model.offer(name, evaluator.nodes.node(OPS["DynamicAxis"], {"name": name}, fields.site, name), fields.site)
    return model


def settle(evaluator: BaseEvaluator, model: NetworkValue) -> None:
    """Infers the types of a network that another is about to build on, so that its nodes have a `dim`."""
    if not model.typed:
        for node in model.nodes:
            node.type = UNTYPED
        findings = infer_types(components(model.nodes), complete=not evaluator.diagnostics)
        if errors := [found for found in findings if found.severity == "error"]:
            raise Error(*evaluator.diagnostics.values(), *errors)  # or the outer network would find them again
        evaluator.steps += rates.STEPS_PER_TYPE * len(model.nodes)
        _keep_types(evaluator, model)


def _keep_types(evaluator: BaseEvaluator, model: NetworkValue) -> None:
    """A finished network's parameters keep their shapes, and its nodes their groups, wherever they are used next."""
    model.typed = True
    for node in model.nodes:
        if is_parameter(node) and is_known(node.type):
            node.options["shape"] = node.type.shape
    for group, nodes in model.assembly.groups.items():
        for node in nodes:
            evaluator.nodes.groups.setdefault(node, set()).add(group)
