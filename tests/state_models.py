"""Recurrences over a matrix state, in many spellings. Each has H heads with a state of K x V."""

INPUTS = """q = Input {(K:1:H)}; k = Input {(K:1:H)}; g = Input {(K:1:H)}; v = Input {(1:V:H)}; r = Input {(1:1:H)}
past (x) = PastValue (0, x, defaultHiddenActivation=0)
read (x, by) = ReduceSum (x .* by, axis=1)
a = Sigmoid (g); b = Sigmoid (r); key = Tanh (k) / K
"""
GATED = "S = a .* past (S) + k .* v\n"
KEPT = {
    "gated": GATED + "y = read (S, q)",
    "scalar decay": "S = b .* past (S) + (1 - b) .* k .* v; y = read (S, q)",
    "fixed decay": "S = Sigmoid (ParameterTensor {(1:1:H)}) .* past (S) + k .* v; y = read (S, q)",
    "delta": "S = b .* past (S) + key .* (v - read (past (S), key)); y = read (S, q)",
    "gated delta": "old = b .* past (S); S = old + key .* (Sigmoid (2 * r) .* (v - read (old, key))); y = read (S, q)",
    "vector-gated delta": "old = a .* past (S); S = old + key .* (b .* (v - read (old, key))); y = read (S, q)",
    "selective": """A = ParameterTensor {(K:V)}; B = ReduceSum (k, axis=3, keepDimensions=false)
        S = Exp (-Sigmoid (v) .* Exp (A)) .* past (S) + v .* B; y = read (S, q)""",
    "backwards, from a learnt state": """first = ParameterTensor {(K:1:H)}
        S = a .* FutureValue ((K:V:H), S, initialState=first) + k .* v; y = read (S, q)""",
    "mlstm": """m = ElementMax (Log (b) + past (m), r); f = Exp (Log (b) + past (m) - m); i = Exp (r - m)
        C = f .* past (C) + i .* k .* v; n = f .* past (n) + i .* k
        y = read (C, q) / ElementMax (Abs (read (n, q)), 1)""",
    "rwkv 6": GATED + "u = ParameterTensor {(K:1:H)}; y = read (PastValue (0, S) + u .* k .* v, q)",
    "rwkv 7": "S = a .* past (S) - read (past (S), key) .* (key .* b) + k .* v; y = read (S, q)",
    "momentum": """error = read (past (S), key) - v; M = b .* past (M) - key .* error; S = a .* past (S) + M
        y = read (S, q) + error""",
    "a vector beside the matrix": """h = Tanh (v + read (past (S), key) + past (h)); S = a .* past (S) + k .* h
        y = h""",
    "not linear": "S = Tanh (Sqrt (a .* v .* v + 1) .* past (S) + k .* v); y = read (S, q)",
    "with resets": "S = (if r > 0 then past (S) else 0) + k .* v; y = read (S, q)",
    "read both ways": GATED + "y = ReduceSum (S .* v, axis=2) .* read (S, q) + ReduceSum (S .* S)",
    "read twice over": GATED + "y = ReduceSum (S .* Tanh (read (S, q)), axis=2)",
    "from and to each sequence's state": """first = BS.Sequences.Last (q .* v)
        S = a .* PastValue ((K:V:H), S, initialState=first) + k .* v; y = BS.Sequences.Last (S)""",
    "products": """flat (x) = NewReshape (Slice (0, 1, x, axis=3), 0)
        S = 0.9 * past (S) + NewReshape (flat (v), (0:1)) * NewReshape (flat (k), (1:0)); y = S * flat (q)""",
    "flat": """S = 0.9 * past (S) + KhatriRaoProduct (NewReshape (k, 0), NewReshape (Slice (0, 1, v, axis=3), 0))
        y = read (NewReshape (S, (K:H:V)), NewReshape (q, (K:H)))""",
    "one query for all heads": GATED
    + """query = NewReshape (Slice (0, 1, q, axis=3), 0)
        y = TransposeTimes (query, S)""",
    "grouped queries": GATED + "y = read (S, Splice ((q : g), axis=4))",
    "values first": """T (x) = TransposeDimensions (x, 1, 2); S = T (a) .* FutureValue (0, S) + T (k .* v)
        y = ReduceSum (S .* T (q), axis=2) + ReduceMean (BS.Sequences.First (S))""",
    "stacked": GATED + "T = a .* past (T) + q .* Tanh (read (S, q)); y = read (T, k)",
}


def text(model, keys=3, values=5, heads=2):
    return f"K = {keys}; V = {values}; H = {heads}\n{INPUTS}{model}"


# An sLSTM with H heads of N, and some ways to hold the weights of its gates.
START = """x = Input {(N:1:H)}; past (v) = PastValue ((N:1:H), v, defaultHiddenActivation=0)
Weights (shape) = ParameterTensor {shape, init='uniform', initValueScale=4}
"""
SLSTM = """gates[j:0..3] = x + NewReshape (gate (j), (N:1:H)); before = past (y); old = gates[0] + past (m)
m = ElementMax (old, gates[1]); f = Exp (old - m); i = Exp (gates[1] - m)
c = f .* past (c) + i .* Tanh (gates[2]); n = f .* past (n) + i; y = Sigmoid (gates[3]) .* c / n
"""
GATES = {
    "side by side": "z = ReduceSum (Weights ((N:4*N:H)) .* before, axis=1); gate (j) = Slice (j*N, j*N+N, z, axis=2)",
    "a matrix each": "gate (j) = ReduceSum (Weights ((N:N:H)) .* TransposeDimensions (before, 1, 2), axis=2)",
    "outermost": "z = ReduceSum (Weights ((N:N:H:4)) .* before, axis=1); gate (j) = Slice (j, j + 1, z, axis=4)",
}


def slstm(gates, size, heads):
    return f"N = {size}; H = {heads}\n{START}{SLSTM}{GATES[gates]}"
