"""Saved models of every kind, told apart by content. NumPy is imported only when one is opened or written."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from brainc.dsl.diagnostics.errors import Span, error
from brainc.dsl.network.findings import Entry, Findings
from brainc.dsl.network.graph import Network
from brainc.dsl.reader import read_networks
from brainc.formats.files import reading
from brainc.formats.models.request import Request, refuse_shapes

if TYPE_CHECKING:
    import numpy as np

    from brainc.dsl.config.config import Builders

_HEAD = 16


def _kind(head: bytes) -> str | None:
    """No text starts in any of these ways, since they all have control characters or make no word."""
    if head.startswith("BCN\0".encode("utf-16-le")):
        return "binary"
    if head[4:9] == b"\0\0\0\0{":  # the length of a safetensors file's header, and its start
        return "brainc"
    if head.startswith(b"\x08") or (head.startswith(b"ktnc") and not head[4:9].decode("latin-1").isprintable()):
        return "protobuf"
    return None


def is_model(path: str | os.PathLike[str]) -> bool:
    """False, too, for what cannot be read, and for a pipe, which a look would use up."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return _kind(file.read(_HEAD)) is not None
    return False


def read_model(path: str | os.PathLike[str], request: Request | None = None) -> Network:
    """Stored values are in the nodes' attributes, as `init="values"` and a flat array `values`."""
    path = os.fspath(path)
    with reading(path) as file:
        head = file.read(_HEAD)
    if _kind(head) != "protobuf":
        refuse_shapes(request)
    match _kind(head):
        case "brainc":
            from brainc.formats.models.own import read_own_model

            return read_own_model(path)
        case "binary":
            from brainc.formats.models.cntk_binary.reader import read_binary_model

            return read_binary_model(path, request.nodes if request else ())
        case "protobuf":
            from brainc.formats.models.cntk_protobuf.reader import read_protobuf_model

            return read_protobuf_model(path, request)
    reason = "it is empty" if not head else "it is in neither brainc's format nor one of CNTK's"
    help = "a network's text is read with `include`, or with `brainc.compile`" if head.isascii() and head else ""
    raise error(f"{path} is not a saved model: {reason}", Span(path), help=help)


def fingerprint(path: str) -> str:
    """Names a model by its content. A checkpoint stores this, so it must never change for a file."""
    import hashlib
    import json

    with reading(path) as file:
        head, digest = file.read(_HEAD), hashlib.sha256()
        file.seek(0)
        if _kind(head) == "brainc":  # safetensors writes the header's members in any order
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            digest.update(json.dumps(header, sort_keys=True).encode())
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_model(
    path: str | os.PathLike[str], network: Network, values: Mapping[str, np.ndarray], precision: str | None = None
) -> None:
    """Writes brainc's format, atomically. `values` are by node name, in array order; the others stay as they are.

    Without `precision` it is double if `values` are, or if there are none and the network came from such a model.
    """
    from brainc.formats.models.own import write_own_model

    write_own_model(os.fspath(path), network, values, precision)


def load_network(path: str) -> Network:
    """The loader for `BS.Network.Load` and `modelPath`."""
    if not os.path.exists(path):
        raise FileNotFoundError(path)
    return read_model(path)


def open_networks(
    path: str | os.PathLike[str] | None,
    arguments: Sequence[str] = (),
    *,
    first_only: bool = False,
    builders: Builders | None = None,
    request: Request | None = None,
) -> Findings:
    """The networks of a network's text, a config or a saved model."""
    if path is None or not is_model(path):
        refuse_shapes(request)
        return read_networks(path, arguments, first_only=first_only, loader=load_network, builders=builders)
    if arguments:
        message = f"`{arguments[0]}` cannot be applied to a saved model"
        raise error(message, Span(os.fspath(path)), help="only a network's text or a config has names to set")
    network = read_model(path, request)
    groups = network.groups
    groups["output"] = groups["output"] or [*groups["criterion"], *groups["evaluation"]]  # as for a config
    return Findings([Entry("", (), network)], network.warnings, precision=network.precision)
