"""`Across`, the reductions over its keys, and the form that other nodes take on a pair axis."""

from __future__ import annotations

from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, in_order, with_inputs
from brainc.lowering.loops.stepping import as_reduction
from brainc.lowering.pairs.axes import key_count, key_steps, pair_axis
from brainc.lowering.pairs.convolution import spelt_out
from brainc.lowering.pairs.sides import hoisted
from brainc.lowering.rules.carried import numbers_keys, steps_so_far, with_kept_keys
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.sequences import axis_of


@lowers("Across")
def _across(context: Context, node: Node) -> Value:
    x, queries = context.dense(node.inputs[0]), context.axis(node.inputs[1])
    assert node.type.axis is not None and queries is not None
    name, streaming = node.type.axis.name, context.mode.streaming
    x = with_kept_keys(context, node, x) if streaming else x
    if name not in context.axes:
        context.axes[name] = pair_axis(
            name,
            queries,
            axis_of(x),
            node.attrs["causal"],
            node.attrs["window"],
            from_end=streaming,
            stored=context.stored,
        )
    return b.paired(x, context.axes[name], "key")


def reduce_across(context: Context, node: Node) -> Value:
    x, reduction = context.dense(node.inputs[0]), node.attrs["reduction"]
    match reduction:
        case "argmin" | "argmax":
            first = b.reduce_pairs("argmax", b.neg(x) if reduction == "argmin" else x, positions=key_steps(x))
            if context.mode.streaming and numbers_keys(node):
                keys = p.pairing_of(x).keys
                assert keys.parent is not None
                first = b.add(first, b.sub(steps_so_far(context, node, keys.parent), b.lengths(keys)))
            y = b.cast(first, x.dtype)
        case "sum":
            y = context.softmaxes.sum(x)
        case "mean":
            y = b.div(context.softmaxes.sum(x), b.cast(key_count(x), x.dtype))
        case "logsum":
            y = context.softmaxes.log_sum(x)
        case "max":
            y = context.softmaxes.maximum(x)
        case _:
            y = b.reduce_pairs(reduction, x)
    return sequences.onto(y, context.axis(node), context.mismatch(node, node.inputs[0], node))


def for_pairs(context: Context, value: Value) -> Value:
    """A node's value on a pair axis, with no library call on that axis and no work there that one side can do."""

    def is_new(x: Value) -> bool:
        return p.is_on_pairs(x) and x.origin is None

    new: dict[Value, Value] = {}
    for old in filter(is_new, in_order([value], lambda x: x.inputs if is_new(x) else ())):
        x = hoisted(with_inputs(old, (new.get(x, x) for x in old.inputs)))
        if isinstance(x.op, p.MatMul):
            x = for_pairs(context, as_reduction(x))
        elif isinstance(x.op, p.Convolution):
            x = for_pairs(context, spelt_out(x))
        elif isinstance(x.op, p.Gather) and x.op.by_row:
            x = for_pairs(context, _picked_from_sample(x))
        elif isinstance(x.op, p.Gather):
            x = b.stated(x, _table_gradient, *x.inputs, binding=False)
        elif x.op == p.Map("exp"):
            x = context.softmaxes.exponential(x.inputs[0]) or x
        new[old] = x
    return new.get(value, value)


def _picked_from_sample(gather: Value) -> Value:
    x, _, slots = gather.inputs
    named = b.eq(b.iota((x.shape[0], 1)), b.reshape(slots, (slots.type.size, 1, 1)))
    terms = b.where(named, b.reshape(x, (x.shape[0], x.type.size // x.shape[0])), 0)
    return b.reshape(b.reduce("sum", terms, [1]), gather.shape)


def _table_gradient(dy: Value, y: Value, table: Value, slots: Value) -> tuple[Value]:
    """As a sum over the pairs, since a pass does not scatter. It is transposed, so that each head has its own part."""
    entries, count = table.shape[0], slots.type.size
    named = b.eq(b.iota((entries,)), b.reshape(slots, (count, 1, 1)))
    terms = b.reduce("sum", b.where(named, b.reshape(dy, (count, table.type.size // entries, 1)), 0), [0])
    return (b.reshape(b.transpose(b.reduce_rows("sum", terms, None), (1, 0)), table.shape),)
