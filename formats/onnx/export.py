"""Writes a network as ONNX. The `onnx` package is an extra, so it is imported only here and when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec

import numpy as np

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.formats.atomic import write_atomically


def write_onnx(
    path: str | os.PathLike[str], network: Network, values: Mapping[str, np.ndarray], outputs: Mapping[str, Node]
) -> None:
    """`values` are by node name, in array order. A parameter that is not among them has its initial value."""
    if find_spec("onnx") is None:
        raise error("writing ONNX needs the `onnx` package", help="install it with `pip install 'brainc[onnx]'`")
    from brainc.formats.onnx.model import onnx_model

    write_atomically(path, onnx_model(network, values, outputs).SerializeToString())
