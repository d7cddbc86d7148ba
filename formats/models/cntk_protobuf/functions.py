"""The functions and variables of a saved model, with its blocks opened and everything given a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredRecord

# In the order of their numbers in the file.
OPERATIONS = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal Softmax Hardmax TransposeAxes Where Slice Dropout Reshape
    Pooling SumAll Plus Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
    ScatterPacked Times TransposeTimes Convolution SquaredError CrossEntropyWithSoftmax ClassificationError PastValue
    FutureValue ReduceElements BatchNormalization Clip Select Splice Combine RandomSample RandomSampleInclusionFrequency
    ROIPooling Logistic OptimizedRNNStack ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block
    Unpooling LambdaRank NDCG EditDistanceError NoOp LabelsToGraph StopGradient ELU ForwardBackward
    CosDistanceWithNegativeSamples OneHot Pow ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid
    RandomDistribution Sinh Cosh UnpackBatch ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
    LatticeSequenceWithSoftmax Cast EyeLike CustomProxy StraightThrough Tan Atan ConvolutionSequenceShape
""".split()  # noqa: SIM905
INPUT, PARAMETER, CONSTANT = 0, 2, 3  # kinds of variable
_NAME_LENGTH = 200
_DEEPEST_BLOCK = 50  # in a damaged file, a block can be its own body
_OUTPUT = "_Output_"


class Names:
    """Gives out each name once."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted = wanted[-_NAME_LENGTH:]
        while self._uses[name]:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] += 1
        return name


@dataclass(eq=False)
class Function:
    uid: str
    operation: str
    inputs: list[str]
    record: StoredRecord
    given_name: str
    name: str = ""
    block: Function | None = field(default=None, repr=False)  # the one that it lies in

    @classmethod
    def of(cls, record: StoredRecord) -> Function:
        uid = record.one("uid", str)
        try:
            operation = "UserFunction"
            if "user_defined_state" not in record:
                number = record.one("op", int)
                operation = OPERATIONS[number] if 0 <= number < len(OPERATIONS) else f"number {number}"
            return cls(uid, operation, record.many("inputs", str), record, record.one("name", str, ""))
        except ModelFault as refusal:
            raise ModelFault(f"has a function `{uid[:100]}` that {refusal.message}", refusal.help) from None

    def output(self, number: int) -> str:
        return f"{self.uid}{_OUTPUT}{number}"

    @property
    def kind(self) -> str:
        """What the user knows it as: a layer's name, or the operation's."""
        words = self.record.one("block_function_op_name", str, self.operation)[:60].split("::")
        return "".join(c for word in words for c in word if c.isalnum()) or "Block"


class FunctionGraph:
    """The functions and variables of a file, with each block's placeholders leading to its arguments."""

    def __init__(self, record: StoredRecord) -> None:
        if "primitive_functions" not in record:
            help = "if it is a trainer's checkpoint (`.ckp`), open the file of the same name without that ending"
            raise ModelFault("has no functions", help)
        self.variables = {x.one("uid", str): x for x in record.many("inputs", StoredRecord)}
        self._functions = {f.uid: f for f in map(Function.of, record.many("primitive_functions", StoredRecord))}
        self._arguments: dict[str, str] = {}  # a block's placeholder, and what it stands for
        self._resolved: dict[str, str] = {}
        self._root = self._function(record.one("root", str))
        self.outermost_first = self._open_blocks()
        reached = set(self.outermost_first)
        self.functions = [f for f in self._functions.values() if f in reached]
        self.outputs = list(dict.fromkeys(map(self.resolve, self.outputs_of(self._root))))

    def _function(self, uid: str) -> Function:
        if uid not in self._functions:
            raise ModelFault(f"refers to a function `{uid[:100]}` that it does not have")
        return self._functions[uid]

    def maker(self, uid: str) -> Function | None:
        return self._functions.get(uid.rpartition(_OUTPUT)[0])

    def _body(self, block: Function) -> Function:
        return self._function(block.record.one("block_function_composite", StoredRecord).one("root", str))

    def _open_blocks(self) -> list[Function]:
        found, seen = [self._root], {self._root}
        for function in found:
            inner: list[tuple[Function | None, Function | None]] = []
            if function.operation == "Block":
                inner.append((self._body(function), function))
                sides = (f"block_function_composite_arguments_map_{side}" for side in ("keys", "values"))
                self._arguments.update(zip(*(function.record.many(side, str) for side in sides), strict=False))
            for other, block in [*inner, *((self.maker(x), function.block) for x in function.inputs)]:
                if other and other not in seen:
                    other.block = block
                    found.append(other)
                    seen.add(other)
        return found

    def outputs_of(self, function: Function) -> list[str]:
        inner = function
        for _ in range(_DEEPEST_BLOCK):
            if inner.operation != "Block":
                break
            inner = self._body(inner)
        count = {"Combine": len(inner.inputs), "TopK": 2}.get(inner.operation, 1)
        return [function.output(number) for number in range(count)]

    def _step(self, uid: str) -> str | None:
        function, number = self.maker(uid), uid.rpartition(_OUTPUT)[2]
        if function is None or not (number.isascii() and number.isdigit() and len(number) < 9):
            return self._arguments.get(uid)
        if function.operation == "Combine" and int(number) < len(function.inputs):
            return function.inputs[int(number)]
        return self._body(function).output(int(number)) if function.operation == "Block" else None

    def resolve(self, uid: str) -> str:
        """The input, parameter or primitive's output that a variable stands for."""
        path: dict[str, None] = {}
        while uid not in self._resolved and (further := self._step(uid)) is not None:
            if uid in path:
                raise ModelFault(f"has a variable `{uid[:100]}` that stands for itself")
            path[uid], uid = None, further
        uid = self._resolved.get(uid, uid)
        self._resolved.update(dict.fromkeys(path, uid))
        return uid

    def primitives(self) -> Iterator[Function]:
        return (f for f in self.functions if f.operation not in ("Block", "Combine"))

    def needed_by(self, uids: Iterable[str]) -> set[Function]:
        """The primitives that some variables are computed by."""
        needed, pending = set(), list(uids)
        while pending:
            if (function := self.maker(self.resolve(pending.pop()))) and function not in needed:
                needed.add(function)
                pending += function.inputs
        return needed

    def name_functions(self, names: Names) -> None:
        """The user's names are kept. Others are numbered within their block, as in `LSTM2.Times1`."""
        for function in self.functions:
            function.name = ""
        counts: Counter[object] = Counter()
        numbers = {}
        for function in sorted(self.functions, key=lambda f: (len(f.uid), f.uid)):  # a uid ends in a counter
            counts[function.block, function.kind] += 1
            numbers[function] = counts[function.block, function.kind]
        for function in self.outermost_first:
            if function.given_name and function.operation != "Combine":
                function.name = names.take(function.given_name)
        for function in self.outermost_first:
            function.name = function.name or names.take(f"{scope(function)}{function.kind}{numbers[function]}")


def scope(function: Function) -> str:
    return f"{function.block.name}." if function.block else ""
