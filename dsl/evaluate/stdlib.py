"""Loads the standard library from `library/*.bs`, one definition at a time.

A definition starts in the first column, and its further lines are indented. So names are found without parsing, and
a definition is parsed when a network first uses it: start-up does not slow down as the library grows.
A file `BS.Loop.bs` holds the members of the record `BS.Loop`; a file in lower case adds to the top level.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.parser import parse
from brainc.dsl.values import Record, Thunk, member_path

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "library")

# CNTK's functions, records and operations that brainc does not have.
_UNBUILT = {
    "CRF": "use `CRFLoss` or `CRFLayer`",
    "SequenceDecoder SequenceDecoderNode": "use `Viterbi`",
    "SequenceWithSoftmax": "as in CNTK, it is an operation with no function: write `new ComputationNode`",
    "Shift": "use `PastValue` or `FutureValue`",
    "TimeReverse": "run the recurrence backwards, with `FutureValue` or `goBackwards=true`",
}
# The operations that CNTK made only for its Python API.
_ONLY_IN_PYTHON = """
    Assign Cast ConstantOp ExponentialLinearUnit Gather OutputMultiplexer Padding RandomDistribution ToBatchAxisNode
    ToSequence ToSequenceLike TopK UnpackBatchAxis UnpackSequence UserDefinedV2Function
"""


def instead_of(name: str) -> str | None:
    """What to use for one of CNTK's names that is not built. Asked only of a name that does not exist."""
    return next((advice for names, advice in _UNBUILT.items() if name in names.split()), None)


def instead_of_operation(name: str) -> str | None:
    if name in _ONLY_IN_PYTHON.split():
        return "it belongs to CNTK's Python API; docs/library.md lists the functions that a script can use"
    return instead_of(name)


@cache
def definitions() -> dict[str, Place]:
    """The text of each definition, by its full name, such as `BS.Loop.Count`."""
    found = {}
    for file in sorted(name for name in os.listdir(_FOLDER) if name.endswith(".bs")):
        with open(os.path.join(_FOLDER, file), encoding="utf-8") as text:
            source = Source(f"<library>/{file}", text.read(), library=True)
        record = file.removesuffix(".bs") if file[0].isupper() else ""
        heads = list(re.finditer(r"^\w+", source.text, re.MULTILINE))
        for head, end in zip(heads, [*(later.start() for later in heads[1:]), len(source.text)], strict=True):
            found[member_path(record, head[0])] = Place(source, head.start(), end)
    return found


def elsewhere(name: str) -> str:
    """A help text if a record of the library has a member `name`, else ""."""
    return next((f"did you mean `{full}`?" for full in definitions() if full.endswith(f".{name}")), "")


def scope(evaluate: Callable[[syntax.Expression, Record, str], Any]) -> Record:
    """A fresh instance of the library: its shared nodes, such as `BS.Constants.One`, belong to one network."""
    records = {"": Record({}, None, None)}

    def record_at(path: str, text: Place) -> Record:
        if path not in records:
            outer_path, _, name = path.rpartition(".")
            outer = record_at(outer_path, text)
            records[path] = Record({}, outer, None, path)
            outer.members[name] = Thunk(syntax.Literal(records[path], text), outer, path, name)
        return records[path]

    def load(text: Place, record: Record, path: str) -> Any:
        return evaluate(_parsed(text), record, path)

    for path, text in definitions().items():
        record_path, _, name = path.rpartition(".")
        record = record_at(record_path, text)
        record.members[name] = Thunk(syntax.Deferred(partial(load, text, record, path), text), record, path, name)
    return records[""]


@cache
def _parsed(text: Place) -> syntax.Expression:
    (definition,) = parse(*text)
    return definition.value
