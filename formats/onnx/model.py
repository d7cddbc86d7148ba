"""An ONNX model of a network in evaluation mode: its inputs, parameters and outputs."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.formats.initial import initial_value
from brainc.formats.models.request import BATCH_AXIS
from brainc.formats.onnx.graph import OnnxGraph, element_type, names_read
from brainc.formats.onnx.layouts import LayoutTensors
from brainc.formats.onnx.loops import emit
from brainc.formats.onnx.ops import OnnxPool
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Shape, Value, rewrite
from brainc.lowering.lower import INPUTS, PARAMETER, STATISTICS, lower, needed_nodes
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.passes.where_order import Rewriting
from brainc.lowering.rules.context import Feed, shape_of
from brainc.lowering.rules.images.pooling import Pooled
from brainc.lowering.rules.sources import is_constant

OPSET, IR_VERSION = 18, 8
MOST_BYTES = 2**31 - 2**24  # protobuf's limit for one message, less room for the nodes
_REAL = DType.FLOAT


def onnx_model(network: Network, values: Mapping[str, np.ndarray], outputs: Mapping[str, Node]) -> ModelProto:
    nodes = needed_nodes(network, outputs.values())
    inputs = [node for node in nodes if node.op.name in INPUTS]
    stored = [node for node in nodes if node.op.name in (PARAMETER, *STATISTICS)]
    stored = [node for node in stored if node.name in values or not is_constant(node)]
    if (size := 4 * sum(node.type.size for node in stored)) > MOST_BYTES:
        raise error(f"the parameters take {size:,} bytes, and an ONNX file holds at most 2 GB")
    lowered = lower(network, outputs, _REAL, {node.name: Feed(_REAL) for node in (*inputs, *stored)}).outputs
    rewriting = Rewriting(lowered)
    rewriting.apply("native pooling", lambda graph: simplify(rewrite(graph, _native_pooling)))
    results = rewriting.linked()

    names = [*outputs, *(node.name for node in nodes)]
    g = OnnxGraph([*names, *(f"{name}.lengths" for name in names)])
    layouts, declared, lengths = LayoutTensors(g), [], []
    for node in inputs:
        assert node.type.axis is not None
        axis = Axis(node.type.axis.name)
        declared.append(_declared(node.name, _REAL, axis, shape_of(node)))
        if axis not in layouts.given:
            layouts.samples[axis], layouts.given[axis] = node.name, f"{node.name}.lengths"
            lengths.append(_declared(layouts.given[axis], DType.INDEX, PER_SEQUENCE, ()))
    if inputs and _has_no_sequences(network):
        layouts.given[Axis(BATCH_AXIS)] = g.filled(1, DType.INDEX, g.length(inputs[0].name))
    for node in stored:
        g.store(node.name, _value(node, values))
    tensors = emit(list(results.values()), {node.name: node.name for node in (*inputs, *stored)}, layouts)

    given = []
    for (name, y), tensor in zip(results.items(), tensors, strict=True):
        given.append(_declared(name, _REAL, y.axis, y.shape))
        if tensor != name:
            g.add("Identity", [tensor], [name])
        if y.axis and (y.axis.window or y.axis.made_by):
            given.append(_declared(f"{name}.lengths", DType.INDEX, PER_SEQUENCE, ()))
            g.add("Identity", [layouts.lengths(y.axis)], [given[-1].name])
    graph = g.finished("network", declared, given)
    read = names_read(graph.node) | outputs.keys()
    graph.input.extend(x for x in lengths if x.name in read)
    graph.initializer.extend(tensor for name, tensor in g.initializers.items() if name in read)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="brainc")


def _has_no_sequences(network: Network) -> bool:
    """Whether it is a model of CNTK's that makes its sequences itself, from inputs of one sample each."""
    inputs = {node for node in network.nodes if node.op.name in INPUTS}
    users = (node for node in network.nodes if not inputs.isdisjoint(node.inputs))
    on_batch = all(node.type.axis and node.type.axis.name == BATCH_AXIS for node in inputs)
    return on_batch and all(node.op.name == "SequenceFirst" for node in users)


def _value(node: Node, values: Mapping[str, np.ndarray]) -> np.ndarray:
    if node.name in values:
        return np.asarray(values[node.name], np.float32).reshape(shape_of(node))
    if "init" not in node.attrs:
        help = "train the network first, or give the value in a parameter file"
        raise error(f"`{node.name}` is a `{node.op.name}` that has no value yet", node.span, help=help)
    return initial_value(node.type.shape, node.attrs, np.dtype(_REAL))


def _declared(name: str, dtype: DType, axis: Axis | None, shape: Shape) -> ValueInfoProto:
    words = {PER_SEQUENCE.name: "sequences", "*": "samples"}
    rows = [words.get(axis.name, f"samples of {axis.name}")] if axis else []
    return helper.make_tensor_value_info(name, element_type(dtype), [*rows, *shape])


def _native_pooling(value: Value) -> Value:
    pooled = value.op.rule if isinstance(value.op, p.Stated) else None
    if isinstance(pooled, Pooled) and all(window.is_identity for window in pooled.windows[:-3]):
        return Value(OnnxPool(pooled.maximum, pooled.windows), value.inputs[1:], value.type)
    return value
