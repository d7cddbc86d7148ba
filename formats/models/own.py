"""brainc's model format, which `docs/models.md` defines. A file that any version wrote must open for ever."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import safetensors

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.dsl.export.rebuilding import NodeRecord, rebuild, record_of
from brainc.dsl.network.graph import GROUPS, Network, Node
from brainc.dsl.ops.base import is_parameter
from brainc.formats.atomic import write_atomically
from brainc.formats.initial import initial_value
from brainc.formats.tensor_files import safetensors_pieces

FORMAT = 1
_FORMAT_KEY, _GRAPH_KEY, _CHECKSUM_KEY = "brainc.format", "brainc.graph", "brainc.crc32"
_PRECISIONS = ("float", "double", "half", "bfloat16")


def stored_values(network: Network, values: Mapping[str, np.ndarray], precision: str) -> dict[str, np.ndarray]:
    """The value of every parameter and computed statistic, apart from constants that their record describes."""
    dtype, stored = np.dtype(np.float64 if precision == "double" else np.float32), {}
    for node in network.nodes:
        constant = record_of(node).options.get("initValue") if is_parameter(node) else None
        if node.name in values:
            value = np.ascontiguousarray(values[node.name], dtype).reshape(node.type.shape[::-1])
            if constant is None or (value != dtype.type(constant)).any():
                stored[node.name] = value
        elif "init" in node.attrs and constant is None:
            stored[node.name] = np.ascontiguousarray(initial_value(node.type.shape, node.attrs, dtype))
    return stored


def write_own_model(path: str, network: Network, values: Mapping[str, np.ndarray], precision: str | None) -> None:
    if precision is None:
        wide = any(value.dtype == np.float64 for value in values.values())
        precision = "double" if wide else "float" if values else network.precision
    tensors = stored_values(network, values, precision)
    text = encode_graph(network, tensors, precision)
    if "__metadata__" in tensors:
        raise error("a parameter named `__metadata__` cannot be saved", Span(path), help="rename it")
    metadata = {_FORMAT_KEY: str(FORMAT), _GRAPH_KEY: text, _CHECKSUM_KEY: _checksum(text, tensors)}
    write_atomically(path, safetensors_pieces(tensors, metadata))


def encode_graph(network: Network, with_tensors: Container[str], precision: str) -> str:
    """A model without its tensors, as JSON. `with_tensors` names the nodes whose values are stored beside it."""
    graph = {
        "precision": precision,
        "nodes": [_encoded(node, node.name in with_tensors) for node in network.nodes],
        "groups": {group: [node.name for node in network.groups[group]] for group in GROUPS},
        "aliases": {alias: node.name for alias, node in network.aliases.items()},
    }
    return json.dumps(graph, allow_nan=False, separators=(",", ":"))


def _checksum(graph: str, tensors: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(graph.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, checksum)
    return f"{checksum:08x}"


def _encoded(node: Node, has_tensor: bool) -> dict[str, Any]:
    record = record_of(node)
    options = {
        name: {"number": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in record.options.items()
        if not (has_tensor and name in ("initValue", "literal"))
    }
    return {"name": record.name, "operation": record.operation, "inputs": record.inputs, "options": options}


def read_own_model(path: str) -> Network:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            names = file.keys()
            if odd := [name for name in names if file.get_slice(name).get_dtype() not in ("F32", "F64")]:
                raise _damaged(path, f"`{odd[0][:100]}` is neither float nor double")
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, OSError, ValueError) as cause:
        raise _damaged(path, str(cause)[:200]) from None
    text = metadata.get(_GRAPH_KEY, "")
    if metadata.get(_CHECKSUM_KEY) != _checksum(text, tensors):
        raise _damaged(path, "its content does not match its checksum")
    return decode_graph(path, text, tensors)


def decode_graph(path: str, text: str, tensors: Mapping[str, np.ndarray]) -> Network:
    """The inverse of `encode_graph`. Errors are about `path`."""
    try:
        graph = _of(dict, json.loads(text))
        records = [_decoded(_of(dict, node), tensors) for node in _of(list, graph["nodes"])]
        groups = {group: _names(listed) for group, listed in _of(dict, graph["groups"]).items()}
        aliases = {alias: _of(str, name) for alias, name in _of(dict, graph["aliases"]).items()}
        if graph["precision"] not in _PRECISIONS:
            raise ValueError("its precision is unknown")
    except KeyError as cause:
        raise _damaged(path, f"its graph lacks the member {cause}") from None
    except (ValueError, RecursionError) as cause:
        raise _damaged(path, f"its graph is malformed: {cause}") from None
    return rebuild(path, records, groups=groups, aliases=aliases, precision=graph["precision"])


def _check_format(metadata: Mapping[str, str], path: str) -> None:
    version = metadata.get(_FORMAT_KEY)
    if version is None:
        help = "if it holds a network's parameters, give it with `--params` or `params=`"
        raise error(f"{path} is a safetensors file, but not a model: it has no graph", Span(path), help=help)
    if not (version.isascii() and version.isdigit() and len(version) < 10 and int(version)):
        raise _damaged(path, f"`{version[:20]}` is no format version")
    if int(version) > FORMAT:
        message = f"{path} has model format {version}, and this brainc reads formats up to {FORMAT}"
        raise error(message, Span(path), help="a newer brainc wrote it: upgrade")


def _damaged(path: str, reason: str) -> Error:
    return error(f"the model {path} is cut off or damaged: {reason}", Span(path), help="copy or save it again")


def _of(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{json.dumps(value)[:40]} is out of place")
    return value


def _names(value: Any) -> list[str]:
    return [_of(str, name) for name in _of(list, value)]


def _decoded(node: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> NodeRecord:
    name = _of(str, node["name"])
    options = {
        option: float(_of(str, value["number"])) if isinstance(value, dict) else value
        for option, value in _of(dict, node["options"]).items()
    }
    values = tensors[name].reshape(-1) if name in tensors else None
    return NodeRecord(name, _of(str, node["operation"]), options, _names(node["inputs"]), values=values)
