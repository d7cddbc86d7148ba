"""The frame for any expression over pairs. Each own row walks along its own partners, a few at a time."""

from __future__ import annotations

import math

from sympy import Expr

from brainc.kernels.body.places import Coordinate
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.traversal import all_statements
from brainc.kernels.triton.kernel import Geometry, Kernel, PairSizes
from brainc.kernels.triton.pairs.frame import PairFrame, has_ties
from brainc.kernels.triton.pairs.partners import SIDE, WIDEST, BodyWithSums, add_partners
from brainc.kernels.triton.shapes import divided_up
from brainc.kernels.triton.tile import Tile
from brainc.lowering.pairs.walk import PairWalk
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step
from brainc.lowering.schedule.tiles import power_of_two

_INNER_AXES = ("k", "col", "j", "i", "m", "n")


class GeneralFrame(PairFrame):
    """Tiles have a lane for each partner and own row, and further axes for the elements of a pair's sample.

    Partners come first, so that a thread adds up its own. Rows share no load, so a loop's step can use this frame.
    """

    def __init__(self, step: Step, walk: PairWalk) -> None:
        tile = Tile(["partner", "row"], wide=step.is_wide)
        super().__init__(step, walk, tile, BodyWithSums(tile, step.reads, _INNER_AXES, has_ties(walk)))
        has_layers = any(walk.width(x) > 1 for x in (*walk.dots, *walk.inner))
        self._widest = SIDE if has_layers else WIDEST
        # A matrix, such as a weight's gradient, keeps its two axes: each factor then needs only one of them.
        sides = {walk.width(y): y.shape[-1] for y in walk.reductions if has_layers and walk.width(y) > SIDE}
        self._minors = {width: n for width, n in sides.items() if n <= SIDE and width % n == 0}

    def _elements(self, width: int) -> Expr:
        minor = self._minors.get(width, 1)
        self.tile.with_axis("col")
        major = self.columns(width // minor, min(power_of_two(width // minor), self._widest))
        return major if minor == 1 else major * minor + self.tile.whole(self.tile.with_axis("k"), minor)

    def kernel(self, name: str) -> Kernel:
        code, body, side = self.code, self.body, self.partner_side
        tiles = max(divided_up(width // self._minors.get(width, 1), self._widest) for width in self.widths)
        low, high = self.find_rows(tiles)
        count = code.define("partners", e.where(self.own.masks[0], high - low, 0))
        most = code.define("most", e.largest_lane(count))
        team = self.team(most)
        sums = self.start_sums()
        turns = self.turns(team, gpu.small(0), most)
        with self.hoisting(), code.loop("step", *turns) as step, body.scope():
            nth = code.define("nth", step + e.lane_numbers("partner", "STEP"))
            partner = Coordinate(code.define(side, low + nth), (code.define(f"{side}_ok", nth < count),))
            add_partners(sums, partner, "partner")
        with self.merged(sums, team):
            self.store(sums)
        real = max(y.inputs[0].dtype.bytes for y in self.walk.reductions)
        sizes = PairSizes(self.partners)
        geometry = Geometry(Form.PAIRS, self.axis, self.walk.heads * tiles, 1, self._held(), 0, real, pairs=sizes)
        return self.tile.kernel(name, self.step.writes, ("ROWS", "STEP"), geometry)

    def _held(self) -> int:
        """The most elements that one pair has in a block."""
        defined = (x for statement in all_statements(self.code.statements) for x in statement.defines)
        blocks = (x.lanes for x in defined if "partner" in dict(x.lanes))
        return max(math.prod(size for _, size in lanes if isinstance(size, int)) for lanes in blocks)
