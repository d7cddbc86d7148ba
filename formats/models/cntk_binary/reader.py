"""Reads the model files that CNTK's BrainScript training writes. `docs/cntk-binary.md` describes the layout."""

from __future__ import annotations

import mmap
from collections.abc import Sequence

from brainc.dsl import limits
from brainc.dsl.export.rebuilding import NodeRecord
from brainc.dsl.network.graph import Network
from brainc.formats.files import reading
from brainc.formats.models.cntk_binary.graph import REFUSAL, translate
from brainc.formats.models.cntk_binary.nodes import FORMER_NAMES, READERS, Options
from brainc.formats.models.cntk_binary.stream import ByteReader, Unsupported, wide

NEWEST = 31  # that of CNTK 2.7, the last release
_ELEMENT_SIZES = {"float": 4, "double": 8, "half": 2}
_WITHOUT_FIELDS = ("CRF", "SequenceDecoderNode", "TimeReverse")  # CNTK 1 had these
_GROUPS = {
    "FeatureNodes": "feature",
    "LabelNodes": "label",
    "CriterionNodes": "criterion",
    "CriteriaNodes": "criterion",
    "NodesReqMultiSeqHandling": None,
    "EvalNodes": "evaluation",
    "OutputNodes": "output",
    "PairNodes": None,
}


def read_binary_model(path: str, chosen: Sequence[str] = ()) -> Network:
    """If some node cannot be opened, the `chosen` ones still are, or else the outputs, unless they need it."""
    with reading(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        s = ByteReader(path, data)
        s.expect("BCN")
        if s.skip("BVersion"):
            s.version = s.number("Q")
            if not 1 <= s.version <= NEWEST:
                raise s.damaged(f"its version is {s.version:,}, and CNTK wrote 1 to {NEWEST}")
            s.expect("EVersion")
        records, precision = _nodes(s)
        _connect(s, records)
        groups = _groups(s)
        s.expect("ECN")
    return translate(path, s.version, records, groups, precision, chosen)


def _nodes(s: ByteReader) -> tuple[dict[str, NodeRecord], str]:
    count, records, precision = s.count("nodes", limits.NODES), {}, "float"
    s.expect("BNodeList")
    # Before version 7 only the matrices tell the precision, and a delay's initial value may come before them.
    first = s.data.find(wide("BMAT")) + len(wide("BMAT")) if s.version < 7 else 0
    unstated = "double" if s.data[first : first + 1] == b"\x08" else "float"
    for _ in range(count):
        s.node = ""
        element = (s.text() if s.version >= 7 else "") or unstated
        if element not in _ELEMENT_SIZES:
            raise s.damaged(f"`{element[:20]}` is no precision")
        s.element_size, precision = _ELEMENT_SIZES[element], "double" if element == "double" else precision
        operation, s.node = s.text(), s.text()
        operation = FORMER_NAMES.get(operation, operation)
        if s.node in records:
            raise s.damaged("an earlier node has the same name")
        records[s.node] = NodeRecord(s.node, operation, _fields(s, operation))
    s.node = ""
    s.expect("ENodeList")
    return records, precision


def _fields(s: ByteReader, operation: str) -> Options:
    """They have no length in front. To pass over them, it looks for the precision with which the next node starts."""
    try:
        if operation not in READERS:
            raise s.unsupported(f"its operation `{operation[:100]}` is not supported")
        return READERS[operation](s)
    except Unsupported as refusal:
        if operation in _WITHOUT_FIELDS or (s.version >= 7 and s.skip_to(*_ELEMENT_SIZES, "ENodeList")):
            return {REFUSAL: refusal}
        raise


def _names(s: ByteReader, what: str) -> list[str]:
    return [s.text() for _ in range(s.count(what, limits.NODES))]


def _connect(s: ByteReader, records: dict[str, NodeRecord]) -> None:
    s.expect("BRelation")
    for _ in range(len(records)):
        if (name := s.text()) not in records:
            raise s.damaged(f"inputs are listed for `{name[:100]}`, which is no node")
        records[name] = records[name]._replace(inputs=_names(s, "inputs"))
    s.expect("ERelation")


def _groups(s: ByteReader) -> dict[str, list[str]]:
    groups = {}
    s.expect("BRootNodes")
    for section, group in _GROUPS.items():
        if s.skip(f"B{section}"):
            names = _names(s, "nodes")
            if group:
                groups[group] = names
            if not any(s.skip(f"E{other}") for other in _GROUPS if group and _GROUPS[other] == group):
                s.expect(f"E{section}")
        elif group == "label":
            s.skip("ELabelNodes")
    s.expect("ERootNodes")
    return groups
