"""Reads a model that CNTK's Python API saved. docs/cntk-protobuf.md describes the format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error, suggest
from brainc.dsl.export.rebuilding import NodeRecord, rebuild
from brainc.dsl.network.graph import Network
from brainc.dsl.network.types import PER_SEQUENCE, NamedAxis, Shape, Type
from brainc.formats.files import listing
from brainc.formats.models.cntk_protobuf import maths as cntk_protobuf_maths  # noqa: F401 (fills RULES)
from brainc.formats.models.cntk_protobuf import sequences as cntk_protobuf_sequences  # noqa: F401 (fills RULES)
from brainc.formats.models.cntk_protobuf.draft import RULES, Draft, Tensor
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord, StoredValues, read_dictionary
from brainc.formats.models.cntk_protobuf.free import GUESSES, FreeDimensions, pattern_of
from brainc.formats.models.cntk_protobuf.functions import CONSTANT, PARAMETER, Function, FunctionGraph, Names, scope
from brainc.formats.models.cntk_protobuf.ordering import in_order
from brainc.formats.models.cntk_protobuf.padded import Padded
from brainc.formats.models.cntk_protobuf.unpacked import is_unpacked, of_unpacked
from brainc.formats.models.request import BATCH_AXIS, Request, ResizableNetwork, whole_or_part

_DOUBLE = 2  # as a variable's `data_type`
_DEFAULT_AXIS = "defaultDynamicAxis"
_MOST_READINGS = 4


def read_protobuf_model(path: str, request: Request | None = None) -> Network:
    with _about(path, "the model"):
        model = FunctionGraph(read_dictionary(path))
    asked = request or Request()
    opened = partial(_with_sizes, path, model, asked)
    return whole_or_part(partial(opened, ()), lambda: opened(asked.nodes) if asked.nodes else None)


def _with_sizes(path: str, model: FunctionGraph, request: Request, chosen: Sequence[str]) -> Network:
    """Only what the `chosen` nodes need, if there are any. If it may guess sizes, it tries several."""
    faults = []
    for guess in GUESSES if request.may_guess else (0,):
        free = FreeDimensions(request, guess)
        try:
            network = _settled(path, model, free, chosen)
        except Error as fault:
            if not free.guessed:
                raise
            note = (
                f"free dimensions were given the size {guess}; choose theirs with --shape, or in Python with `shapes`"
            )
            faults.append(Error(*(replace(found, notes=(*found.notes, note)) for found in fault.diagnostics)))
            continue
        if not free.patterns:
            return network
        return ResizableNetwork(
            **vars(network),
            free=free.patterns,
            guessed=free.guessed,
            resized=lambda shapes: _with_sizes(path, model, Request(shapes=shapes, may_guess=True), chosen),
        )
    raise faults[0]


def _settled(path: str, model: FunctionGraph, free: FreeDimensions, chosen: Sequence[str]) -> Network:
    """A recurrence's state may have a free dimension too. Its size shows only once the recurrence has been read."""
    states: dict[str, Shape] = {}
    with _about(path, "the model"):
        for _ in range(_MOST_READINGS):
            reader = _Reader(path, model, free, states)
            reader.translate(chosen)
            if (found := reader.free_states()) == states:
                break
            states = found
        return reader.network()


@contextmanager
def _about(path: str, subject: str) -> Iterator[None]:
    try:
        yield
    except ModelFault as refusal:
        raise error(f"in {path}, {subject} {refusal.message}", Span(path), help=refusal.help) from None


def _sequence_axis(variable: StoredRecord) -> str | None:
    return next((axis.name for axis in variable.many("dynamic_axis", StoredAxis) if axis.ordered), None)


