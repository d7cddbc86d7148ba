"""CTC and the edit distance as their textbooks have them, a sequence at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from brainc.lowering.algorithms.transcripts import Alignments, Edits
from brainc.lowering.ir.graph import Value
from brainc.lowering.sequences import axis_of
from brainc.runtime.layout import Layouts


def _sequences(value: Value, operands: Sequence[Tensor], layouts: Layouts) -> Iterator[tuple[Tensor, ...]]:
    lengths = (layouts[axis_of(x)].lengths.tolist() for x in value.inputs)
    return zip(*(x.split(sizes) for x, sizes in zip(operands, lengths, strict=True)), strict=True)


def alignments(value: Value, operands: Sequence[Tensor], layouts: Layouts) -> tuple[Tensor, Tensor]:
    assert isinstance(value.op, Alignments)
    totals, occupancies = [operands[0].new_zeros(0)], [operands[0][:0]]
    for scores, peak, log_mass, labels, *deadlines in _sequences(value, operands, layouts):
        states = labels.new_full((2 * len(labels) + 1,), value.op.blank)  # a blank, a label, a blank and so on
        states[1::2] = labels
        emitted = (scores[:, states] - peak - log_mass).double()
        if deadlines:
            last = torch.stack([deadlines[0] - 1, deadlines[0]], 1).flatten()
            emitted[:, :-1].masked_fill_(torch.arange(len(scores), device=last.device)[:, None] > last, -math.inf)
        may_skip = states[:-2] != states[2:]
        before = _paths(emitted, may_skip)
        after = _paths(emitted.flip(0, 1), may_skip.flip(0))[:-1].flip(0, 1)
        total = before[-1, -1]
        shares = (before[:-1] + emitted + after - total).exp().where(total != -math.inf, 0)
        totals.append(total.to(scores.dtype).view(1))
        occupancies.append(torch.zeros_like(scores).index_add(1, states, shares.to(scores.dtype)))
    return torch.cat(totals), torch.cat(occupancies)


def _paths(emitted: Tensor, may_skip: Tensor) -> Tensor:
    """For each frame, and one past the last: the log-probability of the earlier frames' paths into each state."""
    states = emitted.shape[1]
    rows = [emitted.new_full((states,), -math.inf)]
    rows[0][:2] = 0
    for scores in emitted:
        at = rows[-1] + scores
        stepping, skipping = (
            pad(x, (n, 0), value=-math.inf) for n, x in enumerate((at, at[:-2].where(may_skip, -math.inf)), 1)
        )
        rows.append(at.logaddexp(stepping[:states]).logaddexp(skipping[:states]))
    return torch.stack(rows)


def edits(value: Value, operands: Sequence[Tensor], layouts: Layouts) -> tuple[Tensor]:
    assert isinstance(value.op, Edits)
    counts = [_count_edits(value.op, a, b) for a, b in _sequences(value, operands, layouts)]
    return (torch.stack(counts) if counts else operands[0].new_zeros(0),)


def _count_edits(op: Edits, a: Tensor, b: Tensor) -> Tensor:
    """Fills the table an antidiagonal at a time."""
    rows, columns = (torch.arange(len(x) + 1, device=a.device) for x in (a, b))
    costs, counts = rows[:, None].float() * op.deletion + columns.float() * op.insertion, rows[:, None] + columns
    penalties = costs.new_tensor([op.substitution, op.insertion, op.deletion])[:, None]
    for diagonal in range(2, len(a) + len(b) + 1):
        i = rows[max(diagonal - len(b), 1) : diagonal]
        j = diagonal - i
        earlier = torch.stack([i - 1, i, i - 1]), torch.stack([j - 1, j - 1, j])
        differ = a[i - 1] != b[j - 1]
        ways = costs[earlier] + penalties * differ
        best = ways.argmin(0, keepdim=True) * differ  # the first of equals
        costs[i, j], counts[i, j] = ways.gather(0, best)[0], counts[earlier].gather(0, best)[0] + differ
    return counts[-1, -1]
