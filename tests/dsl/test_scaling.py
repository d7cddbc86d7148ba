"""The work of checking grows no faster than the network or the config. It is counted in calls, which never vary."""

from contextlib import nullcontext, suppress

import pytest
from measuring import calls_of

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.reader import parse_networks

X = "x = Input {3}\n"


def lines(template, count, between="\n"):
    """`#` is the line's number, and `@` the next one's."""
    return between.join(template.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count)) + "\n"


def loop(link, count):
    return f"{X}y0 = x + PastValue (0, y{count})\n" + lines(link, count)


def config(keys="", top="", network="x = Input {3}"):
    return f"{top}\ntrain = {{ BrainScriptNetworkBuilder = {{ {network} }}\n{keys} }}"


def unshaped(count):
    return X + lines("p# = ParameterTensor {0}", count)


def commands(count):
    return lines("c# = { action = train; BrainScriptNetworkBuilder = { x = Input {@} } }", count)


SOUND = {
    "chain": lambda n: X + "y0 = x\n" + lines("y@ = Tanh (y#)", n),
    "sum": lambda n: X + "y = x" + " + x" * n,
    "fan-in": lambda n: X + f"y = Splice (array [1..{n}] (i => -x))",
    "nested arrays": lambda n: X + "y = Splice (" + "(" * n + "x" + " : -x)" * n + ")",
    "layers": lambda n: X + f"y = Sequential ({' : '.join(['DenseLayer {3}'] * (n // 4))}) (x)",
    "many loops": lambda n: X + "y0 = x\n" + lines("y@ = y# + PastValue (0, y@)", n // 2),
    "one loop": lambda n: loop("y@ = -y#", n),
    "one loop with inferred weights": lambda n: loop("y@ = Parameter (3, 0) * PastValue (0, y#)", n // 4),
    "shapes that flow backwards": lambda n: unshaped(n // 2 + 1) + lines("y# = p# + p@", n // 2) + f"z = x + p{n // 2}",
    "a wide node that waits": lambda n: unshaped(n) + f"s = Splice ({lines('p#', n, ':')})\n" + lines("y# = p# + x", n),
    "warnings": lambda n: X + "w = Input {3, dynamicAxis='t'}\n" + lines("y# = x + w", n + 100),
    "a config's network": lambda n: config(network=X + "y0 = x\n" + lines("y@ = -y#", n)),
    "variables": lambda n: config("modelPath = " + lines("$k#$", n, ""), lines("k# = 1", n)),
    "merged blocks": lambda n: config("SGD = [maxEpochs = 1]\n" * n),
    "commands": lambda n: "command = " + lines("c#", n // 10, ":") + commands(n // 10),
}
FAULTY = {
    "an unknown name, many times": lambda n: (
        lines("name# = 1", n) + f"y = Splice (array [1..{n}] (i => somethingElse))"
    ),
    "unknown shapes": unshaped,
    "wrong shapes": lambda n: X + "w = Input {2}\n" + lines("y# = x + w", n),
    "missing commands": lambda n: "command = absent:gone\n" + commands(n // 4),
}


def check(text):
    with suppress(Error):
        parse_networks(text)


@pytest.mark.parametrize("name", SOUND | FAULTY)
def test_work_is_linear(name):
    make = (SOUND | FAULTY)[name]
    with pytest.raises(Error) if name in FAULTY else nullcontext():
        parse_networks(make(20))  # which also fills the caches
    small, middle, large = (calls_of(check, make(n)) for n in (60, 120, 240))
    # Linear growth makes this ratio 2, and quadratic growth 4.
    assert (large - middle) / (middle - small) < 2.1


def test_an_outer_block_does_not_parse_the_brackets_of_an_inner_one():
    few, many = (calls_of(check, config("a = [ b = [" + "[]" * n + "] ]")) for n in (1000, 2000))
    assert many - few < 30 * 1000


def test_a_suggestion_costs_a_few_calls_for_each_known_name():
    names = lines("name# = 1", 1000)
    check("y = nomen")  # which imports all that is needed
    sound, faulty = (calls_of(check, names + lines(f"y# = {name}#", 5)) for name in ("name", "nomen"))
    assert faulty - sound < 5 * 1000 * 20