class _Reader:
    def __init__(self, path: str, model: FunctionGraph, free: FreeDimensions, states: Mapping[str, Shape]) -> None:
        """`states` has the shapes of those stand-ins that have a free dimension, as far as they are known."""
        self._path, self._model, self._free, self._states = path, model, free, states
        self._draft, self._names = Draft(), Names()
        self._tensors: dict[str, Tensor] = {}  # by resolved uid
        self._stand_ins: dict[Tensor, str] = {}
        self._named: dict[Tensor, str] = {}
        self._operands = {f: [model.resolve(x) for x in f.inputs] for f in model.primitives()}
        self._declared = {model.resolve(uid): variable for uid, variable in model.variables.items()}
        self._sequential_convolutions = {f.block for f in self._operands if f.operation == "ConvolutionSequenceShape"}
        self._outputs = model.outputs
        used = dict.fromkeys([*(x for operands in self._operands.values() for x in operands), *model.outputs])
        self._leaves = {uid: model.variables[uid] for uid in used if uid in model.variables and not model.maker(uid)}
        self._stored = {uid: x for uid, x in self._leaves.items() if x.one("kind", int) in (PARAMETER, CONSTANT)}

    def translate(self, chosen: Sequence[str]) -> None:
        """Names do not depend on which nodes are `chosen`, so all are given out first."""
        inputs = {uid: x for uid, x in self._leaves.items() if uid not in self._stored}
        names = {uid: self._names.take(x.one("name", str, "") or uid or "input") for uid, x in inputs.items()}
        if unknown := self._free.request.shapes.keys() - set(names.values()):
            raise ModelFault(
                f"has no input `{min(unknown)}` to give a shape", f"its inputs are {listing(names.values())}"
            )
        self._model.name_functions(self._names)
        users = {x: f for f, operands in reversed(self._operands.items()) for x in operands}
        for uid, variable in self._stored.items():
            kind, user = "parameter" if variable["kind"] == PARAMETER else "constant", users.get(uid)
            names[uid] = self._names.take((scope(user) if user else "") + (variable.one("name", str, "") or kind))
        makes_sequences = any(f.operation == "ToSequence" for f in self._operands)
        mixed = makes_sequences or any(map(_sequence_axis, inputs.values()))
        self._draft.resizable = any(None in pattern_of(x.one("shape", tuple)) for x in inputs.values())
        if chosen:
            self._keep_only(chosen, names)
        used = {x for operands in self._operands.values() for x in operands}.union(self._outputs)
        for uid in filter(used.__contains__, inputs):
            self._add_input(uid, names[uid], mixed=mixed)
        for uid in filter(used.__contains__, self._stored):
            self._add_stored(uid, names[uid], users.get(uid))
        for function in in_order(self._model, self._operands, self._declared):
            with _about(self._path, f"the node `{function.name}` ({function.operation})"):
                self._translate(function)

    def _keep_only(self, chosen: Sequence[str], leaves: Mapping[str, str]) -> None:
        model, uids = self._model, {name: uid for uid, name in leaves.items()}
        for function in model.outermost_first:
            for number, uid in enumerate(model.outputs_of(function)):
                uids.setdefault(f"{function.name}_{number + 1}" if number else function.name, uid)
        if unknown := [name for name in chosen if name not in uids]:
            raise ModelFault(f"has no node `{unknown[0]}`", suggest(unknown[0], uids))
        self._outputs = list(dict.fromkeys(model.resolve(uids[name]) for name in chosen))
        needed = model.needed_by(self._outputs)
        self._operands = {f: operands for f, operands in self._operands.items() if f in needed}

    def free_states(self) -> dict[str, Shape]:
        uids = (uid for uid in self._stand_ins.values() if None in pattern_of(self._declared[uid]["shape"]))
        return {uid: self._tensors[uid].shape for uid in uids if uid in self._tensors}

    def network(self) -> Network:
        for uid in self._outputs:
            if isinstance(y := self._tensors.get(uid), Padded) and (function := self._model.maker(uid)):
                with _about(self._path, f"the output `{function.name}`"):
                    self._draft.prefix = function.name
                    self._tensors[uid] = self._draft("Pass", y.packed(self._draft))
        aliases = self._bare_names() | self._name_results()
        outputs = [self._final(self._operand(uid)) for uid in self._outputs]
        records = self._records(outputs)
        groups = {"output": [self._named[y] for y in outputs]}
        groups["feature"] = [record.name for record in records if record.operation.endswith("InputValue")]
        kept = {record.name for record in records}
        double = any(x.get("data_type") == _DOUBLE for x in self._leaves.values() if x.get("kind") != CONSTANT)
        network = rebuild(
            self._path,
            records,
            groups=groups,
            aliases={alias: name for alias, name in aliases.items() if name in kept},
            precision="double" if double else "float",
        )
        for name in dict.fromkeys(self._draft.sees_padding):
            message = f"in CNTK, `{name}` may also read the padding of `sequence.unpack`, which does not exist here"
            help = "the results are those that CNTK gives for one sequence at a time"
            network.caveats += (Diagnostic(message, Span(self._path), help=help, severity="warning"),)
        network.warnings += network.caveats
        return network

    def _add_input(self, uid: str, name: str, *, mixed: bool) -> None:
        """Beside sequences, an input with only the batch axis has an axis of its own, and one sample a sequence."""
        variable, self._draft.prefix = self._leaves[uid], name
        with _about(self._path, f"the input `{name}`"):
            if not variable.many("dynamic_axis", StoredAxis):
                raise ModelFault("has no batch axis, which is not supported")
            axis = _sequence_axis(variable) or (BATCH_AXIS if mixed else _DEFAULT_AXIS)
            operation = "SparseInputValue" if variable.one("is_sparse", bool) else "InputValue"
            shape = self._free.shape(name, variable.one("shape", tuple))
            x = self._draft.leaf(operation, shape, dynamicAxis="" if axis == _DEFAULT_AXIS else axis)
            self._named[x] = name
            self._tensors[uid] = self._draft("SequenceFirst", x) if mixed and not _sequence_axis(variable) else x

    def _add_stored(self, uid: str, name: str, user: Function | None) -> None:
        variable = self._stored[uid]
        given, learned = variable.one("name", str, ""), variable["kind"] == PARAMETER
        with _about(self._path, f"the parameter `{name}`"):
            if isinstance(refusal := variable.get("value"), ModelFault):
                raise refusal
            shape, values = variable.one("value", StoredValues)
            keeps_state = user is not None and user.operation == "BatchNormalization"
            if len(values) == 1 and not (learned or given or keeps_state):
                x = self._draft.filled(values[0], shape)
            else:
                rate = float(learned and variable.one("needs_gradient", bool, True))
                x = self._draft.leaf("LearnableParameter", shape, values, learningRateMultiplier=rate)
        self._tensors[uid], self._named[x] = x, name

    def _bare_names(self) -> dict[str, str]:
        """A parameter in a block also goes by its own name alone, if no other has that."""
        given = {uid: x.one("name", str, "") for uid, x in self._stored.items() if uid in self._tensors}
        counts = Counter(given.values())
        return {name: self._named[self._tensors[uid]] for uid, name in given.items() if name and counts[name] == 1}

    def _operand(self, uid: str) -> Tensor:
        """A variable that is used before it is made has a placeholder in the file, which tells its type."""
        if uid in self._tensors:
            return self._tensors[uid]
        if uid not in self._declared:
            raise ModelFault(f"needs a variable `{uid[:100]}` that the file does not have")
        variable = self._declared[uid]
        axis = PER_SEQUENCE if variable.many("dynamic_axis", StoredAxis) else None
        shape = self._states.get(uid) or tuple(max(size, 1) for size in variable.one("shape", tuple))
        x = self._draft.stand_in(uid, Type(shape, NamedAxis(uid) if _sequence_axis(variable) else axis))
        self._stand_ins[x] = uid
        return x

    def _translate(self, function: Function) -> None:
        d, uids = self._draft, self._operands[function]
        operands, attributes = (
            list(map(self._operand, uids)),
            function.record.one("attributes", StoredRecord, StoredRecord()),
        )
        d.prefix, first = function.name, len(d.tensors)
        d.convolves_steps = function.block in self._sequential_convolutions
        results: Tensor | list[Tensor]
        if function.operation not in RULES:
            raise ModelFault("has an operation that is not supported", self._way_round(function))
        if len(uids) not in RULES[function.operation][1]:
            raise ModelFault(f"cannot take {len(uids)} inputs")
        if any(map(is_unpacked, operands)):
            results = of_unpacked(d, function.operation, attributes, operands)
        else:
            results = RULES[function.operation][0](d, attributes, *operands)
        for number, y in enumerate(results if isinstance(results, list) else [results]):
            is_new = is_unpacked(y) or y in d.tensors[first:]
            self._tensors[function.output(number)] = y if is_new else d("Pass", y)

    def _way_round(self, function: Function) -> str:
        model, operands = self._model, self._operands[function]
        before = [f.name for f in model.outermost_first if model.resolve(f.output(0)) in operands]
        example = f", such as `{before[0]}`," if before else ""
        help = f"nodes that do not need it{example} can be chosen with --node, or in Python with `outputs`"
        return (
            f"a user function is code, which brainc never runs; {help}"
            if function.operation == "UserFunction"
            else help
        )

    def _name_results(self) -> dict[str, str]:
        """A value has the outermost name that the user gave it, else its outermost block's. Gives their other names."""
        aliases = {}
        for function in sorted(self._model.outermost_first, key=lambda f: not f.given_name):
            outputs = () if function.operation == "Combine" else self._model.outputs_of(function)
            for number, uid in enumerate(outputs):
                if (y := self._tensors.get(self._model.resolve(uid))) is None:
                    continue
                if y not in self._named:
                    self._named[y] = self._names.take(f"{function.name}_{number + 1}") if number else function.name
                elif function.given_name and not number:
                    aliases[function.name] = self._named[y]
        return aliases

    def _final(self, x: Tensor) -> Tensor:
        y = self._tensors.get(self._stand_ins[x]) if x in self._stand_ins else x
        if y is None or is_unpacked(y) or y.node.type.shape != x.node.type.shape:
            what = "the result of `sequence.unpack`" if y and is_unpacked(y) else "not what its users expect"
            raise ModelFault(f"has a value `{self._named.get(y or x, x.node.name)[:100]}` that is {what}")
        return y

    def _records(self, outputs: list[Tensor]) -> list[NodeRecord]:
        """Of the nodes that the outputs need, and of all inputs."""
        needed, stack = set(outputs), list(outputs)
        while stack:
            fresh = set(map(self._final, stack.pop().inputs)) - needed
            needed |= fresh
            stack += fresh
        kept = [x for x in self._draft.tensors if x in needed or x.operation.endswith("InputValue")]
        names = self._named
        names |= {x: self._names.take(x.node.name) for x in kept if x not in names}
        return [
            NodeRecord(names[x], x.operation, x.options, [names[self._final(y)] for y in x.inputs], values=x.values)
            for x in kept
        ]
