"""Emits the code for a value at a position, and on the way for whatever that needs. This is what fuses."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from sympy import Expr

from brainc.kernels.body.names import address_name, has_users_name, name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Addresses, Coordinate, Position, lanes_at, mask_at, masks_of
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Lanes
from brainc.kernels.kernel import Flag
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Value, storage
from brainc.lowering.ir.indices import (
    VIEWS,
    ZERO,
    Index,
    broadcast_from,
    flatten,
    largest,
    least,
    replaced,
    source_index,
)
from brainc.lowering.loops.cells import StoredGate


class Body:
    """The part of a kernel that all targets share: each value's code, made once for each position in a scope.

    `loaded` values come from their buffers. With `branches`, a choice that is the same in all lanes is an `if`, and
    only the chosen side is computed; otherwise both are, under masks.
    """

    def __init__(self, addresses: Addresses, loaded: Collection[Value], *, branches: bool = False) -> None:
        self.addresses, self.code = addresses, addresses.code
        self._loaded = {value for value in loaded if not isinstance(value.op, p.Constant)}
        self._branches = branches
        self.open_choices: list[
            tuple[Expr, list[int]]
        ] = []  # an index into a concatenation, and the ends that it spans
        self._known: ChainMap[object, Expression] = ChainMap()
        self._coordinates: ChainMap[object, Coordinate] = ChainMap()
        self._provided: ChainMap[Value, Callable[[], Expression]] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For the inside of a loop or branch: what is computed there is not available afterwards."""
        outer = self._known, self._coordinates, self._provided
        self._known, self._coordinates = outer[0].new_child(), outer[1].new_child()
        self._provided = outer[2].new_child()
        yield
        self._known, self._coordinates, self._provided = outer

    def provide(self, value: Value, expression: Expression) -> None:
        """Says what a value is wherever this scope reads it. Scheduling has seen that there is only one such place."""
        self._provided[value] = lambda: expression

    def provide_when_needed(self, value: Value, make: Callable[[], Expression]) -> None:
        self._provided[value] = make

    def know_sequence(self, axis: Axis, row: Coordinate, sequence: Coordinate) -> None:
        self._coordinates[axis, row] = sequence

    def value(self, value: Value, position: Position) -> Expression:
        if value in self._provided:
            return self._provided[value]()
        position = position if value.axis else Position(None, position.index)
        if value in self._loaded:
            key, make = (value, position.row, flatten(position.index, value.shape)), self.load
        else:
            key, make = (value, position.row, position.index), self.compute
        if key not in self._known:
            self._known[key] = make(value, position)
        return self._known[key]

    def is_only_loaded(self, value: Value) -> bool:
        """Whether it is a view of a buffer, and so zero wherever its position is masked."""
        while value not in self._loaded and isinstance(value.op, p.Reshape | p.Slice | p.Transpose | p.Gather | p.Keys):
            value = value.inputs[0]
        return value in self._loaded

    def operand(self, value: Value, position: Position) -> Expression:
        """A value that is broadcast to the position."""
        return self.value(value, Position(position.row, broadcast_from(position.index, value.shape)))

    def define(self, value: Value, expression: Expression) -> Expression:
        is_users = has_users_name(value.origin)
        if not is_users and (name := address_name(value)):
            return self.code.define(name, expression, temporary=name not in ("row", "started"))
        return self.code.define(name_of(value), expression, value.origin, temporary=not is_users)

    def _renamed(self, value: Value, source: Expression) -> Expression:
        """A value that only picks from another still shows under the user's name for it."""
        is_named = value.dtype.is_real and has_users_name(value.origin)
        if is_named and isinstance(source, e.Variable) and source.name != name_of(value):
            return self.define(value, source)
        return source

    def load(self, value: Value, position: Position) -> Expression:
        offset, coordinates = self.addresses.offset(value, position)
        begin = least(flatten(position.index, value.shape))
        name = f"{name_of(value)}_from_{begin}" if begin else name_of(value)
        return self.code.define(name, e.load(self.addresses.buffer(value), offset, mask_at(coordinates)))

    def store(self, value: Value, position: Position, expression: Expression) -> None:
        offset, coordinates = self.addresses.offset(value, position)
        self.code.store(self.addresses.buffer(value), offset, expression, mask_at(coordinates), origin=value.origin)

    def scatter(self, value: Value, position: Position) -> None:
        """`position` is in what is scattered."""
        op = value.op
        assert isinstance(op, p.Scatter)
        term = self.value(value.inputs[1], position)
        target, picked = self._destination(value, op, value.inputs[2:], position)
        lanes = [*self.addresses.at(position), *picked]
        begin = op.begin if isinstance(op, StoredGate) else 0
        offset = e.broadcast(self.addresses.offset(value, target)[0] + begin, lanes_at(lanes))
        pointer = self.addresses.buffer(value)
        self.code.store(pointer, offset, term, mask_at(lanes), adds=not op.overwrites, origin=value.origin)

    def check(self, value: Value, position: Position) -> None:
        """Raises a `Checked` value's flag wherever its condition fails."""
        assert isinstance(value.op, p.Checked)
        tested = self.operand(value.inputs[1], position)
        counts = isinstance(value.op, p.Noted)
        bad = self.code.define("bad", tested > 0 if counts else ~tested, value.origin)
        mask = e.all_of([*masks_of(self.addresses.at(position)), bad])
        flag = self.code.pointer(Flag(value.op.complaint), "fault")
        setting = e.cast(tested, flag.dtype) if counts else 1
        self.code.store(flag, e.broadcast(e.number(0), e.lanes_of([mask])), setting, mask, origin=value.origin)

    def compute(self, value: Value, position: Position) -> Expression:
        op, row = value.op, position.row
        if p.is_on_pairs(value):
            self._from_the_bottom(value, position)
        match op:
            case p.Constant():
                return e.number(op.value, value.dtype)
            case _ if isinstance(op, VIEWS):
                source = Position(row, source_index(value, position.index))
                return self._renamed(value, self.value(value.inputs[0], source))
            case p.Paired(side):
                assert isinstance(row, PairRow)
                return self.value(value.inputs[0], Position(row.query if side == "query" else row.key, position.index))
            case p.Checked():
                if p.is_on_pairs(value):  # it is no member of its kernel
                    self.check(value, position)
                return self.value(value.inputs[0], position)
            case p.Map("cast"):
                return self.define(value, e.cast(self.operand(value.inputs[0], position), value.dtype))
            case p.Map("exp") if self._branches and _is_less_its_maximum(value.inputs[0]):  # a CPU has a shorter way
                return self.define(value, e.call("exp_of_negative", self.operand(value.inputs[0], position)))
            case p.Map(function):
                return self.define(value, e.call(function, *(self.operand(x, position) for x in value.inputs)))
            case p.Iota():
                offset = self.addresses.expression(flatten(position.index, value.shape))
                return self.define(value, e.cast(offset, DType.INDEX))
            case p.Rows():
                assert row is not None
                return row.index
            case p.Table():
                return self._table(value, op, row)
            case p.Spread():
                x = value.inputs[0]
                return self.value(x, Position(self._sequence(value.axis, row) if x.axis else None, position.index))
            case p.Concat(dim):
                return self._concat(value, dim, position)
            case p.Gather():
                return self._renamed(value, self._gather(value, op, position))
            case p.RangeSum():
                return self._range_sum(value, position)
            case p.Search():
                return self._search(value, position)
        raise AssertionError(f"{value} is needed at a position where this kernel does not compute it")

    def _from_the_bottom(self, value: Value, position: Position) -> None:
        """Computes the maps below a value in order. No anchor cuts a chain on pairs, so it may be very deep."""

        def waiting(x: Value, at: Index) -> list[tuple[Value, Index]]:
            reads = x.op.reads(x, at) if isinstance(x.op, p.Map | p.StaticView) else ()
            inlined = ((y, i) for y, i, _ in reads if p.is_on_pairs(y) and y not in self._loaded)
            return [(y, i) for y, i in inlined if y not in self._provided and (y, position.row, i) not in self._known]

        stack = waiting(value, position.index)
        while stack:
            if below := waiting(*stack[-1]):
                stack += reversed(below)
            else:
                x, at = stack.pop()
                self.value(x, Position(position.row, at))

    def _sequence(self, axis: Axis | None, row: Coordinate | None) -> Coordinate:
        assert axis is not None and row is not None
        if (axis, row) not in self._coordinates:
            sequence = self.code.define("sequence", self.addresses.look_up(axis, "sequence", row))
            self._coordinates[axis, row] = Coordinate(sequence, row.masks)
        return self._coordinates[axis, row]

    def _table(self, value: Value, op: p.Table, row: Coordinate | None) -> Expression:
        axis = value.inputs[0].axis
        assert axis is not None
        if op.column in ("count", "time"):  # in a loop, the step's number follows the count of its rows
            offset = 1 if op.column == "time" else 0
            return self.code.define(op.column, e.load(self.addresses.table(axis, "count"), offset))
        assert row is not None
        if op.column == "order":
            return self.code.define("sequence", self.addresses.look_up(axis, "order", row))
        if op.column == "sequence":
            return self._sequence(axis, row).index
        return self.code.define(op.column, self.addresses.look_up(axis, "offsets", row, 1 if op.column == "end" else 0))

    def _either(
        self,
        value: Value,
        position: Position,
        condition: Expression,
        then: Callable[[], Expression],
        otherwise: Callable[[], Expression],
    ) -> Expression:
        """Computes only the side that the condition, which has no lanes, chooses."""
        unset = e.broadcast(e.number(0, value.dtype), lanes_at(self.addresses.at(position)))
        result = self.code.mutable(name_of(value), unset, value.origin)
        with self.code.when(condition) as branch, self.scope():
            self.code.assign(result, then(), value.origin)
        with self.code.inside(branch.otherwise), self.scope():
            self.code.assign(result, otherwise(), value.origin)
        return result

    def _concat(self, value: Value, dim: int, position: Position) -> Expression:
        along, begin = position.index[dim], 0
        candidates: list[tuple[Value, int, int]] = []
        for piece in value.inputs:
            end = begin + piece.shape[dim]
            if least(along) >= begin and largest(along) < end:
                return self.value(piece, Position(position.row, replaced(position.index, dim, along - begin)))
            if least(along) < end and largest(along) >= begin:
                candidates.append((piece, begin, end))
            begin = end
        self.open_choices.append((along, [end for _, _, end in candidates[:-1]]))
        index, parents = self.addresses.expression(along), self.addresses.coordinates(None, along)
        by_branches = self._branches and not index.lanes

        def in_piece(piece: Value, begin: int, end: int) -> Expression:
            within = ZERO
            if end - begin > 1 and not isinstance(piece.op, p.Constant):
                coordinate = self._within(index, begin, end, parents, masked=not by_branches)
                within = self.addresses.variable(coordinate, end - begin)
            return self.value(piece, Position(position.row, replaced(position.index, dim, within)))

        def choice(first: int) -> Expression:
            here = partial(in_piece, *candidates[first])
            if first == len(candidates) - 1:
                return here()
            is_here, later = index < candidates[first][2], partial(choice, first + 1)
            if by_branches:
                return self._either(value, position, is_here, here, later)
            return self.define(value, e.where(is_here, here(), later()))

        return choice(0)

    def _within(
        self, index: Expression, begin: int, end: int, parents: list[Coordinate], *, masked: bool
    ) -> Coordinate:
        key = index, begin, end
        if key not in self._coordinates:
            within, masks = self.code.define("piece", index - begin, temporary=True), masks_of(parents)
            if masked:
                inside = (within >= 0) & (within < end - begin) if begin else within < end
                masks = (*masks, self.code.define("piece_ok", inside, temporary=True))
            self._coordinates[key] = Coordinate(within, masks)
        return self._coordinates[key]

    def _picked(self, index: Value, position: Position, holes: bool) -> Coordinate:
        """An index value as a coordinate. It takes the leading dimensions of the position."""
        position = Position(position.row if index.axis else None, position.index[: len(index.shape)])
        key = index, position, holes
        if key not in self._coordinates:
            parents = self.addresses.at(position)
            picked = e.broadcast(self.value(index, position), lanes_at(parents))
            picked = picked if isinstance(picked, e.Variable) else self.code.define("index", picked)
            name = picked.name if isinstance(picked, e.Variable) else "index"
            found = (self.code.define(f"{name}_ok", picked >= 0, temporary=True),) if holes else ()
            self._coordinates[key] = Coordinate(picked, (*masks_of(parents), *found))
        return self._coordinates[key]

    def _destination(
        self, target: Value, op: p.Gather | p.Scatter, indices: tuple[Value, ...], position: Position
    ) -> tuple[Position, list[Coordinate]]:
        """The position in `target` that a gather's or scatter's indices name, and those indices."""
        picked = [self._picked(index, position, op.holes) for index in indices]
        return self._named_by(picked, target, op, indices, position), picked

    def _named_by(
        self,
        picked: list[Coordinate],
        target: Value,
        op: p.Gather | p.Scatter,
        indices: tuple[Value, ...],
        position: Position,
    ) -> Position:
        rest = position.index[len(indices[-1].shape) :]
        index = (self.addresses.variable(picked[-1], target.shape[0]), *rest) if op.by_slot else rest
        return Position(picked[0] if op.by_row else None, index)

    def _gather(self, value: Value, op: p.Gather, position: Position) -> Expression:
        source, indices = value.inputs[0], value.inputs[1:]
        at, picked = self._destination(source, op, indices, position)
        if not op.holes:
            return self.value(source, at)
        found, zero = e.all_of(coordinate.masks[-1] for coordinate in picked), e.number(0, value.dtype)
        assert found is not None
        if (
            source in self._loaded
            and self.is_only_loaded(source)
            and all(coordinate in self.addresses.at(at) for coordinate in picked)
        ):
            return self.value(source, at)  # the load's mask gives the zeros
        if self._branches and not found.lanes:
            certain = [Coordinate(coordinate.index, coordinate.masks[:-1]) for coordinate in picked]
            at = self._named_by(certain, source, op, indices, position)
            return self._either(value, position, found, partial(self.value, source, at), lambda: zero)
        return self.define(value, e.where(found, self.value(source, at), zero))

    def _range(self, value: Value, position: Position) -> tuple[Expression, Expression]:
        """The start of a range of rows, and its length, which is zero in lanes that are masked."""
        parents = self.addresses.at(position)
        lanes: Lanes = lanes_at(parents)
        low, high = (e.broadcast(self.operand(x, position), lanes) for x in value.inputs[1:3])
        mask = mask_at(parents)
        return low, self.code.define(
            "length", high - low if mask is None else e.where(mask, high - low, 0), value.origin
        )

    def _range_sum(self, value: Value, position: Position) -> Expression:
        leading, code = len(value.inputs[1].shape), self.code
        low, length = self._range(value, Position(position.row, position.index[:leading]))
        zeros = e.broadcast(e.number(0, value.dtype), lanes_at(self.addresses.at(position)))
        total = code.mutable(name_of(value), zeros, value.origin)
        with code.loop("term", 0, e.largest_lane(length), origin=value.origin) as number, self.scope():
            live = (code.define("entry_ok", length > number),) if length.lanes else ()
            entry = Coordinate(code.define("entry", low + number), live)
            term = self.value(value.inputs[0], Position(entry, position.index[leading:]))
            code.assign(total, total + (e.where(live[0], term, 0) if live else term), value.origin)
        return total

    def _search(self, value: Value, position: Position) -> Expression:
        code, key = self.code, self.operand(value.inputs[3], position)
        low, length = self._range(value, position)
        found, left = code.mutable(name_of(value), low, value.origin), code.mutable("left", length, value.origin)
        with code.repeat_while(e.largest_lane(left) > 0, value.origin), self.scope():
            live = (code.define("searching", left > 0),) if left.lanes else ()
            half = code.define("half", left // 2)
            middle = code.define("middle", found + half)
            probe = self.value(value.inputs[0], Position(Coordinate(middle, live), ()))
            beyond = code.define("beyond", live[0] & (probe <= key) if live else probe <= key)
            code.assign(found, e.where(beyond, middle + 1, found))
            code.assign(left, e.where(beyond, left - half - 1, half))
        return found


def _is_less_its_maximum(value: Value) -> bool:
    """Whether it is some x less the largest of the elements around, as in a softmax, and so never above 0."""
    if value.op != p.Map("sub"):
        return False
    x, peak = value.inputs
    reduced = storage(peak)
    if not isinstance(reduced.op, p.Reduce) or reduced.op.reduction != "max" or reduced.inputs[0] is not x:
        return False
    return peak.shape == tuple(1 if d in reduced.op.dims else size for d, size in enumerate(x.shape))
