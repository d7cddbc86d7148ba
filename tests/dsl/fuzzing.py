"""Random networks and configs, most of them faulty. Each maker takes a `random.Random` and gives a text."""

import re
from pathlib import Path

from brainc.dsl.config import keys, reader_keys
from brainc.dsl.evaluate import stdlib
from brainc.dsl.ops import OPS
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.parser import parse

TESTS = Path(__file__).parent.parent
PRELUDE = """x = Input {3}; c = Input {1}; m = Input {(3:3), dynamicAxis='t'}; s = Input {3, sparse=true}
image = Input {(6:6:3)}; W = Parameter {3, 0}; V = Parameter {3, 3}; b = ParameterTensor {0}; keep = W * x + b
K = ParameterTensor {(3:3:3:2)}; net = new ComputationNetwork { p = Input {3}; q = Tanh (p); outputNodes = q }
"""
NODES = ["x", "x", "c", "m", "s", "image", "image", "W", "V", "K", "b", "1", "PastValue (0, y)", "FutureValue (3, z)"]
OPERATORS = "* .* / ** % + - with == != < <= > >= && || >> << : =>"
NUMBERS = ["0", "1", "1", "2", "2", "3", "-1", "(0:3)", "(3:1)", "(2:2)", "(3:3:3)", "(1:1:3)"]
FLAGS = ["true", "false", "(true:false)", "(true:true:false)"]
WORDS = ["'all'", "'sequence'", "'batch'", "'max'", "'average'", "'HWC'", "'CHW'", "'Sum'", "'Argmax'", "'gru'"]
ODD = [
    *("0.5", "1e999", "-1e999", "(0/0)", "1e15", "-1e15", "2147483648", "33", "-4", "''", "'1 2\n3 4'", "'bilinear'"),
    *("None", "{a=1}", "{a=x; b=c}", "Tanh", "y", "z", "DynamicAxis ()", "(x:c)", "(x:(1:'a'))", "[|x|]", "(i => x)"),
    *("(n => n)", "net", "net.p", "net.q", "BS", "x.dim", "keep.inputs", "DenseLayer {3}", "array [1..0] (i => i)"),
]
ANY = NODES + NUMBERS + FLAGS + WORDS + ODD
NUMERIC = re.compile("dims|[aA]xis|Index|^num|^N$|^n$|Rank|Offset|Step|Dim|Shape|[sS]tride|Pad$|Width|Height|sample")
FUNCTIONS = {
    name: definition.value
    for name, place in stdlib.definitions().items()
    for definition in parse(*place)
    if isinstance(definition.value, syntax.Lambda) and name != "Print"
}
OBJECTS = {
    "StringFunction": "what arg how pos chars replacewhat withwhat",
    "NumericFunction": "what arg args",
    "CompareFunction": "what args",
    "TensorShape": "dims",
    "IntVector": "items",
    "BoolVector": "items",
    "FailAction": "what",
    "ComputationNetwork": "a outputNodes featureNodes",
    "ComputationNetworkFromFile": "pathName",
    "ComputationNetworkWithEdits": "inputModel editFunctions additionalRoots outputNodes",
    "CloneFunctionConfigLambda": "parameters inputNodes outputNodes",
}
MEMBERS = {
    "what": [repr(word) for word in "Format Replace Substr Chr Length Mod IntDiv Floor Count IsSameObject".split()],  # noqa: SIM905
    "inputModel": ["net"],
    "editFunctions": ["(n => n)", "(n => x)", "(n => -n)", "(n => net.q)", "(n => PastValue (0, n))", "None"],
    "parameters": ["'learnable'", "'constant'", "'shared'"],
}
_TOKEN = re.compile(r"""#.*|"[^"]*"|'[^']*'|\$\w+\$|[\w.]+|\s+|.""")
NETWORKS = [path.read_text() for path in sorted(TESTS.glob("golden/*.bs"))]
CONFIGS = [path.read_text() for path in sorted(TESTS.parent.glob("examples/*.cntk"))]


def _argument(rng, depth, role):
    if rng.random() < 0.08:
        return rng.choice(ANY)
    if role in MEMBERS:
        return rng.choice(MEMBERS[role])
    return rng.choice(NUMBERS) if NUMERIC.search(role) else expression(rng, depth)


