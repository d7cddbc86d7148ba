"""A pair axis, and the keys that each of its queries is paired with."""

from __future__ import annotations

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Pairing, Value


def pair_axis(
    name: str, queries: Axis, keys: Axis, causal: bool, window: int, *, from_end: bool, stored: DType
) -> Axis:
    start, end = b.table("start", keys), b.table("end", keys)
    if queries == keys:
        level = b.rows(keys)  # the row of the key that is at the query's step
    elif from_end:
        level = b.add(b.sub(b.rows(queries), b.table("end", queries)), end)
    else:
        level = b.add(b.time(queries), start)
    low = b.apply("maximum", b.sub(level, window - 1), start) if window else start
    high = b.add(level, 1 if causal else window) if causal or window else end
    if (causal or window) and not (causal and queries == keys):
        high = b.apply("minimum", high, end)
    if window and queries != keys:
        low = b.apply("minimum", low, high)
    return Axis(
        name,
        pairing=Pairing(queries, keys, causal, window, from_end, stored, *(b.spread(x, queries) for x in (low, high))),
    )


def query_bounds(pairing: Pairing) -> tuple[Value, Value]:
    """For each key, the row of its first query and the one after its last. It has none if the first is not less."""
    queries, keys, window = pairing.queries, pairing.keys, pairing.window
    low, high = b.table("start", queries), b.table("end", queries)
    if queries == keys:
        level = b.rows(keys)  # the row of the query that is at the key's step
    elif pairing.from_end:
        level = b.add(b.sub(b.rows(keys), b.table("end", keys)), high)
    else:
        level = b.add(b.time(keys), low)
    if pairing.causal:
        low = level if queries == keys else b.apply("maximum", level, low)
    elif window:
        low = b.apply("maximum", b.sub(level, window - 1), low)
    high = b.apply("minimum", b.add(level, window), high) if window else high
    return b.spread(low, keys), b.spread(high, keys)


def key_count(x: Value) -> Value:
    """For each query of x's pairs."""
    pairing = p.pairing_of(x)
    return b.sub(pairing.high, pairing.low)


def key_steps(x: Value) -> Value:
    """For each of x's pairs, the position of its key in the key's sequence."""
    assert x.axis is not None
    return b.paired(b.time(p.pairing_of(x).keys), x.axis, "key")


def where_paired(x: Value, result: Value, otherwise: float) -> Value:
    """`result` at those queries of x's pairs that have any key."""
    pairing = p.pairing_of(x)
    return result if pairing.queries == pairing.keys else b.where(b.gt(pairing.high, pairing.low), result, otherwise)
