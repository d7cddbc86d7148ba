"""`LambdaRank` and `NDCG1Eval`. A query is a run of samples with one id, and its pairs get an axis of their own."""

from __future__ import annotations

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.rules.criteria import flat_operand, total
from brainc.lowering.rules.elementwise import divide, reciprocal
from brainc.lowering.sequences import Runs, axis_of


def _repeated(counts: Value, what: str, node: Node) -> Runs:
    complaint = Diagnostic(
        f"`{node.name}` has too many {what}", node.span, help="check that different queries have different ids"
    )
    return sequences.where(b.cast(counts, DType.DOUBLE), f"{what} of {node.name}", complaint)


def _queries(ids: Value, node: Node) -> tuple[Value, Value, Value]:
    """For each sample, the rows at which its query starts and ends; and the number of queries."""
    rows = b.rows(axis_of(ids))
    is_first = b.where(b.eq(rows, 0), b.eq(rows, 0), b.ne(ids, b.gather(ids, b.sub(rows, 1), holes=True)))
    firsts = _repeated(is_first, "queries", node)
    count = b.table("count", axis_of(firsts.index))
    has_next = b.lt(firsts.high, count)
    following = b.gather(firsts.index, b.where(has_next, firsts.high, -1), holes=True)
    end = b.where(has_next, following, b.table("count", axis_of(ids)))
    return b.gather(firsts.index, b.sub(firsts.high, 1)), end, count


def _discount(rank: Value) -> Value:
    return b.div(1, b.apply("log", b.add(rank, 2)))


def _gradient(dy: Value, y: Value, scores: Value, lambdas: Value) -> tuple[Value]:
    return (b.mul(dy, lambdas),)


@lowers("LambdaRank", "NDCG1Eval")
def _ranking(context: Context, node: Node) -> Value:
    operands = [b.reshape(flat_operand(context, node, i), ()) for i in range(3)]
    gain, score, ids = map(b.stop_gradient, operands)
    start, end, queries = _queries(ids, node)
    pairs = _repeated(b.sub(end, start), "pairs", node)
    own = pairs.index
    other = b.add(b.gather(b.sub(start, pairs.low), own), b.rows(axis_of(own)))

    def sum_of_pairs(x: Value) -> Value:
        return b.range_sum(x, pairs.low, pairs.high)

    # Of equal scores the lesser gain ranks first, so that a constant prediction earns nothing.
    lead, surplus = (b.sub(b.gather(x, own), b.gather(x, other)) for x in (score, gain))
    tie = b.where(b.eq(surplus, 0), b.lt(other, own), b.gt(surplus, 0))
    outranked = b.where(b.gt(b.apply("abs", lead), 0), b.lt(lead, 0), tie)
    rank = sum_of_pairs(b.cast(outranked, score.dtype))
    samples = b.cast(b.table("count", axis_of(ids)), score.dtype)
    percent = divide(b.mul(samples, 100), b.cast(queries, score.dtype))
    if node.op.name == "NDCG1Eval":
        return b.mul(total(b.where(b.eq(rank, 0), divide(gain, b.gather(gain, start)), 0)), percent)

    given_rank = b.cast(b.sub(b.rows(axis_of(ids)), start), score.dtype)
    per_ideal = reciprocal(sum_of_pairs(b.gather(b.mul(gain, _discount(given_rank)), other)))
    discount = _discount(rank)
    loss = b.sub(b.mul(samples, 100), b.mul(total(b.mul(b.mul(gain, discount), per_ideal)), percent))

    # Each pair pulls on its scores by what swapping the two would do to the query's NDCG.
    swap = b.apply("abs", b.mul(surplus, b.sub(b.gather(discount, own), b.gather(discount, other))))
    pull = b.where(b.lt(own, other), b.neg(b.apply("sigmoid", b.neg(lead))), b.apply("sigmoid", lead))
    lambdas = b.mul(sum_of_pairs(b.mul(swap, pull)), b.apply("abs", per_ideal))
    return b.stated(loss, _gradient, operands[1], lambdas)