def _option(rng, name, default):
    """Mostly of the kind of its default."""
    if rng.random() < 0.15 or not isinstance(default, bool | float | str):
        return _argument(rng, 0, name)
    return rng.choice(FLAGS if isinstance(default, bool) else WORDS if isinstance(default, str) else NUMBERS)


def call(rng, depth, name):
    """Now and then with too many or too few arguments. What it gives may be called again, as a layer is."""
    function = FUNCTIONS[name]
    arguments = [_argument(rng, depth - 1, parameter) for parameter in function.required]
    if rng.random() < 0.03:
        arguments = arguments[1:] if rng.random() < 0.5 else [*arguments, "x"]
    for option, default, _ in function.optional:
        if option != "tag" and rng.random() < 0.2:
            arguments.append(f"{option}={_option(rng, option, getattr(default, 'value', None))}")
    again = rng.random() < (0.9 if "Layer" in name else 0.05)
    return f"{name} ({', '.join(arguments)})" + (f" ({expression(rng, depth - 1)})" if again else "")


def node(rng, depth, operation):
    op = OPS[operation]
    count = rng.randint(op.arity[0], min(op.arity[1], 6)) if rng.random() < 0.95 else rng.randrange(4)
    inputs = " : ".join(f"({expression(rng, depth - 1)})" for _ in range(count)) or "None"
    members = [f"operation = '{operation}'", f"inputs = {inputs}"]
    for name, field in op.fields.items():
        optional = field.default is None or isinstance(field.default, bool | int | float | str | tuple)
        if rng.random() < (0.3 if optional else 0.97):
            members.append(f"{name} = {_suitable(rng, field.kind)}")
    return f"new ComputationNode {{ {'; '.join(members)} }}"


def _suitable(rng, kind):
    """Mostly a value that passes the check of its kind, so that the type rule gets to see it."""
    texts = NUMBERS * 3 + FLAGS + WORDS + ODD[:12]
    for text in (rng.choice(texts) for _ in range(20)):
        try:
            kind(_plain(text))
        except Exception:
            continue
        return text
    return rng.choice(ANY)


def _plain(text):
    if text[0] == "'":
        return text[1:-1]
    words = text.replace("0/0", "nan").strip("()").split(":")
    values = tuple(word == "true" if word in ("true", "false") else float(word) for word in words)
    return values if len(values) > 1 else values[0]


def expression(rng, depth):
    if depth <= 0 or rng.random() < 0.25:
        return rng.choice(ANY if rng.random() < 0.03 else NODES)
    kind = rng.random()
    if kind < 0.35:
        operator = rng.choice([*OPERATORS.split(), *["+", "*", ".*"] * 12])
        return f"({expression(rng, depth - 1)} {operator} {expression(rng, depth - 1)})"
    return call(rng, depth, rng.choice(list(FUNCTIONS))) if kind < 0.8 else node(rng, depth, rng.choice(list(OPS)))


def _network(rng, y):
    return f"{PRELUDE}y = {y}\nz = {expression(rng, 1) if rng.random() < 0.3 else 'x + y' if 'z' in y else 'x'}"


def nested(rng):
    return _network(rng, f"x + {expression(rng, 3)}")


def library_call(rng, name=None):
    return _network(rng, call(rng, 1, name or rng.choice(list(FUNCTIONS))))


def bare_node(rng, operation=None):
    return _network(rng, node(rng, 1, operation or rng.choice(list(OPS))))


def built_in_object(rng):
    kind = rng.choice(list(OBJECTS))
    values = {name: rng.choice(MEMBERS.get(name, ANY)) for name in OBJECTS[kind].split()}
    members = "; ".join(f"{name} = {value}" for name, value in values.items() if rng.random() < 0.95)
    return _network(rng, f"new {kind} {{ {members} }}" + rng.choice(["", "", ".q", " (x)", " (x, c)", "[0]"]))


