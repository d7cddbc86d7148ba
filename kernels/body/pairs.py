"""The row of a value on a pair axis."""

from __future__ import annotations

from dataclasses import dataclass

from brainc.kernels.body.places import Coordinate, masks_of


@dataclass(frozen=True, kw_only=True)
class PairRow(Coordinate):
    """A query's row with a key's. No buffer has such rows, so its own `index` only stands for the lanes of both."""

    query: Coordinate
    key: Coordinate

    @staticmethod
    def of(query: Coordinate, key: Coordinate, *valid: Coordinate) -> PairRow:
        """`valid` may add the masks that say which of these queries and keys are pairs."""
        return PairRow(query.index + key.index, masks_of([query, key, *valid]), query=query, key=key)
