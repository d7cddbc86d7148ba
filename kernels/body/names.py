"""Names for generated code. What comes from a user's file enters it only as an identifier or a comment."""

from __future__ import annotations

import re
from itertools import groupby

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.build import COMPARISONS
from brainc.lowering.ir.graph import DType, Origin, Value
from brainc.lowering.ir.indices import VIEWS

_LONGEST_NAME = 40
_NOUNS = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "matmul": "product",
    "div": "ratio",
    "neg": "negated",
    "where": "choice",
    "concat": "joined",
    "compact": "counts",
    "search": "index",
    "rangesum": "sum",
    "weightedsum": "sum",
    "pairdot": "dot",
    **dict.fromkeys(("input", "result"), "part"),
    **dict.fromkeys(("and", *COMPARISONS), "test"),
}


def identifier(text: str) -> str:
    """A long one keeps its end, from the start of a word if it has one there."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))
    if len(name) > _LONGEST_NAME:
        name = re.sub("^.*?_(?=[A-Za-z])", "", name[-_LONGEST_NAME:], count=1)
    return name if name[:1].isalpha() else f"v{name}"


def _stem(origin: Origin, *, local: bool) -> str:
    """What `Sequential` adds is shortened: `z.x.x.x` is `z_x`, and `model.arrayOfFunctions[2].W` is `model_2_W`.

    The `local` name of that is `W`, as on the line that defines it.
    """
    path = [part for part, _ in groupby(origin.users_name.replace(".arrayOfFunctions[", "[").split("."))]
    if local and path[-1] != "x" and path[-1].isidentifier():
        path = path[-1:]
    return ("grad_" if origin.gradient else "") + identifier(".".join(path))


def stem_of(value: Value) -> str:
    """The nearest of the user's names."""
    return _stem(value.origin, local=True) if value.origin else _role(value)


def has_users_name(origin: Origin | None) -> bool:
    return origin is not None and origin.whole and origin.users_name == origin.node


def name_for(origin: Origin | None, role: str, *, local: bool = False) -> str:
    """The user's name for a value; for a mere step towards a node, the nearest name and the step's role."""
    if origin is None:
        return role
    stem = _stem(origin, local=local)
    return stem if has_users_name(origin) else f"{stem}_{role}"


def _role(value: Value) -> str:
    words = (getattr(value.op, field, None) for field in ("function", "reduction", "column"))
    word = next(filter(None, words), type(value.op).__name__.lower())
    return _NOUNS.get(word, word)


def name_of(value: Value, *, local: bool = True) -> str:
    """A variable has the `local` name, and a buffer the whole path."""
    if isinstance(value.op, p.Input) and value.op.name.endswith((".indices", ".values")):  # of a sparse input
        return identifier(value.op.name)
    return name_for(value.origin, _role(value), local=local)


def address_name(value: Value, depth: int = 8) -> str | None:
    """What an index or a test stands for, if it follows from the layout alone, within `depth` operations.

    Such a value is shared by all nodes that need it, so the one that it is credited to says nothing about it.
    """
    op = value.op
    if value.dtype.is_real or not depth:
        return None
    if isinstance(op, p.Rows | p.Table):
        return "row" if isinstance(op, p.Rows) else "sequence" if op.column == "order" else op.column
    if isinstance(op, (p.Spread, p.Gather, *VIEWS)):
        return address_name(value.inputs[0], depth - 1)
    if not isinstance(op, p.Map) or op.function not in ("add", "sub", "where", "and", *COMPARISONS):
        return None
    names = [address_name(x, depth - 1) for x in value.inputs if not isinstance(x.op, p.Constant)]
    if not names or None in names:
        return None
    if op.function == "where":
        return names[1] if len(names) > 1 else "offset"
    if value.dtype is DType.BOOL:
        return "started" if (op.function, names) == ("ge", ["time"]) else "in_range"
    if op.function == "sub" and names in (["end", "start"], ["row", "start"]):
        return "length" if names[0] == "end" else "time"
    if set(names) <= {"time", "length", "count", "sequence", "offset"}:
        return "offset"
    if isinstance(shift := value.inputs[1].op, p.Constant):
        goes_back = (op.function == "sub") == (shift.value > 0)
        if names == ["end"] and op.function == "sub" and shift.value == 1:
            return "last_row"
        return "earlier_row" if goes_back else "later_row"
    return "row"


def kernel_name(writes: list[Value], prefix: str) -> str:
    """After a node that the kernel finishes, or else after the last that it works on."""
    origins = [value.origin for value in writes if value.origin]
    origin = next((origin for origin in origins if origin.whole), origins[-1] if origins else None)
    return f"{prefix}_{name_for(origin, 'part')}"
