"""Reads a model that CNTK's Python API saved. docs/cntk-protobuf.md describes the format."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from brainc.dsl.diagnostics.errors import Span, error
from brainc.dsl.export.rebuilding import NodeRecord, rebuild
from brainc.dsl.network.graph import Network
from brainc.dsl.network.types import PER_SEQUENCE, NamedAxis, Shape, Type
from brainc.formats.models.cntk_protobuf import maths as cntk_protobuf_maths  # noqa: F401 (fills RULES)
from brainc.formats.models.cntk_protobuf import sequences as cntk_protobuf_sequences  # noqa: F401 (fills RULES)
from brainc.formats.models.cntk_protobuf.draft import RULES, Draft, Tensor
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord, StoredValues, read_dictionary
from brainc.formats.models.cntk_protobuf.functions import CONSTANT, PARAMETER, Function, FunctionGraph, Names, scope
from brainc.formats.models.cntk_protobuf.unpacked import UNPACKED, of_unpacked

_DOUBLE = 2  # as a variable's `data_type`
_DEFAULT_AXIS = "defaultDynamicAxis"


def read_protobuf_model(path: str) -> Network:
    with _about(path, "the model"):
        return _Reader(path, FunctionGraph(read_dictionary(path))).network()


@contextmanager
def _about(path: str, subject: str) -> Iterator[None]:
    try:
        yield
    except ModelFault as refusal:
        raise error(f"in {path}, {subject} {refusal.message}", Span(path), help=refusal.help) from None


def _shape(variable: StoredRecord) -> Shape:
    shape = variable.one("shape", tuple)
    if min(shape, default=1) < 1:
        help = "in CNTK, clone the model onto inputs of a fixed shape, and save it again"
        raise ModelFault("has a free or unknown dimension, and brainc compiles for fixed shapes", help)
    return shape


def _sequence_axis(variable: StoredRecord) -> str | None:
    return next((axis.name for axis in variable.many("dynamic_axis", StoredAxis) if axis.ordered), None)


class _Reader:
    def __init__(self, path: str, model: FunctionGraph) -> None:
        self._path, self._model = path, model
        self._draft, self._names = Draft(), Names()
        self._tensors: dict[str, Tensor] = {}  # by resolved uid
        self._stand_ins: dict[Tensor, str] = {}
        self._named: dict[Tensor, str] = {}
        self._operands = {f: [model.resolve(x) for x in f.inputs] for f in model.primitives()}
        self._declared = {model.resolve(uid): variable for uid, variable in model.variables.items()}

    def network(self) -> Network:
        model = self._model
        used = dict.fromkeys([*(x for operands in self._operands.values() for x in operands), *model.outputs])
        leaves = {uid: model.variables[uid] for uid in used if uid in model.variables and not model.maker(uid)}
        stored = {uid: x for uid, x in leaves.items() if x.one("kind", int) in (PARAMETER, CONSTANT)}
        self._add_inputs({uid: x for uid, x in leaves.items() if uid not in stored})
        model.name_functions(self._names)
        users = {x: f for f, operands in reversed(self._operands.items()) for x in operands}
        for uid, variable in stored.items():
            self._add_stored(uid, variable, users.get(uid))
        for function in self._in_order():
            with _about(self._path, f"the node `{function.name}` ({function.operation})"):
                self._translate(function)
        aliases = self._bare_names(stored) | self._name_results()
        outputs = [self._final(self._operand(uid)) for uid in model.outputs]
        records = self._records(outputs)
        groups = {"output": [self._named[y] for y in outputs]}
        groups["feature"] = [record.name for record in records if record.operation.endswith("InputValue")]
        kept = {record.name for record in records}
        double = any(x.get("data_type") == _DOUBLE for x in leaves.values() if x.get("kind") != CONSTANT)
        return rebuild(
            self._path,
            records,
            groups=groups,
            aliases={alias: name for alias, name in aliases.items() if name in kept},
            precision="double" if double else "float",
        )

    def _add_inputs(self, variables: dict[str, StoredRecord]) -> None:
        """Beside sequences, an input with only the batch axis has an axis of its own, and one sample a sequence."""
        mixed = any(map(_sequence_axis, variables.values()))
        for uid, variable in variables.items():
            name = self._draft.prefix = self._names.take(variable.one("name", str, "") or uid or "input")
            with _about(self._path, f"the input `{name}`"):
                if not variable.many("dynamic_axis", StoredAxis):
                    raise ModelFault("has no batch axis, which is not supported")
                axis = _sequence_axis(variable) or ("batch" if mixed else _DEFAULT_AXIS)
                operation = "SparseInputValue" if variable.one("is_sparse", bool) else "InputValue"
                x = self._draft.leaf(operation, _shape(variable), dynamicAxis="" if axis == _DEFAULT_AXIS else axis)
                self._named[x] = name
                self._tensors[uid] = self._draft("SequenceFirst", x) if mixed and not _sequence_axis(variable) else x

    def _add_stored(self, uid: str, variable: StoredRecord, user: Function | None) -> None:
        given, learned = variable.one("name", str, ""), variable["kind"] == PARAMETER
        name = self._names.take((scope(user) if user else "") + (given or ("parameter" if learned else "constant")))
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

    def _bare_names(self, stored: dict[str, StoredRecord]) -> dict[str, str]:
        """A parameter in a block also goes by its own name alone, if no other has that."""
        given = {uid: x.one("name", str, "") for uid, x in stored.items()}
        counts = Counter(given.values())
        return {name: self._named[self._tensors[uid]] for uid, name in given.items() if name and counts[name] == 1}

    def _in_order(self) -> Iterator[Function]:
        """Each function after its operands. Where a recurrence leaves none, the first in the file is next."""
        functions = list(self._operands)
        waiting, users = [], defaultdict(list)
        for number, function in enumerate(functions):
            makers = {self._model.maker(x) for x in self._operands[function]} - {None}
            waiting.append(len(makers))
            for maker in makers:
                users[maker].append(number)
        queue, done = sorted((count > 0, number) for number, count in enumerate(waiting)), set()
        while queue:
            if (number := heapq.heappop(queue)[1]) not in done:
                done.add(number)
                yield functions[number]
                for user in users[functions[number]]:
                    waiting[user] -= 1
                    if not waiting[user]:
                        heapq.heappush(queue, (False, user))

    def _operand(self, uid: str) -> Tensor:
        """A variable that is used before it is made has a placeholder in the file, which tells its type."""
        if uid in self._tensors:
            return self._tensors[uid]
        if uid not in self._declared:
            raise ModelFault(f"needs a variable `{uid[:100]}` that the file does not have")
        variable = self._declared[uid]
        axis = PER_SEQUENCE if variable.many("dynamic_axis", StoredAxis) else None
        x = self._draft.stand_in(uid, Type(_shape(variable), NamedAxis(uid) if _sequence_axis(variable) else axis))
        self._stand_ins[x] = uid
        return x

    def _translate(self, function: Function) -> None:
        d, uids = self._draft, self._operands[function]
        operands, attributes = (
            list(map(self._operand, uids)),
            function.record.one("attributes", StoredRecord, StoredRecord()),
        )
        d.prefix, first = function.name, len(d.tensors)
        results: Tensor | list[Tensor]
        if any(x.operation == UNPACKED for x in operands):
            results = of_unpacked(d, function.operation, attributes, operands)
        elif function.operation not in RULES:
            help = "a user function is code, which brainc never runs" if function.operation == "UserFunction" else ""
            raise ModelFault("has an operation that is not supported", help)
        elif len(uids) not in RULES[function.operation][1]:
            raise ModelFault(f"cannot take {len(uids)} inputs")
        else:
            results = RULES[function.operation][0](d, attributes, *operands)
        for number, y in enumerate(results if isinstance(results, list) else [results]):
            is_new = y.operation == UNPACKED or y in d.tensors[first:]
            self._tensors[function.output(number)] = y if is_new else d("Pass", y)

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
        if y is None or y.operation == UNPACKED or y.node.type.shape != x.node.type.shape:
            what = "the result of `sequence.unpack`" if y and y.operation == UNPACKED else "not what its users expect"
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