def _mutated(rng, text, pieces):
    """A few tokens are dropped, swapped, repeated or replaced."""
    tokens = [token for token in _TOKEN.findall(text) if token[0] != "#"]
    solid = [i for i, token in enumerate(tokens) if not token.isspace()]
    numbers = [i for i in solid if tokens[i][0].isdigit()] or solid
    for _ in range(rng.randint(1, 3)):
        at, other = rng.choice(solid), tokens[rng.choice(solid)]
        if rng.random() < 0.4:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS + ODD[:9])
        else:
            tokens[at] = rng.choice(["", other, f"{tokens[at]} {other}", rng.choice(pieces), rng.choice(pieces)])
    return "".join(tokens)


def damaged_network(rng):
    pieces = [*"()[]{}|:;,.='\"-!\\\0", "=>", "..", "[|", "/*", "if ", " else ", "new ", "include ", *WORDS, *ODD]
    return _mutated(rng, rng.choice(NETWORKS), pieces)


_SCRIPT = """actions = new TrainAction { modelPath = 'm'; createNetwork () = new ComputationNetwork { x = Input {n} }
optimizer = new SGDOptimizer { maxEpochs = 1; minibatchSize = 2 : 4; AutoAdjust = { autoAdjustLR = 'none' } }
reader = new DataReaderPlugin { file = 'd'; input = { x = { dim = n; format = 'dense' } } } }; n = 2"""
_TEXTS = [
    *("1", "0", "-1", "0.5", "1e999", "1#INF", "nan", "9" * 30, "1*3:2", "1*0", "a*2", ":", "()", "[]", "{}", '""'),
    *("true", "default", "auto", "train", "write", "edit:test", "a/b\\c", "é", "$a$", "$b$", "$train$", "$$", "[|1|2]"),
    *("CNTKTextFormatDeserializer", "ImageDeserializer", "ImageReader", "{ x = Input {1} }", "(1)", "(a=1)", "~"),
]


def damaged_config(rng):
    pieces = [*"{}[]()\"';,:=*#$|\n\\\0 ", "\ninclude=a.cntk\n", "\ninclude=\n", "if ", " then ", *_TEXTS]
    return _mutated(rng, rng.choice(CONFIGS), pieces)


def damaged_script(rng):
    return _mutated(rng, _SCRIPT, [*"{}():;=", "actions", "optimizer", "reader", "input", *ANY])


def _block(rng, section, depth):
    """Some of the section's keys, with values of any kind."""
    kinds = {**section.kinds, **({"x": section.others} if section.others else {})}
    names = rng.sample(list(kinds), min(len(kinds), rng.randint(1, 4)))
    nested = [name for name, kind in kinds.items() if kind.sections and rng.random() < 0.6]
    items = []
    for name in [*names, *nested]:
        if depth and kinds[name].sections and rng.random() < 0.9:
            opener, closer = rng.choice(["{}", "[]", ("({", "})")])
            items.append(f"{name} = {opener} {_block(rng, rng.choice(kinds[name].sections), depth - 1)} {closer}")
        else:
            items.append(f"{name} = {rng.choice(_TEXTS)}")
    if "type" in kinds and rng.random() < 0.7:
        items.append(f"type = {rng.choice([*reader_keys.DESERIALIZERS, 'Crop'])}")
    return "\n".join(items)


def random_keys(rng):
    action = rng.choice(list(keys.ACTIONS))
    top = _block(rng, keys.TOP_LEVEL, 2) if rng.random() < 0.3 else ""
    command = f"action = {action}\nBrainScriptNetworkBuilder = {{ x = Input {{2}} }}\nmodelPath = m"
    variables = f"a = {rng.choice(_TEXTS)}\nb = {rng.choice(_TEXTS)}"
    return f"{variables}\n{top}\ntrain = {{ {command}\n{_block(rng, keys.command_section(action), 5)} }}"


def matrix_literal(rng):
    words = [*" \n\t,;-+.e_\r\x0b\xa0", "1", "2.5", "1 2", "nan", "inf", "1e999", "٣", "0x1", " 3\n", "9" * 400]
    text = "".join(rng.choice(words) for _ in range(rng.randrange(6)))
    return f"y = ParameterTensor {{{rng.choice([*NUMBERS, '(0:0)', '(0:0:0)', '(1:0:2)'])}, initFromLiteral='{text}'}}"


MAKERS = {
    make.__name__: make
    for make in (
        *(nested, library_call, bare_node, built_in_object, damaged_network, matrix_literal),
        *(damaged_config, damaged_script, random_keys),
    )
}
