"""A lattice criterion as a module, with the inputs that a reader would give it."""

import numpy as np
import torch
from speech.lattice_corpus import STATES, write_corpus
from support import device_of

import brainc
from brainc.formats.lattices.archive import read_lattice
from brainc.formats.lattices.contents import read_contents
from brainc.formats.lattices.hmms import read_hmms, read_symbols
from brainc.formats.lattices.words import checked_units, unpack

MMI = {"seqGammarAMF": 3, "seqGammarLMF": 2, "seqGammarWordPen": -0.5, "seqGammarBMMIFactor": 0.2}
MMI |= {"hSmoothingWeight": 0.8, "frameDropThresh": 0.02}
SMBR = MMI | {"seqGammarUsesMBR": True}


def network(options):
    arguments = "".join(f", {name}={str(value).lower()}" for name, value in options.items())
    return f"""
        labels = Input {{{STATES}}}; z = Input {{{STATES}}}; ll = Input {{{STATES}}}
        axis = DynamicAxis (); lattice = Input {{1, dynamicAxis=axis}}
        y = LatticeSequenceWithSoftmax (labels, z, ll, lattice, 'symbols', 'tying', 'states', 'moves'{arguments})
    """


def fed(folder, utterances):
    """Each input as a list of sequences. The log-likelihoods are the scores less a prior."""
    write_corpus(folder, utterances)
    hmms = read_hmms(*(str(folder / name) for name in ("model.tying", "model.transprob", "states.list")), STATES)
    symbols, words = read_symbols(str(folder / "den.lats.symlist"), hmms), []
    for entry in read_contents([str(folder / "den.lats.toc")]).values():
        with open(entry.archive, "rb") as file:
            lattice = read_lattice(file, entry.offset)
        words.append(unpack(lattice, checked_units(lattice, hmms, symbols), hmms, np.dtype(float))[:, None])
    scores = [x.features.astype(float) for x in utterances]
    labels, likelihoods = [np.eye(STATES)[x.reference] for x in utterances], [x + np.arange(STATES) / 4 for x in scores]
    return {"labels": labels, "z": scores, "ll": likelihoods, "lattice": words}


def computed(net, backend, inputs, dtype=torch.float64):
    """The value, and the gradients of the scores and the log-likelihoods."""
    tensors = {
        name: torch.tensor(np.concatenate(x), device=device_of(backend), requires_grad=name in ("z", "ll"))
        for name, x in inputs.items()
    }
    dtypes = dict.fromkeys(inputs, dtype) | {"lattice": torch.promote_types(dtype, torch.float32)}
    value = net(**{n: brainc.Packed(x.to(dtypes[n]), list(map(len, inputs[n]))) for n, x in tensors.items()})["y"]
    gradients = torch.autograd.grad(value, [tensors["z"], tensors["ll"]], materialize_grads=True)
    return value.item(), *(x.cpu().numpy() for x in gradients)
