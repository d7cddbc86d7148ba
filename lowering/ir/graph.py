"""The primitive graph: typed, immutable values, and the traversals that every pass shares.

Shapes here are in array order (the last axis varies fastest), the reverse of BrainScript's, so NumPy's
broadcasting rule is BrainScript's. A value on an axis has one more, leading dimension: its rows.
"""

from __future__ import annotations

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum, StrEnum, auto
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar

from brainc.dsl.diagnostics.errors import Span

if TYPE_CHECKING:
    from sympy import Expr

Shape = tuple[int, ...]  # in array order: the last dimension varies fastest


class DType(StrEnum):
    """An element type, under the name that NumPy, torch and Triton give it."""

    HALF = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT = "float32"
    DOUBLE = "float64"
    INDEX = "int64"
    SMALL_INDEX = "int32"  # only inside kernels
    BOOL = "bool"

    @property
    def bytes(self) -> int:
        return {"float16": 2, "bfloat16": 2, "float32": 4, "int32": 4, "bool": 1}.get(self.value, 8)

    @property
    def is_real(self) -> bool:
        return self not in (DType.INDEX, DType.SMALL_INDEX, DType.BOOL)

    @property
    def computed_in(self) -> DType:
        return DType.FLOAT if self in (DType.HALF, DType.BFLOAT16) else self


PRECISIONS = {"float": DType.FLOAT, "double": DType.DOUBLE, "half": DType.HALF, "bfloat16": DType.BFLOAT16}


@dataclass(frozen=True)
class Axis:
    """A dynamic axis, and how its lengths follow from another's. Axes of one name and kind are one axis."""

    name: str
    parent: Axis | None = field(default=None, compare=False)
    window: tuple[int, int] | None = field(default=None, compare=False)  # a time slice of the parent
    after: Axis | None = field(
        default=None, compare=False, kw_only=True
    )  # each sequence has its steps, then the parent's
    repeat: int = 0  # this many rows for each of the parent's
    entries: bool = False  # a sparse input's entries; its "sequences" are samples
    made_by: Value | None = field(default=None, compare=False, repr=False)  # the `Compact` that it waits for
    running: bool = False  # only RUNNING is; a user may give an axis its name
    pairing: Pairing | None = field(default=None, compare=False, repr=False)  # if it is a pair axis

    def __hash__(self) -> int:  # the generated one builds a tuple, at every look-up of a layout
        return hash(self.name)


@dataclass(frozen=True, eq=False)
class Pairing:
    """The rows of a pair axis: each query with the keys' rows from its `low` up to its `high`, in its own sequence."""

    queries: Axis
    keys: Axis
    causal: bool
    window: int
    from_end: bool  # the last query is at the step of the last key, in place of the first at that of the first
    stored: DType  # the network's precision, in which a GPU multiplies the operands of products
    low: Value
    high: Value


@lru_cache
def plain_axis(name: str) -> Axis:
    """The same object each time, as a rule: a minibatch's layouts find that sooner than an equal one."""
    return Axis(name)


PER_SEQUENCE = Axis("per sequence")
RUNNING = Axis("running sequences", running=True)  # inside a loop: those that have not ended, the longest first


@dataclass(frozen=True)
class Type:
    """The shape of one sample, its element type, and the axis along which there are more of them."""

    shape: Shape
    dtype: DType
    axis: Axis | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.size * self.dtype.bytes

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + (f" on {self.axis.name}" if self.axis else "")


_MADE_UP = re.compile(r"\.(?:\w+Args\[|_|inputs\b|indexSequence\b)")  # from here on, a node's name is not the user's


@dataclass(frozen=True)
class Origin:
    """The user's node that a value is, or helps to compute."""

    node: str
    span: Span | None = None
    whole: bool = True  # the node's own value, as opposed to a step towards it
    gradient: bool = False

    @property
    def users_name(self) -> str:
        """Of the nearest node that the user named: `y`, for the operand `y.PlusArgs[0]`."""
        return _MADE_UP.split(self.node, maxsplit=1)[0]


class Placement(Enum):
    """Where the scheduler may compute a primitive."""

    FREE = auto()  # nowhere: it only changes the place at which its first input is read
    WHERE_USED = auto()  # inside each kernel that needs it, unless computing it once is cheaper
    ANCHOR = auto()  # once, in a kernel that may compute other values too
    ALONE = auto()  # in a launch of its own, from operands that are in memory


class Read(NamedTuple):
    """An element of an input. `own_row` says whether it is in the row that is being computed."""

    value: Value
    at: tuple[Expr, ...]
    own_row: bool = True


Gradients = Sequence["Value | None"]


