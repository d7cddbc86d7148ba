"""The parts of the simple builder's networks, with CNTK's names and in CNTK's order of seeds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.network.graph import GROUPS, Node
from brainc.older.nodes import make_node

_GATES = {"I": "Input", "F": "Forget", "O": "Output"}


class Layers:
    """Makes the nodes of one network. A node to which CNTK gives no name is called after its operands."""

    def __init__(self, block: Block, site: Site) -> None:
        self.block, self._site = block, site
        self.nodes: list[Node] = []
        self.groups: dict[str, list[Node]] = {group: [] for group in GROUPS}
        self._seed = 0

    def node(self, operation: str, name: str, *inputs: Node, **options: Any) -> Node:
        node = make_node(operation, name, list(inputs), self._site, **options)
        self.nodes.append(node)
        return node

    def input(self, name: str, group: str, size: int, *, sparse: bool = False) -> Node:
        node = self.node("SparseInputValue" if sparse else "InputValue", name, shape=size)
        self.groups[group].append(node)
        return node

    def weights(self, name: str, rows: int, columns: int) -> Node:
        self._seed += 1
        init = "uniform" if self.block.get("uniformInit", True) else "gaussian"
        options = {"init": init, "initValueScale": self.block.get("initValueScale", 1.0), "randomSeed": self._seed}
        return self.node("LearnableParameter", name, shape=(rows, columns), **options)

    def bias(self, name: str, rows: int, value: float = 0.0, columns: int = 1) -> Node:
        return self.node("LearnableParameter", name, shape=(rows, columns), init="fixedValue", value=value)

    def times(self, matrix: Node, x: Node, name: str = "") -> Node:
        return self.node("Times", name or f"{matrix.name}*{x.name}", matrix, x)

    def sum(self, *terms: Node) -> Node:
        return reduce(lambda a, b: self.node("Plus", f"{a.name}+{b.name}", a, b), terms)

    def product(self, a: Node, b: Node, name: str = "") -> Node:
        return self.node("ElementTimes", name or f"{a.name}.*{b.name}", a, b)

    def activated(self, x: Node, layer: int, name: str) -> Node:
        """The last of `layerTypes` holds for all further layers."""
        types: Sequence[str] = self.block.get("layerTypes", ("Sigmoid",))
        kind = types[min(layer, len(types) - 1)]
        return renamed(x, name) if kind == "None" else self.node(kind, name, x)

    def dropped(self, x: Node) -> Node:
        return self.node("Dropout", f"Drop{x.name}", x) if self.block.get("addDropoutNodes") else x

    def past(self, name: str, size: int) -> Node:
        """Its input is to be set once that is made."""
        start = self.block.get("defaultHiddenActivity", 0.1)
        return self.node("PastValue", name, shape=size, defaultHiddenActivation=start)

    def features(self, size: int, *, sparse: bool) -> Node:
        x = self.input("features", "feature", size, sparse=sparse)
        if not self.block.get("applyMeanVarNorm"):
            return x
        mean, scale = self.node("Mean", "MeanOfFeatures", x), self.node("InvStdDev", "InvStdOfFeatures", x)
        return self.node("PerDimMeanVarNormalization", "MVNormalizedFeatures", x, mean, scale)

    def cell(self, number: int, x: Node, inputs: int, size: int) -> Node:
        """An LSTM with peepholes. The parameters of a gate that is left out are made all the same."""
        from_x = {gate: self.weights(f"WX{gate}{number}", size, inputs) for gate in "OIFC"}
        starts = {gate: self.block.get(f"{name.lower()}GateInitVal", -1.0) for gate, name in _GATES.items()}
        biases = {gate: self.bias(f"b{gate.lower()}{number}", size, starts.get(gate, 0.0)) for gate in "OCIF"}
        from_h, from_c = {}, {}
        for gate in "IFO":
            from_h[gate] = self.weights(f"WH{gate}{number}", size, size)
            from_c[gate] = self.weights(f"WC{gate}{number}", size, 1)
        from_h["C"] = self.weights(f"WHC{number}", size, size)
        past_h, past_c = self.past(f"pastH{number}", size), self.past(f"pastC{number}", size)

        def total(gate: str) -> Node:
            return self.sum(self.times(from_x[gate], x), biases[gate], self.times(from_h[gate], past_h))

        def gated(gate: str, seen: Node, value: Node) -> Node:
            if self.block.get(f"const{_GATES[gate]}GateValue"):
                return value
            opening = self.sum(total(gate), self.product(from_c[gate], seen))
            return self.product(self.activated(opening, 0, f"{_GATES[gate].lower()}Gate{number}"), value)

        candidate = self.node("Tanh", f"candidate{number}", total("C"))
        c = self.node("Plus", f"cell{number}", gated("F", past_c, past_c), gated("I", past_c, candidate))
        h = renamed(gated("O", c, self.node("Tanh", f"Tanh({c.name})", c)), f"lstm{number}")
        past_h.inputs, past_c.inputs = [h], [c]
        return self.dropped(h)


def renamed(node: Node, name: str) -> Node:
    node.name, node.top_level = name, True
    return node
