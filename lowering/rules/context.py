"""What the rules that lower nodes share: the values made so far, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from brainc.dsl.diagnostics.errors import Diagnostic, Label
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Origin, Shape, Value, label, plain_axis
from brainc.lowering.pairs.softmax import Softmaxes
from brainc.lowering.sparse import Sparse

Lowered = Value | Sparse


@dataclass(frozen=True)
class Feed:
    """The form in which the caller supplies an input or a parameter."""

    dtype: DType
    sparse: bool = False
    one_hot: bool = False  # sparse, as one index for each sample


@dataclass(frozen=True)
class Mode:
    """What a network is lowered for."""

    training: bool = False  # batch normalisation uses the minibatch's statistics, and dropout drops
    dropout_rate: float = 0
    streaming: bool = False  # sequences come in pieces, and delays carry their state from one to the next


DIFFER_IN_TRAINING = ("BatchNormalization", "Dropout", "EnvironmentInput", "RandomSample")
RANDOM_KEY = "random key"  # an input of two integers: a seed for this step, and the number of the first sample


@dataclass
class Context:
    """The state of one lowering: what was asked for, and the values and axes of the nodes so far."""

    stored: DType  # of results, and of the library's operands
    feeds: Mapping[str, Feed]
    mode: Mode
    updates: dict[str, Value] = field(default_factory=dict)  # new values for parameters, to commit after the step
    values: dict[Node, Lowered] = field(default_factory=dict)
    sources: dict[str, Value] = field(default_factory=dict)  # dense inputs and parameters, as supplied
    axes: dict[str, Axis] = field(default_factory=lambda: {PER_SEQUENCE.name: PER_SEQUENCE})
    axis_nodes: dict[str, Node] = field(default_factory=dict)  # the first node on each axis
    selections: dict[str, sequences.Runs] = field(default_factory=dict)  # what each `Where` axis emits
    runs: dict[Node, sequences.Runs] = field(default_factory=dict)  # index nodes that are known to ascend
    drawn: dict[Node, Value] = field(default_factory=dict)  # the classes in each `RandomSample`
    carried: dict[str, Value] = field(default_factory=dict)  # the inputs that hold a stream's state
    loop_axes: dict[Node, Axis] = field(default_factory=dict)  # for the nodes of the cycle that is being lowered
    softmaxes: Softmaxes = field(default_factory=Softmaxes)  # over pairs
    ratios: dict[str, tuple[Value, ...]] = field(default_factory=dict)  # the sums that each error rate is made of
    _dense: dict[Node, Value] = field(default_factory=dict)

    @property
    def real(self) -> DType:
        return self.stored.computed_in

    def axis(self, node: Node) -> Axis | None:
        if node.type.axis is None or node in self.loop_axes:
            return self.loop_axes.get(node)
        return self.axes.setdefault(node.type.axis.name, plain_axis(node.type.axis.name))

    def dense(self, node: Node) -> Value:
        value = self.values[node]
        if isinstance(value, Value):
            return value
        if node not in self._dense:
            self._dense[node] = label(value.dense(), Origin(node.name, node.span))
        return self._dense[node]

    def index(self, node: Node) -> Value:
        """A node's value as an index: the integers that it was made from, if it was."""
        value = self.dense(node)
        inner = value.inputs[0] if isinstance(value.op, p.Reshape) else value
        if inner.op == p.Map("cast") and inner.inputs[0].dtype is DType.INDEX:
            return b.reshape(inner.inputs[0], value.shape)
        return value

    def operand(self, node: Node, position: int, like: Node | None = None) -> Value:
        """A dense input of `node`, on the axis of `like` (by default the node's own) unless it has none."""
        value = self.dense(node.inputs[position])
        if value.axis is None:
            return value
        return sequences.onto(value, self.axis(like or node), self.mismatch(node, node.inputs[position], like))

    def mismatch(self, node: Node, operand: Node, like: Node | None = None) -> Diagnostic:
        """What to say if `operand` turns out not to have the lengths of `like`, or of the node's other operands."""
        like = like or next((other for other in node.inputs if other.type.axis == node.type.axis), node)
        labels = []
        for side in (like, operand):
            if side.type.axis and (maker := self.axis_nodes.get(side.type.axis.name)):
                labels.append(Label(maker.span, f"the sequences of `{side.name}` get their lengths here"))
        return Diagnostic(
            f"`{node.name}` needs `{like.name}` and `{operand.name}` to have sequences of equal lengths",
            node.span,
            tuple(labels),
            help="bring both to one axis: `BS.Sequences.Scatter` undoes a `Gather`, "
            "and `BS.Sequences.Last` gives one sample a sequence",
        )


def shape_of(node: Node) -> Shape:
    return node.type.shape[::-1]


Rule = Callable[[Context, Node], Lowered]
RULES: dict[str, Rule] = {}


def lowers(*operations: str) -> Callable[[Rule], Rule]:
    """Registers the rule for some of CNTK's operations. Its result is reshaped to the node's shape."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, rule))
        return rule

    return register
