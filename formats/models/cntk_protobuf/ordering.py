"""The order in which a model's functions are translated."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from brainc.formats.models.cntk_protobuf.file import StoredRecord
from brainc.formats.models.cntk_protobuf.functions import Function, FunctionGraph

_READY, _TYPED, _UNTYPED = range(3)  # all its operands are made; the file has the others' shapes; or not even that


def in_order(
    model: FunctionGraph, operands: Mapping[Function, Sequence[str]], declared: Mapping[str, StoredRecord]
) -> Iterator[Function]:
    """Each function after its operands. A recurrence is entered where the file has the missing ones' shapes."""
    functions = list(operands)
    missing: list[dict[Function, int]] = [{} for _ in functions]
    users = defaultdict(set)
    for number, function in enumerate(functions):
        for uid in operands[function]:
            if maker := model.maker(uid):
                is_typed = uid in declared and min(declared[uid].one("shape", tuple), default=1) > 0
                missing[number][maker] = max(missing[number].get(maker, _READY), _TYPED if is_typed else _UNTYPED)
                users[maker].add(number)
    untyped = [sum(state == _UNTYPED for state in states.values()) for states in missing]

    def rank(number: int) -> tuple[int, int]:
        return _UNTYPED if untyped[number] else _TYPED if missing[number] else _READY, number

    queue, done = sorted(map(rank, range(len(functions)))), set()
    while queue:
        if (number := heapq.heappop(queue)[1]) not in done:
            done.add(number)
            yield functions[number]
            for user in users[functions[number]]:
                untyped[user] -= missing[user].pop(functions[number]) == _UNTYPED
                heapq.heappush(queue, rank(user))
