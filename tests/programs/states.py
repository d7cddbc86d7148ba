"""Moves that make a matrix state, in any of its spellings, and read it."""

from programs.builder import SEQUENCE, dims


class _State:
    """Its axes are `k`, `v` and `h`, for keys, values and heads, in any order. Each operand lies between -1 and 1."""

    def __init__(self, b, x):
        self.b, self.x, self.name = b, x, b.name("S")
        self.sizes = {"k": b.choose(2, 3, 9, 17), "v": b.choose(2, 5, 10, 10, 32), "h": b.choose(1, 1, 2, 3)}
        self.order = b.choose("kvh", "kvh", "vkh", "hkv", "khv")
        self.order = self.order.replace("h", "") if self.sizes["h"] == 1 else self.order
        self.direction = b.choose("PastValue", "PastValue", "FutureValue")

    def shape(self, axes="kvh"):
        return [self.sizes[axis] if axis in axes else 1 for axis in self.order]

    def node(self, text, axes="kvh", **name):
        return self.b.aside(text, self.shape(axes), self.x.axis, **name)

    def operand(self, axes):
        """Mostly one for each step and head."""
        axes += self.b.choose("h", "h", "h", "")
        if self.b.one_in(8):
            return f"Sin ({self.b.weights(*self.shape(axes))})"
        return self.varying(axes)

    def varying(self, axes):
        return self.node(f"Sin ({self.b.fresh(self.shape(axes), self.x.axis)} + {self.x})", axes)

    def previous(self):
        initial = self.b.choose("", *[", defaultHiddenActivation=0"] * 3, self._learnt, self._given)
        initial = f", initialState={initial()}" if callable(initial) else initial
        return self.node(f"{self.direction} ({dims(self.shape())}, {self.name}{initial})")

    def _learnt(self):
        return self.b.weights(*self.shape("kh"))

    def _given(self):
        return f"BS.Sequences.Last ({self.varying('kh')} .* {self.operand('v')})"

    def decayed(self, state):
        match self.b.between(0, 5):
            case 0:
                return self.b.choose(f"{state}", f"0.9 * {state}")
            case 1:
                return f"Exp (-Sigmoid ({self.operand('v')}) .* Exp ({self.b.weights(*self.shape('kv'))})) .* {state}"
            case 2:
                return f"Sigmoid (40 * {self.operand('k')}) .* {state}"
        return f"Sigmoid ({self.operand(self.b.choose('k', 'k', '', 'v'))}) .* {state}"

    def outer(self, key, value):
        if self.order == "kv" and self.b.one_in(2):
            return f"({key}) * ({value})"
        if self.order == "vk" and self.b.one_in(2):
            return (
                f"NewReshape (KhatriRaoProduct (NewReshape ({value}, 0), NewReshape ({key}, 0)), {dims(self.shape())})"
            )
        return f"{key} .* {value}"

    def read(self, state, query):
        if self.order == "kv" and self.b.one_in(2):
            return self.node(
                f"NewReshape (TransposeTimes ({state}, NewReshape ({query}, 0)), {dims(self.shape('v'))})", "v"
            )
        if self.order == "vk" and self.b.one_in(2):
            return self.node(f"NewReshape ({state} * NewReshape ({query}, 0), {dims(self.shape('v'))})", "v")
        return self.node(f"ReduceSum ({state} .* {query}, axis={self.order.index('k') + 1})", "vh")


def matrix_state(b, x):
    s = _State(b, b.aside(f"Tanh (ReduceMean ({x}))", [1], x.axis))
    b.steps_through_time = b.has_matrix_state = True
    previous, key = s.previous(), s.node(f"{s.varying('kh')} / {s.sizes['k']}", "kh")
    old, value = s.node(s.decayed(previous)), s.operand("v")
    if b.one_in(2):
        value = f"(Sigmoid ({s.operand('')}) .* ({value} - {s.read(b.choose(old, previous), key)}))"
    new = f"{old} + {s.outer(key, value)}"
    state = s.node(f"Tanh ({new})" if b.one_in(8) else new, name=s.name)
    y = s.read(b.choose(state, state, previous), s.operand("k"))
    if b.one_in(4):
        normaliser = b.name("n")
        s.node(f"0.5 * {s.direction} ({dims(key.shape)}, {normaliser}) + {key}", "kh", name=normaliser)
        y = s.node(f"{y} / (1 + Abs (ReduceSum ({normaliser}, axis={s.order.index('k') + 1})))", "vh")
    if b.one_in(4):
        end = "Last" if s.direction == "PastValue" else "First"
        last = b.define(f"Tanh (BS.Sequences.{end} ({state}))", state.shape, SEQUENCE)
        y = s.node(f"{y} + ReduceSum ({last})", "vh")
    b.like(y, f"Tanh ({y})")


MOVES = (matrix_state,)
