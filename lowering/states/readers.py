"""Finds all that a graph does with a loop's matrix state. If that ends in sums, the state need not be stored."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, between, in_order
from brainc.lowering.loops.building import initials_and_operands, replace_all, unrolled
from brainc.lowering.passes.simplify import is_zeros
from brainc.lowering.sequences import axis_of, has_step, shift
from brainc.lowering.states.dimensions import Unsuited, is_followed, long_dims
from brainc.lowering.states.refining import Refinement

Users = Mapping[Value, Sequence[Value]]


def has_matrix_state(value: Value) -> bool:
    op = value.op
    if not isinstance(op, p.Loop) or any(abs(tap.delay) > 1 for tap in op.taps):
        return False
    sizes = {tap.previous.type.size for tap in op.taps}
    added = (x for x in map(p.uncast, value.inputs) if isinstance(x.op, p.Map) and x.type.size in sizes)
    return any(len(long_dims(x)) > 1 for x in (*(tap.previous for tap in op.taps), *added))


class Readers:
    """A loop's step together with what is read from it, for all steps at once, in terms of the previous states."""

    def __init__(self, loop: Value, users: Users, roots: Collection[Value]) -> None:
        assert isinstance(loop.op, p.Loop)
        self.axis, self.delay = axis_of(loop), loop.op.taps[0].delay
        self.initials: dict[p.Tap, Value] = {}  # of the taps that differ
        previous = []
        for tap, initial in zip(loop.op.taps, initials_and_operands(loop)[0], strict=True):
            twins = (t for t, x in self.initials.items() if t.result == tap.result and _is_same(x, initial))
            previous.append((twin := next(twins, tap)).previous)
            self.initials.setdefault(twin, initial)
        results = unrolled(loop, previous)
        self.states = [tap.previous for tap in self.initials]
        self.news = [results[tap.result] for tap in self.initials]
        self.matrix = max(self.states, key=lambda state: state.type.size)
        self.lasts: dict[Value, int] = {}  # the gathers of each sequence's last state, with that state's number
        self._within = {y: results[y.op.number] for y in users[loop] if isinstance(y.op, p.Result)}
        read = sorted(self._follow(users, roots), key=lambda value: value.serial)
        self.reads = dict(zip(read, replace_all(read, self._within), strict=True))  # each as the step computes it
        self.inside = between(self.states, self._ends)
        if not all(_is_plain(value) or p.is_sum(value) for value in self.inside.difference(self.states)):
            raise Unsuited
        self._refine()

    @property
    def _ends(self) -> list[Value]:
        return [*self.states, *self.news, *self.reads.values()]

    def _refine(self) -> None:
        def is_matrix(x: Value) -> bool:
            return x.axis == self.axis and x.type.size == self.matrix.type.size and _is_plain(x)

        values = in_order(self._ends, lambda v: [x for x in v.inputs if x in self.inside or is_matrix(x)])
        reshapes = (value for value in values if isinstance(value.op, p.Reshape))
        if all(map(is_followed, reshapes)) or not self.inside.issuperset(self._ends):
            return
        turned = [value.inputs[0] for value in values if isinstance(value.op, p.Transpose)]
        if not set(values).issuperset(turned):
            raise Unsuited
        refinement = Refinement(values, list(zip(self.states, self.news, strict=True)))
        self.initials = {tap: refinement.operand(x, tap.previous) for tap, x in self.initials.items()}
        self.states, self.news = ([refinement.new[x] for x in part] for part in (self.states, self.news))
        self.reads = {read: refinement.new[y] for read, y in self.reads.items()}
        self.matrix, self.inside = refinement.new[self.matrix], between(self.states, self._ends)

    def _follow(self, users: Users, roots: Collection[Value]) -> set[Value]:
        """From the results that are as large as the matrix to the first values that are smaller."""
        read = {y for y in self._within if y.type.size < self.matrix.type.size}
        stack = [y for y in self._within if y not in read]
        seen = set(stack)
        while stack:
            if (value := stack.pop()) in roots:
                raise Unsuited
            for user in users[value]:
                if p.is_sum(user):
                    read.add(user)
                elif user not in seen and self._passes_on(user):
                    seen.add(user)
                    stack.append(user)
        return read

    def _passes_on(self, user: Value) -> bool:
        """Whether it too has the state's size at every step. A state may be gathered a step later, or at the end."""
        gather = user.inputs[0] if isinstance(user.op, p.Stated) else user
        if not isinstance(gather.op, p.Gather):
            if not _is_plain(user):
                raise Unsuited
            return True
        source, index = gather.inputs[:2]
        if self._within.get(source) not in self.news or not isinstance(source.op, p.Result) or gather.op.by_slot:
            raise Unsuited
        if isinstance(user.op, p.Stated) and user.op.binding:
            raise Unsuited
        number = self.news.index(self._within[source])
        if _is_same(index, shift(source, self.delay).inputs[0].inputs[1]):
            state, initial = self.states[number], list(self.initials.values())[number]
            self._within[user] = state if is_zeros(initial) else b.where(has_step(self.axis, self.delay), state, 0)
            return True
        if not self._is_last_row(index):
            raise Unsuited
        self.lasts[user] = number
        return False

    def _is_last_row(self, index: Value) -> bool:
        """In the loop's own direction."""
        lengths = b.lengths(self.axis)
        last = b.sub(b.table("end", self.axis), 1) if self.delay > 0 else b.table("start", self.axis)
        return any(_is_same(index, b.where(has_any, last, -1)) for has_any in (b.gt(lengths, 0), b.ge(lengths, 1)))


def _is_plain(value: Value) -> bool:
    return isinstance(value.op, p.Reshape) or is_followed(value)


def _is_same(x: Value, y: Value) -> bool:
    """Whether they are built alike."""
    if x is y or (x.op, x.type, len(x.inputs)) != (y.op, y.type, len(y.inputs)):
        return x is y
    return isinstance(x.op, p.Rows) or all(map(_is_same, x.inputs, y.inputs))
