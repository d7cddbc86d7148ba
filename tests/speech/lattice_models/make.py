"""Has CNTK 2.7 save the network of the case `lattice-mmi`, with other options, in both its formats."""

import os
from pathlib import Path

import cntk
import numpy as np

HERE = Path(__file__).resolve().parent
os.chdir(HERE.parent / "cases" / "lattice-mmi")
features, labels = (cntk.sequence.input_variable(size, name=name) for name, size in (("features", 18), ("labels", 12)))
axis = cntk.Axis.new_unique_dynamic_axis("latticeAxis")
lattice = cntk.sequence.input_variable(1, name="lattice", sequence_axis=axis)
z = cntk.times(features, cntk.parameter(init=np.loadtxt("W.txt").T.astype("f").copy(), name="W"), name="z")
ll = cntk.minus(z, cntk.constant(np.loadtxt("logPrior.txt").astype("f"), name="logPrior"), name="ll")
options = dict(hSmoothingWeight=0.75, frameDropThresh=0.125, seqGammarAMF=3, seqGammarLMF=2)
options.update(seqGammarBMMIFactor=0.25, seqGammarWordPen=-0.5)
files = "den.lats.symlist", "model.tying", "states.list", "model.transprob"
criterion = cntk.lattice_sequence_with_softmax(labels, z, ll, lattice, *files, name="cr", **options)
criterion.save(str(HERE / "protobuf.model"))
cntk.debugging.save_as_legacy_model(criterion, str(HERE / "binary.model"))
