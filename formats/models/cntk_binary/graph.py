"""From the nodes that a CNTK binary file stores to a typed network. A few of them become several."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from brainc.dsl.export.rebuilding import NodeRecord, rebuild
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import swaps
from brainc.formats.models.cntk_binary.stream import shortest
from brainc.formats.models.request import whole_or_part

OpWithOptions = tuple[str, Mapping[str, Any]]  # an operation and its options
REFUSAL = "_refusal"  # the only option of a node that could not be read: the error that says why
_PARAMETER = "LearnableParameter"
_FROM_PYTHON = re.compile(r"__v2libuid__(\w{1,100}?)__v2libname__(.*)")
_CROSSWISE = {
    "windowWidth": "windowHeight",
    "windowHeight": "windowWidth",
    "horizontalSubsample": "verticalSubsample",
    "verticalSubsample": "horizontalSubsample",
}
_PER_AXIS = ("kernelShape", "strideShape", "dimPadding", "dimPadLower", "dimPadUpper", "dimDilation", "dimOutputShape")


def translate(
    path: str,
    version: int,
    stored: dict[str, NodeRecord],
    groups: Mapping[str, Sequence[str]],
    precision: str,
    chosen: Sequence[str],
) -> Network:
    names = _plain_names(stored)
    stored = {
        names[old]: record._replace(name=names[old], inputs=[names.get(x, x) for x in record.inputs])
        for old, record in stored.items()
    }
    groups = {group: [names.get(name, name) for name in listed] for group, listed in groups.items()}

    def part() -> Network | None:
        wanted = list(chosen or groups.get("output", ()))
        if not wanted or not stored.keys() >= set(wanted):
            return None
        needed = _needed(stored, wanted)
        kept = {group: [name for name in listed if name in needed] for group, listed in groups.items()}
        return _network(path, version, needed, kept | {"output": wanted}, precision)

    return whole_or_part(lambda: _network(path, version, dict(stored), groups, precision), part)


def _needed(stored: Mapping[str, NodeRecord], wanted: Sequence[str]) -> dict[str, NodeRecord]:
    reached, pending = set(), list(wanted)
    while pending:
        if (name := pending.pop()) in stored and name not in reached:
            reached.add(name)
            pending += stored[name].inputs
    return {name: record for name, record in stored.items() if name in reached}


def _network(
    path: str, version: int, stored: dict[str, NodeRecord], groups: Mapping[str, Sequence[str]], precision: str
) -> Network:
    for record in stored.values():
        if REFUSAL in record.options:
            raise record.options[REFUSAL]
    normalizations = [record for record in stored.values() if record.operation == "BatchNormalization"]
    if version < 13:
        _to_variances(stored, normalizations)
    graph = _Graph(version, stored, {name for record in normalizations for name in record.inputs[3:]})
    records = [new for record in stored.values() for new in graph.records(record)]
    network = rebuild(path, records, groups=groups, precision=precision)
    if crosswise := {node.name: node for node in network.nodes if _is_crosswise(node)}:
        records = [new for old in records for new in graph.crosswise(old, crosswise.get(old.name))]
        network = rebuild(path, records, groups=groups, precision=precision)
    if not any(network.groups[group] for group in ("output", "criterion", "evaluation")):  # as the Python API saves
        used = {x for node in network.nodes for x in node.inputs}
        network.groups["output"] = [node for node in network.nodes if node.inputs and node not in used]
    return network


def _plain_names(names: Collection[str]) -> dict[str, str]:
    """The Python API joins a node's unique id and its name. The name is used if it is unique too, and else the id."""
    parts = {name: match.groups() if (match := _FROM_PYTHON.fullmatch(name)) else (name,) for name in names}
    counts = Counter(part for pair in parts.values() for part in set(pair))
    return {name: next((x for x in pair[::-1] if x and counts[x] == 1), name) for name, pair in parts.items()}


def _to_variances(stored: dict[str, NodeRecord], normalizations: list[NodeRecord]) -> None:
    """The file has inverse deviations. CNTK adds epsilon where it should subtract it, and its results are kept."""
    for name, epsilon in {
        x: record.options["epsilon"] for record in normalizations for x in record.inputs[4:5]
    }.items():
        if name in stored and stored[name].operation == _PARAMETER:
            options = stored[name].options
            with np.errstate(all="ignore"):
                values = 1 / np.square(options["_values"]) + options["_values"].dtype.type(epsilon)
            stored[name] = stored[name]._replace(options={**options, "_values": values})


