"""Makes `transcripts.npz`: CTC and an edit distance in both of CNTK's formats, with inputs and CNTK's results.

Run it with CNTK 2.7's Python, from this folder.
"""

import os
import tempfile

import cntk as C
import numpy as np

random = np.random.RandomState(1)
x, labels = C.sequence.input_variable(3, name="x"), C.sequence.input_variable(4, name="labels")
z = C.times(x, C.parameter((3, 4), init=random.randn(3, 4).astype(np.float32), name="W"))
options = {"subPen": 2.5, "delPen": 1, "insPen": 0.5, "squashInputs": True, "tokensToIgnore": [3, 1]}
ctc = C.forward_backward(C.labels_to_graph(labels), z, 3, delayConstraint=0, name="ctc")
errors = C.edit_distance_error(z, labels, name="errors", **options)

rows = np.eye(4, dtype=np.float32)[[0, 0, 2, 2, 2, 1, 1, 2, 2, 0, 0, 0, 2]]
rows[[0, 2, 5, 7, 9, 12]] *= 2
arrays = {"x": random.randn(13, 3).astype(np.float32), "labels": rows, "lengths": np.array([7, 6])}
given = {x: np.split(arrays["x"], [7]), labels: np.split(rows, [7])}
arrays.update(ctc=ctc.eval(given), errors=errors.eval(given), gradient=ctc.grad(given, ctc.parameters))
arrays["tokens"] = np.array(  # of z and of the labels, which the errors are divided by
    [
        sum(
            token not in (3, 1) and (t == 0 or token != part[t - 1])
            for part in np.split(best, [7])
            for t, token in enumerate(part)
        )
        for best in (arrays["x"].dot(ctc.parameters[0].value).argmax(1), rows.argmax(1))
    ]
)
with tempfile.TemporaryDirectory() as folder:
    for name, save in (("protobuf", C.Function.save), ("binary", C.debugging.save_as_legacy_model)):
        save(C.combine([ctc, errors]), os.path.join(folder, name))
        arrays[name] = np.fromfile(os.path.join(folder, name), np.uint8)
np.savez_compressed("transcripts.npz", **arrays)
