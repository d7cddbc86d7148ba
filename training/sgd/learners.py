"""Runs a learner's step: works out its rates on the host, and keeps its moments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from brainc.driver.bound import BoundNetwork
from brainc.driver.feeding import random_key
from brainc.driver.parameters import host_type
from brainc.driver.tables import RowWriter, users_of
from brainc.driver.updates import commit
from brainc.dsl.config.blocks import Block
from brainc.dsl.network.graph import Node
from brainc.lowering.rules.context import RANDOM_KEY
from brainc.runtime.devices import upload
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.training.measuring import Measured
from brainc.training.sgd.formulas import ADAMS, RATES_INPUT, Graphs, kind_of


class Learner:
    """Steps the parameters, and keeps the moments. `nodes` are all that the criterion needs.

    Of its `tables` it takes the gradients for a step's rows, and touches no others unless noise or L1 does.
    """

    def __init__(self, sgd: Block, model: BoundNetwork, parameters: Sequence[Node], nodes: Sequence[Node]) -> None:
        real, backend = model.held, model.backend
        self._model, self._host_type = model, host_type(real)
        self._time_constant = sgd.get("varianceTimeConstant", 720_000.0)
        self._target, self._noisy = sgd.get("fsAdagradTargetAvDenom", 1.0), bool(sgd.get("gaussianNoiseInjectStd"))
        self._is_adam, self._beta2 = kind_of(sgd) in ADAMS, sgd.get("adamBeta2", 0.999)
        graphs = Graphs(sgd, real)
        for node, users in users_of(parameters, nodes).items():
            graphs.add(node, users)
        self.tables = list(dict.fromkeys(graphs.tables.values()))
        self._function = backend.update_function(graphs.step)
        self._store_rows = RowWriter(graphs.tables, real, backend) if graphs.tables else None
        self._afterwards = backend.update_function(graphs.afterwards) if graphs.afterwards else None
        self._learned = [node.name for node in parameters]
        self.moments = {}
        for name, value in graphs.step.items():
            if name not in model.tensors:  # NumPy's zeros take no memory until they are written to
                zeros = np.zeros(graphs.tables[name].shape if value.axis else value.shape, self._host_type)
                self.moments[name] = torch.as_tensor(zeros, device=backend.device)
        self.steps, self.smoothed_samples = 0, 0.0

    def update(self, measured: Measured, rate: float, momentum: float, samples: int, size: int) -> None:
        """`rate` and `momentum` are for one sample. `size` is the configured minibatch size."""
        model, backend, rows = self._model, self._model.backend, measured.rows
        if self._is_adam:  # in the order of `ADAM_RATES`
            beta1, step = momentum**size, self.steps + 1
            unbiasing = 1 / (1 - beta1**step), 1 / math.sqrt(1 - self._beta2**step)
            numbers = [rate, beta1, 1 - beta1, samples, self._beta2, 1 - self._beta2, size, 1 / samples, *unbiasing]
        else:  # and of `RATES`
            growth = -math.expm1(-samples / self._time_constant) if self._time_constant else 1.0
            self.smoothed_samples += growth * (samples - self.smoothed_samples)
            kept, target = momentum**samples, self._target * math.sqrt(self.smoothed_samples)
            numbers = [rate, kept, 1 - kept, samples, 1 - growth, growth, target, float(self.steps == 0)]
        rates = upload(np.array(numbers, self._host_type), backend.device, TORCH_TYPES[model.held])
        given = {**model.tensors, **self.moments, **measured.tensors, **rows.tensors, RATES_INPUT: rates}
        if self._noisy:
            given[RANDOM_KEY] = random_key(self.steps, 0, backend.device)
        results = self._function(given, Layouts(rows.layouts, 1))
        if self._store_rows:
            results |= self._store_rows(given, results, rows)
        if self._afterwards:
            results |= self._afterwards(given | results, Layouts({}, 0))
        commit(model.tensors, {name: results.pop(name) for name in self._learned}, backend)
        self.moments |= results
        self.steps += 1