def _is_crosswise(node: Node) -> bool:
    """In the layout 'HWC', CNTK has the height before the width in memory. Only for squares is that all the same."""
    if node.options.get("imageLayout") != "HWC" or "windows" not in node.attrs:
        return False
    first, second = node.attrs["windows"][:2] if node.op.name == "Convolution" else node.attrs["windows"][1:3]
    return bool(first != second)


class _Graph:
    def __init__(self, version: int, stored: Mapping[str, NodeRecord], running: set[str]) -> None:
        self._version, self._running = version, running
        self._taken = set(stored)

    def records(self, stored: NodeRecord) -> Iterator[NodeRecord]:
        extras = stored.options
        options = {name: value for name, value in extras.items() if not name.startswith("_")}
        record = stored._replace(options=options, values=extras.get("_values"))
        match record.operation:
            case "DynamicAxis":  # inputs have its name, and that is enough
                pass
            case "LearnableParameter":
                yield self._parameter(record)
            case "BatchNormalization" if len(record.inputs) == 5:
                name, values = self._fresh(f"{record.name}.run_sample_count"), np.array([float(extras["_count"])])
                yield NodeRecord(name, _PARAMETER, {"shape": (1,), "learningRateMultiplier": 0}, values=values)
                yield record._replace(inputs=[*record.inputs, name])
            case "OptimizedRNNStack" if self._version < 14:
                yield record._replace(inputs=record.inputs[::-1])
            case "Crop" if options:
                yield record._replace(inputs=record.inputs[:2])
            case "Slice":
                yield from self._chain(record, [("Slice", cut) for cut in extras["_cuts"]])
            case "TransposeDimensions" if "_order" in extras:
                pairs = [{"axis1": a + 1, "axis2": b + 1} for a, b in swaps(extras["_order"])]
                yield from self._chain(record, [("TransposeDimensions", pair) for pair in pairs])
            case "Times" if extras["_sum"]:
                total = {"reductionOp": "Sum", "axis": extras["_sum"]}
                yield from self._chain(record, [("Times", options), ("ReduceElements", total)])
            case _:
                yield record

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name = "_" + name
        self._taken.add(name)
        return name

    def _chain(self, record: NodeRecord, steps: Sequence[OpWithOptions]) -> Iterator[NodeRecord]:
        """The steps in turn, from the record's inputs. The last has its name."""
        inputs = record.inputs
        for number, (operation, options) in enumerate(steps or [("Pass", {})], 1):
            name = record.name if number >= len(steps) else self._fresh(f"{record.name}.steps[{number}]")
            yield NodeRecord(name, operation, options, inputs)
            inputs = [name]

    def _parameter(self, record: NodeRecord) -> NodeRecord:
        """One that holds a single fixed number is a constant, which kernels can have built in."""
        values = record.values
        if record.options["learningRateMultiplier"] or record.name in self._running or (values != values[0]).any():
            return record
        constant = {"initValue": shortest(float(values[0]), values.itemsize)}
        return record._replace(options={**record.options, **constant}, values=None)

    def crosswise(self, record: NodeRecord, node: Node | None) -> Iterator[NodeRecord]:
        """The same operation with the two axes changing places, between two reshapes."""
        if node is None:
            yield record
            return
        *others, image = node.inputs
        channels, *plane = image.type.shape
        view = NodeRecord(
            self._fresh(f"{node.name}.image"), "Reshape", {"shape": (channels, *plane[::-1])}, [image.name]
        )
        options = {_CROSSWISE.get(name, name): value for name, value in record.options.items()}
        for name in _PER_AXIS:
            if isinstance(value := options.get(name), tuple | list) and len(value) > 1:
                at = 1 if name == "dimOutputShape" else 0
                options[name] = (*value[:at], *value[at : at + 2][::-1], *value[at + 2 :])
        yield view
        steps: list[OpWithOptions] = [(record.operation, options), ("Reshape", {"shape": node.type.shape})]
        yield from self._chain(record._replace(inputs=[*(x.name for x in others), view.name]), steps)