@dataclass(frozen=True, eq=False)
class Primitive:
    """A primitive, with its rules. In each of them `y` is a value that the primitive computes.

    Subclasses are frozen dataclasses, so equal operations compare equal. One that lacks its `placement` or an abstract
    rule cannot be defined; the base of a family says `abstract=True`. The other rules have a default.
    """

    placement: ClassVar[Placement]
    same_memory: ClassVar[bool] = False  # the result holds the first input's numbers, in the same order
    shares_across_rows: ClassVar[bool] = False  # an input on another axis than the result is read again for every row
    has_inner_loop: ClassVar[bool] = False  # one element takes a loop, so it is dear to compute twice
    is_layout: ClassVar[bool] = False  # it stands for the layout of an axis, or is read from there
    cacheable: ClassVar[bool] = True  # of parameters alone, its result may be kept from run to run

    def __init_subclass__(cls, abstract: bool = False) -> None:
        missing = [name for name in dir(cls) if getattr(getattr(cls, name), "__isabstractmethod__", False)]
        if not hasattr(cls, "placement"):
            missing.append("placement")
        if missing and not abstract:
            raise TypeError(f"the primitive {cls.__name__} does not state its {', '.join(missing)}")

    @abstractmethod
    def expected_type(self, y: Value) -> Type:
        """The type that y must have. What its inputs leave open, such as a reshape's shape, is taken from y.

        Raises `IllTyped`, through `require`, if the inputs do not fit.
        """

    @abstractmethod
    def reads(self, y: Value, index: tuple[Expr, ...]) -> Sequence[Read]:
        """The elements that it reads at `index` of its domain. Fusion relies on there being no others."""

    @abstractmethod
    def gradient(self, dy: Value, y: Value) -> Gradients:
        """The gradients of y's leading inputs, or None where none flows. The caller sums what was broadcast."""

    @abstractmethod
    def keeps_to_its_row(self, y: Value) -> bool:
        """Whether a row of y needs no other row of its axis, so that it can be part of a loop's step."""

    def domain(self, y: Value) -> Type:
        """What a kernel iterates over to compute y."""
        return y.type

    def data_inputs(self, y: Value) -> Sequence[Value]:
        """The inputs whose numbers it uses."""
        return y.inputs

    def layout_inputs(self, y: Value) -> Sequence[Value]:
        """The inputs that only stand for the layout of an axis."""
        return ()

    def differentiable_inputs(self, y: Value) -> Sequence[Value]:
        """The inputs that a gradient reaches, if they are real."""
        return y.inputs

    def body(self) -> Graph:
        """The graph inside it, if it is a loop."""
        return {}

    def options(self) -> list[str]:
        """Its fields as they are printed, without those at their defaults."""
        shown = []
        for option in fields(self):
            value = getattr(self, option.name)
            if not option.repr or value == option.default or (value is False and option.default is MISSING):
                continue
            if value is True:
                shown.append(option.name)
            elif isinstance(value, str):
                shown.append(repr(value))
            else:
                shown.append(f"{option.name}={value.name if isinstance(value, Axis) else value}")
        return shown


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """The result of one primitive. Only `origin` is ever set after construction, and only once."""

    op: Primitive
    inputs: tuple[Value, ...]
    type: Type
    origin: Origin | None = None
    serial: int = field(default_factory=count().__next__, init=False)  # larger than that of any of its inputs

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def axis(self) -> Axis | None:
        return self.type.axis

    def __repr__(self) -> str:
        return f"<{self.op}: {self.type}>"


Graph = Mapping[str, Value]  # the outputs, by name


Vertex = TypeVar("Vertex")  # a value, unless the caller says what its inputs are


def in_order(roots: Iterable[Vertex], inputs_of: Callable[[Vertex], Iterable[Vertex]] | None = None) -> list[Vertex]:
    """Every value that the roots depend on, inputs first."""
    inputs_of = inputs_of or attrgetter("inputs")
    ordered: list[Vertex] = []
    seen: set[Vertex] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(inputs_of(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(inputs_of(child))))
                    break
            else:
                ordered.append(stack.pop()[0])
    return ordered


def since(sources: Collection[Value], roots: Iterable[Value]) -> list[Value]:
    """`in_order`, but not past values that are too old to depend on the sources. It keeps many loops linear."""
    oldest = min((source.serial for source in sources), default=math.inf)
    return in_order(roots, lambda value: () if value.serial < oldest or value in sources else value.inputs)


def label(value: Value, origin: Origin | None) -> Value:
    """Credits `value`, and the unlabelled values that lead to it, to `origin`."""
    if origin is not None and value.origin is None:
        part, whole = replace(origin, whole=False), [value]
        while whole[-1].op.same_memory:
            whole.append(whole[-1].inputs[0])
        for step in in_order([value], lambda v: [i for i in v.inputs if i.origin is None]):
            step.origin = origin if step in whole else part
    return value


def with_inputs(value: Value, inputs: Iterable[Value]) -> Value:
    inputs = tuple(inputs)
    return value if inputs == value.inputs else Value(value.op, inputs, value.type, value.origin)


def rewrite(graph: Graph, rule: Callable[[Value], Value]) -> dict[str, Value]:
    """Applies `rule` to each value, after its inputs have been rewritten."""
    new: dict[Value, Value] = {}
    for value in in_order(graph.values()):
        new[value] = label(rule(with_inputs(value, (new[i] for i in value.inputs))), value.origin)
    return {name: new[value] for name, value in graph.items()}


def substitute(graph: Graph, replacements: Mapping[Value, Value]) -> dict[str, Value]:
    new = dict(replacements)
    for value in since(replacements, graph.values()):
        if value not in replacements:
            new[value] = with_inputs(value, (new.get(x, x) for x in value.inputs))
    return {name: new[value] for name, value in graph.items()}


def depending_on(values: Iterable[Value], is_source: Callable[[Value], bool]) -> set[Value]:
    """Those of `values` (inputs first) that are sources or are computed from one."""
    found: set[Value] = set()
    for value in values:
        if is_source(value) or not found.isdisjoint(value.inputs):
            found.add(value)
    return found


def between(sources: Collection[Value], roots: Iterable[Value]) -> set[Value]:
    """The values through which the sources reach the roots, both included."""
    return depending_on(since(sources, roots), sources.__contains__)


def storage(value: Value) -> Value:
    """The value whose buffer holds this one."""
    while value.op.same_memory:
        value = value.inputs[0]
    return value
