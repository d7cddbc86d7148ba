"""Holds a back end's values and gradients to the reference's, in double precision, for dense and for sparse data."""

import warnings
import zlib

import numpy as np
import torch
from programs.comparing import TOLERANCE, assert_close
from programs.reference.evaluation import Evaluation
from programs.reference.samples import mirrored
from support import device_of, module, samples_of

import brainc


def _dense(node, arrays):
    if not node.type.sparse:
        return torch.from_numpy(arrays[node.name])
    indptr, indices, values = (arrays[f"{node.name}.{part}"] for part in ("indptr", "indices", "values"))
    samples = np.zeros((len(indptr) - 1, node.type.size))
    samples[np.repeat(np.arange(len(samples)), np.diff(indptr)), indices] = values
    return torch.from_numpy(samples).reshape(len(samples), *node.type.shape[::-1])


def _gradients(outputs, leaves):
    """Of a fixed weighting of the outputs."""
    terms = [y.flatten() @ torch.arange(1, y.numel() + 1).to(y).sin() for y in outputs if y.requires_grad]
    found = torch.autograd.grad(sum(terms), leaves, allow_unused=True) if terms and leaves else {}
    return {name: torch.zeros_like(x) if found.get(name) is None else found[name] for name, x in leaves.items()}


class Expected:
    """A case's data, and what the reference makes of it. Tensors are laid out as a module's are."""

    def __init__(self, case, network):
        self.case, self.network = case, network
        arrays, parameters = case.arrays(self.network)
        names = [name.removesuffix(".lengths") for name in arrays if name.endswith(".lengths")]
        self.lengths = {name: arrays[f"{name}.lengths"].tolist() for name in names}
        self.inputs = {name: _dense(self.network.find(name), arrays) for name in names}
        self.parameters = {name: torch.from_numpy(x) for name, x in parameters.items()}

        leaves = {name: x.clone().requires_grad_() for name, x in (self.inputs | self.parameters).items()}
        given = {name: [mirrored(leaves[name][None])] for name in parameters}
        given |= {name: list(mirrored(leaves[name]).split(n)) if n else [] for name, n in self.lengths.items()}
        nodes = [self.network.find(name) for name in case.outputs]
        evaluation = Evaluation(nodes, given, len(case.lengths), training=case.route == "training")
        self.sequences = {node.name: [len(x) for x in evaluation.values[node]] for node in nodes}
        self.outputs = {node.name: self._joined(node, evaluation.values[node]) for node in nodes}
        self.running = evaluation.running
        self.gradients = _gradients(self.outputs.values(), leaves)
        numbers = [x for value in evaluation.values.values() for x in value] + list(self.gradients.values())
        self.is_finite = bool(torch.cat([x.detach().flatten() for x in numbers]).isfinite().all())

    @staticmethod
    def _joined(node, sequences):
        if node.type.axis is None:
            return mirrored(sequences[0])[0]
        return torch.cat([torch.zeros(0, *node.type.shape[::-1], dtype=torch.float64), *map(mirrored, sequences)])

    def fed(self, name, sparse):
        """Inputs that are not declared sparse can be fed so too, and two in three are."""
        x, declared = self.inputs[name], self.network.find(name).type.sparse
        if sparse and declared and self.case.one_hot:
            return x.flatten(1).argmax(1)
        if sparse and (declared or zlib.crc32(f"{self.case.seed} {name}".encode()) % 3):
            return x.flatten(1).to_sparse_csr()
        return x.clone().requires_grad_()


def _assert_close(got, want, what):
    assert_close(got.detach().cpu().numpy(), want.detach().numpy(), TOLERANCE["double"], what)


def _assert_run(expected, net, backend, sparse):
    way, device = f"{backend}, fed {'sparse' if sparse else 'dense'}, against the reference", device_of(backend)
    net.load_state_dict(expected.parameters, strict=False)
    inputs = {name: expected.fed(name, sparse).to(device) for name in expected.inputs}
    found = net(**{name: brainc.Packed(x, expected.lengths[name]) for name, x in inputs.items()})
    for name, want in expected.outputs.items():
        _assert_close(samples_of(found[name]), want, f"{name}: {way}")
        if isinstance(found[name], brainc.Packed):
            assert found[name].lengths.tolist() == expected.sequences[name], f"lengths of {name}: {way}"
    for name, want in expected.running.items():
        _assert_close(net.get_buffer(name).flatten(), want, f"{name}: {way}")
    if expected.is_finite:
        leaves = {name: x for name, x in inputs.items() if x.requires_grad} | dict(net.named_parameters())
        for name, got in _gradients([samples_of(found[name]) for name in expected.outputs], leaves).items():
            _assert_close(got, expected.gradients[name], f"grad.{name}: {way}")


def assert_right(case, backends):
    """Where an infinity or a NaN occurs, only the values for dense data are defined. Says whether none does."""
    with warnings.catch_warnings(action="ignore"):
        nets = {backend: module(case.text, backend, outputs=case.outputs, precision="double") for backend in backends}
        expected = Expected(case, nets[backends[0]]._caller.selection.network)  # parsing again would take long
        for backend, net in nets.items():
            net.train(case.route == "training")
            for sparse in (False, True) if expected.is_finite else (False,):
                _assert_run(expected, net, backend, sparse)
    return expected.is_finite
