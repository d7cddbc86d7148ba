"""Small configs with their data, and what running them gives."""

import re

import numpy as np
from support import cli

from brainc.formats.models.opening import read_model

TAGGER = """
    x = Input {3}; y = Input {4}
    W = ParameterTensor {(5:3), init='gaussian', initValueScale=4}; R = ParameterTensor {(5:5), initValueScale=9}
    V = ParameterTensor {(4:5), init='gaussian', initValueScale=4}
    h = Tanh (W * ((x - Mean (x)) .* InvStdDev (x)) + R * PastValue (5, h, defaultHiddenActivation=0.1))
    z = V * Dropout (h)
    ce = CrossEntropyWithSoftmax (y, z); errs = ClassificationError (y, z)
    criterionNodes = (ce); evaluationNodes = (errs)
"""


def tagged(lengths=(3, 1, 5, 2, 4, 6, 1, 2, 3, 5, 2, 4), seed=0):
    """Sequences of x, each step with a class that depends on it."""
    rng = np.random.default_rng(seed)
    xs = [rng.normal(size=(length, 3)).round(3) for length in lengths]
    return {"x": xs, "y": [np.eye(4)[(x[:, 0] > 0) + 2 * (x[:, 1] > 0)] for x in xs]}


def write_data(path, data):
    """Each stream is a list of sequences, or a matrix whose rows are sequences of one sample."""
    lines = []
    for number, sequence in enumerate(zip(*data.values(), strict=True)):
        for step in zip(*map(np.atleast_2d, sequence), strict=True):
            fields = (f"|{name} " + " ".join(map(repr, map(float, x))) for name, x in zip(data, step, strict=True))
            lines.append(f"{number} " + " ".join(fields))
    path.write_text("\n".join(lines) + "\n")


def write_config(folder, network, data, sgd, *, reader="randomize = false", train="", top=""):
    folder.mkdir(exist_ok=True)
    write_data(folder / "data.ctf", data)
    streams = "; ".join(f"{name} = {{ dim = {np.shape(x[0])[-1]}; format = dense }}" for name, x in data.items())
    (folder / "job.cntk").write_text(f"""
        command = train
        precision = double
        modelPath = "{folder}/out/model"
        reader = {{ file = "{folder}/data.ctf"; input = {{ {streams} }}; {reader} }}
        train = {{
            action = train
            BrainScriptNetworkBuilder = {{ {network} }}
            SGD = {{ {sgd} }}
            {train}
        }}
        test = {{ action = test }}
        {top}
    """)
    return folder / "job.cntk"


def values(path):
    nodes = read_model(path).nodes
    return {node.name: np.asarray(node.attrs["values"]) for node in nodes if "values" in node.attrs}


def run(folder, network, data, sgd, *arguments, backend="native", code=0, **parts):
    """The log."""
    config = write_config(folder, network, data, sgd, **parts)
    return cli("exec", config, *arguments, "--backend", backend, code=code).stderr


def trained(folder, *arguments, **options):
    """The final model's values, and the log."""
    log = run(folder, *arguments, **options)
    return values(folder / "out" / "model"), log


def numbers(log, name, line="Training"):
    """The averages of a node in the lines that hold some text."""
    return [float(x) for x in re.findall(rf"{line}.*?\b{name} = ([-+.\de]+)", log)]


def assert_same(found, expected, tolerance=1e-11):
    assert found.keys() == expected.keys() and found
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
