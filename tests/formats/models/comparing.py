"""Compares two graphs."""

import numpy as np

from brainc.formats.initial import initial_value

_INITIAL = ("init", "initValueScale", "initFilterRank", "initOutputRank", "seed", "value", "values", "literal")


def same_graph(old, new, roots):
    """Asserts that each pair of `roots` computes the same, from inputs of the same names and equal parameters."""
    pending, seen, axes = list(roots), set(), {}
    while pending:
        a, b = pending.pop()
        if (a, b) in seen:
            continue
        seen.add((a, b))
        assert (a.op, a.type.shape, a.type.sparse) == (b.op, b.type.shape, b.type.sparse), a.name
        assert axes.setdefault(a.type.axis, b.type.axis) == b.type.axis, a.name
        ours, theirs = ({k: v for k, v in x.attrs.items() if k not in _INITIAL} for x in (a, b))
        assert repr(ours) == repr(theirs), a.name
        if "init" in a.attrs:
            values = [initial_value(x.type.shape, x.attrs, np.dtype("f4")) for x in (a, b)]
            np.testing.assert_array_equal(*values, err_msg=a.name)
        count = 5 if a.op.name == "BatchNormalization" and len(a.inputs) == 5 else None  # the library adds a sixth
        pending += zip(a.inputs, b.inputs[:count], strict=True)
    assert old.learnable_count == new.learnable_count
