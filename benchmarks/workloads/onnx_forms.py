"""onnxruntime's forms, which have no backward pass. Like torch's, they get their data in the arrangement they want."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.workloads.workload import Data, Form, Tensors

_GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # torch's gates, as ONNX lists them
_TYPES = {torch.float32: "float", torch.int32: "int32", torch.int64: "int64"}


def _function(nodes: str, inputs: Tensors, weights: Tensors, free_axes: int) -> Callable[..., Tensor]:
    """Runs `nodes`, in ONNX's text syntax, on torch's number of threads. Inputs' first `free_axes` sizes vary."""
    import onnx
    import onnxruntime

    def declared(name: str, x: Tensor) -> str:
        sizes = ["?" if axis < free_axes else str(size) for axis, size in enumerate(x.shape)]
        return f"{_TYPES[x.dtype]}[{', '.join(sizes)}] {name}"

    signature = ", ".join(declared(name, x) for name, x in inputs.items())
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(f"{header} workload ({signature}) => (float[] y) {{ {nodes} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x.detach().numpy(), n) for n, x in weights.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin during a call, which is fastest, and sleep afterwards, while the other forms have their turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def run(*operands: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {n: x.numpy() for n, x in zip(inputs, operands, strict=True)})[0])

    return run


def dense(nodes: str, data: Data, given: Tensors) -> Form:
    inputs = {name: x.detach() for name, x in given.items()}
    return Form(_function(nodes, inputs, {}, free_axes=0), list(inputs.values()), forward_only=True)


def recurrent(operator: str, data: Data, given: Tensors) -> Form:
    """Its own `LSTM` or `GRU`, which is told the lengths. The weights are constants, so it packs them beforehand."""
    size = given["x"].shape[1]

    def reordered(weight: Tensor) -> Tensor:
        gates = weight.t().split(size)
        return torch.cat([gates[gate] for gate in _GATE_ORDER[operator]])[None]

    def build() -> Callable[..., Tensor]:
        bias = reordered(given["b"])
        weights = {"W": reordered(given["W"]), "H": reordered(given["H"]), "b": torch.cat([bias, 0 * bias], 1)}
        reset = ", linear_before_reset = 1" if operator == "GRU" else ""
        nodes = f"y = {operator} <hidden_size = {size}{reset}> (x, W, H, b, lengths)"
        return _function(nodes, inputs, weights, free_axes=1)

    steps = data.padded(given["x"].detach()).transpose(0, 1).contiguous()
    inputs = {"x": steps, "lengths": data.tensor(data.lengths).int()}
    function = data.once(operator, build)
    return Form(function, list(inputs.values()), lambda y: y[data.step, 0, data.sequence], forward_only=True)
