"""The kernel of a recurrence that is linear in its state."""

from __future__ import annotations

from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.triton.forms import Emitter, last_row
from brainc.kernels.triton.tile import lanes_along
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.indices import unflatten


class ScanEmitter(Emitter):
    """Makes the kernel of a recurrence that is linear in its state: y = slope * y + offset."""

    def emit(self) -> None:
        code, body, member = self.code, self.body, self.early[0]
        value = member.value
        assert isinstance(value.op, p.Scan)
        seq, start, end = self._whole_sequences(self._program().share)
        columns = lanes_at(self.addresses.coordinates(None, member.offset))
        state = code.mutable("state", e.broadcast(e.number(0, value.dtype), seq.index.lanes | columns))
        lane = code.define("lane", lanes_along("row", "ROWS"))
        with self._steps(start, end) as step:
            time = code.define("time", step + lane)
            index = code.define("row", end - 1 - time if value.op.backwards else start + time)
            row = Coordinate(index, (code.define("row_ok", time < end - start),))
            body.know_sequence(self.axis, row, seq)
            position = Position(row, unflatten(member.offset, value.shape))
            terms = [e.broadcast(body.value(x, position), index.lanes | columns) for x in value.inputs]
            # Spare lanes come after every real step, so whatever they hold reaches no result.
            follow, advance = ("follow_or_drop", "advance_or_drop") if value.op.chooses else ("follow", "advance")
            maps = gpu.define_several(code, ("slope", "offset"), gpu.scan(follow, "row", *terms), value.origin)
            y = body.define(value, e.call(advance, state, *maps))
            body.store(value, position, y)
            code.assign(state, last_row(y, lane), value.origin)
