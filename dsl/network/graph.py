"""The typed graph that a network's text becomes: nodes, and the operation that each of them names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, Span, error, suggest
from brainc.dsl.diagnostics.source import Call, Site
from brainc.dsl.network.axes import REDUCE_PAIRS, is_pairs
from brainc.dsl.network.types import NamedAxis, Shape, Type

if TYPE_CHECKING:
    from fractions import Fraction

GROUPS = ("feature", "label", "criterion", "evaluation", "output")
UNTYPED = Type(())  # no node has this type once inference has ended
REQUIRED = object()  # the default of a field that has none

# For each of the first two axes, a scale and a shift: cell i of a node lies at scale * i + shift in its input.
Coordinates = tuple[tuple["Fraction | int", "Fraction | int"], ...]


class Node:
    """One value of a network: an operation, its inputs and options, its type, and where the user made it."""

    __slots__ = ("attrs", "inputs", "name", "op", "options", "site", "symbol", "tag", "top_level", "type")

    def __init__(self, name: str, op: Op, options: dict[str, Any], site: Site) -> None:
        self.name = name
        self.op = op
        self.inputs: list[Node] = []
        self.options = options  # as the user gave them; the type rule reads these
        self.attrs: dict[str, Any] = {}  # what they come to for the inputs' types; the type rule writes these
        self.type = UNTYPED
        self.site = site
        self.tag = ""
        self.symbol = ""  # the operator that made it, if one did
        self.top_level = False  # whether its name is a member of the network's record

    @property
    def span(self) -> Span:
        """The innermost place in the user's files that made this node."""
        return self.site.span

    @property
    def calls(self) -> list[Call]:
        """The calls that made this node, innermost first."""
        return list(self.site.call or ())

    @property
    def title(self) -> str:
        """The operator or function that the user wrote to make this node."""
        return self.site.entry.function if self.site.entry else self.symbol or self.op.name

    def describe(self, depth: int = 2) -> str:
        """A short way to refer to this node in the user's own names, such as `x` or `keep > 0`."""
        if self.options.get("literal"):
            return f"{self.options['value']:g}"
        if self.top_level or not self.inputs:
            return self.name
        if depth == 0 or len(self.inputs) > 3:
            return f"{self.op.name}(...)"
        operands = [x.describe(depth - 1) for x in self.inputs]
        if len(operands) != 2 or self.symbol in ("", "!"):
            return f"{self.op.name}({', '.join(operands)})"
        wrapped = (f"({text})" if " " in text and text[-1] != ")" else text for text in operands)
        return f" {self.symbol} ".join(wrapped)

    def __repr__(self) -> str:
        return f"<{self.name} = {self.op.name}>"


def require_steps(outputs: Iterable[Node]) -> None:
    for node in outputs:
        if is_pairs(node.type.axis):
            message = f"`{node.name}` has a sample for each pair of steps, so it cannot be an output"
            raise Error(node.site.diagnostic(message, help=REDUCE_PAIRS))


class Field(NamedTuple):
    """An option of an operation. `kind` is one of those in `ops/kinds.py`."""

    kind: Callable[[Any], Any]
    default: Any = REQUIRED
    own: bool = False  # CNTK does not read it, so a name in the scopes around the record must not be taken for it


class Axes(Protocol):
    """What a type rule may ask about the network's dynamic axes."""

    def axis(self, key: Hashable, name: str, maker: Node) -> NamedAxis:
        """The axis that `key` identifies. A new one is called `name`, or nearly so."""

    def representative(self, node: Node) -> Node:
        """The first node that is computed in the same way from the same inputs, and so has the same values."""

    def meet(self, node: Node, *operands: Node) -> NamedAxis | None:
        """The axis of `node`, which combines `operands` sample by sample."""

    def warn(self, node: Node, message: str, labels: list[Label], help: str = "") -> None:
        """Gives the node a warning, in place of any from an earlier try at its type."""


class Op:
    """An operation's signature and its rules."""

    arity: tuple[int, int] = (1, 1)  # the fewest and the most inputs
    fields: Mapping[str, Field] = {}  # what it reads from its record, into `Node.options`
    late = False  # its inputs are evaluated after it is made, so it can close a cycle
    pure = True  # equal inputs and attributes give equal values
    has_value = True

    def __init__(self, name: str) -> None:
        self.name = name

    def prepare(self, node: Node) -> None:
        """Checks a new node's options against each other. It may turn the node into one of another operation."""

    def offer(self, node: Node) -> Iterable[tuple[Node, Shape]]:
        """Shapes for those inputs that are parameters and have dimensions to infer."""
        return ()

    def infer(self, node: Node, axes: Axes) -> Type:
        """The node's type, from the whole types of its inputs. Sets `node.attrs`, or raises `Fault`."""
        raise NotImplementedError

    def estimate(self, node: Node) -> Shape:
        """In a cycle, the likely shape while some inputs are still unknown; () if there is no telling."""
        return ()

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        """The inputs in which the node's cells have a place. `Crop` follows these to find its offsets."""
        return ()

    def reads_whole(self, node: Node) -> Sequence[Node]:
        """The inputs of which it needs all steps at once, and which therefore cannot be in a recurrence with it."""
        return ()

    def needs_steps(self, node: Node) -> Sequence[Node]:
        """The inputs whose samples it takes for the steps of a sequence, and which therefore cannot be on pairs."""
        return node.inputs if self.late else self.reads_whole(node)

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False)
class Network:
    """A checked network, whose nodes all have types. Everything after the language starts from this."""

    nodes: list[Node]  # inputs before their users, except for the input of a delay in a cycle
    by_name: dict[str, Node]
    groups: dict[str, list[Node]]  # for each of GROUPS
    aliases: dict[str, Node]  # top-level names whose node took another name
    warnings: list[Diagnostic]
    precision: str = "float"  # of the saved model that it was read from
    caveats: tuple[Diagnostic, ...] = ()  # those of the warnings that are about that file, and hold wherever it is used

    @property
    def learnable_count(self) -> int:
        """In a network with a criterion, a parameter that nothing reads can learn nothing, and CNTK leaves it out."""
        used = {x for node in self.nodes for x in node.inputs} if self.groups["criterion"] else self.nodes
        return sum(node.type.size for node in used if node.attrs.get("learningRateMultiplier"))

    def named(self, *operations: str) -> dict[str, Node]:
        """The nodes of these operations, under each of their names."""
        return {name: node for name, node in (self.by_name | self.aliases).items() if node.op.name in operations}

    def operands(self, operation: str, place: int) -> set[Node]:
        """What the nodes of an operation have at that place among their inputs."""
        return {node.inputs[place] for node in self.nodes if node.op.name == operation}

    def meant_by(self, names: Iterable[str]) -> dict[str, Node]:
        """All its names; and those of `names` that differ from just one node's only in case, as a config's may."""
        known, spellings = self.aliases | self.by_name, dict[str, set[Node]]()
        for name, node in known.items():
            spellings.setdefault(name.lower(), set()).add(node)
        unique = {name: nodes.pop() for name, nodes in spellings.items() if len(nodes) == 1}
        return {name: unique[name.lower()] for name in names if name.lower() in unique} | known

    def find(self, name: str) -> Node:
        node = self.by_name.get(name) or self.aliases.get(name)
        if node is None:
            raise error(f"the network has no node `{name}`", help=suggest(name, [*self.by_name, *self.aliases]))
        return node
