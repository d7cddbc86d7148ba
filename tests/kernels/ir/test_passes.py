"""What clean-up and printing make of small kernels."""

import ast
import random

import pytest

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.passes import cleaned
from brainc.kernels.ir.statements import Barrier, Code, Parallel
from brainc.kernels.ir.text import LONGEST_LINE, function_text
from brainc.kernels.ir.verifier import verify
from brainc.kernels.kernel import Partials
from brainc.lowering.ir.graph import DType


@pytest.fixture
def code():
    return Code()


@pytest.fixture
def data(code):
    return code.pointer(Partials("data", DType.INDEX, ()), "data")


def lines_of(code):
    before = function_text("f", code.pointers.values(), code.statements)
    statements = cleaned(code.statements)
    verify(statements, needs_barriers=False)
    assert function_text("f", code.pointers.values(), code.statements) == before
    return [line[4:] for line in function_text("f", code.pointers.values(), statements).splitlines()[1:]]


def test_temporaries_are_folded_and_copies_and_dead_code_go(code, data):
    f, c, i = (code.define(name, e.load(data, at)) for at, name in enumerate("fci"))
    code.define("unused", code.define("unused", f - c) * 2)
    kept = code.define("kept", f * code.define("copy", c), temporary=True)
    code.store(data, 0, code.define("c", kept + code.define("new", i * i, temporary=True)))
    assert lines_of(code)[3:] == ["c = f * c + i * i", "store(data_ptr, c)"]


@pytest.mark.parametrize("obstacle", ["store", "barrier", "assignment", "loop"])
def test_nothing_is_folded_across(code, data, obstacle):
    x = code.mutable("x", e.load(data, 0))
    early = code.define("early", x + e.load(data, 1), temporary=True)
    if obstacle == "store":
        code.store(data, 1, 5)
    elif obstacle == "barrier":
        code.add(Barrier())
    elif obstacle == "assignment":
        code.assign(x, 5)
    else:
        with code.loop("i", 0, 3) as i:
            code.store(data, i, 5)
    code.store(data, 2, early * 2)
    lines = lines_of(code)
    assert lines[1] == "early = x + load(data_ptr + 1)" and lines[-1] == "store(data_ptr + 2, early * 2)"


def test_what_may_have_changed_is_read_again(code, data):
    x = code.mutable("x", 0)
    old, first = code.define("old", x), code.define("first", e.load(data, 0))
    code.assign(x, first)
    code.store(data, 0, 7)
    code.store(data, 1, old + code.define("second", e.load(data, 0)))
    assert {"old = x", "second = load(data_ptr)", "store(data_ptr + 1, old + second)"} <= set(lines_of(code))


def test_a_long_chain_is_cut_into_lines(code, data):
    x = y = code.define("x", e.load(data, 0))
    for _ in range(3000):
        y = code.define("y", y * x + 3, temporary=True)
    code.store(data, 0, y)
    lines = lines_of(code)
    assert len(lines) < 600 and max(map(len, lines)) <= LONGEST_LINE and "".join(lines).count("+ 3") == 3000


def test_a_name_is_used_again_only_in_its_own_body_and_after_its_last_use(code, data):
    first = code.define("x", e.load(data, 0))
    second = code.define("x", first + 1)
    third = code.define("x", first * second)
    with code.loop("i", 0, third) as i:
        code.store(data, i, code.define("x", i * i))
    assert lines_of(code)[1:5] == ["x_2 = x + 1", "x = x * x_2", "for i in range(x):", "    x_3 = i * i"]


def test_workers_branches_and_functions_of_a_target(code, data):
    worker = e.Variable(DType.INDEX, e.SCALAR, "worker")
    code.add(parallel := Parallel(worker, e.number(4)))
    with code.inside(parallel.body):
        with code.when(worker > 0) as branch:
            code.store(data, worker, e.call("popcount", worker))
        with code.inside(branch.otherwise):
            code.store(data, 0, worker - -1, adds=True)
    assert lines_of(code) == [
        "for worker in parallel(4):",
        "    if worker > 0:",
        "        store(data_ptr + worker, popcount(worker))",
        "    else:",
        "        add_to(data_ptr, worker + 1)",
    ]


def test_parentheses_are_those_that_python_needs(code, data):
    symbols = {"add": "+", "sub": "-", "mul": "*", "remainder": "%", "and": "&", "or": "|", "xor": "^", "lt": "<"}
    x, generator = code.define("x", e.load(data, 0)), random.Random(0)

    def tree(depth):
        if not depth or generator.random() < 0.2:
            return x, "x"
        function, (a, a_text), (b, b_text) = generator.choice([*symbols, "neg"]), tree(depth - 1), tree(depth - 1)
        if function == "neg":
            return -(a * b), f"-(({a_text}) * ({b_text}))"
        return e.call(function, a, b), f"({a_text}) {symbols[function]} ({b_text})"

    for _ in range(200):
        expression, text = tree(3)
        code.define("y", expression)
        printed = function_text("f", [data], code.statements).splitlines()[-1].split(" = ")[1]
        assert printed == ast.unparse(ast.parse(text))
        code.statements.pop()
