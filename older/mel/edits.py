"""The commands that change nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from brainc.dsl import limits
from brainc.dsl.config.kinds import BOOLEAN
from brainc.dsl.diagnostics.errors import Diagnostic, Label, error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.network.graph import GROUPS, Node
from brainc.dsl.ops.base import is_parameter
from brainc.formats.files import counted
from brainc.older.mel.models import Models, Pattern, paired
from brainc.older.ndl.draft import Draft, duplicate
from brainc.older.ndl.scopes import as_number
from brainc.older.ndl.syntax import Word
from brainc.older.nodes import make_node

# In the order in which an abbreviation is tried.
_PROPERTIES = {
    **{"finalCriterion": "criterion", "criteria": "criterion", "eval": "evaluation"},
    **dict.fromkeys(("needGradient", "needsGradient", "computeGradient"), "needsGradient"),
    **{name: name for name in ("criterion", "evaluation", "feature", "label", "learningRateMultiplier", "output")},
    **{name: name for name in ("recurrent", "freezeParameters", "multiSeq", "batchNormEvalMode")},
}
_LEARNING = {name: meaning for name, meaning in _PROPERTIES.items() if name.endswith(("Gradient", "Multiplier"))}
_OF_SUBTREE = [*_LEARNING, "batchNormEvalMode"]  # CNTK 1 needed the last for testing; here the action decides


def in_full(word: Word, names: Iterable[str]) -> str | None:
    """MEL's words ignore case, and may be cut down to half their length."""
    return next((name for name in names if name.lower().startswith(word.key) and len(word.key) >= len(name) // 2), None)


def one_of(word: Word, names: Iterable[str], what: str) -> str:
    if not (name := in_full(word, names)):
        help = suggest(word.text[:100], names) or f"use one of {', '.join(names)}"
        raise error(f"{word.quoted} is no {what}", word.place.span, help=help)
    return name


def flag(word: Word) -> bool:
    value: bool | None = BOOLEAN.convert(word.text)
    if value is None:
        raise error(f"`true` or `false` is needed here, not {word.quoted}", word.place.span)
    return value


def subtree(roots: Iterable[Node], draft: Draft, word: Word) -> list[Node]:
    """The nodes with all that they depend on."""
    reached = list(roots)
    seen = set(reached)
    for node in reached:
        draft.budget.spend(1 + len(node.inputs), Site(word.place))
        for operand in node.inputs:
            if operand not in seen and operand not in draft.absent:
                seen.add(operand)
                reached.append(operand)
    return reached


class Edits:
    """A method for each command, which takes its arguments and options as words."""

    def __init__(self, models: Models, warn: Callable[[Diagnostic], None]) -> None:
        self._models, self._warn = models, warn

    def _in_one_model(self, *words: Word) -> list[Pattern]:
        first, *others = patterns = [self._models.pattern(word) for word in words]
        for other in others:
            if other.model is not first.model:
                message = f"{other.word.quoted} and {first.word.quoted} are in different models"
                raise error(message, other.word.place.span, help="`Copy` and `CopySubTree` bring nodes across")
        return patterns

    def set_input(self, node: Word, index: Word, operand: Word) -> None:
        targets, source = self._in_one_model(node, operand)
        position, new = as_number(index.text), source.only()
        for target in targets.matches():
            count = min(len(target.inputs) + 1, target.op.arity[1])
            if position not in range(count):
                message = (
                    f"`{target.name}` has {counted(len(target.inputs), 'input')}, and none is number {index.quoted}"
                )
                raise error(message, index.place.span, help="inputs count from 0")
            if target.op.name == "RowStack" and len(target.inputs) > 1 and len(set(target.inputs)) == 1:
                message = f"only one of the {len(target.inputs)} equal inputs of `{target.name}` is replaced"
                self._warn(Diagnostic(message, node.place.span, help="a `RowRepeat` has an input for each repetition"))
            target.inputs[int(position) : int(position) + 1] = [new]

    def set_inputs(self, node: Word, *operands: Word) -> None:
        target, *sources = (pattern.only() for pattern in self._in_one_model(node, *operands))
        _require_arity(target, len(sources), node)
        target.inputs = sources

    def copy_inputs(self, source: Word, target: Word) -> None:
        origin, destination = self._in_one_model(source, target)
        for node, name in paired(origin, destination):
            other = destination._replace(text=name).only()
            _require_arity(other, len(node.inputs), target)
            other.inputs = list(node.inputs)

    def copy(self, source: Word, target: Word, copy: Word | None = None) -> None:
        destination = self._models.pattern(target)
        _copy(paired(self._models.pattern(source), destination), destination.draft, target, copy)

    def copy_subtree(self, root: Word, model: Word, prefix: Word, copy: Word | None = None) -> None:
        origin = self._models.pattern(root)
        nodes = subtree(origin.matches(), origin.draft, root)
        _copy([(node, prefix.text + node.name) for node in nodes], self._models.named(model).draft, prefix, copy)

    def rename(self, old: Word, new: Word) -> None:
        origin, destination = self._in_one_model(old, new)
        for node, name in paired(origin, destination):
            _require_name(name, new)
            if (other := origin.draft.find(name)) and other is not node:
                raise error(f"the model has a node `{other.name}` already", new.place.span, help="`Remove` it first")
            origin.draft.rename(node, name)

    def remove(self, *names: Word) -> None:
        for name in names:
            pattern = self._models.pattern(name)
            for node in pattern.matches():
                pattern.draft.remove(node, Site(name.place))

    def set_property(self, node: Word, name: Word, value: Word) -> None:
        meaning, pattern = _PROPERTIES[one_of(name, _PROPERTIES, "property")], self._models.pattern(node)
        nodes = pattern.matches()
        if meaning in _LEARNING:
            _set_learning(nodes, meaning, value)
        elif meaning in GROUPS and flag(value):
            pattern.draft.groups[meaning] |= dict.fromkeys(nodes)
        elif meaning in GROUPS:
            for member in nodes:
                pattern.draft.groups[meaning].pop(member, None)
        elif meaning == "freezeParameters" and flag(value):
            for member in nodes:
                _freeze(member, node)

    def set_property_below(self, root: Word, name: Word, value: Word) -> None:
        meaning, pattern = _PROPERTIES[one_of(name, _OF_SUBTREE, "property of a subtree")], self._models.pattern(root)
        nodes = subtree(pattern.matches(), pattern.draft, root)
        if meaning in _LEARNING:
            _set_learning(nodes, meaning, value)

    def revise(self, name: Word, path: Word) -> None:
        for node in self._models.pattern(name).matches():
            if not is_parameter(node):
                self._warn(Diagnostic(f"`{node.name}` is no parameter, and stays as it is", name.place.span))
                continue
            kept = {key: node.options[key] for key in ("shape", "learningRateMultiplier")}
            options = {**kept, "init": "fromFile", "initFromFilePath": path.text}
            revised = make_node(node.op.name, node.name, (), Site(path.place), **options).options
            if (size := math.prod(kept["shape"])) not in (0, len(revised["values"])):
                message = f"{path.quoted} has {counted(len(revised['values']), 'value')}, and `{node.name}` has {size}"
                raise error(message, path.place.span, help="the file needs a line for each row of the parameter")
            node.options = revised


def _require_arity(node: Node, count: int, word: Word) -> None:
    if not node.op.arity[0] <= count <= node.op.arity[1]:
        raise error(f"`{node.name}` ({node.op.name}) cannot take {counted(count, 'input')}", word.place.span)


def _require_name(name: str, word: Word) -> None:
    if not 0 < len(name) <= limits.NDL_NAME_LENGTH:
        raise error(f"a node's name has from 1 to the limit of {limits.NDL_NAME_LENGTH:,} characters", word.place.span)


def _copy(pairs: list[tuple[Node, str]], draft: Draft, word: Word, mode: Word | None) -> None:
    """A node that is there already is overwritten, so that its users get the copy."""
    site, with_inputs = Site(word.place), mode is None or one_of(mode, ("all", "value"), "way to copy") == "all"
    originals = [(node, duplicate(node, name)) for node, name in pairs]  # as they are before any is overwritten
    images: dict[Node, Node] = {}
    unlinked = []
    for node, copy in originals:
        _require_name(copy.name, word)
        draft.budget.spend(1 + len(copy.inputs), site)
        target = images[node] = draft.find(copy.name) or copy
        if target is node:
            raise error(f"`{node.name}` cannot be copied onto itself", site.span)
        if target is copy:
            draft.add(copy, site)
        elif target.op is not copy.op:
            raise error(
                f"`{node.name}` ({node.op.name}) cannot overwrite `{target.name}` ({target.op.name})", site.span
            )
        target.options = copy.options
        if with_inputs or target is copy:
            unlinked.append((target, copy.inputs))
    for target, inputs in unlinked:
        target.inputs = [_image(operand, images if with_inputs else {}, draft, site) for operand in inputs]


def _image(node: Node, images: Mapping[Node, Node], draft: Draft, site: Site) -> Node:
    """As in CNTK, an input that is not among the copies is left empty."""
    if node in images:
        return images[node]
    empty = Node(node.name, node.op, {}, site)
    draft.absent[empty] = Label(site.span, f"this copy leaves out `{node.name}`")
    return empty


def _set_learning(nodes: Iterable[Node], meaning: str, value: Word) -> None:
    rate = float(flag(value)) if meaning == "needsGradient" else as_number(value.text)
    if rate is None or not 0 <= rate < math.inf:
        raise error(f"a number of at least 0 is needed here, not {value.quoted}", value.place.span)
    for node in filter(is_parameter, nodes):
        node.options |= {"learningRateMultiplier": rate, "literal": node.options["literal"] and not rate}


def _freeze(node: Node, word: Word) -> None:
    if is_parameter(node):
        node.options["learningRateMultiplier"] = 0.0
    elif node.op.name == "BatchNormalization":
        node.options |= {"normalizationTimeConstant": math.inf, "blendTimeConstant": math.inf}
    else:
        help = "only a parameter or a `BatchNormalization` can be; see also `SetPropertyForSubTree`"
        raise error(f"`{node.name}` ({node.op.name}) cannot be frozen", word.place.span, help=help)
