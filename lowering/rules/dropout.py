"""Dropout. Its mask is a hash of the step's seed, the node, the sample and the element, so nothing is stored."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Type, Value
from brainc.lowering.rules.context import RANDOM_KEY, Context, Lowered, lowers

# Words have 32 bits and multipliers 31, so no product overflows an index.
WORD = 2**32
MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)


def _multiplied(word: Value, multiplier: int) -> Value:
    return b.apply("remainder", b.mul(word, multiplier), WORD)


def _folded(word: Value, bits: int) -> Value:
    return b.apply("xor", word, b.apply("quotient", word, 2**bits))


def _hash(number: Value, key: b.Operand) -> Value:
    word = b.apply("xor", b.apply("remainder", _folded(number, 32), WORD), key)
    for multiplier in MULTIPLIERS:
        word = _multiplied(_folded(word, 15), multiplier)
    return _folded(word, 15)


def random_words(name: str, type: Type, *, fixed: bool = False) -> Value:
    """Uniform below `WORD`. Samples and elements are hashed apart, which leaves three operations for each value.

    They follow from the step's key, or if they are `fixed` from the name alone.
    """
    key = Value(p.Input(RANDOM_KEY), (), Type((2,), DType.INDEX), Origin(RANDOM_KEY))
    if fixed:
        key = b.constant(0, DType.INDEX, key.shape)
    seed, first_sample = (b.reshape(b.narrow(key, 0, i, i + 1), ()) for i in range(2))
    stream = _hash(seed, zlib.crc32(name.encode()))
    words = _hash(b.iota(type.shape), stream)
    if type.axis is None:
        return words
    pairing = type.axis.pairing
    row = b.add(b.rows(pairing.queries if pairing else type.axis), first_sample)
    sample = _hash(row, _multiplied(stream, MULTIPLIERS[0]))
    if pairing:
        key_step = b.paired(_hash(b.time(pairing.keys), _multiplied(stream, MULTIPLIERS[1])), type.axis, "key")
        sample = _folded(_multiplied(b.apply("xor", sample, key_step), MULTIPLIERS[0]), 15)
    return _multiplied(b.apply("xor", words, sample), MULTIPLIERS[1])


def _rate(node: Node, default: float) -> float:
    own = node.options.get("rate")
    return default if own is None else own


def needs_random_key(nodes: Iterable[Node], default_rate: float) -> bool:
    """Whether the caller must supply `RANDOM_KEY` in training."""
    draws = (node.op.name == "RandomSample" or (node.op.name == "Dropout" and _rate(node, 0)) for node in nodes)
    return bool(default_rate) or any(draws)


@lowers("Dropout")
def _dropout(context: Context, node: Node) -> Lowered:
    rate = _rate(node, context.mode.dropout_rate)
    if not (context.mode.training and rate):
        return context.values[node.inputs[0]]
    x = context.operand(node, 0)
    return b.where(b.ge(random_words(node.name, x.type), round(rate * WORD)), b.mul(x, 1 / (1 - rate)), 0)
