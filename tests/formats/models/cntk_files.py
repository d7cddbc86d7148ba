"""Writes CNTK's binary model format, in any of its versions. Arrays are in array order."""

import struct

import numpy as np

HWC, CHW = 0, 1


def text(string):
    return (string + "\0").encode("utf-16-le")


def pack(layout, *numbers):
    return struct.pack("<" + layout, *numbers)


def shape(*dims):
    return pack(f"I{len(dims)}I", len(dims), *dims)


def flags(*values):
    return pack(f"Q{len(values)}?", len(values), *values)


def names(listed):
    return pack("Q", len(listed)) + b"".join(map(text, listed))


class File:
    def __init__(self, version, dtype=np.float32):
        self.version, self.dtype, self.nodes = version, np.dtype(dtype), {}

    def since(self, version, data):
        return data if self.version >= version else b""

    def node(self, name, operation, *inputs, data=b""):
        self.nodes[name] = operation, inputs, data
        return name

    def matrix(self, values):
        values = np.asarray(values, self.dtype)
        rows = values.shape[-1]
        head = b"d" + text("BMAT") + pack("Q", self.dtype.itemsize) + text("unnamed")
        return head + pack("iQQ", 0, rows, values.size // rows if rows else 0) + values.tobytes() + text("EMAT")

    def input(self, name, *dims, axis="", operation="InputValue"):
        channels, width, height = (*dims, 1, 1)[:3]
        layout = pack("3Q", width, height, channels) if self.version == 1 and len(dims) == 3 else shape(*dims)
        data = pack("QQ", np.prod(dims), 0) + layout + self.since(8, pack("I", 1) + text(axis))
        return self.node(name, operation, data=data + self.since(10, pack("f", 0)))

    def parameter(self, name, values, rate=1):
        dims = np.shape(values)[::-1]
        if self.version >= 3:
            head = pack("f", rate) + shape(*dims)
        elif len(dims) == 2:
            head = pack("?QQ", rate, *dims)
        else:
            head = pack("?QQ", rate, 0, 0) + shape(*dims)
        return self.node(name, "LearnableParameter", data=head + self.matrix(values))

    def statistic(self, name, operation, x, values=None):
        data = pack("?", values is not None) + self.matrix([] if values is None else values)
        return self.node(name, operation, x, data=data)

    def times(self, name, a, b):
        return self.node(name, "Times", a, b, data=self.since(3, pack("Q", 1)) + self.since(12, pack("i", -1)))

    def delay(self, name, x, rows, initial, operation="PastValue"):
        data = pack("i", 1) + (shape(rows) if self.version >= 4 else pack("QQ", rows, 0))
        return self.node(name, operation, x, data=data + self.since(2, self.dtype.type(initial).tobytes()))

    def slice(self, name, x, begin, end, operation="Slice"):
        data = self.since(22, pack("i", 1)) + pack("qq", begin, end - begin)
        return self.node(name, operation, x, data=data + self.since(3, pack("i", 1)) + self.since(27, pack("i", 1)))

    def stack(self, name, *inputs):
        return self.node(name, "RowStack", *inputs, data=self.since(3, pack("i", 1)))

    def reduce(self, name, x, kind, axis, keep):
        data = self.since(27, pack("i", 1)) + pack("i", axis) + text(kind) + self.since(24, pack("?", keep))
        return self.node(name, "ReduceElements", x, data=data)

    def dropout(self, name, x, seed="Q"):
        return self.node(name, "Dropout", x, data=self.since(16, pack(seed + "Q", 7, 0)))

    def _windows(self, kernel, maps, stride, padded, pool, layout):
        data = shape(*kernel) + shape(maps) + shape(*stride) + flags(True) + flags(padded, padded, False)
        data += shape(0) + shape(0) + pack("iiQ", pool, layout, 0) + self.since(9, pack("?", False))
        return data + self.since(20, shape(0)) + self.since(21, pack("?", False)) + self.since(23, pack("?", False))

    def convolution(self, name, weights, x, kernel, maps, stride=(1, 1), padded=False, layout=CHW):
        """The form with two axes, which every version has."""
        if self.version < 5:
            data = pack("4QII?Q", *kernel, *stride, maps, layout, padded, 0)
        else:
            data = self._windows((*kernel, 1), maps, (*stride, 1), padded, 0, layout)
            data += pack("?", True) + self.since(18, shape(1, 1, 1))
        return self.node(name, "Convolution", weights, x, data=data)

    def old_pooling(self, name, x, window, stride, layout=CHW):
        return self.node(name, "MaxPooling", x, data=pack("II3Q", window[0], layout, window[1], *stride))

    def normalization(self, name, x, scale, bias, mean, variance, epsilon, count):
        if self.version < 6:
            data = pack("ii??diQd?", 0x10004, 0x10004, False, True, 0, CHW, count // 16, epsilon, True)
        else:
            counted = pack("?", False) if self.version == 19 else pack("Q", count // (1 if self.version >= 13 else 16))
            data = pack("?ddi", True, 0, 0, CHW) + counted + pack("d?", epsilon, True)
        spread = variance if self.version >= 13 else (variance - epsilon) ** -0.5
        held = {"scale": scale, "bias": bias, "mean": mean, "variance": spread}
        inputs = [self.parameter(f"{name}.{role}", v[None], role in ("scale", "bias")) for role, v in held.items()]
        if self.version >= 19:
            inputs.append(self.parameter(f"{name}.run_sample_count", [count], 0))
        return self.node(name, "BatchNormalization", x, *inputs, data=data)

    def bytes(self, features=("x",), outputs=("y",), criteria=()):
        data = text("BCN") + self.since(2, text("BVersion") + pack("Q", self.version) + text("EVersion"))
        data += pack("Q", len(self.nodes)) + text("BNodeList")
        precision = self.since(7, text("double" if self.dtype.itemsize == 8 else "float"))
        nodes = sorted(self.nodes.items())
        data += b"".join(precision + text(operation) + text(name) + own for name, (operation, _, own) in nodes)
        data += text("ENodeList") + text("BRelation")
        data += b"".join(text(name) + names(inputs) for name, (_, inputs, _) in nodes)
        data += text("ERelation") + text("BRootNodes")
        old = self.version == 1
        sections = {"FeatureNodes": features, "LabelNodes": (), "CriteriaNodes" if old else "CriterionNodes": criteria}
        sections |= {"NodesReqMultiSeqHandling": ()} if old else {}
        sections |= {"EvalNodes": (), "OutputNodes": outputs} | ({"PairNodes": ()} if old else {})
        data += b"".join(text(f"B{title}") + names(listed) + text(f"E{title}") for title, listed in sections.items())
        return data + text("ERootNodes") + text("ECN")
