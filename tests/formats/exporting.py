"""Runs a network through its ONNX file."""

import numpy as np
import onnx
import onnxruntime

from brainc.formats.onnx.export import write_onnx


def session(folder, network, outputs, values=None):
    path = folder / "net.onnx"
    write_onnx(path, network, values or {}, {name: network.find(name) for name in outputs})
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run_onnx(folder, network, outputs, arrays, values=None):
    """`arrays` are laid out as in an .npz: without its lengths, each sample of an input is a sequence."""
    model, feeds = session(folder, network, outputs, values), {}
    for x in model.get_inputs():
        if x.name.endswith(".lengths"):
            singles = [1] * len(arrays[x.name.removesuffix(".lengths")])
            feeds[x.name] = np.asarray(arrays.get(x.name, singles), np.int64)
        else:
            feeds[x.name] = np.asarray(arrays[x.name], np.float32).reshape(-1, *x.shape[1:])
    return dict(zip([y.name for y in model.get_outputs()], model.run(None, feeds), strict=True))
