"""Emits the code for a value at a place, and on the way for whatever that needs. This is what fuses."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from brainc.kernels.triton.functions import CALLS, OPERATORS, is_plain, number, triton_type
from brainc.kernels.triton.lanes import Coordinate, Extent, Lanes, Place, extent_of, masks_of, role_of
from brainc.kernels.triton.source import name_for
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Value
from brainc.lowering.ir.indices import VIEWS, Index, broadcast_from, flatten, largest, least, replaced, source_index


@dataclass(frozen=True)
class Block:
    text: str  # a name, or a call
    extent: Extent = frozenset()
    plain: str | None = None  # a constant's bare number, for use beside a typed operand


def constant(value: float, dtype: DType) -> Block:
    text = number(value, dtype)
    return Block(f"tl.full([], {text}, {triton_type(dtype)})", plain=text if is_plain(value, dtype) else None)


def _operands(*blocks: Block) -> list[str]:
    """Bare numbers are clearer, but one operand at least must carry the type."""
    typed = any(block.plain is None for block in blocks)
    return [block.plain if block.plain and (typed or i) else block.text for i, block in enumerate(blocks)]


class Expressions:
    def __init__(self, lanes: Lanes, loaded: Collection[Value], members: Collection[Value]) -> None:
        self.lanes, self.source = lanes, lanes.source
        self._loaded = {value for value in loaded if not isinstance(value.op, p.Constant)}
        self._anchors = {*loaded, *members}
        self._known: ChainMap[object, Block] = ChainMap()
        self._coordinates: ChainMap[object, Coordinate] = ChainMap()
        self._fixed: set[Coordinate] | None = None

    def hoist_weights(self, fixed: Iterable[Coordinate]) -> None:
        """From now on, a weight that is read at these coordinates is loaded once, in the source's preamble."""
        self._fixed = set(fixed)

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        """A loop or branch. What is computed inside is not available afterwards."""
        outer = self._known, self._coordinates
        self._known, self._coordinates = outer[0].new_child(), outer[1].new_child()
        with self.source.block(header):
            yield
        self._known, self._coordinates = outer

    def _key(self, value: Value, place: Place) -> object:
        index = flatten(place.index, value.shape) if value in self._anchors else place.index
        return value, place.row if value.axis else None, index

    def remember(self, value: Value, place: Place, block: Block) -> Block:
        self._known[self._key(value, place)] = block
        return block

    def value(self, value: Value, place: Place) -> Block:
        place = place if value.axis else Place(None, place.index)
        key = self._key(value, place)
        if key not in self._known:
            self._known[key] = self._load(value, place) if value in self._loaded else self._compute(value, place)
        return self._known[key]

    def operand(self, value: Value, place: Place) -> Block:
        """A value that is broadcast to the place."""
        return self.value(value, Place(place.row, broadcast_from(place.index, value.shape)))

    def define(self, value: Value, expression: str, extent: Extent) -> Block:
        self.quote(value)
        return Block(self.source.assign(name_for(value.origin, role_of(value)), expression), extent)

    def quote(self, value: Value) -> None:
        if value.origin:
            self.source.quote(value.origin.span, "gradient of " if value.origin.gradient else "")

    def spanning(self, block: Block, extent: Extent) -> str:
        """The block's text, broadcast if need be to vary over the whole extent."""
        if extent and block.extent == extent:
            return block.text
        return f"tl.broadcast_to({block.text}, {self.lanes.shape(extent)})"

    def _load(self, value: Value, place: Place) -> Block:
        address, coordinates = self.lanes.address(value, place)
        hoisted = self._fixed is not None and value.axis is None and self._fixed.issuperset(coordinates)
        assign = self.source.assign_in_preamble if hoisted else self.source.assign
        name = assign(name_for(value.origin, role_of(value)), self.lanes.load(address, coordinates))
        return Block(name, extent_of(coordinates))

    def _compute(self, value: Value, place: Place) -> Block:
        op, row = value.op, place.row
        match op:
            case p.Constant():
                return constant(op.value, value.dtype)
            case _ if isinstance(op, VIEWS):
                return self.value(value.inputs[0], Place(row, source_index(value, place.index)))
            case p.Checked():
                return self.value(value.inputs[0], place)
            case p.Map(function):
                return self._map(value, function, [self.operand(x, place) for x in value.inputs])
            case p.Iota():
                offset = flatten(place.index, value.shape)
                if offset.is_Integer:
                    return constant(int(offset), value.dtype)
                extent = extent_of(self.lanes.coordinates(None, offset))
                return self.define(value, f"({self.lanes.show(offset)}).to(tl.int64)", extent)
            case p.Rows():
                assert row is not None
                return Block(row.text, row.extent)
            case p.Table():
                return self._table(value, op, row)
            case p.Spread():
                x = value.inputs[0]
                return self.value(x, Place(self._sequence(value.axis, row) if x.axis else None, place.index))
            case p.Concat(dim):
                return self._concat(value, dim, place)
            case p.Gather():
                return self._gather(value, op, place)
            case p.RangeSum():
                return self._range_sum(value, place)
            case p.Search():
                return self._search(value, place)
        raise AssertionError(f"{value} is needed at a place where this kernel does not compute it")

    def _map(self, value: Value, function: str, blocks: list[Block]) -> Block:
        if function == "cast":
            expression = f"{blocks[0].text}.to({triton_type(value.dtype)})"
        elif function == "where":
            expression = OPERATORS[function].format(blocks[0].text, *_operands(*blocks[1:]))
        elif function in OPERATORS:
            expression = OPERATORS[function].format(*_operands(*blocks))
        else:
            expression = CALLS[function].format(*(block.text for block in blocks))
        return self.define(value, expression, frozenset().union(*(block.extent for block in blocks)))

    def _sequence(self, axis: Axis | None, row: Coordinate | None) -> Coordinate:
        assert axis is not None and row is not None
        if (axis, row) not in self._coordinates:
            load = self.lanes.load(f"{self.lanes.table(axis, 'sequence')} + {row.text}", [row])
            self._coordinates[axis, row] = replace(row, text=self.source.assign("sequence", load))
        return self._coordinates[axis, row]

    def know_sequence(self, axis: Axis, row: Coordinate, sequence: Coordinate) -> None:
        self._coordinates[axis, row] = sequence

    def _table(self, value: Value, op: p.Table, row: Coordinate | None) -> Block:
        axis = value.inputs[0].axis
        assert axis is not None
        if op.column in ("count", "time"):  # in a loop, the step's number follows the count of its rows
            address = self.lanes.table(axis, "count") + (" + 1" if op.column == "time" else "")
            return Block(self.source.assign(op.column, f"tl.load({address})"))
        assert row is not None
        if op.column == "order":
            load = self.lanes.load(f"{self.lanes.table(axis, 'order')} + {row.text}", [row])
            return Block(self.source.assign("sequence", load), row.extent)
        if op.column == "sequence":
            sequence = self._sequence(axis, row)
            return Block(sequence.text, sequence.extent)
        address = f"{self.lanes.table(axis, 'offsets')} + {row.text}" + (" + 1" if op.column == "end" else "")
        return Block(self.source.assign(op.column, self.lanes.load(address, [row])), row.extent)

    def _concat(self, value: Value, dim: int, place: Place) -> Block:
        position, begin = place.index[dim], 0
        parents = self.lanes.coordinates(None, position)
        text = self.lanes.show(position)
        choices: list[tuple[int, Block]] = []
        for piece in value.inputs:
            end = begin + piece.shape[dim]
            if least(position) >= begin and largest(position) < end:
                return self.value(piece, Place(place.row, replaced(place.index, dim, position - begin)))
            if least(position) < end and largest(position) >= begin:
                at = position * 0
                if end - begin > 1 and not isinstance(piece.op, p.Constant):
                    at = self.lanes.variable(self._within(text, begin, end, parents), end - begin)
                choices.append((end, self.value(piece, Place(place.row, replaced(place.index, dim, at)))))
            begin = end
        result = choices.pop()[1]
        for end, block in reversed(choices):
            expression = OPERATORS["where"].format(f"{text} < {end}", *_operands(block, result))
            result = self.define(value, expression, extent_of(parents) | block.extent | result.extent)
        return result

    def _within(self, position: str, begin: int, end: int, parents: list[Coordinate]) -> Coordinate:
        key = position, begin, end
        if key not in self._coordinates:
            name = self.source.assign("piece", f"{position} - {begin}" if begin else position)
            test = f"({name} >= 0) & ({name} < {end - begin})" if begin else f"{name} < {end}"
            masks = (*masks_of(parents), self.source.assign(f"{name}_ok", test))
            self._coordinates[key] = Coordinate(name, extent_of(parents), masks)
        return self._coordinates[key]

    def picked(self, index: Value, place: Place, holes: bool) -> Coordinate:
        """An index value as a coordinate. It takes the leading dimensions of the place."""
        place = Place(place.row if index.axis else None, place.index[: len(index.shape)])
        key = self._key(index, place), holes
        if key not in self._coordinates:
            block, parents = self.value(index, place), self.lanes.at(place)
            text = self.spanning(block, extent_of(parents))
            name = text if text.isidentifier() else self.source.assign("index", text)
            found = (self.source.assign(f"{name}_ok", f"{name} >= 0"),) if holes else ()
            self._coordinates[key] = Coordinate(name, extent_of(parents), (*masks_of(parents), *found))
        return self._coordinates[key]

    def destination(
        self, target: Value, op: p.Gather | p.Scatter, indices: tuple[Value, ...], place: Place
    ) -> tuple[Place, list[Coordinate]]:
        """The place in `target` that a gather's or scatter's indices name, and those indices."""
        row, slot = (
            self.picked(index, place, op.holes) if index else None for index in p.index_pair(indices, op.by_row)
        )
        rest: Index = place.index[len(indices[-1].shape) :]
        index = (self.lanes.variable(slot, target.shape[0]), *rest) if slot else rest
        return Place(row, index), [c for c in (row, slot) if c]

    def _gather(self, value: Value, op: p.Gather, place: Place) -> Block:
        source = value.inputs[0]
        at, indices = self.destination(source, op, value.inputs[1:], place)
        block = self.value(source, at)
        masked = source in self._loaded and all(c in self.lanes.at(at) for c in indices)
        if not op.holes or masked:
            return block
        found = " & ".join(c.masks[-1] for c in indices)
        return self.define(value, f"tl.where({found}, {block.text}, 0)", block.extent | extent_of(indices))

    def _bounds(self, value: Value, place: Place) -> tuple[Coordinate, str, str]:
        """The lanes of a range, its start, and its length, which is zero in lanes that are masked."""
        parents = self.lanes.at(place)
        extent, masks = extent_of(parents), masks_of(parents)
        low, high = (self.spanning(self.operand(x, place), extent) for x in value.inputs[1:3])
        self.quote(value)
        length = f"tl.where({' & '.join(masks)}, {high} - {low}, 0)" if masks else f"{high} - {low}"
        return Coordinate("", extent, masks), low, self.source.assign("length", length)

    def _range_sum(self, value: Value, place: Place) -> Block:
        leading = len(value.inputs[1].shape)
        lanes, low, length = self._bounds(value, Place(place.row, place.index[:leading]))
        extent = extent_of(self.lanes.at(place))
        total = self.define(value, f"tl.zeros({self.lanes.shape(extent)}, {triton_type(value.dtype)})", extent)
        step = self.source.name("step")
        with self.scope(f"for {step} in range(0, tl.max({length}))"):
            name = self.source.assign("entry", f"{low} + {step}")
            live = self.source.assign(f"{name}_ok", f"{length} > {step}")
            term = self.value(value.inputs[0], Place(Coordinate(name, lanes.extent, (live,)), place.index[leading:]))
            self.source.line(f"{total.text} += tl.where({live}, {term.text}, 0)")
        return total

    def _search(self, value: Value, place: Place) -> Block:
        key = self.operand(value.inputs[3], place)
        lanes, low, left = self._bounds(value, place)
        found = self.define(value, low, lanes.extent)
        with self.scope(f"while tl.max({left}) > 0"):
            live = self.source.assign("searching", f"{left} > 0")
            half = self.source.assign("half", f"{left} // 2")
            middle = self.source.assign("middle", f"{found.text} + {half}")
            probe = self.value(value.inputs[0], Place(Coordinate(middle, lanes.extent, (live,)), ()))
            beyond = self.source.assign("beyond", f"{live} & ({probe.text} <= {key.text})")
            self.source.line(f"{found.text} = tl.where({beyond}, {middle} + 1, {found.text})")
            self.source.line(f"{left} = tl.where({beyond}, {left} - {half} - 1, {half})")
        return found
