"""What a command or a module computes of a network, and what it must be given for that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.ops.lattices import LATTICE, WITH_INPUT
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.lower import INPUTS, PARAMETER, STATISTICS, lower, needed_nodes
from brainc.lowering.rules.context import Feed
from brainc.lowering.rules.sources import is_constant

INDEX_OPERANDS = {"GatherPacked": 0, "PackedIndex": 1, "ScatterPacked": 1}  # which input holds positions
_WORD_LABELS = {"ClassBasedCrossEntropyWithSoftmax": 0, "NCEBasedCrossEntropyWithSoftmax": 0}
_DIFFERENTIATED = ""  # no node has this name


def choose_outputs(network: Network, names: Sequence[str], how: str, *, required: bool = True) -> dict[str, Node]:
    outputs = {name: network.find(name) for name in names} or {node.name: node for node in network.groups["output"]}
    if required and not outputs:
        raise error(
            "the network names no outputs", help=f"add a line such as `outputNodes = (y)`, or choose with {how}"
        )
    return outputs


def is_learnable(node: Node) -> bool:
    return bool(node.attrs.get("learningRateMultiplier"))


@dataclass(frozen=True)
class Graphs:
    """A selection as primitives."""

    outputs: dict[str, Value]
    differentiated: Value | None
    wanted: dict[str, Value]  # the inputs and parameters to give gradients for, by the gradient's name

    @property
    def roots(self) -> list[Value]:
        return [*self.outputs.values(), *filter(None, [self.differentiated])]


@dataclass
class Selection:
    """Some outputs of a network, and perhaps a node to differentiate. `nodes` are all that those need, in order."""

    network: Network
    outputs: dict[str, Node]
    precision: DType
    grad: Node | None = None
    unused_inputs: bool = True  # whether inputs that nothing needs still get their gradient of zeros
    nodes: list[Node] = field(init=False)
    inputs: list[Node] = field(init=False)

    @classmethod
    def of(cls, network: Network, outputs: Iterable[Node], precision: DType) -> Selection:
        return cls(network, {node.name: node for node in outputs}, precision)

    def __post_init__(self) -> None:
        roots = list(self.outputs.values())
        if self.grad:
            inputs = [node for node in self.network.nodes if node.op.name == "InputValue" and self.unused_inputs]
            roots += [self.grad, *inputs, *filter(is_learnable, self.network.nodes)]
        self.nodes = needed_nodes(self.network, roots)
        self.inputs = [node for node in self.nodes if node.op.name in INPUTS]

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs.values(), *filter(None, [self.grad])]

    @property
    def indices(self) -> set[Node]:
        """The nodes whose values are used as positions."""
        places = INDEX_OPERANDS | _WORD_LABELS | {WITH_INPUT: LATTICE}
        return {node.inputs[places[node.op.name]] for node in self.nodes if node.op.name in places}

    def parameters(self, given: Iterable[str] = ()) -> list[Node]:
        """Those that need a buffer. A constant is compiled in, unless it is given another value."""
        given = set(given)
        stored = [node for node in self.nodes if node.op.name in (PARAMETER, *STATISTICS)]
        return [n for n in stored if n.name in given or n.op.name != PARAMETER or not is_constant(n)]

    def declared_feeds(self) -> dict[str, Feed]:
        """Indices stay in float32 beside half types, which cannot count past 256 or 2,048."""
        indices = self.indices
        return {
            node.name: Feed(self.precision.computed_in if node in indices else self.precision, node.type.sparse)
            for node in self.inputs
        }

    def graphs(self, feeds: dict[str, Feed]) -> Graphs:
        if self.grad is None:
            return Graphs(lower(self.network, self.outputs, self.precision, feeds).outputs, None, {})
        dense = [node for node in self.inputs if not feeds[node.name].sparse]
        sources = {f"grad.{node.name}": node for node in (*dense, *filter(is_learnable, self.nodes))}
        if clash := sources.keys() & self.outputs.keys():
            raise error(f"the output `{min(clash)}` has the name of a gradient", help="rename the node")
        lowering = lower(self.network, {**self.outputs, **sources, _DIFFERENTIATED: self.grad}, self.precision, feeds)
        wanted = {key: lowering.sources[node.name] for key, node in sources.items()}
        return Graphs({name: lowering.outputs[name] for name in self.outputs}, lowering.exact[_DIFFERENTIATED], wanted)
