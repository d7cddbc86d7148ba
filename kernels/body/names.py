"""Names for generated code. What comes from a user's file enters it only as an identifier or a comment."""

from __future__ import annotations

import re
from pathlib import PurePath

from brainc.lowering.ir.graph import Origin, Value

_LONGEST_NAME = 40
_LONGEST_QUOTE = 100
_MADE_UP = re.compile(r"\.(?:\w+Args\[|_|inputs\b|indexSequence\b)")  # from here on, a node's name is not the user's


def identifier(text: str) -> str:
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[-_LONGEST_NAME:].lstrip("_")
    return name if name[:1].isalpha() else f"v{name}"


def name_for(origin: Origin | None, role: str) -> str:
    """The user's name for a value; for a mere step towards a node, the nearest name and the step's role."""
    if origin is None:
        return role
    name = ("grad_" if origin.gradient else "") + identifier(_MADE_UP.split(origin.node, maxsplit=1)[0])
    return name if has_users_name(origin) else f"{name}_{role}"


def has_users_name(origin: Origin | None) -> bool:
    return origin is not None and origin.whole and not _MADE_UP.search(origin.node)


def name_of(value: Value) -> str:
    words = (getattr(value.op, field, None) for field in ("function", "reduction", "column"))
    return name_for(value.origin, next(filter(None, words), type(value.op).__name__.lower()))


def kernel_name(writes: list[Value], prefix: str) -> str:
    """After a node that the kernel finishes, or else after the last that it works on."""
    origins = [value.origin for value in writes if value.origin]
    origin = next((origin for origin in origins if origin.whole), origins[-1] if origins else None)
    return f"{prefix}_{name_for(origin, 'part')}"


def quote(origin: Origin | None) -> str | None:
    """The user's line, fit for a comment above the code that it became."""
    if origin is None or origin.span is None or not origin.span.line:
        return None
    span, prefix = origin.span, "gradient of " if origin.gradient else ""
    return f"{prefix}{_printable(PurePath(span.file).name)}:{span.line}  {_printable(span.text)}".rstrip()


def _printable(text: str) -> str:
    text = " ".join(text[: 20 * _LONGEST_QUOTE].split())  # one very long line may be quoted by every kernel
    shown = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_QUOTE])
    return shown + "..." if len(text) > _LONGEST_QUOTE else shown
